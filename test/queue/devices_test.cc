// OpenCL devices with unusual versions and limits, through the fake driver.
#include "test/queue/fixture.h"
#include "test/softmax_reference.h"

namespace tilepack_test {
namespace {

class QueueDevices : public testing::Test {
 protected:
  void TearDown() override {
    tp_queue_destroy(queue_);
    fake_opencl::Reset();
  }

  // A GPU that allows 256 items in a group and has 32 KiB of local memory, as a Mali does.
  tp_queue_t OpenGpu(fake_opencl::Properties properties = {}) {
    properties.insert({{CL_DEVICE_TYPE, uint64_t{CL_DEVICE_TYPE_GPU}},
                       {CL_DEVICE_MAX_WORK_GROUP_SIZE, 256U},
                       {CL_DEVICE_LOCAL_MEM_SIZE, 32768U}});
    fake_opencl::Pretend(properties);
    queue_ = NewQueue(TP_DEVICE_OPENCL_GPU);
    return queue_;
  }

 private:
  tp_queue_t queue_ = nullptr;
};

// The product crosses a block in each dimension, so the host and the kernel must agree on blocks.
void ExpectRightProduct(Session& session) {
  const size_t m = 130, n = 131, k = 17;
  Random random(1);
  const Array x = Array(TP_I32, m * k).FillIntegers(random, -9, 9);
  const Array w = Array(TP_I32, k * n).FillIntegers(random, -9, 9), y(TP_I32, m * n);
  ASSERT_OK(tp_task_wait(
      session.Submit(m, n,
                     {tp_product(I32(session.Register(x), k), I32(session.Register(w), n), k),
                      tp_store(I32(session.Register(y), n))})));
  for (size_t i = 0; i < m * n; i++) {
    double sum = 0;
    for (size_t p = 0; p < k; p++) sum += x[i / n * k + p] * w[p * n + i % n];
    ASSERT_EQ(y[i], sum) << i;
  }
}

bool WasBuiltWith(const char* macros) {
  return fake_opencl::LastBuildOptions().find(macros) != std::string::npos;
}

TEST_F(QueueDevices, ThoseThatCannotRunTheKernelsAreNotOffered) {
  const fake_opencl::Properties unusable[] = {
      {{CL_DEVICE_VERSION, "OpenCL 1.1 Mesa 20.3"}},
      {{CL_DEVICE_VERSION, "OpenCL 1.0 "}},
      {{CL_DEVICE_VERSION, ""}},
      {{CL_DEVICE_OPENCL_C_VERSION, "OpenCL C 1.1 "}},
      {{CL_DEVICE_PROFILE, "EMBEDDED_PROFILE"}, {CL_DEVICE_EXTENSIONS, "cl_khr_fp16"}},
      {{CL_DEVICE_ENDIAN_LITTLE, 0U}},
      {{CL_DEVICE_COMPILER_AVAILABLE, 0U}},
      {{CL_DEVICE_AVAILABLE, 0U}},
  };
  for (const fake_opencl::Properties& properties : unusable) {
    fake_opencl::Pretend(properties);
    EXPECT_EQ(tp_list_devices(nullptr, 0), 1U) << "case " << &properties - unusable;
    EXPECT_TRUE(Refused(TryOpen({TP_DEVICE_OPENCL_CPU, nullptr, 0, 0}),
                        xnn_status_unsupported_hardware, {"1.2"}));
  }
  const fake_opencl::Properties usable[] = {
      {{CL_DEVICE_VERSION, "OpenCL 1.2 "}, {CL_DEVICE_OPENCL_C_VERSION, "OpenCL C 1.2 "}},
      {{CL_DEVICE_VERSION, "OpenCL 2.0 "}, {CL_DEVICE_OPENCL_C_VERSION, "OpenCL C 2.0 "}},
      {{CL_DEVICE_PROFILE, "EMBEDDED_PROFILE"}, {CL_DEVICE_EXTENSIONS, "cles_khr_int64"}},
  };
  for (const fake_opencl::Properties& properties : usable) {
    fake_opencl::Pretend(properties);
    EXPECT_GT(tp_list_devices(nullptr, 0), 1U) << "case " << &properties - usable;
  }
}

TEST_F(QueueDevices, TheTilingShrinksToTheKernelsOwnGroupLimit) {
  fake_opencl::LimitKernel("gemm", 128);
  Session session(OpenGpu());
  ExpectRightProduct(session);
  ExpectRightProduct(session);
  EXPECT_TRUE(WasBuiltWith("-DITEMS_M=16 -DITEMS_N=8 "));
  EXPECT_EQ(session.Totals().programs_built, 2U);
}

TEST_F(QueueDevices, TheTilingShrinksToTheSoftmaxKernelsGroupLimit) {
  fake_opencl::LimitKernel("softmax", 48);
  Session session(OpenGpu());
  SoftmaxCase c(TP_F32, 2, 300);
  Random random(2);
  c.input.FillUniform(random, -8, 8);
  session.Register(c.input);
  session.Register(c.output);
  ASSERT_OK(tp_task_wait(session.Submit(c.problem)));
  EXPECT_TRUE(c.Matches());
  EXPECT_TRUE(WasBuiltWith("-DITEMS_M=8 -DITEMS_N=4 "));
}

TEST_F(QueueDevices, TheTilingShrinksToTheFirstDimensionsLimit) {
  Session session(OpenGpu({{CL_DEVICE_MAX_WORK_ITEM_SIZES, 128U}}));
  ExpectRightProduct(session);
  EXPECT_TRUE(WasBuiltWith("-DITEMS_M=16 -DITEMS_N=8 "));
}

TEST_F(QueueDevices, TheTilingLeavesRoomForLocalMemoryThatTheCompilerAdds) {
  // The first tiling declares 14 KiB. With half its BLOCK_K, it declares 8 KiB.
  fake_opencl::LimitKernel("gemm", SIZE_MAX, 24 << 10);
  Session session(OpenGpu({{CL_DEVICE_MAX_WORK_GROUP_SIZE, 128U}}));
  ExpectRightProduct(session);
  EXPECT_TRUE(WasBuiltWith("-DITEMS_M=16 -DITEMS_N=8 -DBLOCK_K=8 "));
}

TEST_F(QueueDevices, AKernelThatNoTilingFitsFailsOnce) {
  fake_opencl::LimitKernel("gemm", SIZE_MAX, 32768);
  Session session(OpenGpu());
  const tp_matrix c = I32(session.Register(TP_I32, nullptr, 1));
  for (int attempt = 0; attempt < 2; attempt++) {
    EXPECT_TRUE(Refused(tp_task_wait(session.Add(c, c, 1)), xnn_status_unsupported_hardware,
                        {"no tiling", "local memory"}));
  }
  EXPECT_EQ(session.Totals().programs_built, 1U);
}

}  // namespace
}  // namespace tilepack_test
