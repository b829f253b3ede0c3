#include "bench/compare/xnn_calls.h"

#include <cmath>

#include "bench/compare/problem.h"

namespace bench {
namespace {

// clang-format off
#define CALL(name, ...)                                                  \
  {#name, reinterpret_cast<void*>(&(name)), [](void* function, Arguments& a) { \
    return reinterpret_cast<decltype(&(name))>(function)(__VA_ARGS__); }}

#define CREATE_LAYER(type, ...)                                                                  \
  CALL(xnn_create_fully_connected_nc_##type, a.k, a.n, a.input_stride, a.output_stride, __VA_ARGS__, \
       a.flags, nullptr, &a.op)

#define LAYER(type, ...)                                         \
  {#type, CREATE_LAYER(type, __VA_ARGS__),                       \
   CALL(xnn_reshape_fully_connected_nc_##type, a.op, a.m, a.pool), \
   CALL(xnn_setup_fully_connected_nc_##type, a.op, a.input, a.output)}

#define FLOAT_TAIL a.weights, a.bias, -INFINITY, INFINITY
#define QS8_TAIL a.weights, a.bias, 0, 1.0F, -128, 127

#define QD8_LAYER(type, run_type, ...)                                                  \
  {#type, CREATE_LAYER(type, __VA_ARGS__, FLOAT_TAIL),                                  \
   CALL(xnn_reshape_fully_connected_nc_##run_type, a.op, a.m, &a.workspace_size, a.pool), \
   CALL(xnn_setup_fully_connected_nc_##run_type, a.op, a.input, a.output, a.workspace, a.rows)}

#define DYNAMIC_LAYER(type)                                                                    \
  {"dynamic_" #type,                                                                           \
   CALL(xnn_create_dynamic_fully_connected_nc_##type, -INFINITY, INFINITY, a.flags, &a.op),    \
   CALL(xnn_reshape_dynamic_fully_connected_nc_##type, a.op, a.m, a.k, a.n, a.input_stride,    \
        a.output_stride, &a.workspace_size, a.pool),                                           \
   CALL(xnn_setup_dynamic_fully_connected_nc_##type, a.op, a.workspace, a.input, a.weights,    \
        a.bias, a.output)}

#define BATCH_MULTIPLY(type)                                                                   \
  {"bmm_" #type,                                                                               \
   CALL(xnn_create_batch_matrix_multiply_nc_##type, a.flags ^ XNN_FLAG_TRANSPOSE_B, &a.op),    \
   CALL(xnn_reshape_batch_matrix_multiply_nc_##type, a.op, 1, &a.heads, &a.heads, a.m, a.k,    \
        a.n, &a.workspace_size, a.pool),                                                       \
   CALL(xnn_setup_batch_matrix_multiply_nc_##type, a.op, a.workspace, a.input, a.weights,      \
        a.output)}

#define SOFTMAX(type, ...)                                                                       \
  {"softmax_" #type, CALL(xnn_create_softmax_nc_##type, __VA_ARGS__, &a.op),                     \
   CALL(xnn_reshape_softmax_nc_##type, a.op, a.n, a.input_stride, a.output_stride, a.m, a.pool), \
   CALL(xnn_setup_softmax_nc_##type, a.op, a.input, a.output)}

#define CONVERT(type)                                                                         \
  {"convert_" #type, CALL(xnn_create_convert_nc_##type##_qd8, a.flags, &a.op),                \
   CALL(xnn_reshape_convert_nc_##type##_qd8, a.op, a.m, a.n, a.input_stride, a.output_stride, \
        a.pool),                                                                              \
   CALL(xnn_setup_convert_nc_##type##_qd8, a.op, a.input, a.output, nullptr, a.rows)}
// clang-format on

const OperatorCalls kCalls[] = {
    LAYER(f16, FLOAT_TAIL),
    LAYER(f32, FLOAT_TAIL),
    LAYER(f32_f16, FLOAT_TAIL),
    LAYER(bf16_f32, FLOAT_TAIL),
    LAYER(f32_qc8w, a.scales, FLOAT_TAIL),
    LAYER(f32_qc4w, 8, a.scales, FLOAT_TAIL),
    LAYER(qs8, 0, 1.0F, a.scale, QS8_TAIL),
    LAYER(qs8_qc8w, 0, 1.0F, a.scales, QS8_TAIL),
    LAYER(qs8_qc4w, 0, 1.0F, 8, a.scales, QS8_TAIL),
    LAYER(qu8, 128, 1.0F, 128, a.scale, a.weights, a.bias, 128, 1.0F, 0, 255),
    QD8_LAYER(qd8_f32_qc8w, qd8_f32_qc8w, a.scales),
    QD8_LAYER(qd8_f16_qc8w, qd8_f16_qc8w, a.scales),
    QD8_LAYER(qd8_f32_qc4w, qd8_f32_qc4w, 8, a.scales),
    QD8_LAYER(qd8_f16_qc4w, qd8_f16_qc4w, 8, a.scales),
    QD8_LAYER(qd8_f32_qb4w, qd8_f32_qb4w, kBlockSize, 8, a.scales),
    QD8_LAYER(qd8_f16_qb4w, qd8_f16_qb4w, kBlockSize, 8, a.scales),
    QD8_LAYER(qd8_f16_qb4w_f16_scales, qd8_f16_qb4w, kBlockSize, 8, a.scales),
    DYNAMIC_LAYER(f16),
    DYNAMIC_LAYER(f32),
    BATCH_MULTIPLY(f16),
    BATCH_MULTIPLY(f32),
    SOFTMAX(f16, a.flags),
    SOFTMAX(f32, a.flags),
    SOFTMAX(qu8, kSoftmaxScale, 0, 1.0F / 256, a.flags),
    CONVERT(f16),
    CONVERT(f32),
};

}  // namespace

const OperatorCalls* find_calls(const std::string& type) {
  for (const OperatorCalls& calls : kCalls) {
    if (type == calls.type) return &calls;
  }
  return nullptr;
}

}  // namespace bench
