// Rows of more than one block, which threads can share.
#pragma once

#include "src/softmax/block.h"

// The scratch that tp_softmax_long_row() needs for rows of up to `channels`.
size_t tp_softmax_long_row_bytes(size_t channels);

// Does row `index` on this thread.
void tp_softmax_long_row(const struct tp_softmax_job* job, size_t index, float* scratch);

// Does every row, each on up to `threads` threads, and gives the same bits.
enum xnn_status tp_softmax_share_rows(const struct tp_softmax_job* job, size_t threads,
                                      pthreadpool_t pool);
