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
  work->sums = task->scratch + work->plan->sums_offset;
  work->gate = NULL;
  if (product->is_packed) {
    work->packed = tp_open_packed(&product->layout, product->packed + task->b_offset);
  }
  work->strip.a = (struct tp_input_view){
      .quantization = product->quantization != NULL ? product->quantization + task->row : NULL};
  if (stager->measure != NULL) {
    const struct tp_matrix a = tp_submatrix(&product->a, task->row, 0);
    stager->measure(&work->strip.a, task->scratch, &product->layout, &a, task->rows);
  }
}

// Takes the k of `all` a block at a time. `count` is as for tp_run_pass().
TP_INLINE void run_blocks(struct tp_work* works, size_t count, struct tp_pass all) {
  struct tp_pass pass = all;
  do {
    pass.k = tp_min(works->plan->block_k, all.k);
    if (pass.first_k < works->plan->ragged_k) {
      pass.k = tp_min(pass.k, works->plan->ragged_k - pass.first_k);
    }
    all.k -= pass.k;
    pass.ends_product = all.ends_product && all.k == 0;
    tp_run_pass(works, count, &pass);
    pass.first_k += pass.k;
    pass.origin = tp_from_waiting_sums;
  } while (all.k != 0);
}

// ---- Products of several segments, and gated ones ----

// Their passes are long, so all of them can share one copy of the code.
TP_NOINLINE void run_long_blocks(struct tp_work* works, size_t count, struct tp_pass all) {
  run_blocks(works, count, all);
}

// Leaves the segment's sums waiting.
static void run_segment(struct tp_work* works, size_t count, size_t segment) {
  const size_t first_k = segment * works->plan->segment_k;
  const size_t k = tp_min(works->plan->segment_k, works->product->layout.k - first_k);
  run_long_blocks(works, count,
                  (struct tp_pass){first_k, k, segment == 0 ? tp_from_start : tp_from_zero, false});
}

static struct tp_tile all_sums(const struct tp_work* work) {
  return waiting_tile(work, work->task->column, work->task->end_column - work->task->column);
}

static void* totals_of(const struct tp_work* work) {
  return work->task->scratch + work->plan->totals_offset;
}

static void add_segment(const struct tp_work* work, size_t segment) {
  const struct tp_tile sums = all_sums(work);
  tp_add_segment(totals_of(work), &sums, segment == 0);
}

// A pass over no k at all finishes the totals and stores them.
static void finish_segments(struct tp_work* works, size_t count) {
  for (size_t i = 0; i < count; i++) {
    const struct tp_tile sums = all_sums(&works[i]);
    tp_round_totals(&sums, totals_of(&works[i]));
  }
  run_long_blocks(works, count, (struct tp_pass){0, 0, tp_from_waiting_sums, true});
}

static void run_segments(struct tp_work* works, size_t count) {
  const size_t k = works->product->layout.k;
  if (works->plan->segment_k == k) {
    run_long_blocks(works, count, (struct tp_pass){0, k, tp_from_start, true});
    return;
  }
  for (size_t segment = 0; segment * works->plan->segment_k < k; segment++) {
    run_segment(works, count, segment);
    for (size_t i = 0; i < count; i++) {
      add_segment(&works[i], segment);
    }
  }
  finish_segments(works, count);
}

static void run_gated(const struct tp_task* task) {
  struct tp_work works[2];
  open_work(&works[0], task, 0);
  open_work(&works[1], task, 1);
  works[1].gate = &works[0];
  run_segments(works, 2);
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
TP_INLINE void open_task(struct tp_task* task, const struct run* run, size_t index, char* scratch) {
  const struct tp_plan* plan = run->plan;
  task->job = run->job;
  task->plan = plan;
  task->scratch = scratch;
  task->row = task->column = task->a_offset = task->b_offset = task->c_offset = 0;
  if (index != 0) {
    task->row = index % plan->m_blocks * plan->block_m;
    task->column = index / plan->m_blocks % plan->n_blocks * plan->block_n;
    find_problem(task, index / plan->m_blocks / plan->n_blocks);
  }
  task->rows = tp_min(plan->block_m, task->job->m - task->row);
  task->end_column = tp_min(task->column + plan->block_n, task->job->n);
}

static void run_task(const void* context, size_t index, void* scratch) {
  struct tp_task task;
  open_task(&task, context, index, scratch);
  if (task.job->is_gated) {
    run_gated(&task);
    return;
  }
  for (size_t product = 0; product < task.job->product_count; product++) {
    struct tp_work work;
    open_work(&work, &task, product);
    const size_t k = work.product->layout.k;
    if (work.plan->segment_k == k) {
      run_blocks(&work, 1, (struct tp_pass){0, k, tp_from_start, true});
    } else {
      run_segments(&work, 1);
    }
  }
}

// The smallest jobs take less time in the kernels than on the way there. This goes straight there.
static void run_direct(const void* context, size_t index, void* scratch) {
  (void)index;
  const struct run* run = context;
  const struct tp_job* job = run->job;
  const struct tp_product* product = job->products;
  const struct tp_layout* layout = &product->layout;
  const struct tp_packed packed = tp_open_packed(layout, product->packed);
  const size_t size = tp_type_bytes(job->c.type);
  struct tp_strip strip;
  strip.a = (struct tp_input_view){.quantization = product->quantization};
  take_input(&strip, layout, run->plan->products, scratch, &product->a, job->m, layout->k);
  size_t width = run->plan->strip_columns;
  for (size_t column = 0, span = 0; column < job->n; column += span) {
    width = tp_first_width(layout->family, width, job->n - column);
    span = tp_max((job->n - column) & -width, width);
    strip.b = tp_view_packed(layout, &packed, 0, column);
    strip.start = packed_start(product, column);
    strip.c = (struct tp_output_view){(char*)job->c.data + column * size,
                                      job->c.row_stride * size,
                                      tp_min(span, job->n - column),
                                      job->c.type,
                                      &product->finish,
                                      column};
    strip.prefetch = (struct tp_prefetch){(uintptr_t)strip.b.values.data, 0};
    tp_multiply_strip(layout->family, width, &strip, job->m);
  }
}

// ---- Threads that share k ----

static char* sums_of_segment(const struct run* run, size_t segment) {
  return run->segment_sums + segment * run->plan->block_m * run->plan->sums_stride;
}

static void run_segment_task(const void* context, size_t segment, void* scratch) {
  struct tp_task task;
  struct tp_work work;
  open_task(&task, context, 0, scratch);
  open_work(&work, &task, 0);
  work.sums = sums_of_segment(context, segment);
  run_segment(&work, 1, segment);
}

static void add_up_segments(const void* context, size_t index, void* scratch) {
  struct tp_task task;
  struct tp_work work;
  open_task(&task, context, index, scratch);
  open_work(&work, &task, 0);
  for (size_t segment = 0; segment < task.plan->k_tasks; segment++) {
    work.sums = sums_of_segment(context, segment);
    add_segment(&work, segment);
  }
  finish_segments(&work, 1);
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
  if (plan->is_direct) {
    return tp_run_tasks((struct tp_tasks){run_direct, &run, 1, 1, plan->scratch_bytes}, pool,
                        job->flags);
  }
  return tp_run_tasks((struct tp_tasks){run_task, &run, tp_task_count(job, plan), plan->threads,
                                        plan->scratch_bytes},
                      pool, job->flags);
}
