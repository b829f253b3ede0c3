// The driver.
#pragma once

#include "src/gemm/plan.h"

// Fails, with nothing written, if there is no memory for scratch.
// flags: XNN_FLAG_DONT_SPIN_WORKERS.
enum xnn_status tp_run_job(const struct tp_job* job, const struct tp_plan* plan, pthreadpool_t pool,
                           uint32_t flags);
