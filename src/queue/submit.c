// The public calls that make tasks. Each copies the caller's description, binds its matrices to
// buffers, checks it and puts it in flight.
#include "src/queue/buffer.h"
#include "src/queue/error.h"
#include "src/queue/os.h"
#include "src/queue/schedule.h"
#include "src/queue/traits.h"

// ---- Products ----

static enum xnn_status bind_step(struct tp_task* task, size_t index) {
  const size_t m = task->gemm.m, n = task->gemm.n;
  struct tp_step* step = &task->gemm.steps[index];
  const bool is_product = step->kind == TP_PRODUCT;
  if (is_product && step->weights != NULL) {
    return tp_q_refuse(xnn_status_unsupported_parameter,
                       "step %zu: a queue packs weights itself; give it a resident buffer as y",
                       index);
  }
  const int operands = m != 0 && n != 0 ? tp_q_traits_of(step->kind).operands : 0;
  for (int i = 0; i < operands; i++) {
    const enum xnn_status status =
        i == 0 ? tp_q_bind(task, &step->x, m, is_product ? step->k : n, step->kind == TP_STORE)
               : tp_q_bind(task, &step->y, is_product ? step->k : m, n, false);
    if (status != xnn_status_success) {
      return tp_q_refuse(status, "step %zu: %c %s", index, i == 0 ? 'x' : 'y', tp_last_error());
    }
  }
  return xnn_status_success;
}

static enum xnn_status prepare_gemm(struct tp_task* task) {
  const struct tp_q_gemm* gemm = &task->gemm;
  for (size_t i = 0; i < gemm->step_count; i++) {
    TP_Q_TRY(bind_step(task, i));
  }
  TP_Q_TRY(tp_gemm_check(gemm->m, gemm->n, gemm->steps, gemm->step_count, gemm->flags));
  // The core library has steps whose operands the queue does not bind, such as a gated product.
  for (size_t i = 0; i < gemm->step_count; i++) {
    if (tp_q_traits_of(gemm->steps[i].kind).name == NULL) {
      return tp_q_refuse(xnn_status_unsupported_parameter, "step %zu: the queue lacks kind %d", i,
                         gemm->steps[i].kind);
    }
  }
  return xnn_status_success;
}

// ---- Softmaxes ----

static enum xnn_status bind_softmax_matrix(struct tp_task* task, struct tp_matrix* matrix,
                                           const char* name) {
  const struct tp_q_softmax* softmax = &task->softmax;
  const enum xnn_status status =
      tp_q_bind(task, matrix, softmax->rows, softmax->channels, matrix == &softmax->output);
  return status == xnn_status_success ? status
                                      : tp_q_refuse(status, "%s %s", name, tp_last_error());
}

static enum xnn_status prepare_softmax(struct tp_task* task) {
  struct tp_q_softmax* softmax = &task->softmax;
  TP_Q_TRY(bind_softmax_matrix(task, &softmax->input, "input"));
  TP_Q_TRY(bind_softmax_matrix(task, &softmax->mask, "mask"));
  TP_Q_TRY(bind_softmax_matrix(task, &softmax->output, "output"));
  const struct tp_softmax_problem problem = tp_q_softmax_problem(softmax);
  return tp_softmax_check(&problem);
}

// ---- Any task ----

static enum xnn_status prepare_and_enqueue(struct tp_task* task, const tp_task_t* after,
                                           size_t after_count) {
  TP_Q_TRY(tp_q_wait_for_room(task->queue));
  if (task->kind != TP_Q_INVALIDATION) {
    TP_Q_TRY(task->kind == TP_Q_GEMM ? prepare_gemm(task) : prepare_softmax(task));
    const struct tp_q_backend* backend = task->queue->device.backend;
    TP_Q_TRY(backend->check != NULL ? backend->check(task) : xnn_status_success);
  }
  return tp_q_enqueue(task, after, after_count);
}

// Hands the reference to `task` to `task_out`, or else releases it.
static enum xnn_status submit(struct tp_task* task, const tp_task_t* after, size_t after_count,
                              tp_task_t* task_out) {
  struct tp_queue* queue = task->queue;
  tp_q_lock(queue);
  const enum xnn_status status = prepare_and_enqueue(task, after, after_count);
  tp_q_unlock(queue);
  if (status == xnn_status_success && task_out != NULL) {
    *task_out = task;
  } else {
    tp_task_release(task);
  }
  return status;
}

static enum xnn_status check_after(const tp_task_t* after, size_t after_count) {
  for (size_t i = 0; i < after_count; i++) {
    if (after == NULL || after[i] == NULL) {
      return tp_q_refuse(xnn_status_invalid_parameter, "after[%zu] is NULL", i);
    }
    if (tp_q_task_is_inherited(after[i])) {
      return tp_q_refuse_inherited("a task in after");
    }
  }
  return xnn_status_success;
}

enum xnn_status tp_queue_gemm(tp_queue_t queue, size_t m, size_t n, const struct tp_step* steps,
                              size_t step_count, uint32_t flags, const tp_task_t* after,
                              size_t after_count, tp_task_t* task_out) {
  TP_Q_TRY(tp_q_check_queue(queue));
  TP_Q_TRY(check_after(after, after_count));
  if (steps == NULL) {
    return tp_q_refuse_null("steps");
  }
  if (step_count > TP_MAX_STEPS) {
    return tp_q_refuse(xnn_status_invalid_parameter, "step_count (%zu) is over %d", step_count,
                       TP_MAX_STEPS);
  }
  struct tp_task* task = tp_q_new_gemm_task(queue, m, n, steps, step_count, flags);
  return task != NULL ? submit(task, after, after_count, task_out) : tp_q_refuse_allocation();
}

enum xnn_status tp_queue_softmax(tp_queue_t queue, const struct tp_softmax_problem* problem,
                                 const tp_task_t* after, size_t after_count, tp_task_t* task_out) {
  TP_Q_TRY(tp_q_check_queue(queue));
  TP_Q_TRY(check_after(after, after_count));
  if (problem == NULL) {
    return tp_q_refuse_null("problem");
  }
  struct tp_task* task = tp_q_new_softmax_task(queue, problem);
  return task != NULL ? submit(task, after, after_count, task_out) : tp_q_refuse_allocation();
}

// An invalidation is a task that counts as writing its range, so that it waits for the tasks that
// use the range, and the back end forgets its copy.
enum xnn_status tp_buffer_invalidate(tp_buffer_t buffer) {
  if (buffer == NULL) {
    return tp_q_refuse_null("buffer");
  }
  TP_Q_TRY(tp_q_check_queue(buffer->queue));
  if (buffer->count == 0) {
    return xnn_status_success;
  }
  struct tp_task* task = tp_q_new_invalidation_task(buffer->queue, buffer->storage,
                                                    tp_q_range(buffer->offset, buffer->count));
  if (task == NULL) {
    return tp_q_refuse_allocation();
  }
  TP_Q_TRY(submit(task, NULL, 0, &task));
  const int cancellation = tp_q_defer_cancellation();
  const enum xnn_status status = tp_task_wait(task);
  tp_q_restore_cancellation(cancellation);
  tp_task_release(task);
  return status;
}
