// XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC gives the same bits on every instruction set with FMA.
// Float products are compared with a scalar model. The rest is compared with recorded hashes, which
// hold it to one answer on all sets; other tests check that the answer is accurate.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "test/softmax_reference.h"
#include "test/support/checks.h"
#include "test/support/gguf.h"
#include "test/support/layer.h"

namespace tilepack_test {
namespace {

constexpr uint32_t kConsistent = XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC;

class Consistent : public testing::Test {
 protected:
  void SetUp() override {
    if (InstructionSetIsOneOf({"portable", "avx", "f16c"})) GTEST_SKIP() << "there is no FMA";
  }
};

// FNV-1a over the elements' values, with one code for every NaN.
class Hash {
 public:
  void Add(const Array& array) {
    for (size_t i = 0; i < array.size(); i++) {
      const float value = static_cast<float>(array[i]);
      uint32_t bits = ~0U;
      if (!std::isnan(value)) std::memcpy(&bits, &value, sizeof(bits));
      value_ = (value_ ^ bits) * 0x100000001B3;
    }
  }
  uint64_t value() const { return value_; }

 private:
  uint64_t value_ = 0xCBF29CE484222325;
};

// The bias, then one fused multiply-add for each k in order, then the scale.
float ModelSum(const Layer& layer, const Batch& batch, size_t i, size_t j) {
  auto sum = static_cast<float>(layer.bias[j]);
  for (size_t p = 0; p < layer.k; p++) {
    sum = std::fmaf(static_cast<float>(batch.input[i * layer.k + p]),
                    static_cast<float>(layer.Weight(p, j)), sum);
  }
  return layer.scales.size() != 0 ? sum * static_cast<float>(layer.scales[j]) : sum;
}

testing::AssertionResult FollowsTheModel(const Layer& layer, const Batch& batch) {
  for (size_t index = 0; index < batch.output.size(); index++) {
    const float sum = ModelSum(layer, batch, index / layer.n, index % layer.n);
    if (batch.output[index] != RoundTo(batch.output.type(), sum)) {
      return testing::AssertionFailure()
             << Text("%s: output %zu is %a, not %a", layer.Describe().c_str(), index,
                     batch.output[index], sum);
    }
  }
  return testing::AssertionSuccess();
}

// Without the flag, the first three take thin kernels and the last one the fast f16 path.
constexpr size_t kColumns[] = {2, 4, 10, 131};

TEST_F(Consistent, FullyConnectedWithFloatInput) {
  Random random(3);
  for (const Variant& variant : Variants()) {
    if (IsInteger(variant.input)) continue;
    for (const size_t n : kColumns) {
      Layer layer(variant, n < 16 ? 515 : 101, n, kConsistent | TP_FLAG_FAST_F16);
      layer.Randomize(random, false);
      const Batch batch = layer.RandomBatch(random.Size(1, 3), random, false);
      ASSERT_OK(layer.RunOnce(batch));
      ASSERT_TRUE(FollowsTheModel(layer, batch));
    }
  }
}

TEST_F(Consistent, WeightsThatArriveAtSetup) {
  Random random(4);
  for (const size_t n : kColumns) {
    Layer layer(FindVariant("f32"), 515, n);
    layer.Randomize(random, false);
    const Batch batch = layer.RandomBatch(2, random, false);
    const float* x = batch.input.as<float>();
    const float* w = layer.kernel.as<float>();
    float* y = batch.output.as<float>();
    Owned<xnn_operator> op;
    ASSERT_OK(
        xnn_create_dynamic_fully_connected_nc_f32(-kInfinity, kInfinity, kConsistent, op.out()));
    ASSERT_OK(xnn_reshape_dynamic_fully_connected_nc_f32(op.get(), 2, layer.k, n, layer.k, n,
                                                         nullptr, nullptr));
    ASSERT_OK(xnn_setup_dynamic_fully_connected_nc_f32(op.get(), nullptr, x, w,
                                                       layer.bias.as<float>(), y));
    ASSERT_OK(xnn_run_operator(op.get(), nullptr));
    ASSERT_TRUE(FollowsTheModel(layer, batch));

    layer.bias.Fill(0);
    for (const bool constant : {false, true}) {
      constexpr uint32_t kFlags = kConsistent | XNN_FLAG_TRANSPOSE_B;
      ASSERT_OK(constant ? xnn_create_batch_matrix_multiply_nc_f32_const_weights(1, layer.k, n, w,
                                                                                 kFlags, op.out())
                         : xnn_create_batch_matrix_multiply_nc_f32(kFlags, op.out()));
      ASSERT_OK(xnn_reshape_batch_matrix_multiply_nc_f32(op.get(), 0, nullptr, nullptr, 2, layer.k,
                                                         n, nullptr, nullptr));
      ASSERT_OK(xnn_setup_batch_matrix_multiply_nc_f32(op.get(), nullptr, x, w, y));
      batch.output.Fill(kNaN);
      ASSERT_OK(xnn_run_operator(op.get(), nullptr));
      ASSERT_TRUE(FollowsTheModel(layer, batch));
    }
  }
}

TEST_F(Consistent, Gemm) {
  Random random(5);
  for (const char* name : {"f16", "f32", "bf16_f32"}) {
    for (const size_t n : kColumns) {
      Layer layer(FindVariant(name), n < 16 ? 515 : 101, n);
      layer.Randomize(random, false);
      const Batch batch = layer.RandomBatch(2, random, false);
      const tp_matrix x = tp_row_major(batch.input.type(), batch.input.data(), layer.k);
      const tp_matrix w = tp_column_major(layer.kernel.type(), layer.kernel.data(), layer.k);
      Owned<tp_weights> weights;
      ASSERT_OK(tp_pack_weights(layer.k, n, w, x.type, kConsistent, weights.out()));
      for (const tp_step& product :
           {tp_product(x, w, layer.k), tp_packed_product(x, weights.get())}) {
        batch.output.Fill(kNaN);
        const tp_step steps[] = {
            tp_start(tp_per_column(layer.bias.type(), layer.bias.data())), product,
            tp_store(tp_row_major(batch.output.type(), batch.output.data(), n))};
        ASSERT_OK(tp_gemm(2, n, steps, 3, kConsistent, nullptr));
        ASSERT_TRUE(FollowsTheModel(layer, batch));
      }
    }
  }
}

TEST_F(Consistent, Activations) {
  Random random(6);
  const Array x = Array(TP_F32, 500).FillUniform(random, -12, 12);
  const Array y(TP_F32, x.size());
  const tp_matrix sums = tp_row_major(TP_F32, x.data(), x.size());
  Hash hash;
  for (const tp_step_kind kind : {TP_GELU, TP_GELU_TANH, TP_SILU, TP_SIGMOID, TP_TANH}) {
    const tp_step steps[] = {tp_start(sums), tp_product(sums, sums, 0), tp_activation(kind),
                             tp_store(tp_row_major(TP_F32, y.data(), y.size()))};
    ASSERT_OK(tp_gemm(1, x.size(), steps, 4, kConsistent, nullptr));
    hash.Add(y);
  }
  EXPECT_EQ(hash.value(), 0x4793B61B92120200U);
}

// The hash of the outputs of random layers of the variants with integer input, or with float input.
uint64_t HashOfLayers(bool integer_input, size_t k, size_t n) {
  Random random(7);
  Hash hash;
  for (const char* name :
       integer_input
           ? std::vector{"qd8_f32_qc8w", "qd8_f32_qc4w", "qd8_f32_qb4w", "qs8_qc8w", "qu8"}
           : std::vector{"f16", "f32", "bf16_f32", "f32_qc8w", "f32_qc4w"}) {
    Layer layer(FindVariant(name), k, n, kConsistent);
    layer.Randomize(random, false);
    // Blocks with scales of one size would add up exactly.
    for (size_t i = 0; layer.variant->blocks() && i < layer.scales.size(); i++) {
      layer.scales.Set(i, std::ldexp(layer.scales[i], static_cast<int>(random.Integer(-12, 0))));
    }
    const Batch batch = layer.RandomBatch(3, random, false);
    EXPECT_TRUE(Succeeded(layer.RunOnce(batch)));
    hash.Add(batch.output);
  }
  return hash.value();
}

TEST_F(Consistent, FullyConnectedWithIntegerInput) {
  EXPECT_EQ(HashOfLayers(true, 352, 37), 0x955657C0E016EC36U);
}

TEST_F(Consistent, LongSums) { EXPECT_EQ(HashOfLayers(false, 9001, 3), 0x1B34B4B0EC70DC80U); }

TEST_F(Consistent, Softmax) {
  Random random(1);
  Hash hash;
  for (size_t trial = 0; trial < 200; trial++) {
    // f16 results stay normal, since some emulators flush the subnormal ones.
    const tp_type type = trial % 40 == 0 ? TP_F32 : random.Pick({TP_F16, TP_BF16, TP_F32, TP_U8});
    const size_t channels = trial % 40 == 0 ? random.Size(8000, 18000) : random.Size(1, 150);
    const size_t rows = channels > 150 ? 1 : random.Size(1, 6);
    SoftmaxCase c(type, rows, channels, random.Size(0, 1));
    tp_softmax_problem& p = c.problem;
    const double centre = type == TP_U8 ? 100 : random.Pick({4, 4, -40, 100, 1000});
    const double spread = type == TP_F16 ? 1.5 : random.Pick({2, 8, 60});
    c.input.FillUniform(random, centre - spread, centre + spread);
    p.flags = kConsistent;
    p.scale = type == TP_U8 ? 0.11F : 1;
    if (type == TP_U8 || (type != TP_BF16 && trial % 3 == 1)) {
      ASSERT_OK(RunSoftmaxOperator(p, nullptr));
    } else {
      p.scale = random.Pick({1.0F, 0.3F});
      p.flags |= random.Pick({0, 0, TP_SOFTMAX_LOG});
      p.flags |= random.Pick({0, TP_SOFTMAX_CAUSAL});
      p.causal_offset = static_cast<ptrdiff_t>(channels / 2);
      if (random.OneIn(2)) {
        const tp_type mask_type = random.Pick({type, TP_F32});
        c.AddMask(mask_type, channels, random.Size(0, 2));
        c.mask.FillUniform(random, 0.5, 1);
      }
      ASSERT_OK(tp_softmax(&p, nullptr));
    }
    hash.Add(c.output);
  }
  EXPECT_EQ(hash.value(), 0x0DDC38BF707AB38EU);
}

// These need no flag.
TEST_F(Consistent, QuantizedWeights) {
  if (SmallestF16() != 0x1p-24) GTEST_SKIP() << "this emulator flushes the subnormal scales";
  constexpr size_t kM = 7, kN = 70, kK = 512;
  Random random(3);
  Hash hash;
  const Array x(TP_F32, kM * kK);
  for (size_t i = 0; i < x.size(); i++) x.Set(i, static_cast<double>(random.Integer(-999, 999)));
  const Array y(TP_F32, kM * kN);
  Owned<tp_weights> weights;
  const auto multiply = [&] {
    const tp_step steps[] = {tp_packed_product(tp_row_major(TP_F32, x.data(), kK), weights.get()),
                             tp_store(tp_row_major(TP_F32, y.data(), kN))};
    ASSERT_OK(tp_gemm(kM, kN, steps, 2, 0, nullptr));
    hash.Add(y);
  };
  for (const GgufFormat& format : kGgufFormats) {
    const GgufMatrix matrix(format, kK, kN);
    matrix.Randomize(random);
    ASSERT_OK(tp_pack_gguf_weights(format.type, kK, kN, matrix.blocks.data(), nullptr, 0, nullptr,
                                   weights.out()));
    multiply();
  }
  const Array levels = Array(TP_I8, kN * kK).FillIntegers(random, -128, 127);
  const Array scales = Array(TP_F32, kN).Fill(0.3);
  ASSERT_OK(
      tp_pack_quantized_weights(TP_QC8W, kK, kN, 0, levels.data(), scales.data(), weights.out()));
  multiply();
  EXPECT_EQ(hash.value(), 0x8625197F34E16E0AU);
}

TEST_F(Consistent, Convert) {
  Random random(2);
  Hash hash;
  for (size_t channels = 1; channels < 200; channels += 3) {
    const ConvertCalls calls = {random.Pick({TP_F16, TP_F32})};
    const Array input(calls.type, 4 * channels);
    for (size_t i = 0; i < input.size(); i++) {
      input.Set(i, static_cast<double>(random.Integer(-700, 1100)) / 16);
    }
    input.Set(channels, random.Pick({kNaN, kInfinity}));
    const Batch batch = {4, Array(TP_I8, input.size()), Array(), Array(TP_I32, 8)};
    const Array sums(TP_F32, 4);
    Owned<xnn_operator> op;
    ASSERT_OK(calls.Create(op.out(), kConsistent));
    ASSERT_OK(calls.Reshape(op.get(), 4, channels, channels, channels));
    ASSERT_OK(calls.Setup(op.get(), input, batch, sums));
    ASSERT_OK(xnn_run_operator(op.get(), nullptr));
    hash.Add(batch.input);
    hash.Add(sums);
    for (size_t i = 0; i < 4; i++) {
      hash.Add(
          Array::Of(TP_F32, {static_cast<double>(batch.row(i).zero_point), batch.row(i).scale}));
    }
  }
  EXPECT_EQ(hash.value(), 0x75A9EE73231EDD12U);
}

TEST_F(Consistent, Attention) {
  if (SmallestF16() != 0x1p-24) GTEST_SKIP() << "this emulator flushes the subnormal keys";
  Random random(6);
  Hash hash;
  for (const size_t queries : {1, 21}) {
    const Array q = Array(TP_F32, 2 * queries * 20).FillUniform(random, -2, 2);
    const Array cache = Array(TP_F16, 300 * 40).FillUniform(random, -2, 2);
    const Array output(TP_F32, q.size());
    tp_attention_problem problem = {};
    problem.batch_size = problem.kv_heads = 1;
    problem.heads = 2;
    problem.queries = queries;
    problem.keys = 300;
    problem.head_size = 20;
    problem.q = tp_by_head(TP_F32, q.data(), 2, queries, 20);
    problem.k = tp_by_position(TP_F16, cache.data(), 300, 40, 20);
    problem.v = tp_by_position(TP_F16, cache.as<uint16_t>() + 20, 300, 40, 20);
    problem.output = tp_by_head(TP_F32, output.data(), 2, queries, 20);
    problem.softcap = 5;
    problem.flags = kConsistent | TP_ATTENTION_CAUSAL;
    ASSERT_OK(tp_attention(&problem, nullptr));
    hash.Add(output);
  }
  EXPECT_EQ(hash.value(), 0xCA213307F27F7F20U);
}

}  // namespace
}  // namespace tilepack_test
