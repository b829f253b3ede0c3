// The skeleton for quantized weights and input that is quantized in blocks, which lie as
// quantized_layout.h describes. A family defines FAMILY and TILES, and ends with
// DEFINE_QUANTIZED_FAMILY().
//
// The products of a block are summed as integers, exactly, and each such sum is scaled and added to
// an f32 total. So every instruction set with a fused multiply-add gives the same bits.
//
// A chunk is taken in one of two orders. A few rows go *by tiles*: each tile runs through all the
// blocks, and unpacks their levels in registers. More rows go *by blocks*: each block is unpacked
// once, onto the stack, and all the tiles pass over it.
#pragma once

#include "src/kernel/quantized_block.h"

#define SKELETON_TRAITS

// Every kernel takes any number of rows. The heights only tell the planner what they cost.
#define BLOCK_TILES(X) X(1, V4) X(2, V4) X(4, V4) X(1, V2) X(4, V2) X(1, V1) X(4, V1)

// For levels of 4 or 5 bits. Intel's cores would lose by the identity, so the cost model decides.
#if CROSSES_BYTES
#define CROSSABLE_TILES(X) BLOCK_TILES(X) X(4, V4, _winograd)
#else
#define CROSSABLE_TILES BLOCK_TILES
#endif
#define KERNEL_TRAITS_winograd .identity_parts = 3

// A level takes `stored_bits` in memory, and `level_bits` once it has been through any table. The
// rest are the first members of struct tp_level_form.
#define DEFINE_QUANTIZED_FAMILY(stored_bits, level_bits, ...)                                      \
  DEFINE_FAMILY(.input_type = WIDENS(level_bits) ? TP_I16 : TP_I8,                                 \
                .weight_type = (stored_bits) == 8 ? TP_I8 : TP_UNSIGNED(stored_bits),              \
                .sum_type = TP_F32, .output_types = TP_F32_OR_F16, .scaling = tp_quantized_blocks, \
                .levels = {__VA_ARGS__, .has_short_sums = !QUADS_AT_ONCE && (level_bits) < 8,      \
                           .highest_input = HIGHEST_INPUT(level_bits),                             \
                           .crossed_k = CROSSED_K(level_bits)},                                    \
                .unit_bytes = 4, .vector_columns = V1, .panel_columns = V4, .k_step = TP_BLOCK_K,  \
                .part_k = WIDENS(level_bits) ? 2 : 4, .loop_k = TP_BLOCK_K)

#define WIDENS(level_bits) (!QUADS_AT_ONCE && (!PAIRS_AT_ONCE || (level_bits) == 8))

// The identity needs an input plus a level to fit in a byte. Every instruction set leaves that
// room, so that they all give the same bits.
#define HIGHEST_INPUT(level_bits) \
  (IS_CROSSABLE(level_bits) ? INT8_MAX + 1 - (1 << (level_bits)) : INT8_MAX)
#define IS_CROSSABLE(level_bits) ((level_bits) == 4 || (level_bits) == 5)

// With bytes, crossing three quads of each four gives multipliers and adders about equal work.
#define CROSSED_K(level_bits) \
  (CROSSES_WORDS && WIDENS(level_bits) ? 16 : CROSSES_BYTES && IS_CROSSABLE(level_bits) ? 12 : 0)

// ---- The ends of a chunk ----

// With a scale for each column, a chunk's totals start from zero, and are scaled at its end.
TP_INLINE bool has_column_scales(const struct tp_chunk* chunk) {
  return tp_has_outliers(&family) && chunk->has_column_scales;
}

// Only the last panel can be narrower, so for the others this is a constant.
TP_INLINE size_t word_stride_of(struct shape shape, const struct tp_chunk* chunk) {
  return STREAMS > 1 || shape.vectors == PANEL_VECTORS ? PANEL_VECTORS / STREAMS * SIMD_BYTES
                                                       : chunk->word_stride;
}

// The true levels at one k of an 8-bit family. The load starts at their byte of each word, and so
// may end three bytes into the scales, which follow the levels.
TP_INLINE vf32 levels_at(struct shape shape, const struct tp_chunk* chunk, size_t vector,
                         size_t k) {
  const char* first = chunk->levels + vector * (STREAMS > 1 ? chunk->stream_stride : SIMD_BYTES);
  const vu32 bytes = v_load(first + k / 4 * word_stride_of(shape, chunk) + k % 4) & 255;
  return (vf32)(bytes ^ (TP_SUM_BIAS + 128 - BYTE_LEVEL_ZERO)) -
         (vf32)v_splat_u32(TP_SUM_BIAS + 128);
}

// Leaves a row's totals in the chunk, and adds any outlier times the weights that it meets.
TP_INLINE void end_row(struct shape shape, struct tp_chunk* chunk, size_t row, const vf32* totals) {
  vf32* results = chunk->totals[row];
  if (!tp_has_outliers(&family)) {
    FOR_EACH(v, shape.vectors) { results[v] = totals[v]; }
    return;
  }
  const struct tp_input_record record = tp_input_record_of(&family);
  const char* outlier = chunk->input + row * record.bytes + record.outlier;
  const vf32 value = (vf32)(v_load_splat(outlier) & ~(uint32_t)TP_OUTLIER_PLACE);
  const size_t place = (uint8_t)*outlier;
  vf32 levels[PANEL_VECTORS];
  FOR_EACH(v, shape.vectors) { levels[v] = levels_at(shape, chunk, v, place); }
  if (has_column_scales(chunk)) {
    FOR_EACH(v, shape.vectors) {
      results[v] = v_fma(v_fma(levels[v], value, totals[v]), chunk->column_scales[v], results[v]);
    }
  } else {
    FOR_EACH(v, shape.vectors) {
      results[v] = v_fma(levels[v] * chunk->scales[place / TP_BLOCK_K][v], value, totals[v]);
    }
  }
}

// ---- From block to block ----

#define FOR_STREAMS(i, shape) FOR_EACH(i, tp_min((shape).vectors, STREAMS))

TP_INLINE struct block first_block(struct shape shape, struct method method,
                                   const struct tp_chunk* chunk, size_t row, vf32* totals) {
  struct block block = {.input = chunk->input + row * tp_input_record_of(&family).bytes,
                        .word_stride = word_stride_of(shape, chunk),
                        .unpacked = (const vu32*)chunk->unpacked,
                        .method = method,
                        .scales = (const vf32*)chunk->scales,
                        .totals = totals};
  FOR_STREAMS(i, shape) { block.levels[i] = chunk->levels + i * chunk->stream_stride; }
  return block;
}

TP_INLINE void aim_prefetches(struct shape shape, struct block* block, struct tp_fetching* ahead) {
  const uintptr_t fetched = ahead->next + (ahead->next >= ahead->end ? ahead->gap : 0);
  FOR_STREAMS(i, shape) { block->fetched[i] = fetched + i * ahead->stride; }
  ahead->next += ahead->step;
}

TP_INLINE void next_block(struct shape shape, struct block* block, const struct tp_chunk* chunk) {
  FOR_STREAMS(i, shape) { block->levels[i] += words_per_block() * block->word_stride; }
  block->input += chunk->input_stride;
  block->scales += halves_per_block() * PANEL_VECTORS;
}

TP_INLINE void prefetch_input(struct shape shape, const struct block* block, size_t distance) {
  FOR_EACH(line, tp_divide_up(shape.rows * tp_input_record_of(&family).bytes, TP_CACHE_LINE)) {
    __builtin_prefetch(block->input + distance + line * TP_CACHE_LINE);
  }
}

// ---- By tiles ----

// Three rows keep their sums and their totals in registers, and hide the latency of a dot product.
enum { TALLEST_TILE = LANES == 16 && QUADS_AT_ONCE ? 3 : 2 };

TP_INLINE void multiply_by_tile(struct shape shape, struct method method, struct tp_chunk* chunk,
                                size_t row) {
  vf32 totals[MAX_ROWS * PANEL_VECTORS];
  FOR_TILE(m, v, shape) {
    totals[m * PANEL_VECTORS + v] =
        has_column_scales(chunk) ? (vf32){0} : chunk->totals[row + m][v];
  }
  struct block block = first_block(shape, method, chunk, row, totals);
  TP_NO_UNROLL
  for (size_t left = chunk->blocks; left != 0; left--) {
    aim_prefetches(shape, &block, &chunk->ahead);
    multiply_block(shape, &block);
    if (shape.rows == TALLEST_TILE) {
      prefetch_input(shape, &block, shape.rows * tp_input_record_of(&family).bytes + TP_CACHE_LINE);
    }
    next_block(shape, &block, chunk);
  }
  FOR_EACH(m, shape.rows) { end_row(shape, chunk, row + m, totals + m * PANEL_VECTORS); }
}

#define DEFINE_TILE(name, rows, skips)                                       \
  LOOPS_FIRST TP_NOINLINE void name(struct tp_chunk* chunk, size_t row) {    \
    multiply_by_tile((struct shape){rows, PANEL_VECTORS, TP_BLOCK_K, false}, \
                     (struct method){.skips_scales = (skips)}, chunk, row);  \
  }

DEFINE_TILE(tile_of_one_row, 1, false)
DEFINE_TILE(tile_of_two_rows, 2, false)
DEFINE_TILE(tile_of_three_rows, 3, false)
DEFINE_TILE(tile_of_three_unscaled_rows, 3, true)

// A single row would be slow, so the last four go as two and two.
static void loop_by_tiles(struct tp_chunk* chunk) {
  for (size_t row = 0, height; row < chunk->rows; row += height) {
    const size_t left = chunk->rows - row;
    height = tp_min(left, left == 4 ? 2 : TALLEST_TILE);
    if (TALLEST_TILE == 3 && height == 3) {
      (has_column_scales(chunk) ? tile_of_three_unscaled_rows : tile_of_three_rows)(chunk, row);
    } else {
      (height == 2 ? tile_of_two_rows : tile_of_one_row)(chunk, row);
    }
  }
}

// ---- By blocks ----

TP_INLINE void unpack(struct shape shape, struct tp_chunk* chunk, const struct block* block) {
  const size_t half = parts_per_block() / 2;
  FOR_EACH(v, shape.vectors) {
    vu32 terms = {0};
    FOR_EACH(part, half) {
      const vu32 first = unpack_part(block, v, part);
      vu32 second = unpack_part(block, v, half + part);
      if (block->method.crosses && part < crossed_parts()) {
        second |= tp_crossing_offset(family.input_type) * 0x01010101U;
        terms = multiply_add(terms, second, first, 0);
      }
      chunk->unpacked[part][v] = first;
      chunk->unpacked[half + part][v] = second;
    }
    if (block->method.crosses) {
      chunk->unpacked[COLUMN_TERMS][v] = TP_SUM_BIAS - terms;
    }
  }
}

// Takes the block through `tiles` tiles, one below the other.
TP_INLINE void multiply_tiles(struct shape shape, struct block* block, size_t tiles,
                              size_t input_stride) {
  const vf32* end = block->totals + tiles * shape.rows * PANEL_VECTORS;
  TP_NO_UNROLL
  while (block->totals != end) {
    multiply_block(shape, block);
    prefetch_input(shape, block, input_stride);
    block->input += shape.rows * tp_input_record_of(&family).bytes;
    block->totals += shape.rows * PANEL_VECTORS;
  }
}

TP_INLINE void unpack_and_multiply(struct shape shape, struct tp_chunk* chunk, struct block block) {
  unpack(shape, chunk, &block);
  const size_t rows = chunk->rows, tile_rows = shape.rows;
  multiply_tiles(shape, &block, rows / tile_rows, chunk->input_stride);
  shape.rows = 1;
  multiply_tiles(shape, &block, rows % tile_rows, chunk->input_stride);
}

TP_INLINE void multiply_by_blocks(struct shape shape, struct method method,
                                  struct tp_chunk* chunk) {
  vf32 unscaled[TP_CHUNK_ROWS][PANEL_VECTORS];
  vf32* totals = has_column_scales(chunk) ? *unscaled : *chunk->totals;
  for (size_t row = 0; has_column_scales(chunk) && row < chunk->rows; row++) {
    FOR_EACH(v, shape.vectors) { totals[row * PANEL_VECTORS + v] = (vf32){0}; }
    FORGET(totals);  // Or the loop becomes a call of memset().
  }
  struct block block = first_block(shape, method, chunk, 0, totals);
  TP_NO_UNROLL
  for (size_t left = chunk->blocks; left != 0; left--) {
    aim_prefetches(shape, &block, &chunk->ahead);
    unpack_and_multiply(shape, chunk, block);
    next_block(shape, &block, chunk);
  }
  for (size_t row = 0; tp_has_outliers(&family) && row < chunk->rows; row++) {
    end_row(shape, chunk, row, totals + row * PANEL_VECTORS);
  }
}

#define DEFINE_LOOP(name, rows, vectors, ...)                           \
  LOOPS_FIRST static void name(struct tp_chunk* chunk) {                \
    multiply_by_blocks((struct shape){rows, vectors, TP_BLOCK_K, true}, \
                       (struct method){__VA_ARGS__}, chunk);            \
  }

// The sums of many rows fill half the registers. On a Zen 5 a plain tile of that height leaves the
// multipliers idle while it stores its totals, and one row less is 4% faster.
enum {
  MANY_ROWS = SIMD_REGISTERS / 2 / PANEL_VECTORS,
  PLAIN_ROWS = TALLEST_TILE == 3 ? 3 : MANY_ROWS
};

// With words the identity takes no more instructions than two plain products.
TP_INLINE bool always_crosses(void) { return widens() && crossed_parts() != 0; }

DEFINE_LOOP(loop_of_many_rows, PLAIN_ROWS, PANEL_VECTORS, .crosses = always_crosses())
DEFINE_LOOP(loop_of_many_crossed_rows, MANY_ROWS, PANEL_VECTORS, .crosses = true)
DEFINE_LOOP(loop_of_many_unscaled_rows, MANY_ROWS, PANEL_VECTORS, .crosses = always_crosses(),
            .skips_scales = true)
DEFINE_LOOP(loop_of_narrow_rows, 4, 1, .crosses = always_crosses())

// ---- The choice ----

// Unpacking a block ahead has to be repaid by enough rows, and levels of 8 bits leave little or
// nothing to unpack.
TP_INLINE size_t most_rows_by_tiles(void) {
  if (TALLEST_TILE == 3) {
    return family.weight_type == TP_I8 ? SIZE_MAX : 12;
  }
  return widens() && family.weight_type == TP_I8 ? 4 : 2;
}

TP_INLINE void run_loop(struct shape shape, bool crosses, struct tp_strip* strip, size_t first,
                        size_t end) {
  struct tp_chunk_loop loop = {loop_of_many_rows, PANEL_VECTORS, TP_CHUNK_ROWS};
  if (shape.vectors != PANEL_VECTORS) {
    loop = (struct tp_chunk_loop){loop_of_narrow_rows, 1, TP_CHUNK_ROWS};
  } else if (end - first <= most_rows_by_tiles()) {
    loop = (struct tp_chunk_loop){loop_by_tiles, PANEL_VECTORS, TALLEST_TILE};
  } else if (crosses) {
    loop.run = loop_of_many_crossed_rows;
  } else if (scales_whole_chunks(&family, &strip->b)) {
    loop.run = loop_of_many_unscaled_rows;
  }
  RUN_QUANTIZED_STRIP(&family, loop, strip, first, end);
}

TP_INLINE void run_tiles(struct shape shape, struct tp_strip* strip, size_t first, size_t end) {
  run_loop(shape, false, strip, first, end);
}

TP_INLINE void run_tiles_winograd(struct shape shape, struct tp_strip* strip, size_t first,
                                  size_t end) {
  run_loop(shape, true, strip, first, end);
}
