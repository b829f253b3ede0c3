#include "test/queue/fixture.h"

#include <thread>

namespace tilepack_test {
namespace {

std::map<std::string, tp_queue_t> shared_queues;

class Cleanup : public testing::Environment {
  void TearDown() override {
    for (const auto& [device, queue] : shared_queues) tp_queue_destroy(queue);
    shared_queues.clear();
    EXPECT_EQ(fake_opencl::LiveObjects(), 0);
  }
};

const testing::Environment* const kCleanup = testing::AddGlobalTestEnvironment(new Cleanup);

}  // namespace

tp_queue_t NewQueue(tp_device_class device_class, size_t workers, size_t max_in_flight) {
  const tp_queue_options options = {device_class, nullptr, workers, max_in_flight};
  tp_queue_t queue = nullptr;
  EXPECT_TRUE(Succeeded(tp_queue_create(&options, &queue)));
  return queue;
}

xnn_status TryOpen(const tp_queue_options& options) {
  tp_queue_t queue = nullptr;
  const xnn_status status = tp_queue_create(&options, &queue);
  tp_queue_destroy(queue);
  return status;
}

tp_queue_t SharedQueue(const std::string& device) {
  tp_queue_t& queue = shared_queues[device];
  if (queue != nullptr) return queue;
  const bool small = device == "small_gpu";
  const bool gpu = small || device == "gpu";
  if (gpu) {
    fake_opencl::Pretend({{CL_DEVICE_TYPE, uint64_t{CL_DEVICE_TYPE_GPU}},
                          {CL_DEVICE_MAX_WORK_GROUP_SIZE, small ? 32U : 1024U},
                          {CL_DEVICE_LOCAL_MEM_SIZE, small ? 4096U : 49152U}});
  } else if (device == "narrow_cpu") {
    fake_opencl::Pretend(
        {{CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT, 8U}, {CL_DEVICE_LOCAL_MEM_SIZE, 32768U}});
  }
  queue = NewQueue(device == "native" ? TP_DEVICE_NATIVE
                   : gpu              ? TP_DEVICE_OPENCL_GPU
                                      : TP_DEVICE_OPENCL_CPU,
                   3);
  fake_opencl::Pretend({});
  return queue;
}

Session::Session(tp_queue_t queue) : queue_(queue) { tp_queue_get_info(queue, &start_); }

Session::~Session() {
  tp_queue_wait_all(queue_);
  for (tp_task_t task : tasks_) tp_task_release(task);
  for (tp_buffer_t buffer : buffers_) tp_buffer_release(buffer);
}

tp_queue_info Session::Totals() const {
  tp_queue_info info{};
  tp_queue_get_info(queue_, &info);
  info.bytes_uploaded -= start_.bytes_uploaded;
  info.bytes_downloaded -= start_.bytes_downloaded;
  info.programs_built -= start_.programs_built;
  info.weights_packed -= start_.weights_packed;
  return info;
}

tp_buffer_t Session::Register(const Array& array, uint32_t flags) {
  arrays_.push_back(array);
  return Register(array.type(), array.data(), array.size(), flags);
}

tp_buffer_t Session::Register(tp_type type, const void* data, size_t count, uint32_t flags) {
  EXPECT_TRUE(
      Succeeded(tp_buffer_create(queue_, type, data, count, flags, &buffers_.emplace_back())));
  return buffers_.back();
}

tp_buffer_t Session::Slice(tp_buffer_t buffer, size_t offset, size_t count) {
  EXPECT_TRUE(Succeeded(tp_buffer_slice(buffer, offset, count, &buffers_.emplace_back())));
  return buffers_.back();
}

tp_task_t Session::Submit(size_t m, size_t n, const std::vector<tp_step>& steps,
                          const std::vector<tp_task_t>& after) {
  EXPECT_TRUE(Succeeded(tp_queue_gemm(queue_, m, n, steps.data(), steps.size(), 0, after.data(),
                                      after.size(), &tasks_.emplace_back())));
  return tasks_.back();
}

tp_task_t Session::Submit(const tp_softmax_problem& problem) {
  EXPECT_TRUE(Succeeded(tp_queue_softmax(queue_, &problem, nullptr, 0, &tasks_.emplace_back())));
  return tasks_.back();
}

tp_task_t Session::Add(tp_matrix output, tp_matrix input, int addend, size_t m, size_t n,
                       const std::vector<tp_task_t>& after) {
  return Submit(m, n, AddSteps(output, input, addend), after);
}

std::vector<tp_step> AddSteps(tp_matrix output, tp_matrix input, int addend) {
  static const int32_t kEmpty = 0;  // A matrix without elements needs no buffer.
  return {tp_start(input), tp_product(I32(&kEmpty), I32(&kEmpty), 0),
          tp_apply(TP_ADD, tp_constant(addend)), tp_store(output)};
}

xnn_status Post(tp_queue_t queue, size_t m, size_t n, const std::vector<tp_step>& steps,
                const std::vector<tp_task_t>& after) {
  return tp_queue_gemm(queue, m, n, steps.data(), steps.size(), 0, after.data(), after.size(),
                       nullptr);
}

Gate::Gate() : session_(SharedQueue("gate")) {
  fake_opencl::Intercept("clEnqueueNDRangeKernel", [this] {
    std::future<cl_int> verdict = verdict_.get_future();
    entered_.set_value();
    return verdict.get();
  });
  const std::future<void> entered = entered_.get_future();
  task_ = session_.Add(I32(session_.Register(TP_I32, nullptr, 1)), tp_constant(0), 0);
  // If the task fails on its way, the test should fail and not hang.
  while (entered.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready &&
         !tp_task_test(task_)) {
  }
}

void Gate::Open(cl_int code) {
  if (!opened_) {
    opened_ = true;
    verdict_.set_value(code);
  }
}

std::future<void> Gate::OpenSoon() {
  return std::async(std::launch::async, [this] {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    Open();
  });
}

}  // namespace tilepack_test
