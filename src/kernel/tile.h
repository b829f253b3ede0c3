// The life of a tile, for every skeleton whose lanes are columns: start, multiply, finish, store.
#pragma once

#include "src/kernel/blocks.h"

// Goes down the rows, and along them too if the strip is several tiles wide.
TP_INLINE void run_tiles(struct shape shape, struct tp_strip* strip, size_t first, size_t end) {
  const size_t width = shape.vectors * family.vector_columns;
  struct place place = {first, 0, tp_min(strip->c.columns, width)};
  while (place.row < end) {
    struct cursor at;
    tile_t sums;
    open_cursor(shape, &at, strip, place);
    start_sums(shape_of_totals(shape), sums, strip, place);
    if (family.scaling == tp_no_blocks) {
      multiply(shape, sums, &at, strip->k, strip);
    } else {
      multiply_blocks(shape, sums, &at, strip);
    }
    finish_and_store(shape_of_totals(shape), sums, strip, place);
    if (shape.vectors >= panel_vectors() && place.column + width < strip->c.columns) {
      place.column += width;
    } else {
      strip->prefetch.address = at.prefetch.address;
      place.column = 0;
      place.row += shape.rows;
    }
  }
}
