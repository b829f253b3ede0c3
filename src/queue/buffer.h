// Buffers and their storages, and finding the one that a matrix names.
#pragma once

#include "src/queue/state.h"

// A buffer or a sub-buffer.
struct tp_buffer {
  struct tp_q_node address;  // Of this handle, as a member of tp_queue.buffers.
  struct tp_queue* queue;
  struct tp_q_storage* storage;
  size_t offset;
  size_t count;
  atomic_size_t references;
};

// These need the queue's lock.

// Finds the storage behind a rows x columns matrix of the task's description, gives the task an
// access to those elements, and makes the matrix point to them. A matrix that takes no memory is
// left alone. The message of a refusal is worded to follow the matrix's name.
enum xnn_status tp_q_bind(struct tp_task* task, struct tp_matrix* matrix, size_t rows,
                          size_t columns, bool writes);

// Frees the storage if no buffer and no unfinished task refers to it any more.
void tp_q_free_if_unused(struct tp_queue* queue, struct tp_q_storage* storage);
