// Inputs that are known to break matrix libraries, each at batch 1 and 33.
#include <gtest/gtest.h>
#include <sched.h>

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "test/support/checks.h"
#include "test/support/layer.h"

namespace tilepack_test {
namespace {

class Faults : public testing::TestWithParam<size_t> {
 protected:
  // The outputs of a layer when every row of the input is `row`.
  static Array Outputs(const Layer& layer, const Array& row, int zero_point = 0) {
    const Batch batch = layer.MakeBatch(GetParam());
    for (size_t i = 0; i < batch.m; i++) {
      std::memcpy(batch.input.as<char>() + i * row.bytes(), row.data(), row.bytes());
      if (batch.parameters.size() != 0) batch.row(i).zero_point = zero_point;
    }
    EXPECT_TRUE(Succeeded(layer.RunOnce(batch)));
    return batch.output;
  }
};

INSTANTIATE_TEST_SUITE_P(Batch, Faults, testing::Values(1, 33), testing::PrintToStringParamName());

TEST_P(Faults, F16SumsDoNotOverflowOnTheWay) {
  Layer layer(FindVariant("f16"), 256, 1);
  layer.kernel.Fill(256).Tail(128).Fill(-256);
  layer.bias = Array::Of(TP_F16, {1});
  EXPECT_TRUE(AllAre(Outputs(layer, Array(TP_F16, 256).Fill(256)), 1));
}

TEST_P(Faults, SumsOf16BitValuesDoNotStall) {
  for (const char* name : {"f16", "bf16_f32"}) {
    const Layer layer(FindVariant(name), 4096, 1);
    layer.FillWeights(1);
    EXPECT_TRUE(AllAre(Outputs(layer, layer.kernel), 4096)) << name;
  }
}

TEST_P(Faults, F16ProductsCancelExactly) {
  Layer layer(FindVariant("f16"), 2, 1);
  layer.kernel = Array::Of(TP_F16, {1025.0 / 64, -1026.0 / 64});
  EXPECT_TRUE(AllAre(Outputs(layer, Array::Of(TP_F16, {1025, 1024})), 1.0 / 64));
}

TEST_P(Faults, F16SubnormalsSurvive) {
  Layer layer(FindVariant("f16"), 2, 1);
  const double tiny = SmallestF16();
  layer.kernel = Array::Of(TP_F16, {2, tiny});
  EXPECT_TRUE(AllAre(Outputs(layer, Array::Of(TP_F16, {tiny, 3})), 5 * tiny));
}

TEST_P(Faults, NanPassesThroughClamps) {
  for (const Variant& variant : Variants()) {
    if (IsInteger(variant.input)) continue;
    for (const size_t n : {1, 70}) {
      Layer layer(variant, 2, n);
      layer.FillWeights(1);
      const Array row = Array::Of(variant.input, {kNaN, 1});
      EXPECT_TRUE(AllAre(Outputs(layer, row), kNaN)) << variant.name;
      layer.min = 0;
      layer.max = 6;
      EXPECT_TRUE(AllAre(Outputs(layer, row), kNaN)) << variant.name;
    }
  }
}

// Padding k with zero weights would turn the infinity into NaN if the input were read twice.
TEST_P(Faults, InfinityStaysInfinite) {
  for (const Variant& variant : Variants()) {
    if (IsInteger(variant.input)) continue;
    Layer layer(variant, 3, 5);
    layer.kernel_zero_point = variant.nibbles() ? 8 : 0;
    layer.FillWeights(1);
    EXPECT_TRUE(AllAre(Outputs(layer, Array(variant.input, 3).Fill(kInfinity)), kInfinity))
        << variant.name;
  }
}

// Shrinks `roomy` and `spare` to each size in turn, so that every buffer ends at its guard page.
void CheckEverySize(const Layer& roomy, const Batch& spare, size_t step) {
  const Variant& variant = *roomy.variant;
  const size_t n_values = roomy.n;
  for (size_t index = 0; index < roomy.k * n_values; index += step) {
    Layer layer = roomy;
    layer.input_stride = layer.k = variant.ValidK(index / n_values + 1);
    layer.output_stride = layer.n = index % n_values + 1;
    layer.kernel = roomy.kernel.Tail(layer.KernelSize());
    layer.bias = roomy.bias.Tail(layer.n);
    layer.scales = roomy.scales.Tail(layer.ScaleCount());
    Batch batch = spare;
    batch.input = spare.input.Tail(batch.m * layer.k);
    batch.output = spare.output.Tail(batch.m * layer.n).Fill(0);
    ASSERT_OK(layer.RunOnce(batch));
    ASSERT_TRUE(AllAre(batch.output, static_cast<double>(layer.k))) << layer.Describe();
  }
}

TEST_P(Faults, NothingPastABufferIsTouched) {
  for (const Variant& variant : Variants()) {
    for (const uint32_t flags : {0, XNN_FLAG_TRANSPOSE_WEIGHTS}) {
      if (flags != 0 && !variant.transposable()) continue;
      Layer layer(variant, 67, 35, flags);
      layer.FillWeights(1);
      layer.bias = Array(variant.bias, layer.n);
      const Batch batch = layer.MakeBatch(GetParam());
      batch.input.Fill(1);
      // Steps under 35 and coprime to it still meet every K and every N.
      const bool main_type = std::strlen(variant.name) == 3 && variant.family == Family::kFloat;
      CheckEverySize(layer, batch, Light() ? 137 : main_type ? 1 : 13);
    }
  }
}

TEST_P(Faults, NothingBeforeABufferIsTouched) {
  const auto at_start = [](const Array& array) {
    const Array moved(array.type(), array.size(), Guard::kBefore);
    if (array.size() != 0) std::memcpy(moved.data(), array.data(), array.bytes());
    return moved;
  };
  Random random(1);
  for (const Variant& variant : Variants()) {
    for (size_t trial = 0; trial < Trials(4); trial++) {
      const uint32_t flags = variant.transposable() && trial % 2 ? XNN_FLAG_TRANSPOSE_WEIGHTS : 0;
      Layer layer(variant, variant.ValidK(random.Size(1, 19)), random.Size(1, 19), flags);
      layer.Randomize(random, true);
      Batch batch = layer.RandomBatch(GetParam(), random, true);
      for (Array* array : {&layer.kernel, &layer.bias, &layer.scales, &batch.input, &batch.output,
                           &batch.parameters}) {
        *array = at_start(*array);
      }
      ASSERT_OK(layer.RunOnce(batch));
      ASSERT_EQ(layer.Mismatch(batch, true), "");
    }
  }
}

TEST_P(Faults, SizesThatWrapAreRefusedUnread) {
  constexpr size_t kHuge = SIZE_MAX / 4 + 2;
  constexpr size_t kSizes[][2] = {
      {kHuge, 32}, {32, kHuge}, {size_t{1} << 32, size_t{1} << 32}, {32, SIZE_MAX}, {SIZE_MAX, 1}};
  for (const Variant& variant : Variants()) {
    SCOPED_TRACE(variant.name);
    Layer layer(variant, 32, 2);
    Owned<xnn_operator> op;
    ASSERT_OK(layer.Create(op.out()));
    ExpectInvalid(variant.reshape(op.get(), SIZE_MAX / 2 + GetParam(), nullptr));

    layer.kernel = layer.bias = layer.kernel.Tail(0);
    if (variant.format != Format::kPlain) layer.scales = layer.kernel;
    for (const auto& size : kSizes) {
      layer.input_stride = layer.k = size[0];
      layer.output_stride = layer.n = size[1];
      const xnn_status status = layer.Create(op.out());
      const bool over_limit = status == xnn_status_unsupported_parameter && layer.k > 32;
      ExpectRefusal(status, over_limit ? status : xnn_status_invalid_parameter);
    }
  }
}

TEST(HugeStrides, AreNotCutTo32Bits) {
  for (const Variant& variant : Variants()) {
    if (Light() && std::strlen(variant.name) > 3) continue;  // Emulators map memory slowly.
    Layer layer(variant, variant.ValidK(1), 1);
    layer.input_stride = layer.output_stride = size_t{1} << 31;
    layer.FillWeights(2);
    const Batch batch = layer.MakeBatch(3);
    for (size_t i = 0; i < 3; i++) batch.input.Set(i << 31, static_cast<double>(i + 1));
    ASSERT_OK(layer.RunOnce(batch));
    for (size_t i = 0; i < 3; i++) EXPECT_EQ(batch.output[i << 31], 2 * (i + 1)) << variant.name;
  }
}

// Each run takes the last m rows, so a row also moves through the positions of a tile.
void CheckSameBits(Layer layer, size_t m_step) {
  Random random(2);
  const Variant& variant = *layer.variant;
  layer.Randomize(random, false);
  Owned<xnn_operator> op;
  ASSERT_OK(layer.Create(op.out()));
  const Batch all = layer.RandomBatch(Light() ? 34 : 70, random, false);
  ASSERT_OK(layer.Run(op.get(), all));
  const Array output(variant.output, all.output.size());
  for (size_t m = 1; m <= all.m; m += m_step) {
    const Batch some = {m, all.input.Tail(m * layer.k), output.Tail(m * layer.n).Fill(0),
                        all.parameters.Tail(all.parameters.size() / all.m * m)};
    const size_t threads = 1 + m % 8;
    ASSERT_OK(layer.Run(op.get(), some, Pool(threads)));
    ASSERT_TRUE(some.output.SameBits(all.output.Tail(m * layer.n)))
        << Text("%s m=%zu threads=%zu %s", layer.Describe().c_str(), m, threads,
                tp_operator_kernel(op.get()));
  }
}

TEST(SameBits, AtAnyBatchSizeAndThreadCount) {
  const auto check = [](const char* name, uint32_t flags, size_t m_step) {
    const Variant& variant = FindVariant(name);
    const size_t k = variant.ValidK(Light() ? 259 : 4099);
    CheckSameBits({variant, k, Light() ? 131U : 203U, flags}, Light() ? 32 : m_step);
    CheckSameBits({variant, k, 3, flags}, Light() ? 32 : 9);
  };
  for (const char* name : {"f16", "f32"}) check(name, 0, 1);
  check("f16", TP_FLAG_FAST_F16, 7);
  for (const char* name : {"bf16_f32", "f32_qc8w", "qd8_f32_qc8w", "qd8_f32_qb4w"})
    check(name, 0, 7);
}

TEST_P(Faults, MoreThreadsThanCoresStillFinish) {
  Random random(3);
  Layer layer(FindVariant("f32"), Light() ? 128 : 1024, 1024);
  layer.flags = 0;  // Idle workers spin.
  layer.FillWeights(1);
  const Batch batch = layer.RandomBatch(GetParam(), random, true);
  RunConcurrently(1, [&](size_t) {
    cpu_set_t one_core;
    CPU_ZERO(&one_core);
    CPU_SET(sched_getcpu(), &one_core);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one_core), &one_core), 0);
    pthreadpool_t pool = pthreadpool_create(8);  // Its threads inherit the one core.
    EXPECT_TRUE(Succeeded(layer.RunOnce(batch, pool)));
    pthreadpool_destroy(pool);
  });
  EXPECT_EQ(layer.Mismatch(batch, true), "");
}

TEST_P(Faults, Int8ProductsDoNotSaturateAt16Bits) {
  const Layer layer(FindVariant("qd8_f32_qc8w"), 64, 1);
  layer.FillWeights(-128);
  const Array row(TP_I8, 64);
  EXPECT_TRUE(AllAre(Outputs(layer, row.Fill(127)), -1040384));
  EXPECT_TRUE(AllAre(Outputs(layer, row.Fill(-128)), 1048576));
  EXPECT_TRUE(AllAre(Outputs(layer, row.Fill(127), -128), -2088960));

  // The bias cancels all but 7 of the sum, so that an 8-bit output shows it exactly.
  Layer unsigned_layer(FindVariant("qu8"), 64, 1);
  unsigned_layer.kernel_zero_point = 128;
  unsigned_layer.FillWeights(-128);
  unsigned_layer.bias = Array::Of(TP_I32, {2088960 + 7});
  EXPECT_TRUE(AllAre(Outputs(unsigned_layer, Array(TP_U8, 64).Fill(255)), 7));
}

TEST_P(Faults, Int32SumsAreRightUpToAStatedLimit) {
  for (const Variant& variant : Variants()) {
    if (!IsInteger(variant.input) || variant.nibbles()) continue;
    SCOPED_TRACE(variant.name);
    const size_t limit = variant.input == TP_U8 ? 32768 : 65536;
    for (const size_t k : {limit + 1, size_t{140000}}) {
      ExpectRefusal(Layer(variant, k, 1).RunOnce(Batch()), xnn_status_unsupported_parameter,
                    {Text("%zu", limit).c_str()});
    }
    if (Light() && GetParam() > 1) continue;

    // The largest sum there is: every factor is as far from its zero point as it can be.
    const bool is_static = variant.family == Family::kStaticInput;
    const double lowest = Lowest(variant.input);
    const int zero_point = static_cast<int>(Highest(variant.input));
    Layer layer(variant, limit, 1);
    layer.kernel.Fill(lowest);
    layer.scales.Fill(0x1p-25);
    layer.input_zero_point = zero_point;
    layer.kernel_zero_point = variant.input == TP_U8 ? 255 : 0;
    const Array outputs = Outputs(layer, Array(variant.input, limit).Fill(lowest), zero_point);
    EXPECT_TRUE(AllAre(outputs, is_static ? 64 : 63.75));
  }
}

// Convert, then a qd8 layer with K = 32 and weights of 1. Every row is `value`, but for `last`.
Array ConvertAndMultiply(const Variant& variant, size_t m, double value, double last, double bias,
                         double scale = 1) {
  Layer layer(variant, 32, 1);
  layer.FillWeights(1);
  layer.scales.Fill(scale);
  layer.bias = Array::Of(TP_F32, {bias});
  const Batch batch = layer.MakeBatch(m);
  const Array input = Array(variant.output, m * 32).Fill(value);
  for (size_t i = 0; i < m; i++) input.Set(i * 32 + 31, last);
  EXPECT_TRUE(Succeeded(ConvertCalls{input.type()}.RunOnce(input, batch)));
  EXPECT_TRUE(Succeeded(layer.RunOnce(batch)));
  return batch.output;
}

TEST_P(Faults, FlatAndNanRowsSurviveDynamicQuantization) {
  constexpr double kCases[][3] = {{0, 0, 0.5},     {3, 3, 96.5},    {-3, -3, -95.5},
                                  {3, kNaN, kNaN}, {0, kNaN, kNaN}, {kNaN, 3, kNaN}};
  for (const Variant& variant : Variants()) {
    if (variant.family != Family::kDynamicInput) continue;
    for (const auto& [value, last, expected] : kCases) {
      const Array output = ConvertAndMultiply(variant, GetParam(), value, last, 0.5);
      EXPECT_TRUE(AllAre(output, output[0]) && Close(output[0], expected, 2e-5))
          << Text("%s gives %.9g for %g", variant.name, output[0], expected);
    }
  }
}

// As a padding token has. Rounding noise must not pass for a signal.
TEST_P(Faults, ARowOfZerosGivesExactlyTheBias) {
  Random random(5);
  for (const Variant& variant : Variants()) {
    if (variant.family != Family::kDynamicInput) continue;
    Layer layer(variant, 1024, 5);
    layer.Randomize(random, false);
    layer.scales.FillUniform(random, 0, 1);
    layer.bias.Fill(0x1p-10);
    const Batch batch = layer.MakeBatch(GetParam());
    ASSERT_OK(ConvertCalls{TP_F32}.RunOnce(Array(TP_F32, batch.input.size()), batch));
    ASSERT_OK(layer.RunOnce(batch));
    EXPECT_TRUE(AllAre(batch.output, 0x1p-10)) << layer.Describe();
  }
}

TEST_P(Faults, ExtremeRowsGiveFiniteCloseResults) {
  for (const Variant& variant : Variants()) {
    if (variant.family != Family::kDynamicInput) continue;
    const tp_type type = variant.output;
    const double highest = Highest(type);
    const double tiny = type == TP_F16 ? SmallestF16() : 0x1p-116;
    const double cases[][3] = {{highest, highest, 0x1p-6},
                               {-highest, -highest, 0x1p-6},
                               {highest, -highest, 0x1p-6},
                               {tiny, tiny, 1},
                               {-tiny, tiny, 1}};
    for (const auto& [value, last, scale] : cases) {
      const Array output = ConvertAndMultiply(variant, GetParam(), value, last, 0, scale);
      const double expected = (31 * value + last) * scale;
      EXPECT_TRUE(AllAre(output, output[0]) &&
                  Close(output[0], expected, std::fabs(expected) / 100))
          << Text("%s gives %.9g for %g", variant.name, output[0], expected);
    }
  }
}

TEST_P(Faults, ParametersAfterTheLastRowAreIgnored) {
  Random random(4);
  for (const Variant& variant : Variants()) {
    if (variant.family != Family::kDynamicInput) continue;
    Layer layer(variant, 64, 19);
    layer.Randomize(random, false);
    Batch batch = layer.RandomBatch(GetParam(), random, false);
    const Array padded(TP_I32, 2 * (batch.m + XNN_EXTRA_QUANTIZATION_PARAMS));
    std::memcpy(padded.data(), batch.parameters.data(), batch.parameters.bytes());
    batch.parameters = padded;
    ASSERT_OK(layer.RunOnce(batch));
    EXPECT_EQ(layer.Mismatch(batch, false), "");
  }
}

}  // namespace
}  // namespace tilepack_test
