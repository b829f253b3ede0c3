// What the files of the OpenCL back end share.
#ifndef TILEPACK_SRC_QUEUE_OPENCL_H_
#define TILEPACK_SRC_QUEUE_OPENCL_H_

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "src/queue/internal.h"

// The kernels take a fixed number of buffer arguments.
enum { TP_Q_MAX_BUFFERS = 8 };

// The macros of the same names in kernels.cl.
struct tp_q_tiling {
  unsigned lanes;
  unsigned tile_rows, tile_vectors;
  unsigned tiles_m, tiles_n;
  unsigned items_m, items_n;
  unsigned block_k;
};

static inline size_t tp_q_block_m(const struct tp_q_tiling* tiling) {
  return (size_t)tiling->items_m * tiling->tiles_m * tiling->tile_rows;
}

static inline size_t tp_q_block_n(const struct tp_q_tiling* tiling) {
  return (size_t)tiling->items_n * tiling->tiles_n * tiling->tile_vectors * tiling->lanes;
}

struct tp_q_program {
  cl_program program;
  cl_kernel gemm;
  cl_kernel softmax;  // For float sums only.
  char* failure_log;
};

// The programs of one queue.
struct tp_q_programs {
  cl_context context;
  cl_device_id device;
  struct tp_q_tiling tiling;
  pthread_mutex_t lock;
  struct tp_q_program float_sums;
  struct tp_q_program integer_sums;
};

// Any numeric property of a device, or 0 if it does not answer.
uint64_t tp_q_device_number(cl_device_id device, cl_device_info property);

struct tp_q_tiling tp_q_choose_tiling(cl_device_id device);

static inline bool tp_q_has_integer_sums(const struct tp_task* task) {
  const enum tp_type output = tp_q_output(task)->storage->type;
  return output == TP_I32 || output == TP_I8 || output == TP_U8;
}

// Builds the task's program on first use. Returns NULL after failing the task.
cl_kernel tp_q_kernel_for(struct tp_q_programs* programs, struct tp_task* task);
void tp_q_release_programs(struct tp_q_programs* programs);

// Fails the task, and returns false, unless `code` is CL_SUCCESS.
bool tp_q_succeeded(struct tp_task* task, const char* action, cl_int code);

#endif  // TILEPACK_SRC_QUEUE_OPENCL_H_
