// Stands between the queue and the ICD loader: the test program defines some of OpenCL's functions
// itself and passes the calls on, to change what a device reports or to make a call fail.
#ifndef TILEPACK_TEST_QUEUE_FAKE_OPENCL_H_
#define TILEPACK_TEST_QUEUE_FAKE_OPENCL_H_

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <variant>

namespace tilepack_test::fake_opencl {

// Runs `hook` once, in the nth call from now to `function`, or to any function here if that is "".
// The call goes on if the hook returns CL_SUCCESS, and otherwise fails with what it returned.
void Intercept(const std::string& function, std::function<cl_int()> hook, int nth = 1);
void Fail(const std::string& function, cl_int code, int nth = 1);
// Whether the hook has yet to run.
bool Pending();

// Every device gives these answers in place of its own. A number for an array is its first item.
using Properties = std::map<cl_device_info, std::variant<uint64_t, std::string>>;
void Pretend(const Properties& properties);

// Every kernel of this name allows at most `max_items` in a group, and takes more local memory than
// it declares. Launching a larger group fails, as on a real device.
void LimitKernel(const std::string& name, size_t max_items, uint64_t extra_local_bytes = 0);

// Programs get this text in place of their source.
void ReplaceSource(const char* source);

// Undoes all of the above.
void Reset();

// Contexts, command queues, programs, kernels, buffers and events that have not been released.
int LiveObjects();
std::string LastBuildOptions();

}  // namespace tilepack_test::fake_opencl

#endif  // TILEPACK_TEST_QUEUE_FAKE_OPENCL_H_
