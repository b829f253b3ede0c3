// tp_layer_norm() and tp_rms_norm(): their checks, and how rows are dealt to threads.
#include <math.h>

#include "src/base/parallel.h"
#include "src/operators/check_overlap.h"
#include "src/operators/library.h"
#include "src/packing/copy.h"
#include "src/registry/registry.h"
#include "src/rows/converter.h"
#include "src/rows/normalizer.h"

enum {
  // The fewest elements that are worth another thread.
  THREAD_WORK = 16384,
  // A group of rows stays in the first-level cache between being measured and being written.
  GROUP_CHANNELS = 2048,
  ADDED_GROUP_CHANNELS = 512,  // With a residual, more arrays share that cache.
};

// ---- Checks ----

static enum xnn_status check_rows(const struct tp_norm_problem* problem,
                                  const struct tp_matrix* matrix, unsigned types,
                                  const char* name) {
  TP_TRY(tp_check_matrix(matrix, problem->rows, problem->channels, types, name));
  if (matrix->type != TP_NONE && matrix->column_stride != 1) {
    return TP_FAIL(unsupported_parameter, "%s has column stride %zu, not 1", name,
                   matrix->column_stride);
  }
  return xnn_status_success;
}

static enum xnn_status check_per_channel(const struct tp_norm_problem* problem,
                                         const struct tp_matrix* matrix, const char* name) {
  TP_TRY(check_rows(problem, matrix, TP_FLOAT_TYPES | TP_TYPE_BIT(TP_NONE), name));
  if (matrix->type != TP_NONE && matrix->row_stride != 0) {
    return TP_FAIL(unsupported_parameter, "%s has row stride %zu, where tp_per_column() gives 0",
                   name, matrix->row_stride);
  }
  return xnn_status_success;
}

TP_INLINE struct tp_footprint footprint(const struct tp_norm_problem* problem,
                                        const struct tp_matrix* matrix) {
  return tp_matrix_footprint(matrix, problem->rows, problem->channels);
}

// Each row is read before it is written, so a result may replace what it is made from.
TP_INLINE enum xnn_status check_apart_or_same(const struct tp_norm_problem* problem,
                                              const struct tp_matrix* result,
                                              const char* result_name,
                                              const struct tp_matrix* source, const char* name) {
  const bool is_same = result->data == source->data && result->type == source->type &&
                       (problem->rows == 1 || result->row_stride == source->row_stride);
  return !is_same && tp_overlap(footprint(problem, result), footprint(problem, source))
             ? TP_FAIL(invalid_parameter, "%s overlaps %s, and is not the same matrix", result_name,
                       name)
             : xnn_status_success;
}

static enum xnn_status check_result(const struct tp_norm_problem* problem,
                                    const struct tp_matrix* result, const char* name) {
  if (problem->rows > 1 && result->row_stride < problem->channels) {
    return TP_FAIL(invalid_parameter, "%s has row stride %zu, less than the %zu channels", name,
                   result->row_stride, problem->channels);
  }
  TP_TRY(check_apart_or_same(problem, result, name, &problem->input, "input"));
  TP_TRY(check_apart_or_same(problem, result, name, &problem->residual, "residual"));
  const struct tp_footprint written = footprint(problem, result);
  TP_TRY(tp_check_apart(written, name, footprint(problem, &problem->weight), "weight"));
  return tp_check_apart(written, name, footprint(problem, &problem->bias), "bias");
}

enum xnn_status tp_norm_check(const struct tp_norm_problem* problem) {
  TP_TRY(tp_check_initialized());
  TP_TRY(tp_check_pointer(problem, "problem"));
  if (problem->channels == 0) {
    return TP_FAIL(invalid_parameter, "channels is 0");
  }
  if (!(problem->epsilon >= 0) || isinf(problem->epsilon)) {
    return TP_FAIL(invalid_parameter, "epsilon %g is negative or not finite", problem->epsilon);
  }
  if ((problem->flags & XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC) != 0) {
    return TP_FAIL(unsupported_parameter, "norms do not take XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC");
  }
  TP_TRY(check_rows(problem, &problem->input, TP_FLOAT_TYPES, "input"));
  TP_TRY(check_rows(problem, &problem->output, TP_FLOAT_TYPES, "output"));
  const unsigned like_input = TP_TYPE_BIT(problem->input.type) | TP_TYPE_BIT(TP_NONE);
  TP_TRY(check_rows(problem, &problem->residual, like_input, "residual"));
  TP_TRY(check_rows(problem, &problem->sum, like_input, "sum"));
  TP_TRY(check_per_channel(problem, &problem->weight, "weight"));
  TP_TRY(check_per_channel(problem, &problem->bias, "bias"));
  TP_TRY(check_result(problem, &problem->output, "output"));
  if (problem->sum.type == TP_NONE) {
    return xnn_status_success;
  }
  if (problem->residual.type == TP_NONE) {
    return TP_FAIL(invalid_parameter, "sum is given without a residual");
  }
  TP_TRY(check_result(problem, &problem->sum, "sum"));
  return tp_check_apart(footprint(problem, &problem->output), "output",
                        footprint(problem, &problem->sum), "sum");
}

// ---- Running ----

struct plan {
  const struct tp_norm_problem* problem;
  struct tp_norm norm;  // Before a task widens the weight and the bias.
  size_t task_rows;
  size_t row_bytes;  // Of f32, in whole cache lines.
};

static bool needs_widening(const struct plan* plan, const struct tp_matrix* values) {
  return values->type != TP_NONE && values->type != plan->norm.weight_type;
}

static bool needs_room_for_sum(const struct tp_norm_problem* problem) {
  return problem->residual.type != TP_NONE && problem->sum.type == TP_NONE;
}

// Takes a row of scratch if it has to widen them.
static const char* as_weights(const struct plan* plan, const struct tp_matrix* values,
                              char** scratch) {
  if (!needs_widening(plan, values)) {
    return values->type != TP_NONE ? values->data : NULL;
  }
  char* wide = *scratch;
  *scratch += plan->row_bytes;
  tp_gather(wide, 0, TP_F32, values, 1, plan->problem->channels);
  return wide;
}

static size_t row_stride_bytes(const struct tp_matrix* matrix) {
  return matrix->row_stride * tp_type_bytes(matrix->type);
}

static char* row_at(const struct tp_matrix* matrix, size_t row) {
  return matrix->type != TP_NONE ? (char*)matrix->data + row * row_stride_bytes(matrix) : NULL;
}

static void run_task(const void* context, size_t task, void* scratch) {
  const struct plan* plan = context;
  const struct tp_norm_problem* problem = plan->problem;
  char* room = scratch;
  struct tp_norm norm = plan->norm;
  norm.weight = as_weights(plan, &problem->weight, &room);
  norm.bias = as_weights(plan, &problem->bias, &room);
  const size_t first = task * plan->task_rows;
  const struct tp_norm_rows rows = {
      tp_min(problem->rows - first, plan->task_rows), row_at(&problem->input, first),
      row_at(&problem->residual, first), norm.keeps_sums ? row_at(&problem->sum, first) : room,
      row_at(&problem->output, first)};
  tp_kernels.normalizer->normalize(&norm, &rows);
}

static struct tp_norm norm_for(const struct tp_norm_problem* problem, bool centers,
                               size_t row_bytes) {
  const bool adds = problem->residual.type != TP_NONE, has_room = needs_room_for_sum(problem);
  const tp_element type = has_room ? TP_F32 : problem->input.type;
  // Weights of 16 bits are read as they are if all operands are alike, and convert quickly.
  const bool keeps_weights = problem->output.type == type && problem->weight.type == type &&
                             (problem->bias.type == type || problem->bias.type == TP_NONE) &&
                             (type != TP_F16 || tp_kernels.converter->has_f16_instructions);
  return (struct tp_norm){
      .channels = problem->channels,
      .share = 1 / (double)problem->channels,
      .group_rows =
          tp_min(tp_divide_up(adds ? ADDED_GROUP_CHANNELS : GROUP_CHANNELS, problem->channels),
                 TP_NORM_GROUP),
      .centers = centers,
      .keeps_sums = !has_room,
      .epsilon = problem->epsilon,
      .weight_type = keeps_weights ? type : TP_F32,
      .input_type = problem->input.type,
      .x_type = type,
      .output_type = problem->output.type,
      .input_stride = row_stride_bytes(&problem->input),
      .residual_stride = row_stride_bytes(&problem->residual),
      .x_stride = has_room ? row_bytes : row_stride_bytes(adds ? &problem->sum : &problem->input),
      .output_stride = row_stride_bytes(&problem->output)};
}

static enum xnn_status normalize(const struct tp_norm_problem* problem, bool centers,
                                 pthreadpool_t pool) {
  TP_TRY(tp_norm_check(problem));
  if (problem->rows == 0) {
    return xnn_status_success;
  }
  const size_t worthwhile =
      tp_worthwhile_threads(problem->rows * problem->channels, THREAD_WORK, problem->flags);
  const size_t threads = worthwhile > 1 ? tp_min(worthwhile, tp_pool_threads(pool)) : 1;
  const size_t task_rows = tp_divide_up(problem->rows, threads);
  const size_t row_bytes = tp_align(problem->channels * sizeof(float), TP_CACHE_LINE);
  const struct plan plan = {problem, norm_for(problem, centers, row_bytes), task_rows, row_bytes};
  const size_t scratch_rows =
      (size_t)needs_widening(&plan, &problem->weight) + needs_widening(&plan, &problem->bias) +
      (needs_room_for_sum(problem) ? tp_min(2 * plan.norm.group_rows, task_rows) : 0);
  return tp_run_tasks((struct tp_tasks){run_task, &plan, tp_divide_up(problem->rows, task_rows),
                                        threads, tp_size_product(scratch_rows, row_bytes)},
                      pool, problem->flags);
}

enum xnn_status tp_layer_norm(const struct tp_norm_problem* problem, pthreadpool_t threadpool) {
  return normalize(problem, true, threadpool);
}

enum xnn_status tp_rms_norm(const struct tp_norm_problem* problem, pthreadpool_t threadpool) {
  return normalize(problem, false, threadpool);
}
