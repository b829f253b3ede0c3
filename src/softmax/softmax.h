// Runs a softmax: picks a method for each row, and spreads the work over threads.
#pragma once

#include "src/softmax/kernels.h"

// The problem has been checked. Its type may also be TP_U8, with a scale and no mask or option.
// Fails, with nothing written, if there is no memory for scratch.
enum xnn_status tp_softmax_run(const struct tp_softmax_kernels* kernels,
                               const struct tp_softmax_problem* problem, pthreadpool_t pool);

// The same for an output that overlaps the input in any way, without mask or causal masking. It
// uses one thread.
enum xnn_status tp_softmax_run_displaced(const struct tp_softmax_kernels* kernels,
                                         const struct tp_softmax_problem* problem,
                                         pthreadpool_t pool);

// What tp_softmax_run() would do with a pool of `threads`. It reads no matrix.
struct tp_plan_info tp_softmax_plan(const struct tp_softmax_kernels* kernels,
                                    const struct tp_softmax_problem* problem, size_t threads);
