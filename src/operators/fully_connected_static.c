// Fully connected with statically quantized input and output.
#include "src/operators/fully_connected.h"

// clang-format off
//                         name      accepted as  form             input  weights  bias    output
TP_FULLY_CONNECTED_VARIANT(qs8,      NULL,        tp_static_input, TP_I8, i8,      TP_I32, TP_I8)
TP_FULLY_CONNECTED_VARIANT(qs8_qc8w, NULL,        tp_static_input, TP_I8, i8,      TP_I32, TP_I8)
TP_FULLY_CONNECTED_VARIANT(qs8_qc4w, NULL,        tp_static_input, TP_I8, qc4w,    TP_I32, TP_I8)
TP_FULLY_CONNECTED_VARIANT(qu8,      NULL,        tp_static_input, TP_U8, u8,      TP_I32, TP_U8)

TP_FULLY_CONNECTED_CALLS(qs8, int8_t, int8_t)
TP_FULLY_CONNECTED_CALLS(qs8_qc8w, int8_t, int8_t)
TP_FULLY_CONNECTED_CALLS(qs8_qc4w, int8_t, int8_t)
TP_FULLY_CONNECTED_CALLS(qu8, uint8_t, uint8_t)
// clang-format on

#define STATIC_ARGUMENTS(...)                                                                    \
  TP_FULLY_CONNECTED_ARGUMENTS(.input_zero_point = input_zero_point, .input_scale = input_scale, \
                               .output_zero_point = output_zero_point,                           \
                               .output_scale = output_scale, __VA_ARGS__)

enum xnn_status xnn_create_fully_connected_nc_qs8(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    int8_t input_zero_point, float input_scale, float kernel_scale, const int8_t* kernel,
    const int32_t* bias, int8_t output_zero_point, float output_scale, int8_t output_min,
    int8_t output_max, uint32_t flags, xnn_weights_cache_t weights_cache, xnn_operator_t* op_out) {
  return tp_create_fully_connected(
      &qs8, STATIC_ARGUMENTS(.kernel_scale = tp_strided(TP_F32, &kernel_scale, 0, 0)), op_out);
}

enum xnn_status xnn_create_fully_connected_nc_qs8_qc8w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    int8_t input_zero_point, float input_scale, const float* kernel_scale, const int8_t* kernel,
    const int32_t* bias, int8_t output_zero_point, float output_scale, int8_t output_min,
    int8_t output_max, uint32_t flags, xnn_weights_cache_t weights_cache, xnn_operator_t* op_out) {
  return tp_create_fully_connected(
      &qs8_qc8w, STATIC_ARGUMENTS(.kernel_scale = tp_per_column(TP_F32, kernel_scale)), op_out);
}

enum xnn_status xnn_create_fully_connected_nc_qs8_qc4w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    int8_t input_zero_point, float input_scale, uint8_t kernel_zero_point,
    const float* kernel_scale, const void* kernel, const int32_t* bias, int8_t output_zero_point,
    float output_scale, int8_t output_min, int8_t output_max, uint32_t flags,
    xnn_weights_cache_t weights_cache, xnn_operator_t* op_out) {
  return tp_create_fully_connected(
      &qs8_qc4w,
      STATIC_ARGUMENTS(.kernel_scale = tp_per_column(TP_F32, kernel_scale),
                       .kernel_zero_point = kernel_zero_point),
      op_out);
}

enum xnn_status xnn_create_fully_connected_nc_qu8(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    uint8_t input_zero_point, float input_scale, uint8_t kernel_zero_point, float kernel_scale,
    const uint8_t* kernel, const int32_t* bias, uint8_t output_zero_point, float output_scale,
    uint8_t output_min, uint8_t output_max, uint32_t flags, xnn_weights_cache_t weights_cache,
    xnn_operator_t* op_out) {
  return tp_create_fully_connected(
      &qu8,
      STATIC_ARGUMENTS(.kernel_scale = tp_strided(TP_F32, &kernel_scale, 0, 0),
                       .kernel_zero_point = kernel_zero_point),
      op_out);
}
