// Scratch follows the work in flight: no caller waits for it, and it goes back to the system.
#include <cpuinfo.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cstring>
#include <set>
#include <string>
#include <vector>

#include "test/support/gate.h"
#include "test/support/layer.h"
#include "test/support/process.h"

extern "C" {
#include "src/base/parallel.h"
}

namespace tilepack_test {
namespace {

// No other mapping of the process could fill the hole that such a block leaves.
constexpr size_t kHugeBytes = size_t{200} << 20;

bool IsMapped(const tp_scratch& block) { return msync(block.data, block.bytes, MS_ASYNC) == 0; }

tp_scratch Acquire(size_t bytes) {
  tp_scratch block = {};
  EXPECT_TRUE(Succeeded(tp_scratch_acquire(&block, bytes)));
  return block;
}

// Acquires a block and releases it.
tp_scratch Use(size_t bytes) {
  const tp_scratch block = Acquire(bytes);
  tp_scratch_release(&block);
  return block;
}

// A layer that converts its input, and so needs scratch.
struct StagedLayer {
  StagedLayer() {
    layer.FillWeights(1);
    batch.input.Fill(3);
    EXPECT_TRUE(Succeeded(layer.Create(op.out())));
  }
  void ExpectResult() const {
    batch.output.Fill(0);
    ASSERT_OK(layer.Run(op.get(), batch));
    EXPECT_TRUE(AllAre(batch.output, 3 * 512));
  }

  Layer layer{FindVariant("f16"), 512, 16};
  Batch batch = layer.MakeBatch(24);
  Owned<xnn_operator> op;
};

TEST(Scratch, NoCallerWaitsForOthersThatHoldTheirs) {
  const StagedLayer staged;
  Gate gate;
  gate.Hold(
      Light() ? 40 : 500,
      [&] {
        const tp_scratch block = Acquire(1 << 20);
        gate.Wait();
        tp_scratch_release(&block);
      },
      [&] { staged.ExpectResult(); });
}

TEST(Scratch, OneThreadMayHoldMoreBlocksThanAreEverKept) {
  std::vector<tp_scratch> blocks;
  std::set<char*> distinct;
  for (size_t i = 0; i < 1100; i++) {
    blocks.push_back(Acquire(1));
    distinct.insert(blocks.back().data);
  }
  EXPECT_EQ(distinct.size(), blocks.size());
  const tp_scratch extra = Use(kHugeBytes);
  EXPECT_FALSE(IsMapped(extra));
  for (const tp_scratch& block : blocks) tp_scratch_release(&block);
  tp_scratch_trim();
}

TEST(Scratch, ARepeatedRunKeepsItsBlock) {
  const StagedLayer staged;
  tp_scratch_trim();
  staged.ExpectResult();
  const tp_scratch before = Acquire(1);
  before.data[before.bytes - 1] = 42;
  tp_scratch_release(&before);
  staged.ExpectResult();
  const tp_scratch after = Acquire(1);
  EXPECT_EQ(after.data, before.data);
  EXPECT_EQ(after.data[after.bytes - 1], 42);
  EXPECT_LT(after.bytes, 1U << 20);
  tp_scratch_release(&after);
}

TEST(Scratch, ThreadsThatTakeTurnsShareOneBlock) {
  tp_scratch_trim();
  Gate gate;
  tp_scratch first = {};
  gate.Hold(
      1,
      [&] {
        first = Use(kHugeBytes);
        gate.Wait();
      },
      [&] { EXPECT_EQ(Use(kHugeBytes).data, first.data); });
}

TEST(Scratch, GoesBackWhenItsThreadEnds) {
  tp_scratch block = {};
  RunConcurrently(1, [&](size_t) {
    block = Use(kHugeBytes);
    EXPECT_TRUE(IsMapped(block));
  });
  EXPECT_FALSE(IsMapped(block));
}

TEST(Scratch, DeinitializeTakesIdleBlocksOfAnyThreadAndLeavesThoseInUse) {
  const tp_scratch held = Acquire(kHugeBytes);
  tp_scratch idle = {};
  Gate gate;
  gate.Hold(
      1,
      [&] {
        idle = Use(kHugeBytes);
        gate.Wait();
      },
      [&] {
        ASSERT_OK(xnn_deinitialize());
        EXPECT_FALSE(IsMapped(idle));
        EXPECT_TRUE(IsMapped(held));
      });
  tp_scratch_release(&held);
  tp_scratch_trim();
}

TEST(Scratch, ALargeBlockLastsOnlyWhileLargeCallsKeepComing) {
  const tp_scratch large = Use(kHugeBytes);
  for (size_t call = 1; call <= 1000; call++) {
    ASSERT_EQ(Use(call % 100 == 0 ? kHugeBytes : 1).bytes, large.bytes);
  }
  for (size_t call = 0; call < 256; call++) Use(1);
  EXPECT_FALSE(IsMapped(large));
}

TEST(Scratch, AForkedChildDropsTheBlocksOfOtherThreadsAndKeepsItsOwn) {
  const StagedLayer staged;
  tp_scratch theirs = {};
  Gate gate;
  gate.Hold(
      1,
      [&] {
        theirs = Acquire(kHugeBytes);
        gate.Wait();
        tp_scratch_release(&theirs);
      },
      [&] {
        const tp_scratch own = Acquire(1);
        InForkedChild([&] {
          EXPECT_FALSE(IsMapped(theirs));
          EXPECT_TRUE(IsMapped(own));
          staged.ExpectResult();
        });
        tp_scratch_release(&own);
      });
}

TEST(Scratch, SlicesAndTheSharedPartOfATeamLieApart) {
  constexpr size_t kWorkers = 5, kSliceBytes = 70000, kSharedBytes = 9001;
  tp_scratch_trim();
  tp_team team;
  ASSERT_OK(tp_form_team(&team, Pool(kWorkers), 8, kSliceBytes, kSharedBytes));
  EXPECT_EQ(team.workers, kWorkers);
  EXPECT_GE(team.slices, team.shared + kSharedBytes);
  EXPECT_GE(team.slice_stride, kSliceBytes);
  EXPECT_LE(team.slices + kWorkers * team.slice_stride, team.block.data + team.block.bytes);
  tp_release_team(&team);
}

TEST(Scratch, NoTaskRunsIfThereIsNone) {
  const tp_task_fn fail = [](const void*, size_t, void*) { ADD_FAILURE(); };
  ExpectRefusal(tp_run_tasks({fail, nullptr, 4, 2, TP_TOO_LARGE}, Pool(2), 0),
                xnn_status_out_of_memory, {"scratch"});
}

// Returns what `call` does while the process can map nothing more.
xnn_status WithoutAddressSpace(const std::function<xnn_status()>& call) {
  rlimit usual = {};
  EXPECT_EQ(getrlimit(RLIMIT_AS, &usual), 0);
  const rlimit none = {0, usual.rlim_max};
  tp_scratch_trim();
  EXPECT_EQ(setrlimit(RLIMIT_AS, &none), 0);
  const xnn_status status = call();
  EXPECT_EQ(setrlimit(RLIMIT_AS, &usual), 0);
  return status;
}

// Emulators ignore the limit, and ThreadSanitizer maps memory of its own at any time.
bool CanLimitAddressSpace() {
#ifdef __SANITIZE_THREAD__
  return false;
#else
  return WithoutAddressSpace([] {
           void* page = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
           if (page == MAP_FAILED) return xnn_status_out_of_memory;
           munmap(page, 1);
           return xnn_status_success;
         }) == xnn_status_out_of_memory;
#endif
}

TEST(Scratch, CallsThatRunOutOfMemoryWriteNothingAndWorkAgainLater) {
  if (!CanLimitAddressSpace()) GTEST_SKIP() << "the address space cannot be limited here";
  constexpr size_t kSize = 448;
  const Array input = Array(TP_F16, kSize * kSize).Fill(1), output(TP_F16, kSize * kSize);
  const Array scales(TP_F32, kSize);
  const tp_matrix matrix = tp_row_major(TP_F16, input.data(), kSize);
  const tp_step steps[] = {tp_product(matrix, matrix, kSize),
                           tp_store(tp_row_major(TP_F16, output.data(), kSize))};
  const auto softmax = [&](size_t rows, pthreadpool_t pool) {
    tp_softmax_problem problem = {};
    problem.rows = rows;
    problem.channels = problem.input_stride = problem.output_stride = input.size() / rows;
    problem.type = TP_F16;
    problem.input = input.data();
    problem.output = output.data();
    return tp_softmax(&problem, pool);
  };
  const std::function<xnn_status()> calls[] = {
      [&] { return tp_gemm(kSize, kSize, steps, 2, 0, nullptr); },
      [&] { return tp_gemm(kSize, kSize, steps, 2, 0, Pool(2)); },
      [&] { return softmax(kSize, nullptr); },
      [&] { return softmax(1, Pool(2)); },
      [&] {
        return tp_quantize_weights(TP_QC8W, kSize, kSize, 0, matrix, output.data(), scales.data());
      },
  };
  for (const auto& call : calls) {
    output.Fill(-1);
    ASSERT_OK(call());
    const std::string expected(output.as<char>(), output.bytes());
    output.Fill(-1);
    ExpectRefusal(WithoutAddressSpace(call), xnn_status_out_of_memory, {"scratch"});
    EXPECT_TRUE(AllAre(output, -1));
    ASSERT_OK(call());
    EXPECT_EQ(std::memcmp(output.data(), expected.data(), output.bytes()), 0);
  }
  const size_t live_blocks = CountAllocations().live_blocks;
  Owned<tp_weights> weights;
  ExpectRefusal(
      WithoutAddressSpace([&] { return tp_pack_weights(8, 8, matrix, TP_F16, 0, weights.out()); }),
      xnn_status_out_of_memory);
  EXPECT_EQ(CountAllocations().live_blocks, live_blocks);
}

TEST(FreshProcessDeathTest, InitializeAndATinyProductNeedNoAddressSpace) {
  InFreshProcess([] {
    if (!CanLimitAddressSpace()) return;
    const float x[] = {1, 2, 3}, w[3][16] = {{4}, {5}, {6}};
    float y[16] = {};
    const tp_step steps[] = {tp_product(tp_row_major(TP_F32, x, 3), tp_row_major(TP_F32, w, 16), 3),
                             tp_store(tp_row_major(TP_F32, y, 16))};
    cpuinfo_initialize();  // It allocates, which a sanitizer would not survive.
    ASSERT_OK(WithoutAddressSpace([] { return xnn_initialize(nullptr); }));
    ASSERT_OK(WithoutAddressSpace([&] { return tp_gemm(1, 16, steps, 2, 0, nullptr); }));
    EXPECT_EQ(y[0], 32);
  });
}

}  // namespace
}  // namespace tilepack_test
