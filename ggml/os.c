#include "ggml/os.h"

#include <fcntl.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

void* map_memory(size_t bytes) {
  void* memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    return NULL;
  }
  (void)madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

void unmap_memory(void* memory, size_t bytes) {
  if (memory != NULL) {
    (void)munmap(memory, bytes);
  }
}

void use_small_pages(void* memory, size_t bytes) { (void)madvise(memory, bytes, MADV_NOHUGEPAGE); }

// Giving up a private page would lose its contents, so the kernel is asked about each one.
static bool are_shared(int page_map, size_t first, size_t count) {
  enum { SHARED_BIT = 61, BATCH = 1024 };
  uint64_t entries[BATCH];
  for (size_t i = 0; i < count; i++) {
    const size_t bytes = (count - i < BATCH ? count - i : BATCH) * sizeof(*entries);
    if (i % BATCH == 0 && pread(page_map, entries, bytes,
                                (off_t)((first + i) * sizeof(*entries))) != (ssize_t)bytes) {
      return false;
    }
    if ((entries[i % BATCH] >> SHARED_BIT & 1) == 0) {
      return false;
    }
  }
  return true;
}

void release_file_pages(const void* data, size_t bytes) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  const size_t first = ((uintptr_t)data + page - 1) / page, end = ((uintptr_t)data + bytes) / page;
  const int page_map = first < end ? open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC) : -1;
  if (page_map >= 0) {
    if (are_shared(page_map, first, end - first)) {
      (void)madvise((void*)(first * page), (end - first) * page, MADV_DONTNEED);
    }
    (void)close(page_map);
  }
}

size_t usable_cores(void) {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

void yield_core(void) { (void)sched_yield(); }
