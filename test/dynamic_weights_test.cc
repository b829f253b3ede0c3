// Dynamic fully connected and batch matrix multiply, whose weights arrive at setup.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "test/support/checks.h"
#include "test/support/layer.h"

namespace tilepack_test {
namespace {

xnn_status CreateDynamic(const Layer& layer, xnn_operator_t* op) {
  const auto create = layer.variant->input == TP_F16 ? xnn_create_dynamic_fully_connected_nc_f16
                                                     : xnn_create_dynamic_fully_connected_nc_f32;
  return create(layer.min, layer.max, layer.flags, op);
}

xnn_status ReshapeDynamic(const Layer& layer, xnn_operator_t op, size_t m,
                          pthreadpool_t pool = nullptr) {
  const auto reshape = layer.variant->input == TP_F16 ? xnn_reshape_dynamic_fully_connected_nc_f16
                                                      : xnn_reshape_dynamic_fully_connected_nc_f32;
  size_t workspace_size = 0;
  return reshape(op, m, layer.k, layer.n, layer.input_stride, layer.output_stride, &workspace_size,
                 pool);
}

xnn_status SetupDynamic(const Layer& layer, xnn_operator_t op, const Batch& batch) {
  if (layer.variant->input == TP_F16) {
    return xnn_setup_dynamic_fully_connected_nc_f16(op, nullptr, batch.input.data(),
                                                    layer.kernel.data(), layer.bias.data(),
                                                    batch.output.data());
  }
  return xnn_setup_dynamic_fully_connected_nc_f32(op, nullptr, batch.input.as<float>(),
                                                  layer.kernel.as<float>(), layer.bias.as<float>(),
                                                  batch.output.as<float>());
}

// One operator serves every shape, and the weights change between its runs.
void CheckDynamic(const char* name, uint32_t flags, float min, float max) {
  constexpr size_t kLarge[][3] = {{1, 1100, 64}, {70, 64, 1300}, {1, 70, 2100}, {300, 520, 33}};
  Random random(flags + 1);
  Owned<xnn_operator> op;
  for (size_t trial = 0; trial < (Light() ? 3 : 34); trial++) {
    const size_t small[] = {random.Size(1, trial % 2 == 0 ? 3 : 40), random.Size(1, 80),
                            random.Size(1, 80)};
    const size_t* shape = trial < 30 ? small : kLarge[trial - 30];
    const bool whole = trial % 3 == 0 || shape != small;
    Layer layer(FindVariant(name), shape[2], shape[1], flags);
    layer.Randomize(random, whole);
    layer.min = min;
    layer.max = max;
    layer.input_stride += random.Pick<size_t>({0, 3});
    layer.output_stride += random.Pick<size_t>({0, 5});
    if (random.OneIn(3)) layer.bias = Array();
    if (trial == 0) {
      ASSERT_OK(CreateDynamic(layer, op.out()));
    }
    const Batch batch = layer.RandomBatch(shape[0], random, whole);
    ASSERT_OK(ReshapeDynamic(layer, op.get(), batch.m, Pool(random.Size(0, 2))));
    ASSERT_OK(SetupDynamic(layer, op.get(), batch));
    for (int run = 0; run < (shape == small ? 2 : 1); run++) {
      batch.output.Fill(77);
      ASSERT_OK(xnn_run_operator(op.get(), Pool(random.Size(0, 2))));
      ASSERT_EQ(layer.Mismatch(batch, whole), "");
      ASSERT_TRUE(GapsAre(batch.output, layer.n, layer.output_stride, 77));
      layer.kernel.FillIntegers(random, -3, 3);
      layer.bias.FillIntegers(random, -3, 3);
    }
  }
}

TEST(DynamicFullyConnected, MatchesTheReference) {
  for (const char* name : {"f16", "f32"}) {
    for (const uint32_t flags : {0, XNN_FLAG_TRANSPOSE_WEIGHTS}) {
      CheckDynamic(name, flags, -kInfinity, kInfinity);
      CheckDynamic(name, flags, -1.3F, 50.1F);
    }
  }
}

// Reshape plans before it can know whether there will be a bias.
TEST(DynamicFullyConnected, TakesABiasForLongRowsThatAreReadInPlace) {
  Random random(5);
  for (const char* name : {"f16", "f32"}) {
    for (const size_t n : {1024, 1111}) {
      Layer layer(FindVariant(name), 6, n, XNN_FLAG_TRANSPOSE_WEIGHTS);
      layer.Randomize(random, true);
      const Batch batch = layer.RandomBatch(n % 2 + 1, random, true);
      Owned<xnn_operator> op;
      ASSERT_OK(CreateDynamic(layer, op.out()));
      ASSERT_OK(ReshapeDynamic(layer, op.get(), batch.m));
      ASSERT_OK(SetupDynamic(layer, op.get(), batch));
      ASSERT_OK(xnn_run_operator(op.get(), nullptr));
      EXPECT_EQ(layer.Mismatch(batch, true), "");
    }
  }
}

TEST(DynamicFullyConnected, FollowsTheLifeCycleAndRefusesBadArguments) {
  for (const char* name : {"f16", "f32"}) {
    const Layer good(FindVariant(name), 9, 7);
    const Batch batch = good.MakeBatch(33);
    CheckLifeCycle({[&](xnn_operator_t* op) { return CreateDynamic(good, op); },
                    [&](xnn_operator_t op) { return ReshapeDynamic(good, op, batch.m); },
                    [&](xnn_operator_t op) { return SetupDynamic(good, op, batch); }});

    const auto run = [](const Layer& layer, const Batch& buffers) {
      Owned<xnn_operator> op;
      xnn_status status = CreateDynamic(layer, op.out());
      if (status == xnn_status_success) status = ReshapeDynamic(layer, op.get(), buffers.m);
      if (status == xnn_status_success) status = SetupDynamic(layer, op.get(), buffers);
      return status == xnn_status_success ? xnn_run_operator(op.get(), nullptr) : status;
    };
    const auto with = [&](auto field, auto value) {
      Layer layer = good;
      layer.*field = value;
      return run(layer, batch);
    };
    ASSERT_OK(run(good, Batch()));
    ExpectInvalid(with(&Layer::min, kNaN), {"output_min"});
    ExpectInvalid(with(&Layer::max, kNaN), {"output_max"});
    ExpectInvalid(with(&Layer::k, 0U), {"input_channels", "0"});
    ExpectInvalid(with(&Layer::n, 0U), {"output_channels", "0"});
    ExpectInvalid(with(&Layer::input_stride, 8U), {"input_stride", "8"});
    ExpectInvalid(with(&Layer::output_stride, 6U), {"output_stride", "6"});
    ExpectInvalid(with(&Layer::output_stride, SIZE_MAX / 4));
    ExpectInvalid(with(&Layer::kernel, Array()), {"kernel", "NULL"});
    ExpectInvalid(run(good, {batch.m, Array(), batch.output, Array()}), {"input", "NULL"});
    ExpectInvalid(run(good, {batch.m, batch.input, Array(), Array()}), {"output", "NULL"});
  }
}

TEST(DynamicFullyConnected, MayOverwriteItsKernelAndBiasButNotItsInput) {
  Random random(5);
  for (const char* name : {"f16", "f32"}) {
    for (const uint32_t flags : {0, XNN_FLAG_TRANSPOSE_WEIGHTS}) {
      Layer expected(FindVariant(name), 70, 90, flags);
      const tp_type type = expected.variant->input;
      const size_t weights = expected.kernel.size();
      const Array memory(type, weights + expected.n);
      Layer layer = expected;
      layer.kernel = memory.Part(type, 0, weights);
      layer.bias = memory.Tail(layer.n);
      Batch batch = layer.RandomBatch(60, random, true);
      batch.output = memory.Tail(batch.output.size());
      Owned<xnn_operator> op;
      ASSERT_OK(CreateDynamic(layer, op.out()));
      ASSERT_OK(ReshapeDynamic(layer, op.get(), batch.m));
      ASSERT_OK(SetupDynamic(layer, op.get(), batch));
      const size_t allocations = CountAllocations().calls;
      for (int run = 0; run < 2; run++) {
        memory.FillIntegers(random, -3, 3);
        expected.kernel = layer.kernel.CopyAs(type);
        expected.bias = layer.bias.CopyAs(type);
        ASSERT_OK(xnn_run_operator(op.get(), Pool(2)));
        ASSERT_EQ(expected.Mismatch(batch, true), "");
      }
      EXPECT_EQ(CountAllocations().calls, allocations);
      CheckOutOfMemory([&] {
        Owned<xnn_operator> other;
        xnn_status status = CreateDynamic(layer, other.out());
        if (status == xnn_status_success) status = ReshapeDynamic(layer, other.get(), batch.m);
        return status == xnn_status_success ? SetupDynamic(layer, other.get(), batch) : status;
      });
      batch.input = memory.Part(type, 0, batch.input.size());
      ExpectInvalid(SetupDynamic(layer, op.get(), batch), {"output overlaps input"});
    }
  }
}

size_t Count(const std::vector<size_t>& dims) {
  size_t count = 1;
  for (const size_t dim : dims) count *= dim;
  return count;
}

struct BatchProduct {
  tp_type type;
  bool constant;
  uint32_t flags = 0;
  std::vector<size_t> dims_a = {2}, dims_b = {2};
  size_t m = 3, k = 5, n = 7;
  Array a = Array(), b = Array(), output = Array();

  std::vector<size_t> OutputDims() const {
    std::vector<size_t> dims = dims_a;
    for (size_t d = 0; d < dims.size(); d++) dims[d] = dims_a[d] == 1 ? dims_b[d] : dims_a[d];
    return dims;
  }

  void Randomize(Random& random) {
    a = Array(type, Count(dims_a) * m * k).FillIntegers(random, -3, 3);
    b = Array(type, Count(dims_b) * k * n).FillIntegers(random, -3, 3);
    output = Array(type, Count(OutputDims()) * m * n).Fill(kNaN);
  }

  xnn_status Create(xnn_operator_t* op) const {
    if (!constant) {
      return (type == TP_F16 ? xnn_create_batch_matrix_multiply_nc_f16
                             : xnn_create_batch_matrix_multiply_nc_f32)(flags, op);
    }
    return type == TP_F16 ? xnn_create_batch_matrix_multiply_nc_f16_const_weights(
                                Count(dims_b), k, n, b.data(), flags, op)
                          : xnn_create_batch_matrix_multiply_nc_f32_const_weights(
                                Count(dims_b), k, n, b.as<float>(), flags, op);
  }

  xnn_status Reshape(xnn_operator_t op, pthreadpool_t pool = nullptr) const {
    size_t workspace_size = 0;
    return (type == TP_F16 ? xnn_reshape_batch_matrix_multiply_nc_f16
                           : xnn_reshape_batch_matrix_multiply_nc_f32)(
        op, dims_a.size(), dims_a.data(), dims_b.data(), m, k, n, &workspace_size, pool);
  }

  xnn_status Setup(xnn_operator_t op) const {
    const float* right = constant ? nullptr : b.as<float>();
    return type == TP_F16
               ? xnn_setup_batch_matrix_multiply_nc_f16(op, nullptr, a.data(), right, output.data())
               : xnn_setup_batch_matrix_multiply_nc_f32(op, nullptr, a.as<float>(), right,
                                                        output.as<float>());
  }

  // Which matrix of an operand with `dims` the output's matrix `index` uses.
  size_t Broadcast(size_t index, const std::vector<size_t>& dims) const {
    const std::vector<size_t> output_dims = OutputDims();
    size_t result = 0;
    size_t stride = 1;
    for (size_t d = dims.size(); d-- > 0; index /= output_dims[d], stride *= dims[d]) {
      result += index % output_dims[d] % dims[d] * stride;
    }
    return result;
  }

  std::string Mismatch() const {
    const bool transposed = (flags & XNN_FLAG_TRANSPOSE_B) != 0;
    const size_t interval = output.size() * k > 200000 ? 101 : 1;
    for (size_t batch = 0; batch < Count(OutputDims()); batch++) {
      const size_t first_a = Broadcast(batch, dims_a) * m * k;
      const size_t first_b = Broadcast(batch, dims_b) * k * n;
      for (size_t index = 0; index < m * n; index += interval) {
        const size_t i = index / n, j = index % n;
        double sum = 0;
        for (size_t p = 0; p < k; p++) {
          sum += a[first_a + i * k + p] * b[first_b + (transposed ? j * k + p : p * n + j)];
        }
        if (output[batch * m * n + index] == RoundTo(type, sum)) continue;
        return Text("%s constant=%d flags=%u m=%zu k=%zu n=%zu: (%zu, %zu, %zu) is not %g",
                    NameOf(type), constant, flags, m, k, n, batch, i, j, sum);
      }
    }
    return "";
  }

  void Check(Random& random) {
    Randomize(random);
    Owned<xnn_operator> op;
    ASSERT_OK(Create(op.out()));
    if (constant) b = b.CopyAs(type);  // Unmaps what create was given.
    ASSERT_OK(Reshape(op.get(), Pool(random.Size(0, 3))));
    ASSERT_OK(Setup(op.get()));
    for (int run = 0; run < 2; run++) {
      ASSERT_OK(xnn_run_operator(op.get(), Pool(random.Size(0, 3))));
      ASSERT_EQ(Mismatch(), "");
      (constant ? a : b).FillIntegers(random, -3, 3);
    }
  }
};

// The eight forms: by type, constant or not, and transposed or not.
BatchProduct Form(size_t index) {
  return {index % 2 == 0 ? TP_F16 : TP_F32, index / 2 % 2 == 0,
          XNN_FLAG_DONT_SPIN_WORKERS | (index / 4 % 2 == 0 ? 0U : XNN_FLAG_TRANSPOSE_B)};
}

TEST(BatchMatrixMultiply, BroadcastsUpToSixDimensions) {
  Random random(1);
  for (size_t trial = 0; trial < Trials(160) && !HasFailure(); trial++) {
    BatchProduct product = Form(trial);
    product.dims_a.resize(trial % 7);
    product.dims_b.resize(trial % 7);
    for (size_t d = 0; d < trial % 7; d++) {
      const size_t dim = random.Size(1, trial % 7 > 3 ? 2 : 3);
      product.dims_a[d] = random.OneIn(3) ? 1 : dim;
      product.dims_b[d] = random.OneIn(3) ? 1 : dim;
    }
    product.m = random.Size(1, random.Pick<size_t>({1, 20}));
    product.k = random.Size(1, 40);
    product.n = random.Size(1, 70);
    product.Check(random);
  }
}

TEST(BatchMatrixMultiply, MatchesTheReferenceOnAttentionShapes) {
  constexpr size_t kShapes[][3] = {{1, 64, 700}, {1, 700, 64}, {70, 64, 530}, {45, 1100, 64}};
  Random random(2);
  for (size_t trial = 0; trial < Trials(32) && !HasFailure(); trial++) {
    BatchProduct product = Form(trial + trial / 4);
    product.dims_a = {2, 2};
    product.dims_b = {2, 1};
    product.m = kShapes[trial % 4][0];
    product.k = kShapes[trial % 4][1];
    product.n = kShapes[trial % 4][2];
    product.Check(random);
  }
}

// A has 3 matrices and B has 2, which broadcast to 6. The output starts on the last element of one.
TEST(BatchMatrixMultiply, MayOverwriteBButNotA) {
  Random random(4);
  for (size_t form = 0; form < 8; form++) {
    BatchProduct apart = Form(form);
    apart.dims_a = {3, 1};
    apart.dims_b = {1, 2};
    apart.Randomize(random);
    for (const auto operand : {&BatchProduct::a, &BatchProduct::b}) {
      for (const size_t shared : {0, 1}) {
        BatchProduct product = apart;
        const size_t size = (apart.*operand).size();
        const Array memory(apart.type, size + apart.output.size());
        std::memcpy(memory.data(), (apart.*operand).data(), (apart.*operand).bytes());
        product.*operand = memory.Part(apart.type, 0, size);
        apart.output = product.output = memory.Part(apart.type, size - shared, apart.output.size());
        Owned<xnn_operator> op;
        ASSERT_OK(product.Create(op.out()));
        ASSERT_OK(product.Reshape(op.get()));
        if (operand == &BatchProduct::a && shared == 1) {
          ExpectInvalid(product.Setup(op.get()), {"output overlaps input_a"});
          continue;
        }
        ASSERT_OK(product.Setup(op.get()));
        ASSERT_OK(xnn_run_operator(op.get(), nullptr));
        ASSERT_EQ(apart.Mismatch(), "");
      }
    }
  }
}

TEST(BatchMatrixMultiply, FollowsTheLifeCycleAndRefusesBadArguments) {
  Random random(3);
  for (size_t form = 0; form < 4; form++) {
    BatchProduct good = Form(form);
    good.Randomize(random);
    CheckLifeCycle({[&](xnn_operator_t* op) { return good.Create(op); },
                    [&](xnn_operator_t op) { return good.Reshape(op); },
                    [&](xnn_operator_t op) { return good.Setup(op); }});

    Owned<xnn_operator> op;
    ASSERT_OK(good.Create(op.out()));
    const auto with = [&](auto field, const auto& value) {
      BatchProduct product = good;
      product.*field = value;
      xnn_status status = product.Reshape(op.get());
      if (status == xnn_status_success) status = product.Setup(op.get());
      return status == xnn_status_success ? xnn_run_operator(op.get(), nullptr) : status;
    };
    for (const auto size : {&BatchProduct::m, &BatchProduct::k, &BatchProduct::n}) {
      ExpectInvalid(with(size, 0U), {"0"});
      ExpectInvalid(with(size, SIZE_MAX / 4 + 2));
    }
    ExpectInvalid(with(&BatchProduct::dims_a, std::vector<size_t>{3}), {"3", "2"});
    ExpectInvalid(with(&BatchProduct::a, Array()), {"input_a", "NULL"});
    ExpectInvalid(with(&BatchProduct::output, Array()), {"output", "NULL"});

    BatchProduct bad = good;
    bad.dims_a = bad.dims_b = {1, 1, 1, 1, 1, 1, 2};
    ExpectRefusal(bad.Reshape(op.get()), xnn_status_unsupported_parameter, {"num_batch_dims", "7"});
    bad.dims_a = {size_t{1} << 32, size_t{1} << 32, 2};
    bad.dims_b = {1, 1, 2};
    ExpectInvalid(bad.Reshape(op.get()));
    bad.dims_a[0] = 0;
    bad.dims_a[1] = 1;
    bad.a = bad.output = Array();
    ASSERT_OK(bad.Reshape(op.get()));  // An empty batch does nothing, and needs no setup.
    ASSERT_OK(xnn_run_operator(op.get(), nullptr));
    ASSERT_OK(bad.Setup(op.get()));
    ASSERT_OK(xnn_run_operator(op.get(), nullptr));
    bad.m = SIZE_MAX;
    ExpectInvalid(bad.Reshape(op.get()));
    bad.m = good.m;

    if (!good.constant) {
      ExpectInvalid(with(&BatchProduct::b, Array()), {"input_b", "NULL"});
      continue;
    }
    // The sizes of B were fixed at create.
    ExpectInvalid(with(&BatchProduct::k, 6U), {"6"});
    ExpectInvalid(with(&BatchProduct::n, 8U), {"8"});
    bad.dims_a = bad.dims_b = {3};
    ExpectInvalid(bad.Reshape(op.get()), {"3"});
    bad.dims_b = {SIZE_MAX / 8};
    ExpectInvalid(bad.Create(op.out()));
    good.b = Array();
    ExpectInvalid(good.Create(op.out()), {"data_b", "NULL"});
  }
}

}  // namespace
}  // namespace tilepack_test
