// Building kernels.cl for a device.
#pragma once

#include "src/queue/backend.h"
#include "src/queue/opencl/tiling.h"

// kernels.cl as built for one type of sums. Nothing changes once it has been built.
struct tp_cl_program {
  cl_program handle;
  cl_kernel gemm;
  cl_kernel softmax;  // For float sums only.
  struct tp_cl_tiling tiling;
  char* refusal;  // Why the device will never run it, if that has turned out.
};

// The programs of one queue.
struct tp_cl_programs {
  struct tp_q_device* device;
  cl_context context;
  struct tp_cl_tiling first_tiling;  // A compiled kernel may turn out to need a smaller one.
  uint64_t max_local_bytes;
  pthread_mutex_t lock;  // Held while building.
  struct tp_cl_program float_sums;
  struct tp_cl_program integer_sums;
};

void tp_cl_init_programs(struct tp_cl_programs* programs, struct tp_q_device* device,
                         cl_context context);
void tp_cl_release_programs(struct tp_cl_programs* programs);

bool tp_cl_has_integer_sums(const struct tp_task* task);

// Returns the task's program, which is built at first use, or NULL after failing the task.
const struct tp_cl_program* tp_cl_program_for(struct tp_cl_programs* programs,
                                              struct tp_task* task);
