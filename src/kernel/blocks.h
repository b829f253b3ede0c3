// For families with SCALING: sums each block of k apart, then scales it and adds it to the totals.
#pragma once

#include "src/kernel/loop.h"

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
