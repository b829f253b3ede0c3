// The outer half of the loop nest, which docs/architecture.md draws: tasks, their products, and the
// segments and blocks of k. pass.h has the rest.
#include "src/gemm/run.h"

#include "src/base/error.h"
#include "src/base/parallel.h"
#include "src/gemm/pass.h"
#include "src/gemm/segments.h"

struct run {
  const struct tp_job* job;
  const struct tp_plan* plan;
  char* segment_sums;  // Where tasks that share k leave their sums.
};

TP_INLINE void open_work(struct tp_work* work, const struct tp_task* task, size_t index) {
  const struct tp_product* product = &task->job->products[index];
  const struct tp_input_stager* stager = product->layout.format->stager;
  work->task = task;
  work->product = product;
  work->plan = &task->plan->products[index];
  work->is_first_product = index == 0;
  work->is_last_product = index + 1 == task->job->product_count;
  if (product->is_packed) {
    work->packed = tp_open_packed(&product->layout, product->packed + task->b_offset);
  }
  work->a = (struct tp_input_view){
      .quantization = product->quantization != NULL ? product->quantization + task->row : NULL};
  if (stager->measure != NULL) {
    const struct tp_matrix a = tp_submatrix(&product->a, task->row, 0);
    stager->measure(&work->a, task->scratch, &product->layout, &a, task->rows);
  }
}

// Takes the k of `all` a block at a time.
TP_INLINE void run_blocks(struct tp_work* work, struct tp_pass all) {
  struct tp_pass pass = all;
  do {
    pass.k = tp_min(work->plan->block_k, all.k);
    all.k -= pass.k;
    pass.ends_product = all.ends_product && all.k == 0;
    tp_run_pass(work, &pass);
    pass.first_k += pass.k;
    pass.origin = tp_from_waiting_sums;
  } while (all.k != 0);
}

// ---- Products of several segments ----

// Their passes are long, so all of them can share one copy of the code.
TP_NOINLINE void run_long_blocks(struct tp_work* work, struct tp_pass all) {
  run_blocks(work, all);
}

static size_t segment_count(const struct tp_work* work) {
  return tp_divide_up(work->product->layout.k, work->plan->segment_k);
}

// Leaves the segment's sums waiting.
static void run_segment(struct tp_work* work, size_t segment) {
  const size_t first_k = segment * work->plan->segment_k;
  const size_t k = tp_min(work->plan->segment_k, work->product->layout.k - first_k);
  run_long_blocks(work,
                  (struct tp_pass){first_k, k, segment == 0 ? tp_from_start : tp_from_zero, false});
}

static struct tp_tile tile_of(const struct tp_task* task, char* sums) {
  return (struct tp_tile){sums, task->plan->sums_stride, task->job->sum_type, task->rows,
                          task->end_column - task->column};
}

// A pass over no k at all finishes the totals and stores them.
static void finish_segments(struct tp_work* work, const void* totals) {
  const struct tp_tile tile = tile_of(work->task, work->task->sums);
  tp_round_totals(&tile, totals);
  run_long_blocks(work, (struct tp_pass){0, 0, tp_from_waiting_sums, true});
}

static void run_segments(struct tp_work* work) {
  const struct tp_task* task = work->task;
  const struct tp_tile tile = tile_of(task, task->sums);
  void* totals = task->scratch + task->plan->totals_offset;
  for (size_t segment = 0; segment < segment_count(work); segment++) {
    run_segment(work, segment);
    tp_add_segment(totals, &tile, segment == 0);
  }
  finish_segments(work, totals);
}

// ---- Tasks ----

static void find_problem(struct tp_task* task, size_t problem) {
  const struct tp_job* job = task->job;
  task->c_offset = problem * job->m * job->c.row_stride * tp_type_bytes(job->c.type);
  for (size_t dimension = job->batch.dimensions; dimension-- != 0;) {
    const size_t index = problem % job->batch.sizes[dimension];
    problem /= job->batch.sizes[dimension];
    task->a_offset += index * job->batch.a_strides[dimension];
    task->b_offset += index * job->batch.b_strides[dimension];
  }
}

// Consecutive tasks go down the rows, and so share their weights.
TP_INLINE struct tp_task find_task(const struct run* run, size_t index, char* scratch) {
  const struct tp_plan* plan = run->plan;
  struct tp_task task = {
      .job = run->job, .plan = plan, .scratch = scratch, .sums = scratch + plan->sums_offset};
  if (index != 0) {
    task.row = index % plan->m_blocks * plan->block_m;
    task.column = index / plan->m_blocks % plan->n_blocks * plan->block_n;
    find_problem(&task, index / plan->m_blocks / plan->n_blocks);
  }
  task.rows = tp_min(plan->block_m, task.job->m - task.row);
  task.end_column = tp_min(task.column + plan->block_n, task.job->n);
  return task;
}

static void run_task(const void* context, size_t index, void* scratch) {
  const struct tp_task task = find_task(context, index, scratch);
  for (size_t product = 0; product < task.job->product_count; product++) {
    struct tp_work work;
    open_work(&work, &task, product);
    const size_t k = work.product->layout.k;
    if (work.plan->segment_k == k) {
      run_blocks(&work, (struct tp_pass){0, k, tp_from_start, true});
    } else {
      run_segments(&work);
    }
  }
}

// ---- Threads that share k ----

static char* sums_of_segment(const struct run* run, size_t segment) {
  return run->segment_sums + segment * run->plan->block_m * run->plan->sums_stride;
}

static void run_segment_task(const void* context, size_t segment, void* scratch) {
  struct tp_task task = find_task(context, 0, scratch);
  task.sums = sums_of_segment(context, segment);
  struct tp_work work;
  open_work(&work, &task, 0);
  run_segment(&work, segment);
}

static void add_up_segments(const void* context, size_t index, void* scratch) {
  const struct tp_task task = find_task(context, index, scratch);
  void* totals = task.scratch + task.plan->totals_offset;
  for (size_t segment = 0; segment < task.plan->k_tasks; segment++) {
    const struct tp_tile tile = tile_of(&task, sums_of_segment(context, segment));
    tp_add_segment(totals, &tile, segment == 0);
  }
  struct tp_work work;
  open_work(&work, &task, 0);
  finish_segments(&work, totals);
}

static enum xnn_status share_k(const struct tp_job* job, const struct tp_plan* plan,
                               pthreadpool_t pool) {
  struct tp_team team;
  TP_TRY(tp_form_team(&team, pool, plan->threads, plan->scratch_bytes,
                      plan->k_tasks * plan->block_m * plan->sums_stride));
  const struct run run = {job, plan, team.shared};
  tp_run_round(&team, run_segment_task, &run, plan->k_tasks, job->flags);
  tp_run_round(&team, add_up_segments, &run, 1, job->flags);
  tp_release_team(&team);
  return xnn_status_success;
}

enum xnn_status tp_run_job(const struct tp_job* job, const struct tp_plan* plan,
                           pthreadpool_t pool) {
  if (plan->k_tasks > 1) {
    return share_k(job, plan, pool);
  }
  const struct run run = {job, plan, NULL};
  return tp_run_tasks((struct tp_tasks){run_task, &run, tp_task_count(job, plan), plan->threads,
                                        plan->scratch_bytes},
                      pool, job->flags);
}
