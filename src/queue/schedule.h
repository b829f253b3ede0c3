// A task's way through its queue: in flight, ready, and finished. All of this needs the queue's
// lock.
#pragma once

#include "src/queue/state.h"

// Waits until the queue may take another task. Refuses a queue that has been destroyed.
enum xnn_status tp_q_wait_for_room(struct tp_queue* queue);

// Puts a bound and checked task in flight. The queue takes a reference to it.
enum xnn_status tp_q_enqueue(struct tp_task* task, const tp_task_t* after, size_t after_count);

// Removes and returns the task that has been ready for longest, or NULL.
struct tp_task* tp_q_take_ready(struct tp_queue* queue);

// Ends a task that has run, and makes ready the tasks that waited only for it. The lock is released
// for a while if some of those belong to other queues.
void tp_q_finish(struct tp_task* task);

// Waits until the tasks up to `number` have finished. The caller must hold a reference to the
// queue. A thread may be cancelled in here, and then still has the lock.
void tp_q_wait_up_to(struct tp_queue* queue, uint64_t number);
