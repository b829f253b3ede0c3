// For families with blocks: sums each block of k apart, then scales it and adds it to the totals.
#pragma once

#include "src/kernel/loop.h"

// How far ahead of their use the block scales are fetched, in bytes.
enum { SCALES_DISTANCE = 1024 };

// The vectors of f32 that one vector of a block's sums turns into: two if those sums are f16.
TP_INLINE size_t widening(void) { return family.vector_columns > LANES ? 2 : 1; }

TP_INLINE struct shape shape_of_totals(struct shape shape) {
  shape.vectors *= widening();
  return shape;
}

// The `index`th vector of f32 in a row of a block's sums.
TP_INLINE vf32 block_sum(const vu32* sums, size_t index) {
  if (family.scaling != tp_unscaled_blocks) {
    return v_to_float((vi32)sums[index]);
  }
  const vu32 halves = sums[index / 2];
  return v_widen_f16(
      index % 2 == 0 ? halves
                     : __builtin_shufflevector(halves, halves, EACH_LANE(LANE_ACROSS, LANES / 2)));
}

TP_INLINE const char* scales_of(size_t vector, const char* first, size_t panel_stride) {
  return first + vector / panel_vectors() * panel_stride +
         vector % panel_vectors() * LANES * sizeof(uint16_t);
}

TP_INLINE void load_weight_scales(size_t vectors, vf32* scales, const char* first,
                                  const struct tp_weights_view* b) {
  const size_t stride = b->scales.panel_stride;
  // The scales are a stream of their own, too slow for the processor's prefetcher to follow.
  FOR_EACH(pair, vectors / 2) {
    __builtin_prefetch(scales_of(2 * pair, first, stride) + SCALES_DISTANCE);
  }
  if (family.scaling == tp_weight_scales && __builtin_expect(b->scales_type == TP_F16, 0)) {
    FOR_EACH(v, vectors) {
      scales[v] = (vf32)v_load_as(TP_F16, scales_of(v, first, stride), LANES);
    }
  } else {
    FOR_EACH(v, vectors) {
      scales[v] = (vf32)v_load_as(TP_BF16, scales_of(v, first, stride), LANES);
    }
  }
}

TP_INLINE void add_block(struct shape wide, vu32* totals, tile_t sums, const struct cursor* at,
                         const struct tp_strip* strip, size_t block) {
  vf32 w_scales[MAX_VECTORS];
  if (tp_has_block_scales(&family)) {
    load_weight_scales(wide.vectors, w_scales, at->w_scales + block * strip->b.scales.stride,
                       &strip->b);
  } else {
    FOR_EACH(v, wide.vectors) { w_scales[v] = v_splat(1); }
  }
  FOR_EACH(m, wide.rows) {
    const vf32 a_scale =
        family.scaling == tp_weight_and_input_scales
            ? (vf32)v_load_splat(at->a[m] + strip->a.scales_offset + block * sizeof(float))
            : v_splat(1);
    FOR_EACH(v, wide.vectors) {
      vu32* total = &totals[m * wide.vectors + v];
      const vf32 sum = block_sum(sums[m], v);
      // The product of the two scales could underflow where the result does not.
      *total = family.scaling == tp_weight_and_input_scales
                   ? (vu32)v_fma(sum * w_scales[v], a_scale, (vf32)*total)
                   : (vu32)v_fma(sum, w_scales[v], (vf32)*total);
    }
  }
}

// `sums` holds the totals on entry and on return. In between, the registers hold one block's sums,
// so the totals of a large tile wait in memory.
TP_INLINE void multiply_blocks(struct shape shape, tile_t sums, struct cursor* at,
                               const struct tp_strip* strip) {
  const struct shape wide = shape_of_totals(shape);
  const size_t spare_registers = LANES == 4 && SIMD_REGISTERS == 32 ? 4 : 6;
  const bool is_large = (wide.rows * 2 + 1) * wide.vectors + spare_registers > SIMD_REGISTERS;
  vu32 memory[MAX_ROWS * MAX_VECTORS];
  vu32* totals = memory;
  FOR_TILE(m, v, wide) { totals[m * wide.vectors + v] = sums[m][v]; }
  for (size_t block = 0, left = strip->k; left != 0; block++) {
    const size_t k = tp_min(left, strip->b.block_size);
    left -= k;
    FOR_TILE(m, v, wide) { sums[m][v] = (vu32){0}; }
    if (k < family.k_step) {
      __builtin_unreachable();  // This spares the loop a test for being empty.
    }
    multiply(shape, sums, at, k, strip);
    if (is_large) {
      FORGET(totals);
    }
    add_block(wide, totals, sums, at, strip, block);
  }
  if (is_large) {
    FORGET(totals);
  }
  FOR_TILE(m, v, wide) { sums[m][v] = totals[m * wide.vectors + v]; }
}
