// How far a tile has come in its operands, and how it takes the next weights.
#pragma once

#include "src/kernel/finish.h"

struct cursor {
  const char* a[MAX_ROWS];  // The start of each row.
  size_t a_offset;
  uint32_t a_flip;             // A constant: the bits to flip in each word of input.
  const char* w[MAX_VECTORS];  // The current packed row of each panel.
  size_t w_stride;
  const char* w_scales;
  struct tp_prefetch prefetch;
};

TP_INLINE size_t panel_vectors(void) { return family.panel_columns / tp_columns_in_loop(&family); }

TP_INLINE size_t panels_of(struct shape shape) {
  return tp_divide_up(shape.vectors, panel_vectors());
}

// The k of one packed row.
TP_INLINE size_t unit_k(void) { return 8 * family.unit_bytes / tp_type_bits(family.weight_type); }

TP_INLINE size_t parts_per_unit(void) { return unit_k() / family.part_k; }

// The packed bytes that one load_weights() covers, and how many calls cover a packed row.
TP_INLINE size_t load_bytes(void) {
  return tp_min((size_t)family.vector_columns * family.unit_bytes, SIMD_BYTES);
}

TP_INLINE size_t loads_per_panel(void) {
  return (size_t)family.panel_columns * family.unit_bytes / load_bytes();
}

TP_INLINE void open_cursor(struct shape shape, struct cursor* at, const struct tp_strip* strip,
                           struct place place) {
  const struct tp_weights_view* b = &strip->b;
  const size_t panel = place.column / family.panel_columns;
  FOR_EACH(m, shape.rows) {
    at->a[m] = strip->a.data + (place.row + m) * strip->a.stride;
    FORGET(at->a[m]);  // Or the loop may work each address out afresh.
  }
  FOR_EACH(p, panels_of(shape)) {
    at->w[p] = b->values.data + (panel + p) * b->values.panel_stride;
  }
  at->w_scales =
      tp_has_block_scales(&family) ? b->scales.data + panel * b->scales.panel_stride : NULL;
  at->a_offset = 0;
  at->a_flip = 0;
  at->w_stride = b->values.stride;
  at->prefetch.address = strip->prefetch.address + panel * b->values.panel_stride;
  at->prefetch.step = strip->prefetch.step / (family.loop_k / shape.loop_k);
}

// The tile's `index`th vector of weights for one part.
TP_INLINE vu32 weights_at(struct shape shape, const struct cursor* at, size_t index, size_t part,
                          const struct tp_strip* strip) {
  const char* packed_row = at->w[index / loads_per_panel()];
  const size_t part_of_unit = part % parts_per_unit();
  if (shape.has_unpacked_weights) {
    return v_load(packed_row + (part_of_unit * loads_per_panel() + index) * SIMD_BYTES);
  }
  return load_weights(packed_row + index % loads_per_panel() * load_bytes(), part_of_unit,
                      &strip->b);
}

TP_INLINE bool ends_unit(size_t part) { return (part + 1) % parts_per_unit() == 0; }

// Moves on to the next packed row if `part` was the last of its unit. Compilers like to keep a
// unit's bytes in registers from one part to the next, which a large tile cannot afford.
TP_INLINE void leave_part(struct shape shape, struct cursor* at, size_t part) {
  const bool is_large = (shape.rows + 2) * shape.vectors + 6 > SIMD_REGISTERS;
  FOR_EACH(p, panels_of(shape)) {
    if (ends_unit(part)) {
      at->w[p] += at->w_stride;
    } else if (is_large) {
      FORGET(at->w[p]);
    }
  }
}

// A tile that is alone on its strip must fetch as much as it reads. AVX2's always do, which costs
// little. With 32 registers, tall tiles count on sharing the work, and each fetch half.
TP_INLINE void prefetch(struct shape shape, struct cursor* at, const struct tp_strip* strip) {
  const size_t bytes = shape.loop_k / unit_k() * family.panel_columns * family.unit_bytes;
  const bool fetches_all = LANES == 8 || (LANES == 16 && shape.rows <= 4);
  const size_t lines = tp_divide_up(bytes, fetches_all ? TP_CACHE_LINE : 2 * TP_CACHE_LINE);
  FOR_EACH(p, panels_of(shape)) {
    FOR_EACH(line, lines) {
      __builtin_prefetch((const void*)(at->prefetch.address + p * strip->b.values.panel_stride +
                                       line * TP_CACHE_LINE));
    }
  }
  at->prefetch.address += at->prefetch.step;
}
