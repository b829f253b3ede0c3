// Reads any of attention's operands as vectors of f32.
#pragma once

#include <math.h>

#include "src/scores/operand.h"
#include "src/simd/floats.h"

// Up to a vector of a row's elements, from `index` on. If the type has blocks, that is within the
// row's first. A boolean gives what it adds to a score.
TP_INLINE vf32 load_in_block(tp_element type, const char* row, size_t index, size_t count) {
  if (type == TP_I8_BLOCKS) {
    uint16_t scale;
    memcpy(&scale, row, sizeof(scale));
    const vu32 levels = v_load_as(TP_I8, row + sizeof(scale) + index, LANES);
    return v_to_float((vi32)levels) * v_widen_f16((vu32)((vu16){0} + scale));
  }
  if (type == TP_U8) {
    return v_select(v_load_as(TP_U8, row + index, count) == 0, v_splat(-INFINITY), v_splat(0));
  }
  return v_load_floats(type, row, index, count);
}

// The same from any multiple of LANES.
TP_INLINE vf32 load_operand(tp_element type, const char* row, size_t index, size_t count) {
  const size_t blocks = type == TP_I8_BLOCKS ? index / TP_I8_BLOCK : 0;
  return load_in_block(type, row + blocks * TP_I8_BLOCK_BYTES, index - blocks * TP_I8_BLOCK, count);
}

// These call an inline function whose first parameter is a type, with that type as a constant.
#define FOR_CACHE_TYPE(function, type, ...)                     \
  ((type) == TP_I8_BLOCKS ? function(TP_I8_BLOCKS, __VA_ARGS__) \
                          : FOR_FLOAT_TYPE(function, type, __VA_ARGS__))
#define FOR_OPERAND_TYPE(function, type, ...) \
  ((type) == TP_U8 ? function(TP_U8, __VA_ARGS__) : FOR_CACHE_TYPE(function, type, __VA_ARGS__))
