// Transposes a square of LANES x LANES 32-bit elements in registers.
#pragma once

#include "src/simd/simd.h"

// Swaps two blocks of `size` lanes in every 2 x 2 arrangement of such blocks.
#define LANE_KEEP_LOW(lane, size) (((lane) & (size)) != 0 ? LANES + (lane) - (size) : (lane))
#define LANE_KEEP_HIGH(lane, size) (((lane) & (size)) != 0 ? LANES + (lane) : (lane) + (size))
// Interleaves the low or high pairs of each group of four lanes, as one instruction does
// everywhere.
#define LANE_UNPACKED(lane, first) ((lane) / 4 * 4 + (first) + (lane) % 4 / 2 + (lane) % 2 * LANES)

TP_INLINE void v_transpose(vu32 rows[LANES]) {
  TP_UNROLL
  for (size_t i = 0; i < LANES; i += 4) {
    TP_UNROLL
    for (size_t round = 0; round < 2; round++) {
      const vu32 a = rows[i], b = rows[i + 1], c = rows[i + 2], d = rows[i + 3];
      rows[i] = __builtin_shufflevector(a, c, EACH_LANE(LANE_UNPACKED, 0));
      rows[i + 1] = __builtin_shufflevector(a, c, EACH_LANE(LANE_UNPACKED, 2));
      rows[i + 2] = __builtin_shufflevector(b, d, EACH_LANE(LANE_UNPACKED, 0));
      rows[i + 3] = __builtin_shufflevector(b, d, EACH_LANE(LANE_UNPACKED, 2));
    }
  }
  TP_UNROLL
  for (size_t size = 4; size < LANES; size += 4) {
    TP_UNROLL
    for (size_t i = 0; i < LANES; i++) {
      if (size > 8 || (i & size) != 0) {
        continue;
      }
      const vu32 a = rows[i], b = rows[i + size];
      rows[i] = size == 4 ? __builtin_shufflevector(a, b, EACH_LANE(LANE_KEEP_LOW, 4 % LANES))
                          : __builtin_shufflevector(a, b, EACH_LANE(LANE_KEEP_LOW, 8 % LANES));
      rows[i + size] = size == 4
                           ? __builtin_shufflevector(a, b, EACH_LANE(LANE_KEEP_HIGH, 4 % LANES))
                           : __builtin_shufflevector(a, b, EACH_LANE(LANE_KEEP_HIGH, 8 % LANES));
    }
  }
}
