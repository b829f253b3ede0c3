// A task: what it computes, which elements it touches, and how it ended.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "src/queue/storage.h"
#include "tilepack_queue.h"

// The arguments of tp_gemm().
struct tp_q_gemm {
  size_t m;
  size_t n;
  struct tp_step* steps;
  size_t step_count;
  uint32_t flags;
};

// A tp_softmax_problem, with a matrix for each operand so that all are bound to buffers alike.
struct tp_q_softmax {
  size_t rows;
  size_t channels;
  struct tp_matrix input;
  struct tp_matrix mask;
  struct tp_matrix output;
  float scale;
  ptrdiff_t causal_offset;
  uint32_t flags;
};

struct tp_softmax_problem tp_q_softmax_problem(const struct tp_q_softmax* softmax);

// The elements of a storage that a task reads or writes through one matrix.
struct tp_q_access {
  struct tp_q_node elements;
  struct tp_q_storage* storage;
  struct tp_task* task;
  const struct tp_matrix* matrix;  // In the task's description. NULL for an invalidation.
  bool writes;
  bool is_tracked;  // Whether it is in the storage's reads or writes.
};

// Says that `successor` waits for the task in whose list the edge stands.
struct tp_q_edge {
  struct tp_task* successor;
  bool needs_result;  // Otherwise it only has to come later, and a failure does not spread to it.
  struct tp_q_edge* next;
};

enum tp_q_task_kind { TP_Q_GEMM, TP_Q_SOFTMAX, TP_Q_INVALIDATION };

struct tp_task {
  enum tp_q_task_kind kind;
  union {
    struct tp_q_gemm gemm;
    struct tp_q_softmax softmax;
  };
  struct tp_q_access* accesses;  // The last one writes, and the others read.
  size_t access_count;           // 0 if there is nothing to compute.
  struct tp_queue* queue;        // May be gone once the task has finished.
  unsigned process_generation;
  atomic_size_t references;

  // The queue's lock guards these.
  uint64_t number;        // In order of submission, from 1.
  struct tp_task* older;  // Its neighbours among the queue's unfinished tasks.
  struct tp_task* newer;
  struct tp_task* next_ready;
  size_t unfinished_predecessors;
  struct tp_q_edge* incoming;  // An array of the edges that stand in its predecessors' lists.
  bool wakes_queue_waiters;

  // The task has a lock of its own because handles, and tasks of other queues, may outlive its
  // queue. No other lock is taken while this one is held.
  pthread_mutex_t lock;
  pthread_cond_t has_finished;
  struct tp_q_edge* outgoing;
  atomic_bool is_finished;
  atomic_bool was_waited_for;

  // These are final once the task has finished.
  enum xnn_status status;
  char* error;
};

// These return a task with one reference and a copy of the description, or NULL for lack of memory.
struct tp_task* tp_q_new_gemm_task(struct tp_queue* queue, size_t m, size_t n,
                                   const struct tp_step* steps, size_t step_count, uint32_t flags);
struct tp_task* tp_q_new_softmax_task(struct tp_queue* queue,
                                      const struct tp_softmax_problem* problem);
struct tp_task* tp_q_new_invalidation_task(struct tp_queue* queue, struct tp_q_storage* storage,
                                           struct tp_q_region range);

// In a forked child nothing would finish the task, and its lock may be held for ever.
bool tp_q_task_is_inherited(const struct tp_task* task);

// NULL for a matrix that takes no memory.
const struct tp_q_access* tp_q_access_of(const struct tp_task* task,
                                         const struct tp_matrix* matrix);

static inline const struct tp_q_access* tp_q_output(const struct tp_task* task) {
  return &task->accesses[task->access_count - 1];
}

// Only the first failure of a task is kept.
__attribute__((format(printf, 3, 4))) void tp_q_fail(struct tp_task* task, enum xnn_status status,
                                                     const char* format, ...);

// Fails `task` if the finished `predecessor` failed.
void tp_q_inherit_failure(struct tp_task* task, struct tp_task* predecessor);

// Returns a finished task's status, and puts a failure's message in tp_last_error().
enum xnn_status tp_q_report(struct tp_task* task);

// Puts `edge` in the predecessor's list, or returns false if the predecessor has finished.
bool tp_q_add_edge(struct tp_task* predecessor, struct tp_q_edge* edge);

// Wakes the threads in tp_task_wait(), and returns the task's list of edges, oldest first.
struct tp_q_edge* tp_q_mark_finished(struct tp_task* task);
