#include "src/base/parallel.h"

#include <stdatomic.h>

struct shared_tasks {
  tp_task_fn run;
  const void* context;
  size_t count;
  _Alignas(TP_CACHE_LINE) atomic_size_t next;
};

// A worker starts with the task of its own number, so a repeated call finds its
// data in the same core's cache, and then takes whatever is left.
static void work(void* context, size_t worker) {
  struct shared_tasks* tasks = context;
  const tp_float_mode caller = tp_enter_kernel_float_mode();
  for (size_t task = worker; task < tasks->count;
       task = atomic_fetch_add_explicit(&tasks->next, 1, memory_order_relaxed)) {
    tasks->run(tasks->context, task);
  }
  tp_write_float_mode(caller);
}

void tp_run_tasks_on_pool(tp_task_fn run, const void* context, size_t tasks, size_t threads,
                          pthreadpool_t pool, uint32_t flags) {
  const size_t workers = tp_min(tp_min(threads, tasks), tp_pool_threads(pool));
  struct shared_tasks shared = {.run = run, .context = context, .count = tasks, .next = workers};
  pthreadpool_parallelize_1d(
      pool, work, &shared, workers,
      (flags & XNN_FLAG_DONT_SPIN_WORKERS) != 0 ? PTHREADPOOL_FLAG_YIELD_WORKERS : 0);
}
