#include "src/queue/state.h"

#include <stdlib.h>

#include "src/queue/device.h"
#include "src/queue/error.h"
#include "src/queue/os.h"

enum { DEFAULT_MAX_IN_FLIGHT = 1024 };

enum xnn_status tp_q_new_queue(const struct tp_queue_options* options,
                               struct tp_queue** queue_out) {
  struct tp_queue* queue = calloc(1, sizeof(*queue));
  if (queue == NULL) {
    return tp_q_refuse_allocation();
  }
  const enum xnn_status status = tp_q_open_device(&queue->device, options);
  if (status != xnn_status_success) {
    free(queue);
    return status;
  }
  queue->max_in_flight =
      options->max_in_flight != 0 ? options->max_in_flight : DEFAULT_MAX_IN_FLIGHT;
  queue->process_generation = tp_q_process_generation();
  queue->references = 1;
  tp_q_init_busy_lock(&queue->lock);
  pthread_cond_init(&queue->has_work, NULL);
  pthread_cond_init(&queue->has_room, NULL);
  pthread_cond_init(&queue->has_progressed, NULL);
  *queue_out = queue;
  return xnn_status_success;
}

static void free_queue(struct tp_queue* queue) {
  tp_task_release(queue->first_failure);
  const int cancellation = tp_q_defer_cancellation();
  tp_q_close_device(&queue->device);
  tp_q_restore_cancellation(cancellation);
  pthread_cond_destroy(&queue->has_progressed);
  pthread_cond_destroy(&queue->has_room);
  pthread_cond_destroy(&queue->has_work);
  pthread_mutex_destroy(&queue->lock);
  free(queue);
}

bool tp_q_is_inherited(const struct tp_queue* queue) {
  return queue->process_generation != tp_q_process_generation();
}

enum xnn_status tp_q_check_queue(const struct tp_queue* queue) {
  if (queue == NULL) {
    return tp_q_refuse_null("queue");
  }
  return tp_q_is_inherited(queue) ? tp_q_refuse_inherited("the queue") : xnn_status_success;
}

void tp_q_unlock(struct tp_queue* queue) {
  const bool is_unused = queue->references == 0;
  pthread_mutex_unlock(&queue->lock);
  if (is_unused) {
    free_queue(queue);
  }
}

void tp_q_sleep(struct tp_queue* queue, pthread_cond_t* condition) {
  const int cancellation = tp_q_defer_cancellation();
  queue->references++;
  pthread_cond_wait(condition, &queue->lock);
  queue->references--;
  tp_q_restore_cancellation(cancellation);
}
