#include "src/operators/fully_connected.h"

#include "src/base/error.h"
#include "src/operators/check_weights.h"
#include "src/operators/library.h"

static tp_element element_of(enum tp_encoding encoding) {
  static const tp_element elements[] = {
      [tp_f32_weights] = TP_F32, [tp_f16_weights] = TP_F16, [tp_bf16_weights] = TP_BF16,
      [tp_i8_weights] = TP_I8,   [tp_u8_weights] = TP_U8,   [tp_qc4w_weights] = TP_U4,
      [tp_qb4w_weights] = TP_U4};
  return elements[encoding];
}

static struct tp_weights_source source_of(const struct tp_fully_connected_variant* variant,
                                          const struct tp_fully_connected_arguments* arguments) {
  const size_t k = arguments->input_channels, n = arguments->output_channels;
  const uint32_t flags = arguments->flags;
  const bool has_f32_kernel = variant->output_type == TP_F16 &&
                              variant->weights == tp_f16_weights &&
                              (flags & XNN_FLAG_FP32_STATIC_WEIGHTS) != 0;
  const bool has_f32_bias = has_f32_kernel || (variant->bias_type == TP_F16 &&
                                               (flags & XNN_FLAG_FP32_STATIC_BIASES) != 0);
  return (struct tp_weights_source){
      .layer = {k, n, variant->weights, variant->form, variant->input_type, flags},
      .values = tp_dense_values(has_f32_kernel ? TP_F32 : element_of(variant->weights),
                                arguments->kernel, k, n, (flags & XNN_FLAG_TRANSPOSE_WEIGHTS) != 0),
      .zero_point = arguments->kernel_zero_point,
      .groups = 1,
      .bias = tp_per_column(arguments->bias == NULL ? TP_NONE
                            : has_f32_bias          ? TP_F32
                                                    : variant->bias_type,
                            arguments->bias),
      .scales = arguments->kernel_scale,
      .block_size = arguments->block_size,
      .input_zero_point = arguments->input_zero_point,
      .input_scale = arguments->input_scale,
      .output_scale = arguments->output_scale,
  };
}

enum xnn_status tp_create_fully_connected(const struct tp_fully_connected_variant* variant,
                                          const struct tp_fully_connected_arguments* arguments,
                                          xnn_operator_t* op_out) {
  TP_TRY(tp_check_initialized());
  TP_TRY(tp_check_channels(arguments->input_channels, arguments->input_stride, "input"));
  TP_TRY(tp_check_channels(arguments->output_channels, arguments->output_stride, "output"));
  if (variant->weights == tp_qb4w_weights) {
    TP_TRY(tp_check_block_size(arguments->block_size, arguments->input_channels));
  }
  const struct tp_weights_source source = source_of(variant, arguments);
  TP_TRY(tp_check_weights(&source, "kernel"));
  const struct tp_product_settings settings = {variant->input_type,     variant->output_type,
                                               arguments->output_min,   arguments->output_max,
                                               arguments->flags,        &source,
                                               arguments->weights_cache};
  TP_TRY(tp_create_product_operator(&variant->kind, &settings, op_out));

  struct tp_job* job = &tp_as_product(*op_out)->job;
  struct tp_product* product = &job->products[0];
  product->a.row_stride = arguments->input_stride;
  job->c.row_stride = arguments->output_stride;
  if (variant->form == tp_static_input) {
    product->finish.output_zero_point = arguments->output_zero_point;
    product->finish.min -= (float)arguments->output_zero_point;
    product->finish.max -= (float)arguments->output_zero_point;
  }
  return xnn_status_success;
}

enum xnn_status tp_reshape_fully_connected(const struct tp_fully_connected_variant* variant,
                                           xnn_operator_t op, size_t batch_size,
                                           pthreadpool_t pool) {
  TP_TRY(tp_operator_begin_reshape(op, &variant->kind));
  if (tp_as_product(op)->job.m == batch_size && tp_has_current_plan(tp_as_product(op), pool)) {
    tp_operator_end_reshape(op, batch_size == 0);
    return xnn_status_success;
  }
  tp_as_product(op)->job.m = batch_size;
  return tp_plan_product_operator(tp_as_product(op), pool);
}

enum xnn_status tp_setup_fully_connected(const struct tp_fully_connected_variant* variant,
                                         xnn_operator_t op, const void* input, void* output,
                                         const struct xnn_quantization_params* row_params) {
  TP_TRY(tp_operator_begin_setup(op, &variant->kind));
  struct tp_job* job = &tp_as_product(op)->job;
  if (variant->form == tp_dynamic_input && job->m != 0) {
    TP_TRY(tp_check_pointer(row_params, "quantization_params"));
  }
  job->products[0].quantization = row_params;
  return tp_bind_product_operator(tp_as_product(op), input, "input", NULL, output);
}
