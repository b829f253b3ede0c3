// Plans and runs attention.
#pragma once

#include "src/attention/job.h"

// The problem has been checked, is not empty, and has its kv_heads and value_size filled in.
enum xnn_status tp_run_attention(const struct tp_attention_problem* problem, pthreadpool_t pool);

// For many rows: both products go through the matrix-multiply kernels.
enum xnn_status tp_attend_by_products(const struct tp_attention_job* job, size_t threads,
                                      pthreadpool_t pool);

// For few rows: keys and values are read once, where they lie.
enum xnn_status tp_attend_by_dots(const struct tp_attention_job* job, size_t threads,
                                  pthreadpool_t pool);
