// Reads any of attention's operands as vectors of f32.
#pragma once

#include <math.h>

#include "src/scores/operand.h"
#include "src/simd/floats.h"

TP_INLINE vf32 load_scale(const char* block) {
  uint16_t scale;
  memcpy(&scale, block, sizeof(scale));
  return v_widen_f16((vu32)((vu16){0} + scale));
}

// A vector of a row's floats, or of a block's levels.
TP_INLINE vf32 load_unscaled(tp_element type, const char* row, size_t index) {
  return type == TP_I8_BLOCKS
             ? v_to_float((vi32)v_load_as(TP_I8, row + sizeof(uint16_t) + index, LANES))
             : v_load_floats(type, row, index, LANES);
}

// Up to a vector of a row's elements, from a multiple of LANES on. A boolean gives what it adds to
// a score.
TP_INLINE vf32 load_operand(tp_element type, const char* row, size_t index, size_t count) {
  if (type == TP_I8_BLOCKS) {
    const char* block = row + tp_operand_bytes(type, index);
    return load_unscaled(type, block, index % TP_I8_BLOCK) * load_scale(block);
  }
  if (type == TP_U8) {
    return v_select(v_load_as(TP_U8, row + index, count) == 0, v_splat(-INFINITY), v_splat(0));
  }
  return v_load_floats(type, row, index, count);
}

// These call an inline function whose first parameter is a type, with that type as a constant.
#define FOR_CACHE_TYPE(function, type, ...)                     \
  ((type) == TP_I8_BLOCKS ? function(TP_I8_BLOCKS, __VA_ARGS__) \
                          : FOR_FLOAT_TYPE(function, type, __VA_ARGS__))
#define FOR_OPERAND_TYPE(function, type, ...) \
  ((type) == TP_U8 ? function(TP_U8, __VA_ARGS__) : FOR_CACHE_TYPE(function, type, __VA_ARGS__))
