// The skeleton for 4-bit weights on x86 without VNNI. Its multiply of bytes gives sums of 16 bits,
// and these weights leave room to add an iteration's parts there before widening them.
#pragma once

#include "src/kernel/tile.h"
#include "src/simd/levels.h"

#define SKELETON_TRAITS

enum { MAX_PARTS = 4 };

// One vector of columns at a time, since the weights of all its parts must stay in registers.
TP_INLINE void multiply_iteration(struct shape shape, tile_t sums, struct cursor* at, size_t k,
                                  const struct tp_strip* strip) {
  const size_t parts = k / family.part_k;
  FOR_EACH(v, shape.vectors) {
    const char* first = at->w[v / loads_per_panel()] + v % loads_per_panel() * load_bytes();
    vu32 weights[MAX_PARTS];
    FOR_EACH(part, parts) {
      weights[part] = load_weights(first + part / parts_per_unit() * at->w_stride,
                                   part % parts_per_unit(), &strip->b);
      KEEP_IN_ORDER(weights[part]);
    }
    FOR_EACH(m, shape.rows) {
      if (shape.rows > 1 && v > 0) {
        FORGET(at->a[m]);  // Or the compiler keeps each row's input from the last vector.
      }
      vu32 short_sums = {0};
      FOR_EACH(part, parts) {
        const vu32 input = v_load_splat(at->a[m] + at->a_offset + part * family.part_k);
        short_sums = multiply_add(short_sums, weights[part], input, 0);
        KEEP_IN_ORDER(short_sums);
      }
      sums[m][v] += v_short_total(short_sums, 1 << TP_NIBBLE_SHIFT);
      KEEP_IN_ORDER(sums[m][v]);
    }
  }
  FOR_EACH(p, panels_of(shape)) { at->w[p] += k / unit_k() * at->w_stride; }
}

TP_INLINE void multiply(struct shape shape, tile_t sums, struct cursor* at, size_t k,
                        const struct tp_strip* strip) {
  run_loop(shape, sums, at, k, strip);
}
