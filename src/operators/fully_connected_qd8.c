// Fully connected with dynamically quantized input.
#include "src/operators/check_weights.h"
#include "src/operators/fully_connected.h"

#define QD8_VARIANT(name, weights, output_type, output_t)                                       \
  TP_FULLY_CONNECTED_VARIANT(name, NULL, tp_dynamic_input, TP_I8, weights, TP_F32, output_type) \
  enum xnn_status xnn_reshape_fully_connected_nc_##name(                                        \
      xnn_operator_t op, size_t batch_size, size_t* workspace_size, pthreadpool_t threadpool) { \
    tp_report_workspace(workspace_size, 0);                                                     \
    return tp_reshape_fully_connected(&(name), op, batch_size, threadpool);                     \
  }                                                                                             \
  enum xnn_status xnn_setup_fully_connected_nc_##name(                                          \
      xnn_operator_t op, const int8_t* input, output_t* output,                                 \
      /* NOLINT(bugprone-macro-parentheses) */ void* workspace,                                 \
      const struct xnn_quantization_params* quantization_params) {                              \
    (void)workspace;                                                                            \
    return tp_setup_fully_connected(&(name), op, input, output, quantization_params);           \
  }

QD8_VARIANT(qd8_f32_qc8w, i8, TP_F32, float)
QD8_VARIANT(qd8_f16_qc8w, i8, TP_F16, void)
QD8_VARIANT(qd8_f32_qc4w, qc4w, TP_F32, float)
QD8_VARIANT(qd8_f16_qc4w, qc4w, TP_F16, void)
QD8_VARIANT(qd8_f32_qb4w, qb4w, TP_F32, float)
QD8_VARIANT(qd8_f16_qb4w, qb4w, TP_F16, void)

#define BLOCK_ARGUMENTS(scale_type)                                                         \
  TP_FULLY_CONNECTED_ARGUMENTS(.kernel_scale = tp_block_scales(scale_type, kernel_scale,    \
                                                               input_channels, block_size), \
                               .block_size = block_size, .kernel_zero_point = kernel_zero_point)

enum xnn_status xnn_create_fully_connected_nc_qd8_f32_qc8w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    const float* kernel_scale, const int8_t* kernel, const float* bias, float output_min,
    float output_max, uint32_t flags, xnn_weights_cache_t weights_cache, xnn_operator_t* op_out) {
  return tp_create_fully_connected(
      &qd8_f32_qc8w,
      TP_FULLY_CONNECTED_ARGUMENTS(.kernel_scale = tp_per_column(TP_F32, kernel_scale)), op_out);
}

enum xnn_status xnn_create_fully_connected_nc_qd8_f16_qc8w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    const float* kernel_scale, const int8_t* kernel, const float* bias, float output_min,
    float output_max, uint32_t flags, xnn_weights_cache_t weights_cache, xnn_operator_t* op_out) {
  return tp_create_fully_connected(
      &qd8_f16_qc8w,
      TP_FULLY_CONNECTED_ARGUMENTS(.kernel_scale = tp_per_column(TP_F32, kernel_scale)), op_out);
}

enum xnn_status xnn_create_fully_connected_nc_qd8_f32_qc4w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    uint8_t kernel_zero_point, const float* kernel_scale, const void* kernel, const float* bias,
    float output_min, float output_max, uint32_t flags, xnn_weights_cache_t weights_cache,
    xnn_operator_t* op_out) {
  return tp_create_fully_connected(
      &qd8_f32_qc4w,
      TP_FULLY_CONNECTED_ARGUMENTS(.kernel_scale = tp_per_column(TP_F32, kernel_scale),
                                   .kernel_zero_point = kernel_zero_point),
      op_out);
}

enum xnn_status xnn_create_fully_connected_nc_qd8_f16_qc4w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    uint8_t kernel_zero_point, const float* kernel_scale, const void* kernel, const float* bias,
    float output_min, float output_max, uint32_t flags, xnn_weights_cache_t weights_cache,
    xnn_operator_t* op_out) {
  return tp_create_fully_connected(
      &qd8_f16_qc4w,
      TP_FULLY_CONNECTED_ARGUMENTS(.kernel_scale = tp_per_column(TP_F32, kernel_scale),
                                   .kernel_zero_point = kernel_zero_point),
      op_out);
}

enum xnn_status xnn_create_fully_connected_nc_qd8_f32_qb4w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    size_t block_size, uint8_t kernel_zero_point, const uint16_t* kernel_scale, const void* kernel,
    const float* bias, float output_min, float output_max, uint32_t flags,
    xnn_weights_cache_t weights_cache, xnn_operator_t* op_out) {
  return tp_create_fully_connected(&qd8_f32_qb4w, BLOCK_ARGUMENTS(TP_BF16), op_out);
}

enum xnn_status xnn_create_fully_connected_nc_qd8_f16_qb4w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    size_t block_size, uint8_t kernel_zero_point, const uint16_t* kernel_scale, const void* kernel,
    const float* bias, float output_min, float output_max, uint32_t flags,
    xnn_weights_cache_t weights_cache, xnn_operator_t* op_out) {
  return tp_create_fully_connected(&qd8_f16_qb4w, BLOCK_ARGUMENTS(TP_BF16), op_out);
}

enum xnn_status xnn_create_fully_connected_nc_qd8_f16_qb4w_f16_scales(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    size_t block_size, uint8_t kernel_zero_point, const uint16_t* kernel_scale, const void* kernel,
    const float* bias, float output_min, float output_max, uint32_t flags,
    xnn_weights_cache_t weights_cache, xnn_operator_t* op_out) {
  return tp_create_fully_connected(&qd8_f16_qb4w, BLOCK_ARGUMENTS(TP_F16), op_out);
}
