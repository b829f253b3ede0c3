// The threads that run a queue's tasks.
#pragma once

#include "src/queue/state.h"

// Starts `count` threads, or as many as it can before failing with out_of_memory. Either way,
// tp_q_join_workers() must follow.
enum xnn_status tp_q_start_workers(struct tp_queue* queue, size_t count);

// The queue must be marked as destroyed and have no task in flight, and its lock must not be held.
void tp_q_join_workers(struct tp_queue* queue);
