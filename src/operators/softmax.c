// The softmax operators and tp_softmax(): checks and life cycle.
#include "src/softmax/softmax.h"

#include <math.h>

#include "src/base/error.h"
#include "src/base/parallel.h"
#include "src/operators/check_overlap.h"
#include "src/operators/library.h"
#include "src/operators/operator.h"
#include "src/registry/registry.h"

static struct tp_matrix input_of(const struct tp_softmax_problem* problem) {
  return tp_row_major(problem->type, problem->input, problem->input_stride);
}

static struct tp_matrix output_of(const struct tp_softmax_problem* problem) {
  return tp_row_major(problem->type, problem->output, problem->output_stride);
}

static enum xnn_status check_shape(const struct tp_softmax_problem* problem) {
  if (problem->channels == 0) {
    return TP_FAIL(invalid_parameter, "channels is 0");
  }
  TP_TRY(tp_check_channels(problem->channels, problem->input_stride, "input"));
  TP_TRY(tp_check_channels(problem->channels, problem->output_stride, "output"));
  const struct tp_matrix input = input_of(problem), output = output_of(problem);
  TP_TRY(tp_check_extent(&input, problem->rows, problem->channels, "input"));
  return tp_check_extent(&output, problem->rows, problem->channels, "output");
}

static enum xnn_status check_pointers(const struct tp_softmax_problem* problem) {
  TP_TRY(tp_check_pointer(problem->input, "input"));
  return tp_check_pointer(problem->output, "output");
}

TP_INLINE struct tp_footprint written_by(const struct tp_softmax_problem* problem) {
  const struct tp_matrix output = output_of(problem);
  return tp_matrix_footprint(&output, problem->rows, problem->channels);
}

// Of the input or the mask. Channels that causal masking hides from every row need not exist.
TP_INLINE struct tp_footprint read_by(const struct tp_softmax_problem* problem,
                                      const struct tp_matrix* matrix) {
  return tp_matrix_footprint(matrix, problem->rows,
                             tp_visible_channels(problem, problem->rows - 1));
}

// Whether the output overlaps the input in any other way than by being the same matrix.
TP_INLINE bool is_displaced(const struct tp_softmax_problem* problem) {
  const struct tp_matrix input = input_of(problem);
  const bool is_in_place = problem->input == problem->output &&
                           (problem->rows == 1 || problem->input_stride == problem->output_stride);
  return !is_in_place && tp_overlap(written_by(problem), read_by(problem, &input));
}

static enum xnn_status check_buffers(const struct tp_softmax_problem* problem) {
  TP_TRY(check_pointers(problem));
  if (is_displaced(problem)) {
    return TP_FAIL(invalid_parameter, "output overlaps input, and is not the same matrix");
  }
  return problem->mask.type != TP_NONE ? tp_check_apart(written_by(problem), "output",
                                                        read_by(problem, &problem->mask), "mask")
                                       : xnn_status_success;
}

enum xnn_status tp_softmax_check(const struct tp_softmax_problem* problem) {
  TP_TRY(tp_check_initialized());
  TP_TRY(tp_check_pointer(problem, "problem"));
  const struct tp_matrix input = input_of(problem);
  TP_TRY(tp_check_matrix(&input, 0, 0, TP_FLOAT_TYPES, "input"));
  TP_TRY(check_shape(problem));
  TP_TRY(tp_check_matrix(&problem->mask, problem->rows, problem->channels,
                         TP_FLOAT_TYPES | TP_TYPE_BIT(TP_NONE), "mask"));
  if (problem->scale != 0.0F && !isnormal(problem->scale)) {
    return TP_FAIL(invalid_parameter, "scale %g is neither 0 nor a normal, finite number",
                   problem->scale);
  }
  return problem->rows != 0 ? check_buffers(problem) : xnn_status_success;
}

enum xnn_status tp_softmax(const struct tp_softmax_problem* problem, pthreadpool_t threadpool) {
  TP_TRY(tp_softmax_check(problem));
  return tp_softmax_run(tp_kernels.softmax, problem, threadpool);
}

// ---- Operators ----

struct softmax_operator {
  struct xnn_operator base;
  struct tp_softmax_problem problem;
  size_t threads;  // Of the pool at reshape.
  bool is_displaced;
};

static enum xnn_status run(const struct xnn_operator* op, pthreadpool_t pool) {
  const struct softmax_operator* softmax = (const struct softmax_operator*)op;
  return softmax->is_displaced
             ? tp_softmax_run_displaced(tp_kernels.softmax, &softmax->problem, pool)
             : tp_softmax_run(tp_kernels.softmax, &softmax->problem, pool);
}

static void describe(const struct xnn_operator* op, struct tp_plan_info* info) {
  const struct softmax_operator* softmax = (const struct softmax_operator*)op;
  *info = tp_softmax_plan(tp_kernels.softmax, &softmax->problem,
                          softmax->is_displaced ? 1 : softmax->threads);
}

static const struct tp_operator_class f16 = {"softmax_nc_f16", run, describe, NULL, NULL};
static const struct tp_operator_class f32 = {"softmax_nc_f32", run, describe, NULL, NULL};
static const struct tp_operator_class qu8 = {"softmax_nc_qu8", run, describe, NULL, NULL};

static enum xnn_status create(const struct tp_operator_class* kind, enum tp_type type, float scale,
                              uint32_t flags, xnn_operator_t* op_out) {
  TP_TRY(tp_operator_create(kind, sizeof(struct softmax_operator), flags, op_out));
  ((struct softmax_operator*)*op_out)->problem = (struct tp_softmax_problem){
      .type = type,
      .scale = scale,
      .flags = flags & (XNN_FLAG_DONT_SPIN_WORKERS | XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC)};
  return xnn_status_success;
}

static enum xnn_status reshape(const struct tp_operator_class* kind, xnn_operator_t op,
                               size_t channels, size_t input_stride, size_t output_stride,
                               size_t batch_size, pthreadpool_t pool) {
  TP_TRY(tp_operator_begin_reshape(op, kind));
  struct softmax_operator* softmax = (struct softmax_operator*)op;
  softmax->problem.rows = batch_size;
  softmax->problem.channels = channels;
  softmax->problem.input_stride = input_stride;
  softmax->problem.output_stride = output_stride;
  softmax->threads = tp_pool_threads(pool);
  softmax->is_displaced = false;
  TP_TRY(check_shape(&softmax->problem));
  tp_operator_end_reshape(op, batch_size == 0);
  return xnn_status_success;
}

static enum xnn_status setup(const struct tp_operator_class* kind, xnn_operator_t op,
                             const void* input, void* output) {
  TP_TRY(tp_operator_begin_setup(op, kind));
  struct softmax_operator* softmax = (struct softmax_operator*)op;
  struct tp_softmax_problem* problem = &softmax->problem;
  problem->input = input;
  problem->output = output;
  if (problem->rows != 0) {
    TP_TRY(check_pointers(problem));
    softmax->is_displaced = is_displaced(problem);
  }
  op->state = tp_state_ready;
  return xnn_status_success;
}

enum xnn_status xnn_create_softmax_nc_f16(uint32_t flags, xnn_operator_t* op_out) {
  return create(&f16, TP_F16, 1.0F, flags, op_out);
}

enum xnn_status xnn_create_softmax_nc_f32(uint32_t flags, xnn_operator_t* op_out) {
  return create(&f32, TP_F32, 1.0F, flags, op_out);
}

static enum xnn_status check_quantization_scale(float scale, const char* name) {
  return scale > 0.0F && isnormal(scale)
             ? xnn_status_success
             : TP_FAIL(invalid_parameter, "%s %g is not a positive, normal number", name, scale);
}

enum xnn_status xnn_create_softmax_nc_qu8(float input_scale, uint8_t output_zero_point,
                                          float output_scale, uint32_t flags,
                                          xnn_operator_t* op_out) {
  TP_TRY(tp_check_initialized());
  TP_TRY(check_quantization_scale(input_scale, "input_scale"));
  TP_TRY(check_quantization_scale(output_scale, "output_scale"));
  if (output_scale != 0x1p-8F) {
    return TP_FAIL(unsupported_parameter, "output_scale %.9g is not 1/256", output_scale);
  }
  if (output_zero_point != 0) {
    return TP_FAIL(unsupported_parameter, "output_zero_point %d is not 0", output_zero_point);
  }
  // From 64 on, only the largest inputs count; a larger scale could only overflow.
  return create(&qu8, TP_U8, fminf(input_scale, 64.0F), flags, op_out);
}

enum xnn_status xnn_reshape_softmax_nc_f16(xnn_operator_t op, size_t channels, size_t input_stride,
                                           size_t output_stride, size_t batch_size,
                                           pthreadpool_t threadpool) {
  return reshape(&f16, op, channels, input_stride, output_stride, batch_size, threadpool);
}

enum xnn_status xnn_setup_softmax_nc_f16(xnn_operator_t op, const void* input, void* output) {
  return setup(&f16, op, input, output);
}

enum xnn_status xnn_reshape_softmax_nc_f32(xnn_operator_t op, size_t channels, size_t input_stride,
                                           size_t output_stride, size_t batch_size,
                                           pthreadpool_t threadpool) {
  return reshape(&f32, op, channels, input_stride, output_stride, batch_size, threadpool);
}

enum xnn_status xnn_setup_softmax_nc_f32(xnn_operator_t op, const float* input, float* output) {
  return setup(&f32, op, input, output);
}

enum xnn_status xnn_reshape_softmax_nc_qu8(xnn_operator_t op, size_t channels, size_t input_stride,
                                           size_t output_stride, size_t batch_size,
                                           pthreadpool_t threadpool) {
  return reshape(&qu8, op, channels, input_stride, output_stride, batch_size, threadpool);
}

enum xnn_status xnn_setup_softmax_nc_qu8(xnn_operator_t op, const uint8_t* input, uint8_t* output) {
  return setup(&qu8, op, input, output);
}
