// The life of a tile, for every skeleton whose lanes are columns: start, multiply, finish, store.
#pragma once

#include "src/kernel/blocks.h"

TP_INLINE struct place first_place(struct shape shape, const struct tp_strip* strip, size_t row) {
  return (struct place){row, 0,
                        tp_min(strip->c.columns, shape.vectors * tp_columns_in_loop(&family))};
}

// Goes down the rows, and along them too if the strip is several tiles wide.
TP_INLINE void move_on(struct shape shape, struct place* place, struct tp_strip* strip,
                       const struct cursor* at) {
  const size_t width = shape.vectors * tp_columns_in_loop(&family);
  if (shape.vectors >= panel_vectors() && place->column + width < strip->c.columns) {
    place->column += width;
  } else {
    strip->prefetch.address = at->prefetch.address;
    place->column = 0;
    place->row += shape.rows;
  }
}

TP_INLINE void run_tiles(struct shape shape, struct tp_strip* strip, size_t first, size_t end) {
  for (struct place place = first_place(shape, strip, first); place.row < end;) {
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
    move_on(shape, &place, strip, &at);
  }
}
