// The skeleton for an instruction that multiplies 8 values of two rows by 8 values of two columns,
// as Arm's SMMLA does. Its vector of sums is a square of two rows by two columns. An iteration is
// two parts, and the input has been interleaved as struct tp_family's pairs_rows describes.
#pragma once

#include "src/kernel/tile.h"
#include "src/kernel/unpacking.h"
#include "src/kernel/weights_queue.h"

#define SKELETON_TRAITS .pairs_rows = true

TP_INLINE size_t pairs_of(struct shape shape) { return tp_divide_up(shape.rows, 2); }

// Turns the sums of each pair of rows into two squares, the left one in the first row's place.
// Doing this twice undoes it.
TP_INLINE void swap_halves(struct shape shape, tile_t sums) {
  FOR_EACH(pair, pairs_of(shape)) {
    FOR_EACH(v, shape.vectors) {
      const vf64 upper = (vf64)sums[2 * pair][v], lower = (vf64)sums[2 * pair + 1][v];
      sums[2 * pair][v] = (vu32)(vf64){upper[0], lower[0]};
      sums[2 * pair + 1][v] = (vu32)(vf64){upper[1], lower[1]};
    }
  }
}

TP_INLINE void multiply_iteration(struct shape shape, tile_t sums, struct cursor* at, size_t k,
                                  const struct tp_strip* strip) {
  struct weights_queue queue;
  open_queue(shape, &queue, at, k, strip);
  vu32 input[MAX_ROWS];  // A pair's first part, then its second.
  FOR_EACH(m, shape.rows) { input[m] = v_load(at->a[m] + at->a_offset); }
  if (shape.rows % 2 != 0) {
    // A lone row is not interleaved. Whatever stands in for its partner ends up in unused sums.
    input[shape.rows] = v_load_low(at->a[shape.rows - 1] + at->a_offset + 8, 8);
  }
  FOR_EACH(number, queue.count) {
    const size_t part = number / queue.per_part, v = number % queue.per_part / 2;
    const vu32 weights = take_weights(shape, &queue, at, number, strip);
    FOR_EACH(pair, pairs_of(shape)) {
      vu32* square = &sums[2 * pair + number % 2][v];
      *square = multiply_add(*square, weights, input[2 * pair + part], 0);
    }
  }
}

TP_INLINE void multiply(struct shape shape, tile_t sums, struct cursor* at, size_t k,
                        const struct tp_strip* strip) {
  FOR_EACH(v, shape.rows % 2 != 0 ? shape.vectors : 0) { sums[shape.rows][v] = (vu32){0}; }
  swap_halves(shape, sums);
  run_loop(shape, sums, at, k, strip);
  swap_halves(shape, sums);
}
