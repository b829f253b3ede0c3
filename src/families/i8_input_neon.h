// NEON's three forms of i8_input.h. Include that instead.
#pragma once

#define INTEGER_WEIGHTS(type, panel, part, step, loop)                                \
  .input_type = TP_I8, .weight_type = type, .unit_bytes = part, .vector_columns = V1, \
  .panel_columns = panel, .k_step = step, .part_k = part, .loop_k = loop

#if defined(TP_SIMD_NEONI8MM)

#include "src/kernel/paired.h"

#define I8_WEIGHTS INTEGER_WEIGHTS(TP_I8, USUAL_PANEL, 8, 16, 16)
#define I4_WEIGHTS INTEGER_WEIGHTS(TP_U4, UNPACKING_PANEL, 8, 16, 16)
// clang-format off
#define I8_TILES(X)                                         \
  X(1, 16) X(2, 16) X(3, 16) X(4, 16) X(5, 16) X(6, 16)     \
  X(1, 8) X(2, 8) X(8, 8)                                   \
  X(1, 4) X(2, 4) X(8, 4)
#define I4_TILES(X)                                         \
  X(1, 16) X(2, 16) X(3, 16) X(4, 16)                       \
  X(1, 8) X(2, 8) X(4, 8) X(6, 8) X(8, 8, _unpacking)       \
  X(1, 4) X(2, 4) X(8, 4)
// clang-format on

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  (void)lane;
  MULTIPLY_ADD("smmla %0.4s, %2.16b, %1.16b", sums, weights, "w", input);
  return sums;
}

#elif defined(TP_SIMD_NEONDOT)

#include "src/kernel/by_lane.h"

#define I8_WEIGHTS INTEGER_WEIGHTS(TP_I8, USUAL_PANEL, 4, 4, 16)
#define I4_WEIGHTS INTEGER_WEIGHTS(TP_U4, UNPACKING_PANEL, 4, 8, 16)
#define I8_TILES USUAL_TILES
#define I4_TILES UNPACKING_TILES

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  MULTIPLY_ADD_LANE("sdot %0.4s, %1.16b, %2.4b", sums, weights, "w", input, lane)
  return sums;
}

#else

#include "src/kernel/by_lane.h"

#define I8_WEIGHTS INTEGER_WEIGHTS(TP_I8, USUAL_PANEL, 2, 2, 8)
#define I4_WEIGHTS INTEGER_WEIGHTS(TP_U4, USUAL_PANEL, 2, 4, 4)
#define I8_TILES SHORT_TILES
#define I4_TILES(X) X(1, 16) X(2, 16) X(3, 16) X(1, 8) X(4, 8) X(1, 4) X(4, 4)

// One product of int8 fits in 16 bits but two may not, so they are widened as they are added.
TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  const uint16x4_t pairs = vdup_n_u16(((uint16x8_t)v_pinned(input))[lane]);
  const int16x8_t products = vmull_s8(vget_low_s8((int8x16_t)weights), (int8x8_t)pairs);
  return (vu32)vpadalq_s16((int32x4_t)sums, products);
}

#endif

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)b;
  const vu32 bytes = v_load_bytes(w, load_bytes());
  const uint8x16_t nibbles = (uint8x16_t)bytes;
  return family.weight_type == TP_I8 ? bytes : (vu32)(part == 0 ? nibbles << 4 : nibbles & 0xF0);
}
