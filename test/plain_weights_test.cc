// Plain weights: [n][k], which a few rows or a few columns read where they lie, and large [k][n].
#include <gtest/gtest.h>

#include <cstdio>
#include <cstring>

#include "test/support/checks.h"

extern "C" {
#include "src/kernel/views.h"
#include "src/registry/registry.h"
}

namespace tilepack_test {
namespace {

testing::AssertionResult Agrees(const tp_family& family, const tp_kernel& kernel, size_t n,
                                size_t k, Random& random) {
  // The kernel may step back over a vector of columns before its own.
  const size_t before = n < family.vector_columns ? family.vector_columns : 0;
  // Columns that share cache sets are read in other ways.
  const size_t m = kernel.rows, stride = k % 16 == 0 ? 1024 : random.Pick({k, tp_align(k, 256)});
  const Guard guard = random.Pick({Guard::kAfter, Guard::kBefore});
  const Array a = Array(TP_F32, m * k, guard).FillIntegers(random, -9, 9);
  const Array b = Array(TP_F32, Extent(before + n, k, stride), guard).FillIntegers(random, -9, 9);
  const Array start = Array(TP_F32, kernel.columns).FillIntegers(random, -9, 9);
  const Array c(TP_F32, m * n, guard);
  tp_strip strip = {};
  strip.k = k;
  strip.a.data = a.as<char>();
  strip.a.stride = k * sizeof(float);
  strip.b = tp_view_columns(&family, b.as<float>() + before * stride, stride * sizeof(float));
  strip.start.data = start.as<char>();
  strip.c = {c.as<char>(), n * sizeof(float), n, TP_F32, nullptr, 0};
  kernel.run(&strip, 0, m);
  for (size_t i = 0; i < m * n; i++) {
    double sum = start[i % n];
    for (size_t p = 0; p < k; p++) sum += a[i / n * k + p] * b[(before + i % n) * stride + p];
    if (c[i] != sum) return testing::AssertionFailure() << kernel.name << " n=" << n << " k=" << k;
  }
  return testing::AssertionSuccess();
}

TEST(ColumnsKernel, EveryKernelThatReadsColumnsMatchesTheReference) {
  Random random(1);
  for (const tp_kernel_set* set : tp_built_kernels) {
    if (set == nullptr) continue;
    for (const tp_family* family :
         {set->families[tp_family_f32_transposing], set->families[tp_family_f32_thin]}) {
      for (size_t i = 0; family != nullptr && i < family->kernel_count; i++) {
        const tp_kernel& kernel = family->kernels[i];
        const bool runs = tp_cpu.supports[set->isa];
        for (size_t trial = 0; runs && trial < (Light() ? 3 : 16); trial++) {
          const size_t n = kernel.columns - trial * 3 % family->vector_columns;
          const size_t k = trial % 3 == 0 ? 140 + trial : trial == 2 ? 48 : 3 + trial;
          ASSERT_TRUE(Agrees(*family, kernel, n, k, random));
        }
        std::printf("kernel %s: %s\n", runs ? "ran" : "skipped", kernel.name);
      }
    }
  }
}

TEST(PlainWeights, AFewRowsHaveTheBitsThatTheyHaveInALargerBatch) {
  Random random(2);
  size_t transposed = 0;
  for (size_t trial = 0; trial < Trials(100); trial++) {
    const size_t m = 9, few = random.Size(1, 4), n = random.Size(16, 70);
    const size_t k = trial % 20 == 1 ? 8192 + random.Size(1, 5) : random.Size(4, 300);
    const Array x = Array(TP_F32, m * k).FillGaussian(random);
    const Array w = Array(TP_F32, n * k, random.Pick({Guard::kAfter, Guard::kBefore}));
    const Array bias = Array(TP_F32, n).FillGaussian(random), all(TP_F32, m * n);
    const Array some(TP_F32, few * n);
    w.FillGaussian(random);
    const tp_step last = trial % 2 == 0 ? tp_activation(TP_TANH) : tp_apply(TP_MAX, tp_constant(0));
    tp_plan_info plan;
    for (const Array& y : {all, some}) {
      const tp_step steps[] = {
          tp_start(tp_per_column(TP_F32, bias.data())),
          tp_product(tp_row_major(TP_F32, x.data(), k), tp_column_major(TP_F32, w.data(), k), k),
          last, tp_store(tp_row_major(TP_F32, y.data(), n))};
      ASSERT_OK(tp_gemm(y.size() / n, n, steps, 4, 0, Pool(2)));
      ASSERT_OK(tp_gemm_plan(y.size() / n, n, steps, 4, 0, Pool(2), &plan));
    }
    transposed += std::strstr(plan.kernel, "transposing") != nullptr;
    ASSERT_EQ(std::memcmp(all.data(), some.data(), some.bytes()), 0) << few << "x" << n << "x" << k;
  }
  EXPECT_EQ(transposed, Trials(100));
}

// These leave L2, so several strips are packed at a time, and the last ones are ragged.
TEST(PlainWeights, WideRowsGiveExactSums) {
  Random random(3);
  for (size_t trial = 0; trial < (Light() ? 2 : 12); trial++) {
    const tp_type type = trial % 4 == 3 ? TP_F16 : TP_F32;
    const size_t m = trial % 2 == 0 ? 65 : random.Size(1, 20);
    const size_t n = random.Size(520, 1300), k = random.Size(280, 420);
    const Array x = Array(type, m * k).FillIntegers(random, -9, 9);
    const Array w = Array(type, k * n, Guard::kAfter).FillIntegers(random, -9, 9);
    const Array y(TP_F32, m * n, Guard::kAfter);
    const tp_step steps[] = {
        tp_product(tp_row_major(type, x.data(), k), tp_row_major(type, w.data(), n), k),
        tp_store(tp_row_major(TP_F32, y.data(), n))};
    ASSERT_OK(tp_gemm(m, n, steps, 2, 0, trial % 3 == 0 ? nullptr : Pool(2)));
    for (size_t column = 0; column < n; column++) {
      const size_t row = column % m;
      double sum = 0;
      for (size_t i = 0; i < k; i++) sum += x[row * k + i] * w[i * n + column];
      ASSERT_EQ(y[row * n + column], sum) << m << "x" << n << "x" << k << ", column " << column;
    }
  }
}

// The last vector of a row runs on into the next, which must leave no trace and stop at the end.
TEST(PlainWeights, RowsThatEndWithinAVectorGiveExactSums) {
  Random random(4);
  for (size_t trial = 0; trial < Trials(80); trial++) {
    const tp_type type = random.Pick({TP_F32, TP_F32, TP_F16, TP_F64, TP_I32});
    const size_t m = random.Size(1, 7), n = random.Size(1, trial % 2 == 0 ? 9 : 80);
    const size_t k = trial % 20 == 1 ? 8192 + random.Size(1, 9) : random.Size(60, 200);
    const Array x = Array(type, m * k).FillIntegers(random, 1, 9);
    const Array w = Array(type, k * n, Guard::kAfter).FillIntegers(random, -9, 9);
    if (type != TP_I32) w.Set(k / 2 * n, kInfinity);
    const Array y(type == TP_F16 ? TP_F32 : type, m * n, Guard::kAfter);
    const tp_step steps[] = {
        tp_product(tp_row_major(type, x.data(), k), tp_row_major(type, w.data(), n), k),
        tp_store(tp_row_major(y.type(), y.data(), n))};
    ASSERT_OK(tp_gemm(m, n, steps, 2, 0, Pool(2)));
    for (size_t i = 0; i < m * n; i++) {
      double sum = 0;
      for (size_t p = 0; p < k; p++) sum += x[i / n * k + p] * w[p * n + i % n];
      ASSERT_EQ(y[i], sum) << m << "x" << n << "x" << k << " of type " << type << ", at " << i;
    }
  }
}

}  // namespace
}  // namespace tilepack_test
