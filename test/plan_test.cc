// The planner is free to choose, because no plan changes a result.
#include <gtest/gtest.h>

#include "test/support/environment.h"
#include "test/support/layer.h"

extern "C" {
#include "src/operators/product_operator.h"
}

namespace tilepack_test {
namespace {

tp_choice RandomChoice(const tp_job& job, Random& random) {
  const size_t panel = job.products[0].layout.family->panel_columns;
  tp_choice choice = {};
  choice.block_m = random.OneIn(2) ? job.m : random.Size(1, job.m);
  choice.block_n = random.Size(1, 2 * job.n);
  choice.block_k = random.Size(1, 2 * job.products[0].layout.k);
  choice.strip_columns = random.Pick({panel / 2, panel, panel, 2 * panel, 4 * panel});
  choice.threads = random.Size(1, 3);
  choice.shares_k = random.OneIn(2);
  choice.slices = !random.OneIn(3);
  choice.copies_input = random.OneIn(2);
  return choice;
}

TEST(Plan, EveryChoiceGivesTheSameBits) {
  Random random(8);
  // With no cache to speak of, even small weights are prefetched and sliced.
  const size_t l2_bytes = tp_cpu.l2_bytes;
  for (const Variant& variant : Variants()) {
    Layer layer(variant, variant.ValidK(random.Size(600, 1100)),
                random.Size(129, Light() ? 140 : 300));
    layer.Randomize(random, false);
    SCOPED_TRACE(layer.Describe());
    Owned<xnn_operator> op;
    ASSERT_OK(layer.Create(op.out()));
    const Batch batch = layer.RandomBatch(random.Size(9, Light() ? 10 : 40), random, false);
    ASSERT_OK(layer.Run(op.get(), batch, Pool(3)));
    const Array expected = batch.output.CopyAs(batch.output.type());

    tp_product_operator* product = tp_as_product(op.get());
    for (size_t trial = 0; trial < Trials(20); trial++) {
      const tp_choice choice = RandomChoice(product->job, random);
      tp_cpu.l2_bytes = random.OneIn(3) ? l2_bytes : 1024;
      const bool fits = tp_complete_plan(&product->job, &choice, &product->plan);
      tp_cpu.l2_bytes = l2_bytes;
      ASSERT_TRUE(fits);
      batch.output.Fill(1);
      ASSERT_OK(xnn_run_operator(op.get(), Pool(3)));
      ASSERT_TRUE(batch.output.SameBits(expected)) << "trial " << trial;
    }
  }
}

tp_plan_info PlanFor(size_t m, size_t n, size_t k, size_t threads) {
  // Planning reads no data, but refuses operands that overlap.
  const auto at = [](uintptr_t i) { return reinterpret_cast<const void*>(i << 58); };
  const tp_step steps[] = {
      tp_product(tp_row_major(TP_F32, at(1), k), tp_row_major(TP_F32, at(2), n), k),
      tp_store(tp_row_major(TP_F32, at(3), n))};
  tp_plan_info info = {};
  EXPECT_TRUE(Succeeded(tp_gemm_plan(m, n, steps, 2, 0, Pool(threads), &info)));
  return info;
}

TEST(Plan, UsesThreadsOnlyWhereTheWorkRepaysThem) {
  EXPECT_EQ(PlanFor(4, 64, 64, 8).threads, 1U);
  EXPECT_EQ(PlanFor(1024, 1024, 1024, 8).threads, 8U);
  EXPECT_EQ(PlanFor(1, 8192, 8192, 4).threads, 4U);
  EXPECT_EQ(PlanFor(100000, 16, 64, 3).threads, 3U);
}

TEST(Plan, ExistsForExtremeShapes) {
  const size_t huge = size_t{1} << 30;
  for (size_t code = 0; code < 8; code++) {
    const size_t m = code == 7 ? 3 : (code & 1) != 0 ? huge / 8 : 1;
    const size_t n = (code & 2) != 0 ? huge / 8 : 17, k = (code & 4) != 0 ? huge / 8 : 1;
    const tp_plan_info info = PlanFor(m, n, k, 2);
    EXPECT_TRUE(info.block_m <= m && info.block_n <= n && info.block_k <= k &&
                info.predicted_seconds > 0)
        << m << " x " << n << " x " << k;
  }
}

}  // namespace
}  // namespace tilepack_test
