#include "src/base/pool.h"

#include <stdatomic.h>

#include "src/base/cores.h"

// A handle to lent threads is the address of their description, plus this. The address of a
// pthreadpool is never odd.
enum { LENT_TAG = 1 };

// Keeps a planner's arithmetic in range, whatever count a host claims.
enum { MAX_LENT_THREADS = 4096 };

pthreadpool_t tp_lend_threads(const struct tp_threads* threads) {
  return threads != NULL && threads->parallel_for != NULL
             ? (pthreadpool_t)((uintptr_t)threads + LENT_TAG)
             : NULL;
}

// Returns NULL for a pthreadpool.
static const struct tp_threads* as_lent(pthreadpool_t pool) {
  const uintptr_t address = (uintptr_t)pool;
  return (address & LENT_TAG) != 0 ? (const struct tp_threads*)(address - LENT_TAG) : NULL;
}

// A host answers for the number of threads that it lends. They may not even exist yet.
struct tp_pool_room tp_room_in_pool(pthreadpool_t pool) {
  const struct tp_threads* lent = as_lent(pool);
  if (lent != NULL) {
    return (struct tp_pool_room){tp_max(tp_min(lent->count, MAX_LENT_THREADS), 1), false};
  }
  const size_t threads = pool != NULL ? pthreadpool_get_threads_count(pool) : 1;
  const size_t cores = threads > 1 ? tp_usable_cores(threads) : 1;
  return (struct tp_pool_room){cores, cores < threads};
}

// An old count of cores will do for planning, since a call asks again before it wakes a thread.
size_t tp_count_threads(pthreadpool_t pool) {
  if (as_lent(pool) == NULL) {
    const size_t threads = pthreadpool_get_threads_count(pool);
    if (threads <= tp_last_usable_cores()) {
      return threads;
    }
  }
  const struct tp_pool_room room = tp_room_in_pool(pool);
  return room.is_crowded ? 1 : room.threads;
}

// Waking a crowded pool can take a time slice or two of about 4 ms. This much work takes the
// fastest int8 kernels some 10 ms on one core.
#define REPAYS_CROWDED_POOL 4e9

size_t tp_threads_for_product(pthreadpool_t pool, double multiply_adds) {
  return multiply_adds >= REPAYS_CROWDED_POOL ? tp_room_in_pool(pool).threads
                                              : tp_pool_threads(pool);
}

// The pools that were left spinning, by a hash of their address. An entry is only ever compared,
// so it may outlive its pool. Where two pools collide, one spins until it tires by itself.
static _Atomic(pthreadpool_t)* spinning_entry(pthreadpool_t pool) {
  enum { BITS = 8 };
  static _Atomic(pthreadpool_t) entries[1 << BITS];
  return &entries[((uint64_t)(uintptr_t)pool * 0x9E3779B97F4A7C15U) >> (64 - BITS)];
}

bool tp_pool_is_spinning(pthreadpool_t pool) { return *spinning_entry(pool) == pool; }

void tp_parallel_for(pthreadpool_t pool, size_t count, void (*work)(void* argument, size_t index),
                     void* argument, bool then_sleep) {
  const struct tp_threads* lent = as_lent(pool);
  if (lent != NULL) {
    lent->parallel_for(lent->context, count, work, argument);
    return;
  }
  pthreadpool_parallelize_1d(pool, work, argument, count,
                             then_sleep ? PTHREADPOOL_FLAG_YIELD_WORKERS : 0);
  if (tp_pool_is_spinning(pool) == then_sleep) {
    *spinning_entry(pool) = then_sleep ? NULL : pool;
  }
}

static void do_nothing(void* argument, size_t index) { (void)argument, (void)index; }

// A pthreadpool learns that it should sleep only from a call that reaches its threads.
void tp_rest_pool(pthreadpool_t pool) {
  if (pool != NULL && tp_pool_is_spinning(pool)) {
    tp_parallel_for(pool, 2, do_nothing, NULL, true);
  }
}
