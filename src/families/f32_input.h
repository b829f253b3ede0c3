// What the families share that multiply f32 input by weights widened to f32. They give the same
// bits for the same values, which lossless narrowing relies on.
//
//   F32_INPUT                  their common part of struct tp_family
//   F32_LOOP_K                 the least k of an iteration that keeps the multipliers busy
//   WIDENING_TILES(tiles)      for weights that take work to widen: `tiles`, except on NEON
//   WIDENING_PANEL             the panel that goes with those
#pragma once

#include "src/simd/simd.h"

#define F32_INPUT .input_type = TP_F32, .sum_type = TP_F32, .vector_columns = V1, .part_k = 1

#ifdef TP_SIMD_NEON

#include "src/kernel/by_lane.h"

#define F32_LOOP_K 4
#define WIDENING_TILES(tiles) UNPACKING_TILES
#define WIDENING_PANEL UNPACKING_PANEL

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  MULTIPLY_ADD_LANE("fmla %0.4s, %1.4s, %2.s", sums, weights, "w", input, lane)
  return sums;
}

#else

#include "src/kernel/broadcast.h"

// Tiles of narrow vectors are small, so they spread the loop's own instructions over two parts.
#define F32_LOOP_K (SIMD_LANES == 16 ? 1 : 2)
#define WIDENING_TILES(tiles) tiles
#define WIDENING_PANEL USUAL_PANEL

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  (void)lane;
  return v_add_product(TP_F32, sums, weights, input);
}

#endif

// For units that hold two weights, which an iteration must take whole.
#define F32_PAIR_LOOP_K (F32_LOOP_K < 2 ? 2 : F32_LOOP_K)
