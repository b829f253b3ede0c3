// One iteration of a tile's loop: the order in which it loads its operands and multiplies them.
#pragma once

#include "src/kernel/defaults.h"

// Hides where a pointer came from, so that the compiler reloads through it
// instead of keeping what it read in registers that the sums need.
#define FORGET(pointer) __asm__ volatile("" : "+r"(pointer))

// gcc copies a vector around each change of type, so the loop keeps the instruction's own.
typedef ACCUMULATOR accumulators_t[MAX_ROWS][MAX_VECTORS];

TP_INLINE ACCUMULATOR accumulate(ACCUMULATOR sums, weights_t weights, input_t input, size_t part) {
  sums = (ACCUMULATOR)multiply_add((vu32)sums, weights, input, part);
  KEEP_IN_ORDER(sums);
  return sums;
}

struct cursor {
  const char* a[MAX_ROWS];
  const char* w[MAX_VECTORS / PANEL_VECTORS];
  const char* w_scales;
  size_t a_offset;
  uint32_t a_flip;  // A constant.
  size_t w_stride;
  uintptr_t prefetch;
  size_t prefetch_step;
};

TP_INLINE size_t panels_of(size_t vectors) { return (vectors + PANEL_VECTORS - 1) / PANEL_VECTORS; }

// Such a tile is given whole vectors, as load_weights() makes them; see unpack_once.h.
TP_INLINE bool takes_unpacked_weights(size_t rows, size_t vectors) {
  return UNPACKS_ONCE && rows == MAX_ROWS && vectors == PANEL_VECTORS;
}

// NEON's short tiles widen several vectors of f16 together, so that none waits for its own load.
TP_INLINE size_t batch_of(size_t rows) {
  return UNPACKS_ONCE && WEIGHT_TYPE == TP_F16 && rows <= 2 ? 4 : 1;
}

// `index` counts in vectors of sums, or in halves of them where rows are tied.
TP_INLINE weights_t weights_at(size_t rows, size_t vectors, const struct cursor* at, size_t index,
                               size_t part, const struct tp_strip* strip) {
  enum { PER_PANEL = PANEL_VECTORS * TIED_ROWS };
  const char* panel = at->w[index / PER_PANEL];
  weights_t weights =
      takes_unpacked_weights(rows, vectors)
          ? v_load(panel + (part % PARTS_PER_ROW * PER_PANEL + index) * SIMD_BYTES)
          : load_weights(panel + index % PER_PANEL * PACKED_BYTES, part % PARTS_PER_ROW, strip);
  if (batch_of(rows) == 1) {
    KEEP_IN_ORDER(weights);
  }
  return weights;
}

TP_INLINE void leave_part(size_t rows, size_t vectors, struct cursor* at, size_t part) {
  const bool ends_row = (part + 1) % PARTS_PER_ROW == 0;
  FOR_EACH(p, panels_of(vectors)) {
    if (ends_row) {
      at->w[p] += at->w_stride;
    }
    if (ends_row ? HOLDS_INPUT && batch_of(rows) == 1 : (rows + 2) * vectors + 6 > SIMD_REGISTERS) {
      FORGET(at->w[p]);
    }
  }
}

#if HOLDS_INPUT
#include "src/kernel/held_input.h"
#else

// Holds the shorter side of the tile in registers and streams the other past it.
TP_INLINE void multiply_part(size_t rows, size_t vectors, accumulators_t sums, struct cursor* at,
                             size_t part, const struct tp_strip* strip) {
  if (rows < vectors) {
    input_t input[MAX_ROWS];
    FOR_EACH(m, rows) { input[m] = load_input(at->a[m] + at->a_offset, part) ^ at->a_flip; }
    FOR_EACH(v, vectors) {
      const weights_t weights = weights_at(rows, vectors, at, v, part, strip);
      FOR_EACH(m, rows) { sums[m][v] = accumulate(sums[m][v], weights, input[m], part); }
    }
  } else {
    weights_t weights[MAX_VECTORS];
    FOR_EACH(v, vectors) { weights[v] = weights_at(rows, vectors, at, v, part, strip); }
    FOR_EACH(m, rows) {
      const input_t input = load_input(at->a[m] + at->a_offset, part) ^ at->a_flip;
      FOR_EACH(v, vectors) { sums[m][v] = accumulate(sums[m][v], weights[v], input, part); }
    }
  }
  leave_part(rows, vectors, at, part);
}

TP_INLINE void multiply_parts(size_t rows, size_t vectors, accumulators_t sums, struct cursor* at,
                              size_t k, const struct tp_strip* strip) {
  FOR_EACH(part, k / PART_K) { multiply_part(rows, vectors, sums, at, part, strip); }
}

#endif
