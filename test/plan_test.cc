// The planner is free to choose, because no plan changes a result.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "test/support/environment.h"
#include "test/support/layer.h"

extern "C" {
#include "src/gemm/costs_figures.h"
#include "src/operators/product_operator.h"
#include "src/registry/registry.h"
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
  // These two take families of their own on x86.
  std::vector<Layer> layers = {{FindVariant("f32"), 1001, 135, TP_FLAG_FAST_F32},
                               {FindVariant("f32"), 2303, 19}};
  for (const Variant& variant : Variants()) {
    const size_t k = variant.ValidK(random.Size(600, 1100));
    layers.emplace_back(variant, k, random.Size(129, Light() ? 140 : 300));
  }
  for (Layer& layer : layers) {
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

// Lent threads are taken on trust, so plans can be made for more cores than there are.
tp_plan_info PlanFor(size_t m, size_t n, size_t k, size_t threads) {
  const tp_threads lent = {
      threads, [](void*, size_t, void (*)(void*, size_t), void*) { FAIL() << "planning ran work"; },
      nullptr};
  // Planning reads no data, but refuses operands that overlap.
  const auto at = [](uintptr_t i) { return reinterpret_cast<const void*>(i << 58); };
  const tp_step steps[] = {
      tp_product(tp_row_major(TP_F32, at(1), k), tp_row_major(TP_F32, at(2), n), k),
      tp_store(tp_row_major(TP_F32, at(3), n))};
  tp_plan_info info = {};
  EXPECT_TRUE(Succeeded(tp_gemm_plan(m, n, steps, 2, 0, tp_lend_threads(&lent), &info)));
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

// Each segment of k leaves its sums in scratch, until all are added up.
TEST(Plan, ThreadsShareKOnlyIfItsSumsFitInScratch) {
  EXPECT_EQ(PlanFor(1, 1, size_t{1} << 22, 4).threads, 4U);
  EXPECT_EQ(PlanFor(1, 1, size_t{1} << 30, 4).threads, 1U);
}

TEST(Plan, IsKeptForTheSameBatchUntilTheCostsChange) {
  const Layer layer(FindVariant("f32"), 8, 8);
  Owned<xnn_operator> op;
  ASSERT_OK(layer.Create(op.out()));
  const auto reshape = [&] { return layer.variant->reshape(op.get(), 3, nullptr); };
  ASSERT_OK(reshape());
  size_t& block_m = tp_as_product(op.get())->plan.block_m;
  block_m = 0;  // No planner would choose this.
  ASSERT_OK(reshape());
  EXPECT_EQ(block_m, 0U);
  tp_load_costs();
  ASSERT_OK(reshape());
  EXPECT_EQ(block_m, 3U);
}

// Plans as if this processor had another name, and the caches of a Zen 5.
class OnCore {
 public:
  explicit OnCore(const char* name) {
    (void)snprintf(tp_cpu.core, sizeof(tp_cpu.core), "%s", name);
    tp_cpu.l2_bytes = size_t{1} << 20;
    tp_cpu.l3_bytes = size_t{32} << 20;
    tp_load_costs();
  }
  OnCore(const OnCore&) = delete;
  OnCore& operator=(const OnCore&) = delete;
  ~OnCore() {
    tp_cpu = real_;
    tp_load_costs();
  }

 private:
  const struct tp_cpu real_ = tp_cpu;
};

constexpr const char* kZen5 = "amd-1a";
constexpr const char* kCortexA55 = "arm-41-d05";

const tp_family& F32() { return *tp_kernels.families[tp_family_f32]; }

// These compare what the model predicts, and time nothing.
double PredictedGigabytesPerSecond(size_t threads) {
  constexpr size_t kSide = 16384;
  return 4e-9 * kSide * kSide / PlanFor(1, kSide, kSide, threads).predicted_seconds;
}

TEST(Plan, FollowsThePipesAndClockOfTheCore) {
  // Each multiplier multiplies and adds a vector in each cycle.
  const auto share_of_peak = [](const char* name, double multipliers, double gigahertz) {
    const OnCore core(name);
    const double peak = 2e9 * multipliers * gigahertz * F32().vector_columns;
    return 2.0 * 960 * 1024 * 256 / PlanFor(960, 1024, 256, 1).predicted_seconds / peak;
  };
  for (const double share : {share_of_peak(kZen5, 2, 4.53), share_of_peak(kCortexA55, 1, 1.8)}) {
    EXPECT_GT(share, 0.7);
    EXPECT_LE(share, 1);
  }
}

TEST(Plan, FollowsTheMemoryOfTheCore) {
  const auto rate = [](const char* name) {
    const OnCore core(name);
    return PredictedGigabytesPerSecond(1);
  };
  EXPECT_LE(rate(kCortexA55), 6);
  EXPECT_GT(rate(kZen5), 6);
  EXPECT_LE(rate(kZen5), 44);
}

TEST(Plan, ThreadsShareMemoryBandwidth) {
  const OnCore core(kZen5);
  EXPECT_LE(PredictedGigabytesPerSecond(2), 62);
  EXPECT_LE(PredictedGigabytesPerSecond(32), 4 * 62);
  EXPECT_LE(PredictedGigabytesPerSecond(128), 8 * 62);
  EXPECT_GT(PredictedGigabytesPerSecond(32), 2 * PredictedGigabytesPerSecond(2));
}

TEST(Plan, ManyThreadsGetEvenSharesOfALargeProduct) {
  const OnCore core(kZen5);
  constexpr size_t kSide = 4096;
  const double alone = PlanFor(kSide, kSide, kSide, 1).predicted_seconds;
  for (const size_t threads : {32, 96, 128}) {
    const tp_plan_info info = PlanFor(kSide, kSide, kSide, threads);
    // Blocks are whole strips wide, so one task each may be quicker than a second round for a few.
    EXPECT_GT(10 * info.threads, 9 * threads);
    EXPECT_GE(tp_divide_up(kSide, info.block_m) * tp_divide_up(kSide, info.block_n), info.threads);
    EXPECT_GE(std::min(info.block_m, info.block_n), 24U) << "slivers read too much for their work";
    EXPECT_GT(alone / info.predicted_seconds, 0.6 * static_cast<double>(threads));
    EXPECT_LT(PlanFor(64, 128, 128, threads).threads, threads) << "too small to wake them all";
  }
}

// A tile that is wider than a panel streams several panels, which often share their cache sets.
// Running it once for each row took up to six times as long as one tile of all the rows.
TEST(Plan, AFewRowsTakeOneTile) {
  for (const char* name : {"amd-19", kZen5, "no such core"}) {
    const OnCore core(name);
    for (size_t m = 2; m <= 4; m++) {
      const std::string kernel = PlanFor(m, 4096, 4096, 1).kernel;
      EXPECT_EQ(kernel.rfind("f32_gemm_" + std::to_string(m) + "x", 0), 0U)
          << name << ": " << kernel;
    }
  }
}

// Memory stands idle between a thread's tasks, which cost up to a quarter of their speed.
TEST(Plan, AFewRowsAreCutNoFinerThanTheThreadsNeed) {
  const OnCore core(kZen5);
  for (const size_t m : {1, 2, 8}) {
    const tp_plan_info info = PlanFor(m, 4096, 2048, 2);
    EXPECT_EQ(info.threads, 2U);
    EXPECT_GE(2 * info.block_n, PlanFor(m, 4096, 2048, 1).block_n) << m;
  }
}

TEST(Plan, SchedulesTakeTheCheapestKernels) {
  const OnCore restores_the_costs(kZen5);
  const tp_family& family = F32();
  std::vector<tp_kernel_cost> costs;
  for (size_t i = 0; i < family.kernel_count; i++) {
    costs.push_back({family.kernels[i].rows == 3 ? 1.0F : 100.0F, 0});
  }
  tp_use_kernel_costs(&family, costs.data());
  for (const size_t m : {3, 6, 15, 300}) {
    const std::string kernel = PlanFor(m, family.panel_columns, 64, 1).kernel;
    EXPECT_EQ(kernel.rfind("f32_gemm_3x", 0), 0U) << m << " rows take " << kernel;
  }
}

TEST(Plan, SeparateAddersHideTheUnpackingOfWeights) {
  const tp_family& family = *tp_kernels.families[tp_family_f32_qc4w];
  tp_core core = *tp_find_core(kZen5);
  const tp_kernel* kernel = &family.kernels[0];
  const float with_adders = tp_derive_cost(&core, &family, kernel).slope;
  core.adders = 0;
  EXPECT_LT(with_adders, tp_derive_cost(&core, &family, kernel).slope);
  EXPECT_EQ(tp_find_core("no such core")->adders, 0);
}

}  // namespace
}  // namespace tilepack_test
