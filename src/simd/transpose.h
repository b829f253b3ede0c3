// Transposes a square of LANES x LANES 32-bit elements in registers, or adds up its rows.
#pragma once

#include "src/simd/simd.h"

// Swaps two blocks of `size` lanes in every 2 x 2 arrangement of such blocks.
#define LANE_KEEP_LOW(lane, size) (((lane) & (size)) != 0 ? LANES + (lane) - (size) : (lane))
#define LANE_KEEP_HIGH(lane, size) (((lane) & (size)) != 0 ? LANES + (lane) : (lane) + (size))
// Interleaves the low or high pairs of each group of four lanes, as one instruction does
// everywhere.
#define LANE_UNPACKED(lane, first) ((lane) / 4 * 4 + (first) + (lane) % 4 / 2 + (lane) % 2 * LANES)

// Transposes each square that four vectors make with one group of four lanes.
TP_INLINE void v_transpose_fours(vu32 rows[4]) {
  TP_UNROLL
  for (size_t round = 0; round < 2; round++) {
    const vu32 a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    rows[0] = V_SHUFFLE(a, c, EACH_LANE(LANE_UNPACKED, 0));
    rows[1] = V_SHUFFLE(a, c, EACH_LANE(LANE_UNPACKED, 2));
    rows[2] = V_SHUFFLE(b, d, EACH_LANE(LANE_UNPACKED, 0));
    rows[3] = V_SHUFFLE(b, d, EACH_LANE(LANE_UNPACKED, 2));
  }
}

// Loads each group of four lanes from `stride` bytes after the one before.
TP_INLINE vu32 v_load_fours(const char* p, size_t stride) {
#if SIMD_LANES == 4
  (void)stride;
  return v_load(p);
#elif SIMD_LANES == 8
  return (vu32)_mm256_loadu2_m128((const float*)(p + stride), (const float*)p);
#else
  // A masked broadcast from memory needs no shuffle unit.
  __m512 v = _mm512_broadcast_f32x4(_mm_loadu_ps((const float*)p));
  v = _mm512_mask_broadcast_f32x4(v, 0x00F0, _mm_loadu_ps((const float*)(p + stride)));
  v = _mm512_mask_broadcast_f32x4(v, 0x0F00, _mm_loadu_ps((const float*)(p + 2 * stride)));
  return (vu32)_mm512_mask_broadcast_f32x4(v, 0xF000, _mm_loadu_ps((const float*)(p + 3 * stride)));
#endif
}

// Trades the odd blocks of `size` lanes of the first vector for the even ones of the second. The
// size is 4 or 8.
TP_INLINE void v_swap_blocks(size_t size, vu32* first, vu32* second) {
  const vu32 a = *first, b = *second;
  *first = size == 4 ? V_SHUFFLE(a, b, EACH_LANE(LANE_KEEP_LOW, 4 % LANES))
                     : V_SHUFFLE(a, b, EACH_LANE(LANE_KEEP_LOW, 8 % LANES));
  *second = size == 4 ? V_SHUFFLE(a, b, EACH_LANE(LANE_KEEP_HIGH, 4 % LANES))
                      : V_SHUFFLE(a, b, EACH_LANE(LANE_KEEP_HIGH, 8 % LANES));
}

TP_INLINE void v_transpose(vu32 rows[LANES]) {
  TP_UNROLL
  for (size_t i = 0; i < LANES; i += 4) {
    v_transpose_fours(rows + i);
  }
  TP_UNROLL
  for (size_t size = 4; size < LANES; size += 4) {
    TP_UNROLL
    for (size_t i = 0; i < LANES; i++) {
      if (size > 8 || (i & size) != 0) {
        continue;
      }
      v_swap_blocks(size, &rows[i], &rows[i + size]);
    }
  }
}

TP_INLINE vu32 v_add_as(tp_element type, vu32 a, vu32 b) {
  return type == TP_F64   ? (vu32)((vf64)a + (vf64)b)
         : type == TP_F32 ? (vu32)((vf32)a + (vf32)b)
                          : a + b;
}

// Within each group of four lanes: a0 + a2, b0 + b2, a1 + a3, b1 + b3.
TP_INLINE vu32 add_unpacked(tp_element type, vu32 a, vu32 b) {
  return v_add_as(type, V_SHUFFLE(a, b, EACH_LANE(LANE_UNPACKED, 0)),
                  V_SHUFFLE(a, b, EACH_LANE(LANE_UNPACKED, 2)));
}

// Gives each group of four lanes the sum of all groups.
TP_INLINE vu32 add_fours(tp_element type, vu32 v) {
  v = LANES > 4 ? v_add_as(type, v, V_SHUFFLE(v, v, EACH_LANE(LANE_ACROSS, 4))) : v;
  return LANES > 8 ? v_add_as(type, v, V_SHUFFLE(v, v, EACH_LANE(LANE_ACROSS, 8))) : v;
}

// The totals of up to four vectors of f32 or i32, side by side in every group of four lanes. Each
// vector is added up in the same order, wherever it stands.
TP_INLINE vu32 v_add_lanes(tp_element type, size_t count, const vu32* sums) {
  const vu32 even = add_unpacked(type, sums[0], sums[2 % count]);
  vu32 totals =
      add_unpacked(type, even, count > 1 ? add_unpacked(type, sums[1], sums[3 % count]) : even);
  return add_fours(type, totals);
}

// The total of a vector of f64, in every lane.
TP_INLINE vu32 v_add_lanes_f64(vu32 v) {
  return add_fours(TP_F64, v_add_as(TP_F64, v, V_SHUFFLE(v, v, EACH_LANE(LANE_ACROSS, 2))));
}

#define LANE_OF_PAIRS(lane, first) \
  ((lane) / 4 * 4 + (lane) % 2 * 2 + (first) + (lane) % 4 / 2 * LANES)
#define LANE_TRANSPOSED(lane, side) ((lane) % (side) * (side) + (lane) / (side))

// Within each group of four lanes: a0 + a1, a2 + a3, b0 + b1, b2 + b3.
TP_INLINE vf32 add_pairs(vf32 a, vf32 b) {
  return __builtin_shufflevector(a, b, EACH_LANE(LANE_OF_PAIRS, 0)) +
         __builtin_shufflevector(a, b, EACH_LANE(LANE_OF_PAIRS, 1));
}

// Takes LANES / 4 vectors of f32 as one row, and adds up each LANES / 4 neighbours in it.
TP_INLINE vf32 v_add_neighbours(const vu32* vectors) {
#if SIMD_LANES == 16
  const vf32 sums = add_pairs(add_pairs((vf32)vectors[0], (vf32)vectors[1]),
                              add_pairs((vf32)vectors[2], (vf32)vectors[3]));
  return __builtin_shufflevector(sums, sums, EACH_LANE(LANE_TRANSPOSED, 4));
#elif SIMD_LANES == 8
  const vf64 pairs = (vf64)add_pairs((vf32)vectors[0], (vf32)vectors[1]);
  return (vf32)__builtin_shufflevector(pairs, pairs, 0, 2, 1, 3);
#else
  return (vf32)vectors[0];
#endif
}
