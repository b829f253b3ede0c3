// The inner half of quantized.h: one block of levels times one tile of input.
#pragma once

#include "src/kernel/family.h"
#include "src/kernel/quantized_strip.h"
#include "src/simd/levels.h"

// ---- One part ----

// A part is a quad. If its levels have to be widened it is half of one: the even or the odd two.
TP_INLINE bool widens(void) { return family.input_type == TP_I16; }

TP_INLINE size_t parts_per_block(void) { return widens() ? 2 * TP_QUADS : TP_QUADS; }

TP_INLINE vu32 load_field(const char* w, size_t stride, size_t quad, size_t index) {
  const struct tp_field field = tp_field_of(tp_type_bits(family.weight_type), quad, index);
  const vu32 word = v_load(w + field.word * stride);
  return field.mask & (field.shift > field.position ? word >> (field.shift - field.position)
                                                    : word << (field.position - field.shift));
}

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  const size_t quad = widens() ? part / 2 : part;
  vu32 levels = {0};
  FOR_EACH(i, TP_FIELDS) { levels |= load_field(w, b->values.stride, quad, i); }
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
  const char* input;  // The record of the tile's first row.
  const char* levels[STREAMS];
  size_t word_stride;          // Among those.
  uintptr_t fetched[STREAMS];  // The levels that are fetched meanwhile.
  const vu32* unpacked;
  struct method method;
  const vf32* scales;  // The minimums follow, as in struct tp_chunk.
  vf32* totals;
};

TP_INLINE size_t words_per_block(void) { return tp_type_bits(family.weight_type); }

TP_INLINE vu32 load_part(const struct block* block, size_t vector, size_t part) {
  return load_weights(block->levels[vector % STREAMS] + vector / STREAMS * SIMD_BYTES, part,
                      &(struct tp_weights_view){.values.stride = block->word_stride});
}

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
  const size_t vectors = PANEL_VECTORS / STREAMS, turns = vectors * parts_per_block();
  const size_t lines = tp_divide_up(words_per_block() * vectors * SIMD_BYTES, TP_CACHE_LINE);
  const size_t turn = part * vectors + vector / STREAMS, line = turn * lines / turns;
  if ((turn + 1) * lines / turns != line) {
    uintptr_t* fetched = &block->fetched[vector % STREAMS];
    FORGET(*fetched);  // Or each address is worked out in advance, and takes a register.
    __builtin_prefetch((const void*)(*fetched + line * TP_CACHE_LINE));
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
      FORGET(block->levels[v % STREAMS]);
    }
    vu32 weights =
        shape.has_unpacked_weights ? *unpacked_at(block, part, v) : load_part(block, v, part);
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
TP_INLINE vu32 unpack_part(const struct block* block, size_t vector, size_t part) {
  const vu32 even = load_part(block, vector, part & ~1U), odd = load_part(block, vector, part | 1);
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

TP_INLINE vu32 unpack_part(const struct block* block, size_t vector, size_t part) {
  return load_part(block, vector, part);
}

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

TP_INLINE vf32 load_term(const char* record, size_t offset) {
  return (vf32)v_load_splat(record + offset);
}

// Each total is finished before the next is begun, which mixes the work of the different pipes.
TP_INLINE void add_to_totals(struct shape shape, tile_t sums, struct block* block, size_t half) {
  const struct tp_input_record offsets = tp_input_record_of(&family);
  const struct method method = block->method;
  // With 32 registers there is room for the totals of a tile that unpacks, or else for the scales.
  const bool holds_totals = SIMD_REGISTERS == 32 && !shape.has_unpacked_weights;
  const bool holds_scales = SIMD_REGISTERS == 32 && shape.has_unpacked_weights;
  if (!holds_totals) {
    FORGET(block->totals);
  }
  FORGET(block->input);
  vf32 scales[PANEL_VECTORS], minimums[PANEL_VECTORS];
  FOR_EACH(m, shape.rows) {
    if (!holds_scales && !method.skips_scales) {
      FORGET(block->scales);
    }
    const char* record = record_of(block, m);
    const vf32 input_scale = load_term(record, offsets.scale);
    const vf32 crossed_term = method.crosses ? load_term(record, offsets.crossed_term) : (vf32){0};
    const vf32 input_sum = family.levels.has_minimums
                               ? load_term(record, offsets.sums + half * sizeof(float))
                               : (vf32){0};
    FOR_EACH(v, shape.vectors) {
      if (m == 0 || !holds_scales) {
        scales[v] = block->scales[half * PANEL_VECTORS + v];
        minimums[v] = block->scales[(CHUNK_SCALES + half) * PANEL_VECTORS + v];
      }
      const vf32 sum = method.crosses ? (vf32)sums[m][v] - crossed_term
                                      : v_to_float(whole_sum(sums[m][v], record, half));
      vf32 total = v_fma(sum, method.skips_scales ? input_scale : scales[v] * input_scale,
                         block->totals[m * PANEL_VECTORS + v]);
      if (family.levels.has_minimums) {
        total = v_fma(minimums[v], input_sum, total);
      }
      KEEP_IN_ORDER(total);
      block->totals[m * PANEL_VECTORS + v] = total;
    }
  }
}

TP_INLINE void multiply_crossed_block(struct shape shape, struct block* block) {
  tile_t sums;
  FORGET(block->unpacked);
  FOR_TILE(m, v, shape) {
    sums[m][v] = *unpacked_at(block, COLUMN_TERMS, v);
    KEEP_IN_ORDER(sums[m][v]);
  }
  FOR_EACH(part, crossed_parts()) { multiply_crossed(shape, sums, block, part); }
  add_to_totals(shape, sums, block, 0);
}

// Unrolled, each load of 8-bit levels would move on by 2 KiB from block to block, and a Zen 5 would
// read them 20% slower. Their parts are all alike, so they can be a loop.
TP_INLINE bool loops_over_parts(void) {
  return STREAMS == 1 && family.weight_type == TP_I8 && !widens();
}

TP_INLINE void multiply_in_loop(struct shape shape, tile_t sums, struct block block) {
  const char* end = block.input + TP_BLOCK_K;
  TP_NO_UNROLL
  for (; block.input != end; block.input += sizeof(uint32_t)) {
    multiply_part(shape, sums, &block, 0);
    block.levels[0] += block.word_stride;
    block.fetched[0] += block.word_stride;
  }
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
    } else if (loops_over_parts()) {
      multiply_in_loop(shape, sums, *block);
    } else {
      FOR_EACH(part, parts) { multiply_part(shape, sums, block, half * parts + part); }
    }
    add_to_totals(shape, sums, block, half);
  }
}
