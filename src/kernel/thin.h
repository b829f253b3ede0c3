// Tiles of less than a vector of columns, which tile.h includes for a family that sets IS_THIN.
// Each result has a vector of its own, with its lanes along k, and the lanes are added at the end.
#pragma once

#include "src/simd/transpose.h"

TP_INLINE vu32 add_sums(vu32 a, vu32 b) {
  return SUM_TYPE == TP_F32 ? (vu32)((vf32)a + (vf32)b) : a + b;
}

// Within each group of four lanes: a0 + a2, b0 + b2, a1 + a3, b1 + b3.
TP_INLINE vu32 add_unpacked(vu32 a, vu32 b) {
  return add_sums(__builtin_shufflevector(a, b, EACH_LANE(LANE_UNPACKED, 0)),
                  __builtin_shufflevector(a, b, EACH_LANE(LANE_UNPACKED, 2)));
}

// The totals of up to four vectors, in every group of four lanes. Each is added up in the same
// order.
TP_INLINE vu32 add_lanes(size_t count, const vu32* sums) {
  const vu32 even = add_unpacked(sums[0], sums[2 % count]);
  vu32 totals = add_unpacked(even, count > 1 ? add_unpacked(sums[1], sums[3 % count]) : even);
  if (LANES > 4) {
    totals = add_sums(totals, __builtin_shufflevector(totals, totals, EACH_LANE(LANE_ACROSS, 4)));
  }
  if (LANES > 8) {
    totals = add_sums(totals, __builtin_shufflevector(totals, totals, EACH_LANE(LANE_ACROSS, 8)));
  }
  return totals;
}

#define LANE_ROTATED(lane, by) ((lane) / 4 * 4 + ((lane) + (by)) % 4)

TP_INLINE vu32 rotate_fours(vu32 v, size_t by) {
  v = (by & 1) != 0 ? __builtin_shufflevector(v, v, EACH_LANE(LANE_ROTATED, 1)) : v;
  return (by & 2) != 0 ? __builtin_shufflevector(v, v, EACH_LANE(LANE_ROTATED, 2)) : v;
}

// Puts `vectors` columns from `column` on into those lanes of each row's results.
TP_INLINE void multiply_columns(size_t rows, size_t vectors, tile_t results,
                                const struct tp_strip* strip, size_t row, size_t column) {
  struct cursor at;
  open_cursor(rows, vectors, LOOP_K, &at, strip, (struct place){row, 0, 0});
  at.w[0] += column * UNIT_BYTES;
  tile_t sums;
  FOR_TILE(m, v) { sums[m][v] = (vu32){0}; }
  multiply_all(rows, vectors, LOOP_K, sums, &at, strip);
  const vi32 is_reached = v_lane_indices() >= (int32_t)column;
  // Rows of fewer than four columns share the work of adding up.
  const size_t sharing = tp_min(4 / vectors, rows);
  FOR_EACH(group, rows / sharing) {
    vu32 four[4];
    FOR_EACH(i, sharing * vectors) { four[i] = sums[group * sharing + i / vectors][i % vectors]; }
    const vu32 totals = add_lanes(sharing * vectors, four);
    FOR_EACH(i, sharing) {
      vu32* result = &results[group * sharing + i][0];
      *result = v_select_bits(is_reached, rotate_fours(totals, i * vectors), *result);
    }
  }
}

TP_INLINE void run_tiles(size_t rows, size_t vectors, size_t loop_k, struct tp_strip* strip,
                         size_t first, size_t end) {
  (void)vectors, (void)loop_k;
  const size_t columns = strip->w_stride / UNIT_BYTES;
  for (size_t row = first; row < end; row += rows) {
    const struct place place = {row, 0, strip->columns};
    tile_t results, start;
    FOR_EACH(m, rows) { results[m][0] = (vu32){0}; }
    size_t column = 0;
    for (; column + 4 <= columns; column += 4) {
      multiply_columns(rows, 4, results, strip, row, column);
    }
    if (columns - column == 2) {
      multiply_columns(rows, 2, results, strip, row, column);
    } else if (columns - column == 1) {
      multiply_columns(rows, 1, results, strip, row, column);
    }
    start_sums(rows, 1, start, strip, place);
    FOR_EACH(m, rows) { results[m][0] = add_sums(results[m][0], start[m][0]); }
    finish_and_store(rows, 1, results, strip, place);
  }
}
