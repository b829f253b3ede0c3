// The int16 kernels that use Winograd's identity give the bits of those that do not.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "test/support/checks.h"

extern "C" {
#include "src/gemm/costs_figures.h"
#include "src/registry/registry.h"
}

namespace tilepack_test {
namespace {

class WinogradKernel : public testing::Test {
 protected:
  void SetUp() override {
    if (family_ == nullptr || family_->find_terms == nullptr) GTEST_SKIP() << "this set has none";
  }
  void TearDown() override { tp_load_costs(); }

  void UseIdentity(bool is_used) const {
    std::vector<tp_kernel_cost> costs;
    for (size_t i = 0; i < family_->kernel_count; i++) {
      const bool is_wanted = (family_->kernels[i].identity_parts != 0) == is_used;
      costs.push_back({is_wanted ? 1.0F : 1000.0F, 0});
    }
    tp_use_kernel_costs(family_, costs.data());
  }

  // The least time for one product that the cost model gives any such kernel.
  float Slope(const char* core, bool uses_identity) const {
    float least = kInfinity;
    for (size_t i = 0; i < family_->kernel_count; i++) {
      const tp_kernel& kernel = family_->kernels[i];
      if ((kernel.identity_parts != 0) != uses_identity) continue;
      const float slope = tp_derive_cost(tp_find_core(core), family_, &kernel).slope;
      least = std::min(least, slope / static_cast<float>(kernel.rows * kernel.columns));
    }
    return least;
  }

 private:
  const tp_family* family_ = tp_kernels.families[tp_family_i16];
};

// The identity adds a level of the input to a level of a weight one or two parts away. These
// patterns make both as large as a level can be, and the block's sum as large as a sum can be.
void FillWithExtremes(const Array& array, size_t k, Random& random) {
  for (size_t first = 0; first < array.size(); first += k) {
    const size_t pattern = random.Size(0, 4), place = random.Size(0, 7);
    const double size = random.Pick({-1.0, 1.0}) * random.Pick({1.0, 0x1.FFFFFEp0, 0x1p-30, 3.0});
    for (size_t p = 0; p < k; p++) {
      const double patterns[] = {1, p % 128 < 8 ? 1.0 : 0.0, p % 128 == place ? 1.0 : 0.0,
                                 p % 16 == place ? 1.0 : 0.0, random.Gaussian()};
      array.Set(first + p, size * patterns[pattern]);
    }
  }
}

TEST_F(WinogradKernel, GivesTheBitsOfThePlainOnesForExtremeOperands) {
  Random random(1);
  for (size_t trial = 0; trial < (Light() ? 6U : 36U); trial++) {
    // Every remainder of a round, in blocks that are whole and that are not.
    const size_t k = random.Pick({96, 128, 256, 1024}) + trial % 12;
    const size_t m = random.Size(8, 25), n = random.Size(128, 200);
    const Array x(TP_F32, m * k), w(TP_F32, n * k);
    FillWithExtremes(x, k, random);
    FillWithExtremes(w, k, random);
    const Array bias = Array(TP_F32, n).FillGaussian(random);
    // Input that is not contiguous is quantized in pieces.
    const tp_matrix input =
        trial % 5 == 4 ? tp_column_major(TP_F32, x.data(), m) : tp_row_major(TP_F32, x.data(), k);
    Owned<tp_weights> weights;
    ASSERT_OK(tp_pack_weights(k, n, tp_column_major(TP_F32, w.data(), k), TP_F32, TP_FLAG_FAST_F32,
                              weights.out()));
    const tp_type type = random.Pick({TP_F32, TP_F32, TP_F16});
    const Array outputs[] = {Array(type, m * n), Array(type, m * n)};
    for (const bool uses_identity : {false, true}) {
      UseIdentity(uses_identity);
      const tp_step steps[] = {tp_start(tp_per_column(TP_F32, bias.data())),
                               tp_packed_product(input, weights.get()),
                               tp_store(tp_row_major(type, outputs[uses_identity].data(), n))};
      tp_plan_info plan;
      ASSERT_OK(tp_gemm_plan(m, n, steps, 3, 0, nullptr, &plan));
      ASSERT_EQ(std::strstr(plan.kernel, "winograd") != nullptr, uses_identity) << plan.kernel;
      ASSERT_OK(tp_gemm(m, n, steps, 3, 0, nullptr));
    }
    ASSERT_TRUE(outputs[1].SameBits(outputs[0])) << m << " x " << n << " x " << k;
  }
}

TEST_F(WinogradKernel, IsCheaperOnlyOnCoresWithSeparateAdders) {
  for (const char* core : {"amd-19", "amd-1a"}) EXPECT_LT(Slope(core, true), Slope(core, false));
  EXPECT_GE(Slope("no such core", true), Slope("no such core", false));
}

}  // namespace
}  // namespace tilepack_test
