#include "src/base/parallel.h"

#include <stdatomic.h>

#include "src/base/error.h"

// Hardware prefetchers stay within a small page, so workers a page apart never fetch each other's.
enum { SLICE_ALIGNMENT = 4096 };

enum xnn_status tp_form_team(struct tp_team* team, pthreadpool_t pool, size_t threads,
                             size_t worker_bytes, size_t shared_bytes) {
  const struct tp_pool_room room =
      threads > 1 ? tp_room_in_pool(pool) : (struct tp_pool_room){1, false};
  const size_t workers = threads > 1 ? tp_min(threads, room.threads) : 1;
  *team = (struct tp_team){.pool = pool, .workers = workers, .is_crowded = room.is_crowded};
  const size_t slice_bytes =
      worker_bytes > TP_STACK_SCRATCH_BYTES ? tp_align(worker_bytes, SLICE_ALIGNMENT) : 0;
  shared_bytes = tp_align(shared_bytes, SLICE_ALIGNMENT);
  if (slice_bytes == 0 && shared_bytes == 0) {
    return xnn_status_success;
  }
  TP_TRY(tp_scratch_acquire(&team->block, shared_bytes + tp_size_product(workers, slice_bytes)));
  team->shared = team->block.data;
  if (slice_bytes != 0) {
    // Slices divide the whole block, so that each stays in one core's cache from layer to layer.
    const size_t spare = team->block.bytes - shared_bytes;
    team->slices = team->block.data + shared_bytes;
    team->slice_stride = workers > 1 ? tp_round_down(spare / workers, SLICE_ALIGNMENT) : 0;
  }
  return xnn_status_success;
}

void tp_release_team(const struct tp_team* team) {
  if (team->block.data != NULL) {
    tp_scratch_release(&team->block);
  }
}

// All that a worker reads lies in one cache line.
struct round {
  _Alignas(TP_CACHE_LINE) tp_task_fn run;
  const void* context;
  size_t count;
  char* slices;
  size_t slice_stride;
  bool is_shared;
  _Alignas(TP_CACHE_LINE) atomic_size_t next;
};

// A worker starts with the task of its own number, so a repeated call finds its data in the same
// core's cache, and then takes whatever is left.
static void work(void* argument, size_t worker) {
  struct round* round = argument;
  _Alignas(TP_CACHE_LINE) char on_stack[TP_STACK_SCRATCH_BYTES];
  char* scratch = round->slices != NULL ? round->slices + worker * round->slice_stride : on_stack;
  const tp_float_mode caller = tp_enter_kernel_float_mode();
  for (size_t task = worker; task < round->count;) {
    round->run(round->context, task, scratch);
    task = round->is_shared ? atomic_fetch_add_explicit(&round->next, 1, memory_order_relaxed)
                            : task + 1;
  }
  tp_write_float_mode(caller);
}

void tp_run_round(const struct tp_team* team, tp_task_fn run, const void* context, size_t count,
                  uint32_t flags) {
  const size_t workers = tp_min(team->workers, count);
  struct round round = {run,         context, count, team->slices, team->slice_stride,
                        workers > 1, workers};
  // The idle threads of a crowded pool would spin on the cores that the others need.
  const bool then_sleep = (flags & XNN_FLAG_DONT_SPIN_WORKERS) != 0 || team->is_crowded;
  if (workers > 1) {
    tp_parallel_for(team->pool, workers, work, &round, then_sleep);
    return;
  }
  if (then_sleep) {
    tp_rest_pool(team->pool);
  }
  work(&round, 0);
}

enum xnn_status tp_run_tasks_in_team(const struct tp_tasks* tasks, pthreadpool_t pool,
                                     uint32_t flags) {
  struct tp_team team;
  TP_TRY(tp_form_team(&team, pool, tp_min(tasks->threads, tasks->count),
                      tasks->count != 0 ? tasks->scratch_bytes : 0, 0));
  tp_run_round(&team, tasks->run, tasks->context, tasks->count, flags);
  tp_release_team(&team);
  return xnn_status_success;
}
