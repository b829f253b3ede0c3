// The public calls on a whole queue: creating it, waiting for it and destroying it.
#include "src/queue/error.h"
#include "src/queue/os.h"
#include "src/queue/schedule.h"
#include "src/queue/workers.h"

enum { MAX_WORKERS = 1024 };

static size_t worker_count(const struct tp_q_device* device, size_t requested) {
  if (requested != 0) {
    return requested;
  }
  return device->backend->default_workers != 0 ? device->backend->default_workers
                                               : device->description.compute_units;
}

static enum xnn_status create(const struct tp_queue_options* options, tp_queue_t* queue_out) {
  struct tp_queue* queue = NULL;
  TP_Q_TRY(tp_q_new_queue(options, &queue));
  const enum xnn_status status =
      tp_q_start_workers(queue, worker_count(&queue->device, options->workers));
  if (status == xnn_status_success) {
    *queue_out = queue;
  } else {
    tp_queue_destroy(queue);
  }
  return status;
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
  const int cancellation = tp_q_defer_cancellation();
  const enum xnn_status status = create(options, queue_out);
  tp_q_restore_cancellation(cancellation);
  return status;
}

void tp_queue_destroy(tp_queue_t queue) {
  if (queue == NULL || tp_q_is_inherited(queue)) {
    return;
  }
  const int cancellation = tp_q_defer_cancellation();
  tp_q_lock(queue);
  tp_q_wait_up_to(queue, UINT64_MAX);
  queue->is_destroyed = true;
  tp_q_unlock(queue);

  tp_q_join_workers(queue);

  tp_q_lock(queue);
  queue->references--;
  tp_q_unlock(queue);
  tp_q_restore_cancellation(cancellation);
}

// Also runs if the thread is cancelled while it waits.
static void leave_wait_all(void* argument) {
  struct tp_queue* queue = argument;
  queue->wait_all_callers--;
  queue->references--;
  tp_q_unlock(queue);
}

static enum xnn_status wait_and_report(struct tp_queue* queue) {
  const uint64_t number = queue->submitted;
  tp_q_wait_up_to(queue, number);
  if (number > queue->reported_up_to) {
    queue->reported_up_to = number;
  }
  if (queue->first_failure == NULL) {
    return xnn_status_success;
  }
  // Every thread that is waiting hears of a failure, and the last one clears it.
  const enum xnn_status status = tp_q_report(queue->first_failure);
  if (queue->wait_all_callers == 1) {
    tp_task_release(queue->first_failure);
    queue->first_failure = NULL;
  }
  return status;
}

enum xnn_status tp_queue_wait_all(tp_queue_t queue) {
  TP_Q_TRY(tp_q_check_queue(queue));
  // The clean-up macros use setjmp(), after which gcc trusts only volatile variables.
  volatile enum xnn_status status = xnn_status_success;
  tp_q_lock(queue);
  queue->references++;
  queue->wait_all_callers++;
  pthread_cleanup_push(leave_wait_all, queue);
  status = wait_and_report(queue);
  pthread_cleanup_pop(true);
  return status;
}

enum xnn_status tp_queue_get_info(tp_queue_t queue, struct tp_queue_info* info_out) {
  if (queue == NULL || info_out == NULL) {
    return tp_q_refuse_null(queue == NULL ? "queue" : "info_out");
  }
  const struct tp_q_device* device = &queue->device;
  *info_out =
      (struct tp_queue_info){device->description, device->bytes_uploaded, device->bytes_downloaded,
                             device->programs_built, device->weights_packed};
  return xnn_status_success;
}
