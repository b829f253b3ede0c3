#include "src/queue/opencl/driver.h"

#include <stdlib.h>

uint64_t tp_cl_device_number(cl_device_id device, cl_device_info property) {
  union {
    uint32_t narrow;
    uint64_t wide;
  } value = {.wide = 0};
  size_t size = 0;
  if (clGetDeviceInfo(device, property, sizeof(value), &value, &size) != CL_SUCCESS) {
    return 0;
  }
  return size == sizeof(value.narrow) ? value.narrow : value.wide;
}

char* tp_cl_device_text(cl_device_id device, cl_device_info property) {
  size_t size = 0;
  if (clGetDeviceInfo(device, property, 0, NULL, &size) != CL_SUCCESS) {
    return NULL;
  }
  char* text = calloc(size + 1, 1);
  if (text != NULL && clGetDeviceInfo(device, property, size, text, NULL) != CL_SUCCESS) {
    free(text);
    return NULL;
  }
  return text;
}

bool tp_cl_succeeded(struct tp_task* task, const char* action, cl_int code) {
  if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_INVALID_BUFFER_SIZE ||
      code == CL_OUT_OF_RESOURCES || code == CL_OUT_OF_HOST_MEMORY) {
    tp_q_fail(task, xnn_status_out_of_memory, "%s: %s is out of memory (OpenCL error %d)", action,
              code == CL_OUT_OF_HOST_MEMORY ? "the host" : "the device", code);
  } else if (code != CL_SUCCESS) {
    tp_q_fail(task, xnn_status_unsupported_hardware, "%s: OpenCL error %d", action, code);
  }
  return code == CL_SUCCESS;
}
