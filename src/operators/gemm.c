// tp_gemm(): turns a list of steps into a job, leaving to the kernels whatever they can do in
// registers.
#include <math.h>

#include "src/base/error.h"
#include "src/base/parallel.h"
#include "src/gemm/plain_weights.h"
#include "src/gemm/run.h"
#include "src/operators/check_steps.h"
#include "src/operators/library.h"
#include "src/operators/packed_weights.h"

struct call {
  struct tp_job job;
  struct tp_plan plan;
};

static bool has_whole_vectors(const struct tp_job* job, const struct tp_matrix* matrix,
                              const struct tp_family* family) {
  return matrix->type == job->sum_type && matrix->column_stride == 1 &&
         (job->n & (family->vector_columns - 1U)) == 0;
}

// Appends the product `step`, and gives it the job's pending steps up to `end`.
static struct tp_product* add_product(struct tp_job* job, const struct tp_step* step,
                                      const struct tp_step* end) {
  struct tp_product* product = &job->products[job->product_count++];
  *product = (struct tp_product){
      .a = step->x, .b = step->y, .before = job->after, .before_count = (size_t)(end - job->after)};
  job->after = end + 1;
  if (step->weights != NULL) {
    tp_describe_weights(product, step->weights);
    (void)tp_locate_weights(product, step->weights);  // Only a cache can fail.
  } else {
    tp_describe_plain_weights(job, product, step->k);
  }
  if (product->layout.k == 0) {  // Empty operands may be NULL, with any strides.
    product->a = tp_row_major(step->x.type, job, 0);
    product->b = tp_row_major(step->y.type, job, 0);
  }
  return product;
}

// Kernels start from zero by themselves, which is quicker than reading it.
static void set_start(struct tp_product* product, const struct tp_matrix* start) {
  if (start->type != TP_CONSTANT || start->value != 0 || signbit(start->value)) {
    product->start = *start;
  }
}

static void fuse_start(const struct tp_job* job, struct tp_product* product) {
  const struct tp_matrix* start = &product->before->x;
  if (product->before_count == 1 && product->before->kind == TP_START &&
      (start->type == TP_CONSTANT || start->row_stride == 0 ||
       has_whole_vectors(job, start, product->layout.family))) {
    set_start(product, start);
    product->before_count = 0;
  }
}

// Consumes a bound that a kernel's clamp treats as the step does.
static bool take_bound(const struct tp_step** step, enum tp_step_kind kind, float* bound) {
  const bool fits =
      (*step)->kind == kind && (*step)->x.type == TP_CONSTANT && !isnan((*step)->x.value);
  if (fits) {
    *bound = (float)(*step)++->x.value;
  }
  return fits;
}

static void fuse_store(struct tp_job* job) {
  struct tp_product* last = &job->products[job->product_count - 1];
  const struct tp_step* step = job->after;
  struct tp_finish finish = last->finish;
  unsigned types = TP_TYPE_BIT(job->sum_type);
  if (job->sum_type == TP_F32) {
    finish.min = -INFINITY;
    finish.max = INFINITY;
    finish.clamps = take_bound(&step, TP_MAX, &finish.min);
    finish.clamps |= take_bound(&step, TP_MIN, &finish.max);
    types = last->layout.family->output_types & TP_FLOAT_TYPES;
  }
  if (step->kind == TP_STORE && tp_type_in(job->c.type, types) &&
      (job->c.column_stride == 1 || job->n == 1)) {
    last->finish = finish;
    job->after_count = 0;
  }
}

static enum xnn_status prepare(struct call* call, size_t m, size_t n, const struct tp_step* steps,
                               size_t count, uint32_t flags, pthreadpool_t pool) {
  struct tp_job* job = &call->job;
  TP_TRY(tp_check_initialized());
  TP_TRY(tp_check_steps(m, n, steps, count, &job->sum_type));
  job->flags = flags;
  job->m = m;
  job->n = n;
  job->c = steps[count - 1].x;
  job->product_count = 0;
  job->is_gated = false;
  job->batch.count = 1;
  job->batch.dimensions = 0;

  job->after = steps;
  for (const struct tp_step* step = steps; step != steps + count; step++) {
    if (step->kind == TP_PRODUCT) {
      fuse_start(job, add_product(job, step, step));
    } else if (step->kind == TP_MULTIPLY_PRODUCT) {
      const struct tp_step product = tp_factor_product(job->after - 1, step);
      set_start(add_product(job, &product, step), &step->x);
      job->is_gated = true;
    }
  }
  job->after_count = (size_t)(steps + count - job->after);
  if (!job->is_gated) {  // The gate comes between the last kernel and the store.
    fuse_store(job);
  }
  tp_find_plan(job, tp_job_threads(job, pool), &call->plan);
  return xnn_status_success;
}

enum xnn_status tp_gemm(size_t m, size_t n, const struct tp_step* steps, size_t step_count,
                        uint32_t flags, pthreadpool_t threadpool) {
  struct call call;
  TP_TRY(prepare(&call, m, n, steps, step_count, flags, threadpool));
  return tp_run_job(&call.job, &call.plan, threadpool);
}

enum xnn_status tp_gemm_check(size_t m, size_t n, const struct tp_step* steps, size_t step_count,
                              uint32_t flags) {
  (void)flags;
  enum tp_type sum_type;
  TP_TRY(tp_check_initialized());
  return tp_check_steps(m, n, steps, step_count, &sum_type);
}

enum xnn_status tp_gemm_plan(size_t m, size_t n, const struct tp_step* steps, size_t step_count,
                             uint32_t flags, pthreadpool_t threadpool,
                             struct tp_plan_info* info_out) {
  struct call call;
  TP_TRY(tp_check_pointer(info_out, "info_out"));
  TP_TRY(prepare(&call, m, n, steps, step_count, flags, threadpool));
  tp_describe_plan(&call.job, &call.plan, info_out);
  return xnn_status_success;
}
