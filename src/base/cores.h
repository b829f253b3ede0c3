// How many threads can run at once, given the affinity of this process's threads and its quota.
#pragma once

#include "src/base/common.h"

// The cores that this thread and its pool can count on, up to `wanted`.
size_t tp_find_usable_cores(size_t wanted);

// The same, from an answer that is at most 50 ms old.
size_t tp_usable_cores(size_t wanted);

// This thread's latest answer however old it is, or 0. It spares the tiniest calls the clock.
size_t tp_last_usable_cores(void);

// Has tp_usable_cores() take `cores` for the truth, or with 0 go back to asking. Tests can thus run
// many threads on a small machine.
void tp_assume_cores(size_t cores);
