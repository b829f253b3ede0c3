#include "src/attention/attention.h"

#include <math.h>

#include "src/base/pool.h"

enum {
  // Up to this many rows in a group do not repay copying its keys and values.
  FEW_ROWS = 12,
  // A few queries usually meet a long cache in memory, which dot products read while they compute.
  FEW_QUERIES = 8,
  FEW_CACHED_ROWS = 24,
  // Products give a thread whole strips of rows. A few queries on a few heads make too few strips,
  // and dot products can share out the keys instead.
  FEW_SEQUENCE_ROWS = 128,
  // Work is counted in multiply-adds. Reading an element of a key takes as long as this many.
  READING_WORK = 4,
  // The least work that is worth another thread.
  THREAD_WORK = 100000,
};

static size_t threads_for(const struct tp_attention_job* job, pthreadpool_t pool) {
  if (pool == NULL) {
    return 1;
  }
  const struct tp_attention_problem* problem = &job->problem;
  size_t keys = 0;
  for (size_t group = 0; group < job->groups; group += problem->kv_heads) {
    keys += tp_span_size(tp_find_group(job, group).keys) * problem->kv_heads;
  }
  const size_t work = tp_size_product(tp_size_product(keys, job->group_rows + READING_WORK),
                                      problem->head_size + problem->value_size);
  const size_t worthwhile = tp_worthwhile_threads(work, THREAD_WORK, problem->flags);
  return worthwhile > 1 ? tp_min(worthwhile, tp_threads_for_product(pool, (double)work)) : 1;
}

// The two ways round differently, so the choice rests on nothing that other sequences could change.
static bool has_few_rows(const struct tp_attention_job* job) {
  const size_t queries = job->problem.queries;
  if (queries == 1 || job->group_rows <= FEW_ROWS) {
    return true;
  }
  return queries <= FEW_QUERIES &&
         (job->group_rows <= FEW_CACHED_ROWS || job->problem.heads * queries <= FEW_SEQUENCE_ROWS);
}

enum xnn_status tp_run_attention(const struct tp_attention_problem* problem, pthreadpool_t pool) {
  const size_t group_heads = problem->heads / problem->kv_heads;
  const double scale = problem->scale != 0 ? problem->scale : 1 / sqrt((double)problem->head_size);
  struct tp_attention_job job = {
      .problem = *problem,
      .kernels = tp_kernels_for(problem->flags),
      .groups = problem->batch_size * problem->kv_heads,
      .group_heads = group_heads,
      .group_rows = group_heads * problem->queries,
      .query_factor = (float)(problem->softcap != 0 ? scale / problem->softcap : scale),
  };
  if (problem->window == 0 || problem->window > TP_TOO_LARGE) {
    job.problem.window = TP_TOO_LARGE;
  }
  // Dot products add across lanes, so their bits depend on the instruction set.
  const bool by_dots =
      has_few_rows(&job) && (problem->flags & XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC) == 0;
  return (by_dots ? tp_attend_by_dots : tp_attend_by_products)(&job, threads_for(&job, pool), pool);
}
