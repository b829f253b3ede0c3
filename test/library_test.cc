// What holds for the library as a whole: start-up, errors, floating-point state and threads.
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string>

#include "test/support/checks.h"
#include "test/support/layer.h"
#include "test/support/process.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tilepack_test {
namespace {

// The control bits of the floating-point unit, without its sticky flags.
uint64_t ControlBits() {
#if defined(__x86_64__)
  return _mm_getcsr() & ~0x3FU;
#elif defined(__aarch64__)
  uint64_t bits = 0;
  __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
#else
  return static_cast<uint64_t>(std::fegetround());
#endif
}

bool KeepsDenormals() {
  const volatile float small = 0x1p-140F;
  const volatile float half = small * 0.5F;
  return half * 0x1p100F > 0;
}

void CheckEveryVariant() {
  Random random(1);
  for (const Variant& variant : Variants()) {
    Layer layer(variant, 64, 35);
    layer.Randomize(random, true);
    for (const size_t m : {1, 33}) {
      const Batch batch = layer.RandomBatch(m, random, true);
      ASSERT_OK(layer.RunOnce(batch));
      ASSERT_EQ(layer.Mismatch(batch, true), "");
    }
  }
}

TEST(FreshProcessDeathTest, CallsBeforeInitializeAreRefused) {
  InFreshProcess([] {
    const auto expect = [](xnn_status status) {
      ExpectRefusal(status, xnn_status_uninitialized, {"xnn_initialize"});
    };
    for (const Variant& variant : Variants()) expect(Layer(variant, 32, 1).RunOnce(Batch()));
    Owned<xnn_operator> op;
    const Array data(TP_F32, 1);
    const tp_matrix matrix = tp_row_major(TP_F32, data.data(), 1);
    expect(xnn_create_convert_nc_f32_qd8(0, op.out()));
    expect(xnn_create_dynamic_fully_connected_nc_f32(0, 1, 0, op.out()));
    expect(xnn_create_batch_matrix_multiply_nc_f32(0, op.out()));
    expect(
        xnn_create_batch_matrix_multiply_nc_f16_const_weights(1, 1, 1, data.data(), 0, op.out()));
    Owned<xnn_weights_cache_provider> cache;
    expect(xnn_create_weights_cache(cache.out()));
    Owned<tp_weights> weights;
    expect(tp_pack_weights(1, 1, matrix, TP_F32, 0, weights.out()));
    expect(tp_pack_quantized_weights(TP_QC8W, 1, 1, 0, data.data(), data.data(), weights.out()));
    const tp_step steps[] = {tp_product(matrix, matrix, 0), tp_store(matrix)};
    expect(tp_gemm(1, 1, steps, 2, 0, nullptr));
    expect(tp_calibrate());
  });
}

TEST(FreshProcessDeathTest, ThreadsMayInitializeAtOnceWithTheBuiltInAllocator) {
  InFreshProcess([] {
    const uint64_t control_bits = ControlBits();
    RunConcurrently(3, [](size_t) { ASSERT_OK(xnn_initialize(nullptr)); });
    CheckEveryVariant();
    EXPECT_EQ(ControlBits(), control_bits);

    const Layer over_a_huge_page(FindVariant("qs8"), 2100, 1024);
    ASSERT_OK(over_a_huge_page.RunOnce(over_a_huge_page.MakeBatch(1)));
  });
}

TEST(FreshProcessDeathTest, InitializeRefusesBadSettingsAndCanBeTriedAgain) {
  InFreshProcess([] {
    const xnn_allocator incomplete = {};
    ExpectInvalid(xnn_initialize(&incomplete), {"aligned_allocate"});
    ASSERT_EQ(setenv("TILEPACK_MAX_ISA", "avx3", 1), 0);
    ExpectInvalid(xnn_initialize(nullptr), {"TILEPACK_MAX_ISA", "avx3", "portable"});
    EXPECT_TRUE(tp_instruction_set() == nullptr);
    ASSERT_EQ(setenv("TILEPACK_MAX_ISA", "portable", 1), 0);
    ASSERT_OK(xnn_initialize(nullptr));
    for (const Variant& variant : Variants()) {
      Owned<xnn_operator> op;
      ASSERT_OK(Layer(variant, 128, 128, TP_FLAG_FAST_F16).Create(op.out()));
      ASSERT_OK(variant.reshape(op.get(), 33, nullptr));
      EXPECT_TRUE(std::strstr(tp_operator_kernel(op.get()), "portable") != nullptr) << variant.name;
    }
  });
}

TEST(FreshProcessDeathTest, VerbosePrintsEachPlan) {
  InFreshProcess(
      [] {
        ASSERT_EQ(setenv("TILEPACK_VERBOSE", "1", 1), 0);
        ASSERT_OK(xnn_initialize(nullptr));
        const Layer layer(FindVariant("f32"), 23, 19);
        ASSERT_OK(layer.RunOnce(layer.MakeBatch(17)));
      },
      "m=17 n=19 k=23.*gemm.*blocks.*threads.*predicted");
}

// With no file descriptors to be had, cpuinfo can read neither /proc nor /sys.
TEST(FreshProcessDeathTest, VectorKernelsAreFoundWithoutSystemFiles) {
  InFreshProcess([] {
    rlimit usual = {};
    ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
    const rlimit none = {0, usual.rlim_max};
    ASSERT_EQ(unsetenv("TILEPACK_MAX_ISA"), 0);
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
    const xnn_status status = xnn_initialize(nullptr);
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
    ASSERT_OK(status);
#if defined(__x86_64__)
    EXPECT_TRUE(!__builtin_cpu_supports("avx") || !InstructionSetIsOneOf({"portable"}));
    EXPECT_TRUE(!__builtin_cpu_supports("avx2") || !InstructionSetIsOneOf({"avx", "f16c"}));
#elif defined(__aarch64__)
    EXPECT_FALSE(InstructionSetIsOneOf({"portable"}));
#endif
    CheckEveryVariant();
  });
}

TEST(Library, KeepsItsFirstAllocatorAndSurvivesDeinitialize) {
  ASSERT_OK(xnn_initialize(nullptr));
  const size_t live_blocks = CountAllocations().live_blocks;
  Random random(2);
  Layer layer(FindVariant("f16"), 70, 35);
  layer.Randomize(random, true);
  Owned<xnn_operator> op;
  ASSERT_OK(layer.Create(op.out()));
  EXPECT_GT(CountAllocations().live_blocks, live_blocks);
  const Batch batch = layer.RandomBatch(33, random, true);
  ASSERT_OK(layer.Run(op.get(), batch));
  ASSERT_OK(xnn_deinitialize());
  batch.output.Fill(0);
  ASSERT_OK(xnn_run_operator(op.get(), nullptr));
  EXPECT_EQ(layer.Mismatch(batch, true), "");
}

TEST(Library, RefusesNullHandles) {
  ExpectInvalid(xnn_run_operator(nullptr, nullptr), {"NULL"});
  ExpectInvalid(xnn_delete_operator(nullptr), {"NULL"});
  tp_plan_info plan = {};
  ExpectInvalid(tp_operator_plan(nullptr, &plan), {"NULL"});
  EXPECT_TRUE(tp_operator_kernel(nullptr) == nullptr);
  tp_delete_weights(nullptr);
}

TEST(Library, KeepsOneErrorPerThreadUntilTheNextFailure) {
  std::string message = "mine";
  tp_set_last_error(message.c_str());
  message = "gone";
  RunConcurrently(1, [](size_t) {
    EXPECT_STREQ(tp_last_error(), "");
    tp_set_last_error(std::string(100000, '%').c_str());
    EXPECT_EQ(tp_last_error()[0], '%');
  });
  ASSERT_OK(xnn_initialize(nullptr));
  EXPECT_STREQ(tp_last_error(), "mine");
  tp_set_last_error(tp_last_error());
  EXPECT_STREQ(tp_last_error(), "mine");
}

#if defined(__x86_64__) || defined(__aarch64__)
TEST(FloatingPointState, DenormalsAreFlushedOnEveryThread) {
  const Layer layer(FindVariant("f32"), 256, 512);
  layer.kernel.Fill(0x1p-70);
  const Batch batch = layer.MakeBatch(Light() ? 8 : 200);
  batch.input.Fill(0x1p-70);
  for (const size_t threads : {0, 2}) {
    batch.output.Fill(1);
    ASSERT_OK(layer.RunOnce(batch, Pool(threads)));
    EXPECT_TRUE(AllAre(batch.output, 0));
  }
}
#endif

TEST(FloatingPointState, IsLeftAsItWasOnEveryThread) {
  ASSERT_TRUE(KeepsDenormals());
  const Layer layer(FindVariant("f16"), 256, 512);
  for (const int rounding : {FE_TOWARDZERO, FE_TONEAREST}) {
    Pool(2);  // A new thread would inherit the rounding mode.
    ASSERT_EQ(std::fesetround(rounding), 0);
    const uint64_t control_bits = ControlBits();
    for (const size_t m : {1, 33}) {
      EXPECT_TRUE(Succeeded(layer.RunOnce(layer.MakeBatch(m), Pool(2))));
      EXPECT_EQ(ControlBits(), control_bits);
    }
  }
  pthreadpool_parallelize_1d(
      Pool(2), [](void*, size_t) { EXPECT_TRUE(KeepsDenormals()); }, nullptr, 1000, 0);
}

TEST(Threads, OperatorsRunAtOnceOnSharedAndSeparatePools) {
  RunConcurrently(4, [](size_t thread) {
    Random random(thread);
    for (size_t trial = 0; trial < 1 + Trials(6); trial++) {
      Layer layer(Variants()[random.Size(0, Variants().size() - 1)], 160, 130);
      layer.Randomize(random, true);
      const Batch batch = layer.RandomBatch(random.Size(1, 40), random, true);
      ASSERT_OK(layer.RunOnce(batch, Pool(thread / 2 * 2)));
      ASSERT_EQ(layer.Mismatch(batch, true), "");
      ASSERT_OK(xnn_deinitialize());
    }
  });
}

TEST(Threads, ManyMoreCallersThanProcessorsGetTheirResults) {
  const Layer layer(FindVariant("f16"), Light() ? 32 : 512, 256);
  layer.FillWeights(1);
  RunConcurrently(40, [&](size_t thread) {
    const Batch batch = layer.MakeBatch(9);
    batch.input.Fill(static_cast<double>(thread));
    ASSERT_OK(layer.RunOnce(batch));
    EXPECT_TRUE(AllAre(batch.output, static_cast<double>(thread * layer.k)));
  });
}

TEST(Threads, CalibrationChangesNoResultOfRunningOperators) {
  Random random(3);
  Layer layer(FindVariant("f16"), 300, 70);
  layer.Randomize(random, false);
  Owned<xnn_operator> op;
  ASSERT_OK(layer.Create(op.out()));
  const Batch batch = layer.RandomBatch(19, random, false);
  ASSERT_OK(layer.Run(op.get(), batch));
  const Array expected = batch.output.CopyAs(TP_F16);

  std::atomic<bool> calibrated = false;
  RunConcurrently(2, [&](size_t thread) {
    if (thread == 0) {
      EXPECT_TRUE(Succeeded(tp_calibrate()));
      calibrated = true;
      return;
    }
    for (bool last = false; !last; usleep(1000)) {
      last = calibrated;
      batch.output.Fill(0);
      ASSERT_OK(layer.Run(op.get(), batch));
      ASSERT_TRUE(batch.output.SameBits(expected));
    }
  });
  CheckEveryVariant();
}

}  // namespace
}  // namespace tilepack_test
