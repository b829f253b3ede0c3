// What a caller may pass as a pthreadpool_t: NULL, a pthreadpool, or threads that the host lends.
//
// A pthreadpool is *crowded* if it has more threads than there are cores to run them. Each of its
// calls wakes all its threads and spins until all have answered, which in a crowded pool takes
// whole time slices of the scheduler.
#pragma once

#include "src/base/common.h"
#include "tilepack.h"

size_t tp_count_threads(pthreadpool_t pool);

// How many threads a call should plan for. For a crowded pool that is 1.
static inline size_t tp_pool_threads(pthreadpool_t pool) {
  return pool != NULL ? tp_count_threads(pool) : 1;
}

// The same for a product. One that is long enough repays waking a crowded pool, and gets a thread
// for each core.
size_t tp_threads_for_product(pthreadpool_t pool, double multiply_adds);

// How many threads `work` is worth, if each needs `thread_work` to repay waking it. This may be 0.
static inline size_t tp_worthwhile_threads(size_t work, size_t thread_work, uint32_t flags) {
  // A thread that sleeps between calls takes this many times as long to wake.
  enum { SLEEP_FACTOR = 16 };
  return work / thread_work / ((flags & XNN_FLAG_DONT_SPIN_WORKERS) != 0 ? SLEEP_FACTOR : 1);
}

// How many threads of a pool can run at once right now, and whether it is crowded.
struct tp_pool_room {
  size_t threads;
  bool is_crowded;
};

struct tp_pool_room tp_room_in_pool(pthreadpool_t pool);

// Calls `work` with each index below `count`, which is at least 2, and returns when all are done.
// Afterwards a pthreadpool's threads sleep, or spin for a while in wait for more.
void tp_parallel_for(pthreadpool_t pool, size_t count, void (*work)(void* argument, size_t index),
                     void* argument, bool then_sleep);

// Whether tp_parallel_for() last left this pool's threads spinning.
bool tp_pool_is_spinning(pthreadpool_t pool);

// Sends a pool's threads to sleep, if they were left spinning.
void tp_rest_pool(pthreadpool_t pool);
