// Finding the OpenCL devices that can run the kernels, and estimating their speed.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/queue/opencl/driver.h"
#include "src/queue/opencl/opencl.h"
#include "src/queue/os.h"

enum { MAX_PLATFORMS = 16, MAX_DEVICES_PER_PLATFORM = 64 };

// A version reads "OpenCL 1.2 ..." or "OpenCL C 1.2 ...".
static bool is_1_2_or_later(cl_device_id id, cl_device_info version_property) {
  char* text = tp_cl_device_text(id, version_property);
  bool result = false;
  if (text != NULL) {
    char* end = NULL;
    const long major = strtol(text + strcspn(text, "0123456789"), &end, 10);
    result = major > 1 || (major == 1 && *end == '.' && strtol(end + 1, NULL, 10) >= 2);
  }
  free(text);
  return result;
}

static bool mentions(cl_device_id id, cl_device_info property, const char* word) {
  char* text = tp_cl_device_text(id, property);
  const bool result = text != NULL && strstr(text, word) != NULL;
  free(text);
  return result;
}

// The kernels index with 64-bit integers, which the embedded profile makes optional.
static bool has_64_bit_integers(cl_device_id id) {
  return mentions(id, CL_DEVICE_PROFILE, "FULL_PROFILE") ||
         mentions(id, CL_DEVICE_EXTENSIONS, "cles_khr_int64");
}

static bool can_run_kernels(cl_device_id id) {
  return tp_cl_device_number(id, CL_DEVICE_AVAILABLE) &&
         tp_cl_device_number(id, CL_DEVICE_COMPILER_AVAILABLE) &&
         tp_cl_device_number(id, CL_DEVICE_ENDIAN_LITTLE) &&  // Memory crosses as it is.
         is_1_2_or_later(id, CL_DEVICE_VERSION) &&
         is_1_2_or_later(id, CL_DEVICE_OPENCL_C_VERSION) && has_64_bit_integers(id);
}

// OpenCL does not say how many f32 lanes a GPU's compute unit has.
static double lanes_per_unit(cl_device_id id) {
  switch (tp_cl_device_number(id, CL_DEVICE_VENDOR_ID)) {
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

static struct tp_device describe(cl_device_id id, double native_gops) {
  struct tp_device device = {.device_class = TP_DEVICE_OPENCL_ACCELERATOR,
                             .compute_units = tp_cl_device_number(id, CL_DEVICE_MAX_COMPUTE_UNITS),
                             .opencl_id = id};
  char* name = tp_cl_device_text(id, CL_DEVICE_NAME);
  (void)snprintf(device.name, sizeof(device.name), "%s", name != NULL ? name : "OpenCL device");
  free(name);

  const uint64_t type = tp_cl_device_number(id, CL_DEVICE_TYPE);
  if (type & CL_DEVICE_TYPE_CPU) {
    device.device_class = TP_DEVICE_OPENCL_CPU;
    device.estimated_gops = native_gops / 2;  // The same cores, with more copying.
    return device;
  }
  if (type & CL_DEVICE_TYPE_GPU) {
    device.device_class = TP_DEVICE_OPENCL_GPU;
  }
  const double gigahertz = (double)tp_cl_device_number(id, CL_DEVICE_MAX_CLOCK_FREQUENCY) / 1000;
  device.estimated_gops = (double)device.compute_units * lanes_per_unit(id) * 2 * gigahertz;
  return device;
}

static size_t list_devices(struct tp_device* devices, size_t capacity, double native_gops) {
  cl_platform_id platforms[MAX_PLATFORMS];
  cl_uint platform_count = 0;
  if (clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count) != CL_SUCCESS) {
    return 0;
  }
  size_t count = 0;
  for (cl_uint i = 0; i < platform_count && i < MAX_PLATFORMS; i++) {
    cl_device_id ids[MAX_DEVICES_PER_PLATFORM];
    cl_uint id_count = 0;
    if (clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, MAX_DEVICES_PER_PLATFORM, ids,
                       &id_count) != CL_SUCCESS) {
      continue;
    }
    for (cl_uint j = 0; j < id_count && j < MAX_DEVICES_PER_PLATFORM && count < capacity; j++) {
      if (can_run_kernels(ids[j])) {
        devices[count++] = describe(ids[j], native_gops);
      }
    }
  }
  return count;
}

// The generation of the process that first called a driver, or 0 if none has.
static atomic_uint drivers_generation;

bool tp_q_opencl_is_inherited(void) {
  const unsigned generation = drivers_generation;
  return generation != 0 && generation != tp_q_process_generation();
}

size_t tp_q_list_opencl_devices(struct tp_device* devices, size_t capacity, double native_gops) {
  if (tp_q_opencl_is_inherited()) {
    return 0;
  }
  drivers_generation = tp_q_process_generation();

  // Some drivers set themselves up in their first query, with no lock of their own. This lock
  // cannot be left held: callers defer cancellation, and a forked child has returned above.
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock);
  const size_t count = list_devices(devices, capacity, native_gops);
  pthread_mutex_unlock(&lock);
  return count;
}
