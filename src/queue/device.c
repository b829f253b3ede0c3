// Listing devices and choosing among them.
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/queue/internal.h"
#include "src/queue/opencl.h"

static const double TYPICAL_GIGAHERTZ = 3;

static struct tp_device native_device(void) {
  cpu_set_t processors;
  const int count =
      sched_getaffinity(0, sizeof(processors), &processors) == 0 ? CPU_COUNT(&processors) : 1;
  const char* set = tp_instruction_set() != NULL ? tp_instruction_set() : "uninitialized";
  double lanes = strncmp(set, "avx", 3) == 0 ? 8 : 4;
  lanes *= strncmp(set, "avx512", 6) == 0 ? 2 : 1;
  struct tp_device device = {.device_class = TP_DEVICE_NATIVE,
                             .compute_units = (size_t)count,
                             .estimated_gops = count * lanes * 2 * TYPICAL_GIGAHERTZ};
  (void)snprintf(device.name, sizeof(device.name), "Tilepack CPU kernels (%s)", set);
  return device;
}

// OpenCL does not say how many f32 lanes a GPU's compute unit has.
static double lanes_per_unit(cl_device_id id) {
  switch (tp_q_device_number(id, CL_DEVICE_VENDOR_ID)) {
    case 0x10DE:  // NVIDIA
      return 128;
    case 0x1002:  // AMD
      return 64;
    case 0x8086:  // Intel
      return 8;
    default:
      return 16;
  }
}

static struct tp_device opencl_device(cl_device_id id, const struct tp_device* native) {
  struct tp_device device = {.device_class = TP_DEVICE_OPENCL_ACCELERATOR,
                             .compute_units = tp_q_device_number(id, CL_DEVICE_MAX_COMPUTE_UNITS),
                             .opencl_id = id};
  char name[1024] = "OpenCL device";
  clGetDeviceInfo(id, CL_DEVICE_NAME, sizeof(name), name, NULL);
  (void)snprintf(device.name, sizeof(device.name), "%.*s", (int)sizeof(device.name) - 1, name);

  const uint64_t type = tp_q_device_number(id, CL_DEVICE_TYPE);
  if (type & CL_DEVICE_TYPE_CPU) {
    device.device_class = TP_DEVICE_OPENCL_CPU;
    device.estimated_gops = native->estimated_gops / 2;  // The same cores, with more copying.
    return device;
  }
  if (type & CL_DEVICE_TYPE_GPU) {
    device.device_class = TP_DEVICE_OPENCL_GPU;
  }
  const double gigahertz = (double)tp_q_device_number(id, CL_DEVICE_MAX_CLOCK_FREQUENCY) / 1000;
  device.estimated_gops = (double)device.compute_units * lanes_per_unit(id) * 2 * gigahertz;
  return device;
}

enum { MAX_PLATFORMS = 16, MAX_DEVICES = 64 };

static size_t list_devices(struct tp_device devices[MAX_DEVICES]) {
  size_t count = 0;
  devices[count++] = native_device();

  // Some drivers set themselves up in the first query, with no lock of their own.
  static pthread_mutex_t discovery = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&discovery);
  cl_platform_id platforms[MAX_PLATFORMS];
  cl_uint platform_count = 0;
  if (clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count) != CL_SUCCESS) {
    platform_count = 0;
  }
  for (cl_uint i = 0; i < platform_count && i < MAX_PLATFORMS; i++) {
    cl_device_id ids[MAX_DEVICES];
    cl_uint id_count = 0;
    if (clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, MAX_DEVICES, ids, &id_count) !=
        CL_SUCCESS) {
      continue;
    }
    for (cl_uint j = 0; j < id_count && j < MAX_DEVICES && count < MAX_DEVICES; j++) {
      if (tp_q_device_number(ids[j], CL_DEVICE_AVAILABLE) &&
          tp_q_device_number(ids[j], CL_DEVICE_COMPILER_AVAILABLE)) {
        devices[count++] = opencl_device(ids[j], &devices[0]);
      }
    }
  }
  pthread_mutex_unlock(&discovery);
  return count;
}

size_t tp_list_devices(struct tp_device* devices, size_t capacity) {
  struct tp_device all[MAX_DEVICES];
  const size_t count = list_devices(all);
  for (size_t i = 0; devices != NULL && i < count && i < capacity; i++) {
    devices[i] = all[i];
  }
  return count;
}

static int faster_first(const void* a, const void* b) {
  const double difference =
      ((const struct tp_device*)b)->estimated_gops - ((const struct tp_device*)a)->estimated_gops;
  return (difference > 0) - (difference < 0);
}

static bool is_wanted(const struct tp_device* device, const struct tp_queue_options* options) {
  if (options->device != NULL) {
    return device->opencl_id == options->device->opencl_id;
  }
  return options->device_class == TP_DEVICE_ANY || options->device_class == device->device_class;
}

enum xnn_status tp_q_open_device(struct tp_queue* queue, const struct tp_queue_options* options) {
  static const char* const class_names[] = {"", "", "CPU", "GPU", "accelerator"};
  if (options->device == NULL && (size_t)options->device_class > TP_DEVICE_OPENCL_ACCELERATOR) {
    return tp_q_refuse(xnn_status_invalid_parameter, "device_class (%d) is unknown",
                       options->device_class);
  }
  // Asking for the native device loads no OpenCL driver.
  struct tp_device devices[MAX_DEVICES] = {native_device()};
  const bool any = options->device == NULL && options->device_class == TP_DEVICE_ANY;
  const size_t count = !any && is_wanted(&devices[0], options) ? 1 : list_devices(devices);
  qsort(devices, count, sizeof(devices[0]), faster_first);

  enum xnn_status status = xnn_status_success;
  for (size_t i = 0; i < count; i++) {
    if (is_wanted(&devices[i], options)) {
      queue->device = devices[i];
      queue->backend = devices[i].opencl_id == NULL ? &tp_q_native_backend : &tp_q_opencl_backend;
      status = queue->backend->open(queue);
      if (status == xnn_status_success) {
        return status;
      }
    }
  }
  if (status != xnn_status_success) {
    return status;
  }
  if (options->device != NULL) {
    return tp_q_refuse(xnn_status_invalid_parameter, "device is not one of tp_list_devices()");
  }
  return tp_q_refuse(xnn_status_unsupported_hardware, "there is no OpenCL %s: %s",
                     class_names[options->device_class],
                     count == 1 ? "no OpenCL platform offers a device"
                                : "the devices present are of other classes");
}
