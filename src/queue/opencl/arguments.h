// A task as the kernels take it: a block of numbers, and a fixed number of buffers.
#pragma once

#include "src/queue/opencl/driver.h"

enum { TP_CL_MAX_BUFFERS = 8 };

// These four must match the types of the same names in kernels.cl.
struct tp_cl_operand {
  cl_ulong offset, row_stride, column_stride;
  cl_uint type;
  cl_uint buffer;         // Which of the kernel's buffers holds the matrix.
  cl_uint constant_bits;  // For TP_CONSTANT, in the type of the sums.
  cl_uint padding;
};

struct tp_cl_step {
  struct tp_cl_operand x, y;
  cl_ulong kind, k;
};

struct tp_cl_gemm {
  cl_ulong m, n, step_count;
  struct tp_cl_step steps[TP_MAX_STEPS];
};

struct tp_cl_softmax {
  cl_ulong rows, channels;
  struct tp_cl_operand input, mask, output;
  cl_long causal_offset;
  cl_float scale;
  cl_uint flags;
};

union tp_cl_problem {
  struct tp_cl_gemm gemm;
  struct tp_cl_softmax softmax;
};

struct tp_cl_arguments {
  union tp_cl_problem problem;
  size_t problem_bytes;  // How much of it is in use.
  const struct tp_q_storage* buffers[TP_CL_MAX_BUFFERS];
};

// Refuses a task that needs a type, a step or more buffers than the kernels have.
enum xnn_status tp_cl_check_task(const struct tp_task* task);

// The task must have passed that check.
void tp_cl_encode_task(const struct tp_task* task, struct tp_cl_arguments* arguments);
