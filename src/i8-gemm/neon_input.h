// NEON's forms of the hooks in i8_input.h. Include that instead.
#pragma once

#include "src/simd/simd.h"

#define INPUT_TYPE TP_I8
#define UNIT_BYTES PART_K
#define HOLDS_INPUT 1

#if defined(TP_SIMD_NEONI8MM)

#define PART_K 8
#define LOOP_K 16
#define TIED_ROWS 2

// clang-format off
#if WEIGHT_BITS == 8
#define PANEL_VECTORS 4
#define TILES(X)                                            \
  X(1, 16) X(2, 16) X(3, 16) X(4, 16) X(5, 16) X(6, 16)     \
  X(1, 8) X(2, 8) X(8, 8) X(1, 4) X(2, 4) X(8, 4)
#else
#define PANEL_VECTORS 2
#define TILES(X)                                            \
  X(1, 16) X(2, 16) X(3, 16) X(4, 16)                       \
  X(1, 8) X(2, 8) X(4, 8) X(6, 8) X(8, 8) X(1, 4) X(2, 4) X(8, 4)
#endif
// clang-format on

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t part) {
  (void)part;
  MULTIPLY_ADD("smmla %0.4s, %2.16b, %1.16b", sums, weights, "w", input);
  return sums;
}

#elif defined(TP_SIMD_NEONDOT)

#define PART_K 4
#define K_STEP (PART_K * 8 / WEIGHT_BITS)
#define LOOP_K 16

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t part) {
  MULTIPLY_ADD_LANE("sdot %0.4s, %1.16b, %2.4b", sums, weights, "w", input, part)
  return sums;
}

#else

// One product of int8 fits in 16 bits but two may not, so they are widened as they are added.
#define PART_K 2
#define K_STEP (PART_K * 8 / WEIGHT_BITS)
#define LOOP_K (WEIGHT_BITS == 8 ? 8 : K_STEP)
#if WEIGHT_BITS == 8
#define SHORT_TILES
#else
#define PANEL_VECTORS 4
#define TILES(X) X(1, 16) X(2, 16) X(3, 16) X(1, 8) X(4, 8) X(1, 4) X(4, 4)
#endif

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t part) {
  const uint16x4_t pairs = vdup_n_u16(((uint16x8_t)v_pinned(input))[part]);
  const int16x8_t products = vmull_s8(vget_low_s8((int8x16_t)weights), (int8x8_t)pairs);
  return (vu32)vpadalq_s16((int32x4_t)sums, products);
}

#endif

#if WEIGHT_BITS == 4 && PART_K != 2
#define TALL_TILES
#endif

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_strip* strip) {
  (void)strip;
  const vu32 bytes = v_load_bytes(w, tp_min(LANES * UNIT_BYTES, SIMD_BYTES));
  const uint8x16_t nibbles = (uint8x16_t)bytes;
  return WEIGHT_BITS == 8 ? bytes : (vu32)(part == 0 ? nibbles << 4 : nibbles & 0xF0);
}
