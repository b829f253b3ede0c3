// Working memory for one call.
//
// The calling thread acquires a block before it writes anything, and releases it at the end. The
// block is then kept for the next call, which so allocates nothing and finds it still in cache.
#pragma once

#include "src/base/common.h"
#include "xnnpack.h"

// The most that a plan may ask for one worker.
enum { TP_SCRATCH_BYTES = 4 << 20 };

struct tp_scratch {
  char* data;    // Aligned to a page, and uninitialized.
  size_t bytes;  // At least what was asked for.
  struct tp_scratch_slot* slot;
};

// Never waits for another thread, and a thread may hold several blocks. Fails with out_of_memory.
enum xnn_status tp_scratch_acquire(struct tp_scratch* scratch, size_t bytes);

void tp_scratch_release(const struct tp_scratch* scratch);

// Hands every block that is not in use back to the system.
void tp_scratch_trim(void);
