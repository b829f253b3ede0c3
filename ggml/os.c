#include "ggml/os.h"

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

// Giving up private pages would lose their contents, so the map must be a shared one.
static bool find_file_map(uintptr_t address, uintptr_t* start, uintptr_t* end) {
  FILE* maps = fopen("/proc/self/maps", "re");
  char *line = NULL, *rest = NULL;
  size_t capacity = 0;
  // Lines are in order of address, and begin like "7f00-7f80 r--s".
  for (*end = 0; maps != NULL && *end <= address && getline(&line, &capacity, maps) > 0;) {
    *start = strtoull(line, &rest, 16);
    *end = strtoull(rest + 1, &rest, 16);
  }
  const bool is_found = address < *end && address >= *start && strncmp(rest, " r--s", 5) == 0;
  free(line);
  if (maps != NULL) {
    (void)fclose(maps);
  }
  return is_found;
}

void release_file_pages(const void* data, size_t bytes, size_t margin) {
  const uintptr_t address = (uintptr_t)data;
  uintptr_t start = 0, end = 0;
  if (find_file_map(address, &start, &end)) {
    start = address - start > margin ? address - margin : start;
    end = end - address > bytes + margin ? address + bytes + margin : end;
    start -= start % (uintptr_t)sysconf(_SC_PAGESIZE);
    (void)madvise((void*)start, end - start, MADV_DONTNEED);
  }
}

void yield_core(void) { (void)sched_yield(); }

struct thread {
  void (*work)(void* argument, size_t index);
  void* argument;
  size_t index;
  pthread_t handle;
  bool has_started;
};

static void* run_thread(void* argument) {
  const struct thread* thread = argument;
  thread->work(thread->argument, thread->index);
  return NULL;
}

void run_on_new_threads(void* context, size_t count, void (*work)(void* argument, size_t index),
                        void* argument) {
  (void)context;
  struct thread threads[MAX_NEW_THREADS];
  for (size_t i = 0; i < count; i++) {
    threads[i] = (struct thread){.work = work, .argument = argument, .index = i};
    threads[i].has_started =
        i != 0 && pthread_create(&threads[i].handle, NULL, run_thread, &threads[i]) == 0;
  }
  for (size_t i = 0; i < count; i++) {
    if (threads[i].has_started) {
      (void)pthread_join(threads[i].handle, NULL);
    } else {
      work(argument, i);
    }
  }
}
