// The CPU kernels work in the caller's memory, so nothing is copied. All that residency means here
// is that the right-hand side of a product is packed once.
#include "src/queue/native.h"

#include <stdio.h>
#include <string.h>

#include "src/queue/packed_cache.h"

static const double TYPICAL_GIGAHERTZ = 3;

// A task of this many multiply-adds repays waking the other workers.
static const double MULTIPLY_ADDS_WORTH_SHARING = 8e6;
// One element of a softmax takes about as long as this many multiply-adds.
static const double MULTIPLY_ADDS_PER_SOFTMAX_ELEMENT = 16;

static double f32_lanes(const char* instruction_set) {
  if (strncmp(instruction_set, "avx512", strlen("avx512")) == 0) {
    return 16;
  }
  return strncmp(instruction_set, "avx", strlen("avx")) == 0 ? 8 : 4;
}

struct tp_device tp_q_native_device(void) {
  const size_t processors = tp_available_cores();
  const char* set = tp_instruction_set() != NULL ? tp_instruction_set() : "uninitialized";
  struct tp_device device = {
      .device_class = TP_DEVICE_NATIVE,
      .compute_units = processors,
      .estimated_gops = (double)processors * f32_lanes(set) * 2 * TYPICAL_GIGAHERTZ};
  (void)snprintf(device.name, sizeof(device.name), "Tilepack CPU kernels (%s)", set);
  return device;
}

static bool attach(struct tp_q_storage* storage) {
  if (storage->residency != TP_Q_RESIDENT) {
    return true;
  }
  storage->backend_state = tp_q_new_packed_cache(storage->count);
  return storage->backend_state != NULL;
}

static void detach(struct tp_q_storage* storage) {
  if (storage->residency == TP_Q_RESIDENT) {
    tp_q_delete_packed_cache(storage->backend_state);
  }
}

static double multiply_adds(const struct tp_task* task) {
  if (task->kind == TP_Q_SOFTMAX) {
    return (double)task->softmax.rows * (double)task->softmax.channels *
           MULTIPLY_ADDS_PER_SOFTMAX_ELEMENT;
  }
  if (task->kind == TP_Q_INVALIDATION) {
    return 0;
  }
  double per_output = 0;
  for (size_t i = 0; i < task->gemm.step_count; i++) {
    per_output += task->gemm.steps[i].kind == TP_PRODUCT ? (double)task->gemm.steps[i].k : 0;
  }
  return (double)task->gemm.m * (double)task->gemm.n * per_output;
}

static bool gains_from_pool(const struct tp_task* task) {
  return multiply_adds(task) >= MULTIPLY_ADDS_WORTH_SHARING;
}

static enum xnn_status run_gemm(struct tp_q_device* device, struct tp_task* task,
                                pthreadpool_t pool) {
  const struct tp_q_gemm* gemm = &task->gemm;
  for (struct tp_step* step = gemm->steps; step != gemm->steps + gemm->step_count; step++) {
    const struct tp_q_access* y = step->kind == TP_PRODUCT ? tp_q_access_of(task, &step->y) : NULL;
    if (y == NULL || y->storage->residency != TP_Q_RESIDENT) {
      continue;
    }
    const struct tp_weights* weights = tp_q_find_or_pack(
        y->storage->backend_state, gemm, step, &y->elements.region, &device->weights_packed);
    if (weights != NULL) {  // Otherwise the product reads y as it is.
      *step = tp_packed_product(step->x, weights);
    }
  }
  return tp_gemm(gemm->m, gemm->n, gemm->steps, gemm->step_count, gemm->flags, pool);
}

static void run(struct tp_q_device* device, struct tp_task* task, pthreadpool_t pool) {
  enum xnn_status status = xnn_status_success;
  if (task->kind == TP_Q_GEMM) {
    status = run_gemm(device, task, pool);
  } else if (task->kind == TP_Q_SOFTMAX) {
    const struct tp_softmax_problem problem = tp_q_softmax_problem(&task->softmax);
    status = tp_softmax(&problem, pool);
  }
  if (status != xnn_status_success) {  // The task was checked, but its scratch can run out.
    tp_q_fail(task, status, "%s", tp_last_error());
  }
  const struct tp_q_access* output = tp_q_output(task);
  if (output->storage->residency == TP_Q_RESIDENT) {
    tp_q_drop_packed(output->storage->backend_state, &output->elements.region);
  }
}

const struct tp_q_backend tp_q_native_backend = {
    .attach = attach, .detach = detach, .gains_from_pool = gains_from_pool, .run = run};
