#include "src/queue/opencl/arguments.h"

#include <string.h>

#include "src/queue/error.h"
#include "src/queue/opencl/program.h"
#include "src/queue/traits.h"

// The distinct storages of a task, in order of first use.
struct storages {
  cl_uint count;
  const struct tp_q_storage* list[2 * TP_MAX_STEPS];
};

// Returns the count for a storage that is not in the list.
static cl_uint index_of(const struct storages* storages, const struct tp_q_storage* storage) {
  cl_uint index = 0;
  while (index < storages->count && storages->list[index] != storage) {
    index++;
  }
  return index;
}

static void list_storages(const struct tp_task* task, struct storages* storages) {
  storages->count = 0;
  for (size_t i = 0; i < task->access_count; i++) {
    if (index_of(storages, task->accesses[i].storage) == storages->count) {
      storages->list[storages->count++] = task->accesses[i].storage;
    }
  }
}

enum xnn_status tp_cl_check_task(const struct tp_task* task) {
  for (size_t i = 0; task->kind == TP_Q_GEMM && i < task->gemm.step_count; i++) {
    const struct tp_step* step = &task->gemm.steps[i];
    const struct tp_q_step_traits traits = tp_q_traits_of(step->kind);
    const bool stores_f64 = step->kind == TP_STORE && step->x.type == TP_F64;
    if (stores_f64 || !traits.runs_on_opencl) {
      return tp_q_refuse(xnn_status_unsupported_parameter, "step %zu: OpenCL devices lack %s", i,
                         stores_f64 ? "f64" : traits.name);
    }
  }
  struct storages storages;
  list_storages(task, &storages);
  if (storages.count > TP_CL_MAX_BUFFERS) {
    return tp_q_refuse(xnn_status_unsupported_parameter,
                       "the steps use %u buffers, and OpenCL devices take at most %d",
                       storages.count, TP_CL_MAX_BUFFERS);
  }
  return xnn_status_success;
}

// A matrix that is absent, or has no elements, is passed as a constant 0.
static const struct tp_cl_operand ZERO = {.type = TP_CONSTANT};

static struct tp_cl_operand encode_matrix(const struct tp_task* task,
                                          const struct storages* storages,
                                          const struct tp_matrix* matrix) {
  const struct tp_q_access* access = tp_q_access_of(task, matrix);
  if (access != NULL) {
    return (struct tp_cl_operand){.offset = access->elements.region.start,
                                  .row_stride = matrix->row_stride,
                                  .column_stride = matrix->column_stride,
                                  .type = matrix->type,
                                  .buffer = index_of(storages, access->storage)};
  }
  struct tp_cl_operand constant = ZERO;
  if (matrix->type == TP_CONSTANT && tp_cl_has_integer_sums(task)) {
    constant.constant_bits = (cl_uint)(int64_t)matrix->value;
  } else if (matrix->type == TP_CONSTANT) {
    const float value = (float)matrix->value;
    memcpy(&constant.constant_bits, &value, sizeof(value));
  }
  return constant;
}

static size_t encode_gemm(const struct tp_task* task, const struct storages* storages,
                          struct tp_cl_gemm* encoded) {
  const struct tp_q_gemm* gemm = &task->gemm;
  encoded->m = gemm->m;
  encoded->n = gemm->n;
  encoded->step_count = gemm->step_count;
  for (size_t i = 0; i < gemm->step_count; i++) {
    const struct tp_step* step = &gemm->steps[i];
    const int operands = tp_q_traits_of(step->kind).operands;
    encoded->steps[i] =
        (struct tp_cl_step){.x = operands > 0 ? encode_matrix(task, storages, &step->x) : ZERO,
                            .y = operands > 1 ? encode_matrix(task, storages, &step->y) : ZERO,
                            .kind = step->kind,
                            .k = step->kind == TP_PRODUCT ? step->k : 0};
  }
  return offsetof(struct tp_cl_gemm, steps) + gemm->step_count * sizeof(struct tp_cl_step);
}

static size_t encode_softmax(const struct tp_task* task, const struct storages* storages,
                             struct tp_cl_softmax* encoded) {
  const struct tp_q_softmax* softmax = &task->softmax;
  *encoded = (struct tp_cl_softmax){.rows = softmax->rows,
                                    .channels = softmax->channels,
                                    .input = encode_matrix(task, storages, &softmax->input),
                                    .mask = encode_matrix(task, storages, &softmax->mask),
                                    .output = encode_matrix(task, storages, &softmax->output),
                                    .causal_offset = softmax->causal_offset,
                                    .scale = softmax->scale == 0 ? 1 : softmax->scale,
                                    .flags = softmax->flags};
  return sizeof(*encoded);
}

void tp_cl_encode_task(const struct tp_task* task, struct tp_cl_arguments* arguments) {
  struct storages storages;
  list_storages(task, &storages);
  arguments->problem_bytes = task->kind == TP_Q_GEMM
                                 ? encode_gemm(task, &storages, &arguments->problem.gemm)
                                 : encode_softmax(task, &storages, &arguments->problem.softmax);
  // Every argument of a kernel must be set, so the spare ones repeat the output.
  for (cl_uint i = 0; i < TP_CL_MAX_BUFFERS; i++) {
    arguments->buffers[i] = i < storages.count ? storages.list[i] : tp_q_output(task)->storage;
  }
}
