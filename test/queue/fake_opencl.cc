#include "test/queue/fake_opencl.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <utility>

namespace tilepack_test::fake_opencl {
namespace {

std::mutex mutex;
std::string hooked_function;
std::function<cl_int()> the_hook;
int calls_to_go = 0;
Properties pretended;
struct KernelLimits {
  std::string name;
  size_t max_items = SIZE_MAX;
  uint64_t extra_local_bytes = 0;
} kernel_limits;
std::string build_options;
std::atomic<const char*> replacement_source{nullptr};
std::atomic<int> live_objects{0};

cl_int RunHook(const char* function) {
  std::unique_lock<std::mutex> lock(mutex);
  if (calls_to_go == 0 || (!hooked_function.empty() && hooked_function != function) ||
      --calls_to_go != 0) {
    return CL_SUCCESS;
  }
  const std::function<cl_int()> hook = the_hook;
  lock.unlock();
  return hook();
}

template <typename Function>
Function* Real(Function* /*fake*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

template <typename Function, typename... Arguments>
cl_int Call(Function* fake, const char* name, Arguments... arguments) {
  const cl_int code = RunHook(name);
  return code != CL_SUCCESS ? code : Real(fake, name)(arguments...);
}

template <typename Function, typename... Arguments>
cl_int Enqueue(Function* fake, const char* name, Arguments... arguments) {
  const cl_int code = Call(fake, name, arguments...);
  if (code == CL_SUCCESS) live_objects++;  // The queue always asks for an event.
  return code;
}

template <typename Function, typename... Arguments>
auto Create(Function* fake, const char* name, cl_int* code, Arguments... arguments) {
  *code = RunHook(name);
  const auto object = *code == CL_SUCCESS ? Real(fake, name)(arguments..., code) : nullptr;
  if (object != nullptr) live_objects++;
  return object;
}

template <typename Function, typename Object>
cl_int Release(Function* fake, const char* name, Object object) {
  live_objects--;
  return Real(fake, name)(object);
}

KernelLimits LimitsOf(cl_kernel kernel) {
  char name[64] = "";
  clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof(name), name, nullptr);
  const std::lock_guard<std::mutex> lock(mutex);
  return kernel_limits.name == name ? kernel_limits : KernelLimits{};
}

}  // namespace

void Intercept(const std::string& function, std::function<cl_int()> hook, int nth) {
  const std::lock_guard<std::mutex> lock(mutex);
  hooked_function = function;
  the_hook = std::move(hook);
  calls_to_go = nth;
}

void Fail(const std::string& function, cl_int code, int nth) {
  Intercept(function, [code] { return code; }, nth);
}

bool Pending() {
  const std::lock_guard<std::mutex> lock(mutex);
  return calls_to_go != 0;
}

void Pretend(const Properties& properties) {
  const std::lock_guard<std::mutex> lock(mutex);
  pretended = properties;
}

void LimitKernel(const std::string& name, size_t max_items, uint64_t extra_local_bytes) {
  const std::lock_guard<std::mutex> lock(mutex);
  kernel_limits = {name, max_items, extra_local_bytes};
}

void ReplaceSource(const char* source) { replacement_source = source; }

void Reset() {
  Intercept("", nullptr, 0);
  Pretend({});
  LimitKernel("", SIZE_MAX);
  ReplaceSource(nullptr);
}

int LiveObjects() { return live_objects; }

std::string LastBuildOptions() {
  const std::lock_guard<std::mutex> lock(mutex);
  return build_options;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#define NAMED(function) function, #function

extern "C" {

cl_int clGetPlatformIDs(cl_uint capacity, cl_platform_id* platforms, cl_uint* count) {
  return Call(NAMED(clGetPlatformIDs), capacity, platforms, count);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info property, size_t capacity, void* value,
                       size_t* size) {
  size_t bytes = 0;
  const cl_int code = Real(NAMED(clGetDeviceInfo))(device, property, capacity, value, &bytes);
  const std::lock_guard<std::mutex> lock(mutex);
  const auto found = pretended.find(property);
  const auto* answer = found != pretended.end() ? &found->second : nullptr;
  if (const std::string* text = std::get_if<std::string>(answer)) {
    bytes = text->size() + 1;
    if (size != nullptr) *size = bytes;
    if (value != nullptr && capacity < bytes) return CL_INVALID_VALUE;
    if (value != nullptr) std::memcpy(value, text->c_str(), bytes);
    return CL_SUCCESS;
  }
  if (const uint64_t* number = std::get_if<uint64_t>(answer)) {
    std::memcpy(value, number, std::min(bytes, sizeof(*number)));
  }
  if (size != nullptr) *size = bytes;
  return code;
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device,
                                cl_kernel_work_group_info property, size_t capacity, void* value,
                                size_t* size) {
  const cl_int code =
      Call(NAMED(clGetKernelWorkGroupInfo), kernel, device, property, capacity, value, size);
  const KernelLimits limits = LimitsOf(kernel);
  if (code == CL_SUCCESS && property == CL_KERNEL_WORK_GROUP_SIZE) {
    *static_cast<size_t*>(value) = std::min(*static_cast<size_t*>(value), limits.max_items);
  } else if (code == CL_SUCCESS && property == CL_KERNEL_LOCAL_MEM_SIZE) {
    *static_cast<cl_ulong*>(value) += limits.extra_local_bytes;
  }
  return code;
}

cl_context clCreateContext(const cl_context_properties* properties, cl_uint count,
                           const cl_device_id* devices,
                           void (*notify)(const char*, const void*, size_t, void*), void* user,
                           cl_int* code) {
  return Create(NAMED(clCreateContext), code, properties, count, devices, notify, user);
}

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device,
                                      cl_command_queue_properties properties, cl_int* code) {
  return Create(NAMED(clCreateCommandQueue), code, context, device, properties);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* host,
                      cl_int* code) {
  return Create(NAMED(clCreateBuffer), code, context, flags, size, host);
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char** sources,
                                     const size_t* lengths, cl_int* code) {
  const char* source = replacement_source;
  return Create(NAMED(clCreateProgramWithSource), code, context, count,
                source != nullptr ? &source : sources, source != nullptr ? nullptr : lengths);
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id* devices,
                      const char* options, void (*notify)(cl_program, void*), void* user) {
  {
    const std::lock_guard<std::mutex> lock(mutex);
    build_options = options;
  }
  return Call(NAMED(clBuildProgram), program, count, devices, options, notify, user);
}

cl_kernel clCreateKernel(cl_program program, const char* name, cl_int* code) {
  return Create(NAMED(clCreateKernel), code, program, name);
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void* value) {
  return Call(NAMED(clSetKernelArg), kernel, index, size, value);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                              const size_t* offset, const size_t* all, const size_t* group,
                              cl_uint waits, const cl_event* list, cl_event* event) {
  if (*group > LimitsOf(kernel).max_items) return CL_INVALID_WORK_GROUP_SIZE;
  return Enqueue(NAMED(clEnqueueNDRangeKernel), queue, kernel, dimensions, offset, all, group,
                 waits, list, event);
}

cl_int clEnqueueFillBuffer(cl_command_queue queue, cl_mem memory, const void* pattern,
                           size_t pattern_size, size_t offset, size_t size, cl_uint waits,
                           const cl_event* list, cl_event* event) {
  return Enqueue(NAMED(clEnqueueFillBuffer), queue, memory, pattern, pattern_size, offset, size,
                 waits, list, event);
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem memory, cl_bool blocking, size_t offset,
                            size_t size, const void* host, cl_uint waits, const cl_event* list,
                            cl_event* event) {
  return Enqueue(NAMED(clEnqueueWriteBuffer), queue, memory, blocking, offset, size, host, waits,
                 list, event);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem memory, cl_bool blocking, size_t offset,
                           size_t size, void* host, cl_uint waits, const cl_event* list,
                           cl_event* event) {
  return Enqueue(NAMED(clEnqueueReadBuffer), queue, memory, blocking, offset, size, host, waits,
                 list, event);
}

cl_int clEnqueueWriteBufferRect(cl_command_queue queue, cl_mem memory, cl_bool blocking,
                                const size_t* origin, const size_t* host_origin,
                                const size_t* extent, size_t row, size_t slice, size_t host_row,
                                size_t host_slice, const void* host, cl_uint waits,
                                const cl_event* list, cl_event* event) {
  return Enqueue(NAMED(clEnqueueWriteBufferRect), queue, memory, blocking, origin, host_origin,
                 extent, row, slice, host_row, host_slice, host, waits, list, event);
}

cl_int clEnqueueReadBufferRect(cl_command_queue queue, cl_mem memory, cl_bool blocking,
                               const size_t* origin, const size_t* host_origin,
                               const size_t* extent, size_t row, size_t slice, size_t host_row,
                               size_t host_slice, void* host, cl_uint waits, const cl_event* list,
                               cl_event* event) {
  return Enqueue(NAMED(clEnqueueReadBufferRect), queue, memory, blocking, origin, host_origin,
                 extent, row, slice, host_row, host_slice, host, waits, list, event);
}

// Failing this stands for a command that was accepted and then failed on the device.
cl_int clGetEventInfo(cl_event event, cl_event_info property, size_t capacity, void* value,
                      size_t* size) {
  const cl_int code = Real(NAMED(clGetEventInfo))(event, property, capacity, value, size);
  const cl_int state = RunHook("clGetEventInfo");
  if (state != CL_SUCCESS) *static_cast<cl_int*>(value) = state;
  return code;
}

cl_int clReleaseContext(cl_context x) { return Release(NAMED(clReleaseContext), x); }
cl_int clReleaseCommandQueue(cl_command_queue x) {
  return Release(NAMED(clReleaseCommandQueue), x);
}
cl_int clReleaseMemObject(cl_mem x) { return Release(NAMED(clReleaseMemObject), x); }
cl_int clReleaseProgram(cl_program x) { return Release(NAMED(clReleaseProgram), x); }
cl_int clReleaseKernel(cl_kernel x) { return Release(NAMED(clReleaseKernel), x); }
cl_int clReleaseEvent(cl_event x) { return Release(NAMED(clReleaseEvent), x); }

// PoCL and its compiler keep memory until exit. LiveObjects() checks the queue's side instead.
const char* __lsan_default_suppressions() { return "leak:libpocl\nleak:libLLVM\nleak:libclang\n"; }

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace tilepack_test::fake_opencl
