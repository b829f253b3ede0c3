// What a family may leave unsaid, and what follows from what it says.
#pragma once

#include "src/kernel/kernel.h"
#include "src/simd/simd.h"

// Follows the instruction set in a kernel's name.
#ifndef NAME_SUFFIX
#define NAME_SUFFIX
#endif

// Further tiles, whose loops load only 32 bits of each row of input. Their names end in _ld32.
#ifndef LD32_TILES
#define LD32_TILES(X)
#endif

// The types of load_input() and load_weights().
#ifndef INPUT_VECTOR
#define INPUT_VECTOR vu32
#endif
#ifndef WEIGHTS_VECTOR
#define WEIGHTS_VECTOR vu32
#endif
typedef INPUT_VECTOR input_t;
typedef WEIGHTS_VECTOR weights_t;

// The type that multiply_add() works in.
#ifndef ACCUMULATOR
#define ACCUMULATOR vu32
#endif

// Less than LOOP_K, by a power of two, if the last iteration may stop early.
#ifndef K_STEP
#define K_STEP LOOP_K
#endif

// The columns of one accumulator.
#ifndef VECTOR_COLUMNS
#define VECTOR_COLUMNS SIMD_LANES
#endif

// Set where multiply_add() picks its part from a lane of the input, as NEON's instructions can.
// One load of each row then serves a whole iteration, and there is no load_input().
#ifndef HOLDS_INPUT
#define HOLDS_INPUT 0
#endif

// 2 where one instruction multiplies two rows by two columns; see pairs_rows in struct tp_family.
#ifndef TIED_ROWS
#define TIED_ROWS 1
#endif

// See thin.h.
#ifndef IS_THIN
#define IS_THIN 0
#endif

#ifndef PREFETCHES
#define PREFETCHES 1
#endif

#ifndef SCALING
#define SCALING tp_no_blocks
#endif
#ifndef BLOCK_K
#define BLOCK_K 0
#endif

// One vector of f32 from a block's accumulator; `half` counts to WIDENING.
#ifndef WIDEN_BLOCK_SUM
#define WIDEN_BLOCK_SUM(sums, half) v_to_float((vi32)(sums))
#endif

#if HOLDS_INPUT && defined(TALL_TILES)
#define UNPACKS_ONCE 1
#else
#define UNPACKS_ONCE 0
#endif

#include "src/kernel/tile_lists.h"

enum {
  MAX_ROWS = 8,
  MAX_VECTORS = 8,
  WIDENING = VECTOR_COLUMNS > LANES ? 2 : 1,  // Vectors of totals per accumulator.
};

// What one load_weights() covers.
#define PACKED_BYTES (VECTOR_COLUMNS * UNIT_BYTES / TIED_ROWS)
#define ROW_K (8 * UNIT_BYTES / tp_type_bits(WEIGHT_TYPE))
#define PARTS_PER_ROW (ROW_K / PART_K)

typedef vu32 tile_t[MAX_ROWS][MAX_VECTORS];

#define FOR_EACH(index, count) TP_UNROLL for (size_t index = 0; index < (count); index++)
#define FOR_TILE(m, v) FOR_EACH(m, rows) FOR_EACH(v, vectors)

// Compilers that reorder the loop's instructions run out of registers.
#if defined(__x86_64__)
#define KEEP_IN_ORDER(vector) __asm__ volatile("" : "+v"(vector))
#elif defined(__aarch64__)
#define KEEP_IN_ORDER(vector) __asm__ volatile("" : "+w"(vector))
#else
#define KEEP_IN_ORDER(vector) (void)(vector)
#endif

// Otherwise gcc keeps a second copy of a float sum, in the type that it had before.
TP_INLINE void set_sum(vu32* sum, vu32 value) {
  if (INPUT_TYPE == TP_F32 || INPUT_TYPE == TP_F64) {
    KEEP_IN_ORDER(value);
  }
  *sum = value;
}
