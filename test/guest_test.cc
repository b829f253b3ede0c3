// What a host program may do around the library: fork, cancel a thread, bring its own cpuinfo, or
// fill a weights cache, and find its heap as it left it.
#include <cpuinfo.h>
#include <gtest/gtest.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "test/support/gate.h"
#include "test/support/layer.h"
#include "test/support/process.h"

extern "C" {
#include "src/base/cores.h"
#include "src/base/cpu.h"
#include "src/base/memory.h"
#include "src/base/os.h"
}

namespace tilepack_test {
namespace {

void ExpectAProduct(xnn_weights_cache_t cache = nullptr) {
  Layer layer(FindVariant("f16"), 512, 16);
  layer.FillWeights(1);
  layer.cache = cache;
  const Batch batch = layer.MakeBatch(9);
  batch.input.Fill(2);
  Owned<xnn_operator> op;
  ASSERT_OK(layer.Create(op.out()));
  if (cache != nullptr) {
    ASSERT_OK(xnn_finalize_weights_cache(cache, xnn_weights_cache_finalization_kind_soft));
  }
  ASSERT_OK(layer.Run(op.get(), batch));
  EXPECT_TRUE(AllAre(batch.output, 1024));
}

TEST(FreshProcessDeathTest, AChildForkedDuringInitializeCanInitialize) {
  InFreshProcess([] {
    std::atomic<bool> is_inside = false;
    RunConcurrently(2, [&](size_t thread) {
      if (thread == 0) {
        tp_os_lock();  // As xnn_initialize() does.
        is_inside = true;
        usleep(30000);
        tp_os_unlock();
        return;
      }
      while (!is_inside) sched_yield();
      InForkedChild([] {
        ASSERT_OK(xnn_initialize(nullptr));
        ExpectAProduct();
      });
    });
  });
}

TEST(FreshProcessDeathTest, AThreadInsideTheWeightsCacheHoldsUpNeitherOthersNorAChild) {
  InFreshProcess([] {
    static Gate gate;
    static thread_local bool stops = false;
    xnn_allocator allocator = {};
    allocator.aligned_allocate = [](void*, size_t alignment, size_t bytes) {
      if (std::exchange(stops, false)) gate.Wait();
      return std::aligned_alloc(alignment, tp_round_up(bytes, alignment));
    };
    allocator.aligned_deallocate = [](void*, void* pointer) { std::free(pointer); };
    ASSERT_OK(xnn_initialize(&allocator));
    Owned<xnn_weights_cache_provider> cache;
    ASSERT_OK(xnn_create_weights_cache(cache.out()));
    gate.Hold(
        1,
        [&] {
          stops = true;
          EXPECT_TRUE(cache.get()->reserve_space(cache.get()->context, 100) != nullptr);
        },
        [&] {
          InForkedChild([&] { ExpectAProduct(cache.get()); });
          ExpectAProduct(cache.get());
        });
  });
}

TEST(FreshProcessDeathTest, NoCallActsOnAPendingCancellation) {
  InFreshProcess(
      [] {
        RunConcurrently(1, [](size_t) {
          cpu_set_t one_core;  // Has the library list the threads, too.
          CPU_ZERO(&one_core);
          CPU_SET(sched_getcpu(), &one_core);
          ASSERT_EQ(sched_setaffinity(0, sizeof(one_core), &one_core), 0);
          ASSERT_EQ(pthread_cancel(pthread_self()), 0);
          const xnn_status status = xnn_initialize(nullptr);
          tp_find_usable_cores(2);
          int state = PTHREAD_CANCEL_DISABLE;
          pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
          if (status == xnn_status_success && state == PTHREAD_CANCEL_ENABLE)
            (void)std::fputs("survived", stderr);
        });
        ExpectAProduct();
      },
      "survived");
}

#if defined(__x86_64__) || defined(__aarch64__)
TEST(FreshProcessDeathTest, InstructionSetsDoNotDependOnTheLayoutOfCpuinfosFlags) {
  InFreshProcess([] {
    ASSERT_OK(tp_cpu_detect());
    const struct tp_cpu alone = tp_cpu;
    for (const int flags : {0, 1}) {
      std::memset(&cpuinfo_isa, flags, sizeof(cpuinfo_isa));
      ASSERT_OK(tp_cpu_detect());
      EXPECT_EQ(std::memcmp(tp_cpu.supports, alone.supports, sizeof(alone.supports)), 0);
    }
  });
}
#endif

#if defined(__x86_64__)
TEST(Processor, HasTheSetsThatTheCompilersRuntimeReports) {
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  EXPECT_EQ(tp_cpu.supports[tp_isa_avx], __builtin_cpu_supports("avx") != 0);
  EXPECT_EQ(tp_cpu.supports[tp_isa_avx2], avx2);
  EXPECT_EQ(tp_cpu.supports[tp_isa_avx512], avx512);
  EXPECT_EQ(tp_cpu.supports[tp_isa_avx512vnni], avx512 && __builtin_cpu_supports("avx512vnni"));
  EXPECT_EQ(tp_cpu.supports[tp_isa_avx512bf16], avx512 && __builtin_cpu_supports("avx512bf16"));
  EXPECT_EQ(std::strncmp(tp_cpu.core, "amd-", 4) == 0, __builtin_cpu_is("amd") != 0);
}
#endif

// The KiB of this process's mappings that ask for huge pages.
size_t HintedKibibytes() {
  std::ifstream mappings("/proc/self/smaps");
  size_t total = 0, size = 0;
  for (std::string line; std::getline(mappings, line);) {
    if (line.rfind("Size:", 0) == 0) size = std::stoul(line.substr(5));
    if (line.rfind("VmFlags:", 0) == 0 && line.find(" hg") != std::string::npos) total += size;
  }
  return total;
}

TEST(FreshProcessDeathTest, RequestsForHugePagesEndWithTheirBlock) {
  InFreshProcess([] {
    // After this, glibc serves smaller blocks from its heap instead of mapping them.
    void* volatile large = std::malloc(24 << 20);
    std::free(large);
    const size_t hinted = HintedKibibytes();
    std::vector<void*> blocks;
    for (const size_t bytes : {1, 70000, (2 << 20) - 4096, 2 << 20, 4 << 20, 5 << 20}) {
      void* block = tp_allocate(bytes, "a test");
      ASSERT_TRUE(block != nullptr);
      EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % TP_CACHE_LINE, 0U);
      blocks.push_back(std::memset(block, 1, bytes));
    }
    for (void* block : blocks) tp_free(block);
    EXPECT_EQ(HintedKibibytes(), hinted);
    EXPECT_TRUE(tp_allocate(SIZE_MAX, "a test") == nullptr);
  });
}

TEST(WeightsCache, TellsAHundredThousandEntriesApartAmongThreads) {
  const size_t count = Trials(100000);
  const size_t live_blocks = CountAllocations().live_blocks;
  Owned<xnn_weights_cache_provider> owned;
  ASSERT_OK(xnn_create_weights_cache(owned.out()));
  const xnn_weights_cache_provider& cache = *owned.get();
  std::vector<size_t> offsets[2];
  RunConcurrently(2, [&](size_t thread) {
    for (size_t value = 0; value < count; value++) {
      void* space =
          std::memcpy(cache.reserve_space(cache.context, sizeof(value)), &value, sizeof(value));
      offsets[thread].push_back(
          cache.look_up_or_insert(cache.context, nullptr, space, sizeof(value)));
    }
  });
  ASSERT_TRUE(offsets[0] == offsets[1]);
  for (size_t value = 0; value < count; value++) {
    ASSERT_EQ(*static_cast<size_t*>(cache.offset_to_addr(cache.context, offsets[0][value])), value);
  }
  EXPECT_LT(CountAllocations().live_blocks, live_blocks + count + 10);
  owned.reset();
  EXPECT_EQ(CountAllocations().live_blocks, live_blocks);
}

}  // namespace
}  // namespace tilepack_test
