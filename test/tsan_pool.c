// The system's pthreadpool is not instrumented, so ThreadSanitizer cannot see how it orders tasks.
// The linker sends the library's calls here. Tasks follow the start of a call and precede its end,
// and nothing orders one task against another.

#include <pthreadpool.h>
#include <sanitizer/tsan_interface.h>

__typeof__(pthreadpool_parallelize_1d) __real_pthreadpool_parallelize_1d;
__typeof__(pthreadpool_parallelize_1d) __wrap_pthreadpool_parallelize_1d;

struct call {
  pthreadpool_task_1d_t task;
  void* context;
  char started;
  char finished;
};

static void run_task(void* argument, size_t index) {
  struct call* call = argument;
  __tsan_acquire(&call->started);
  call->task(call->context, index);
  __tsan_release(&call->finished);
}

void __wrap_pthreadpool_parallelize_1d(pthreadpool_t pool, pthreadpool_task_1d_t task,
                                       void* context, size_t range, uint32_t flags) {
  struct call call = {task, context, 0, 0};
  __tsan_release(&call.started);
  __real_pthreadpool_parallelize_1d(pool, run_task, &call, range, flags);
  __tsan_acquire(&call.finished);
}
