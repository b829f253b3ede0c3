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

// Two whole vectors. For bf16 that takes far fewer instructions, if the set packs with saturation.
TP_INLINE void v_store_float_pair(tp_element type, char* row, size_t index, const vf32 v[2]) {
#if defined(X86_VECTORS) || defined(TP_SIMD_NEON)
  if (type == TP_BF16) {  // All ones is a NaN.
    const vu32 halves[] = {(vu32)(((vi32)v_round_to_bf16(v[0]) >> 16) | (v[0] != v[0])),
                           (vu32)(((vi32)v_round_to_bf16(v[1]) >> 16) | (v[1] != v[1]))};
    v_store_packed(TP_I16, row + index * sizeof(uint16_t), halves);
    return;
  }
#endif
  v_store_floats(type, row, index, v[0], LANES);
  v_store_floats(type, row, index + LANES, v[1], LANES);
}
