// What only AArch64 has: its named kernels, their dispatch, and weights that are unpacked in
// slices.
#if defined(__aarch64__) && defined(__linux__)

#include <gtest/gtest.h>
#include <sys/auxv.h>

#include <set>
#include <string>

#include "test/support/environment.h"
#include "test/support/layer.h"

extern "C" {
#include "src/registry/registry.h"
}

namespace tilepack_test {
namespace {

std::set<std::string> KernelsOf(tp_isa isa) {
  std::set<std::string> names;
  for (const tp_family* family : tp_built_kernels[isa]->families) {
    for (size_t i = 0; family != nullptr && i < family->kernel_count; i++) {
      names.insert(family->kernels[i].name);
    }
  }
  return names;
}

bool IsUsable(tp_isa isa) {
  return tp_built_kernels[isa] != nullptr && tp_cpu.supports[isa] && isa <= tp_cpu.max_isa;
}

// The set in the name of the kernel that a layer of many rows gets.
std::string SetFor(const char* variant, uint32_t flags) {
  const Layer layer(FindVariant(variant), 64, 64, flags);
  Owned<xnn_operator> op;
  EXPECT_TRUE(Succeeded(layer.Create(op.out())));
  EXPECT_TRUE(Succeeded(layer.variant->reshape(op.get(), 48, nullptr)));
  const std::string kernel = tp_operator_kernel(op.get());
  const size_t start = kernel.find("__") + 2;
  return kernel.substr(start, kernel.find('_', start) - start);
}

TEST(NeonKernel, F16HasTheTilesThatTheManualLists) {
  if (tp_built_kernels[tp_isa_neonfhm] == nullptr) GTEST_SKIP() << "this build has only NEON";
  const std::set<std::string> fast = KernelsOf(tp_isa_neonfp16arith);
  for (const std::string tile : {"1x8", "4x8", "6x8", "8x8", "1x16", "4x16", "6x16", "8x16"}) {
    EXPECT_EQ(fast.count("f16_fast_gemm_" + tile + "__neonfp16arith_ld64"), 1U) << tile;
  }
  for (const std::string tile : {"1x16", "4x16", "6x16"}) {
    EXPECT_EQ(fast.count("f16_fast_gemm_" + tile + "__neonfp16arith_ld32"), 1U) << tile;
  }
  const std::set<std::string> exact = KernelsOf(tp_isa_neonfhm);
  EXPECT_EQ(exact.count("f16_gemm_4x16__neonfhm_ld32"), 1U);
  EXPECT_EQ(exact.count("f16_gemm_6x16__neonfhm_ld64"), 1U);
}

// Only the last tile may have an odd number of rows, so the schedules need one of two.
TEST(NeonKernel, FamiliesThatPairRowsHaveTwoRowsAtEveryWidth) {
  if (tp_built_kernels[tp_isa_neoni8mm] == nullptr) GTEST_SKIP() << "this build has no i8mm";
  for (const tp_family* family : tp_built_kernels[tp_isa_neoni8mm]->families) {
    if (family == nullptr || family->scaling == tp_quantized_blocks) continue;
    unsigned widths = 0, widths_of_two_rows = 0;
    for (size_t i = 0; i < family->kernel_count; i++) {
      widths |= family->kernels[i].columns;
      widths_of_two_rows |= family->kernels[i].rows == 2 ? family->kernels[i].columns : 0;
    }
    EXPECT_TRUE(family->pairs_rows);
    EXPECT_EQ(widths, widths_of_two_rows) << family->kernels[0].name;
  }
}

TEST(Neon, SetsAreThoseThatLinuxReports) {
  const unsigned long capabilities = getauxval(AT_HWCAP);
  EXPECT_TRUE(tp_cpu.supports[tp_isa_neon]);
  EXPECT_EQ(tp_cpu.supports[tp_isa_neonfp16arith], (capabilities & HWCAP_ASIMDHP) != 0);
  EXPECT_EQ(tp_cpu.supports[tp_isa_neondot], (capabilities & HWCAP_ASIMDDP) != 0);
  EXPECT_EQ(tp_cpu.supports[tp_isa_neonfhm], (capabilities & HWCAP_ASIMDFHM) != 0);
  EXPECT_EQ(tp_cpu.supports[tp_isa_neoni8mm], (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0);
}

TEST(Neon, OperatorsTakeTheBestSetAndSumInF16OnlyOnRequest) {
  const std::string base = IsUsable(tp_isa_neon) ? "neon" : "portable";
  const std::string exact = IsUsable(tp_isa_neonfhm) ? "neonfhm" : base;
  EXPECT_EQ(SetFor("f32", 0), base);
  EXPECT_EQ(SetFor("f16", 0), exact);
  EXPECT_EQ(SetFor("f16", TP_FLAG_FAST_F16),
            IsUsable(tp_isa_neonfp16arith) ? "neonfp16arith" : exact);
  const std::string dot = IsUsable(tp_isa_neoni8mm)  ? "neoni8mm"
                          : IsUsable(tp_isa_neondot) ? "neondot"
                                                     : base;
  for (const char* variant : {"qd8_f32_qc8w", "qd8_f32_qc4w", "qd8_f32_qb4w"}) {
    EXPECT_EQ(SetFor(variant, 0), dot) << variant;
  }
}

// Past 256 rows, or past two slices of k: 256 values for floats, and 1024 for int8.
TEST(Neon, WeightsUnpackedInSlicesGiveTheRightSums) {
  Random random(1);
  for (const char* variant : {"f32_f16", "bf16_f32", "f32_qc8w", "f32_qc4w", "qd8_f16_qc4w"}) {
    const bool has_int8_input = FindVariant(variant).family == Family::kDynamicInput;
    for (const size_t rows : {size_t{25}, size_t{283}}) {
      Layer layer(FindVariant(variant), rows > 256 ? 19 : has_int8_input ? 2051 : 515, 23);
      layer.Randomize(random, true);
      const Batch batch = layer.RandomBatch(rows, random, true);
      ASSERT_OK(layer.RunOnce(batch));
      EXPECT_EQ(layer.Mismatch(batch, true), "") << layer.Describe();
    }
  }
}

// A slice holds whole blocks, or is too short for one.
TEST(Neon, BlocksOfAnySizeGiveTheSameBitsInTallAndShortTiles) {
  Random random(2);
  for (const size_t block : {size_t{32}, size_t{96}, size_t{1024}, size_t{1056}}) {
    Layer layer(FindVariant("qd8_f32_qb4w"), (2100 / block + 1) * block, 23);
    layer.block_size = block;
    layer.Randomize(random, false);
    const Batch batch = layer.RandomBatch(25, random, false);
    ASSERT_OK(layer.RunOnce(batch));
    EXPECT_EQ(layer.Mismatch(batch, false), "") << layer.Describe();

    Batch first_row = batch;
    first_row.m = 1;
    first_row.output = Array(TP_F32, layer.n);
    ASSERT_OK(layer.RunOnce(first_row));
    for (size_t i = 0; i < layer.n; i++) EXPECT_EQ(first_row.output[i], batch.output[i]) << block;
  }
}

}  // namespace
}  // namespace tilepack_test

#endif
