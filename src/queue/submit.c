// From a caller's description to a checked task.
#include <stdlib.h>
#include <string.h>

#include "src/queue/internal.h"

struct tp_softmax_problem tp_q_softmax_problem(const struct tp_task* task) {
  const struct tp_matrix* input = &task->steps[0].x;
  const struct tp_matrix* output = &task->steps[1].x;
  return (struct tp_softmax_problem){.rows = task->m,
                                     .channels = task->n,
                                     .type = input->type,
                                     .input = input->data,
                                     .input_stride = input->row_stride,
                                     .output = (void*)output->data,
                                     .output_stride = output->row_stride,
                                     .scale = task->scale,
                                     .mask = task->steps[0].y,
                                     .causal_offset = task->causal_offset,
                                     .flags = task->flags};
}

const struct tp_q_access* tp_q_access_of(const struct tp_task* task,
                                         const struct tp_matrix* matrix) {
  for (size_t i = 0; i < task->access_count; i++) {
    if (task->accesses[i].matrix == matrix) {
      return &task->accesses[i];
    }
  }
  return NULL;
}

static enum xnn_status bind_step(struct tp_task* task, struct tp_step* step) {
  const bool is_product = step->kind == TP_PRODUCT;
  if (is_product && step->weights != NULL) {
    return tp_q_refuse(xnn_status_unsupported_parameter,
                       "step %td: a queue packs weights itself; give it a resident buffer as y",
                       step - task->steps);
  }
  if (task->m == 0 || task->n == 0 || !tp_q_has_x(step->kind)) {
    return xnn_status_success;
  }
  const enum xnn_status status =
      tp_q_bind(task, &step->x, task->m, is_product ? step->k : task->n, step->kind == TP_STORE);
  if (status != xnn_status_success || !tp_q_has_y(step->kind)) {
    return status;
  }
  return tp_q_bind(task, &step->y, is_product ? step->k : task->m, task->n, false);
}

static enum xnn_status bind_and_check(struct tp_task* task) {
  enum xnn_status status = xnn_status_success;
  for (size_t i = 0; i < task->step_count && status == xnn_status_success; i++) {
    status = bind_step(task, &task->steps[i]);
  }
  if (status != xnn_status_success || task->kind == TP_Q_INVALIDATE) {
    return status;
  }
  if (task->kind == TP_Q_SOFTMAX) {
    const struct tp_softmax_problem problem = tp_q_softmax_problem(task);
    status = tp_softmax_check(&problem);
  } else {
    status = tp_gemm_check(task->m, task->n, task->steps, task->step_count, task->flags);
  }
  if (status != xnn_status_success || task->queue->backend->check == NULL) {
    return status;
  }
  return task->queue->backend->check(task);
}

// Copies `header` and its steps into one allocation, with room for the accesses.
static struct tp_task* new_task(const struct tp_task* header, const struct tp_step* steps) {
  size_t matrix_count = 1;
  for (size_t i = 0; i < header->step_count; i++) {
    matrix_count += tp_q_has_y(steps[i].kind) ? 2 : 1;
  }
  struct tp_task* task = malloc(sizeof(*task) + header->step_count * sizeof(*steps) +
                                matrix_count * sizeof(struct tp_q_access));
  if (task != NULL) {
    memcpy(task, header, sizeof(*task));
    task->steps = (struct tp_step*)(task + 1);
    task->accesses = (struct tp_q_access*)(task->steps + task->step_count);
    for (size_t i = 0; i < header->step_count; i++) {
      task->steps[i] = steps[i];
    }
  }
  return task;
}

// Takes over `task`, which is NULL if it could not be allocated.
static enum xnn_status submit(struct tp_task* task, const tp_task_t* after, size_t after_count,
                              tp_task_t* task_out) {
  if (task == NULL) {
    return tp_q_refuse_allocation();
  }
  atomic_init(&task->references, task_out != NULL ? 2 : 1);  // The queue holds one.
  pthread_mutex_lock(&tp_q_lock);
  enum xnn_status status = tp_q_wait_for_room(task->queue);
  if (status == xnn_status_success) {
    status = bind_and_check(task);
  }
  if (status == xnn_status_success) {
    status = tp_q_enqueue(task, after, after_count);
  }
  pthread_mutex_unlock(&tp_q_lock);
  if (status != xnn_status_success) {
    free(task);
  } else if (task_out != NULL) {
    *task_out = task;
  }
  return status;
}

// `description` is the caller's steps or problem.
static enum xnn_status check_arguments(tp_queue_t queue, const void* description, const char* name,
                                       const tp_task_t* after, size_t after_count) {
  if (queue == NULL || description == NULL) {
    return tp_q_refuse_null(queue == NULL ? "queue" : name);
  }
  for (size_t i = 0; i < after_count; i++) {
    if (after == NULL || after[i] == NULL) {
      return tp_q_refuse(xnn_status_invalid_parameter, "after[%zu] is NULL", i);
    }
  }
  return xnn_status_success;
}

enum xnn_status tp_queue_gemm(tp_queue_t queue, size_t m, size_t n, const struct tp_step* steps,
                              size_t step_count, uint32_t flags, const tp_task_t* after,
                              size_t after_count, tp_task_t* task_out) {
  const enum xnn_status status = check_arguments(queue, steps, "steps", after, after_count);
  if (status != xnn_status_success) {
    return status;
  }
  if (step_count > TP_MAX_STEPS) {
    return tp_q_refuse(xnn_status_invalid_parameter, "step_count (%zu) is over %d", step_count,
                       TP_MAX_STEPS);
  }
  const struct tp_task header = {
      .kind = TP_Q_GEMM, .m = m, .n = n, .flags = flags, .step_count = step_count, .queue = queue};
  return submit(new_task(&header, steps), after, after_count, task_out);
}

enum xnn_status tp_queue_softmax(tp_queue_t queue, const struct tp_softmax_problem* problem,
                                 const tp_task_t* after, size_t after_count, tp_task_t* task_out) {
  const enum xnn_status status = check_arguments(queue, problem, "problem", after, after_count);
  if (status != xnn_status_success) {
    return status;
  }
  const struct tp_step steps[] = {
      tp_add_outer(tp_row_major(problem->type, problem->input, problem->input_stride),
                   problem->mask),
      tp_store(tp_row_major(problem->type, problem->output, problem->output_stride)),
  };
  const struct tp_task header = {.kind = TP_Q_SOFTMAX,
                                 .m = problem->rows,
                                 .n = problem->channels,
                                 .flags = problem->flags,
                                 .scale = problem->scale,
                                 .causal_offset = problem->causal_offset,
                                 .step_count = 2,
                                 .queue = queue};
  return submit(new_task(&header, steps), after, after_count, task_out);
}

enum xnn_status tp_q_submit_invalidation(struct tp_q_storage* storage, struct tp_q_region range,
                                         tp_task_t* task_out) {
  const struct tp_task header = {
      .kind = TP_Q_INVALIDATE, .access_count = 1, .queue = storage->queue};
  struct tp_task* task = new_task(&header, NULL);
  if (task != NULL) {
    task->accesses[0] = (struct tp_q_access){
        .elements.region = range, .storage = storage, .task = task, .writes = true};
  }
  return submit(task, NULL, 0, task_out);
}
