#include "src/queue/schedule.h"

#include "src/queue/buffer.h"
#include "src/queue/error.h"
#include "src/queue/order.h"

static void make_ready(struct tp_task* task) {
  struct tp_queue* queue = task->queue;
  *(queue->first_ready == NULL ? &queue->first_ready : &queue->last_ready->next_ready) = task;
  queue->last_ready = task;
}

struct tp_task* tp_q_take_ready(struct tp_queue* queue) {
  struct tp_task* task = queue->first_ready;
  if (task != NULL) {
    queue->first_ready = task->next_ready;
  }
  return task;
}

enum xnn_status tp_q_wait_for_room(struct tp_queue* queue) {
  while (queue->in_flight >= queue->max_in_flight) {
    tp_q_sleep(queue, &queue->has_room);
  }
  return queue->is_destroyed ? tp_q_refuse(xnn_status_invalid_state, "the queue has been destroyed")
                             : xnn_status_success;
}

enum xnn_status tp_q_enqueue(struct tp_task* task, const tp_task_t* after, size_t after_count) {
  struct tp_queue* queue = task->queue;
  TP_Q_TRY(tp_q_add_to_order(task, after, after_count, queue->reported_up_to));
  for (size_t i = 0; i < task->access_count; i++) {
    task->accesses[i].storage->access_count++;
  }
  task->references++;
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

static void take_out_of_flight(struct tp_task* task) {
  struct tp_queue* queue = task->queue;
  tp_q_remove_from_order(task);
  for (size_t i = 0; i < task->access_count; i++) {
    task->accesses[i].storage->access_count--;
    tp_q_free_if_unused(queue, task->accesses[i].storage);
  }
  if (task->older != NULL) {
    task->older->newer = task->newer;
  }
  *(task->newer != NULL ? &task->newer->older : &queue->newest) = task->older;
  queue->in_flight--;

  // Submitters wake once a quarter of the places are free, because waking them for each place
  // would cost more than a small task does.
  if (queue->in_flight < queue->max_in_flight - queue->max_in_flight / 4) {
    pthread_cond_broadcast(&queue->has_room);
  }
  if (task->wakes_queue_waiters) {
    pthread_cond_broadcast(&queue->has_progressed);
  }
  if (task->status != xnn_status_success && queue->first_failure == NULL) {
    task->references++;
    queue->first_failure = task;
  }
}

// Needs the lock of the successor's queue. Returns whether the successor has become ready.
static bool release_successor(const struct tp_q_edge* edge, struct tp_task* finished) {
  if (edge->needs_result) {
    tp_q_inherit_failure(edge->successor, finished);
  }
  const bool is_ready = --edge->successor->unfinished_predecessors == 0;
  if (is_ready) {
    make_ready(edge->successor);
  }
  return is_ready;
}

// Another queue cannot be freed while its task waits, so it is safe to lock.
static void release_in_other_queues(const struct tp_q_edge* edges, struct tp_task* finished) {
  while (edges != NULL) {
    const struct tp_q_edge edge = *edges;  // The successor frees its edges when it finishes.
    struct tp_queue* other = edge.successor->queue;
    tp_q_lock(other);
    if (release_successor(&edge, finished)) {
      pthread_cond_signal(&other->has_work);
    }
    tp_q_unlock(other);
    edges = edge.next;
  }
}

void tp_q_finish(struct tp_task* task) {
  struct tp_queue* queue = task->queue;
  take_out_of_flight(task);
  struct tp_q_edge* foreign = NULL;
  struct tp_q_edge** foreign_end = &foreign;
  for (struct tp_q_edge* edge = tp_q_mark_finished(task); edge != NULL; edge = edge->next) {
    if (edge->successor->queue == queue) {
      release_successor(edge, task);  // No signal is needed: this worker looks for work next.
    } else {
      *foreign_end = edge;
      foreign_end = &edge->next;
    }
  }
  *foreign_end = NULL;
  if (foreign != NULL) {
    // Holding two queues' locks could deadlock, since each may have tasks that wait for the other.
    pthread_cond_signal(&queue->has_work);
    tp_q_unlock(queue);
    release_in_other_queues(foreign, task);
    tp_q_lock(queue);
  }
  tp_task_release(task);
}

// Waits for the newest task first. It tends to finish last, so this thread seldom has to wake
// twice.
void tp_q_wait_up_to(struct tp_queue* queue, uint64_t number) {
  for (struct tp_task* task = queue->newest; task != NULL;) {
    if (task->number > number) {
      task = task->older;
    } else {
      task->wakes_queue_waiters = true;
      pthread_cond_wait(&queue->has_progressed, &queue->lock);
      task = queue->newest;
    }
  }
}
