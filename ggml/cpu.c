#include "ggml/cpu.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

static ggml_backend_dev_t device;
static char features[256] = " ";

ggml_backend_dev_t cpu_device(void) { return device; }

const char* cpu_features(void) { return features; }

bool cpu_has_wide_kernels(void) {
  return strstr(features, " SSE3 ") == NULL || strstr(features, " AVX ") != NULL;
}

void set_thread_count(ggml_backend_t backend, int count) {
  const ggml_backend_set_n_threads_t set =
      (ggml_backend_set_n_threads_t)ggml_backend_reg_get_proc_address(backend->device->reg,
                                                                      "ggml_backend_set_n_threads");
  if (set != NULL) {
    set(backend, count);
  }
}

// ---- Borrowing ----

static const char set_pool_name[] = "ggml_backend_cpu_set_threadpool";

// The CPU's own functions, which ours stand in front of.
static void* (*cpu_get_proc_address)(ggml_backend_reg_t reg, const char* name);
static void (*cpu_set_pool)(ggml_backend_t backend, ggml_threadpool_t pool);
static void (*_Atomic cpu_free)(ggml_backend_t backend);

static atomic_uint frees;
static _Thread_local struct loan latest;

static void count_and_free(ggml_backend_t backend) {
  frees++;
  cpu_free(backend);
}

static void note_and_set_pool(ggml_backend_t backend, ggml_threadpool_t pool) {
  if (backend->free != count_and_free) {
    cpu_free = backend->free;
    backend->free = count_and_free;
  }
  latest = (struct loan){backend, frees};
  cpu_set_pool(backend, pool);
}

static void* get_proc_address(ggml_backend_reg_t reg, const char* name) {
  return strcmp(name, set_pool_name) == 0 ? (void*)note_and_set_pool
                                          : cpu_get_proc_address(reg, name);
}

struct loan take_loan(void) {
  const struct loan loan = latest;
  latest.backend = NULL;
  return loan;
}

ggml_backend_t lent_backend(struct loan loan) { return loan.frees == frees ? loan.backend : NULL; }

// ---- Finding it ----

static void meet_cpu(void) {
  device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  ggml_backend_reg_t reg = device->reg;
  cpu_get_proc_address = reg->get_proc_address;
  cpu_set_pool =
      (void (*)(ggml_backend_t, ggml_threadpool_t))cpu_get_proc_address(reg, set_pool_name);
  reg->get_proc_address = get_proc_address;

  const ggml_backend_get_features_t get_features =
      (ggml_backend_get_features_t)cpu_get_proc_address(reg, "ggml_backend_get_features");
  for (const struct ggml_backend_feature* each = get_features(reg); each->name != NULL; each++) {
    const size_t length = strlen(features);
    (void)snprintf(features + length, sizeof(features) - length, "%s ", each->name);
  }
}

bool find_cpu(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU) != NULL &&
         pthread_once(&once, meet_cpu) == 0;
}
