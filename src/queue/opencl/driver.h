// OpenCL's API, with helpers for its queries and error codes.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "src/queue/task.h"

// Any numeric property of a device, or 0 if the device does not answer.
uint64_t tp_cl_device_number(cl_device_id device, cl_device_info property);

// Any text property of a device, for the caller to free. NULL if it cannot be had.
char* tp_cl_device_text(cl_device_id device, cl_device_info property);

// Returns whether `code` is CL_SUCCESS, and otherwise fails the task with `action` in the message.
bool tp_cl_succeeded(struct tp_task* task, const char* action, cl_int code);
