// The driver.
#pragma once

#include "src/gemm/plan.h"

// flags: XNN_FLAG_DONT_SPIN_WORKERS.
void tp_run_job(const struct tp_job* job, const struct tp_plan* plan, pthreadpool_t pool,
                uint32_t flags);
