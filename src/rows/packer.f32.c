// Every layout is made of 32-bit words of consecutive k, one column to a lane.
// The two orders of source differ only in how they gather those words.
#include "src/rows/packer.h"

#include "src/simd/integer.h"
#include "src/simd/transpose.h"

#define LANE_TWICE_PLUS(lane, x) (2 * (lane) + (x))

// Stores the packed row that starts `offset` bytes into each column's `words`.
TP_INLINE void store_unit(size_t unit, char* to, const vu32* words, size_t offset, size_t lanes) {
  const vu32 word = words[offset / 4];
  if (unit == 8) {
    v_store_bytes(to, v_zip_low(word, words[offset / 4 + 1]), tp_min(lanes * 8, SIMD_BYTES));
    if (lanes > LANES / 2) {
      v_store_bytes(to + SIMD_BYTES, v_zip_high(word, words[offset / 4 + 1]),
                    lanes * 8 - SIMD_BYTES);
    }
  } else {
    v_store_as(unit == 4   ? TP_I32
               : unit == 2 ? TP_I16
                           : TP_I8,
               to, word >> (offset % 4 * 8), lanes);
  }
}

TP_INLINE void transpose_square(size_t unit, char* to, size_t to_stride, const char* from,
                                size_t from_stride) {
  vu32 words[LANES];
  TP_UNROLL
  for (size_t i = 0; i < LANES; i++, from += from_stride) {
    words[i] = v_load(from);
  }
  v_transpose(words);
  TP_UNROLL
  for (size_t word = 0; word < LANES; word += unit == 8 ? 2 : 1) {
#if SIMD_LANES == 16
    if (unit == 2) {  // One shuffle makes both rows.
      const vu16 halves =
          __builtin_shufflevector((vu16)words[word], (vu16)words[word],
                                  EACH_LANE(LANE_TWICE_PLUS, 0), EACH_LANE(LANE_TWICE_PLUS, 1));
      v_store_bytes(to, (vu32)halves, SIMD_BYTES / 2);
      v_store_bytes(
          to + to_stride,
          (vu32)__builtin_shufflevector((vu32)halves, (vu32)halves, EACH_LANE(LANE_ACROSS, 8)),
          SIMD_BYTES / 2);
      to += 2 * to_stride;
      continue;
    }
#endif
    TP_UNROLL
    for (size_t offset = 0; offset < 4; offset += unit, to += to_stride) {
      store_unit(unit, to, &words[word], offset, LANES);
    }
  }
}

TP_INLINE void transpose_squares_of(size_t unit, char* to, size_t to_stride, const char* from,
                                    size_t from_stride, size_t count, bool prefetches) {
  // The next LANES columns are fetched in the order of their addresses, if they follow these.
  const bool is_dense = from_stride == count * SIMD_BYTES;
  const size_t column_step = is_dense ? SIMD_BYTES : from_stride;
  const char* next = from + LANES * from_stride;
  for (size_t i = 0; i < count; i++, next += is_dense ? LANES * SIMD_BYTES : SIMD_BYTES) {
    TP_NO_UNROLL
    for (size_t column = 0; prefetches && column < LANES; column++) {
      __builtin_prefetch(next + column * column_step);
    }
    transpose_square(unit, to + i * (SIMD_BYTES / unit) * to_stride, to_stride,
                     from + i * SIMD_BYTES, from_stride);
  }
}

// Transposes `count` squares of LANES columns by SIMD_BYTES bytes.
TP_NOINLINE void transpose_squares(size_t unit, char* to, size_t to_stride, const char* from,
                                   size_t from_stride, size_t count, bool prefetches) {
  if (unit == 4) {
    transpose_squares_of(4, to, to_stride, from, from_stride, count, prefetches);
  } else if (unit == 2) {
    transpose_squares_of(2, to, to_stride, from, from_stride, count, prefetches);
  } else if (unit == 1) {
    transpose_squares_of(1, to, to_stride, from, from_stride, count, prefetches);
  } else {
    transpose_squares_of(8, to, to_stride, from, from_stride, count, prefetches);
  }
}

// A square that the source or the panel cuts short goes through padded copies.
static void transpose_edge(size_t unit, char* to, size_t to_stride, size_t lanes, const char* from,
                           size_t from_stride, size_t columns, size_t bytes) {
  vu32 in[LANES], out[LANES];
  for (size_t i = 0; i < LANES; i++) {
    in[i] = i < columns ? v_load_bytes(from + i * from_stride, bytes) : (vu32){0};
  }
  if (lanes == LANES && bytes == SIMD_BYTES) {
    transpose_squares(unit, to, to_stride, (const char*)in, SIMD_BYTES, 1, false);
    return;
  }
  transpose_squares(unit, (char*)out, LANES * unit, (const char*)in, SIMD_BYTES, 1, false);
  for (size_t row = 0; row * unit < bytes; row++) {
    for (size_t i = 0; i < lanes * unit; i += SIMD_BYTES) {
      const size_t piece = tp_min(lanes * unit - i, SIMD_BYTES);
      v_store_bytes(to + row * to_stride + i,
                    v_load_bytes((const char*)out + row * LANES * unit + i, piece), piece);
    }
  }
}

// Units of 16 bytes or more are copied whole.
static void deal_units(const struct tp_panel* to, const struct tp_rows* from, size_t bytes) {
  const size_t piece = tp_min(to->unit_bytes, SIMD_BYTES);
  for (size_t i = 0; i < tp_align(bytes, to->unit_bytes); i += piece) {
    char* out =
        to->data + (i >> __builtin_ctzll(to->unit_bytes)) * to->stride + (i & (to->unit_bytes - 1));
    for (size_t column = 0; column < to->width; column++, out += to->unit_bytes) {
      const bool exists = column < from->rows && i < bytes;
      v_store_bytes(
          out,
          exists ? v_load_bytes(from->data + column * from->stride + i, tp_min(bytes - i, piece))
                 : (vu32){0},
          piece);
    }
  }
}

static void transpose(const struct tp_panel* to, const struct tp_rows* from, bool prefetches) {
  const size_t unit = to->unit_bytes;
  const size_t bytes = (from->columns * tp_type_bits(from->type) + 7) / 8;
  if (unit > sizeof(double)) {
    deal_units(to, from, bytes);
    return;
  }
  const size_t square_stride = (SIMD_BYTES >> __builtin_ctzll(unit)) * to->stride;
  for (size_t column = 0; column < to->width; column += LANES) {
    const size_t lanes = tp_min(to->width - column, LANES);
    const size_t columns = column < from->rows ? from->rows - column : 0;
    const char* in = from->data + (columns != 0 ? column * from->stride : 0);
    char* out = to->data + column * unit;
    size_t square = columns >= LANES ? bytes / SIMD_BYTES : 0;
    transpose_squares(unit, out, to->stride, in, from->stride, square, prefetches);
    for (; square * SIMD_BYTES < bytes; square++) {
      transpose_edge(unit, out + square * square_stride, to->stride, lanes,
                     in + square * SIMD_BYTES, from->stride, columns,
                     tp_min(bytes - square * SIMD_BYTES, SIMD_BYTES));
    }
  }
}

// One unit of each of LANES columns, from up to `rows` rows of which `count` elements exist.
TP_INLINE void interleave_vector(size_t bits, size_t unit, char* to, size_t lanes, const char* from,
                                 size_t from_stride, size_t rows, size_t count) {
  vu32 words[2] = {{0}, {0}};
  for (size_t row = 0; row < rows; row++, from += from_stride) {
    const vu32 elements =
        bits == 16 ? v_widen_u16(v_load_bytes(from, 2 * count)) : v_load_as(TP_U8, from, count);
    if (row * bits < 32) {
      words[0] |= elements << (row * bits);
    } else {
      words[1] |= elements << (row * bits - 32);
    }
  }
  store_unit(unit, to, words, 0, lanes);
}

TP_INLINE void interleave_as(size_t bits, size_t unit, const struct tp_panel* to,
                             const struct tp_rows* from) {
  const size_t unit_rows = 8 * unit / bits;
  const size_t element_bytes = bits == 16 ? 2 : 1;
  const struct tp_panel panel = *to;
  const struct tp_rows source = *from;
  for (size_t row = 0; row < source.rows; row += unit_rows) {
    const char* in = source.data + row * source.stride;
    char* out = panel.data + row / unit_rows * panel.stride;
    const size_t rows = tp_min(source.rows - row, unit_rows);
    size_t column = 0;
    for (; rows == unit_rows && column + LANES <= source.columns; column += LANES) {
      interleave_vector(bits, unit, out + column * unit, LANES, in + column * element_bytes,
                        source.stride, unit_rows, LANES);
    }
    for (; column < panel.width; column += LANES) {
      const size_t count = column < source.columns ? tp_min(source.columns - column, LANES) : 0;
      interleave_vector(bits, unit, out + column * unit, tp_min(panel.width - column, LANES),
                        in + column * element_bytes, source.stride, rows, count);
    }
  }
}

static void interleave(const struct tp_panel* to, const struct tp_rows* from, size_t bits) {
  if (to->unit_bytes == 4 && bits == 16) {
    interleave_as(16, 4, to, from);
  } else if (to->unit_bytes == 4 && bits == 8) {
    interleave_as(8, 4, to, from);
  } else {
    interleave_as(bits, to->unit_bytes, to, from);
  }
}

// `piece` is the size of a packed row.
TP_INLINE void deal_pieces(size_t piece, char* to, size_t panel_stride, struct tp_rows from) {
  const size_t bytes = from.columns * tp_type_bytes(from.type), step = tp_min(piece, SIMD_BYTES);
  for (size_t first = 0; first < from.rows; first += TP_ROWS_AT_ONCE) {
    const size_t rows = tp_min(from.rows - first, TP_ROWS_AT_ONCE);
    char* panel = to + first * piece;
    for (size_t column = 0; column < bytes; column += piece, panel += panel_stride) {
      const char* in = from.data + first * from.stride + column;
      for (char* out = panel; out != panel + rows * piece; out += piece, in += from.stride) {
        for (size_t i = 0; i < piece; i += step) {
          v_store_bytes(out + i, v_load_bytes(in + i, step), step);
        }
      }
    }
  }
}

static void deal_rows(const struct tp_panel* first, size_t panel_stride,
                      const struct tp_rows* from) {
  switch (first->stride / SIMD_BYTES) {
    case 1:
      deal_pieces(SIMD_BYTES, first->data, panel_stride, *from);
      break;
    case 2:
      deal_pieces((size_t)2 * SIMD_BYTES, first->data, panel_stride, *from);
      break;
    case 4:
      deal_pieces((size_t)4 * SIMD_BYTES, first->data, panel_stride, *from);
      break;
    default:
      deal_pieces(first->stride, first->data, panel_stride, *from);
  }
}

typedef uint64_t vunits __attribute__((vector_size(SIMD_BYTES)));

// Exchanges the `mask` bits with those `distance` above them.
TP_INLINE vunits swap_bits(vunits v, uint64_t mask, int distance) {
  const vunits difference = (v ^ (v >> distance)) & mask;
  return v ^ difference ^ (difference << distance);
}

static void recode(void* data, size_t bytes, size_t unit_bytes, uint8_t flip, bool nibbles) {
  for (size_t i = 0; i < bytes; i += SIMD_BYTES) {
    const size_t piece = tp_min(bytes - i, SIMD_BYTES);
    vunits v = (vunits)(v_load_bytes((char*)data + i, piece) ^ (flip * 0x01010101U));
    if (nibbles) {
      v = unit_bytes >= 8 ? swap_bits(v, 0x00000000FFFF0000U, 16) : v;
      v = unit_bytes >= 4 ? swap_bits(v, 0x0000FF000000FF00U, 8) : v;
      v = swap_bits(v, 0x00F000F000F000F0U, 4);
    }
    v_store_bytes((char*)data + i, (vu32)v, piece);
  }
}

const struct tp_packer TP_FOR_ISA(tp_packer) = {transpose, interleave, deal_rows, recode};
