// Shorthands for loops over rows of floats.
#pragma once

#include "src/simd/integer.h"

TP_INLINE vf32 v_load_f32(const float* p) { return (vf32)v_load(p); }
TP_INLINE void v_store_f32(float* p, vf32 v) { v_store(p, (vu32)v); }

// `count` elements of a row, from `index` on.
TP_INLINE vf32 v_load_floats(tp_element type, const char* row, size_t index, size_t count) {
  return (vf32)v_load_as(type, row + index * tp_type_bytes(type), count);
}

TP_INLINE void v_store_floats(tp_element type, char* row, size_t index, vf32 v, size_t count) {
  v_store_as(type, row + index * tp_type_bytes(type), (vu32)v, count);
}

// Two whole vectors, which for bf16 takes far fewer instructions than one after the other.
TP_INLINE void v_store_float_pair(tp_element type, char* row, size_t index, const vf32 v[2]) {
  vu32 halves[2];
  TP_UNROLL
  for (size_t i = 0; i < 2; i++) {
    if (type == TP_BF16) {  // All ones is a NaN.
      const vu32 bits = (vu32)v[i], rounded = bits + 0x7FFFU + ((bits >> 16) & 1U);
      halves[i] = (vu32)(((vi32)rounded >> 16) | (v[i] != v[i]));
    } else {
      v_store_floats(type, row, index + i * LANES, v[i], LANES);
    }
  }
  if (type == TP_BF16) {
    v_store_packed(TP_I16, row + index * sizeof(uint16_t), halves);
  }
}
