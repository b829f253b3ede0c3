// The interface between the queue and a kind of device. native.c and opencl/ implement it.
#pragma once

#include "src/queue/task.h"

// The device that one queue has opened.
struct tp_q_device {
  struct tp_device description;
  const struct tp_q_backend* backend;
  void* backend_state;
  atomic_uint_least64_t bytes_uploaded, bytes_downloaded, programs_built, weights_packed;
};

// A function marked as optional may be NULL.
struct tp_q_backend {
  // Optional. These make and free the device's backend_state.
  enum xnn_status (*open)(struct tp_q_device* device);
  void (*close)(struct tp_q_device* device);

  // These make and free a storage's backend_state. Attaching fails only for lack of memory.
  bool (*attach)(struct tp_q_storage* storage);
  void (*detach)(struct tp_q_storage* storage);

  // Optional. Refuses a valid task that needs something which the device lacks.
  enum xnn_status (*check)(const struct tp_task* task);

  // Optional. Whether the task would finish sooner if run() were given a pool.
  bool (*gains_from_pool)(const struct tp_task* task);

  // Returns when the task's result is complete, or after tp_q_fail(). Several workers call it at
  // once, for tasks that do not conflict. `pool` may be NULL.
  void (*run)(struct tp_q_device* device, struct tp_task* task, pthreadpool_t pool);

  // How many tasks should run at once, or 0 for one on each compute unit.
  size_t default_workers;
};
