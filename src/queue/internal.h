// What the parts of the queue share.
//
//   submit.c   turns a description into a task, binding each matrix to a buffer
//   order.c    finds which tasks must wait for which, for every back end
//   queue.c    workers, which hand ready tasks to the back end, and waiting
//   native.c, opencl.c   the back ends, which run one task at a time on each worker
#ifndef TILEPACK_SRC_QUEUE_INTERNAL_H_
#define TILEPACK_SRC_QUEUE_INTERNAL_H_

#include <pthread.h>
#include <stdatomic.h>

#include "src/queue/region.h"
#include "tilepack_queue.h"

// One lock guards the bookkeeping of all queues, so that a task can wait for another queue's and a
// handle can outlive its queue. It is never held while a task runs.
extern pthread_mutex_t tp_q_lock;

// The memory behind a buffer and its sub-buffers. It lives while handles or accesses refer to it.
struct tp_q_storage {
  struct tp_q_node addresses;  // In tp_queue.storages.
  struct tp_queue* queue;
  enum tp_type type;
  enum { TP_Q_STREAMED, TP_Q_RESIDENT, TP_Q_DEVICE_ONLY } residency;
  char* data;
  size_t count;
  size_t handles;
  size_t accesses;
  struct tp_q_node* reads;  // Of tp_q_access.
  struct tp_q_node* writes;
  void* device_state;  // The back end's.
};

// One matrix of a task.
struct tp_q_access {
  struct tp_q_node elements;
  struct tp_q_storage* storage;
  struct tp_task* task;
  const struct tp_matrix* matrix;  // In the task's steps.
  bool writes;
  bool tracked;  // Whether it is in the storage's reads or writes.
};

struct tp_q_edge {
  struct tp_task* successor;
  bool needs_result;  // Otherwise it only has to come later, and a failure does not spread.
  struct tp_q_edge* next;
};

struct tp_task {
  // A softmax keeps its matrices in two steps: input and mask, then a store.
  // An invalidation is an access that writes, and no steps.
  enum { TP_Q_GEMM, TP_Q_SOFTMAX, TP_Q_INVALIDATE } kind;
  size_t m;
  size_t n;
  uint32_t flags;
  float scale;
  ptrdiff_t causal_offset;
  size_t step_count;
  struct tp_step* steps;
  size_t access_count;  // 0 if there is nothing to compute. The last access is the one that writes.
  struct tp_q_access* accesses;

  struct tp_queue* queue;  // NULL once finished.
  uint64_t number;         // In order of submission.
  struct tp_task* older;
  struct tp_task* newer;
  struct tp_task* next_ready;
  size_t unfinished_predecessors;
  struct tp_q_edge* incoming;  // An array, whose items the predecessors chain in `outgoing`.
  struct tp_q_edge* outgoing;
  bool awaited;
  bool failure_seen;

  atomic_size_t references;
  enum xnn_status status;
  char* error;
};

struct tp_q_backend {
  enum xnn_status (*open)(struct tp_queue* queue);
  void (*close)(struct tp_queue* queue);
  // Refuses what the device lacks, in a task that is otherwise valid. May be NULL.
  enum xnn_status (*check)(const struct tp_task* task);
  // Returns when the task is done, or has been failed. `pool` is NULL or idle.
  void (*run)(struct tp_task* task, pthreadpool_t pool);
  // Make and free a storage's device_state.
  bool (*adopt)(struct tp_q_storage* storage);
  void (*forget)(struct tp_q_storage* storage);
};

extern const struct tp_q_backend tp_q_native_backend;
extern const struct tp_q_backend tp_q_opencl_backend;

struct tp_queue {
  struct tp_device device;
  const struct tp_q_backend* backend;
  void* device_state;
  atomic_uint_least64_t bytes_uploaded, bytes_downloaded, programs_built, weights_packed;

  size_t references;  // The caller's, and one for each storage and each thread in wait-for-all.
  struct tp_q_node* storages;
  struct tp_q_node* buffers;  // By the address of the handle.

  size_t max_in_flight;
  size_t in_flight;
  uint64_t submitted;
  uint64_t seen_up_to;  // Wait-for-all has covered the tasks up to this number.
  size_t waiting_for_all;
  struct tp_task* first_failure;
  struct tp_task* newest;
  struct tp_task* first_ready;
  struct tp_task* last_ready;
  size_t running;
  struct tp_task* solo;  // A task that is about to get the whole pool.
  bool stopping;
  pthread_cond_t has_work;
  pthread_cond_t has_room;
  pthreadpool_t pool;
  pthread_t thread;
};

// ---- error.c ----

// Sets tp_last_error() and returns `status`.
__attribute__((format(printf, 2, 3))) enum xnn_status tp_q_refuse(enum xnn_status status,
                                                                  const char* format, ...);
enum xnn_status tp_q_refuse_null(const char* argument);
enum xnn_status tp_q_refuse_allocation(void);

// Only the first failure of a task is kept.
__attribute__((format(printf, 3, 4))) void tp_q_fail(struct tp_task* task, enum xnn_status status,
                                                     const char* format, ...);
void tp_q_fail_after(struct tp_task* task, const struct tp_task* predecessor);
const char* tp_q_failure(const struct tp_task* task);

// ---- device.c ----

// Opens the fastest of the devices asked for that works.
enum xnn_status tp_q_open_device(struct tp_queue* queue, const struct tp_queue_options* options);

// ---- type.c ----

// 0 for a type that has no elements in memory.
size_t tp_q_type_size(enum tp_type type);
const char* tp_q_type_name(enum tp_type type);

// ---- submit.c ----

static inline bool tp_q_has_x(enum tp_step_kind kind) { return kind < TP_GELU || kind > TP_TANH; }

static inline bool tp_q_has_y(enum tp_step_kind kind) {
  return kind == TP_PRODUCT || kind == TP_ADD_OUTER;
}

struct tp_softmax_problem tp_q_softmax_problem(const struct tp_task* task);

// NULL for a matrix that takes no memory.
const struct tp_q_access* tp_q_access_of(const struct tp_task* task,
                                         const struct tp_matrix* matrix);

static inline const struct tp_q_access* tp_q_output(const struct tp_task* task) {
  return &task->accesses[task->access_count - 1];
}

enum xnn_status tp_q_submit_invalidation(struct tp_q_storage* storage, struct tp_q_region range,
                                         tp_task_t* task_out);

// ---- The rest needs tp_q_lock. ----

// buffer.c: adds an access to the task for a matrix of the caller's, and points the matrix at host
// memory.
enum xnn_status tp_q_bind(struct tp_task* task, struct tp_matrix* matrix, size_t rows,
                          size_t columns, bool writes);
void tp_q_release_storage(struct tp_q_storage* storage);

// order.c: on failure the task has not been entered anywhere.
enum xnn_status tp_q_order(struct tp_task* task, const tp_task_t* after, size_t after_count);
// Returns the successors that are now ready, oldest first, chained by next_ready.
struct tp_task* tp_q_unorder(struct tp_task* task);
void tp_q_untrack(struct tp_q_access* access);

// queue.c
enum xnn_status tp_q_wait_for_room(struct tp_queue* queue);
enum xnn_status tp_q_enqueue(struct tp_task* task, const tp_task_t* after, size_t after_count);
void tp_q_wait_for_progress(void);
void tp_q_release_queue(struct tp_queue* queue);

#endif  // TILEPACK_SRC_QUEUE_INTERNAL_H_
