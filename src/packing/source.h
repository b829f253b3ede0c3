// A layer's weights, bias and scales, as its caller has them.
#pragma once

#include "src/base/matrix.h"

// How the weights' values are written down.
enum tp_encoding {
  tp_f32_weights,
  tp_f16_weights,
  tp_bf16_weights,
  tp_f64_weights,
  tp_i32_weights,
  tp_i8_weights,    // With a scale per column, unless the input is plain integers.
  tp_u8_weights,    // With a zero point and one scale.
  tp_qc4w_weights,  // Nibbles, with a zero point and a scale per column.
  tp_qb4w_weights,  // Nibbles, with a zero point and a scale per block.
};

// What the weights will be multiplied by.
enum tp_input_form {
  tp_float_input,
  tp_integer_input,    // Integers whose sums are the result.
  tp_dynamic_input,    // int8 with a zero point and a scale per row.
  tp_quantized_input,  // Floats of any type, which are quantized in blocks on the way.
  tp_static_input,     // 8 bits with one zero point and scale, and 8-bit output.
};

// A k x n matrix of weights. Strides count elements, even if those are nibbles.
struct tp_values {
  tp_element type;
  const void* data;
  size_t k_stride;
  size_t column_stride;
};

static inline struct tp_values tp_values_of(const struct tp_matrix* matrix) {
  return (struct tp_values){matrix->type, matrix->data, matrix->row_stride, matrix->column_stride};
}

// What the choice of a format may depend on, besides the values.
struct tp_layer {
  size_t k;
  size_t n;
  enum tp_encoding encoding;
  enum tp_input_form form;
  enum tp_type input_type;
  uint32_t flags;  // The fast flags, and XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC
};

struct tp_weights_source {
  struct tp_layer layer;
  struct tp_values values;  // They may be f32 for tp_f16_weights, and are then rounded.
  int32_t zero_point;       // Of u8 and 4-bit values.
  size_t groups;            // Matrices of the same size, which are packed one after the other.
  size_t group_stride;      // Elements. Bias and scales are for a single group.

  struct tp_matrix bias;    // 1 x n, or TP_NONE.
  struct tp_matrix scales;  // 1 x n, or blocks x n, or TP_NONE.
  size_t block_size;        // 0 for a scale per column.

  int32_t input_zero_point;  // These three are for static input.
  float input_scale;
  float output_scale;
};

// For weights whose values are simply numbers of one type.
static inline enum tp_encoding tp_encoding_of(enum tp_type type) {
  switch (type) {
    case TP_F16:
      return tp_f16_weights;
    case TP_BF16:
      return tp_bf16_weights;
    case TP_F32:
      return tp_f32_weights;
    case TP_F64:
      return tp_f64_weights;
    case TP_I32:
      return tp_i32_weights;
    default:
      return tp_i8_weights;
  }
}

// A product of two matrices without scales.
static inline struct tp_layer tp_plain_layer(size_t k, size_t n, enum tp_type input_type,
                                             enum tp_type weight_type, uint32_t flags) {
  const enum tp_input_form form =
      tp_type_in(input_type, TP_INTEGER_TYPES) ? tp_integer_input : tp_float_input;
  return (struct tp_layer){k, n, tp_encoding_of(weight_type), form, input_type, flags};
}
