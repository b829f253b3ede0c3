#include "src/base/scratch.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "src/base/common.h"
#include "src/base/error.h"

enum { MIN_BLOCKS = 16, MAX_BLOCKS = 1024 };

static char* blocks;
static size_t block_count;
static struct {
  _Alignas(TP_CACHE_LINE) atomic_bool taken;
} locks[MAX_BLOCKS];

enum xnn_status tp_scratch_map(size_t processors) {
  block_count = tp_min(tp_max(2 * processors, MIN_BLOCKS), MAX_BLOCKS);
  const size_t bytes = block_count * TP_SCRATCH_BYTES;
  blocks =
      mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (blocks == MAP_FAILED) {
    return TP_FAIL(out_of_memory, "out of memory: %zu bytes of address space for scratch", bytes);
  }
  return xnn_status_success;
}

static bool try_take(size_t index) {
  return !atomic_exchange_explicit(&locks[index].taken, true, memory_order_acquire);
}

void* tp_scratch_acquire(void) {
  // The block this thread used last is the one in its cache.
  static _Thread_local size_t favourite;
  size_t index = favourite;
  while (!try_take(index)) {
    if (++index == block_count) {
      index = 0;
      sched_yield();
    }
  }
  favourite = index;
  return blocks + index * TP_SCRATCH_BYTES;
}

void tp_scratch_release(void* block) {
  const size_t index = (size_t)((char*)block - blocks) / TP_SCRATCH_BYTES;
  atomic_store_explicit(&locks[index].taken, false, memory_order_release);
}

void tp_scratch_trim(void) {
  for (size_t index = 0; index < block_count; index++) {
    if (try_take(index)) {
      char* block = blocks + index * TP_SCRATCH_BYTES;
      (void)madvise(block, TP_SCRATCH_BYTES, MADV_DONTNEED);
      tp_scratch_release(block);
    }
  }
}
