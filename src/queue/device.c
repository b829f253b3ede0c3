#include "src/queue/device.h"

#include <stdlib.h>

#include "src/queue/error.h"
#include "src/queue/native.h"
#include "src/queue/opencl/opencl.h"
#include "src/queue/os.h"

enum { MAX_DEVICES = 64 };

static size_t list_devices(struct tp_device devices[MAX_DEVICES]) {
  devices[0] = tp_q_native_device();
  return 1 + tp_q_list_opencl_devices(devices + 1, MAX_DEVICES - 1, devices[0].estimated_gops);
}

size_t tp_list_devices(struct tp_device* devices, size_t capacity) {
  struct tp_device all[MAX_DEVICES];
  const int cancellation = tp_q_defer_cancellation();
  const size_t count = list_devices(all);
  tp_q_restore_cancellation(cancellation);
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

static enum xnn_status refuse_absent_device(const struct tp_queue_options* options,
                                            size_t opencl_devices) {
  static const char* const class_names[] = {[TP_DEVICE_OPENCL_CPU] = "CPU",
                                            [TP_DEVICE_OPENCL_GPU] = "GPU",
                                            [TP_DEVICE_OPENCL_ACCELERATOR] = "accelerator"};
  if (tp_q_opencl_is_inherited()) {
    return tp_q_refuse(xnn_status_unsupported_hardware,
                       "OpenCL was in use before fork(), and works only in the parent");
  }
  if (options->device != NULL) {
    return tp_q_refuse(xnn_status_invalid_parameter, "device is not one of tp_list_devices()");
  }
  return tp_q_refuse(xnn_status_unsupported_hardware, "there is no OpenCL %s: %s",
                     class_names[options->device_class],
                     opencl_devices == 0
                         ? "no OpenCL platform offers a usable device of version 1.2 or later"
                         : "the devices present are of other classes");
}

enum xnn_status tp_q_open_device(struct tp_q_device* device,
                                 const struct tp_queue_options* options) {
  if (options->device == NULL && (size_t)options->device_class > TP_DEVICE_OPENCL_ACCELERATOR) {
    return tp_q_refuse(xnn_status_invalid_parameter, "device_class (%d) is unknown",
                       options->device_class);
  }
  // Asking for the native device loads no OpenCL driver.
  struct tp_device candidates[MAX_DEVICES] = {tp_q_native_device()};
  const bool takes_any = options->device == NULL && options->device_class == TP_DEVICE_ANY;
  const bool wants_native = !takes_any && is_wanted(&candidates[0], options);
  const size_t count = wants_native ? 1 : list_devices(candidates);
  qsort(candidates, count, sizeof(candidates[0]), faster_first);

  enum xnn_status last_failure = xnn_status_success;
  for (size_t i = 0; i < count; i++) {
    if (!is_wanted(&candidates[i], options)) {
      continue;
    }
    device->description = candidates[i];
    device->backend = candidates[i].opencl_id == NULL ? &tp_q_native_backend : &tp_q_opencl_backend;
    const enum xnn_status status =
        device->backend->open != NULL ? device->backend->open(device) : xnn_status_success;
    if (status == xnn_status_success) {
      return status;
    }
    last_failure = status;
  }
  return last_failure != xnn_status_success ? last_failure
                                            : refuse_absent_device(options, count - 1);
}

void tp_q_close_device(struct tp_q_device* device) {
  if (device->backend->close != NULL) {
    device->backend->close(device);
  }
}
