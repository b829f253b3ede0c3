// A queue's life: its workers, the tasks in flight, and waiting for them.
#include <stdlib.h>

#include "src/queue/internal.h"

enum {
  DEFAULT_MAX_IN_FLIGHT = 1024,
  DEFAULT_OPENCL_WORKERS = 4,  // They mostly sleep; a few keep the device's queue from running dry.
  MAX_WORKERS = 1024,
};

// The multiply-adds from which a task repays gathering the whole pool.
static const double SOLO_WORK = 8e6;
static const double SOFTMAX_WORK_PER_ELEMENT = 16;

pthread_mutex_t tp_q_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static size_t waiting_for_any_task;

// ---- Tasks in flight ----

static void make_ready(struct tp_task* task) {
  struct tp_queue* queue = task->queue;
  task->next_ready = NULL;
  *(queue->first_ready == NULL ? &queue->first_ready : &queue->last_ready->next_ready) = task;
  queue->last_ready = task;
}

enum xnn_status tp_q_wait_for_room(struct tp_queue* queue) {
  while (queue->in_flight >= queue->max_in_flight) {
    pthread_cond_wait(&queue->has_room, &tp_q_lock);
  }
  return queue->stopping ? tp_q_refuse(xnn_status_invalid_state, "the queue has been destroyed")
                         : xnn_status_success;
}

enum xnn_status tp_q_enqueue(struct tp_task* task, const tp_task_t* after, size_t after_count) {
  const enum xnn_status status = tp_q_order(task, after, after_count);
  if (status != xnn_status_success) {
    return status;
  }
  for (size_t i = 0; i < task->access_count; i++) {
    task->accesses[i].storage->accesses++;
  }
  struct tp_queue* queue = task->queue;
  queue->in_flight++;
  task->number = ++queue->submitted;
  task->older = queue->newest;
  if (task->older != NULL) {
    task->older->newer = task;
  }
  queue->newest = task;
  if (task->unfinished_predecessors == 0) {
    make_ready(task);
    pthread_cond_signal(&queue->has_work);
  }
  return xnn_status_success;
}

static void finish(struct tp_task* task) {
  struct tp_queue* queue = task->queue;
  for (struct tp_task* next = tp_q_unorder(task); next != NULL;) {
    struct tp_task* successor = next;
    next = next->next_ready;
    make_ready(successor);
    if (successor->queue != queue) {  // This worker sees to its own queue.
      pthread_cond_signal(&successor->queue->has_work);
    }
  }
  for (size_t i = 0; i < task->access_count; i++) {
    task->accesses[i].storage->accesses--;
    tp_q_release_storage(task->accesses[i].storage);
  }
  if (task->older != NULL) {
    task->older->newer = task->newer;
  }
  *(task->newer != NULL ? &task->newer->older : &queue->newest) = task->older;
  task->queue = NULL;

  // Waking submitters for every free place would cost more than a small task does.
  if (--queue->in_flight <= queue->max_in_flight - 1 - queue->max_in_flight / 4) {
    pthread_cond_broadcast(&queue->has_room);
  }
  if (task->awaited || waiting_for_any_task != 0) {
    pthread_cond_broadcast(&progress);
  }
  if (task->status != xnn_status_success && queue->first_failure == NULL) {
    queue->first_failure = task;
  } else {
    tp_task_release(task);
  }
}

// ---- Workers ----

static void run(struct tp_task* task, pthreadpool_t pool) {
  struct tp_queue* queue = task->queue;
  queue->running++;
  if (task->status == xnn_status_success && task->access_count != 0) {
    pthread_mutex_unlock(&tp_q_lock);
    queue->backend->run(task, pool);
    pthread_mutex_lock(&tp_q_lock);
  }
  queue->running--;
  finish(task);
}

// A large task that would leave the other workers idle is split among them instead.
static bool should_run_solo(const struct tp_queue* queue, const struct tp_task* task) {
  if (queue->backend != &tp_q_native_backend || queue->running != 0 || queue->first_ready != NULL ||
      pthreadpool_get_threads_count(queue->pool) == 1) {
    return false;
  }
  double work_per_element = task->kind == TP_Q_SOFTMAX ? SOFTMAX_WORK_PER_ELEMENT : 0;
  for (size_t i = 0; i < task->step_count; i++) {
    work_per_element += task->steps[i].kind == TP_PRODUCT ? (double)task->steps[i].k : 0;
  }
  return (double)task->m * (double)task->n * work_per_element >= SOLO_WORK;
}

static void work(void* context, size_t slot) {
  (void)slot;
  struct tp_queue* queue = context;
  pthread_mutex_lock(&tp_q_lock);
  while (queue->solo == NULL && !queue->stopping) {
    struct tp_task* task = queue->first_ready;
    if (task == NULL) {
      pthread_cond_wait(&queue->has_work, &tp_q_lock);
      continue;
    }
    queue->first_ready = task->next_ready;
    if (should_run_solo(queue, task)) {
      queue->solo = task;
      pthread_cond_broadcast(&queue->has_work);
      break;
    }
    if (queue->first_ready != NULL) {
      pthread_cond_signal(&queue->has_work);
    }
    run(task, NULL);
  }
  pthread_mutex_unlock(&tp_q_lock);
}

// The pool's calling thread. A task must not call its own pool, so workers leave for a solo task.
static void* drive_pool(void* context) {
  struct tp_queue* queue = context;
  pthread_mutex_lock(&tp_q_lock);
  while (!queue->stopping) {
    pthread_mutex_unlock(&tp_q_lock);
    pthreadpool_parallelize_1d(queue->pool, work, queue, pthreadpool_get_threads_count(queue->pool),
                               PTHREADPOOL_FLAG_YIELD_WORKERS);
    pthread_mutex_lock(&tp_q_lock);
    if (queue->solo != NULL) {
      run(queue->solo, queue->pool);
      queue->solo = NULL;
    }
  }
  pthread_mutex_unlock(&tp_q_lock);
  return NULL;
}

// ---- Waiting ----

void tp_q_wait_for_progress(void) {
  waiting_for_any_task++;
  pthread_cond_wait(&progress, &tp_q_lock);
  waiting_for_any_task--;
}

static void wait_until_finished(struct tp_task* task) {
  task->awaited = true;
  while (task->queue != NULL) {
    pthread_cond_wait(&progress, &tp_q_lock);
  }
}

// Starts from the newest task, which tends to finish last, so this thread seldom wakes.
static void wait_up_to(struct tp_queue* queue, uint64_t number) {
  for (struct tp_task* task = queue->newest; task != NULL;) {
    if (task->number > number) {
      task = task->older;
    } else {
      task->awaited = true;
      pthread_cond_wait(&progress, &tp_q_lock);
      task = queue->newest;
    }
  }
}

static enum xnn_status report(const struct tp_task* task) {
  if (task == NULL || task->status == xnn_status_success) {
    return xnn_status_success;
  }
  tp_set_last_error(tp_q_failure(task));
  return task->status;
}

bool tp_task_test(tp_task_t task) {
  pthread_mutex_lock(&tp_q_lock);
  const bool finished = task == NULL || task->queue == NULL;
  pthread_mutex_unlock(&tp_q_lock);
  return finished;
}

enum xnn_status tp_task_wait(tp_task_t task) {
  if (task == NULL) {
    return tp_q_refuse_null("task");
  }
  pthread_mutex_lock(&tp_q_lock);
  wait_until_finished(task);
  task->failure_seen = true;
  pthread_mutex_unlock(&tp_q_lock);
  return report(task);
}

const char* tp_task_error(tp_task_t task) {
  return task != NULL && tp_task_test(task) ? tp_q_failure(task) : "";
}

void tp_task_release(tp_task_t task) {
  if (task != NULL && --task->references == 0) {
    free(task->error);
    free(task);
  }
}

enum xnn_status tp_queue_wait_all(tp_queue_t queue) {
  if (queue == NULL) {
    return tp_q_refuse_null("queue");
  }
  pthread_mutex_lock(&tp_q_lock);
  queue->references++;
  const uint64_t number = queue->submitted;
  queue->waiting_for_all++;
  wait_up_to(queue, number);
  // Every thread that is waiting hears of a failure, and the last one clears it.
  const enum xnn_status status = report(queue->first_failure);
  if (--queue->waiting_for_all == 0) {
    tp_task_release(queue->first_failure);
    queue->first_failure = NULL;
  }
  if (number > queue->seen_up_to) {
    queue->seen_up_to = number;
  }
  tp_q_release_queue(queue);
  pthread_mutex_unlock(&tp_q_lock);
  return status;
}

// ---- Creation and destruction ----

void tp_q_release_queue(struct tp_queue* queue) {
  if (--queue->references == 0) {
    tp_task_release(queue->first_failure);
    queue->backend->close(queue);
    pthread_cond_destroy(&queue->has_work);
    pthread_cond_destroy(&queue->has_room);
    free(queue);
  }
}

static enum xnn_status start_workers(struct tp_queue* queue, size_t workers) {
  if (workers == 0) {
    const bool native = queue->backend == &tp_q_native_backend;
    workers = native ? queue->device.compute_units : DEFAULT_OPENCL_WORKERS;
  }
  queue->pool = pthreadpool_create(workers);
  if (queue->pool == NULL || pthread_create(&queue->thread, NULL, drive_pool, queue) != 0) {
    pthreadpool_destroy(queue->pool);
    return tp_q_refuse(xnn_status_out_of_memory, "could not start %zu workers", workers);
  }
  return xnn_status_success;
}

enum xnn_status tp_queue_create(const struct tp_queue_options* options, tp_queue_t* queue_out) {
  static const struct tp_queue_options defaults;
  options = options != NULL ? options : &defaults;
  if (queue_out == NULL) {
    return tp_q_refuse_null("queue_out");
  }
  *queue_out = NULL;
  if (tp_instruction_set() == NULL) {
    return tp_q_refuse(xnn_status_uninitialized, "xnn_initialize() has not been called");
  }
  if (options->workers > MAX_WORKERS) {
    return tp_q_refuse(xnn_status_invalid_parameter, "workers (%zu) is over %d", options->workers,
                       MAX_WORKERS);
  }
  struct tp_queue* queue = calloc(1, sizeof(*queue));
  if (queue == NULL) {
    return tp_q_refuse_allocation();
  }
  enum xnn_status status = tp_q_open_device(queue, options);
  if (status != xnn_status_success) {
    free(queue);
    return status;
  }
  queue->references = 1;
  queue->max_in_flight =
      options->max_in_flight != 0 ? options->max_in_flight : DEFAULT_MAX_IN_FLIGHT;
  pthread_cond_init(&queue->has_work, NULL);
  pthread_cond_init(&queue->has_room, NULL);
  status = start_workers(queue, options->workers);
  if (status != xnn_status_success) {
    tp_q_release_queue(queue);
    return status;
  }
  *queue_out = queue;
  return xnn_status_success;
}

void tp_queue_destroy(tp_queue_t queue) {
  if (queue == NULL) {
    return;
  }
  pthread_mutex_lock(&tp_q_lock);
  wait_up_to(queue, UINT64_MAX);
  queue->stopping = true;
  pthread_cond_broadcast(&queue->has_work);
  pthread_mutex_unlock(&tp_q_lock);
  pthread_join(queue->thread, NULL);
  pthreadpool_destroy(queue->pool);
  pthread_mutex_lock(&tp_q_lock);
  tp_q_release_queue(queue);
  pthread_mutex_unlock(&tp_q_lock);
}

enum xnn_status tp_queue_get_info(tp_queue_t queue, struct tp_queue_info* info_out) {
  if (queue == NULL || info_out == NULL) {
    return tp_q_refuse_null(queue == NULL ? "queue" : "info_out");
  }
  *info_out = (struct tp_queue_info){queue->device, queue->bytes_uploaded, queue->bytes_downloaded,
                                     queue->programs_built, queue->weights_packed};
  return xnn_status_success;
}
