// ggml's CPU back end, whose threads run all our work, and whose code runs every other node.
#pragma once

#include "ggml/interface.h"

// Finds it, and starts to watch it. Returns false if ggml has not loaded it.
bool find_cpu(void);

ggml_backend_dev_t cpu_device(void);

// What its kernels were built for, such as " SSE3 AVX AVX2 ".
const char* cpu_features(void);

// False for an x86 build without AVX, such as conda-forge's.
bool cpu_has_wide_kernels(void);

// Sets the count of threads of any back end that has one.
void set_thread_count(ggml_backend_t backend, int count);

// Without OpenMP, llama.cpp keeps a pool of spinning threads that it gives only to its own CPU back
// end, and a second pool would fight that one for the cores. So we watch for the back end that is
// given a pool, which happens just before llama.cpp sets our count of threads, and borrow it.
struct loan {
  ggml_backend_t backend;
  unsigned frees;  // How many watched back ends had been freed by then.
};

// The CPU back end that this thread has given a pool since the last call, if any.
struct loan take_loan(void);

// NULL if there was none, or if it may have been freed.
ggml_backend_t lent_backend(struct loan loan);
