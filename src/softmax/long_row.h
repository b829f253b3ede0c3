// Rows of more than one block, which threads can share.
#pragma once

#include "src/softmax/block.h"

// Does row `index` on this thread, which holds the scratch block `scratch`.
void tp_softmax_long_row(const struct tp_softmax_job* job, size_t index, float* scratch);

// Gives the same bits on up to `threads` threads. The caller holds no scratch block.
// flags: XNN_FLAG_DONT_SPIN_WORKERS.
void tp_softmax_share_row(const struct tp_softmax_job* job, size_t index, size_t threads,
                          pthreadpool_t pool, uint32_t flags);
