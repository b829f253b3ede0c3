#include "src/softmax/softmax.h"

#include <string.h>

#include "src/base/parallel.h"
#include "src/softmax/long_row.h"

enum {
  // f32 rows that make a single block are staged in their output, which saves cache, if they are
  // at least this long and there are more than FEW_FLOATS in all. Otherwise scratch is quicker.
  MIN_CHANNELS_IN_OUTPUT = 64,
  FEW_FLOATS = 256,
  // Work is counted in elements. Starting and ending a row takes as long as this many.
  ROW_WORK = 24,
  // The least work that is worth another thread, if it takes whole rows or part of one row.
  THREAD_WORK = 24576,
  SHARED_ROW_WORK = 49152,
};

#define SECONDS_PER_WORK 8e-11

struct plan {
  struct tp_softmax_job job;
  size_t threads;
  size_t tasks;
  size_t staging_bytes;
  bool shares_rows;  // All threads work on one row at a time.
};

static size_t work_of(const struct tp_softmax_problem* problem) {
  // Causal rows grow evenly, so the middle one has the average length.
  const size_t middle = tp_visible_channels(problem, problem->rows / 2);
  return tp_size_product(problem->rows, middle + ROW_WORK);
}

TP_INLINE void make_plan(struct plan* plan, const struct tp_softmax_kernels* kernels,
                         const struct tp_softmax_problem* problem, size_t threads) {
  tp_softmax_prepare(&plan->job, kernels, problem);
  plan->threads = plan->tasks = 1;
  plan->shares_rows = false;
  if (threads > 1 && problem->rows != 0) {
    const size_t worthwhile =
        tp_min(tp_worthwhile_threads(work_of(problem), THREAD_WORK, problem->flags), problem->rows);
    const size_t threads_by_rows = tp_max(tp_min(threads, worthwhile), 1);
    const size_t threads_per_row = tp_min(
        threads,
        tp_worthwhile_threads(tp_visible_channels(problem, 0), SHARED_ROW_WORK, problem->flags));
    // A shared row takes up to 3/2 as much work. That wins if whole rows would leave threads idle.
    plan->shares_rows =
        threads_per_row > 1 &&
        3 * problem->rows < 2 * threads_per_row * tp_divide_up(problem->rows, threads_by_rows);
    plan->threads = plan->shares_rows ? threads_per_row : threads_by_rows;
    // Causal rows differ in length, so they are dealt out in smaller pieces.
    const size_t pieces = (problem->flags & TP_SOFTMAX_CAUSAL) != 0 ? 4 : 1;
    plan->tasks = plan->threads > 1 ? tp_min(plan->threads * pieces, problem->rows) : 1;
  }
}

// The scratch that a task of whole rows needs, or 0 if it stages them in the output.
TP_INLINE size_t staging_bytes(const struct tp_softmax_job* job) {
  const struct tp_softmax_problem* problem = job->problem;
  if (problem->channels > TP_BLOCK_CHANNELS) {
    return tp_softmax_long_row_bytes(problem->channels);
  }
  const size_t floats = job->block_rows * tp_align(problem->channels, TP_MIN_STAGED);
  const bool in_output = floats > FEW_FLOATS && job->can_stage_in_output &&
                         problem->rows <= job->block_rows &&
                         problem->channels >= MIN_CHANNELS_IN_OUTPUT;
  return in_output ? 0 : floats * sizeof(float);
}

static void do_rows(const void* context, size_t task, void* scratch) {
  const struct plan* plan = context;
  const struct tp_softmax_job* job = &plan->job;
  const struct tp_softmax_problem* problem = job->problem;
  size_t row = 0, end = problem->rows;
  if (plan->tasks > 1) {
    const size_t share = tp_divide_up(problem->rows, plan->tasks);
    row = task * share;
    end = tp_min(row + share, end);
  }
  while (row < end) {
    const size_t visible = tp_visible_channels(problem, row);
    size_t rows = 1;
    if (visible == 0) {
      tp_softmax_write_hidden(job, row, 0, 0.0);
    } else if (visible > TP_BLOCK_CHANNELS) {
      tp_softmax_long_row(job, row, scratch);
    } else {
      const bool grows = visible < problem->channels;
      const size_t longest = tp_min(problem->channels, TP_BLOCK_CHANNELS);
      rows = grows ? tp_min(end - row, longest - visible + 1) : end - row;
      tp_softmax_rows(job, row, rows, visible, grows, plan->staging_bytes != 0 ? scratch : NULL);
    }
    row += rows;
  }
}

enum xnn_status tp_softmax_run(const struct tp_softmax_kernels* kernels,
                               const struct tp_softmax_problem* problem, pthreadpool_t pool) {
  struct plan plan;
  const bool is_small = problem->rows * (problem->channels + ROW_WORK) < THREAD_WORK;
  make_plan(&plan, kernels, problem, is_small ? 1 : tp_pool_threads(pool));
  if (plan.shares_rows) {
    return tp_softmax_share_rows(&plan.job, plan.threads, pool);
  }
  plan.staging_bytes = staging_bytes(&plan.job);
  return tp_run_tasks(
      (struct tp_tasks){do_rows, &plan, plan.tasks, plan.threads, plan.staging_bytes}, pool,
      problem->flags);
}

struct displaced_plan {
  const struct tp_softmax_problem* problem;
  struct plan in_place;
};

static void move_row_if(const struct tp_softmax_problem* problem, size_t row, bool moves_down) {
  const char* from = tp_softmax_input(problem, row, 0);
  char* to = tp_softmax_output(problem, row, 0);
  if (((uintptr_t)to < (uintptr_t)from) == moves_down) {
    memmove(to, from, problem->channels * tp_type_bytes(problem->type));
  }
}

// Moves each row to its output, and then works in place. A row that moves down in memory can land
// only on earlier rows that also move down, and one that moves up only on later rows that move up.
static void move_and_do_rows(const void* context, size_t task, void* scratch) {
  const struct displaced_plan* plan = context;
  for (size_t row = 0; row < plan->problem->rows; row++) {
    move_row_if(plan->problem, row, true);
  }
  for (size_t row = plan->problem->rows; row-- != 0;) {
    move_row_if(plan->problem, row, false);
  }
  do_rows(&plan->in_place, task, scratch);
}

enum xnn_status tp_softmax_run_displaced(const struct tp_softmax_kernels* kernels,
                                         const struct tp_softmax_problem* problem,
                                         pthreadpool_t pool) {
  struct tp_softmax_problem in_place = *problem;
  in_place.input = problem->output;
  in_place.input_stride = problem->output_stride;
  struct displaced_plan plan = {.problem = problem};
  make_plan(&plan.in_place, kernels, &in_place, 1);
  plan.in_place.staging_bytes = staging_bytes(&plan.in_place.job);
  return tp_run_tasks((struct tp_tasks){move_and_do_rows, &plan, 1, 1, plan.in_place.staging_bytes},
                      pool, problem->flags);
}

struct tp_plan_info tp_softmax_plan(const struct tp_softmax_kernels* kernels,
                                    const struct tp_softmax_problem* problem, size_t threads) {
  struct plan plan;
  make_plan(&plan, kernels, problem, threads);
  return (struct tp_plan_info){
      .kernel = kernels->name,
      .block_m = plan.job.block_rows,
      .block_n = tp_min(problem->channels, TP_BLOCK_CHANNELS),
      .threads = plan.threads,
      .predicted_seconds = (double)work_of(problem) * SECONDS_PER_WORK / (double)plan.threads,
  };
}
