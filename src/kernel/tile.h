// The one tile body. A family's source defines the following, then includes family.h.
//
//   INPUT_TYPE, WEIGHT_TYPE, SUM_TYPE, OUTPUT_TYPES, UNIT_BYTES   as in struct tp_family
//   PART_K    the k that one multiply_add covers
//   LOOP_K    the k of one loop iteration: one or more parts
//   load_input(a, part)                a row's values for that part, unless HOLDS_INPUT
//   load_weights(w, part, strip)       a vector's weights for that part of the packed row
//   multiply_add(sums, weights, input, part)
//
// and, where the defaults in defaults.h do not suit, any of those.
//
// A tile starts its sums here, runs loop.h or blocks.h over iteration.h, and ends in finish.h.
#pragma once

#include "src/kernel/blocks.h"
#include "src/kernel/finish.h"

TP_INLINE void start_sums(size_t rows, size_t vectors, tile_t sums, const struct tp_strip* strip,
                          struct place place) {
  if (strip->start == NULL) {
    FOR_TILE(m, v) { sums[m][v] = (vu32){0}; }
    return;
  }
  const char* start =
      strip->start + place.row * strip->start_stride + place.column * tp_type_bytes(SUM_TYPE);
  FOR_EACH(m, rows) {
    FOR_EACH(v, vectors) { sums[m][v] = v_load(start + v * SIMD_BYTES); }
    start += strip->start_stride;
  }
}

TP_INLINE void multiply_all(size_t rows, size_t vectors, size_t loop_k, tile_t sums,
                            struct cursor* at, const struct tp_strip* strip) {
  if (INPUT_TYPE == TP_U8 && WEIGHT_TYPE == TP_I8 && strip->a_is_signed) {
    at->a_flip = 0x80808080U;
    multiply_ragged(rows, vectors, loop_k, sums, at, strip);
  } else if (IS_THIN) {
    multiply_ragged(rows, vectors, loop_k, sums, at, strip);
  } else if (SCALING == tp_no_blocks) {
    multiply_in_turns(rows, vectors, loop_k, sums, at, strip->k, strip);
  } else {
    multiply_blocks(rows, vectors, loop_k, sums, at, strip);
  }
}

TP_INLINE void open_cursor(size_t rows, size_t vectors, size_t loop_k, struct cursor* at,
                           const struct tp_strip* strip, struct place place) {
  const size_t panel = place.column / (PANEL_VECTORS * VECTOR_COLUMNS);
  FOR_EACH(m, rows) { at->a[m] = strip->a + (place.row + m) * strip->a_stride; }
  FOR_EACH(p, panels_of(vectors)) { at->w[p] = strip->w + (panel + p) * strip->w_panel_stride; }
  FOR_EACH(m, rows * HOLDS_INPUT) { FORGET(at->a[m]); }
  at->w_scales =
      SCALING >= tp_weight_scales ? strip->w_scales + panel * strip->w_scales_panel_stride : NULL;
  at->a_offset = 0;
  at->a_flip = 0;
  at->w_stride = strip->w_stride;
  at->prefetch = strip->prefetch + panel * strip->w_panel_stride;
  at->prefetch_step = strip->prefetch_step / (LOOP_K / loop_k);
}

#if IS_THIN
#include "src/kernel/thin.h"
#else
TP_INLINE void run_tiles(size_t rows, size_t vectors, size_t loop_k, struct tp_strip* strip,
                         size_t first, size_t end) {
  const size_t width = vectors * VECTOR_COLUMNS;
  struct place place = {first, 0, tp_min(strip->columns, width)};
  while (place.row < end) {
    struct cursor at;
    tile_t sums;
    open_cursor(rows, vectors, loop_k, &at, strip, place);
    start_sums(rows, vectors * WIDENING, sums, strip, place);
    multiply_all(rows, vectors, loop_k, sums, &at, strip);
    finish_and_store(rows, vectors * WIDENING, sums, strip, place);
    if (vectors >= PANEL_VECTORS && place.column + width < strip->columns) {
      place.column += width;
    } else {
      strip->prefetch = at.prefetch;
      place.column = 0;
      place.row += rows;
    }
  }
}
#endif
