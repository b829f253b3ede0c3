// The bounds of docs/accuracy.md, as written there, at both ends of the float range.
#include <gtest/gtest.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "test/support/checks.h"
#include "test/support/layer.h"

namespace tilepack_test {
namespace {

// long double has room for every product of two doubles, and more precision.
using Wide = long double;

struct Arithmetic {
  Wide rounding;
  Wide smallest_normal;
  Wide limit;  // Of the magnitudes for which bounds hold.
};

constexpr Arithmetic kF32 = {0x1p-24L, FLT_MIN, 0x1p127L};
constexpr Arithmetic kF64 = {0x1p-53L, DBL_MIN, 0x1p1023L};

// An exact sum of products.
struct Sum {
  Wide value = 0;
  Wide magnitude = 0;
  Wide subnormal = 0;  // The magnitude of the terms that have a subnormal factor.

  void Add(Wide x, Wide w, const Arithmetic& arithmetic) {
    value += x * w;
    magnitude += std::fabs(x * w);
    if (std::min(std::fabs(x), std::fabs(w)) < arithmetic.smallest_normal) {
      subnormal += std::fabs(x * w);
    }
  }

  Wide Bound(size_t k, const Arithmetic& arithmetic) const {
    return (k + 2) * arithmetic.rounding * magnitude + (2 * k + 2) * arithmetic.smallest_normal +
           subnormal;
  }
};

testing::AssertionResult Within(double actual, Wide exact, Wide bound) {
  if (std::fabs(actual - exact) <= bound) return testing::AssertionSuccess();
  return testing::AssertionFailure() << Text("%g is not %Lg within %Lg", actual, exact, bound);
}

// A power of two, either near an end of the range of `type` or anywhere in it.
double AnySize(Random& random, tp_type type) {
  const int top = std::ilogb(Highest(type));
  const int64_t near = random.Integer(0, 12);
  return std::ldexp(1, static_cast<int>(random.Pick<int64_t>(
                           {top - near, near - top - 4, random.Integer(-top, top)})));
}

// A size for one factor that, with the other's, mostly gives products near an end of the range.
double PartnerOf(double size, Random& random, tp_type type, tp_type sums) {
  const Wide wanted = Wide{AnySize(random, sums)} / size;
  return static_cast<double>(std::clamp<Wide>(wanted, 4 * Ulp(type, 0), Highest(type) / 2));
}

TEST(FloatRange, ProductsThatUnderflowStayWithinTheBound) {
  const Layer layer(FindVariant("f32"), 1000, 20);
  const Batch batch = layer.MakeBatch(1);
  // The first products are just under the smallest normal number, and the second just over it.
  for (const float value : {1e-19F, 1.1e-19F}) {
    layer.kernel.Fill(value);
    batch.input.Fill(value);
    ASSERT_OK(layer.RunOnce(batch));
    Sum sum;
    for (size_t p = 0; p < layer.k; p++) sum.Add(value, value, kF32);
    const Wide bound = value > 1e-19F ? 1002 * kF32.rounding * sum.value : sum.Bound(1000, kF32);
    EXPECT_TRUE(Within(batch.output[0], sum.value, bound));
  }
}

// Each small term is under half a unit in the last place of the first, so its segment loses them
// all.
TEST(FloatRange, LongSumsLoseNoMoreThanASegment) {
  constexpr size_t kK = 50000;
  for (const size_t n : {1, 17}) {
    const Layer layer(FindVariant("f32"), kK, n);
    layer.kernel.Fill(1);
    const Batch batch = layer.MakeBatch(1);
    batch.input.Fill(0x1.FCp-25).Set(0, 1);
    ASSERT_OK(layer.RunOnce(batch));
    const Wide exact = 1 + (kK - 1) * 0x1.FCp-25L;
    EXPECT_TRUE(Within(batch.output[0], exact, 4098 * kF32.rounding * exact));
  }
}

TEST(FloatRange, FloatProducts) {
  Random random(1);
  size_t checked = 0;
  const size_t trials = Trials(1200);
  for (size_t trial = 0; trial < trials; trial++) {
    const tp_type a_type = random.Pick({TP_F16, TP_BF16, TP_F32, TP_F64});
    const tp_type sums = a_type == TP_F64 ? TP_F64 : TP_F32;
    const tp_type b_type = sums == TP_F64 ? TP_F64 : random.Pick({a_type, TP_F16, TP_BF16, TP_F32});
    const Arithmetic& arithmetic = sums == TP_F64 ? kF64 : kF32;
    const size_t k = random.Size(1, random.Pick({4, 150})), n = random.Pick({1, 3, 17});
    const double a_size = AnySize(random, a_type), b_size = PartnerOf(a_size, random, b_type, sums);
    const double low = random.Pick({-0.5, 0.5});
    const Array a = Array(a_type, k).FillUniform(random, low * a_size, a_size);
    const Array b = Array(b_type, k * n).FillUniform(random, low * b_size, b_size);
    const Array bias = Array(sums, n).Fill(random.OneIn(2) ? 0 : AnySize(random, sums) / 2);
    const Array y(sums, n);
    const tp_matrix x = tp_row_major(a_type, a.data(), k), w = tp_column_major(b_type, b.data(), k);
    Owned<tp_weights> weights;
    ASSERT_OK(tp_pack_weights(k, n, w, a_type, 0, weights.out()));
    const tp_step steps[] = {
        tp_start(tp_per_column(sums, bias.data())),
        trial % 2 == 0 ? tp_product(x, w, k) : tp_packed_product(x, weights.get()),
        tp_store(tp_row_major(sums, y.data(), n))};
    ASSERT_OK(tp_gemm(1, n, steps, 3, 0, nullptr));
    for (size_t j = 0; j < n; j++) {
      Sum sum;
      sum.Add(bias[j], 1, arithmetic);
      for (size_t p = 0; p < k; p++) sum.Add(a[p], b[j * k + p], arithmetic);
      if (sum.magnitude >= arithmetic.limit) continue;
      ASSERT_TRUE(Within(y[j], sum.value, sum.Bound(k, arithmetic))) << "trial " << trial;
      checked++;
    }
  }
  EXPECT_GT(checked, 3 * trials);
}

// A layer with random levels and a normal scale of either sign for each channel or block.
Layer ScaledLayer(const char* name, Random& random, double scale, double bias) {
  const Variant& variant = FindVariant(name);
  Layer layer(variant, variant.ValidK(random.Size(1, 130)), 17);
  layer.Randomize(random, false);
  for (size_t i = 0; i < layer.scales.size(); i++) {
    layer.scales.Set(
        i, std::max<double>(scale, FLT_MIN) * random.Uniform(1, 1.9) * (i % 3 == 0 ? -1 : 1));
  }
  layer.bias.Fill(random.OneIn(2) ? 0 : std::max<double>(bias, FLT_MIN));
  return layer;
}

TEST(FloatRange, FloatInputWithQuantizedWeights) {
  Random random(2);
  size_t checked = 0;
  const size_t trials = Trials(300);
  for (size_t trial = 0; trial < trials; trial++) {
    const double size = AnySize(random, TP_F32);
    const Layer layer = ScaledLayer(trial % 2 == 0 ? "f32_qc8w" : "f32_qc4w", random,
                                    PartnerOf(size, random, TP_F32, TP_F32), size);
    const Batch batch = layer.MakeBatch(1);
    batch.input.FillUniform(random, -size, size);
    ASSERT_OK(layer.RunOnce(batch));
    for (size_t j = 0; j < layer.n; j++) {
      Sum sum;
      sum.Add(layer.bias[j], 1, kF32);
      for (size_t p = 0; p < layer.k; p++) sum.Add(batch.input[p], layer.Weight(p, j), kF32);
      const Wide scale = std::fabs(layer.scales[j]);
      if (sum.magnitude * std::max<Wide>(scale, 1) >= kF32.limit) continue;
      ASSERT_TRUE(Within(batch.output[j], sum.value * layer.scales[j],
                         sum.Bound(layer.k, kF32) * scale + FLT_MIN))
          << "trial " << trial;
      checked++;
    }
  }
  EXPECT_GT(checked, 3 * trials);
}

TEST(FloatRange, DynamicallyQuantizedInput) {
  Random random(3);
  size_t checked = 0;
  const size_t trials = Trials(600);
  for (size_t trial = 0; trial < trials; trial++) {
    const double size = AnySize(random, TP_F32);
    const char* name = random.Pick({"qd8_f32_qc8w", "qd8_f32_qc4w", "qd8_f32_qb4w"});
    const Layer layer = ScaledLayer(name, random, size, AnySize(random, TP_F32));
    const Batch batch = layer.RandomBatch(1, random, false);
    batch.row(0).scale = std::max(
        static_cast<float>(PartnerOf(size, random, TP_F32, TP_F32) * random.Uniform(1e-4, 1)),
        FLT_MIN);
    ASSERT_OK(layer.RunOnce(batch));
    const Wide row_scale = batch.row(0).scale;
    const size_t blocks = layer.ScaleCount() / layer.n;
    for (size_t j = 0; j < layer.n; j++) {
      Wide sum = 0, largest = 0;
      for (size_t p = 0; p < layer.k; p++) {
        const Wide weight =
            Wide{layer.scales[j * blocks + p * blocks / layer.k]} * layer.Weight(p, j);
        sum += weight * (batch.input[p] - batch.row(0).zero_point);
        largest += 255 * std::fabs(weight);
      }
      const bool has_blocks = layer.variant->blocks();
      const Wide unscaled = has_blocks ? largest : std::fabs(sum);
      const Wide magnitude = row_scale * unscaled + std::fabs(layer.bias[j]);
      if (magnitude >= kF32.limit || unscaled >= 0x1p123L) continue;
      const Wide bound = has_blocks ? (blocks + 4) * kF32.rounding * magnitude +
                                          (32 * blocks * row_scale + 2) * FLT_MIN
                                    : 4 * kF32.rounding * magnitude + 2 * FLT_MIN;
      ASSERT_TRUE(Within(batch.output[j], row_scale * sum + layer.bias[j], bound))
          << name << ", trial " << trial;
      checked++;
    }
  }
  EXPECT_GT(checked, 3 * trials);
}

TEST(FloatRange, Convert) {
  Random random(4);
  for (size_t trial = 0; trial < Trials(1000); trial++) {
    const tp_type type = random.Pick({TP_F16, TP_F32, TP_F32});
    const double size = std::min(2 * AnySize(random, type), Highest(type));
    const Array input(type, random.Size(1, 80));
    input.FillUniform(random, random.Pick({-1.0, -0.01, 0.5}) * size, size);
    const Batch batch = {1, Array(TP_I8, input.size()), Array(), Array(TP_I32, 2)};
    ASSERT_OK(ConvertCalls{type}.RunOnce(input, batch));
    double lowest = 0, highest = 0;
    for (size_t p = 0; p < input.size(); p++) {
      lowest = std::min(lowest, input[p]);
      highest = std::max(highest, input[p]);
    }
    const double step = std::max<double>((highest - lowest) / 255, FLT_MIN);
    const auto [zero_point, scale] = batch.row(0);
    for (size_t p = 0; p < input.size(); p++) {
      const double subnormal = std::fabs(input[p]) < FLT_MIN ? std::fabs(input[p]) : 0;
      ASSERT_TRUE(
          Within(scale * (batch.input[p] - zero_point), input[p], 0.5001 * step + subnormal))
          << "trial " << trial;
    }
  }
}

}  // namespace
}  // namespace tilepack_test
