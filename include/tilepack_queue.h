// An asynchronous queue of products and softmaxes, for Tilepack's CPU kernels or
// any OpenCL device. Link with tilepack-queue; docs/queue.md is the manual.
//
// Call xnn_initialize() first. Any call here may be made from any thread. A call
// that fails leaves its reason in tp_last_error().
//
// A forked child cannot use the queues, buffers and tasks of its parent: calls on them return
// xnn_status_invalid_state. tp_task_wait() and tp_queue_wait_all() are the only cancellation
// points.
#ifndef TILEPACK_QUEUE_H_
#define TILEPACK_QUEUE_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tilepack.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// ---- Devices ----

enum tp_device_class {
  TP_DEVICE_ANY,
  TP_DEVICE_NATIVE,  // Tilepack's own CPU kernels.
  TP_DEVICE_OPENCL_CPU,
  TP_DEVICE_OPENCL_GPU,
  TP_DEVICE_OPENCL_ACCELERATOR,
};

struct tp_device {
  enum tp_device_class device_class;
  char name[128];
  size_t compute_units;
  double estimated_gops;  // A rough f32 peak, good only for ranking devices.
  void* opencl_id;        // The cl_device_id, or NULL for the native device.
};

// Writes up to `capacity` devices, the native one first, and returns how many there are. OpenCL
// devices that cannot run the kernels, such as those older than version 1.2, are left out.
size_t tp_list_devices(struct tp_device* devices, size_t capacity);

// ---- Queues ----

typedef struct tp_queue* tp_queue_t;

// Zero is the default of every field.
struct tp_queue_options {
  enum tp_device_class device_class;  // Takes the fastest device of this class...
  const struct tp_device* device;     // ...unless this names one from tp_list_devices().
  size_t workers;        // Tasks that run at once. Default: one per available core, or 4 on OpenCL.
  size_t max_in_flight;  // Unfinished tasks at which submission waits. Default: 1024.
};

// `options` may be NULL. Returns xnn_status_out_of_memory if the workers cannot start.
enum xnn_status tp_queue_create(const struct tp_queue_options* options, tp_queue_t* queue_out);

// Waits for the queue's tasks. Its buffers and tasks may be released afterwards. Accepts NULL.
void tp_queue_destroy(tp_queue_t queue);

// Totals since the queue was created.
struct tp_queue_info {
  struct tp_device device;
  uint64_t bytes_uploaded;
  uint64_t bytes_downloaded;
  uint64_t programs_built;
  uint64_t weights_packed;
};

enum xnn_status tp_queue_get_info(tp_queue_t queue, struct tp_queue_info* info_out);

// ---- Buffers ----

typedef struct tp_buffer* tp_buffer_t;

// The contents cross to the device once, when a task first uses them, and stay until
// tp_buffer_invalidate(). Without this flag, each task reads the caller's memory afresh.
#define TP_BUFFER_RESIDENT 0x1

// Registers `count` elements at `data`, which must outlive the tasks that use them and must not
// overlap another buffer of this queue. If `data` is NULL the buffer starts as zeros and exists
// only on the device, which suits the values between two layers.
enum xnn_status tp_buffer_create(tp_queue_t queue, enum tp_type type, const void* data,
                                 size_t count, uint32_t flags, tp_buffer_t* buffer_out);

// A sub-buffer: `count` elements of `buffer` from element `offset`. It may outlive `buffer`.
enum xnn_status tp_buffer_slice(tp_buffer_t buffer, size_t offset, size_t count,
                                tp_buffer_t* buffer_out);

// Waits for the tasks that use this range and forgets the device's copy of it, so that the next
// task reads the caller's memory.
enum xnn_status tp_buffer_invalidate(tp_buffer_t buffer);

// A new buffer has one reference, and each unfinished task keeps its own. Both accept NULL.
void tp_buffer_retain(tp_buffer_t buffer);
void tp_buffer_release(tp_buffer_t buffer);

// ---- Tasks ----
//
// Where tp_gemm() and tp_softmax() take the address of a matrix, a task takes a tp_buffer_t, or an
// address inside one. The description is copied. A task starts after the `after_count` tasks in
// `after`, which may belong to any queue, and after the earlier tasks of its own queue that write
// what it uses or read what it writes. `task_out` may be NULL; a refusal leaves it as it is.

typedef struct tp_task* tp_task_t;

enum xnn_status tp_queue_gemm(tp_queue_t queue, size_t m, size_t n, const struct tp_step* steps,
                              size_t step_count, uint32_t flags, const tp_task_t* after,
                              size_t after_count, tp_task_t* task_out);

enum xnn_status tp_queue_softmax(tp_queue_t queue, const struct tp_softmax_problem* problem,
                                 const tp_task_t* after, size_t after_count, tp_task_t* task_out);

// Whether tp_task_wait() would return at once.
bool tp_task_test(tp_task_t task);

// Returns the task's status. After success, its result is in the caller's memory.
enum xnn_status tp_task_wait(tp_task_t task);

// Why a finished task failed, with the whole log of a failed build, or else "".
// Valid until the task is released.
const char* tp_task_error(tp_task_t task);

// Gives up the handle; the task still runs. Accepts NULL.
void tp_task_release(tp_task_t task);

// Waits for every task submitted so far, and returns the first failure since the previous call.
enum xnn_status tp_queue_wait_all(tp_queue_t queue);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif  // TILEPACK_QUEUE_H_
