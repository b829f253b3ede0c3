// A tile's loop over k.
#pragma once

#include "src/kernel/cursor.h"

// The skeleton's: adds the products of the next `k` values, a constant, to the sums. It moves the
// cursor's weights on, but not its input.
TP_INLINE void multiply_iteration(struct shape shape, tile_t sums, struct cursor* at, size_t k,
                                  const struct tp_strip* strip);

// The skeleton's: the same for any k, by way of run_loop().
TP_INLINE void multiply(struct shape shape, tile_t sums, struct cursor* at, size_t k,
                        const struct tp_strip* strip);

// `k` is a multiple of the family's k_step.
TP_INLINE void run_loop(struct shape shape, tile_t sums, struct cursor* at, size_t k,
                        const struct tp_strip* strip) {
  const size_t input_size = tp_type_bytes(family.input_type);
  const size_t end = at->a_offset + k / shape.loop_k * shape.loop_k * input_size;
  FOR_TILE(m, v, shape) { KEEP_IN_ORDER(sums[m][v]); }
  TP_NO_UNROLL
  for (; at->a_offset != end; at->a_offset += shape.loop_k * input_size) {
    multiply_iteration(shape, sums, at, shape.loop_k, strip);
    if (shape.vectors >= panel_vectors()) {
      prefetch(shape, at, strip);
    }
  }
  // What is left takes half an iteration, a quarter, or both, so nothing is read past k.
  FOR_EACH(halvings, 2) {
    const size_t left = shape.loop_k / 2 >> halvings;
    if (left >= family.k_step && (k & left) != 0) {
      multiply_iteration(shape, sums, at, left, strip);
      at->a_offset += left * input_size;
    }
  }
  FOR_TILE(m, v, shape) { KEEP_IN_ORDER(sums[m][v]); }
}
