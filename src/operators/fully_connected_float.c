// Fully connected with float input.
#include "src/base/error.h"
#include "src/operators/fully_connected.h"

// As in XNNPACK, the reshape and setup calls of f32 and f32_f16 take each other's operators.
static const struct tp_fully_connected_variant f32_f16;

// clang-format off
//                         name      accepted as    form            input    weights  bias    output
TP_FULLY_CONNECTED_VARIANT(f16,      NULL,          tp_float_input, TP_F16,  f16,     TP_F16, TP_F16)
TP_FULLY_CONNECTED_VARIANT(f32,      &f32_f16.kind, tp_float_input, TP_F32,  f32,     TP_F32, TP_F32)
TP_FULLY_CONNECTED_VARIANT(f32_f16,  &f32.kind,     tp_float_input, TP_F32,  f16,     TP_F16, TP_F32)
TP_FULLY_CONNECTED_VARIANT(bf16_f32, NULL,          tp_float_input, TP_BF16, bf16,    TP_F32, TP_F32)
TP_FULLY_CONNECTED_VARIANT(f32_qc8w, NULL,          tp_float_input, TP_F32,  i8,      TP_F32, TP_F32)
TP_FULLY_CONNECTED_VARIANT(f32_qc4w, NULL,          tp_float_input, TP_F32,  qc4w,    TP_F32, TP_F32)

TP_FULLY_CONNECTED_CALLS(f16, void, void)
TP_FULLY_CONNECTED_CALLS(f32, float, float)
TP_FULLY_CONNECTED_CALLS(f32_f16, float, float)
TP_FULLY_CONNECTED_CALLS(bf16_f32, void, float)
TP_FULLY_CONNECTED_CALLS(f32_qc8w, float, float)
TP_FULLY_CONNECTED_CALLS(f32_qc4w, float, float)
// clang-format on

enum xnn_status xnn_create_fully_connected_nc_f16(size_t input_channels, size_t output_channels,
                                                  size_t input_stride, size_t output_stride,
                                                  const void* kernel, const void* bias,
                                                  float output_min, float output_max,
                                                  uint32_t flags, xnn_weights_cache_t weights_cache,
                                                  xnn_operator_t* op_out) {
  return tp_create_fully_connected(&f16, TP_FULLY_CONNECTED_ARGUMENTS(), op_out);
}

enum xnn_status xnn_create_fully_connected_nc_f32(size_t input_channels, size_t output_channels,
                                                  size_t input_stride, size_t output_stride,
                                                  const float* kernel, const float* bias,
                                                  float output_min, float output_max,
                                                  uint32_t flags, xnn_weights_cache_t weights_cache,
                                                  xnn_operator_t* op_out) {
  return tp_create_fully_connected(&f32, TP_FULLY_CONNECTED_ARGUMENTS(), op_out);
}

enum xnn_status xnn_create_fully_connected_nc_f32_f16(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    const void* kernel, const void* bias, float output_min, float output_max, uint32_t flags,
    xnn_weights_cache_t weights_cache, xnn_operator_t* op_out) {
  return tp_create_fully_connected(&f32_f16, TP_FULLY_CONNECTED_ARGUMENTS(), op_out);
}

enum xnn_status xnn_create_fully_connected_nc_bf16_f32(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    const void* kernel, const float* bias, float output_min, float output_max, uint32_t flags,
    xnn_weights_cache_t weights_cache, xnn_operator_t* op_out) {
  return tp_create_fully_connected(&bf16_f32, TP_FULLY_CONNECTED_ARGUMENTS(), op_out);
}

enum xnn_status xnn_create_fully_connected_nc_f32_qc8w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    const float* kernel_scale, const int8_t* kernel, const float* bias, float output_min,
    float output_max, uint32_t flags, xnn_weights_cache_t weights_cache, xnn_operator_t* op_out) {
  return tp_create_fully_connected(
      &f32_qc8w, TP_FULLY_CONNECTED_ARGUMENTS(.kernel_scale = tp_per_column(TP_F32, kernel_scale)),
      op_out);
}

enum xnn_status xnn_create_fully_connected_nc_f32_qc4w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    uint8_t kernel_zero_point, const float* kernel_scale, const uint8_t* kernel, const float* bias,
    float output_min, float output_max, uint32_t flags, xnn_weights_cache_t weights_cache,
    xnn_operator_t* op_out) {
  if ((flags & XNN_FLAG_TRANSPOSE_WEIGHTS) != 0) {
    return TP_FAIL(unsupported_parameter,
                   "flags has XNN_FLAG_TRANSPOSE_WEIGHTS, which f32_qc4w does not take");
  }
  return tp_create_fully_connected(
      &f32_qc4w,
      TP_FULLY_CONNECTED_ARGUMENTS(.kernel_scale = tp_per_column(TP_F32, kernel_scale),
                                   .kernel_zero_point = kernel_zero_point),
      op_out);
}
