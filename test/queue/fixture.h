// Queues that the tests share, and a test's own buffers and tasks.
#ifndef TILEPACK_TEST_QUEUE_FIXTURE_H_
#define TILEPACK_TEST_QUEUE_FIXTURE_H_

#include <future>
#include <string>
#include <vector>

#include "test/queue/fake_opencl.h"
#include "test/support/array.h"
#include "test/support/environment.h"
#include "tilepack_queue.h"

namespace tilepack_test {

// "native", "opencl", or the OpenCL device posing as "gpu", "small_gpu" or "narrow_cpu". Each queue
// lasts until the tests end, because building its programs is slow.
tp_queue_t SharedQueue(const std::string& device);

// A new queue for the caller to destroy.
tp_queue_t NewQueue(tp_device_class device_class, size_t workers = 0, size_t max_in_flight = 0);

// Creates a queue and destroys it again.
xnn_status TryOpen(const tp_queue_options& options);

// Owns the buffers and tasks made through it, and waits for the tasks before it lets go.
class Session {
 public:
  explicit Session(tp_queue_t queue);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  tp_queue_t queue() const { return queue_; }
  // The queue's totals since this session began.
  tp_queue_info Totals() const;

  tp_buffer_t Register(const Array& array, uint32_t flags = 0);
  tp_buffer_t Register(tp_type type, const void* data, size_t count, uint32_t flags = 0);
  tp_buffer_t Slice(tp_buffer_t buffer, size_t offset, size_t count);

  tp_task_t Submit(size_t m, size_t n, const std::vector<tp_step>& steps,
                   const std::vector<tp_task_t>& after = {});
  tp_task_t Submit(const tp_softmax_problem& problem);
  // output = input + addend, on m x n i32 matrices.
  tp_task_t Add(tp_matrix output, tp_matrix input, int addend, size_t m = 1, size_t n = 1,
                const std::vector<tp_task_t>& after = {});

 private:
  tp_queue_t queue_;
  tp_queue_info start_{};
  std::vector<Array> arrays_;
  std::vector<tp_buffer_t> buffers_;
  std::vector<tp_task_t> tasks_;
};

inline tp_matrix I32(const void* data, size_t row_stride = 1) {
  return tp_row_major(TP_I32, data, row_stride);
}

// The steps of Session::Add.
std::vector<tp_step> AddSteps(tp_matrix output, tp_matrix input, int addend);

// Submits without keeping a handle.
xnn_status Post(tp_queue_t queue, size_t m, size_t n, const std::vector<tp_step>& steps,
                const std::vector<tp_task_t>& after = {});

// A task on a queue of its own that runs until told to succeed or fail. Tasks that come after it
// are certain to be unfinished.
class Gate {
 public:
  Gate();
  ~Gate() { Open(); }
  tp_task_t task() const { return task_; }
  void Open(cl_int code = CL_SUCCESS);
  // Opens the gate shortly, while the caller is blocked. The result must be kept until then.
  std::future<void> OpenSoon();

 private:
  std::promise<void> entered_;
  std::promise<cl_int> verdict_;
  bool opened_ = false;
  Session session_;
  tp_task_t task_;
};

}  // namespace tilepack_test

#endif  // TILEPACK_TEST_QUEUE_FIXTURE_H_
