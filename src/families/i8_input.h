// What the families share that multiply int8 input by 8-bit or 4-bit weights.
//
//   I8_WEIGHTS, I4_WEIGHTS   their layout and loop, for struct tp_family
//   I8_TILES, I4_TILES       the tiles that go with those
//
// The low nibbles of a 4-bit unit hold the first half of its k, and the high nibbles the second.
#pragma once

#ifdef TP_SIMD_NEON
#include "src/families/i8_input_neon.h"
#else
#include "src/kernel/broadcast.h"
#include "src/simd/dot.h"

#define INTEGER_WEIGHTS(type, k)                                                                \
  .input_type = DOT_INPUT_TYPE, .weight_type = type, .unit_bytes = DOT_K, .vector_columns = V1, \
  .panel_columns = USUAL_PANEL, .k_step = k, .part_k = DOT_K, .loop_k = k
#define I8_WEIGHTS INTEGER_WEIGHTS(TP_I8, DOT_K)
#define I4_WEIGHTS INTEGER_WEIGHTS(TP_U4, 2 * DOT_K)

// Without a dot product of bytes, each product takes a register before it is added.
#if DOT_K == 4
#define I8_TILES USUAL_TILES
#define I4_TILES USUAL_TILES
#elif SIMD_LANES == 8
#define I8_TILES USUAL_TILES
#define I4_TILES(X) X(1, V2) X(2, V2) X(3, V2) X(4, V2) X(1, V1) X(4, V1)
#else
#define I8_TILES SHORT_TILES
#define I4_TILES SHORT_TILES
#endif

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)b;
  return family.weight_type == TP_I8 ? v_dot_weights(w) : v_dot_nibbles(w, part == 1);
}

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  (void)lane;
  return v_dot_i8(sums, weights, input);
}
#endif
