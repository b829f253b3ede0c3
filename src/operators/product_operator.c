#include "src/operators/product_operator.h"

#include <fp16.h>
#include <math.h>
#include <string.h>

#include "src/base/error.h"
#include "src/base/memory.h"
#include "src/base/parallel.h"
#include "src/gemm/costs.h"
#include "src/gemm/run.h"
#include "src/operators/check_overlap.h"
#include "src/operators/check_weights.h"

static bool is_empty(const struct tp_job* job) { return job->m == 0 || job->batch.count == 0; }

static void refresh_copy(const struct tp_saved_operand* saved) {
  if (saved->copy != NULL) {
    memcpy(saved->copy, saved->original, saved->bytes);
  }
}

static void drop_copy(struct tp_saved_operand* saved) {
  if (saved->copy != NULL) {
    tp_free(saved->copy);
    saved->copy = NULL;
  }
}

enum xnn_status tp_run_product_operator(const struct xnn_operator* op, pthreadpool_t pool) {
  const struct tp_product_operator* product = (const struct tp_product_operator*)op;
  if (is_empty(&product->job)) {
    return xnn_status_success;
  }
  refresh_copy(&product->saved_weights);
  refresh_copy(&product->saved_bias);
  const size_t threads = tp_job_threads(&product->job, pool);
  if (threads == product->planned_threads) {
    return tp_run_job(&product->job, &product->plan, pool);
  }
  struct tp_plan plan;
  tp_find_plan(&product->job, threads, &plan);
  return tp_run_job(&product->job, &plan, pool);
}

void tp_describe_product_operator(const struct xnn_operator* op, struct tp_plan_info* info) {
  const struct tp_product_operator* product = (const struct tp_product_operator*)op;
  tp_describe_plan(&product->job, &product->plan, info);
}

void tp_release_product_operator(struct xnn_operator* op) {
  tp_free(tp_as_product(op)->weights.data);
  drop_copy(&tp_as_product(op)->saved_weights);
  drop_copy(&tp_as_product(op)->saved_bias);
}

static float rounded_to(enum tp_type type, float bound) {
  return type == TP_F16 ? fp16_ieee_to_fp32_value(fp16_ieee_from_fp32_value(bound)) : bound;
}

enum xnn_status tp_create_product_operator(const struct tp_operator_class* kind,
                                           const struct tp_product_settings* settings,
                                           xnn_operator_t* op_out) {
  TP_TRY(tp_check_pointer(op_out, "op_out"));
  TP_TRY(tp_check_bounds(settings->min, settings->max));
  xnn_operator_t base;
  TP_TRY(tp_operator_create(kind, sizeof(struct tp_product_operator), settings->flags, &base));

  struct tp_product_operator* op = tp_as_product(base);
  struct tp_product* product = &op->job.products[0];
  if (settings->weights != NULL) {
    const enum xnn_status status =
        tp_store_weights(&op->weights, settings->weights, settings->cache);
    if (status != xnn_status_success) {
      tp_free(op);
      return status;
    }
    tp_describe_weights(product, &op->weights);
    op->groups = settings->weights->groups;
  }
  product->a = tp_row_major(settings->input_type, NULL, 0);
  product->finish.min = rounded_to(settings->output_type, settings->min);
  product->finish.max = rounded_to(settings->output_type, settings->max);
  product->finish.clamps = product->finish.min != -INFINITY || product->finish.max != INFINITY;
  op->job.n = product->layout.n;
  op->job.c = tp_row_major(settings->output_type, NULL, 0);
  op->job.flags = settings->flags;
  op->job.product_count = 1;
  op->job.batch.count = op->input_count = op->weights_count = 1;
  *op_out = base;
  return xnn_status_success;
}

enum xnn_status tp_plan_product_operator(struct tp_product_operator* op, pthreadpool_t pool) {
  struct tp_job* job = &op->job;
  const struct tp_product* product = &job->products[0];
  job->sum_type = (enum tp_type)product->layout.family->sum_type;
  const size_t rows = job->batch.count <= 1 ? job->m : tp_size_product(job->batch.count, job->m);
  op->planned_threads = 0;
  TP_TRY(tp_check_extent(&product->a, rows, product->layout.k, "input"));
  TP_TRY(tp_check_extent(&job->c, rows, job->n, "output"));
  if (!product->is_packed) {
    TP_TRY(tp_check_extent(&product->b, product->layout.k, job->n, "kernel"));
  }
  op->planned_threads = tp_job_threads(job, pool);
  op->planned_costs = TP_READ(tp_costs.version);
  tp_find_plan(job, op->planned_threads, &op->plan);
  tp_operator_end_reshape(&op->base, is_empty(job));
  return xnn_status_success;
}

bool tp_has_current_plan(const struct tp_product_operator* op, pthreadpool_t pool) {
  return op->planned_threads == tp_job_threads(&op->job, pool) &&
         op->planned_costs == TP_READ(tp_costs.version);
}

// If the output overlaps the `count` elements of `operand`, points it at room for a copy.
TP_INLINE enum xnn_status save_if_overwritten(struct tp_saved_operand* saved,
                                              struct tp_matrix* operand, size_t count,
                                              struct tp_footprint output) {
  const size_t bytes = count * tp_type_bytes(operand->type);
  drop_copy(saved);
  if (!tp_overlap(output, tp_array_footprint(operand->data, bytes))) {
    return xnn_status_success;
  }
  *saved = (struct tp_saved_operand){
      operand->data, tp_allocate(bytes, "a copy of weights that the output overlaps"), bytes};
  operand->data = saved->copy;
  return saved->copy != NULL ? xnn_status_success : xnn_status_out_of_memory;
}

enum xnn_status tp_bind_product_operator(struct tp_product_operator* op, const void* input,
                                         const char* input_name, const void* weights,
                                         void* output) {
  struct tp_job* job = &op->job;
  struct tp_product* product = &job->products[0];
  product->a.data = input;
  product->b.data = weights;
  job->c.data = output;
  if (product->is_packed) {
    TP_TRY(tp_locate_weights(product, &op->weights));
  }
  if (!is_empty(job)) {
    TP_TRY(tp_check_pointer(input, input_name));
    TP_TRY(product->is_packed ? xnn_status_success : tp_check_pointer(weights, "kernel"));
    TP_TRY(tp_check_pointer(output, "output"));
    const size_t k = product->layout.k;
    const struct tp_footprint written =
        tp_matrix_footprint(&job->c, job->batch.count * job->m, job->n);
    TP_TRY(tp_check_apart(written, "output",
                          tp_matrix_footprint(&product->a, op->input_count * job->m, k),
                          input_name));
    if (product->quantization != NULL) {
      const size_t bytes = job->m * sizeof(*product->quantization);
      TP_TRY(tp_check_apart(written, "output", tp_array_footprint(product->quantization, bytes),
                            "quantization_params"));
    }
    if (!product->is_packed) {
      TP_TRY(save_if_overwritten(&op->saved_weights, &product->b, op->weights_count * k * job->n,
                                 written));
      TP_TRY(save_if_overwritten(&op->saved_bias, &product->start, job->n, written));
    }
  }
  op->base.state = tp_state_ready;
  return xnn_status_success;
}
