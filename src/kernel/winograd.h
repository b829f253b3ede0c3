// A variant of broadcast.h for int16, on processors with pipes that can add but not multiply.
// Winograd's identity takes two parts with one multiplication and two additions:
//
//   a0 w0 + a1 w1 = (a0 + w1) (a1 + w0) - a0 a1 - w0 w1
//
// The last two products belong to a row or a column alone, and are summed ahead, into a term for
// each block. Sums wrap, so the result is exact as long as a + w fits in 16 bits.
#pragma once

#include "src/kernel/broadcast.h"
#include "src/simd/dot.h"

// The parts of one iteration, which is called a round. With VNNI, a third part that is multiplied
// as usual gives multipliers and adders equal work.
#define ROUND (SIMD_HAS_VNNI ? 3 : 2)
#define KERNEL_TRAITS_winograd .identity_parts = ROUND

// A round's weights fit in registers for only two vectors of sums. So a wider tile is cut into
// pieces of that width, which take turns at each block.
enum { PIECE_VECTORS = 2, PIECE_COLUMNS = PIECE_VECTORS * LANES, MAX_PIECES = 2 };

typedef vu32 piece_totals[MAX_ROWS * PIECE_VECTORS];

TP_INLINE size_t pieces(void) { return panel_vectors() / PIECE_VECTORS; }

TP_INLINE size_t rounds_in(size_t k) { return k / family.part_k / ROUND; }

// Minus the sum of first part times second part, over the rounds of a block of `k` values. An odd k
// is padded with a zero.
TP_INLINE int32_t term_of(const int16_t* block, size_t k) {
  const int32_t parts_in_rounds = (int32_t)(rounds_in(k + 1) * ROUND);
  vu32 sums = {0}, next = {0};
  FOR_EACH(from_end, TP_I16_BLOCK / 2 / LANES) {
    const size_t first = TP_I16_BLOCK - (from_end + 1) * 2 * LANES;
    if (first < k) {
      const vu32 parts =
          v_load_bytes(block + first, tp_min(k - first, 2 * LANES) * sizeof(int16_t));
      const vi32 index = v_lane_indices() + (int32_t)(first / 2);
      const vi32 starts_round = (index % ROUND == 0) & (index < parts_in_rounds);
      sums = multiply_add(sums, parts & (vu32)starts_round,
                          __builtin_shufflevector(parts, next, EACH_LANE(LANE_PLUS, 1)), 0);
      next = parts;
    }
  }
  return (int32_t)-((vu32)v_reduce(V_SUM_U32, (vf32)sums))[0];
}

// As struct tp_family describes it.
static void find_terms(int32_t* terms, const int16_t* values, size_t k) {
  for (; k >= TP_I16_BLOCK; k -= TP_I16_BLOCK, values += TP_I16_BLOCK) {
    *terms++ = term_of(values, TP_I16_BLOCK);
  }
  if (k != 0) {
    *terms = term_of(values, k);
  }
}

TP_INLINE void start_from_terms(struct shape piece, tile_t sums, const struct cursor* at,
                                const struct tp_strip* strip, size_t block) {
  const char* low = at->w_scales + block * strip->b.scales.stride + strip->b.terms_offset;
  const char* high = low + strip->b.terms_offset;
  __builtin_prefetch(low + SCALES_DISTANCE);
  __builtin_prefetch(high + SCALES_DISTANCE);
  vu32 columns[PIECE_VECTORS];
  FOR_EACH(v, piece.vectors) {
    const size_t offset = v * LANES * sizeof(uint16_t);
    // Loading bf16 puts 16 bits in the high half of each lane.
    columns[v] = v_load_as(TP_BF16, high + offset, LANES) |
                 v_widen_u16(v_load_bytes(low + offset, LANES * sizeof(uint16_t)));
  }
  size_t offset = strip->a.scales_offset + strip->a.terms_offset + block * sizeof(int32_t);
  FORGET(offset);
  FOR_TILE(m, v, piece) { sums[m][v] = columns[v] + v_load_splat(at->a[m] + offset); }
}

TP_INLINE vu32 add_levels(vu32 a, vu32 b) {
  vu32 sum = (vu32)((vu16)a + (vu16)b);
  KEEP_IN_ORDER(sum);
  return sum;
}

// The additions and multiplications must alternate, or they queue for the same pipes.
TP_INLINE void multiply_round(struct shape piece, tile_t sums, struct cursor* at,
                              const struct tp_strip* strip) {
  vu32 w[ROUND][PIECE_VECTORS], a[ROUND];
  FOR_EACH(part, ROUND) {
    FOR_EACH(v, piece.vectors) {
      w[part][v] = weights_at(piece, at, v, part, strip);
      KEEP_IN_ORDER(w[part][v]);
    }
    leave_part(piece, at, part);
  }
  FOR_EACH(m, piece.rows) {
    FOR_EACH(part, ROUND) {
      a[part] = input_at(at, m, part);
      KEEP_IN_ORDER(a[part]);
    }
    FOR_EACH(v, piece.vectors) {
      if (ROUND == 3) {
        accumulate(&sums[m][v], w[ROUND - 1][v], a[ROUND - 1]);
      }
      const vu32 first = add_levels(a[0], w[1][v]), second = add_levels(a[1], w[0][v]);
      sums[m][v] = v_dot_i16_spending(sums[m][v], first, second);
      KEEP_IN_ORDER(sums[m][v]);
    }
  }
}

// A tile that is alone on its strip fetches all that it reads, as in prefetch(). It follows its own
// prefetches closely, so its first piece would overtake them without a lead.
TP_INLINE void multiply_rounds(struct shape piece, bool is_alone, tile_t sums, struct cursor* at,
                               size_t rounds, const struct tp_strip* strip) {
  const size_t block_bytes = TP_I16_BLOCK / family.part_k * at->w_stride;
  const size_t lead = is_alone ? block_bytes - block_bytes / pieces() : 0;
  const size_t lines = ROUND * at->w_stride / pieces() / TP_CACHE_LINE / (is_alone ? 1 : 2);
  const size_t step = tp_divide_up(ROUND * strip->prefetch.step, pieces());
  const size_t end = at->a_offset + rounds * ROUND * sizeof(uint32_t);
  TP_NO_UNROLL
  for (; at->a_offset != end; at->a_offset += ROUND * sizeof(uint32_t)) {
    multiply_round(piece, sums, at, strip);
    FOR_EACH(line, lines) {
      __builtin_prefetch((const void*)(at->prefetch.address + lead + line * TP_CACHE_LINE));
    }
    at->prefetch.address += step;
  }
}

// Adds a block of `k` values to the totals of the piece that the cursor is at.
TP_INLINE void multiply_piece(struct shape piece, vu32* totals, struct cursor* at, size_t block,
                              size_t k, const struct tp_strip* strip) {
  const size_t rounds = rounds_in(k);
  tile_t sums;
  start_from_terms(piece, sums, at, strip, block);
  FOR_TILE(m, v, piece) { KEEP_IN_ORDER(sums[m][v]); }
  if (pieces() == 1 || 2 * strip->prefetch.step > at->w_stride) {
    multiply_rounds(piece, true, sums, at, rounds, strip);
  } else {
    multiply_rounds(piece, false, sums, at, rounds, strip);
  }
  run_loop(piece, sums, at, k - rounds * ROUND * family.part_k, strip);
  if (pieces() > 1) {  // That loop fetches nothing for less than a panel.
    at->prefetch.address += TP_I16_BLOCK / family.part_k % ROUND * strip->prefetch.step / pieces();
  }
  FORGET(totals);
  add_block(piece, totals, sums, at, strip, block);
}

TP_INLINE void multiply_pieces(struct shape piece, piece_totals* totals, struct cursor* at,
                               const struct tp_strip* strip) {
  const char *weights = at->w[0], *scales = at->w_scales;
  at->w_stride = (size_t)family.panel_columns * family.unit_bytes;  // As a constant.
  for (size_t first_k = 0; first_k < strip->k; first_k += TP_I16_BLOCK) {
    TP_NO_UNROLL
    for (size_t i = 0; i < pieces(); i++) {
      at->a_offset = first_k * sizeof(int16_t);
      at->w[0] = weights + first_k / unit_k() * at->w_stride + i * at->w_stride / pieces();
      at->w_scales = scales + i * PIECE_COLUMNS * sizeof(uint16_t);
      multiply_piece(piece, totals[i], at, first_k / TP_I16_BLOCK,
                     tp_min(strip->k - first_k, TP_I16_BLOCK), strip);
    }
  }
}

TP_INLINE struct place place_of_piece(struct place place, size_t index) {
  return (struct place){place.row, place.column + index * PIECE_COLUMNS,
                        tp_min(place.columns - index * PIECE_COLUMNS, PIECE_COLUMNS)};
}

// The tile is a panel wide.
TP_INLINE void run_tiles_winograd(struct shape shape, struct tp_strip* strip, size_t first,
                                  size_t end) {
  if (strip->b.terms_offset == 0) {  // As for attention's values on the diagonal.
    shape.rows /= pieces();
    run_tiles(shape, strip, first, end);
    return;
  }
  struct shape piece = shape;
  piece.vectors = PIECE_VECTORS;
  for (struct place place = first_place(shape, strip, first); place.row < end;) {
    struct cursor at;
    tile_t sums;
    piece_totals totals[MAX_PIECES];
    open_cursor(shape, &at, strip, place);
    FOR_EACH(i, pieces()) {
      start_sums(piece, sums, strip, place_of_piece(place, i));
      FOR_TILE(m, v, piece) { totals[i][m * PIECE_VECTORS + v] = sums[m][v]; }
    }
    multiply_pieces(piece, totals, &at, strip);
    TP_NO_UNROLL
    for (size_t i = 0; i < pieces(); i++) {
      FOR_TILE(m, v, piece) { sums[m][v] = totals[i][m * PIECE_VECTORS + v]; }
      finish_and_store(piece, sums, strip, place_of_piece(place, i));
    }
    move_on(shape, &place, strip, &at);
  }
}
