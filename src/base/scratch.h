// Working memory for running tasks, shared by all operators.
//
// A few blocks per processor are mapped once, and cost memory only when touched.
// So run allocates nothing, needs little stack, and finds its block still in
// cache from the previous layer.
#pragma once

#include "xnnpack.h"

enum { TP_SCRATCH_BYTES = 4 << 20 };

// Called once.
enum xnn_status tp_scratch_map(size_t processors);

// Returns a page-aligned block, waiting while all are taken. A thread holds one
// at a time, and must not wait for another thread meanwhile.
void* tp_scratch_acquire(void);

void tp_scratch_release(void* block);

// Hands the pages of idle blocks back to the system.
void tp_scratch_trim(void);
