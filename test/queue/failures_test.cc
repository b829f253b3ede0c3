// Choosing a device, refusals on the call, and failures on the handle.
#include <cstring>

#include "test/queue/fixture.h"

namespace tilepack_test {
namespace {

constexpr xnn_status kInvalid = xnn_status_invalid_parameter;
constexpr cl_int kNoPlatform = -1001;  // CL_PLATFORM_NOT_FOUND_KHR

class QueueFailures : public testing::Test {
  void TearDown() override { fake_opencl::Reset(); }
};

tp_device Opened(const tp_queue_options* options) {
  tp_queue_t queue = nullptr;
  tp_queue_info info{};
  EXPECT_TRUE(Succeeded(tp_queue_create(options, &queue)));
  tp_queue_get_info(queue, &info);
  tp_queue_destroy(queue);
  return info.device;
}

TEST(FreshProcessDeathTest, QueueNeedsInitialization) {
  EXPECT_EXIT(std::_Exit(TryOpen({})), testing::ExitedWithCode(xnn_status_uninitialized), "");
}

TEST_F(QueueFailures, EveryListedDeviceOpens) {
  std::vector<tp_device> devices(tp_list_devices(nullptr, 0));
  ASSERT_GE(devices.size(), 2U) << "the tests need an OpenCL CPU device, such as PoCL";
  ASSERT_EQ(tp_list_devices(devices.data(), 1), devices.size());
  EXPECT_EQ(devices[0].device_class, TP_DEVICE_NATIVE);
  EXPECT_EQ(devices[1].opencl_id, nullptr);
  tp_list_devices(devices.data(), devices.size());
  for (const tp_device& device : devices) {
    const tp_queue_options options = {TP_DEVICE_ANY, &device, 1, 0};
    EXPECT_STREQ(Opened(&options).name, device.name);
  }
  devices[1].opencl_id = &devices;
  EXPECT_TRUE(Refused(TryOpen({TP_DEVICE_ANY, &devices[1], 0, 0}), kInvalid, {"device"}));
  EXPECT_TRUE(Refused(TryOpen({static_cast<tp_device_class>(7), nullptr, 0, 0}), kInvalid, {"7"}));
  EXPECT_TRUE(Refused(TryOpen({TP_DEVICE_NATIVE, nullptr, 9999, 0}), kInvalid, {"workers (9999)"}));
}

TEST_F(QueueFailures, AnyPicksTheFastestDeviceThatWorks) {
  const auto pose = [](cl_device_type type, uint64_t units) {
    fake_opencl::Pretend({{CL_DEVICE_TYPE, type},
                          {CL_DEVICE_MAX_COMPUTE_UNITS, units},
                          {CL_DEVICE_VENDOR_ID, 0x8086U},
                          {CL_DEVICE_MAX_CLOCK_FREQUENCY, 1000U}});
  };
  pose(CL_DEVICE_TYPE_CPU, 100000);
  EXPECT_EQ(Opened(nullptr).device_class, TP_DEVICE_NATIVE);
  EXPECT_TRUE(Refused(TryOpen({TP_DEVICE_OPENCL_GPU, nullptr, 0, 0}),
                      xnn_status_unsupported_hardware, {"no OpenCL GPU"}));
  pose(CL_DEVICE_TYPE_GPU, 1);
  EXPECT_EQ(Opened(nullptr).device_class, TP_DEVICE_NATIVE);
  pose(CL_DEVICE_TYPE_GPU, 100000);
  EXPECT_EQ(Opened(nullptr).device_class, TP_DEVICE_OPENCL_GPU);
  pose(CL_DEVICE_TYPE_ACCELERATOR, 100000);
  EXPECT_EQ(Opened(nullptr).device_class, TP_DEVICE_OPENCL_ACCELERATOR);
  for (const char* call : {"clCreateContext", "clCreateCommandQueue", "clCreateBuffer"}) {
    fake_opencl::Fail(call, CL_OUT_OF_RESOURCES);
    ASSERT_OK(TryOpen({}));
    EXPECT_FALSE(fake_opencl::Pending());
  }
}

TEST_F(QueueFailures, NoPlatform) {
  fake_opencl::Fail("clGetPlatformIDs", kNoPlatform);
  EXPECT_EQ(tp_list_devices(nullptr, 0), 1U);
  fake_opencl::Fail("clGetPlatformIDs", kNoPlatform);
  EXPECT_EQ(Opened(nullptr).device_class, TP_DEVICE_NATIVE);
  fake_opencl::Fail("clGetPlatformIDs", kNoPlatform);
  EXPECT_TRUE(Refused(TryOpen({TP_DEVICE_OPENCL_CPU, nullptr, 0, 0}),
                      xnn_status_unsupported_hardware, {"no OpenCL platform"}));

  fake_opencl::Fail("clGetPlatformIDs", kNoPlatform);
  ASSERT_OK(TryOpen({TP_DEVICE_NATIVE, nullptr, 0, 0}));
  EXPECT_TRUE(fake_opencl::Pending()) << "the native device needs no driver";
}

TEST_F(QueueFailures, AFailedBuildGivesItsLog) {
  const std::string source = "#error " + std::string(2000, 'x') + " end_of_the_log\n";
  tp_queue_t queue = NewQueue(TP_DEVICE_OPENCL_CPU);
  {
    Session session(queue);
    const Array c(TP_I32, 1);
    const tp_matrix output = I32(session.Register(c));
    for (const char* call : {"clCreateProgramWithSource", "clBuildProgram", "clCreateKernel",
                             "clGetKernelWorkGroupInfo"}) {
      fake_opencl::Fail(call, CL_OUT_OF_HOST_MEMORY);  // The next task tries again.
      EXPECT_TRUE(Refused(tp_task_wait(session.Add(output, output, 1)), xnn_status_out_of_memory,
                          {"building", "host is out of memory"}));
    }
    fake_opencl::ReplaceSource(source.c_str());
    for (int attempt = 0; attempt < 2; attempt++) {
      tp_task_t task = session.Add(output, output, 1);
      EXPECT_TRUE(
          Refused(tp_task_wait(task), xnn_status_unsupported_hardware, {"failed to build"}));
      EXPECT_NE(std::strstr(tp_task_error(task), "end_of_the_log"), nullptr);
    }
    EXPECT_EQ(session.Totals().programs_built, 5U);
    EXPECT_EQ(c[0], 0);
  }
  tp_queue_destroy(queue);
}

TEST_F(QueueFailures, ABufferLargerThanTheDeviceAllows) {
  Session session(SharedQueue("opencl"));
  cl_ulong largest = 0;
  clGetDeviceInfo(static_cast<cl_device_id>(session.Totals().device.opencl_id),
                  CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof(largest), &largest, nullptr);
  const Array c(TP_I32, 1);
  const tp_matrix huge = I32(session.Register(Array(TP_I32, largest / 4 + 1), TP_BUFFER_RESIDENT));
  tp_task_t task = session.Add(huge, huge, 1);
  session.Add(I32(session.Register(c)), tp_constant(0), 1);
  EXPECT_TRUE(Refused(tp_queue_wait_all(session.queue()), xnn_status_out_of_memory,
                      {"allocating", "device is out of memory"}));
  EXPECT_EQ(tp_task_wait(task), xnn_status_out_of_memory);
  EXPECT_EQ(c[0], 1);
  ASSERT_OK(tp_queue_wait_all(session.queue()));
}

// Whichever call or command fails, the task says so, its neighbour is intact, and a retry works.
TEST_F(QueueFailures, EveryOpenClCallMayFail) {
  for (int nth = 1;; nth++) {
    Session session(SharedQueue("opencl"));
    const Array a = Array(TP_I32, 6).Fill(2), b = Array(TP_I32, 4).Fill(3), c(TP_I32, 6);
    tp_buffer_t sums = session.Register(c, TP_BUFFER_RESIDENT);
    ASSERT_OK(
        tp_task_wait(session.Add(I32(session.Slice(sums, 2, 4), 3), tp_constant(0), 9, 2, 1)));
    const std::vector<tp_step> steps = {
        tp_start(I32(sums, 3)),
        tp_product(I32(session.Register(a), 3), I32(session.Register(b, TP_BUFFER_RESIDENT), 2), 2),
        tp_apply(TP_ADD, I32(session.Register(TP_I32, nullptr, 4), 2)), tp_store(I32(sums, 3))};
    fake_opencl::Fail("", CL_MEM_OBJECT_ALLOCATION_FAILURE, nth);
    const xnn_status status = tp_task_wait(session.Submit(2, 2, steps));
    if (fake_opencl::Pending()) {
      ASSERT_OK(status);
      EXPECT_GT(nth, 20);
      break;
    }
    ASSERT_TRUE(Refused(status, xnn_status_out_of_memory, {"device is out of memory"})) << nth;
    for (const size_t i : {0, 1, 3, 4}) c.Set(i, 1);  // A failed task's own output is unspecified.
    ASSERT_OK(tp_buffer_invalidate(sums));
    ASSERT_OK(tp_task_wait(session.Submit(2, 2, steps)));
    ASSERT_TRUE(c.SameBits(Array::Of(TP_I32, {13, 13, 9, 13, 13, 9}))) << nth;
  }
}

TEST_F(QueueFailures, AFailedDownloadLeavesTheCallersMemoryInCharge) {
  Session session(SharedQueue("opencl"));
  const Array c(TP_I32, 1);
  const tp_matrix sum = I32(session.Register(c, TP_BUFFER_RESIDENT));
  fake_opencl::Fail("clEnqueueReadBuffer", CL_INVALID_OPERATION);
  EXPECT_TRUE(Refused(tp_task_wait(session.Add(sum, sum, 1)), xnn_status_unsupported_hardware,
                      {"downloading", "-59"}));
  ASSERT_OK(tp_task_wait(session.Add(sum, sum, 1)));
  EXPECT_EQ(c[0], 1);
}

TEST_F(QueueFailures, AFailureSpreadsToTasksThatNeedItsResult) {
  for (const char* device : {"native", "opencl"}) {
    Session session(SharedQueue(device));
    const Array c(TP_I32, 8);
    session.Register(c);
    const auto at = [&](size_t i) { return I32(c.as<int32_t>() + i); };
    const auto failed = [](tp_task_t task) {
      return Refused(tp_task_wait(task), xnn_status_invalid_state,
                     {"a task it depends on failed: running the kernel"});
    };
    Gate gate;
    tp_task_t first = session.Add(at(0), at(7), 1, 1, 1, {gate.task()});
    tp_task_t reader = session.Add(at(1), at(0), 1);
    tp_task_t overwriter = session.Add(at(7), tp_constant(0), 7);  // Only has to come later.
    gate.Open(CL_OUT_OF_RESOURCES);
    ASSERT_OK(tp_task_wait(overwriter));
    ASSERT_TRUE(tp_task_test(first));

    EXPECT_TRUE(failed(session.Add(at(2), at(0), 1)));  // Submitted after the failure.
    EXPECT_TRUE(failed(session.Add(at(3), at(7), 1, 1, 1, {overwriter, first})));
    EXPECT_TRUE(failed(first));
    ASSERT_OK(tp_task_wait(session.Add(at(4), at(0), 4)));  // The caller knows about `first` now,
    EXPECT_TRUE(failed(session.Add(at(5), at(1), 1)));      // but not about `reader`.
    EXPECT_EQ(tp_queue_wait_all(session.queue()), xnn_status_invalid_state);
    ASSERT_OK(tp_task_wait(session.Add(at(6), at(1), 6)));
    EXPECT_TRUE(failed(reader));
    EXPECT_TRUE(c.SameBits(Array::Of(TP_I32, {0, 0, 0, 0, 4, 0, 6, 7})));
  }
}

TEST_F(QueueFailures, BadBuffersAreRefused) {
  Session session(SharedQueue("native"));
  tp_queue_t queue = session.queue();
  const Array c(TP_I32, 10);
  tp_buffer_t whole = session.Register(c), out = nullptr;
  const auto create = [&](tp_type type, const void* data, size_t count, uint32_t flags = 0) {
    return tp_buffer_create(queue, type, data, count, flags, &out);
  };
  EXPECT_TRUE(Refused(create(TP_U8, c.as<char>() + 39, 1), kInvalid, {"overlaps"}));
  EXPECT_TRUE(Refused(create(TP_F32, c.as<char>() + 1, 1), kInvalid, {"aligned"}));
  EXPECT_TRUE(Refused(create(TP_CONSTANT, nullptr, 1), kInvalid, {"type"}));
  EXPECT_TRUE(Refused(create(TP_F32, nullptr, 0), kInvalid, {"count (0)"}));
  EXPECT_TRUE(Refused(create(TP_F32, nullptr, SIZE_MAX / 4 + 2), kInvalid, {"count"}));
  EXPECT_TRUE(Refused(create(TP_F32, nullptr, 1, 2), kInvalid, {"flags"}));
  EXPECT_TRUE(Refused(tp_buffer_slice(whole, 11, 0, &out), kInvalid, {"outside"}));
  EXPECT_TRUE(Refused(tp_buffer_slice(whole, 2, SIZE_MAX, &out), kInvalid, {"outside"}));
  EXPECT_TRUE(Refused(tp_buffer_slice(session.Slice(whole, 1, 4), 1, 4, &out), kInvalid, {"of 4"}));
  EXPECT_EQ(out, nullptr);

  tp_task_t none = nullptr;
  const tp_softmax_problem problem{};
  for (const xnn_status status :
       {tp_queue_create(nullptr, nullptr), tp_queue_get_info(queue, nullptr),
        tp_queue_wait_all(nullptr), tp_buffer_create(nullptr, TP_F32, nullptr, 1, 0, &out),
        tp_buffer_slice(nullptr, 0, 0, &out), tp_buffer_invalidate(nullptr), tp_task_wait(nullptr),
        tp_queue_gemm(queue, 1, 1, nullptr, 2, 0, nullptr, 0, nullptr),
        tp_queue_softmax(nullptr, &problem, nullptr, 0, nullptr),
        tp_queue_softmax(queue, &problem, &none, 1, nullptr)}) {
    EXPECT_EQ(status, kInvalid);
  }
  EXPECT_STREQ(tp_last_error(), "after[0] is NULL");
}

TEST_F(QueueFailures, BadTasksAreRefusedAtSubmit) {
  for (const char* device : {"native", "opencl"}) {
    Session session(SharedQueue(device));
    tp_queue_t queue = session.queue();
    const Array c(TP_I32, 10), f(TP_F32, 4), stranger(TP_I32, 1);
    tp_buffer_t whole = session.Register(c), floats = session.Register(f);
    const auto fill = [&](tp_matrix output, size_t m, size_t n) {
      return Post(queue, m, n, AddSteps(output, tp_constant(0), 1));
    };
    EXPECT_TRUE(Refused(fill(I32(whole, 6), 2, 5), kInvalid, {"step 3: x", "outside", "10"}));
    EXPECT_TRUE(
        Refused(fill(I32(session.Slice(whole, 1, 4)), 1, 5), kInvalid, {"outside", "of 4"}));
    EXPECT_TRUE(Refused(fill(I32(c.as<int32_t>() + 9), 1, 2), kInvalid, {"outside"}));
    EXPECT_TRUE(Refused(fill(I32(whole, SIZE_MAX / 2 + 1), 3, 1), kInvalid, {"outside"}));
    EXPECT_TRUE(Refused(fill(I32(stranger.data()), 1, 1), kInvalid, {"neither a buffer"}));
    EXPECT_TRUE(Refused(fill(I32(c.as<char>() + 2), 1, 1), kInvalid, {"neither a buffer"}));
    EXPECT_TRUE(Refused(fill(I32(floats), 1, 1), kInvalid, {"i32", "holds f32"}));
    EXPECT_TRUE(Refused(fill(I32(whole, 0), 2, 2), kInvalid, {"step 3"}));  // By tp_gemm_check.
    std::vector<tp_step> unknown = AddSteps(I32(whole), tp_constant(0), 1);
    unknown[2].kind = static_cast<tp_step_kind>(0);
    EXPECT_TRUE(Refused(Post(queue, 1, 1, unknown), kInvalid, {"step 2"}));
    EXPECT_TRUE(Refused(Post(queue, 1, 1, std::vector<tp_step>(33)), kInvalid, {"step_count"}));

    tp_softmax_problem problem = {2, 2, TP_F32, floats, 2, floats, 3, 0, {}, 0, 0};
    EXPECT_TRUE(Refused(tp_queue_softmax(queue, &problem, nullptr, 0, nullptr), kInvalid,
                        {"output", "outside"}));
    problem.output_stride = 1;
    EXPECT_TRUE(
        Refused(tp_queue_softmax(queue, &problem, nullptr, 0, nullptr), kInvalid, {"stride"}));

    Owned<tp_weights> weights;
    ASSERT_OK(tp_pack_weights(1, 1, I32(stranger.data()), TP_I32, 0, weights.out()));
    EXPECT_TRUE(Refused(
        Post(queue, 1, 1, {tp_packed_product(I32(whole), weights.get()), tp_store(I32(whole))}),
        xnn_status_unsupported_parameter, {"resident"}));
    ASSERT_OK(tp_queue_wait_all(queue));
    EXPECT_TRUE(c.SameBits(Array(TP_I32, 10)));
  }
}

TEST_F(QueueFailures, OverlappingOperandsAreRefusedAndInterleavedOnesAreNot) {
  for (const char* device : {"native", "opencl"}) {
    Session session(SharedQueue(device));
    const Array f = Array::Of(TP_F32, {1, 0, 2, 0, 3, 0, 4, 0});
    tp_buffer_t device_only = session.Register(TP_F32, nullptr, 8);
    for (tp_buffer_t buffer : {session.Register(f), device_only}) {
      const auto from = [&](size_t offset) {
        return tp_row_major(TP_F32, session.Slice(buffer, offset, 8 - offset), 2);
      };
      const auto refused = [&](const std::vector<tp_step>& steps) {
        return Refused(Post(session.queue(), 2, 2, steps), kInvalid, {"overlaps"});
      };
      EXPECT_TRUE(refused({tp_product(from(0), from(0), 2), tp_store(from(3))}));
      EXPECT_TRUE(refused({tp_start(from(3)), tp_product(from(0), from(0), 1), tp_store(from(4))}));
      const tp_softmax_problem shifted = {2, 2, TP_F32, buffer, 2, session.Slice(buffer, 1, 4),
                                          2, 0, {},     0,      0};
      EXPECT_TRUE(Refused(tp_queue_softmax(session.queue(), &shifted, nullptr, 0, nullptr),
                          kInvalid, {"overlaps"}));
    }
    const tp_matrix even = tp_strided(TP_F32, f.data(), 4, 2);
    const tp_matrix odd = tp_strided(TP_F32, f.as<float>() + 1, 4, 2);
    ASSERT_OK(tp_task_wait(session.Submit(2, 2, {tp_product(even, even, 2), tp_store(odd)})));
    EXPECT_TRUE(f.SameBits(Array::Of(TP_F32, {1, 7, 2, 10, 3, 15, 4, 22})));
  }
}

TEST_F(QueueFailures, OpenClRefusesWhatItLacks) {
  Session session(SharedQueue("opencl"));
  const auto scalar = [&](tp_type type) {
    return tp_row_major(type, session.Register(type, nullptr, 1), 1);
  };
  const auto refused = [&](const std::vector<tp_step>& steps, const char* word) {
    return Refused(Post(session.queue(), 1, 1, steps), xnn_status_unsupported_parameter, {word});
  };
  EXPECT_TRUE(
      refused({tp_product(scalar(TP_F64), scalar(TP_F64), 1), tp_store(scalar(TP_F64))}, "f64"));
  std::vector<tp_step> steps = {tp_product(scalar(TP_I8), scalar(TP_I8), 1),
                                tp_requantize(tp_constant(0.5), TP_TIES_UP),
                                tp_store(scalar(TP_I8))};
  EXPECT_TRUE(refused(steps, "step 1: OpenCL devices lack TP_REQUANTIZE"));
  steps.erase(steps.begin() + 1);
  for (int i = 0; i < 5; i++) steps.insert(steps.begin() + 1, tp_apply(TP_ADD, scalar(TP_I32)));
  ASSERT_OK(tp_task_wait(session.Submit(1, 1, steps)));
  steps.insert(steps.begin() + 1, tp_apply(TP_ADD, scalar(TP_I32)));
  EXPECT_TRUE(refused(steps, "9 buffers"));
}

TEST_F(QueueFailures, WithoutMemoryToPackWeightsAreUsedAsTheyAre) {
  Session session(SharedQueue("native"));
  const Array x = Array::Of(TP_I32, {3}), c(TP_I32, 1);
  const tp_matrix factor = I32(session.Register(x, TP_BUFFER_RESIDENT));
  const tp_step store = tp_store(I32(session.Register(c)));
  FailAllocation(1);
  ASSERT_OK(tp_task_wait(session.Submit(1, 1, {tp_product(factor, factor, 1), store})));
  EXPECT_EQ(session.Totals().weights_packed, 0U);
  EXPECT_EQ(c[0], 9);
}

}  // namespace
}  // namespace tilepack_test
