// Loads a shared Tilepack, uses it and unloads it, many times over, and checks that nothing is
// left. Usage: unload LIBRARY

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tilepack.h"

enum { SIZE = 96, ROUNDS = 200 };

static void* library;
static pthread_barrier_t barrier;

static void require(bool holds, const char* what) {
  if (!holds) {
    (void)fprintf(stderr, "unload: expected %s\n", what);
    exit(1);
  }
}

#define FROM_LIBRARY(name) ((__typeof__(name)*)dlsym(library, #name))

// Both operands are converted from bf16, which takes scratch.
static void multiply(void) {
  uint16_t ones[SIZE * SIZE];
  float product[SIZE * SIZE];
  for (size_t i = 0; i < SIZE * SIZE; i++) {
    ones[i] = 0x3F80;
  }
  const struct tp_matrix matrix = tp_column_major(TP_BF16, ones, SIZE);
  const struct tp_step steps[] = {tp_product(matrix, matrix, SIZE),
                                  tp_store(tp_row_major(TP_F32, product, SIZE))};
  require(FROM_LIBRARY(tp_gemm)(SIZE, SIZE, steps, 2, 0, NULL) == xnn_status_success &&
              product[0] == (float)SIZE,
          "the product");
}

static void* use_and_outlive_library(void* unused) {
  multiply();
  pthread_barrier_wait(&barrier);
  pthread_barrier_wait(&barrier);
  return unused;
}

static void load_use_and_unload(const char* path) {
  library = dlopen(path, RTLD_NOW);
  require(library != NULL && FROM_LIBRARY(xnn_initialize)(NULL) == xnn_status_success, "to load");
  pthread_t thread;
  require(pthread_create(&thread, NULL, use_and_outlive_library, NULL) == 0, "a thread");
  multiply();
  pthread_barrier_wait(&barrier);
  require(dlclose(library) == 0 && dlopen(path, RTLD_NOW | RTLD_NOLOAD) == NULL, "to unload");
  pthread_barrier_wait(&barrier);
  pthread_join(thread, NULL);
}

static long mapped_bytes(void) {
  char line[128];
  FILE* file = fopen("/proc/self/statm", "r");
  require(file != NULL && fgets(line, sizeof(line), file) != NULL, "/proc/self/statm");
  (void)fclose(file);
  return strtol(line, NULL, 10) * sysconf(_SC_PAGESIZE);
}

// Keys are handed out from the lowest, so one that leaked would raise this.
static pthread_key_t next_thread_key(void) {
  pthread_key_t key;
  require(pthread_key_create(&key, NULL) == 0 && pthread_key_delete(key) == 0, "a thread key");
  return key;
}

int main(int count, char** arguments) {
  require(count == 2, "the path of libtilepack.so");
  // cpuinfo never frees its own tables, so it stays loaded.
  require(dlopen("libcpuinfo.so", RTLD_NOW) != NULL, "cpuinfo");
  pthread_barrier_init(&barrier, NULL, 2);
  const pthread_key_t key = next_thread_key();
  load_use_and_unload(arguments[1]);  // The C library keeps the first thread's stack and heap.
  const long before = mapped_bytes();
  for (int round = 0; round < ROUNDS; round++) {
    load_use_and_unload(arguments[1]);
  }
  const long growth = mapped_bytes() - before;
  printf("%d loads left %ld bytes mapped\n", ROUNDS, growth);
  require(growth < ROUNDS * 1024, "no memory to be left");
  require(next_thread_key() == key, "no thread key to be left");

  const pid_t child = fork();
  if (child == 0) {
    _exit(0);
  }
  int status = -1;
  require(waitpid(child, &status, 0) == child && status == 0, "no fork handler to be left");
  return 0;
}
