// Buffers, ordering and waiting, on both back ends.
#include <malloc.h>

#include <atomic>
#include <cmath>
#include <thread>

#include "test/queue/fixture.h"

namespace tilepack_test {
namespace {

class QueueTasks : public testing::TestWithParam<const char*> {
 protected:
  bool native() const { return GetParam() == std::string("native"); }
  tp_queue_t queue() const { return session_.queue(); }

  Session session_{SharedQueue(GetParam())};
};

INSTANTIATE_TEST_SUITE_P(, QueueTasks, testing::Values("native", "opencl"),
                         [](const auto& test) { return test.param; });

TEST_P(QueueTasks, ResidentBuffersCrossOnceUntilInvalidated) {
  const Array a = Array(TP_I32, 8).Fill(1), b = Array(TP_I32, 16).Fill(1), c(TP_I32, 2);
  tp_buffer_t weights = session_.Register(b, TP_BUFFER_RESIDENT);
  const std::vector<tp_step> steps = {tp_product(I32(session_.Register(a), 8), I32(weights, 2), 8),
                                      tp_store(I32(session_.Register(c), 2))};
  const auto run = [&] {
    EXPECT_TRUE(Succeeded(tp_task_wait(session_.Submit(1, 2, steps))));
    return c[1];
  };
  EXPECT_EQ(run(), 8);
  a.Fill(2);     // Not resident, so it is read again.
  b.Set(15, 2);  // Resident, so it is not.
  EXPECT_EQ(run(), 16);
  ASSERT_OK(tp_buffer_invalidate(session_.Slice(weights, 15, 1)));
  EXPECT_EQ(run(), 18);
  EXPECT_EQ(run(), 18);
  const tp_queue_info totals = session_.Totals();
  EXPECT_EQ(totals.weights_packed, native() ? 2U : 0U);
  EXPECT_EQ(totals.bytes_uploaded, native() ? 0 : 4 * a.bytes() + b.bytes() + sizeof(int32_t));

  session_.Add(I32(weights, 2), I32(weights, 2), 1, 8, 2);  // A task's write needs no invalidation.
  EXPECT_EQ(run(), 34);
  EXPECT_EQ(b[15], 3);
}

TEST_P(QueueTasks, AChainOfLayersStaysOnTheDevice) {
  const size_t m = 5, n = 24;
  const Array input = Array(TP_F16, m * n).Fill(1), weights = Array(TP_F16, n * n).Fill(0.125);
  const Array bias(TP_F32, n), output(TP_F32, m * n);
  bias.Set(0, -100);
  const tp_matrix w = tp_row_major(TP_F16, session_.Register(weights, TP_BUFFER_RESIDENT), n);
  const tp_matrix b = tp_per_column(TP_F32, session_.Register(bias, TP_BUFFER_RESIDENT));
  const tp_matrix x = tp_row_major(TP_F16, session_.Register(input), n);
  const tp_matrix hidden = tp_row_major(TP_F16, session_.Register(TP_F16, nullptr, m * n), n);
  tp_buffer_t logits = session_.Register(TP_F32, nullptr, m * n);
  // Each hidden row is [0, 3, 3, ...], and the logits are half of that plus a constant.
  session_.Submit(
      m, n, {tp_start(b), tp_product(x, w, n), tp_apply(TP_MAX, tp_constant(0)), tp_store(hidden)});
  session_.Submit(m, n,
                  {tp_start(tp_row_major(TP_F32, logits, n)), tp_product(hidden, w, n),
                   tp_apply(TP_ADD, hidden), tp_apply(TP_MULTIPLY, tp_constant(0.5)),
                   tp_store(tp_row_major(TP_F32, logits, n))});
  ASSERT_OK(tp_task_wait(
      session_.Submit({m, n, TP_F32, logits, n, session_.Register(output), n, 0, {}, 0, 0})));
  for (size_t i = 0; i < m * n; i++) {
    ASSERT_NEAR(output[i], (i % n == 0 ? std::exp(-1.5) : 1) / (std::exp(-1.5) + 23), 1e-7);
  }
  const tp_queue_info totals = session_.Totals();
  EXPECT_EQ(totals.bytes_uploaded, native() ? 0 : input.bytes() + weights.bytes() + bias.bytes());
  EXPECT_EQ(totals.bytes_downloaded, native() ? 0 : output.bytes());
  tp_queue_info info;
  ASSERT_OK(tp_queue_get_info(queue(), &info));
  EXPECT_LE(info.programs_built, 2U);  // For all the tests that share this queue.
}

TEST_P(QueueTasks, SubmitReturnsAtOnceAndOnlyConflictsWait) {
  const Array c(TP_I32, 16);
  session_.Register(c);
  const auto tile = [&](size_t row, size_t column) {
    return I32(c.as<int32_t>() + row * 4 + column, 4);
  };
  Gate gate;
  tp_task_t held = session_.Add(tile(0, 0), tile(2, 0), 1, 2, 2, {gate.task()});
  ASSERT_OK(tp_task_wait(session_.Add(tile(0, 2), tile(2, 0), 2, 2, 2)));  // Beside it.
  tp_task_t conflicts[] = {session_.Add(tile(3, 3), tile(1, 1), 10),       // Reads what it writes.
                           session_.Add(tile(0, 0), tp_constant(0), 20),   // Writes what it writes.
                           session_.Add(tile(2, 1), tp_constant(0), 30)};  // Writes what it reads.
  ASSERT_OK(tp_task_wait(session_.Add(tile(2, 2), tp_constant(0), 40)));
  EXPECT_FALSE(tp_task_test(held));
  for (tp_task_t task : conflicts) EXPECT_FALSE(tp_task_test(task));
  EXPECT_STREQ(tp_task_error(held), "");
  gate.Open();
  ASSERT_OK(tp_queue_wait_all(queue()));
  EXPECT_TRUE(tp_task_test(held));
  EXPECT_TRUE(c.SameBits(Array::Of(TP_I32, {20, 1, 2, 2, 1, 1, 2, 2, 0, 30, 40, 0, 0, 0, 0, 11})));
}

// Random products on overlapping tiles give what they would one after another.
TEST_P(QueueTasks, RandomProgramsKeepTheOrderOfSubmission) {
  constexpr size_t kSide = 12, kCount = kSide * kSide;
  Random random(3);
  const Array arrays[] = {Array(TP_I32, kCount), Array(TP_I32, kCount), Array(TP_I32, kCount)};
  std::vector<uint32_t> model[3];
  for (size_t i = 0; i < 3; i++) {
    arrays[i].FillIntegers(random, -100, 100);
    session_.Register(arrays[i], i == 0 ? 0 : TP_BUFFER_RESIDENT);
    model[i].assign(arrays[i].as<uint32_t>(), arrays[i].as<uint32_t>() + kCount);
  }
  struct Tile {
    size_t array, start, row_stride, column_stride;
  };
  const auto pick = [&](size_t array, size_t rows, size_t columns) {
    const size_t layouts[][2] = {{kSide, 1}, {kSide, 1}, {1, kSide}, {columns, 1}, {2 * kSide, 2}};
    const auto& [down, across] = layouts[random.Size(0, 4)];
    return Tile{array, random.Size(0, kCount - Extent(rows, columns, down, across)), down, across};
  };
  const auto matrix = [&](const Tile& t) {
    return tp_strided(TP_I32, arrays[t.array].as<int32_t>() + t.start, t.row_stride,
                      t.column_stride);
  };
  const auto at = [&](const Tile& t, size_t i, size_t j) -> uint32_t& {
    return model[t.array][t.start + i * t.row_stride + j * t.column_stride];
  };
  Gate gate;
  const size_t tasks = 100 + Trials(native() ? 5000 : 800);
  for (size_t task = 0; task < tasks; task++) {
    const size_t m = random.Size(1, 5), n = random.Size(1, 5), k = random.Size(1, 3);
    const size_t target = random.Size(0, 2);
    const Tile c = pick(target, m, n), a = pick((target + random.Size(1, 2)) % 3, m, k);
    const Tile b = pick((target + random.Size(1, 2)) % 3, k, n);
    const bool accumulate = !random.OneIn(3);
    for (size_t i = 0; i < m * n; i++) {
      uint32_t sum = accumulate ? at(c, i / n, i % n) : static_cast<uint32_t>(task);
      for (size_t p = 0; p < k; p++) sum += at(a, i / n, p) * at(b, p, i % n);
      at(c, i / n, i % n) = sum;
    }
    // Holding some tasks back lets the others overtake them, unless the queue knows better.
    ASSERT_OK(Post(queue(), m, n,
                   {tp_start(accumulate ? matrix(c) : tp_constant(static_cast<double>(task))),
                    tp_product(matrix(a), matrix(b), k), tp_store(matrix(c))},
                   std::vector<tp_task_t>(random.OneIn(8) ? 1 : 0, gate.task())));
    if (task == 90) gate.Open();
  }
  ASSERT_OK(tp_queue_wait_all(queue()));
  for (size_t i = 0; i < 3; i++) {
    EXPECT_TRUE(std::equal(model[i].begin(), model[i].end(), arrays[i].as<uint32_t>()));
  }
}

// Two vectors take turns: each layer reads all of one, and writes the other an element at a time.
TEST_P(QueueTasks, LayersSplitByColumnWaitForEveryReader) {
  constexpr size_t kWidth = 4, kLayers = 6;
  Random random(4);
  const Array weights = Array(TP_I32, kWidth * kWidth).FillIntegers(random, 1, 3);
  const Array x(TP_I32, 2 * kWidth);
  session_.Register(weights, TP_BUFFER_RESIDENT);
  session_.Register(x);
  for (size_t held = 0; held < kWidth * kLayers; held++) {
    const Array expected = x.FillIntegers(random, 1, 3).CopyAs(TP_I32);
    Gate gate;
    for (size_t task = 0; task < kWidth * kLayers; task++) {
      const size_t j = task % kWidth, from = task / kWidth % 2 * kWidth, to = kWidth - from + j;
      double sum = 0;
      for (size_t k = 0; k < kWidth; k++) sum += expected[from + k] * weights[j * kWidth + k];
      expected.Set(to, sum);
      session_.Submit(
          1, 1,
          {tp_product(I32(x.as<int32_t>() + from), I32(weights.as<int32_t>() + j * kWidth), kWidth),
           tp_store(I32(x.as<int32_t>() + to))},
          std::vector<tp_task_t>(task == held ? 1 : 0, gate.task()));
    }
    gate.Open();
    ASSERT_OK(tp_queue_wait_all(queue()));
    ASSERT_TRUE(x.SameBits(expected)) << held;
  }
}

TEST_P(QueueTasks, BuffersMayBeReleasedWhileInUse) {
  const Array c(TP_I32, 4);
  tp_buffer_t whole = nullptr, part = nullptr;
  ASSERT_OK(tp_buffer_create(queue(), TP_I32, c.data(), 4, TP_BUFFER_RESIDENT, &whole));
  ASSERT_OK(tp_buffer_slice(whole, 3, 1, &part));
  tp_buffer_release(whole);
  tp_buffer_retain(part);
  tp_buffer_release(part);
  Gate gate;
  session_.Add(I32(part), I32(part), 5, 1, 1, {gate.task()});
  tp_buffer_release(part);
  EXPECT_TRUE(Refused(Post(queue(), 1, 1, AddSteps(I32(c.data()), tp_constant(0), 0)),
                      xnn_status_invalid_parameter, {"neither a buffer"}));

  const std::future<void> opener = gate.OpenSoon();
  session_.Register(c);  // The same memory again, which has to wait for the task.
  EXPECT_EQ(c[3], 5);
}

TEST_P(QueueTasks, InvalidationWaitsForItsRange) {
  const Array c(TP_I32, 2);
  tp_buffer_t buffer = session_.Register(c, TP_BUFFER_RESIDENT);
  Gate gate;
  tp_task_t task = session_.Add(I32(buffer), I32(buffer), 1, 1, 1, {gate.task()});
  ASSERT_OK(tp_buffer_invalidate(session_.Slice(buffer, 1, 1)));
  ASSERT_OK(tp_buffer_invalidate(session_.Slice(buffer, 2, 0)));
  const std::future<void> opener = gate.OpenSoon();
  ASSERT_OK(tp_buffer_invalidate(buffer));
  EXPECT_TRUE(tp_task_test(task));
}

TEST_P(QueueTasks, AnyThreadMaySubmitTestAndWait) {
  constexpr size_t kThreads = 4;
  const size_t rounds = 10 + Trials(100);
  const Array counters(TP_I32, kThreads + 1);
  session_.Register(counters);
  const tp_matrix total = I32(counters.as<int32_t>() + kThreads);
  Gate gate;
  tp_task_t first = session_.Add(total, total, 0, 1, 1, {gate.task()});
  std::vector<std::future<void>> threads;
  threads.reserve(kThreads);
  for (size_t t = 0; t < kThreads; t++) {
    threads.push_back(std::async(std::launch::async, [&, t] {
      ASSERT_OK(tp_task_wait(first));
      const tp_matrix own = I32(counters.as<int32_t>() + t);
      for (size_t round = 1; round <= rounds; round++) {
        ASSERT_OK(Post(queue(), 1, 1, AddSteps(total, total, 1)));
        const std::vector<tp_step> steps = AddSteps(own, own, 1);
        tp_task_t task = nullptr;
        ASSERT_OK(tp_queue_gemm(queue(), 1, 1, steps.data(), steps.size(), 0, &first, 1, &task));
        while (round % 8 == 0 && !tp_task_test(task)) std::this_thread::yield();
        if (round % 8 != 0) {
          ASSERT_OK(round % 2 ? tp_task_wait(task) : tp_queue_wait_all(queue()));
        }
        tp_task_release(task);
        ASSERT_EQ(counters[t], round);
      }
    }));
  }
  gate.OpenSoon().wait();
  threads.clear();
  ASSERT_OK(tp_queue_wait_all(queue()));
  EXPECT_EQ(counters[kThreads], kThreads * rounds);
}

TEST_P(QueueTasks, AnEmptyTaskOnlyJoinsOthers) {
  Gate gate;
  tp_task_t join = session_.Add(I32(nullptr), I32(nullptr), 0, 0, 3, {gate.task()});
  EXPECT_FALSE(tp_task_test(join));
  gate.Open();
  ASSERT_OK(tp_task_wait(join));
}

TEST_P(QueueTasks, DestroyWaitsAndHandlesOutliveTheQueue) {
  const Array c(TP_I32, 1);
  tp_queue_t own = NewQueue(native() ? TP_DEVICE_NATIVE : TP_DEVICE_OPENCL_CPU, 1);
  tp_buffer_t buffer = nullptr;
  ASSERT_OK(tp_buffer_create(own, TP_I32, c.data(), 1, 0, &buffer));
  const std::vector<tp_step> steps = AddSteps(I32(buffer), I32(buffer), 1);
  Gate gate;
  ASSERT_OK(Post(own, 1, 1, steps, {gate.task()}));
  tp_task_t task = nullptr;
  ASSERT_OK(tp_queue_gemm(own, 1, 1, steps.data(), steps.size(), 0, nullptr, 0, &task));
  const std::future<void> opener = gate.OpenSoon();
  tp_queue_destroy(own);
  EXPECT_EQ(c[0], 2);
  ASSERT_OK(tp_task_wait(task));
  EXPECT_TRUE(Refused(tp_buffer_invalidate(buffer), xnn_status_invalid_state, {"destroyed"}));
  tp_buffer_release(buffer);
  tp_task_release(task);
}

// Each queue's workers release tasks of the other, while two threads submit to both.
TEST(QueueLimits, QueuesMayWaitForEachOther) {
  const size_t rounds = 20 + Trials(2000);
  tp_queue_t queues[] = {NewQueue(TP_DEVICE_NATIVE, 2, 8), NewQueue(TP_DEVICE_NATIVE, 2, 8)};
  const Array counters(TP_I32, 2);
  {
    Session first(queues[0]), second(queues[1]);
    first.Register(counters);
    second.Register(counters);
    const auto count = [&](size_t thread) {
      const tp_matrix counter = I32(counters.as<int32_t>() + thread);
      const std::vector<tp_step> steps = AddSteps(counter, counter, 1);
      tp_task_t previous = nullptr;
      for (size_t round = 0; round < rounds; round++) {
        tp_task_t task = nullptr;
        ASSERT_OK(tp_queue_gemm(queues[(round + thread) % 2], 1, 1, steps.data(), steps.size(), 0,
                                &previous, round == 0 ? 0 : 1, &task));
        tp_task_release(previous);
        previous = task;
      }
      tp_task_release(previous);
    };
    const std::future<void> other = std::async(std::launch::async, count, 1);
    count(0);
  }
  for (tp_queue_t queue : queues) tp_queue_destroy(queue);
  EXPECT_TRUE(counters.SameBits(Array(TP_I32, 2).Fill(static_cast<double>(rounds))));
}

TEST(QueueLimits, SubmissionWaitsAtTheLimit) {
  tp_queue_t queue = NewQueue(TP_DEVICE_NATIVE, 2, 3);
  {
    Session session(queue);
    const tp_matrix c = I32(session.Register(TP_I32, nullptr, 1));
    Gate gate;
    tp_task_t first = session.Add(c, c, 1, 1, 1, {gate.task()});
    session.Add(c, c, 1);
    session.Add(c, c, 1);
    const std::future<void> opener = gate.OpenSoon();
    session.Add(c, c, 1);
    EXPECT_TRUE(tp_task_test(first));
  }
  tp_queue_destroy(queue);
}

TEST(QueueLimits, ManySubmissionsKeepMemoryFlat) {
  const size_t tasks = Trials(100000), places = 1000;
  const Array c(TP_I32, places), b = Array(TP_I32, 4096).Fill(1);
  Session session(SharedQueue("native"));
  session.Register(c);
  session.Register(b, TP_BUFFER_RESIDENT);
  const auto heap = [] { return mallinfo2().uordblks + CountAllocations().live_bytes; };
  const size_t before = heap();
  for (size_t i = 0; i < tasks; i++) {
    // Each task takes another view of the weights, which must not pile up either.
    const tp_matrix sum = I32(c.as<int32_t>() + i % places);
    const tp_matrix one = I32(b.as<int32_t>() + i % b.size());
    ASSERT_OK(Post(session.queue(), 1, 1, {tp_start(sum), tp_product(one, one, 1), tp_store(sum)}));
    if (i % 1000 == 0) {
      ASSERT_LT(heap(), before + (8 << 20));
    }
  }
  ASSERT_OK(tp_queue_wait_all(session.queue()));
  EXPECT_TRUE(c.SameBits(Array(TP_I32, places).Fill(static_cast<double>(tasks) / places)));
  EXPECT_LE(session.Totals().weights_packed, 20U);
}

}  // namespace
}  // namespace tilepack_test
