// How calls use the threads that they are given: lent ones, crowded pools and idle workers.
#include <gtest/gtest.h>

#include <atomic>
#include <vector>

#include "test/support/checks.h"
#include "test/support/layer.h"

extern "C" {
#include "src/base/cores.h"
#include "src/base/parallel.h"
}

namespace tilepack_test {
namespace {

// A host that runs each parallel-for in a way of the test's choosing.
struct Host {
  using Work = std::function<void(size_t)>;
  using Schedule = std::function<void(size_t, const Work&)>;

  Host(size_t count, Schedule how) : threads{count, ParallelFor, this}, schedule(std::move(how)) {}
  pthreadpool_t pool() const { return tp_lend_threads(&threads); }

  static void ParallelFor(void* context, size_t count, void (*work)(void*, size_t),
                          void* argument) {
    Host& host = *static_cast<Host*>(context);
    EXPECT_LE(count, host.threads.count);
    host.calls++;
    host.schedule(count, [&](size_t index) { work(argument, index); });
  }

  tp_threads threads;
  Schedule schedule;
  size_t calls = 0;
};

void Forwards(size_t count, const Host::Work& work) {
  for (size_t index = 0; index < count; index++) work(index);
}

void Backwards(size_t count, const Host::Work& work) {
  while (count != 0) work(--count);
}

void OnTwoThreads(size_t count, const Host::Work& work) {
  RunConcurrently(2, [&](size_t thread) {
    for (size_t index = thread; index < count; index += 2) work(index);
  });
}

// Large enough to repay threads, and staged in scratch.
struct Product {
  explicit Product(uint64_t seed) : random(seed) {
    layer.Randomize(random, true);
    batch = layer.RandomBatch(24, random, true);
  }
  void ExpectResult(pthreadpool_t pool) const {
    batch.output.Fill(0);
    ASSERT_OK(layer.RunOnce(batch, pool));
    EXPECT_EQ(layer.Mismatch(batch, true), "");
  }

  Random random;
  Layer layer{FindVariant("f16"), 192, 256};
  Batch batch;
};

TEST(LentThreads, GiveTheProductInAnyOrderAndOnFewerThreads) {
  const Product product(1);
  for (const auto schedule : {Forwards, Backwards, OnTwoThreads, RunConcurrently}) {
    Host host(5, schedule);
    product.ExpectResult(host.pool());
    EXPECT_GT(host.calls, 0U);
  }
}

TEST(LentThreads, GiveTheSameBitsOfASoftmaxWhoseRowTheyShare) {
  Random random(2);
  const Array input = Array(TP_F16, 150000).FillGaussian(random), output(TP_F16, input.size());
  tp_softmax_problem problem = {};
  problem.rows = 1;
  problem.channels = problem.input_stride = problem.output_stride = input.size();
  problem.type = TP_F16;
  problem.input = input.data();
  problem.output = output.data();
  ASSERT_OK(tp_softmax(&problem, nullptr));
  const Array expected = output.CopyAs(TP_F16);
  for (const auto schedule : {Backwards, OnTwoThreads}) {
    Host host(3, schedule);
    output.Fill(0);
    ASSERT_OK(tp_softmax(&problem, host.pool()));
    EXPECT_TRUE(output.SameBits(expected));
    EXPECT_GT(host.calls, 0U);
  }
}

TEST(LentThreads, MayMakeAnotherCallOnTheCallingThreadMeanwhile) {
  Host host(2, Forwards);
  const Product inner(3);
  tp_team team;
  ASSERT_OK(tp_form_team(&team, host.pool(), 2, 0, 1 << 16));
  const std::string kept(1 << 16, 'k');
  kept.copy(team.shared, kept.size());
  inner.ExpectResult(host.pool());
  EXPECT_TRUE(std::string(team.shared, kept.size()) == kept);
  tp_release_team(&team);

  host.schedule = [&](size_t count, const Host::Work& work) {
    Forwards(count, [&](size_t index) {
      inner.ExpectResult(nullptr);
      work(index);
    });
  };
  Product(4).ExpectResult(host.pool());
}

TEST(LentThreads, AreCountedAtEachCallAndTakenOnTrust) {
  tp_assume_cores(1);
  const Product product(5);
  Host host(0, Forwards);
  for (const size_t count : {size_t{0}, size_t{1}, size_t{2}, SIZE_MAX}) {
    host.threads.count = count;
    host.calls = 0;
    product.ExpectResult(host.pool());
    EXPECT_EQ(host.calls > 0, count > 1) << count;
  }
  host.threads.parallel_for = nullptr;
  EXPECT_TRUE(host.pool() == nullptr);
  EXPECT_TRUE(tp_lend_threads(nullptr) == nullptr);
}

TEST(Tasks, EachRunsOnceWithScratchOfItsOwn) {
  constexpr size_t kTasks = 37;
  struct Record {
    size_t bytes;
    mutable std::atomic<int> runs[kTasks];
  };
  const tp_task_fn run = [](const void* context, size_t task, void* scratch) {
    const Record& record = *static_cast<const Record*>(context);
    const std::string mine(record.bytes, static_cast<char>(task));
    mine.copy(static_cast<char*>(scratch), mine.size());
    sched_yield();
    EXPECT_EQ(mine.compare(0, mine.size(), static_cast<char*>(scratch), mine.size()), 0);
    record.runs[task]++;
  };
  Host host(4, RunConcurrently);
  for (const size_t bytes : {size_t{TP_STACK_SCRATCH_BYTES}, size_t{TP_STACK_SCRATCH_BYTES + 1}}) {
    for (pthreadpool_t pool : {Pool(0), Pool(3), host.pool()}) {
      const Record record = {bytes, {}};
      ASSERT_OK(tp_run_tasks({run, &record, kTasks, 8, bytes}, pool, XNN_FLAG_DONT_SPIN_WORKERS));
      for (const std::atomic<int>& runs : record.runs) EXPECT_EQ(runs, 1);
    }
  }
}

void DoNothing(const void* /*context*/, size_t /*task*/, void* /*scratch*/) {}

void LeaveSpinning(pthreadpool_t pool) {
  ASSERT_OK(tp_run_tasks({DoNothing, nullptr, 2, 2, 0}, pool, 0));
  ASSERT_TRUE(tp_pool_is_spinning(pool));
}

TEST(IdleWorkers, SleepAfterACallThatAsksForItHoweverSmall) {
  Layer layer(FindVariant("f32"), 3, 2);
  LeaveSpinning(Pool(2));
  layer.flags = 0;
  ASSERT_OK(layer.RunOnce(layer.MakeBatch(1), Pool(2)));
  EXPECT_TRUE(tp_pool_is_spinning(Pool(2)));
  layer.flags = XNN_FLAG_DONT_SPIN_WORKERS;
  ASSERT_OK(layer.RunOnce(layer.MakeBatch(1), Pool(2)));
  EXPECT_FALSE(tp_pool_is_spinning(Pool(2)));

  LeaveSpinning(Pool(2));
  float row[2] = {};
  const tp_softmax_problem problem = {
      1, 2, TP_F32, row, 2, row, 2, 1, {}, 0, XNN_FLAG_DONT_SPIN_WORKERS};
  ASSERT_OK(tp_softmax(&problem, Pool(2)));
  EXPECT_FALSE(tp_pool_is_spinning(Pool(2)));
}

size_t PlannedThreads(const Product& product, pthreadpool_t pool) {
  Owned<xnn_operator> op;
  tp_plan_info plan = {};
  EXPECT_TRUE(Succeeded(product.layer.Create(op.out())));
  EXPECT_TRUE(Succeeded(product.layer.Run(op.get(), product.batch, pool)));
  EXPECT_EQ(product.layer.Mismatch(product.batch, true), "");
  EXPECT_TRUE(Succeeded(tp_operator_plan(op.get(), &plan)));
  return plan.threads;
}

TEST(CrowdedPool, IsLeftAsleepWhileOneThatFitsIsUsed) {
  const Product product(6);
  tp_assume_cores(3);
  EXPECT_GT(PlannedThreads(product, Pool(3)), 1U);
  EXPECT_EQ(PlannedThreads(product, Pool(4)), 1U);
}

TEST(CrowdedPool, GivesLongWorkOneThreadForEachCoreAndThenSleeps) {
  tp_assume_cores(3);
  EXPECT_EQ(tp_threads_for_product(Pool(4), 1e8), 1U);
  EXPECT_EQ(tp_threads_for_product(Pool(4), 1e10), 3U);
  EXPECT_EQ(tp_threads_for_product(Pool(2), 1e8), 2U);
  EXPECT_EQ(tp_threads_for_product(nullptr, 1e10), 1U);
  tp_team team;
  ASSERT_OK(tp_form_team(&team, Pool(4), 4, 0, 0));
  EXPECT_EQ(team.workers, 3U);
  tp_run_round(&team, DoNothing, nullptr, 4, 0);
  EXPECT_FALSE(tp_pool_is_spinning(Pool(4)));
  tp_release_team(&team);
}

}  // namespace
}  // namespace tilepack_test
