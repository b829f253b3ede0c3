// The skeleton for quantized weights and input that is quantized in blocks, which lie as
// quantized_layout.h describes. A family defines FAMILY, and ends with DEFINE_QUANTIZED_FAMILY().
//
// The products of a block are summed as integers, exactly, and each such sum is scaled and added to
// an f32 total in memory. So every instruction set with a fused multiply-add gives the same bits.
//
// One or two rows wait for memory, and unpack their levels in registers. More rows unpack each
// block once, onto the stack, and pass over it a tile at a time.
#pragma once

#include "src/kernel/family.h"
#include "src/kernel/quantized_strip.h"
#include "src/simd/levels.h"

#define SKELETON_TRAITS

#define TILES(X) X(1, V4) X(2, V4) X(4, V4) X(1, V2) X(4, V2) X(1, V1) X(4, V1)

// A level takes `stored_bits` in memory, and `level_bits` once it has been through any table. The
// rest are the first members of struct tp_level_form.
#define DEFINE_QUANTIZED_FAMILY(stored_bits, level_bits, ...)                                      \
  DEFINE_FAMILY(.input_type = WIDENS(level_bits) ? TP_I16 : TP_I8,                                 \
                .weight_type = (stored_bits) == 8 ? TP_I8 : TP_UNSIGNED(stored_bits),              \
                .sum_type = TP_F32, .output_types = TP_F32_OR_F16, .scaling = tp_quantized_blocks, \
                .levels = {__VA_ARGS__, .has_short_sums = !QUADS_AT_ONCE && (level_bits) < 8},     \
                .unit_bytes = TP_BLOCK_K * (stored_bits) / 8, .vector_columns = V1,                \
                .panel_columns = V4, .k_step = TP_BLOCK_K, .part_k = WIDENS(level_bits) ? 2 : 4,   \
                .loop_k = TP_BLOCK_K)

#define WIDENS(level_bits) (!QUADS_AT_ONCE && (!PAIRS_AT_ONCE || (level_bits) == 8))

// How far ahead each stream of levels is fetched, in bytes. Four of them cover memory's latency.
enum { LEVELS_DISTANCE = 1024 };

// ---- One part ----

// A part is a quad. If its levels have to be widened it is half of one: the even or the odd two.
TP_INLINE bool widens(void) { return family.input_type == TP_I16; }

TP_INLINE size_t parts_per_block(void) { return widens() ? 2 * TP_QUADS : TP_QUADS; }

TP_INLINE vu32 load_plane(const char* w, size_t quad, bool is_high) {
  const struct tp_field field = tp_field_of(tp_type_bits(family.weight_type), quad, is_high);
  const vu32 word = v_load(w + (size_t)field.word * SIMD_BYTES);
  return field.mask & (field.shift > field.position ? word >> (field.shift - field.position)
                                                    : word << (field.position - field.shift));
}

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)b;
  const size_t quad = widens() ? part / 2 : part;
  vu32 levels = load_plane(w, quad, false) | load_plane(w, quad, true);
  if (family.levels.table != NULL) {
    levels = v_look_up(family.levels.table, family.levels.zero, levels);
  }
  return !widens() ? levels : part % 2 == 0 ? levels & 0x00FF00FFU : (vu32)((vu16)levels >> 8);
}

TP_INLINE vu32 load_input(const char* record, size_t part) {
#ifdef TP_SIMD_NEONDOT
  return v_load(record + part / LANES * SIMD_BYTES);
#else
  return v_load_splat(record + part * sizeof(uint32_t));
#endif
}

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  (void)lane;
#if QUADS_AT_ONCE
  return v_dot_quads(sums, weights, input, lane);
#elif PAIRS_AT_ONCE
  return widens() ? v_dot_words(sums, weights, input) : v_subtract_pairs(sums, weights, input);
#else
  return family.levels.has_short_sums ? v_subtract_words(sums, weights, input)
                                      : v_dot_words(sums, weights, input);
#endif
}

// ---- One block of a tile ----

struct block {
  const char* input;                  // The record of the tile's first row.
  const char* levels[PANEL_VECTORS];  // By vector of columns.
  size_t ahead;                       // From those to the levels that are to be fetched.
  const vu32* unpacked;
  const vf32* scales;
  const vf32* minimums;
  vf32* totals;
};

TP_INLINE size_t bytes_per_vector(void) { return (size_t)LANES * family.unit_bytes; }

TP_INLINE const char* record_of(const struct block* block, size_t row) {
  return block->input + row * tp_input_record_of(&family).bytes;
}

// A block has two halves if each has its own scale, and otherwise one.
TP_INLINE size_t halves_per_block(void) { return TP_BLOCK_K / family.levels.scale_k; }

TP_INLINE vu32 start_of(const char* record, size_t half) {
  return tp_centre_of(&family) != 0
             ? v_load_splat(record + tp_input_record_of(&family).starts + half * sizeof(uint32_t))
             : (vu32){0};
}

// The parts share out the prefetches, since a burst of those would stall until there is room.
// Every tile repeats them, which costs many rows 2% and saves a few rows 20%.
TP_INLINE void prefetch_part(struct block* block, size_t vector, size_t part) {
  const size_t lines = tp_divide_up(bytes_per_vector(), TP_CACHE_LINE);
  const size_t line = part * lines / parts_per_block();
  if ((part + 1) * lines / parts_per_block() != line) {
    FORGET(block->ahead);  // Or each address is worked out in advance, and takes a register.
    __builtin_prefetch(block->levels[vector] + block->ahead + line * TP_CACHE_LINE);
  }
}

TP_INLINE void multiply_part(struct shape shape, tile_t sums, struct block* block, size_t part) {
  vu32 input[MAX_ROWS];
  FOR_EACH(m, shape.rows) { input[m] = load_input(record_of(block, m), part); }
  FOR_EACH(v, shape.vectors) {
    // Loading a word again is cheaper than keeping it in a register for its other fields.
    if (shape.has_unpacked_weights) {
      FORGET(block->unpacked);
    } else if (!widens() || part % 2 == 0 || shape.rows > 1) {
      FORGET(block->levels[v]);
    }
    vu32 weights = shape.has_unpacked_weights ? block->unpacked[part * PANEL_VECTORS + v]
                                              : load_weights(block->levels[v], part, NULL);
    prefetch_part(block, v, part);
    KEEP_IN_ORDER(weights);
    FOR_EACH(m, shape.rows) {
      sums[m][v] = multiply_add(sums[m][v], weights, input[m], part % LANES);
      KEEP_IN_ORDER(sums[m][v]);
    }
  }
}

// The sum of the products of the true levels.
TP_INLINE vi32 whole_sum(vu32 sums, const char* record, size_t half) {
  (void)record, (void)half;
#if !QUADS_AT_ONCE
  if (family.levels.has_short_sums) {
    sums = v_total_of_negated(sums);
  }
  if (tp_centre_of(&family) != family.levels.zero) {
    sums -= v_total_of_negated(start_of(record, half));
  }
#endif
  return (vi32)sums;
}

TP_INLINE void add_to_totals(struct shape shape, tile_t sums, struct block* block, size_t half) {
  const struct tp_input_record offsets = tp_input_record_of(&family);
  FORGET(block->totals);
  FORGET(block->input);
  FOR_EACH(m, shape.rows) {
    const char* record = record_of(block, m);
    const vf32 input_scale = (vf32)v_load_splat(record + offsets.scale);
    const vf32 input_sum = family.levels.has_minimums
                               ? (vf32)v_load_splat(record + offsets.sums + half * sizeof(float))
                               : (vf32){0};
    FOR_EACH(v, shape.vectors) {
      const size_t index = half * PANEL_VECTORS + v;
      vf32* total = &block->totals[m * PANEL_VECTORS + v];
      const vf32 sum = v_fma(v_to_float(whole_sum(sums[m][v], record, half)),
                             block->scales[index] * input_scale, *total);
      *total = family.levels.has_minimums ? v_fma(block->minimums[index], input_sum, sum) : sum;
    }
  }
}

TP_INLINE void multiply_block(struct shape shape, struct block* block) {
  const size_t parts = parts_per_block() / halves_per_block();
  FOR_EACH(half, halves_per_block()) {
    tile_t sums;
    FOR_TILE(m, v, shape) { sums[m][v] = start_of(record_of(block, m), half); }
    FOR_EACH(part, parts) { multiply_part(shape, sums, block, half * parts + part); }
    add_to_totals(shape, sums, block, half);
  }
}

// ---- A chunk ----

TP_INLINE void unpack_and_multiply(struct shape shape, struct tp_chunk* chunk, struct block block) {
  FOR_EACH(part, parts_per_block()) {
    FOR_EACH(v, shape.vectors) {
      chunk->unpacked[part][v] = load_weights(block.levels[v], part, NULL);
    }
  }
  const size_t tile_bytes = shape.rows * tp_input_record_of(&family).bytes;
  const size_t input_stride = chunk->input_stride;
  const vf32* end = block.totals + chunk->rows * PANEL_VECTORS;
  TP_NO_UNROLL
  do {
    multiply_block(shape, &block);
    FOR_EACH(line, tp_divide_up(tile_bytes, TP_CACHE_LINE)) {
      __builtin_prefetch(block.input + input_stride + line * TP_CACHE_LINE);
    }
    block.input += tile_bytes;
    block.totals += shape.rows * PANEL_VECTORS;
  } while (block.totals != end);
}

TP_INLINE void multiply_chunk(struct shape shape, struct tp_chunk* chunk) {
  struct block block = {.input = chunk->input,
                        .unpacked = (const vu32*)chunk->unpacked,
                        .scales = (const vf32*)chunk->scales,
                        .minimums = (const vf32*)chunk->minimums,
                        .totals = (vf32*)chunk->totals};
  FOR_EACH(v, shape.vectors) { block.levels[v] = chunk->levels + v * chunk->levels_stride; }
  TP_NO_UNROLL
  for (size_t left = chunk->blocks; left != 0; left--) {
    const bool nears_end = chunk->levels_end - block.levels[0] <= LEVELS_DISTANCE;
    block.ahead = LEVELS_DISTANCE + (nears_end ? chunk->levels_gap : 0);
    if (shape.has_unpacked_weights) {
      unpack_and_multiply(shape, chunk, block);
    } else {
      multiply_block(shape, &block);
    }
    FOR_EACH(v, shape.vectors) { block.levels[v] += bytes_per_vector(); }
    block.input += chunk->input_stride;
    block.scales += halves_per_block() * PANEL_VECTORS;
    block.minimums += halves_per_block() * PANEL_VECTORS;
  }
}

#define DEFINE_LOOP(name, rows, vectors, unpacks)                              \
  LOOPS_FIRST static void name(struct tp_chunk* chunk) {                       \
    multiply_chunk((struct shape){rows, vectors, TP_BLOCK_K, unpacks}, chunk); \
  }

// The sums of many rows fill half the registers.
DEFINE_LOOP(loop_of_one_row, 1, PANEL_VECTORS, false)
DEFINE_LOOP(loop_of_two_rows, 2, PANEL_VECTORS, false)
DEFINE_LOOP(loop_of_many_rows, SIMD_REGISTERS / 2 / PANEL_VECTORS, PANEL_VECTORS, true)
DEFINE_LOOP(loop_of_one_narrow_row, 1, 1, false)
DEFINE_LOOP(loop_of_many_narrow_rows, 4, 1, true)

// Tiles of one or two rows go one at a time, and the others all at once.
TP_INLINE void run_tiles(struct shape shape, struct tp_strip* strip, size_t first, size_t end) {
  const struct tp_chunk_loop wide = {shape.rows == 1   ? loop_of_one_row
                                     : shape.rows == 2 ? loop_of_two_rows
                                                       : loop_of_many_rows,
                                     PANEL_VECTORS};
  const struct tp_chunk_loop narrow = {
      shape.rows == 1 ? loop_of_one_narrow_row : loop_of_many_narrow_rows, 1};
  const size_t rows = shape.rows <= 2 ? shape.rows : end - first;
  for (size_t row = first; row < end; row += rows) {
    RUN_QUANTIZED_STRIP(&family, shape.vectors == PANEL_VECTORS ? wide : narrow, strip, row,
                        row + rows);
  }
}
