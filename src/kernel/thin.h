// The skeleton for less than a vector of columns, where the others would leave most lanes idle.
// Here each result has a vector of sums to itself, whose lanes run along k and are added up at the
// end. A unit is a whole vector's worth of one column.
#pragma once

#include "src/kernel/finish.h"
#include "src/simd/transpose.h"

#define SKELETON_TRAITS .has_lanes_along_k = true, .reads_columns = true

#define THIN_TILES_OF(X, columns) X(1, columns) X(2, columns) X(4, columns)
#define THIN_TILES(X) THIN_TILES_OF(X, V1)

// A tile takes this many of its columns at a time. Their sums fill at most half the registers.
TP_INLINE size_t columns_at_once(struct shape shape) {
  return tp_min(SIMD_REGISTERS / 2 / shape.rows, 4);
}

// Plain weights have a panel for each column, where packed ones have all columns in one.
TP_INLINE bool has_plain_weights(const struct tp_strip* strip) {
  return strip->b.values.stride == family.unit_bytes;
}

TP_INLINE size_t column_stride(const struct tp_strip* strip) {
  return has_plain_weights(strip) ? strip->b.values.panel_stride : family.unit_bytes;
}

// The weights that meet `bytes` of input, followed by zeros.
TP_INLINE vu32 load_some_weights(const char* w, size_t bytes, const struct tp_weights_view* b) {
  const vu32 padded = v_load_bytes(w, bytes * family.unit_bytes / SIMD_BYTES);
  return load_weights((const char*)&padded, 0, b);
}

// What stays the same along k. It is read once, since compilers would test it in the loop.
struct operands {
  const char* rows[MAX_ROWS];
  uint32_t flip;  // Flipping the top bit of int8 adds 128.
  size_t column_stride;
};

// Multiplies `bytes` of each row, at most a vector, by one packed row. Here the shape's vectors
// are columns.
TP_INLINE void multiply_vector(struct shape shape, tile_t sums, const struct operands* at,
                               size_t offset, size_t bytes, const char* w,
                               const struct tp_strip* strip) {
  vu32 input[MAX_ROWS];
  FOR_EACH(m, shape.rows) { input[m] = v_load_bytes(at->rows[m] + offset, bytes) ^ at->flip; }
  FOR_EACH(column, shape.vectors) {
    const char* unit = w + column * at->column_stride;
    // Plain weights have no padding to read.
    vu32 weights = bytes == SIMD_BYTES ? load_weights(unit, 0, &strip->b)
                                       : load_some_weights(unit, bytes, &strip->b);
    FOR_EACH(m, shape.rows) { accumulate(&sums[m][column], weights, input[m]); }
  }
}

TP_INLINE void multiply(struct shape shape, tile_t sums, const struct tp_strip* strip, size_t row,
                        size_t column) {
  struct operands at;
  at.flip = tp_can_offset_input(&family) && strip->a.lacks_offset ? 0x80808080U : 0;
  at.column_stride = column_stride(strip);
  FOR_EACH(m, shape.rows) { at.rows[m] = strip->a.data + (row + m) * strip->a.stride; }
  FOR_TILE(m, v, shape) { sums[m][v] = (vu32){0}; }
  const size_t bytes = strip->k * tp_type_bytes(family.input_type);
  const size_t whole = tp_round_down(bytes, SIMD_BYTES), w_stride = strip->b.values.stride;
  const char* w = strip->b.values.data + column * at.column_stride;
  TP_NO_UNROLL
  for (size_t offset = 0; offset != whole; offset += SIMD_BYTES, w += w_stride) {
    multiply_vector(shape, sums, &at, offset, SIMD_BYTES, w, strip);
  }
  if (whole != bytes) {
    multiply_vector(shape, sums, &at, whole, bytes - whole, w, strip);
  }
}

#define LANE_ROTATED(lane, by) ((lane) / 4 * 4 + ((lane) + (by)) % 4)

TP_INLINE vu32 rotate_fours(vu32 v, size_t by) {
  v = (by & 1) != 0 ? V_SHUFFLE(v, v, EACH_LANE(LANE_ROTATED, 1)) : v;
  return (by & 2) != 0 ? V_SHUFFLE(v, v, EACH_LANE(LANE_ROTATED, 2)) : v;
}

// Computes `count` columns from `column` on, into those lanes of each row's results.
TP_INLINE void compute_columns(struct shape shape, size_t count, tile_t results,
                               const struct tp_strip* strip, size_t row, size_t column) {
  tile_t sums;
  shape.vectors = count;
  multiply(shape, sums, strip, row, column);
  if (family.sum_type == TP_F64) {
    FOR_TILE(m, v, shape) {
      results[m][0] = v_select_bits(v_lane_indices() >= (int32_t)(2 * (column + v)),
                                    v_add_lanes_f64(sums[m][v]), results[m][0]);
    }
    return;
  }
  const vi32 is_reached = v_lane_indices() >= (int32_t)column;
  // Adding up four vectors costs no more than one, so rows of one or two columns share that work.
  const size_t sharing = tp_min(4 / count, shape.rows);
  FOR_EACH(group, shape.rows / sharing) {
    vu32 four[4];
    FOR_EACH(i, sharing * count) { four[i] = sums[group * sharing + i / count][i % count]; }
    const vu32 totals = v_add_lanes(family.sum_type, sharing * count, four);
    FOR_EACH(i, sharing) {
      vu32* result = &results[group * sharing + i][0];
      // The totals repeat in each four lanes, and `column` is a multiple of 4 unless tiles take 2.
      const vu32 placed = columns_at_once(shape) == 2 && column % 4 != 0
                              ? rotate_fours(totals, i * count + 2)
                              : rotate_fours(totals, i * count);
      *result = v_select_bits(is_reached, placed, *result);
    }
  }
}

TP_INLINE void run_tiles(struct shape shape, struct tp_strip* strip, size_t first, size_t end) {
  const size_t columns = strip->c.columns;
  for (size_t row = first; row < end; row += shape.rows) {
    const struct place place = {row, 0, strip->c.columns};
    tile_t results, start;
    FOR_EACH(m, shape.rows) { results[m][0] = (vu32){0}; }
    size_t column = 0;
    for (; column + columns_at_once(shape) <= columns; column += columns_at_once(shape)) {
      compute_columns(shape, columns_at_once(shape), results, strip, row, column);
    }
    FOR_EACH(left, columns_at_once(shape)) {
      if (left != 0 && left == columns - column) {
        compute_columns(shape, left, results, strip, row, column);
      }
    }
    start_sums(shape, start, strip, place);
    FOR_EACH(m, shape.rows) {
      results[m][0] = v_add_as(family.sum_type, results[m][0], start[m][0]);
    }
    finish_and_store(shape, results, strip, place);
  }
}
