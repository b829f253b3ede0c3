#include "src/queue/task.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/queue/error.h"
#include "src/queue/os.h"
#include "src/queue/traits.h"

// ---- The description ----

struct tp_softmax_problem tp_q_softmax_problem(const struct tp_q_softmax* softmax) {
  return (struct tp_softmax_problem){.rows = softmax->rows,
                                     .channels = softmax->channels,
                                     .type = softmax->input.type,
                                     .input = softmax->input.data,
                                     .input_stride = softmax->input.row_stride,
                                     .output = (void*)softmax->output.data,
                                     .output_stride = softmax->output.row_stride,
                                     .scale = softmax->scale,
                                     .mask = softmax->mask,
                                     .causal_offset = softmax->causal_offset,
                                     .flags = softmax->flags};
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

// ---- Lifetime ----

// One allocation holds the task, its accesses, and then `extra_bytes`.
static struct tp_task* new_task(struct tp_queue* queue, enum tp_q_task_kind kind,
                                size_t max_accesses, size_t extra_bytes) {
  struct tp_task* task =
      malloc(sizeof(*task) + max_accesses * sizeof(struct tp_q_access) + extra_bytes);
  if (task == NULL) {
    return NULL;
  }
  *task = (struct tp_task){.kind = kind,
                           .accesses = (struct tp_q_access*)(task + 1),
                           .queue = queue,
                           .process_generation = tp_q_process_generation(),
                           .references = 1};
  pthread_mutex_init(&task->lock, NULL);
  pthread_cond_init(&task->has_finished, NULL);
  return task;
}

struct tp_task* tp_q_new_gemm_task(struct tp_queue* queue, size_t m, size_t n,
                                   const struct tp_step* steps, size_t step_count, uint32_t flags) {
  size_t operands = 0;
  for (size_t i = 0; i < step_count; i++) {
    operands += tp_q_traits_of(steps[i].kind).operands;
  }
  struct tp_task* task = new_task(queue, TP_Q_GEMM, operands, step_count * sizeof(*steps));
  if (task != NULL) {
    struct tp_step* copy = memcpy(task->accesses + operands, steps, step_count * sizeof(*steps));
    task->gemm = (struct tp_q_gemm){m, n, copy, step_count, flags};
  }
  return task;
}

struct tp_task* tp_q_new_softmax_task(struct tp_queue* queue,
                                      const struct tp_softmax_problem* problem) {
  enum { INPUT_MASK_AND_OUTPUT = 3 };
  struct tp_task* task = new_task(queue, TP_Q_SOFTMAX, INPUT_MASK_AND_OUTPUT, 0);
  if (task != NULL) {
    task->softmax = (struct tp_q_softmax){
        .rows = problem->rows,
        .channels = problem->channels,
        .input = tp_row_major(problem->type, problem->input, problem->input_stride),
        .mask = problem->mask,
        .output = tp_row_major(problem->type, problem->output, problem->output_stride),
        .scale = problem->scale,
        .causal_offset = problem->causal_offset,
        .flags = problem->flags};
  }
  return task;
}

struct tp_task* tp_q_new_invalidation_task(struct tp_queue* queue, struct tp_q_storage* storage,
                                           struct tp_q_region range) {
  struct tp_task* task = new_task(queue, TP_Q_INVALIDATION, 1, 0);
  if (task != NULL) {
    task->accesses[task->access_count++] = (struct tp_q_access){
        .elements.region = range, .storage = storage, .task = task, .writes = true};
  }
  return task;
}

bool tp_q_task_is_inherited(const struct tp_task* task) {
  return task->process_generation != tp_q_process_generation();
}

void tp_task_release(tp_task_t task) {
  if (task != NULL && !tp_q_task_is_inherited(task) && --task->references == 0) {
    pthread_cond_destroy(&task->has_finished);
    pthread_mutex_destroy(&task->lock);
    free(task->error);
    free(task);
  }
}

// ---- Failure ----

void tp_q_fail(struct tp_task* task, enum xnn_status status, const char* format, ...) {
  if (task->status != xnn_status_success) {
    return;
  }
  task->status = status;
  va_list arguments;
  va_start(arguments, format);
  if (vasprintf(&task->error, format, arguments) < 0) {
    task->error = NULL;
  }
  va_end(arguments);
}

const char* tp_task_error(tp_task_t task) {
  if (task == NULL || !task->is_finished || task->status == xnn_status_success) {
    return "";
  }
  return task->error != NULL ? task->error : "the host ran out of memory for this message";
}

void tp_q_inherit_failure(struct tp_task* task, struct tp_task* predecessor) {
  if (predecessor->status == xnn_status_success) {
    return;
  }
  // Every task down a chain names the first cause, without repeating the prefix.
  static const char prefix[] = "a task it depends on failed: ";
  const char* cause = tp_task_error(predecessor);
  const bool has_prefix = strncmp(cause, prefix, strlen(prefix)) == 0;
  tp_q_fail(task, xnn_status_invalid_state, "%s%.256s", has_prefix ? "" : prefix, cause);
}

enum xnn_status tp_q_report(struct tp_task* task) {
  if (task->status != xnn_status_success) {
    tp_set_last_error(tp_task_error(task));
  }
  return task->status;
}

// ---- Finishing, and waiting for it ----

bool tp_q_add_edge(struct tp_task* predecessor, struct tp_q_edge* edge) {
  pthread_mutex_lock(&predecessor->lock);
  const bool must_wait = !predecessor->is_finished;
  if (must_wait) {
    edge->next = predecessor->outgoing;
    predecessor->outgoing = edge;
  }
  pthread_mutex_unlock(&predecessor->lock);
  return must_wait;
}

struct tp_q_edge* tp_q_mark_finished(struct tp_task* task) {
  pthread_mutex_lock(&task->lock);
  atomic_store_explicit(&task->is_finished, true, memory_order_release);
  pthread_cond_broadcast(&task->has_finished);
  pthread_mutex_unlock(&task->lock);

  struct tp_q_edge* oldest_first = NULL;
  while (task->outgoing != NULL) {
    struct tp_q_edge* edge = task->outgoing;
    task->outgoing = edge->next;
    edge->next = oldest_first;
    oldest_first = edge;
  }
  return oldest_first;
}

bool tp_task_test(tp_task_t task) {
  return task == NULL || task->is_finished || tp_q_task_is_inherited(task);
}

static void unlock(void* mutex) { pthread_mutex_unlock(mutex); }

// A thread that is cancelled in the wait holds the lock again, and has to give it up.
static void wait_until_finished(struct tp_task* task) {
  pthread_mutex_lock(&task->lock);
  pthread_cleanup_push(unlock, &task->lock);
  while (!task->is_finished) {
    pthread_cond_wait(&task->has_finished, &task->lock);
  }
  pthread_cleanup_pop(true);
}

enum xnn_status tp_task_wait(tp_task_t task) {
  if (task == NULL) {
    return tp_q_refuse_null("task");
  }
  if (!task->is_finished) {
    if (tp_q_task_is_inherited(task)) {
      return tp_q_refuse_inherited("the task");
    }
    wait_until_finished(task);
  }
  task->was_waited_for = true;
  return tp_q_report(task);
}
