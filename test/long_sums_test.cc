// Sums over a very long k neither drift nor depend on the plan.
#include <gtest/gtest.h>

#include <vector>

#include "test/support/checks.h"
#include "test/support/layer.h"

namespace tilepack_test {
namespace {

tp_matrix Repeated(const Array& value) { return tp_strided(value.type(), value.data(), 0, 0); }

TEST(LongSums, DoNotDriftAtAnyWidth) {
  const size_t k = Light() ? 1 << 17 : 1 << 22;
  for (const tp_type type : {TP_F32, TP_F16, TP_BF16}) {
    const Array x = Array::Of(type, {1}), w = Array::Of(type, {0.1});
    for (const size_t n : {size_t{1}, size_t{17}}) {
      if (type != TP_F32 && n == 1) continue;
      const Array y(TP_F32, n);
      const tp_step steps[] = {tp_product(Repeated(x), Repeated(w), k),
                               tp_store(tp_row_major(TP_F32, y.data(), n))};
      ASSERT_OK(tp_gemm(1, n, steps, 2, 0, nullptr));
      const double exact = w[0] * static_cast<double>(k);
      for (size_t i = 0; i < n; i++) EXPECT_NEAR(y[i], exact, 1e-4 * exact) << NameOf(type) << n;
    }
  }
}

TEST(LongSums, LayersMatchTheReferenceWithTheSameBitsAtAnyBatchAndThreadCount) {
  Random random(1);
  for (const Variant& variant : Variants()) {
    if (variant.family != Family::kFloat && variant.family != Family::kScaledFloat) continue;
    Layer layer(variant, random.Size(8193, 13000), random.Pick({1, 3, 19}));
    layer.Randomize(random, false);
    SCOPED_TRACE(layer.Describe());
    const Batch batch = layer.RandomBatch(Light() ? 2 : 7, random, false);
    ASSERT_OK(layer.RunOnce(batch, Pool(3)));
    EXPECT_EQ(layer.Mismatch(batch, false), "");

    Batch first_row = batch;
    first_row.m = 1;
    first_row.output = Array(variant.output, layer.n);
    ASSERT_OK(layer.RunOnce(first_row));
    for (size_t i = 0; i < layer.n; i++) EXPECT_EQ(first_row.output[i], batch.output[i]);
  }
}

// Whole numbers keep every sum exact, so a segment that is lost or counted twice shows.
TEST(LongSums, ThreadsShareKAndStepsApplyOnce) {
  Random random(2);
  const size_t m = 3, k = 200003;
  for (const tp_type type : {TP_F32, TP_F64, TP_I8, TP_I32}) {
    const size_t n = random.Pick({2, 5});
    const tp_type sum_type = type == TP_I8 ? TP_I32 : type;
    const Array x = Array(type, m * k).FillIntegers(random, -3, 3);
    const Array w = Array(type, n * k).FillIntegers(random, -3, 3);
    const Array start = Array(sum_type, m * n).FillIntegers(random, -99, 99);
    Array expected(sum_type, m * n);
    for (size_t i = 0; i < m * n; i++) {
      double sum = start[i];
      for (size_t j = 0; j < k; j++) sum += x[i / n * k + j] * w[i % n * k + j];
      expected.Set(i, 2 * sum);
    }
    for (const size_t threads : {size_t{0}, size_t{4}}) {
      const Array y = start.CopyAs(sum_type);
      const tp_step steps[] = {
          tp_start(tp_row_major(sum_type, y.data(), n)),
          tp_product(tp_row_major(type, x.data(), k), tp_column_major(type, w.data(), k), k),
          tp_apply(TP_MULTIPLY, tp_constant(2)), tp_store(tp_row_major(sum_type, y.data(), n))};
      tp_plan_info plan;
      ASSERT_OK(tp_gemm_plan(m, n, steps, 4, 0, Pool(threads), &plan));
      EXPECT_EQ(plan.threads > 1, threads > 1) << NameOf(type);
      ASSERT_OK(tp_gemm(m, n, steps, 4, 0, Pool(threads)));
      EXPECT_TRUE(y.SameBits(expected)) << NameOf(type) << " on " << threads;
    }
  }
}

}  // namespace
}  // namespace tilepack_test
