// The queue inside a program that cancels threads, forks, takes signals and runs out of memory.
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <functional>
#include <utility>

#include "test/queue/fixture.h"

namespace tilepack_test {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kSanitized = true;
#elif defined(__has_feature)
constexpr bool kSanitized = __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);
#else
constexpr bool kSanitized = false;
#endif

// These tests fork beside running threads and limit address space, and sanitizers support neither.
class QueueInAChild : public testing::Test {
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "not under a sanitizer";
  }
};

// A thread whose cancellation is pending from its start, so it ends at its first cancellation
// point.
class CancelledThread {
 public:
  explicit CancelledThread(std::function<void()> body) : body_(std::move(body)) {
    const auto run = [](void* self) -> void* {
      pthread_cancel(pthread_self());
      static_cast<CancelledThread*>(self)->body_();
      return nullptr;
    };
    pthread_create(&thread_, nullptr, run, this);
  }

  // Returns whether the body ran to its end.
  bool Join() const {
    void* result = nullptr;
    pthread_join(thread_, &result);
    return result != PTHREAD_CANCELED;
  }

 private:
  std::function<void()> body_;
  pthread_t thread_{};
};

// Runs `body` in a forked child, and returns whether it ended with no failed expectation.
bool PassesInChild(const std::function<void()>& body) {
  (void)std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // Turns a hang into a failure.
    body();
    (void)std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

// Lets the process map only `bytes` more than it has.
void LimitAddressSpace(size_t bytes) {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  rlimit limit{};
  getrlimit(RLIMIT_AS, &limit);
  limit.rlim_cur = std::min<rlim_t>(pages * getpagesize() + bytes, limit.rlim_max);
  ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
}

void ExpectQueueToWork(tp_queue_t queue) {
  Session session(queue);
  const Array c(TP_I32, 1);
  ASSERT_OK(tp_task_wait(session.Add(I32(session.Register(c)), tp_constant(2), 3)));
  EXPECT_EQ(c[0], 5);
}

TEST(QueueCancellation, ACancelledWaiterLeavesEveryQueueWorking) {
  Session session(SharedQueue("native"));
  const tp_matrix c = I32(session.Register(TP_I32, nullptr, 1));
  Gate gate;
  tp_task_t task = session.Add(c, c, 1, 1, 1, {gate.task()});
  EXPECT_FALSE(CancelledThread([&] { tp_queue_wait_all(session.queue()); }).Join());
  EXPECT_FALSE(CancelledThread([&] { tp_task_wait(task); }).Join());
  ExpectQueueToWork(SharedQueue("opencl"));

  gate.Open(CL_OUT_OF_RESOURCES);
  EXPECT_EQ(tp_queue_wait_all(session.queue()), xnn_status_invalid_state);
  ASSERT_OK(tp_queue_wait_all(session.queue()));  // The failure is not kept for the lost waiter.
  ExpectQueueToWork(session.queue());
}

TEST(QueueCancellation, OtherCallsThatWaitFinishBeforeACancellation) {
  const Array c(TP_I32, 1);
  const std::function<xnn_status(tp_queue_t&, tp_buffer_t&)> calls[] = {
      [](tp_queue_t& queue, tp_buffer_t& buffer) {
        return Post(queue, 1, 1, AddSteps(I32(buffer), I32(buffer), 0));
      },
      [](tp_queue_t& /*queue*/, tp_buffer_t& buffer) { return tp_buffer_invalidate(buffer); },
      [&](tp_queue_t& queue, tp_buffer_t& buffer) {
        tp_buffer_release(buffer);
        return tp_buffer_create(queue, TP_I32, c.data(), 1, 0, &buffer);
      },
      [](tp_queue_t& queue, tp_buffer_t& /*buffer*/) {
        tp_queue_destroy(std::exchange(queue, nullptr));
        return xnn_status_success;
      },
  };
  for (const auto& call : calls) {
    tp_queue_t queue = NewQueue(TP_DEVICE_NATIVE, 1, 1);
    tp_buffer_t buffer = nullptr;
    ASSERT_OK(tp_buffer_create(queue, TP_I32, c.data(), 1, 0, &buffer));
    Gate gate;
    ASSERT_OK(Post(queue, 1, 1, AddSteps(I32(buffer), I32(buffer), 1), {gate.task()}));
    const std::future<void> opener = gate.OpenSoon();
    xnn_status status = xnn_status_uninitialized;
    ASSERT_TRUE(CancelledThread([&] { status = call(queue, buffer); }).Join()) << &call - calls;
    EXPECT_EQ(status, xnn_status_success);
    tp_buffer_release(buffer);
    tp_queue_destroy(queue);
  }
  EXPECT_EQ(c[0], std::size(calls));
}

TEST(QueueCancellation, ACancellationInADriverDoesNotStopDiscovery) {
  const std::function<void()> calls[] = {[] { tp_list_devices(nullptr, 0); }, [] { TryOpen({}); }};
  for (const auto& call : calls) {
    fake_opencl::Intercept("clGetPlatformIDs", [] {
      pthread_testcancel();  // As opening a file would.
      return CL_SUCCESS;
    });
    ASSERT_TRUE(CancelledThread(call).Join());
  }
  EXPECT_GT(tp_list_devices(nullptr, 0), 1U);
}

TEST_F(QueueInAChild, AForkedChildRefusesItsParentsQueuesAndMakesItsOwn) {
  Session session(SharedQueue("native"));
  const Array c(TP_I32, 1);
  tp_buffer_t buffer = session.Register(c);
  tp_task_t finished = session.Add(I32(buffer), I32(buffer), 1);
  ASSERT_OK(tp_task_wait(finished));
  Gate gate;
  tp_task_t unfinished = session.Add(I32(buffer), I32(buffer), 1, 1, 1, {gate.task()});

  EXPECT_TRUE(PassesInChild([&] {
    const auto refused = [](xnn_status status) {
      return Refused(status, xnn_status_invalid_state, {"fork"});
    };
    tp_queue_t inherited = session.queue();
    const std::vector<tp_step> steps = AddSteps(I32(buffer), I32(buffer), 1);
    const tp_softmax_problem problem{};
    tp_buffer_t out = nullptr;
    EXPECT_TRUE(Succeeded(tp_task_wait(finished)));
    EXPECT_TRUE(tp_task_test(unfinished));
    EXPECT_TRUE(refused(tp_task_wait(unfinished)));
    EXPECT_TRUE(refused(tp_queue_wait_all(inherited)));
    EXPECT_TRUE(refused(Post(inherited, 1, 1, steps)));
    EXPECT_TRUE(refused(tp_queue_softmax(inherited, &problem, nullptr, 0, nullptr)));
    EXPECT_TRUE(refused(tp_buffer_create(inherited, TP_I32, nullptr, 1, 0, &out)));
    EXPECT_TRUE(refused(tp_buffer_slice(buffer, 0, 1, &out)));
    EXPECT_TRUE(refused(tp_buffer_invalidate(buffer)));

    EXPECT_EQ(tp_list_devices(nullptr, 0), 1U);
    EXPECT_TRUE(Refused(TryOpen({TP_DEVICE_OPENCL_CPU, nullptr, 0, 0}),
                        xnn_status_unsupported_hardware, {"fork"}));
    tp_queue_t own = NewQueue(TP_DEVICE_ANY);
    EXPECT_TRUE(refused(Post(own, 0, 0, steps, {unfinished})));
    ExpectQueueToWork(own);
    tp_queue_destroy(own);

    tp_task_release(unfinished);
    tp_buffer_release(buffer);
    tp_queue_destroy(inherited);
  }));
  gate.Open();
  ASSERT_OK(tp_task_wait(unfinished));
  EXPECT_EQ(c[0], 2);
}

TEST_F(QueueInAChild, WorkersLeaveSignalsToTheProgram) {
  EXPECT_TRUE(PassesInChild([] {
    tp_queue_t queue = NewQueue(TP_DEVICE_NATIVE, 2);
    sigset_t signals, before;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    EXPECT_FALSE(sigismember(&before, SIGUSR1));
    kill(getpid(), SIGUSR1);  // This would end the process if a worker took it.
    ExpectQueueToWork(queue);
    int signal = 0;
    sigwait(&signals, &signal);
    EXPECT_EQ(signal, SIGUSR1);
  }));
}

TEST_F(QueueInAChild, WorkersThatCannotStartAreReported) {
  EXPECT_TRUE(PassesInChild([] {
    LimitAddressSpace(100 << 20);
    EXPECT_TRUE(Refused(TryOpen({TP_DEVICE_NATIVE, nullptr, 1024, 0}), xnn_status_out_of_memory,
                        {"of 1024 workers"}));
    EXPECT_TRUE(Succeeded(TryOpen({TP_DEVICE_NATIVE, nullptr, 2, 0})));
  }));
}

TEST_F(QueueInAChild, ATaskWithoutScratchFailsAndCanBeRetried) {
  EXPECT_TRUE(PassesInChild([] {
    const size_t size = 256;
    const Array ones = Array(TP_F16, size * size).Fill(1), y(TP_F32, size * size);
    Session session(NewQueue(TP_DEVICE_NATIVE, 1));
    ExpectQueueToWork(session.queue());  // Gives the worker its heap, for the error message.
    const tp_matrix x = tp_column_major(TP_F16, session.Register(ones), size);
    const std::vector<tp_step> steps = {tp_product(x, x, size),
                                        tp_store(tp_row_major(TP_F32, session.Register(y), size))};
    xnn_deinitialize();  // Frees idle scratch.
    LimitAddressSpace(0);
    const xnn_status status = tp_task_wait(session.Submit(size, size, steps));
    LimitAddressSpace(size_t{1} << 30);
    EXPECT_TRUE(Refused(status, xnn_status_out_of_memory, {"scratch"}));
    EXPECT_EQ(y[0], 0);
    EXPECT_TRUE(Succeeded(tp_task_wait(session.Submit(size, size, steps))));
    EXPECT_EQ(y[0], size);
  }));
}

}  // namespace
}  // namespace tilepack_test
