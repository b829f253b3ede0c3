// Small graphs on the device, beside ggml's CPU back end.
#include <sys/resource.h>

#include <cmath>
#include <functional>
#include <utility>

#include "ggml/test/support.h"

// This takes the place of ggml's function, so that the back end can meet other versions.
static const char* version = "0.12.0";
const char* ggml_version() { return version; }

namespace tilepack_test {
namespace {

constexpr ggml_type kF32 = GGML_TYPE_F32, kF16 = GGML_TYPE_F16, kQ8 = GGML_TYPE_Q8_0;
constexpr ggml_type kPacked[] = {GGML_TYPE_Q4_0,  GGML_TYPE_Q4_1, GGML_TYPE_Q5_0,  GGML_TYPE_Q5_1,
                                 GGML_TYPE_Q8_0,  GGML_TYPE_Q2_K, GGML_TYPE_Q3_K,  GGML_TYPE_Q4_K,
                                 GGML_TYPE_Q5_K,  GGML_TYPE_Q6_K, GGML_TYPE_MXFP4, GGML_TYPE_IQ4_NL,
                                 GGML_TYPE_IQ4_XS};

// Both sides round their input, to 8 bits or to a 16-bit float, and each in its own way.
double Limit(ggml_type type) {
  return ggml_is_quantized(type) ? 2e-4 : type == kF32 ? 1e-10 : type == kF16 ? 1e-6 : 5e-5;
}

// Calls one of a back end's optional functions.
template <typename... Arguments>
void Call(ggml_backend_t backend, const char* name, Arguments... arguments) {
  ggml_backend_reg_t reg = ggml_backend_dev_backend_reg(ggml_backend_get_device(backend));
  reinterpret_cast<void (*)(ggml_backend_t, Arguments...)>(
      ggml_backend_reg_get_proc_address(reg, name))(backend, arguments...);
}

// A graph with its random leaves on one device. Its nodes reuse each other's memory.
class Graph {
 public:
  explicit Graph(ggml_backend_dev_t device, int threads = 1)
      : backend(ggml_backend_dev_init(device, nullptr)),
        type_(ggml_backend_dev_buffer_type(device)) {
    Call(backend.get(), "ggml_backend_set_n_threads", threads);
  }

  ggml_tensor* Random(ggml_type type, std::vector<int64_t> sizes, float spread = 1) {
    ggml_tensor* tensor = Leaf(type, sizes);
    Set(tensor, RandomBytes(tensor, random_, spread));
    return tensor;
  }
  ggml_tensor* Weights(ggml_type type, std::vector<int64_t> sizes) {
    return Random(type, sizes, 2 / std::sqrt(sizes[0]));
  }
  // A node, whose memory is free for others after its last reader.
  ggml_tensor* Input(std::vector<int64_t> sizes) { return ggml_scale(c, Random(kF32, sizes), 2); }
  // No row has an index twice, and low ones are the most common.
  ggml_tensor* Indices(int64_t count, int64_t rows, int32_t end) {
    std::vector<int32_t> ids;
    for (int64_t row = 0; row < rows; row++) {
      const int32_t first = random_() % 2 * (random_() % end);
      for (int64_t i = 0; i < count; i++) ids.push_back((first + i) % end);
    }
    return Set(Leaf(GGML_TYPE_I32, {count, rows}), ids);
  }
  ggml_tensor* CausalMask(int64_t keys, int64_t queries, int64_t sequences) {
    std::vector<ggml_fp16_t> mask;
    for (int64_t i = 0; i < keys * queries * sequences; i++) {
      const bool is_seen = i % keys <= i / keys % queries + 20 * (1 + i / keys / queries);
      mask.push_back(ggml_fp32_to_fp16(is_seen ? 0.1F * (i % 3) : -INFINITY));
    }
    return Set(Leaf(kF16, {keys, queries, 1, sequences}), mask);
  }

  ggml_tensor* Leaf(ggml_type type, const std::vector<int64_t>& sizes) {
    ggml_tensor* tensor = ggml_new_tensor(leaves_.get(), type, sizes.size(), sizes.data());
    buffers_.emplace_back(ggml_backend_alloc_ctx_tensors_from_buft(leaves_.get(), type_));
    ggml_backend_buffer_set_usage(tensor->buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    return tensor;
  }
  template <typename T>
  static ggml_tensor* Set(ggml_tensor* tensor, const std::vector<T>& data) {
    ggml_backend_tensor_set(tensor, data.data(), 0, ggml_nbytes(tensor));
    return tensor;
  }
  template <typename T>
  static std::vector<T> Get(const ggml_tensor* tensor) {
    std::vector<T> data(ggml_nbytes(tensor) / sizeof(T));
    ggml_backend_tensor_get(tensor, data.data(), 0, ggml_nbytes(tensor));
    return data;
  }

  ggml_cgraph* Allocate(ggml_tensor* result) {
    ggml_cgraph* graph = ggml_new_graph_custom(c, 256, false);
    ggml_build_forward_expand(graph, result);
    allocator_.reset(ggml_gallocr_new(type_));
    EXPECT_TRUE(ggml_gallocr_alloc_graph(allocator_.get(), graph));
    return graph;
  }
  ggml_status Status(ggml_cgraph* graph) {
    return ggml_backend_graph_compute(backend.get(), graph);
  }
  Floats Compute(ggml_tensor* result) {
    EXPECT_EQ(Status(Allocate(result)), GGML_STATUS_SUCCESS) << log_text;
    return Get<float>(result);
  }

  const ggml_backend_ptr backend;
  const ggml_context_ptr nodes{ggml_init({1 << 18, nullptr, true})};
  ggml_context* const c = nodes.get();

 private:
  ggml_backend_buffer_type_t type_;
  std::minstd_rand random_;
  ggml_context_ptr leaves_{ggml_init({1 << 16, nullptr, true})};
  std::vector<ggml_backend_buffer_ptr> buffers_;
  ggml_gallocr_ptr allocator_;
};

class Device : public testing::Test {
 protected:
  Device() { ggml_log_set(KeepLog, nullptr); }
  void SetUp() override { log_text.clear(); }

  testing::AssertionResult Agrees(double limit, const std::function<ggml_tensor*(Graph&)>& build) {
    Graph theirs(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU));
    Graph ours(tilepack.device(), 1 + cases_++ % 3);
    return Near(ours.Compute(build(ours)), theirs.Compute(build(theirs)), limit);
  }

  Tilepack tilepack;

 private:
  int cases_ = 0;
};

TEST_F(Device, MultipliesAndReadsRowsOfEveryFormatWithoutUnpackingIt) {
  std::vector<ggml_type> types = {kF32, kF16, GGML_TYPE_BF16, GGML_TYPE_TQ2_0};
  types.insert(types.end(), std::begin(kPacked), std::end(kPacked));
  for (const ggml_type type : types) {
    SCOPED_TRACE(ggml_type_name(type));
    for (const int64_t rows : {1, 37, 170}) {
      EXPECT_TRUE(Agrees(Limit(type), [&](Graph& g) {
        ggml_tensor* tied = g.Weights(type, {512, 83});
        return ggml_mul_mat(g.c, tied, ggml_get_rows(g.c, tied, g.Indices(rows, 1, 83)));
      }));
    }
  }
  EXPECT_FALSE(Logged("unpacking"));
}

TEST_F(Device, MultipliesBatchesWithSharedWeightsAndPermutedInput) {
  for (const ggml_type type : {kF16, kQ8}) {
    for (const int64_t rows : {1, 5, 160}) {
      for (const int64_t matrices : {1, 2, 6}) {
        EXPECT_TRUE(Agrees(Limit(type),
                           [&](Graph& g) {
                             return ggml_mul_mat(
                                 g.c, g.Weights(type, {64, 21, matrices, matrices % 2 + 1}),
                                 ggml_permute(g.c, g.Input({64, 6, rows, 4}), 0, 2, 1, 3));
                           }))
            << ggml_type_name(type) << ", " << rows << " rows, " << matrices << " matrices";
      }
    }
  }
}

TEST_F(Device, RunsFeedForwardBlocksOfEveryKind) {
  for (int kind = 0; kind < 20; kind++) {
    const ggml_type type = kind % 3 == 0 ? kF16 : GGML_TYPE_Q5_0;
    EXPECT_TRUE(Agrees(Limit(type), [&](Graph& g) {
      const auto linear = [&](ggml_tensor* x, int64_t n) {
        x = ggml_mul_mat(g.c, g.Weights(type, {x->ne[0], n}), x);
        return kind % 2 == 0 ? x : ggml_add(g.c, x, g.Random(kF32, {n}));
      };
      constexpr ggml_glu_op kGates[] = {GGML_GLU_OP_REGLU, GGML_GLU_OP_GEGLU, GGML_GLU_OP_SWIGLU,
                                        GGML_GLU_OP_GEGLU_ERF, GGML_GLU_OP_GEGLU_QUICK};
      constexpr ggml_unary_op kPlain[] = {GGML_UNARY_OP_RELU, GGML_UNARY_OP_GELU,
                                          GGML_UNARY_OP_SILU, GGML_UNARY_OP_GELU_ERF,
                                          GGML_UNARY_OP_TANH};
      ggml_tensor* stream = g.Input({96, kind % 4 == 0 ? 1 : 161});
      ggml_tensor* x = (kind % 2 == 0 ? ggml_rms_norm : ggml_norm)(g.c, stream, 1e-5F);
      x = ggml_mul(g.c, x, g.Random(kF32, {96}));
      if (kind % 2 != 0) x = ggml_add(g.c, x, g.Random(kF32, {96}));
      ggml_tensor* up = linear(x, 96);
      x = kind < 10 ? ggml_glu_split(g.c, linear(x, 96), up, kGates[kind / 2])
                    : ggml_unary(g.c, up, kPlain[kind / 2 - 5]);
      return ggml_add(g.c, linear(x, 96), stream);
    })) << kind;
  }
}

TEST_F(Device, FusesAProductOnlyIfNothingElseReadsIt) {
  EXPECT_TRUE(Agrees(Limit(kF32), [&](Graph& g) {
    ggml_tensor* product = ggml_mul_mat(g.c, g.Weights(kF32, {32, 8}), g.Input({32, 3}));
    return ggml_mul(g.c, ggml_relu(g.c, product), product);
  }));
  for (const bool is_output : {false, true}) {
    Graph g(tilepack.device());
    ggml_tensor* product = ggml_mul_mat(g.c, g.Weights(kQ8, {32, 8}), g.Random(kF32, {32}));
    if (is_output) ggml_set_output(product);
    ggml_tensor* result = ggml_silu(g.c, product);
    const ggml_backend_buffer_ptr apart(ggml_backend_alloc_ctx_tensors(g.c, g.backend.get()));
    ggml_backend_buffer_clear(apart.get(), 0);
    EXPECT_NE(g.Compute(result), Floats(8));
    EXPECT_EQ(Graph::Get<float>(product) != Floats(8), is_output);
  }
}

TEST_F(Device, WritesAFusedResultOverItsInput) {
  Floats results[2];
  for (const bool shares : {false, true}) {
    Graph g(tilepack.device(), 2);
    ggml_tensor* x = g.Random(kF32, {256, 70});
    ggml_tensor* result = ggml_silu(g.c, ggml_mul_mat(g.c, g.Weights(kQ8, {256, 256}), x));
    ggml_cgraph* graph = g.Allocate(result);
    if (shares) result->data = x->data;
    ASSERT_EQ(g.Status(graph), GGML_STATUS_SUCCESS);
    results[shares] = Graph::Get<float>(result);
  }
  EXPECT_EQ(results[0], results[1]);
}

TEST_F(Device, RunsMixturesOfExperts) {
  for (const ggml_type type : {GGML_TYPE_Q4_0, kF16}) {
    for (const int64_t tokens : {1, 2, 7, 600}) {
      EXPECT_TRUE(
          Agrees(2 * Limit(type),
                 [&](Graph& g) {
                   ggml_tensor *x = g.Input({64, 1, tokens}), *ids = g.Indices(3, tokens, 9);
                   ggml_tensor* gate = ggml_mul_mat_id(g.c, g.Weights(type, {64, 32, 9}), x, ids);
                   ggml_tensor* up = ggml_mul_mat_id(g.c, g.Weights(type, {64, 32, 9}), x, ids);
                   x = ggml_mul_mat_id(g.c, g.Weights(type, {32, 41, 9}),
                                       ggml_swiglu_split(g.c, gate, up), ids);
                   return tokens == 2 ? x : ggml_mul(g.c, x, g.Random(kF32, {1, 3, tokens}));
                 }))
          << ggml_type_name(type) << ", " << tokens << " tokens";
    }
  }
}

TEST_F(Device, AttendsWithMasksSinksCapsAndQuantizedCaches) {
  for (int kind = 0; kind < 12; kind++) {
    const ggml_type type = kind < 6 ? kF16 : kind < 10 ? kQ8 : GGML_TYPE_Q4_0;
    const int64_t queries = kind % 2 == 0 ? 1 : 70, sequences = kind % 3 == 0 ? 2 : 1;
    // ggml sums f16 values in f16.
    EXPECT_TRUE(Agrees(Limit(kQ8), [&](Graph& g) {
      const auto by_head = [&](ggml_type of, int64_t heads, int64_t positions) {
        return ggml_permute(g.c, g.Random(of, {64, heads, positions, sequences}, 2), 0, 2, 1, 3);
      };
      ggml_tensor *q = by_head(kF32, 6, queries), *k = by_head(type, 2, 128);
      ggml_tensor* v = by_head(type, 2, 128);
      ggml_tensor* mask =
          kind == 2 ? nullptr : g.CausalMask(128, queries, kind == 3 ? 1 : sequences);
      ggml_tensor* result = ggml_flash_attn_ext(g.c, q, k, v, mask, 0.1F, kind == 4 ? 8 : 0,
                                                kind % 5 == 0 ? 1.5F : 0);
      if (kind % 4 < 2) ggml_flash_attn_ext_add_sinks(result, g.Random(kF32, {6}, 4));
      return result;
    })) << kind;
  }
}

TEST_F(Device, AttendsInThreeNodes) {
  for (const int64_t queries : {1, 70}) {
    EXPECT_TRUE(Agrees(Limit(kF16), [&](Graph& g) {
      ggml_tensor* q = ggml_permute(g.c, g.Input({64, 6, queries, 2}), 0, 2, 1, 3);
      ggml_tensor* k = ggml_permute(g.c, g.Random(kF16, {64, 2, 120, 2}), 0, 2, 1, 3);
      ggml_tensor* weights =
          ggml_soft_max_ext(g.c, ggml_mul_mat(g.c, k, q), g.CausalMask(120, queries, 2), 0.1F, 0);
      ggml_soft_max_add_sinks(weights, g.Random(kF32, {6}, 4));
      return ggml_mul_mat(g.c, g.Random(kF16, {120, 48, 2, 2}), weights);
    })) << queries;
  }
}

TEST_F(Device, GivesBackTheBytesThatWereSet) {
  Graph g(tilepack.device());
  std::minstd_rand random;
  for (const ggml_type type : kPacked) {
    ggml_tensor* tensor = g.Leaf(type, {256, 5, 3});
    std::vector<uint8_t> bytes = RandomBytes(tensor, random);
    EXPECT_EQ(Graph::Get<uint8_t>(Graph::Set(tensor, bytes)), bytes);
    ggml_backend_tensor_memset(tensor, 7, 100, 3);
    std::fill_n(&bytes[100], 3, 7);
    EXPECT_EQ(Graph::Get<uint8_t>(tensor), bytes);
    bytes = RandomBytes(tensor, random);
    EXPECT_EQ(Graph::Get<uint8_t>(Graph::Set(tensor, bytes)), bytes);
    ggml_backend_buffer_clear(tensor->buffer, 1);
    EXPECT_EQ(Graph::Get<uint8_t>(tensor), std::vector<uint8_t>(bytes.size(), 1));
  }
}

TEST_F(Device, LetsGgmlReadAndWritePackedWeights) {
  EXPECT_TRUE(Agrees(Limit(kQ8), [&](Graph& g) {
    ggml_tensor *weights = g.Weights(kQ8, {64, 16}), *x = g.Input({64, 2});
    ggml_tensor* half = ggml_view_2d(g.c, weights, 64, 8, weights->nb[1], 8 * weights->nb[1]);
    ggml_tensor* before =
        ggml_concat(g.c, ggml_mul_mat(g.c, weights, x), ggml_mul_mat(g.c, half, x), 0);
    ggml_tensor* written = ggml_cast(g.c, ggml_cpy(g.c, g.Input({64, 8}), half), kF32);
    before = ggml_concat(g.c, before, ggml_mul_mat(g.c, written, x), 0);
    return ggml_concat(g.c, before, ggml_mul_mat(g.c, weights, x), 0);
  }));
}

TEST_F(Device, LeavesWeightsWithAnInfiniteScaleToGgml) {
  Graph g(tilepack.device());
  std::vector<ggml_fp16_t> block(17, 0x0101);
  block[0] = ggml_fp32_to_fp16(INFINITY);
  ggml_tensor* weights = Graph::Set(g.Leaf(kQ8, {32}), block);
  EXPECT_FALSE(std::isfinite(g.Compute(ggml_mul_mat(g.c, weights, g.Input({32})))[0]));
  EXPECT_TRUE(Logged("not finite"));
}

TEST_F(Device, KeepsTheContentsOfPrivatePagesThatItLoadsFrom) {
  Graph g(tilepack.device());
  const Floats values(1 << 14, 3), copy = values;
  Graph::Set(g.Leaf(kF32, {1 << 14}), values);
  EXPECT_EQ(values, copy);
}

TEST_F(Device, ReportsIndicesThatAreOutOfRange) {
  Graph g(tilepack.device(), 2);
  ggml_tensor *weights = g.Weights(kQ8, {32, 4, 4}), *ids = g.Indices(5, 1, 5);
  EXPECT_EQ(g.Status(g.Allocate(ggml_mul_mat_id(g.c, weights, g.Input({32}), ids))),
            GGML_STATUS_FAILED);
  EXPECT_TRUE(Logged("picks an expert that does not exist"));
  EXPECT_EQ(g.Status(g.Allocate(ggml_get_rows(g.c, g.Weights(kQ8, {32, 4}), ids))),
            GGML_STATUS_FAILED);
  EXPECT_TRUE(Logged("row is 4, and the weights have 4"));
}

TEST_F(Device, ReportsRunningOutOfMemoryAndThenRecovers) {
  EXPECT_EQ(ggml_backend_buft_alloc_buffer(ggml_backend_dev_buffer_type(tilepack.device()),
                                           size_t{1} << 60),
            nullptr);
  Graph g(tilepack.device());
  ggml_tensor* weights = g.Weights(kQ8, {1024, 16, 2});
  ggml_cgraph* small =
      g.Allocate(ggml_mul_mat_id(g.c, weights, g.Input({1024}), g.Indices(1, 1, 2)));
  ASSERT_EQ(g.Status(small), GGML_STATUS_SUCCESS);
  ggml_cgraph* large =
      g.Allocate(ggml_mul_mat_id(g.c, weights, g.Input({1024, 1, 99}), g.Indices(1, 99, 2)));
  rlimit limit;
  getrlimit(RLIMIT_AS, &limit);
  const rlimit none = {0, limit.rlim_max};
  log_text.reserve(1 << 12);
  setrlimit(RLIMIT_AS, &none);
  const ggml_status status = g.Status(large);
  setrlimit(RLIMIT_AS, &limit);
  EXPECT_EQ(status, GGML_STATUS_ALLOC_FAILED);
  EXPECT_TRUE(Logged("out of memory"));
  EXPECT_EQ(g.Status(large), GGML_STATUS_SUCCESS);
}

TEST_F(Device, BorrowsTheCpuBackEndThatWasGivenAPoolUntilItIsFreed) {
  ggml_backend_ptr cpu(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
  const ggml_abort_callback always = [](void*) { return true; };
  Call(cpu.get(), "ggml_backend_set_abort_callback", always, static_cast<void*>(nullptr));
  Call(cpu.get(), "ggml_backend_cpu_set_threadpool", ggml_threadpool_t{});
  Graph g(tilepack.device());
  ggml_cgraph* graph = g.Allocate(ggml_mul_mat(g.c, g.Weights(kQ8, {32, 4}), g.Input({32})));
  EXPECT_EQ(g.Status(graph), GGML_STATUS_ABORTED);
  cpu.reset();
  EXPECT_EQ(g.Status(graph), GGML_STATUS_SUCCESS);
}

TEST(Registration, StaysOutOfAnUnknownGgmlAndSaysSo) {
  for (const char* unknown : {"0.11.1", "0.22.0", "1.12.0"}) {
    const char* known = std::exchange(version, unknown);
    testing::internal::CaptureStderr();
    EXPECT_EQ(ggml_backend_load(BACKEND_PATH), nullptr);
    EXPECT_NE(
        testing::internal::GetCapturedStderr().find(std::string("stays out of ggml ") + unknown),
        std::string::npos);
    EXPECT_EQ(ggml_backend_dev_by_name("Tilepack"), nullptr);
    version = known;
  }
}

}  // namespace
}  // namespace tilepack_test
