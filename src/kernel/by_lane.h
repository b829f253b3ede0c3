// The skeleton for instructions that multiply a vector by one lane of another, as NEON's do. One
// load of each row serves a whole iteration.
#pragma once

#include "src/kernel/tile.h"
#include "src/kernel/unpacking.h"
#include "src/kernel/weights_queue.h"

#define SKELETON_TRAITS

// gcc may otherwise give sums all the registers that f16 input can use.
TP_INLINE void make_room_for_input(struct shape shape) {
  if (family.input_type == TP_F16 && shape.rows * shape.vectors > 8) {
    __asm__ volatile("" : : : "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15");
  }
}

TP_INLINE void multiply_iteration(struct shape shape, tile_t sums, struct cursor* at, size_t k,
                                  const struct tp_strip* strip) {
  make_room_for_input(shape);
  struct weights_queue queue;
  open_queue(shape, &queue, at, k, strip);
  vu32 input[MAX_ROWS];
  FOR_EACH(m, shape.rows) {
    input[m] = v_load_low(at->a[m] + at->a_offset, k * tp_type_bytes(family.input_type));
    if (family.input_type == TP_F16) {
      __asm__ volatile("" : "+x"(input[m]));  // A lane of f16 must be in the first 16 registers.
    }
  }
  FOR_EACH(part, k / family.part_k) {
    FOR_EACH(v, shape.vectors) {
      const vu32 weights = take_weights(shape, &queue, at, part * shape.vectors + v, strip);
      FOR_EACH(m, shape.rows) { sums[m][v] = multiply_add(sums[m][v], weights, input[m], part); }
    }
  }
}

TP_INLINE void multiply(struct shape shape, tile_t sums, struct cursor* at, size_t k,
                        const struct tp_strip* strip) {
  run_loop(shape, sums, at, k, strip);
}

// Variants by the bits of each row that an iteration loads.
#define KERNEL_TRAITS_ld32
#define KERNEL_TRAITS_ld64

TP_INLINE void run_tiles_ld32(struct shape shape, struct tp_strip* strip, size_t first,
                              size_t end) {
  shape.loop_k = 32 / tp_type_bits(family.input_type);
  run_tiles(shape, strip, first, end);
}

TP_INLINE void run_tiles_ld64(struct shape shape, struct tp_strip* strip, size_t first,
                              size_t end) {
  shape.loop_k = 64 / tp_type_bits(family.input_type);
  run_tiles(shape, strip, first, end);
}
