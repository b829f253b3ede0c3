// A variant for tall tiles whose weights take work to unpack. On NEON, unpacking a vector takes the
// place of one to four multiply-adds, and widening f16 in software takes more. So this unpacks a
// slice of a panel onto the stack, and runs many rows over it. The values, and the order in which
// they are added, stay the same.
#pragma once

#include "src/kernel/tile.h"

#define KERNEL_TRAITS_unpacking

// clang-format off
#define UNPACKING_PANEL V2
#define UNPACKING_TILES(X)                                            \
  X(1, V8)                                                            \
  X(1, V4) X(2, V4) X(4, V4)                                          \
  X(1, V2) X(2, V2) X(3, V2) X(4, V2) X(6, V2) X(8, V2, _unpacking)   \
  X(1, V1) X(4, V1) X(8, V1)
// clang-format on

// The unpacked slice and the sums that wait for the next one take 8 KiB of stack each.
enum { SLICE_VECTORS = 512, SHARING_ROWS = 256, UNPACKING_VECTORS = UNPACKING_PANEL / LANES };

TP_INLINE size_t vectors_per_packed_row(void) { return parts_per_unit() * loads_per_panel(); }

// Returns a view of the unpacked weights, in which each packed row has become whole vectors.
TP_INLINE struct tp_panel_view unpack(vu32* to, struct tp_weights_view b, size_t k) {
  FORGET(to);  // Or clang reads them through the stack pointer, which looks like a spill.
  const struct tp_panel_view unpacked = {(const char*)to, vectors_per_packed_row() * SIMD_BYTES, 0};
  TP_NO_UNROLL
  for (size_t i = 0; i < k; i += unit_k(), b.values.data += b.values.stride) {
    vu32 row[4 * UNPACKING_VECTORS];
    FOR_EACH(index, vectors_per_packed_row()) {
      row[index] = load_weights(b.values.data + index % loads_per_panel() * load_bytes(),
                                index / loads_per_panel(), &b);
    }
    FOR_EACH(index, vectors_per_packed_row()) { *to++ = row[index]; }
  }
  return unpacked;
}

// Computes up to SHARING_ROWS rows of one panel.
TP_INLINE void run_slices(struct shape shape, struct tp_strip* rest, size_t rows, size_t slice_k) {
  vu32 weights[SLICE_VECTORS], sums[SHARING_ROWS][UNPACKING_VECTORS];
  const struct tp_output_view waiting = {
      (char*)sums, sizeof(sums[0]), UNPACKING_PANEL, family.sum_type, NULL, 0};
  shape.has_unpacked_weights = true;
  do {
    struct tp_strip slice = tp_take_slice(&family, rest, slice_k, &waiting);
    slice.b.values = unpack(weights, slice.b, slice.k);
    run_tiles(shape, &slice, 0, rows);
    rest->prefetch = slice.prefetch;
  } while (rest->k != 0);
  rest->start.data = NULL;  // The sums end with this call.
}

TP_INLINE void run_tiles_unpacking(struct shape shape, struct tp_strip* strip, size_t first,
                                   size_t end) {
  const size_t room_k = SLICE_VECTORS / loads_per_panel() * family.part_k;
  const size_t slice_k =
      family.scaling != tp_no_blocks ? tp_round_down(room_k, strip->b.block_size) : room_k;
  if (slice_k == 0) {  // A block cannot be cut, so a shorter tile unpacks this one as it goes.
    shape.rows /= 2;
    run_tiles(shape, strip, first, end);
    return;
  }
  for (size_t row = first; row < end; row += SHARING_ROWS) {
    for (size_t column = 0; column < strip->c.columns; column += UNPACKING_PANEL) {
      struct tp_strip part = *strip;
      tp_skip_rows(&part, row);
      tp_skip_columns(&family, &part, column);
      part.c.columns = tp_min(part.c.columns, UNPACKING_PANEL);
      run_slices(shape, &part, tp_min(end - row, SHARING_ROWS), slice_k);
      strip->prefetch = part.prefetch;
    }
  }
}
