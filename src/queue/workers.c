// Each worker runs whole tasks. But a large task that would leave the other workers idle is given
// them as a pool, and they then help with its parallel loops.
//
// They are plain threads because pthreadpool_create() hangs if one of its threads cannot start.
#include "src/queue/workers.h"

#include <stdlib.h>

#include "src/queue/error.h"
#include "src/queue/os.h"
#include "src/queue/schedule.h"

// One call of tp_threads.parallel_for.
struct loop {
  void (*work)(void* argument, size_t index);
  void* argument;
  size_t count;
  size_t started;
  size_t finished;
};

// The queue's lock guards the fields that change.
struct tp_q_workers {
  struct tp_threads as_pool;
  size_t running_tasks;
  struct loop loop;  // Only a task that starts alone gets the pool, so there is one at a time.
  pthread_cond_t loop_has_finished;
  size_t thread_count;
  pthread_t threads[];
};

// Runs one index of the loop with the lock released, or returns false if all have been started.
static bool help_with_loop(struct tp_queue* queue) {
  struct loop* loop = &queue->workers->loop;
  if (loop->started == loop->count) {
    return false;
  }
  const size_t index = loop->started++;
  tp_q_unlock(queue);
  loop->work(loop->argument, index);
  tp_q_lock(queue);
  if (++loop->finished == loop->count) {
    pthread_cond_signal(&queue->workers->loop_has_finished);
  }
  return true;
}

// The calling worker takes every index that no other has, so it never waits for a busy one.
static void parallel_for(void* context, size_t count, void (*work)(void* argument, size_t index),
                         void* argument) {
  struct tp_queue* queue = context;
  struct tp_q_workers* workers = queue->workers;
  tp_q_lock(queue);
  workers->loop = (struct loop){.work = work, .argument = argument, .count = count};
  for (size_t helper = 1; helper < count; helper++) {
    pthread_cond_signal(&queue->has_work);
  }
  while (help_with_loop(queue)) {
  }
  while (workers->loop.finished != count) {
    pthread_cond_wait(&workers->loop_has_finished, &queue->lock);
  }
  tp_q_unlock(queue);
}

static pthreadpool_t pool_for(const struct tp_queue* queue, const struct tp_task* task) {
  const struct tp_q_backend* backend = queue->device.backend;
  const bool is_alone = queue->workers->running_tasks == 0 && queue->first_ready == NULL;
  return is_alone && backend->gains_from_pool != NULL && backend->gains_from_pool(task)
             ? tp_lend_threads(&queue->workers->as_pool)
             : NULL;
}

// Runs one task with the lock released, or returns false if none is ready.
static bool run_ready_task(struct tp_queue* queue) {
  struct tp_task* task = tp_q_take_ready(queue);
  if (task == NULL) {
    return false;
  }
  if (queue->first_ready != NULL) {
    pthread_cond_signal(&queue->has_work);
  }
  // A task has failed already if one whose result it needs did.
  if (task->status == xnn_status_success && task->access_count != 0) {
    pthreadpool_t pool = pool_for(queue, task);
    queue->workers->running_tasks++;
    tp_q_unlock(queue);
    queue->device.backend->run(&queue->device, task, pool);
    tp_q_lock(queue);
    queue->workers->running_tasks--;
  }
  tp_q_finish(task);
  return true;
}

static void* work_until_destroyed(void* argument) {
  struct tp_queue* queue = argument;
  tp_q_lock(queue);
  while (!queue->is_destroyed) {
    if (!help_with_loop(queue) && !run_ready_task(queue)) {
      pthread_cond_wait(&queue->has_work, &queue->lock);
    }
  }
  tp_q_unlock(queue);
  return NULL;
}

enum xnn_status tp_q_start_workers(struct tp_queue* queue, size_t count) {
  struct tp_q_workers* workers = calloc(1, sizeof(*workers) + count * sizeof(pthread_t));
  if (workers == NULL) {
    return tp_q_refuse_allocation();
  }
  queue->workers = workers;
  // Cutting a task into more parts than there are processors would only slow it down.
  const size_t processors = queue->device.description.compute_units;
  workers->as_pool = (struct tp_threads){.count = count < processors ? count : processors,
                                         .parallel_for = parallel_for,
                                         .context = queue};
  pthread_cond_init(&workers->loop_has_finished, NULL);
  for (; workers->thread_count < count; workers->thread_count++) {
    if (!tp_q_start_thread(&workers->threads[workers->thread_count], work_until_destroyed, queue)) {
      return tp_q_refuse(xnn_status_out_of_memory, "only %zu of %zu workers could start",
                         workers->thread_count, count);
    }
  }
  return xnn_status_success;
}

void tp_q_join_workers(struct tp_queue* queue) {
  struct tp_q_workers* workers = queue->workers;
  if (workers == NULL) {
    return;
  }
  pthread_cond_broadcast(&queue->has_work);
  for (size_t i = 0; i < workers->thread_count; i++) {
    pthread_join(workers->threads[i], NULL);
  }
  pthread_cond_destroy(&workers->loop_has_finished);
  free(workers);
}
