#include "src/base/os.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <time.h>

void* tp_os_map(size_t bytes) {
  void* pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages != MAP_FAILED ? pages : NULL;
}

void tp_os_unmap(void* pages, size_t bytes) { (void)munmap(pages, bytes); }

uint64_t tp_os_nanoseconds(void) {
  struct timespec now;
  (void)clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static pthread_key_t thread_key;
static atomic_bool has_thread_key;

void tp_os_on_thread_exit(void (*handler)(void* value)) {
  has_thread_key = pthread_key_create(&thread_key, handler) == 0;
}

void tp_os_watch_thread(void* value) {
  if (has_thread_key) {
    (void)pthread_setspecific(thread_key, value);
  }
}

void tp_os_forget_threads(void) {
  if (atomic_exchange(&has_thread_key, false)) {
    (void)pthread_key_delete(thread_key);
  }
}

void tp_os_on_fork(void (*handler)(void)) { (void)pthread_atfork(NULL, NULL, handler); }
