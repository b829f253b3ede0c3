// TP_FLAG_FAST_F32 against what docs/accuracy.md states.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdio>
#include <cstring>

#include "test/support/checks.h"
#include "test/support/layer.h"

namespace tilepack_test {
namespace {

bool HasInt16Path() {
  return std::strncmp(tp_instruction_set(), "avx", 3) == 0 && !InstructionSetIsOneOf({"avx"});
}

// A product of f32 input by packed weights [n][k].
struct Product {
  Product(tp_type weight_type, size_t rows, size_t length)
      : m(rows), k(length), x(TP_F32, m * k), w(weight_type, n * k), y(TP_F32, m * n) {}

  void Run(uint32_t flags = TP_FLAG_FAST_F32, pthreadpool_t pool = nullptr) {
    Owned<tp_weights> weights;
    ASSERT_OK(tp_pack_weights(k, n, tp_column_major(w.type(), w.data(), k), TP_F32, flags,
                              weights.out()));
    const tp_step steps[] = {tp_packed_product(tp_row_major(TP_F32, x.data(), k), weights.get()),
                             tp_store(tp_row_major(TP_F32, y.data(), n))};
    tp_plan_info plan;
    ASSERT_OK(tp_gemm_plan(m, n, steps, 2, flags, pool, &plan));
    ASSERT_OK(tp_gemm(m, n, steps, 2, flags, pool));
    took_int16 = std::strstr(plan.kernel, "i16") != nullptr;
    packed_bytes = tp_weights_size(weights.get());
  }

  // Relative to the exact results, and the worst relative to the norms of a row and a column.
  struct Errors {
    double rms = 0, worst = 0;
  };

  Errors Measure() const {
    Errors found;
    double squares = 0;
    for (size_t i = 0; i < m * n; i++) {
      double sum = 0, xx = 0, ww = 0;
      for (size_t p = 0; p < k; p++) {
        const double a = x[i / n * k + p], b = w[i % n * k + p];
        sum += a * b, xx += a * a, ww += b * b;
      }
      found.rms += (y[i] - sum) * (y[i] - sum);
      found.worst = std::fmax(found.worst, std::fabs(y[i] - sum) / std::sqrt(xx * ww));
      squares += sum * sum;
    }
    found.rms = std::sqrt(found.rms / squares);
    return found;
  }

  static constexpr size_t n = 131;
  size_t m, k;
  Array x, w, y;
  bool took_int16 = false;
  size_t packed_bytes = 0;
};

void FillScaledGaussian(const Array& array, int exponent, Random& random) {
  array.FillGaussian(random);
  for (size_t i = 0; i < array.size(); i++) array.Set(i, std::ldexp(array[i], exponent));
}

TEST(FastF32, IsTakenOnlyWhenAskedForAndHalvesTheWeights) {
  Random random(1);
  Product product(TP_F32, 1, 512);
  product.w.FillGaussian(random);
  size_t exact_bytes = 0;
  for (const uint32_t flags :
       {0, TP_FLAG_FAST_F16, TP_FLAG_FAST_F32 | XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC}) {
    product.Run(flags);
    EXPECT_FALSE(product.took_int16) << flags;
    exact_bytes = product.packed_bytes;
  }
  product.Run();
  EXPECT_EQ(product.took_int16, HasInt16Path());
  // A block of 128 weights takes 256 bytes, 2 for its scale and up to 4 for its term.
  EXPECT_LE(product.packed_bytes, HasInt16Path() ? exact_bytes * 262 / 512 + 256 : exact_bytes);
}

TEST(FastF32, GaussianErrorIsSmallOverTheWholeRange) {
  Random random(2);
  const int exponents[][2] = {{0, 0},   {-110, 0},  {-110, 90}, {120, -10}, {120, -70}, {-55, -55},
                              {55, 55}, {-41, -41}, {56, -42},  {0, -110},  {-20, 120}};
  for (const auto& [of_x, of_w] : exponents) {
    Product product(random.Pick({TP_F32, TP_BF16}), Light() ? 1 : 4, Light() ? 200 : 1000);
    FillScaledGaussian(product.x, of_x, random);
    FillScaledGaussian(product.w, of_w, random);
    product.Run();
    EXPECT_EQ(product.took_int16, HasInt16Path() && std::abs(of_w) < 100) << of_w;
    EXPECT_LE(product.Measure().rms, 1.5e-4) << "x 2^" << of_x << ", w 2^" << of_w;
  }
}

TEST(FastF32, GaussianErrorIsFarBelowThatOfBf16) {
  Random random(5);
  Product full(TP_F32, Light() ? 1 : 16, 1024), rounded(TP_BF16, full.m, full.k);
  full.x.FillGaussian(random);
  full.w.FillGaussian(random);
  full.Run(0);
  const double exact = full.Measure().rms;
  full.Run();
  const double fast = full.Measure().rms;

  const Array one(TP_BF16, 1);
  for (size_t i = 0; i < full.x.size(); i++) {
    one.Set(0, full.x[i]);
    rounded.x.Set(i, one[0]);
  }
  for (size_t i = 0; i < full.w.size(); i++) rounded.w.Set(i, full.w[i]);
  rounded.Run(0);
  full.y = rounded.y;
  const double bf16 = full.Measure().rms;
  std::printf("relative RMS error: %.1e exact, %.1e fast, %.1e in bf16\n", exact, fast, bf16);
  EXPECT_LE(exact, 2e-6);
  EXPECT_LE(10 * fast, bf16);
}

// The first pattern makes a block's sum as large as it can be, and the next two its rounding.
TEST(FastF32, ExtremeBlocksStayWithinTheBound) {
  Random random(3);
  Product product(TP_F32, 6, 256);
  const auto fill = [&](const Array& array, std::initializer_list<double> sizes) {
    for (size_t first = 0; first < array.size(); first += 128) {
      const size_t pattern = random.Size(0, 3);
      const double size = sizes.begin()[first / product.k % sizes.size()] * random.Pick({-1, 1});
      for (size_t p = 0; p < 128; p++) {
        const double patterns[] = {1, p == 5 ? 1 : 0.499 / 32767, p == 5 ? 1 : 0.499 / 16383,
                                   p < 2 ? 1.0 : 0.0};
        array.Set(first + p, size * patterns[pattern]);
      }
    }
  };
  fill(product.x, {1, 0x1p-60, 0x1.FFFFFEp100});
  fill(product.w, {1, 0x1p-20, 0x1p17});
  product.Run();
  EXPECT_LE(product.Measure().worst, 3.5e-4 + 256 * 0x1p-30);
}

TEST(FastF32, TheLargestFloatsStayFinite) {
  Product product(TP_F32, 1, 128);
  product.x.Fill(0x1.FFFFFEp127);
  product.w.Fill(0x1p-10);
  product.Run();
  EXPECT_LE(product.Measure().worst, 3.5e-4);
}

TEST(FastF32, RowsKeepTheirBitsAndTheirNaNsAtAnyBatchAndThreadCount) {
  Random random(4);
  Product all(TP_F32, 19, 300), one(TP_F32, 1, 300);
  all.x.FillGaussian(random);
  one.w = all.w.FillGaussian(random);
  all.x.Set(3 * all.k + 7, kNaN);
  all.x.Set(11 * all.k + 299, -kInfinity);
  all.Run(TP_FLAG_FAST_F32, Pool(3));
  for (size_t row = 0; row < all.m; row += Light() ? 8 : 1) {
    for (size_t p = 0; p < one.k; p++) one.x.Set(p, all.x[row * all.k + p]);
    one.Run();
    for (size_t j = 0; j < Product::n; j++) {
      const double result = all.y[row * Product::n + j];
      ASSERT_TRUE(row == 3 || row == 11 ? !std::isfinite(result) : result == one.y[j]) << row;
    }
  }
}

TEST(FastF32, ServesFullyConnectedWithItsBiasAndClamp) {
  Random random(5);
  Layer layer(FindVariant("f32"), 200, 140, TP_FLAG_FAST_F32 | XNN_FLAG_TRANSPOSE_WEIGHTS);
  layer.kernel.FillUniform(random, -1, 1);
  layer.bias = Array(TP_F32, layer.n).FillUniform(random, -5, 5);
  layer.min = -3;
  const Batch batch = layer.MakeBatch(7);
  batch.input.FillUniform(random, -1, 1);
  ASSERT_OK(layer.RunOnce(batch));
  const Array fast = batch.output.CopyAs(TP_F32);
  layer.flags &= ~uint32_t{TP_FLAG_FAST_F32};
  ASSERT_OK(layer.RunOnce(batch));
  EXPECT_EQ(fast.SameBits(batch.output), !HasInt16Path());
  for (size_t i = 0; i < fast.size(); i++) ASSERT_NEAR(fast[i], batch.output[i], 3.5e-4 * 200);
}

}  // namespace
}  // namespace tilepack_test
