// Holds threads at a known point, so that a test can act while they are there.
#ifndef TILEPACK_TEST_SUPPORT_GATE_H_
#define TILEPACK_TEST_SUPPORT_GATE_H_

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>

#include "test/support/checks.h"

namespace tilepack_test {

class Gate {
 public:
  // Runs `work` on that many threads, and `meanwhile` once all of them have stopped in Wait().
  void Hold(size_t threads, const std::function<void()>& work,
            const std::function<void()>& meanwhile) {
    RunConcurrently(threads + 1, [&](size_t thread) {
      if (thread != 0) {
        work();
        return;
      }
      std::unique_lock<std::mutex> lock(mutex_);
      arrival_.wait(lock, [&] { return waiting_ == threads; });
      lock.unlock();
      meanwhile();
      lock.lock();
      open_ = true;
      opening_.notify_all();
    });
  }

  void Wait() {
    std::unique_lock<std::mutex> lock(mutex_);
    waiting_++;
    arrival_.notify_one();
    opening_.wait(lock, [&] { return open_; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrival_, opening_;
  size_t waiting_ = 0;
  bool open_ = false;
};

}  // namespace tilepack_test

#endif  // TILEPACK_TEST_SUPPORT_GATE_H_
