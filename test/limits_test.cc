// Cases that random tests do not reach, because they lie just past a size or a value at which the
// library changes its ways.
#include <gtest/gtest.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "test/support/checks.h"
#include "test/support/layer.h"

extern "C" {
#include "src/base/hash.h"
#include "src/base/quota.h"
#include "src/operators/packed_weights.h"
#include "src/packing/column_sums.h"
}

namespace tilepack_test {
namespace {

TEST(Limits, SizesThatFitIn32BitsMaySpanTooMuch) {
  const size_t size = size_t{1} << 31;
  const Array memory(TP_F32, 3);
  const float* at = memory.as<float>();
  const tp_step steps[] = {
      tp_product(tp_row_major(TP_F32, at, size), tp_row_major(TP_F32, at + 1, 1), 1),
      tp_store(tp_row_major(TP_F32, at + 2, 1))};
  ExpectInvalid(tp_gemm_check(size, 1, steps, 2, 0), {"too large"});
}

TEST(Limits, TrailingZerosChangeAHash) {
  const char zeros[64] = {};
  for (size_t bytes = 0; bytes < sizeof(zeros); bytes++) {
    EXPECT_NE(tp_hash(0, zeros, bytes), tp_hash(0, zeros, bytes + 1)) << bytes;
  }
}

// The group /box2/job begins like the root /box, but does not lie under it.
TEST(Limits, ACgroupMountsRootEndsAtASlash) {
  std::string folder = testing::TempDir() + "rootXXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  std::filesystem::create_directories(folder + "/mount");
  std::filesystem::create_directories(folder + "/mount2/job");
  std::ofstream(folder + "/cgroup") << "0::/box2/job\n";
  std::ofstream(folder + "/mountinfo")
      << "37 36 0:33 /box " << folder << "/mount rw - cgroup2 cgroup2 rw\n";
  std::ofstream(folder + "/mount/cpu.max") << "500000 100000\n";
  std::ofstream(folder + "/mount2/job/cpu.max") << "100000 100000\n";
  EXPECT_EQ(tp_read_quota(folder.c_str()), 5U);
  std::filesystem::remove_all(folder);
}

// 65520 is the least f32 that rounds to an infinite f16.
TEST(Limits, FastF16KeepsAWeightThatRoundsToInfinity) {
  Layer layer(FindVariant("f16_f32_weights"), 128, 128, TP_FLAG_FAST_F16);
  layer.kernel.Set(0, 65520);
  const Batch batch = layer.MakeBatch(1);
  batch.input.Fill(0.25);
  ASSERT_OK(layer.RunOnce(batch));
  EXPECT_EQ(batch.output[0], kInfinity);
  EXPECT_EQ(batch.output[1], 0);
}

// Few columns keep their weights as f32, and round them a bufferful at a time.
TEST(Limits, LongF32WeightsOfAnF16LayerAreAllRounded) {
  Layer layer(FindVariant("f16_f32_weights"), TP_PACKING_BYTES / 2 + 100, 1);
  // Each pair cancels only once it has been rounded.
  for (size_t i = 0; i < layer.k; i++) layer.kernel.Set(i, i % 2 == 0 ? 1 + 0x1p-12 : -1);
  const Batch batch = layer.MakeBatch(1);
  batch.input.Fill(1);
  ASSERT_OK(layer.RunOnce(batch));
  EXPECT_EQ(batch.output[0], 0);
}

// The bias leaves room for any sum of int8 weights, but a u8 weight can be twice as large.
TEST(Limits, ALargeBiasDoesNotWrapASumOfU8Weights) {
  Layer layer(FindVariant("qu8"), 32768, 20);
  layer.kernel.Fill(255);
  layer.bias = Array(TP_I32, layer.n).Fill(28 << 24);
  layer.output_scale = 0x1p24F;
  const Batch batch = layer.MakeBatch(2);
  batch.input.Fill(255);
  ASSERT_OK(layer.RunOnce(batch));
  // 32768 * 255 * 255 is 127.002 steps of the output, and 128 would wrap.
  EXPECT_TRUE(AllAre(batch.output, 127 + 28));
}

TEST(Limits, ColumnSumsGoOnPastOneRowOfOnes) {
  constexpr size_t kK = 65536 + 64;
  constexpr size_t kN = 16;
  const Array b(TP_I8, kK * kN);
  for (size_t column = 0; column < kN; column++) {
    b.Set(column, 3);
    b.Set((kK - 1) * kN + column, static_cast<double>(column));
  }
  Owned<tp_weights> weights;
  ASSERT_OK(tp_pack_weights(kK, kN, tp_row_major(TP_I8, b.data(), kN), TP_I8, 0, weights.out()));
  const tp_layout& layout = weights.get()->layout;
  const tp_packed packed = tp_open_packed(&layout, weights.get()->data);
  const Array sums(TP_I32, kN);
  const Array work(TP_U8, TP_PACKING_BYTES);
  tp_column_sums(&layout, &packed, kK, kN, sums.data(), work.as<char>());
  for (size_t column = 0; column < kN; column++) EXPECT_EQ(sums[column], 3 + column);
}

TEST(Limits, OneValueInTheLastMatrixOfABatchPreventsNarrowing) {
  constexpr size_t kBatch = 2;
  constexpr size_t kSide = 96;
  constexpr double kNeedsF32 = 1 + 0x1p-20;
  const Array a(TP_F32, kBatch * kSide);
  const Array b = Array(TP_F32, kBatch * kSide * kSide).Fill(1);
  const Array c(TP_F32, kBatch * kSide);
  a.Set(a.size() - 1, 1);
  b.Set(b.size() - 1, kNeedsF32);
  Owned<xnn_operator> op;
  ASSERT_OK(xnn_create_batch_matrix_multiply_nc_f32_const_weights(kBatch, kSide, kSide,
                                                                  b.as<float>(), 0, op.out()));
  ASSERT_OK(xnn_reshape_batch_matrix_multiply_nc_f32(op.get(), 1, &kBatch, &kBatch, 1, kSide, kSide,
                                                     nullptr, nullptr));
  ASSERT_OK(xnn_setup_batch_matrix_multiply_nc_f32(op.get(), nullptr, a.as<float>(), nullptr,
                                                   c.as<float>()));
  ASSERT_OK(xnn_run_operator(op.get(), nullptr));
  EXPECT_EQ(c[c.size() - 1], kNeedsF32);
}

TEST(Limits, EachOfHundredsOfBlocksHasItsOwnScale) {
  Random random(1);
  Layer layer(FindVariant("qd8_f32_qb4w"), size_t{32} * 300, 5);
  layer.kernel.FillIntegers(random, 0, 255);
  layer.scales.FillUniform(random, 0.5, 2);
  const Batch batch = layer.RandomBatch(2, random, false);
  ASSERT_OK(layer.RunOnce(batch));
  EXPECT_EQ(layer.Mismatch(batch, false), "");
}

}  // namespace
}  // namespace tilepack_test
