// Vector loops that copy and convert contiguous rows. Strides are bytes.
#pragma once

#include "src/base/matrix.h"

struct tp_rows {
  const char* data;
  size_t stride;
  size_t rows;
  size_t columns;
  tp_element type;
};

enum tp_property {
  TP_EXACT_IN_BF16,
  TP_EXACT_IN_F16,
  TP_FINITE_IN_F16,
  TP_ORDINARY_SIZE,  // Zero, or from 2^-100 to 2^100 in magnitude. Subnormals count as zero.
};

struct tp_converter {
  bool has_f16_instructions;

  // Floats round to nearest even, and i32 saturates to 8 bits. Between i8, u8 and i16,
  // a u8 stands for its value minus 128. Nibbles widen to u8, from an even index.
  void (*convert)(void* to, size_t to_stride, tp_element to_type, const struct tp_rows* from);

  // Whether each of `count` f16, bf16 or f32 values has the property.
  bool (*all_have)(enum tp_property property, const void* values, tp_element type, size_t count);

  // The wrapping sum of `count` i8 or u8 values.
  int32_t (*sum)(const void* values, tp_element type, size_t count);
};
