// The back end on OpenCL devices. This is all that the rest of the queue sees of this folder.
#pragma once

#include "src/queue/backend.h"

extern const struct tp_q_backend tp_q_opencl_backend;

// Writes up to `capacity` devices that can run the kernels, and returns how many it wrote. A CPU
// device is ranked by `native_gops`, the speed of Tilepack's own kernels on the same cores.
size_t tp_q_list_opencl_devices(struct tp_device* devices, size_t capacity, double native_gops);

// Whether this is a forked child whose drivers were started by its parent. Their threads are gone,
// so no device is listed.
bool tp_q_opencl_is_inherited(void);
