// The kernels that use Winograd's identity give the bits of those that do not.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "test/support/checks.h"
#include "test/support/gguf.h"

extern "C" {
#include "src/gemm/costs_figures.h"
#include "src/packing/block_formats.h"
#include "src/registry/registry.h"
}

namespace tilepack_test {
namespace {

// NULL if this instruction set has no such kernel in that family.
const tp_family* WithIdentity(tp_family_id id) {
  const tp_family* family = tp_kernels.families[id];
  const bool has_one =
      family != nullptr && std::any_of(family->kernels, family->kernels + family->kernel_count,
                                       [](const tp_kernel& of) { return of.identity_parts != 0; });
  return has_one ? family : nullptr;
}

void UseIdentity(const tp_family& family, bool is_used) {
  std::vector<tp_kernel_cost> costs;
  for (size_t i = 0; i < family.kernel_count; i++) {
    const bool is_wanted = (family.kernels[i].identity_parts != 0) == is_used;
    costs.push_back({is_wanted ? 1.0F : 1000.0F, 0});
  }
  tp_use_kernel_costs(&family, costs.data());
}

// The least time for one product that the cost model gives any such kernel.
float Slope(const tp_family& family, const char* core, bool uses_identity) {
  float least = kInfinity;
  for (size_t i = 0; i < family.kernel_count; i++) {
    const tp_kernel& kernel = family.kernels[i];
    if ((kernel.identity_parts != 0) != uses_identity) continue;
    const float slope = tp_derive_cost(tp_find_core(core), &family, &kernel).slope;
    least = std::min(least, slope / static_cast<float>(kernel.rows * kernel.columns));
  }
  return least;
}

void ExpectTheSameBits(const tp_family& family, size_t m, size_t n, tp_step product,
                       Random& random) {
  const Array bias = Array(TP_F32, n).FillGaussian(random);
  const tp_type type = random.Pick({TP_F32, TP_F32, TP_F16});
  const Array outputs[] = {Array(type, m * n), Array(type, m * n)};
  for (const bool uses_identity : {false, true}) {
    UseIdentity(family, uses_identity);
    const tp_step steps[] = {tp_start(tp_per_column(TP_F32, bias.data())), product,
                             tp_store(tp_row_major(type, outputs[uses_identity].data(), n))};
    tp_plan_info plan;
    ASSERT_OK(tp_gemm_plan(m, n, steps, 3, 0, nullptr, &plan));
    ASSERT_EQ(std::strstr(plan.kernel, "winograd") != nullptr, uses_identity) << plan.kernel;
    ASSERT_OK(tp_gemm(m, n, steps, 3, 0, nullptr));
  }
  EXPECT_TRUE(outputs[1].SameBits(outputs[0])) << m << " x " << n;
}

class WinogradKernel : public testing::Test {
  void TearDown() override { tp_load_costs(); }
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
  const tp_family* family = WithIdentity(tp_family_i16);
  if (family == nullptr) GTEST_SKIP() << "this set has none";
  Random random(1);
  for (size_t trial = 0; trial < (Light() ? 6U : 36U); trial++) {
    // Every remainder of a round, in blocks that are whole and that are not.
    const size_t k = random.Pick({96, 128, 256, 1024}) + trial % 12;
    const size_t m = random.Size(8, 25), n = random.Size(128, 200);
    const Array x(TP_F32, m * k), w(TP_F32, n * k);
    FillWithExtremes(x, k, random);
    FillWithExtremes(w, k, random);
    // Input that is not contiguous is quantized in pieces.
    const tp_matrix input =
        trial % 5 == 4 ? tp_column_major(TP_F32, x.data(), m) : tp_row_major(TP_F32, x.data(), k);
    Owned<tp_weights> weights;
    ASSERT_OK(tp_pack_weights(k, n, tp_column_major(TP_F32, w.data(), k), TP_F32, TP_FLAG_FAST_F32,
                              weights.out()));
    SCOPED_TRACE(k);
    ExpectTheSameBits(*family, m, n, tp_packed_product(input, weights.get()), random);
  }
}

// Many inputs take the lowest and the highest level, and random weights meet them with every one.
TEST_F(WinogradKernel, GivesTheBitsOfThePlainOnesForSmallLevels) {
  if (WithIdentity(tp_family_q4) == nullptr) GTEST_SKIP() << "this set has none";
  Random random(2);
  for (const tp_gguf_type type :
       {TP_GGUF_Q4_0, TP_GGUF_Q4_K, TP_GGUF_Q5_0, TP_GGUF_Q5_K, TP_GGUF_MXFP4}) {
    const size_t m = random.Size(17, 23), n = 70, k = 256;
    const GgufMatrix matrix(FindGgufFormat(type), k, n);
    matrix.Randomize(random);
    const tp_family& family = *WithIdentity(tp_gguf_format(type)->family);
    const double highest = family.levels.highest_input / 128.0;
    const Array x(TP_F32, m * k);
    for (size_t i = 0; i < m * k; i++) {
      x.Set(i, random.Pick({-1.0, i / k % 2 == 0 ? highest : 0.999, random.Gaussian() / 5}));
    }
    Owned<tp_weights> weights;
    ASSERT_OK(
        tp_pack_gguf_weights(type, k, n, matrix.blocks.data(), nullptr, 0, nullptr, weights.out()));
    ExpectTheSameBits(family, m, n,
                      tp_packed_product(tp_row_major(TP_F32, x.data(), k), weights.get()), random);
  }
}

TEST_F(WinogradKernel, IsCheaperOnlyOnCoresWithSeparateAdders) {
  if (WithIdentity(tp_family_i16) == nullptr) GTEST_SKIP() << "this set has none";
  for (const tp_family_id id : {tp_family_i16, tp_family_q4, tp_family_q4_min, tp_family_q5,
                                tp_family_q5_min, tp_family_fp4}) {
    const tp_family* family = WithIdentity(id);
    if (family == nullptr) continue;
    for (const char* core : {"amd-19", "amd-1a"}) {
      EXPECT_LT(Slope(*family, core, true), Slope(*family, core, false)) << id << core;
    }
    EXPECT_GE(Slope(*family, "no such core", true), Slope(*family, "no such core", false)) << id;
  }
}

}  // namespace
}  // namespace tilepack_test
