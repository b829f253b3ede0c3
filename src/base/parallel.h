// Spreads a call's tasks over the caller's threads, and gives each worker its scratch.
#pragma once

#include <stdalign.h>

#include "src/base/common.h"
#include "src/base/float_mode.h"
#include "src/base/pool.h"
#include "src/base/scratch.h"

// `scratch` is aligned to a cache line, and is this task's alone until it returns.
typedef void (*tp_task_fn)(const void* context, size_t task, void* scratch);

// Tasks run in the kernels' floating-point mode. They may all run on one thread in any order, so
// none may wait for another.
struct tp_tasks {
  tp_task_fn run;
  const void* context;
  size_t count;
  size_t threads;        // The most that may take part.
  size_t scratch_bytes;  // For each task.
};

// So little scratch lies on the worker's stack, which is quicker than acquiring it.
enum { TP_STACK_SCRATCH_BYTES = 4096 };

// The workers of one call, with their scratch. Only forming a team can fail, so a call with
// several rounds of tasks forms one before it writes anything.
struct tp_team {
  pthreadpool_t pool;
  size_t workers;
  bool is_crowded;
  char* shared;  // Scratch for all workers, which lasts from round to round.
  char* slices;  // Scratch for each worker, or NULL if it fits on their stacks.
  size_t slice_stride;
  struct tp_scratch block;
};

// Fails with out_of_memory, and there is then nothing to release.
enum xnn_status tp_form_team(struct tp_team* team, pthreadpool_t pool, size_t threads,
                             size_t worker_bytes, size_t shared_bytes);

// Runs one round of `count` tasks. flags: XNN_FLAG_DONT_SPIN_WORKERS.
void tp_run_round(const struct tp_team* team, tp_task_fn run, const void* context, size_t count,
                  uint32_t flags);

void tp_release_team(const struct tp_team* team);

// Forms a team, runs one round and releases the team.
enum xnn_status tp_run_tasks_in_team(const struct tp_tasks* tasks, pthreadpool_t pool,
                                     uint32_t flags);

// Runs every task, or none if it fails with out_of_memory. flags: XNN_FLAG_DONT_SPIN_WORKERS.
TP_INLINE enum xnn_status tp_run_tasks(struct tp_tasks tasks, pthreadpool_t pool, uint32_t flags) {
  if (tasks.count != 1 || tasks.scratch_bytes > TP_STACK_SCRATCH_BYTES ||
      (pool != NULL && (flags & XNN_FLAG_DONT_SPIN_WORKERS) != 0)) {
    const struct tp_tasks copy = tasks;  // Lets the tiny path keep `tasks` in registers.
    return tp_run_tasks_in_team(&copy, pool, flags);
  }
  alignas(TP_CACHE_LINE) char scratch[TP_STACK_SCRATCH_BYTES];
  const tp_float_mode caller = tp_enter_kernel_float_mode();
  tasks.run(tasks.context, 0, scratch);
  tp_write_float_mode(caller);
  return xnn_status_success;
}
