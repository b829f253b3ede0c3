// The skeleton for quantized weights and input that is quantized in blocks, which lie as
// quantized_layout.h describes. A family defines FAMILY and TILES, and ends with
// DEFINE_QUANTIZED_FAMILY().
//
// The products of a block are summed as integers, exactly, and each such sum is scaled and added to
// an f32 total in memory. So every instruction set with a fused multiply-add gives the same bits.
//
// One or two rows wait for memory, and unpack their levels in registers. More rows unpack each
// block once, onto the stack, and pass over it a tile at a time, and then a row at a time.
#pragma once

#include "src/kernel/family.h"
#include "src/kernel/quantized_strip.h"
#include "src/simd/levels.h"

#define SKELETON_TRAITS

// Every kernel takes any number of rows. The heights only tell the planner what they cost.
#define BLOCK_TILES(X) X(1, V4) X(2, V4) X(4, V4) X(1, V2) X(4, V2) X(1, V1) X(4, V1)

// For levels of 4 bits. Intel's cores would lose by the identity, so the cost model decides.
#if CROSSES_BYTES
#define NIBBLE_TILES(X) BLOCK_TILES(X) X(4, V4, _winograd)
#else
#define NIBBLE_TILES BLOCK_TILES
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
                .unit_bytes = TP_BLOCK_K * (stored_bits) / 8, .vector_columns = V1,                \
                .panel_columns = V4, .k_step = TP_BLOCK_K, .part_k = WIDENS(level_bits) ? 2 : 4,   \
                .loop_k = TP_BLOCK_K)

#define WIDENS(level_bits) (!QUADS_AT_ONCE && (!PAIRS_AT_ONCE || (level_bits) == 8))

// The identity needs an input plus a 4-bit level to fit in a byte. Every instruction set leaves
// that room, so that they all give the same bits.
#define HIGHEST_INPUT(level_bits) ((level_bits) == 4 ? INT8_MAX - 15 : INT8_MAX)

// With bytes, crossing three quads of each four gives multipliers and adders about equal work.
#define CROSSED_K(level_bits) \
  (CROSSES_WORDS && WIDENS(level_bits) ? 16 : CROSSES_BYTES && (level_bits) == 4 ? 12 : 0)

// ---- One part ----

// A part is a quad. If its levels have to be widened it is half of one: the even or the odd two.
TP_INLINE bool widens(void) { return family.input_type == TP_I16; }

TP_INLINE size_t parts_per_block(void) { return widens() ? 2 * TP_QUADS : TP_QUADS; }

TP_INLINE vu32 load_field(const char* w, size_t quad, size_t index) {
  const struct tp_field field = tp_field_of(tp_type_bits(family.weight_type), quad, index);
  const vu32 word = v_load(w + (size_t)field.word * SIMD_BYTES);
  return field.mask & (field.shift > field.position ? word >> (field.shift - field.position)
                                                    : word << (field.position - field.shift));
}

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)b;
  const size_t quad = widens() ? part / 2 : part;
  vu32 levels = {0};
  FOR_EACH(i, TP_FIELDS) { levels |= load_field(w, quad, i); }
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

// Short sums of centred levels count down, since the largest of them is 32768.
TP_INLINE int sign_of_short_sums(void) { return tp_centre_of(&family) != 0 ? -1 : 1; }

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  (void)lane;
#if QUADS_AT_ONCE
  return v_dot_quads(sums, weights, input, lane);
#else
  if (!family.levels.has_short_sums) {
    return v_dot_words(sums, weights, input);
  }
  const vu16 products = v_short_products(weights, input);
  return (vu32)(sign_of_short_sums() < 0 ? (vu16)sums - products : (vu16)sums + products);
#endif
}

// ---- One block of a tile ----

// What sets a loop apart, beside its shape. Every member is a constant.
struct method {
  bool skips_scales;  // They are all 1.
  bool crosses;       // It takes Winograd's identity.
};

struct block {
  const char* input;                  // The record of the tile's first row.
  const char* levels[PANEL_VECTORS];  // By vector of columns.
  uintptr_t fetched[PANEL_VECTORS];   // The levels that each vector fetches meanwhile.
  const vu32* unpacked;
  struct method method;
  const vf32* scales;
  const vf32* minimums;
  vf32* totals;
};

TP_INLINE size_t bytes_per_vector(void) { return (size_t)LANES * family.unit_bytes; }

TP_INLINE const char* record_of(const struct block* block, size_t row) {
  return block->input + row * tp_input_record_of(&family).bytes;
}

TP_INLINE const vu32* unpacked_at(const struct block* block, size_t part, size_t vector) {
  return &block->unpacked[part * PANEL_VECTORS + vector];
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
    FORGET(
        block->fetched[vector]);  // Or each address is worked out in advance, and takes a register.
    __builtin_prefetch((const void*)(block->fetched[vector] + line * TP_CACHE_LINE));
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
    vu32 weights = shape.has_unpacked_weights ? *unpacked_at(block, part, v)
                                              : load_weights(block->levels[v], part, NULL);
    prefetch_part(block, v, part);
    KEEP_IN_ORDER(weights);
    FOR_EACH(m, shape.rows) {
      sums[m][v] = multiply_add(sums[m][v], weights, input[m], part % LANES);
      KEEP_IN_ORDER(sums[m][v]);
    }
  }
}

#ifdef TP_SIMD_NEONI8MM

// SMMLA multiplies two parts of two rows by two columns, into a square of sums. So unpacking zips
// each two parts, into the left columns of both and the right ones. A lone row is its own partner.
TP_INLINE vu32 unpack_part(const char* w, size_t part) {
  const vu32 even = load_weights(w, part & ~1U, NULL), odd = load_weights(w, part | 1, NULL);
  return part % 2 == 0 ? v_zip_low(even, odd) : v_zip_high(even, odd);
}

TP_INLINE vu32 join_halves(vu32 a, vu32 b, size_t half) {
  return (vu32)(half == 0 ? vzip1q_f64((vf64)a, (vf64)b) : vzip2q_f64((vf64)a, (vf64)b));
}

TP_INLINE void multiply_unpacked(struct shape shape, tile_t sums, struct block* block, size_t first,
                                 size_t parts) {
  const size_t pairs = tp_divide_up(shape.rows, 2), partner = shape.rows > 1;
  tile_t squares;
  FOR_EACH(m, 2 * pairs) {
    FOR_EACH(v, shape.vectors) {
      squares[m][v] = join_halves(sums[m & ~1U][v], sums[(m & ~1U) + partner][v], 0);
    }
  }
  FOR_EACH(i, parts) {
    const size_t part = first + i;
    vu32 input[MAX_ROWS / 2];
    FOR_EACH(pair, pairs) {
      input[pair] =
          join_halves(load_input(record_of(block, 2 * pair), part),
                      load_input(record_of(block, 2 * pair + partner), part), part / 2 % 2);
    }
    FOR_EACH(v, shape.vectors) {
      FORGET(block->unpacked);
      const vu32 weights = *unpacked_at(block, part, v);
      prefetch_part(block, v, part);
      FOR_EACH(pair, pairs) {
        vu32* square = &squares[2 * pair + part % 2][v];
        MULTIPLY_ADD("smmla %0.4s, %2.16b, %1.16b", *square, weights, "w", input[pair]);
      }
    }
  }
  FOR_TILE(m, v, shape) { sums[m][v] = join_halves(squares[m & ~1U][v], squares[m | 1][v], m % 2); }
}

#else

TP_INLINE vu32 unpack_part(const char* w, size_t part) { return load_weights(w, part, NULL); }

TP_INLINE void multiply_unpacked(struct shape shape, tile_t sums, struct block* block, size_t first,
                                 size_t parts) {
  FOR_EACH(part, parts) { multiply_part(shape, sums, block, first + part); }
}

#endif

TP_INLINE size_t crossed_parts(void) { return family.levels.crossed_k / family.part_k; }

// Takes a part of each half of the block, with one multiplication for the two. The parts that are
// not crossed go in between, or the additions would queue for their pipes.
TP_INLINE void multiply_crossed(struct shape shape, tile_t sums, struct block* block, size_t part) {
  const size_t half = parts_per_block() / 2;
  const size_t parts[3] = {part, half + part, crossed_parts() + part * half};
  const bool has_plain_part = crossed_parts() < half && part < 2;
  vu32 input[MAX_ROWS][3];
  FOR_EACH(m, shape.rows) {
    FOR_EACH(i, 2U + has_plain_part) { input[m][i] = load_input(record_of(block, m), parts[i]); }
  }
  FOR_EACH(v, shape.vectors) {
    FORGET(block->unpacked);
    if (has_plain_part) {
      const vu32 weights = *unpacked_at(block, parts[2], v);
      FOR_EACH(m, shape.rows) { accumulate(&sums[m][v], weights, input[m][2]); }
      FORGET(block->unpacked);
    }
    const vu32 first = *unpacked_at(block, parts[0], v), second = *unpacked_at(block, parts[1], v);
    FOR_EACH(i, 2U + has_plain_part) { prefetch_part(block, v, parts[i]); }
    FOR_EACH(m, shape.rows) {
      FORGET(block->unpacked);
      // With 16 registers, none is left for the second.
      sums[m][v] = v_dot_crossed(sums[m][v], input[m], first,
                                 SIMD_REGISTERS > 16 ? &second : unpacked_at(block, parts[1], v));
      KEEP_IN_ORDER(sums[m][v]);
    }
  }
}

// The sum of the products of the true levels.
TP_INLINE vi32 whole_sum(vu32 sums, const char* record, size_t half) {
  (void)record, (void)half;
#if !QUADS_AT_ONCE
  if (family.levels.has_short_sums) {
    sums = v_short_total(sums, sign_of_short_sums());
  }
  if (tp_centre_of(&family) != family.levels.zero) {
    sums -= v_short_total(start_of(record, half), -1);
  }
#endif
  return (vi32)sums;
}

// The float at `offset` in each row's record.
TP_INLINE void load_terms(struct shape shape, vf32* terms, struct block* block, size_t offset) {
  FORGET(block->input);
  FOR_EACH(m, shape.rows) { terms[m] = (vf32)v_load_splat(record_of(block, m) + offset); }
}

// Each total takes over the register of its sum.
TP_INLINE void add_to_totals(struct shape shape, tile_t sums, struct block* block, size_t half) {
  const struct tp_input_record offsets = tp_input_record_of(&family);
  vf32 terms[MAX_ROWS];
  FORGET(block->totals);
  load_terms(shape, terms, block, offsets.scale);
  FOR_EACH(v, shape.vectors) {
    const vf32 weight_scale = block->scales[half * PANEL_VECTORS + v];
    FOR_EACH(m, shape.rows) {
      sums[m][v] = (vu32)v_fma(v_to_float(whole_sum(sums[m][v], record_of(block, m), half)),
                               block->method.skips_scales ? terms[m] : weight_scale * terms[m],
                               block->totals[m * PANEL_VECTORS + v]);
      KEEP_IN_ORDER(sums[m][v]);
    }
  }
  if (family.levels.has_minimums) {
    load_terms(shape, terms, block, offsets.sums + half * sizeof(float));
    FOR_EACH(v, shape.vectors) {
      const vf32 minimum = block->minimums[half * PANEL_VECTORS + v];
      FOR_EACH(m, shape.rows) {
        sums[m][v] = (vu32)v_fma(minimum, terms[m], (vf32)sums[m][v]);
        KEEP_IN_ORDER(sums[m][v]);
      }
    }
  }
  FOR_TILE(m, v, shape) { block->totals[m * PANEL_VECTORS + v] = (vf32)sums[m][v]; }
}

TP_INLINE void multiply_crossed_block(struct shape shape, struct block* block) {
  tile_t sums;
  FORGET(block->unpacked);
  FOR_TILE(m, v, shape) {
    sums[m][v] = v_load_splat(record_of(block, m) + tp_input_record_of(&family).crossed_start) -
                 *unpacked_at(block, COLUMN_TERMS, v);
    KEEP_IN_ORDER(sums[m][v]);
  }
  FOR_EACH(part, crossed_parts()) { multiply_crossed(shape, sums, block, part); }
  add_to_totals(shape, sums, block, 0);
}

TP_INLINE void multiply_block(struct shape shape, struct block* block) {
  if (block->method.crosses) {
    multiply_crossed_block(shape, block);
    return;
  }
  const size_t parts = parts_per_block() / halves_per_block();
  FOR_EACH(half, halves_per_block()) {
    tile_t sums;
    FOR_TILE(m, v, shape) { sums[m][v] = start_of(record_of(block, m), half); }
    if (shape.has_unpacked_weights) {
      multiply_unpacked(shape, sums, block, half * parts, parts);
    } else {
      FOR_EACH(part, parts) { multiply_part(shape, sums, block, half * parts + part); }
    }
    add_to_totals(shape, sums, block, half);
  }
}

// ---- A chunk ----

TP_INLINE void unpack(struct shape shape, struct tp_chunk* chunk, const struct block* block) {
  const size_t half = parts_per_block() / 2;
  FOR_EACH(v, shape.vectors) {
    vu32 terms = {0};
    FOR_EACH(part, half) {
      const vu32 first = unpack_part(block->levels[v], part);
      vu32 second = unpack_part(block->levels[v], half + part);
      if (block->method.crosses && part < crossed_parts()) {
        second |= tp_crossing_offset(family.input_type) * 0x01010101U;
        terms = multiply_add(terms, second, first, 0);
      }
      chunk->unpacked[part][v] = first;
      chunk->unpacked[half + part][v] = second;
    }
    if (block->method.crosses) {
      chunk->unpacked[COLUMN_TERMS][v] = terms;
    }
  }
}

// Takes the block through `tiles` tiles, one below the other.
TP_INLINE void multiply_tiles(struct shape shape, struct block* block, size_t tiles,
                              size_t input_stride) {
  const size_t tile_bytes = shape.rows * tp_input_record_of(&family).bytes;
  const vf32* end = block->totals + tiles * shape.rows * PANEL_VECTORS;
  TP_NO_UNROLL
  while (block->totals != end) {
    multiply_block(shape, block);
    FOR_EACH(line, tp_divide_up(tile_bytes, TP_CACHE_LINE)) {
      __builtin_prefetch(block->input + input_stride + line * TP_CACHE_LINE);
    }
    block->input += tile_bytes;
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

TP_INLINE void multiply_chunk(struct shape shape, struct method method, struct tp_chunk* chunk) {
  struct block block = {.input = chunk->input,
                        .unpacked = (const vu32*)chunk->unpacked,
                        .method = method,
                        .scales = (const vf32*)chunk->scales,
                        .minimums = (const vf32*)chunk->minimums,
                        .totals = (vf32*)chunk->totals};
  FOR_EACH(v, shape.vectors) { block.levels[v] = chunk->levels + v * chunk->levels_stride; }
  TP_NO_UNROLL
  for (size_t left = chunk->blocks; left != 0; left--) {
    struct tp_fetching* ahead = &chunk->ahead;
    const uintptr_t fetched = ahead->next + (ahead->next >= ahead->end ? ahead->gap : 0);
    FOR_EACH(v, shape.vectors) { block.fetched[v] = fetched + v * ahead->stride; }
    ahead->next += ahead->step;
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

#define DEFINE_LOOP(name, rows, vectors, unpacks, ...)                 \
  LOOPS_FIRST static void name(struct tp_chunk* chunk) {               \
    multiply_chunk((struct shape){rows, vectors, TP_BLOCK_K, unpacks}, \
                   (struct method){__VA_ARGS__}, chunk);               \
  }

enum { MANY_ROWS = SIMD_REGISTERS / 2 / PANEL_VECTORS };  // Their sums fill half the registers.

// With words the identity takes no more instructions than two plain products.
TP_INLINE bool always_crosses(void) { return widens() && crossed_parts() != 0; }

DEFINE_LOOP(loop_of_one_row, 1, PANEL_VECTORS, false, .crosses = false)
DEFINE_LOOP(loop_of_two_rows, 2, PANEL_VECTORS, false, .crosses = false)
DEFINE_LOOP(loop_of_many_rows, MANY_ROWS, PANEL_VECTORS, true, .crosses = always_crosses())
DEFINE_LOOP(loop_of_many_crossed_rows, MANY_ROWS, PANEL_VECTORS, true, .crosses = true)
DEFINE_LOOP(loop_of_many_unscaled_rows, MANY_ROWS, PANEL_VECTORS, true, .crosses = always_crosses(),
            .skips_scales = true)
DEFINE_LOOP(loop_of_narrow_rows, 4, 1, true, .crosses = always_crosses())

TP_INLINE void run_tiles(struct shape shape, struct tp_strip* strip, size_t first, size_t end) {
  // Levels that need only be widened are not worth unpacking for up to four rows.
  const bool goes_by_twos = end - first <= (widens() && family.weight_type == TP_I8 ? 4 : 2);
  struct tp_chunk_loop loop = {loop_of_many_rows, PANEL_VECTORS};
  if (shape.vectors != PANEL_VECTORS) {
    loop = (struct tp_chunk_loop){loop_of_narrow_rows, 1};
  } else if (goes_by_twos) {
    if (end - first > 2) {
      loop.run = loop_of_two_rows;
      RUN_QUANTIZED_STRIP(&family, loop, strip, first, first + 2);
      first += 2;
    }
    loop.run = end - first == 1 ? loop_of_one_row : loop_of_two_rows;
  } else if (scales_whole_chunks(&family, &strip->b)) {
    loop.run = loop_of_many_unscaled_rows;
  }
  RUN_QUANTIZED_STRIP(&family, loop, strip, first, end);
}

TP_INLINE void run_tiles_winograd(struct shape shape, struct tp_strip* strip, size_t first,
                                  size_t end) {
  const struct tp_chunk_loop loop = {loop_of_many_crossed_rows, shape.vectors};
  RUN_QUANTIZED_STRIP(&family, loop, strip, first, end);
}
