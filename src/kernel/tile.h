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
#pragma once

#include "src/kernel/defaults.h"
#include "src/kernel/finish.h"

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

// Tied rows share their vectors of sums: one for the first two columns of both rows, and one for
// the others. Doing this twice undoes it.
TP_INLINE void pair_up(size_t rows, size_t vectors, tile_t sums) {
  FOR_TILE(m, v) {
    if (TIED_ROWS == 2 && m % 2 == 0) {
      const vf64 a = (vf64)sums[m][v], b = (vf64)sums[m + 1][v];
      sums[m][v] = (vu32)(vf64){a[0], b[0]};
      sums[m + 1][v] = (vu32)(vf64){a[1], b[1]};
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

// A short tile may be alone on its strip, and so fetches as much as it reads. Tall ones share the
// work.
TP_INLINE void prefetch(size_t rows, size_t vectors, size_t loop_k, struct cursor* at,
                        const struct tp_strip* strip) {
  const size_t bytes = loop_k / ROW_K * PANEL_VECTORS * VECTOR_COLUMNS * UNIT_BYTES;
  const size_t lines =
      tp_divide_up(bytes, rows <= 4 && LANES > 4 ? TP_CACHE_LINE : 2 * TP_CACHE_LINE);
  FOR_EACH(p, panels_of(vectors)) {
    FOR_EACH(line, lines) {
      const uintptr_t address = at->prefetch + p * strip->w_panel_stride + line * TP_CACHE_LINE;
      __builtin_prefetch((const void*)address);  // NOLINT(performance-no-int-to-ptr)
    }
  }
  at->prefetch += at->prefetch_step;
}

TP_INLINE void multiply(size_t rows, size_t vectors, size_t loop_k, tile_t tile, struct cursor* at,
                        size_t k, const struct tp_strip* strip) {
  const size_t loop_bytes = loop_k * tp_type_bytes(INPUT_TYPE);
  const size_t end = at->a_offset + k / loop_k * loop_bytes;
  const size_t tied_rows = rows + rows % TIED_ROWS;
  FOR_EACH(v, vectors * (tied_rows - rows)) { tile[rows][v] = (vu32){0}; }
  pair_up(rows, vectors, tile);
  accumulators_t sums;
  FOR_EACH(m, tied_rows) {
    FOR_EACH(v, vectors) {
      sums[m][v] = (ACCUMULATOR)tile[m][v];
      KEEP_IN_ORDER(sums[m][v]);
    }
  }
  TP_NO_UNROLL
  for (; at->a_offset != end; at->a_offset += loop_bytes) {
    multiply_parts(rows, vectors, sums, at, loop_k, strip);
    if (vectors >= PANEL_VECTORS && PREFETCHES) {
      prefetch(rows, vectors, loop_k, at, strip);
    }
  }
  // What is left takes half an iteration, a quarter, or both, so nothing is read past k.
  _Static_assert(LOOP_K <= 4 * K_STEP, "at most two pieces are left over");
  FOR_EACH(halvings, 2) {
    const size_t piece = loop_k / 2 >> halvings;
    if (piece >= K_STEP && (k & piece) != 0) {
      multiply_parts(rows, vectors, sums, at, piece, strip);
      at->a_offset += piece * tp_type_bytes(INPUT_TYPE);
    }
  }
  FOR_EACH(m, tied_rows) {
    FOR_EACH(v, vectors) {
      KEEP_IN_ORDER(sums[m][v]);
      set_sum(&tile[m][v], (vu32)sums[m][v]);
    }
  }
  pair_up(rows, vectors, tile);
}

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

TP_INLINE void load_block_scales(enum tp_type type, size_t vectors, vf32* scales, const char* from,
                                 size_t panel_stride) {
  FOR_EACH(v, vectors) {
    const char* panel = from + v / PANEL_VECTORS * panel_stride;
    scales[v] =
        (vf32)v_load_as(type, panel + v % PANEL_VECTORS * VECTOR_COLUMNS * sizeof(uint16_t), LANES);
  }
}

TP_INLINE void fold_block(size_t rows, size_t vectors, vu32* totals, tile_t sums,
                          const struct cursor* at, const struct tp_strip* strip, size_t block) {
  vf32 w_scales[MAX_VECTORS];
  const char* from = at->w_scales + block * strip->w_scales_stride;
  // The scales are a stream of their own, too thin for the processor to follow.
  FOR_EACH(pair, SCALING != tp_unscaled_blocks && PREFETCHES ? vectors / 2 : 0) {
    __builtin_prefetch(from + 1024 + 2 * pair / PANEL_VECTORS * strip->w_scales_panel_stride +
                       2 * pair % PANEL_VECTORS * SIMD_BYTES / 2);
  }
  if (SCALING == tp_unscaled_blocks) {
    FOR_EACH(v, vectors) { w_scales[v] = v_splat(1); }
  } else if (SCALING == tp_weight_scales && __builtin_expect(strip->w_scales_type == TP_F16, 0)) {
    load_block_scales(TP_F16, vectors, w_scales, from, strip->w_scales_panel_stride);
  } else {
    load_block_scales(TP_BF16, vectors, w_scales, from, strip->w_scales_panel_stride);
  }
  FOR_EACH(m, rows) {
    const vf32 a_scale =
        SCALING == tp_weight_and_input_scales
            ? (vf32)v_load_splat(at->a[m] + strip->a_scales_offset + block * sizeof(float))
            : v_splat(1);
    FOR_EACH(v, vectors) {
      const vf32 sum = WIDEN_BLOCK_SUM(sums[m][v / WIDENING], v % WIDENING);
      totals[m * vectors + v] =
          (vu32)v_fma(sum, w_scales[v] * a_scale, (vf32)totals[m * vectors + v]);
    }
  }
}

// The registers hold one block's sums, so the totals of a large tile wait in memory.
TP_INLINE void multiply_blocks(size_t rows, size_t narrow_vectors, size_t loop_k, tile_t sums,
                               struct cursor* at, const struct tp_strip* strip) {
  const size_t vectors = narrow_vectors * WIDENING;
  const bool is_large = (rows * 2 + 1) * vectors + (HOLDS_INPUT ? 4 : 6) > SIMD_REGISTERS;
  vu32 memory[MAX_ROWS * MAX_VECTORS];
  vu32* totals = memory;
  FOR_TILE(m, v) { totals[m * vectors + v] = sums[m][v]; }
  for (size_t block = 0, left = strip->k; left != 0; block++) {
    const size_t k = tp_min(left, strip->block_k);
    left -= k;
    FOR_TILE(m, v) { sums[m][v] = (vu32){0}; }
    if (k < K_STEP) {
      __builtin_unreachable();
    }
    multiply(rows, narrow_vectors, loop_k, sums, at, k, strip);
    if (is_large) {
      FORGET(totals);
    }
    fold_block(rows, vectors, totals, sums, at, strip, block);
  }
  if (is_large) {
    FORGET(totals);
  }
  FOR_TILE(m, v) { sums[m][v] = totals[m * vectors + v]; }
}

// Takes any k, for rows that are not padded: their last values go through zeroed vectors.
TP_INLINE void multiply_ragged(size_t rows, size_t vectors, size_t loop_k, tile_t sums,
                               struct cursor* at, const struct tp_strip* strip) {
  const size_t left = strip->k % LOOP_K;
  multiply(rows, vectors, loop_k, sums, at, strip->k - left, strip);
  if (left != 0) {
    vu32 tails[MAX_ROWS];
    struct cursor tail = *at;
    FOR_EACH(m, rows) {
      tails[m] = v_load_bytes(at->a[m] + at->a_offset, left * tp_type_bytes(INPUT_TYPE));
      tail.a[m] = (const char*)&tails[m];
    }
    tail.a_offset = 0;
    multiply(rows, vectors, loop_k, sums, &tail, LOOP_K, strip);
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
    multiply(rows, vectors, loop_k, sums, at, strip->k, strip);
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
