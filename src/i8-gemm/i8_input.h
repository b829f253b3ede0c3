// The hooks of every family that multiplies int8 input by int8 or 4-bit weights.
// The source defines WEIGHT_BITS first.
#pragma once

#include "src/kernel/kernel.h"

#define WEIGHT_TYPE (WEIGHT_BITS == 8 ? TP_I8 : TP_U4)

#ifdef TP_SIMD_NEON
#include "src/i8-gemm/neon_input.h"
#else
#include "src/kernel/word_input.h"
#include "src/simd/dot.h"

#define INPUT_TYPE DOT_INPUT_TYPE
#define UNIT_BYTES DOT_K
#define PART_K DOT_K
#define LOOP_K (DOT_K * 8 / WEIGHT_BITS)

#if DOT_K == 2 && (SIMD_LANES != 8 || WEIGHT_BITS == 4)
#define SHORT_TILES
#endif

// The low nibbles of a unit hold the first half of its k, and the high nibbles the second.
TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_strip* strip) {
  (void)strip;
  return WEIGHT_BITS == 8 ? v_dot_weights(w) : v_dot_nibbles(w, part == 1);
}

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t part) {
  (void)part;
  return v_dot_i8(sums, weights, input);
}
#endif
