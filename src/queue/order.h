// Which task waits for which. These functions need the queue's lock.
#pragma once

#include "src/queue/task.h"

// Makes a new task wait for the tasks in `after` and for those that it conflicts with. The caller
// has been told how the queue's tasks up to number `reported_up_to` ended. Fails only for lack of
// memory, and then no other task refers to this one.
enum xnn_status tp_q_add_to_order(struct tp_task* task, const tp_task_t* after, size_t after_count,
                                  uint64_t reported_up_to);

// Keeps later tasks from waiting for one that has run.
void tp_q_remove_from_order(struct tp_task* task);

// Forgets the writes that failed tasks left in a storage, which is about to be freed.
void tp_q_forget_failed_writes(struct tp_q_storage* storage);
