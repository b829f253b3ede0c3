// Vector loops that quantize contiguous rows of f16, bf16 or f32.
#pragma once

#include <float.h>
#include <math.h>
#include <string.h>

#include "src/kernel/kernel.h"
#include "src/rows/converter.h"
#include "src/rows/i16_limits.h"

struct tp_range {
  float lowest;
  float highest;
  bool is_finite;
};

// For a finite, non-negative value.
static inline float tp_round_up_to_bf16(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof(bits));
  bits = (bits + 0xFFFFU) & 0xFFFF0000U;
  memcpy(&value, &bits, sizeof(bits));
  return value;
}

// The qd8 parameters for a range that includes zero. The scale is NaN if the range is not finite.
static inline struct xnn_quantization_params tp_qd8_params(struct tp_range range) {
  if (!range.is_finite) {
    return (struct xnn_quantization_params){0, NAN};
  }
  // In f64 the span cannot overflow. A scale under FLT_MIN would be flushed to zero.
  const double span = (double)range.highest - (double)range.lowest;
  const float step = (float)(span * (1.0 / 255));
  const float scale = step > FLT_MIN ? step : FLT_MIN;
  return (struct xnn_quantization_params){INT8_MIN + (int32_t)(0.5F - range.lowest / scale), scale};
}

// A step of int16 is some 2^12 times smaller than the values, and so would underflow for the least
// inputs that f32 can hold. The input's scales borrow range from those of the weights, which take
// the exact path unless they are of TP_ORDINARY_SIZE.
#define TP_I16_INPUT_FACTOR 0x1p11F
#define TP_I16_WEIGHTS_FACTOR 0x1p-11F

// How an operand of the i16 family is quantized.
struct tp_i16_form {
  float scale_factor;  // One of the two above.
  float max_level;
};

static inline struct tp_i16_form tp_i16_form_of(const struct tp_family* family,
                                                float scale_factor) {
  return (struct tp_i16_form){
      scale_factor, family->find_terms != NULL ? TP_I16_MAX_ADDED_LEVEL : TP_I16_MAX_LEVEL};
}

// Where rows of int16 go, and the f32 scales of their blocks. Strides are bytes.
struct tp_i16_rows {
  char* levels;
  size_t levels_stride;
  char* scales;
  size_t scales_stride;
};

struct tp_row_quantizer {
  const char* name;

  // Widens each row's range to take in its values.
  void (*widen_ranges)(struct tp_range* ranges, const struct tp_rows* from);

  // Stores each row by its own parameters, as TP_I8, or as TP_U8 with 128 added.
  void (*to_qd8)(void* to, size_t to_stride, tp_element to_type, const struct tp_rows* from,
                 const struct xnn_quantization_params* params);

  // Stores the rows as int16, such that the dot product of any two blocks fits in 32 bits. A
  // block's scale is its step times the form's factor. It is exact in bf16, or NaN if a value is
  // not finite.
  void (*to_i16_blocks)(const struct tp_i16_rows* to, const struct tp_rows* from,
                        struct tp_i16_form form);
};
