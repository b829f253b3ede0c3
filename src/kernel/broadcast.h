// The skeleton for instructions that take two whole vectors, as x86's do. Each part of a row's
// input, which is 32 to 128 bits, is copied across a vector and meets each vector of weights.
#pragma once

#include "src/kernel/tile.h"

#define SKELETON_TRAITS

TP_INLINE vu32 input_at(const struct cursor* at, size_t row, size_t part) {
  const size_t bytes = family.part_k * tp_type_bytes(family.input_type);
  const char* input = at->a[row] + at->a_offset + part * bytes;
#if SIMD_LANES == 16
  if (bytes == sizeof(__m128)) {
    return (vu32)_mm512_broadcast_f32x4(_mm_loadu_ps((const void*)input));
  }
#endif
  if (bytes == sizeof(double)) {
    return v_load_splat_64(input);
  }
  return v_load_splat(input) ^ at->a_flip;
}

// Holds the shorter side of the tile in registers, and streams the longer side past it.
TP_INLINE void multiply_part(struct shape shape, tile_t sums, struct cursor* at, size_t part,
                             const struct tp_strip* strip) {
  if (shape.rows < shape.vectors) {
    vu32 input[MAX_ROWS];
    FOR_EACH(m, shape.rows) { input[m] = input_at(at, m, part); }
    FOR_EACH(v, shape.vectors) {
      vu32 weights = weights_at(shape, at, v, part, strip);
      KEEP_IN_ORDER(weights);
      FOR_EACH(m, shape.rows) { accumulate(&sums[m][v], weights, input[m]); }
    }
  } else {
    vu32 weights[MAX_VECTORS];
    FOR_EACH(v, shape.vectors) {
      weights[v] = weights_at(shape, at, v, part, strip);
      KEEP_IN_ORDER(weights[v]);
    }
    FOR_EACH(m, shape.rows) {
      const vu32 input = input_at(at, m, part);
      FOR_EACH(v, shape.vectors) { accumulate(&sums[m][v], weights[v], input); }
    }
  }
  leave_part(shape, at, part);
}

TP_INLINE void multiply_iteration(struct shape shape, tile_t sums, struct cursor* at, size_t k,
                                  const struct tp_strip* strip) {
  FOR_EACH(part, k / family.part_k) { multiply_part(shape, sums, at, part, strip); }
}

// With only one or two vectors of sums, each multiply-add would wait for the one before. Integers
// may be added in any order, so four sets of sums take turns.
TP_INLINE void multiply_in_turns(struct shape shape, tile_t sums, struct cursor* at, size_t k,
                                 const struct tp_strip* strip) {
  enum { TURNS = 4 };
  if (family.sum_type == TP_I32 && LANES == 16 && shape.rows * shape.vectors <= 2 &&
      k >= 2 * shape.loop_k * TURNS) {
    tile_t turns[TURNS];
    FOR_EACH(turn, TURNS) {
      FOR_TILE(m, v, shape) { turns[turn][m][v] = (vu32){0}; }
    }
    TP_NO_UNROLL
    for (; k >= shape.loop_k * TURNS; k -= shape.loop_k * TURNS) {
      FOR_EACH(turn, TURNS) { run_loop(shape, turns[turn], at, shape.loop_k, strip); }
    }
    FOR_EACH(turn, TURNS) {
      FOR_TILE(m, v, shape) { sums[m][v] += turns[turn][m][v]; }
    }
  }
  run_loop(shape, sums, at, k, strip);
}

// For rows that are read where the caller has them. They are not padded, so their last values go
// through zeroed copies.
TP_INLINE void multiply_unpadded(struct shape shape, tile_t sums, struct cursor* at, size_t k,
                                 const struct tp_strip* strip) {
  const size_t left = k % family.k_step;
  multiply_in_turns(shape, sums, at, k - left, strip);
  if (left != 0) {
    vu32 tails[MAX_ROWS];
    struct cursor tail = *at;
    FOR_EACH(m, shape.rows) {
      tails[m] = v_load_bytes(at->a[m] + at->a_offset, left * tp_type_bytes(family.input_type));
      tail.a[m] = (const char*)&tails[m];
    }
    tail.a_offset = 0;
    run_loop(shape, sums, &tail, family.k_step, strip);
  }
}

TP_INLINE void multiply(struct shape shape, tile_t sums, struct cursor* at, size_t k,
                        const struct tp_strip* strip) {
  if (tp_can_offset_input(&family) && strip->a.lacks_offset) {
    at->a_flip = 0x80808080U;  // Flipping the top bit of int8 adds 128.
    multiply_unpadded(shape, sums, at, k, strip);
  } else if (family.splits_columns) {
    multiply_unpadded(shape, sums, at, k, strip);
  } else {
    multiply_in_turns(shape, sums, at, k, strip);
  }
}
