// The state of one queue, and the lock that guards it.
//
// Queues share no lock. A thread holds at most one queue's lock, and never while a task runs.
#pragma once

#include "src/queue/backend.h"

struct tp_queue {
  // These are fixed at creation.
  struct tp_q_device device;
  size_t max_in_flight;
  unsigned process_generation;
  struct tp_q_workers* workers;

  pthread_mutex_t lock;  // Guards the rest.
  size_t references;     // The caller's, and one for each storage and each waiting thread.
  bool is_destroyed;

  struct tp_q_node* storages;  // By the addresses of their elements.
  struct tp_q_node* buffers;   // By the address of the handle.

  uint64_t submitted;
  size_t in_flight;        // Unfinished tasks.
  struct tp_task* newest;  // Of those.
  struct tp_task* first_ready;
  struct tp_task* last_ready;

  size_t wait_all_callers;
  uint64_t reported_up_to;        // tp_queue_wait_all() has covered the tasks up to this number.
  struct tp_task* first_failure;  // What it will return next.

  pthread_cond_t has_work;  // Workers sleep on this.
  pthread_cond_t has_room;  // Submitters sleep on this at max_in_flight.
  // Is signalled when a storage is freed, or a task with wakes_queue_waiters finishes.
  pthread_cond_t has_progressed;
};

// Opens the device, and returns a queue with one reference and no workers yet.
enum xnn_status tp_q_new_queue(const struct tp_queue_options* options, struct tp_queue** queue_out);

// In a forked child the queue has no workers, and its lock may be held for ever.
bool tp_q_is_inherited(const struct tp_queue* queue);

// Refuses a queue that is NULL or inherited.
enum xnn_status tp_q_check_queue(const struct tp_queue* queue);

static inline void tp_q_lock(struct tp_queue* queue) { pthread_mutex_lock(&queue->lock); }

// Frees the queue if its last reference was dropped under the lock.
void tp_q_unlock(struct tp_queue* queue);

// Waits once on one of the queue's conditions. The thread cannot be cancelled meanwhile, nor the
// queue freed.
void tp_q_sleep(struct tp_queue* queue, pthread_cond_t* condition);
