// For families with blocks: sums each block of k apart, then scales it and adds it to the totals.
#pragma once

#include "src/kernel/loop.h"
#include "src/simd/transpose.h"

// How far ahead of their use the block scales are fetched, in bytes.
enum { SCALES_DISTANCE = 1024 };

// Totals have a lane of 32 bits for each column, whatever a block's sums have.
TP_INLINE struct shape shape_of_totals(struct shape shape) {
  if (family.scaling == tp_unscaled_blocks) {
    shape.vectors = shape.vectors * tp_columns_in_loop(&family) / LANES;
  }
  return shape;
}

// The `index`th vector of f32 in a row of a block's sums.
TP_INLINE vf32 block_sum(const vu32* sums, size_t index) {
  if (family.scaling != tp_unscaled_blocks) {
    return v_to_float((vi32)sums[index]);
  }
  if (family.splits_columns) {
    return v_add_neighbours(sums + index * family.part_k);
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
  }
  size_t offset = strip->a.scales_offset + block * sizeof(float);
  if (family.scaling == tp_weight_and_input_scales) {
    FORGET(offset);  // Or the compiler keeps a pointer to each row's scales.
  }
  FOR_EACH(m, wide.rows) {
    const vf32 a_scale = family.scaling == tp_weight_and_input_scales
                             ? (vf32)v_load_splat(at->a[m] + offset)
                             : v_splat(1);
    FOR_EACH(v, wide.vectors) {
      vu32* total = &totals[m * wide.vectors + v];
      const vf32 sum = block_sum(sums[m], v);
      if (family.scaling == tp_weight_and_input_scales) {
        // The product of the two scales could underflow where the result does not.
        *total = (vu32)v_fma(sum * w_scales[v], a_scale, (vf32)*total);
      } else if (family.scaling == tp_weight_scales) {
        *total = (vu32)v_fma(sum, w_scales[v], (vf32)*total);
      } else {
        *total = (vu32)((vf32)*total + sum);
      }
    }
  }
}

// `sums` holds the totals on entry and on return. In between, the registers hold one block's sums,
// so the totals of a large tile wait in memory.
TP_INLINE void multiply_blocks(struct shape shape, tile_t sums, struct cursor* at,
                               const struct tp_strip* strip) {
  const struct shape wide = shape_of_totals(shape);
  const size_t spare_registers = LANES == 4 && SIMD_REGISTERS == 32 ? 4 : 6;
  const size_t vectors = tp_max(shape.vectors, wide.vectors);
  const bool is_large =
      shape.rows * wide.vectors + (shape.rows + 1) * vectors + spare_registers > SIMD_REGISTERS;
  vu32 memory[MAX_ROWS * MAX_VECTORS];
  vu32* totals = memory;
  FOR_TILE(m, v, wide) { totals[m * wide.vectors + v] = sums[m][v]; }
  for (size_t block = 0, left = strip->k; left != 0; block++) {
    const size_t k = tp_min(left, strip->b.block_size);
    left -= k;
    FOR_EACH(m, shape.rows) FOR_EACH(v, vectors) { sums[m][v] = (vu32){0}; }
    if (k < family.k_step && !family.splits_columns) {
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
