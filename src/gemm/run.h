// The driver.
#pragma once

#include "src/base/pool.h"
#include "src/gemm/plan.h"

// How many threads of `pool` to plan this job for.
static inline size_t tp_job_threads(const struct tp_job* job, pthreadpool_t pool) {
  if (pool == NULL) {
    return 1;
  }
  const double outputs = (double)job->batch.count * (double)job->m * (double)job->n;
  return tp_threads_for_product(pool, outputs * (double)job->products[0].layout.k);
}

// Fails, with nothing written, if there is no memory for scratch.
enum xnn_status tp_run_job(const struct tp_job* job, const struct tp_plan* plan,
                           pthreadpool_t pool);
