// Spreads tasks over the caller's pthreadpool.
#pragma once

#include "src/base/common.h"
#include "src/base/float_mode.h"
#include "xnnpack.h"

typedef void (*tp_task_fn)(const void* context, size_t task);

void tp_run_tasks_on_pool(tp_task_fn run, const void* context, size_t tasks, size_t threads,
                          pthreadpool_t pool, uint32_t flags);

// Runs every task in the kernels' floating-point mode, on at most `threads`
// threads of `pool` (which may be NULL). They may all run on
// one thread in any order, so none may wait for another.
// flags: XNN_FLAG_DONT_SPIN_WORKERS.
TP_INLINE void tp_run_tasks(tp_task_fn run, const void* context, size_t tasks, size_t threads,
                            pthreadpool_t pool, uint32_t flags) {
  if (pool != NULL && threads > 1 && tasks > 1) {
    tp_run_tasks_on_pool(run, context, tasks, threads, pool, flags);
    return;
  }
  const tp_float_mode caller = tp_enter_kernel_float_mode();
  for (size_t task = 0; task < tasks; task++) {
    run(context, task);
  }
  tp_write_float_mode(caller);
}

static inline size_t tp_pool_threads(pthreadpool_t pool) {
  return pool != NULL ? pthreadpool_get_threads_count(pool) : 1;
}
