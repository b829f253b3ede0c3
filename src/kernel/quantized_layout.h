// How the operands of a quantized product lie in memory. Packers and stagers write what this
// describes, and the kernels of quantized.h read it.
//
// A weight is scale * level + minimum, with a small whole level. An input is scale * level, with a
// level of 8 bits. Both come in blocks of 32 values of k.
#pragma once

#include "src/kernel/kernel.h"

// Some formats share one f16 scale among 256 values, and give each block a small factor of it.
enum { TP_BLOCK_K = 32, TP_SUPERBLOCK_K = 256 };

// ---- The weights' levels ----
//
// A block of a column takes as many 32-bit words as a level takes bits. Each word is a unit, so a
// load gives each lane the same word of its own column.
//
// A block has eight quads of four consecutive levels, and a quad has a field in each byte of a
// word. Each byte starts with as many whole levels as fit. With 3, 5 or 6 bits that leaves bits
// over, and the last quads are pieced together from those, word after word.

enum { TP_QUADS = TP_BLOCK_K / 4, TP_FIELDS = 3 };

struct tp_field {
  unsigned word;
  unsigned shift;     // Within each byte of that word.
  unsigned position;  // Within the level.
  uint32_t mask;      // Of the field's bits in four levels. It is 0 if the quad has fewer fields.
};

TP_INLINE struct tp_field tp_field_of(size_t level_bits, size_t quad, size_t index) {
  const size_t per_byte = 8 / level_bits, spare = 8 % level_bits, whole = level_bits * per_byte;
  size_t word = quad / per_byte, shift = quad % per_byte * level_bits, position = 0;
  size_t bits = index == 0 ? level_bits : 0;
  if (spare != 0 && quad >= whole) {
    const size_t first = (quad - whole) * level_bits;  // Among the spare bits of all words.
    word = first / spare + index;
    position = index == 0 ? 0 : word * spare - first;
    shift = 8 - spare + (first + position) % spare;
    bits = position < level_bits ? tp_min(8 - shift, level_bits - position) : 0;
  }
  const struct tp_field field = {bits != 0 ? (unsigned)word : 0, (unsigned)shift,
                                 (unsigned)position,
                                 (((1U << bits) - 1) << position) * 0x01010101U};
  return field;
}

// ---- The weights' scales ----
//
// A column has a record for each block_size of k. Its fields, in this order:
//
//   scale               of the view's scales_type, where TP_U8 is an exponent e for 2^(e - 128)
//   minimum             f16, in families with minimums
//   factors             for superblocks: an i8 for each scale_k values, which multiplies the scale
//   minimums' factors   the same for the minimum
//
// The records of a vector of columns are interleaved field by field.

// With 16 factors of each kind, the two share a byte. That of the minimum is the high nibble.
TP_INLINE bool tp_shares_factor_bytes(const struct tp_level_form* form) {
  return form->has_minimums && form->scale_k < TP_BLOCK_K;
}

TP_INLINE size_t tp_factors_offset(const struct tp_level_form* form, tp_element scales_type) {
  return tp_type_bytes(scales_type) + (form->has_minimums ? sizeof(uint16_t) : 0);
}

TP_INLINE size_t tp_factor_bytes(const struct tp_level_form* form) {
  return form->has_minimums || form->scale_k < TP_BLOCK_K ? 16 : 8;
}

// For any family with block scales.
TP_INLINE size_t tp_scale_record_bytes(const struct tp_family* family, tp_element scales_type,
                                       bool has_factors) {
  return tp_factors_offset(&family->levels, scales_type) +
         (has_factors ? tp_factor_bytes(&family->levels) : 0);
}

// ---- The input ----
//
// Each block of a row is a record, and those of all rows lie together, block after block. Its
// fields, in this order:
//
//   levels   int8, or int16 with the middle two of each quad swapped
//   scale    f32, or NaN if the block is not finite
//   starts   for each scale_k values, unless the centre is 0: what the integer sums start from
//   sums     for each scale_k values, in families with minimums: the f32 sum of the values
//   crossed  if the halves can be crossed: what to take off a crossed sum, as TP_SUM_BIAS says
//   outlier  in families with outliers, and only in a superblock's first record: see below

// With 8-bit weights most of the error would come from the few huge channels that real models have.
// So the largest value of each superblock of input is set aside, and multiplied as an f32. Its
// lowest bits say where it was, and what they cut off stays in its block.
TP_INLINE bool tp_has_outliers(const struct tp_family* family) {
  return family->scaling == tp_quantized_blocks && family->weight_type == TP_I8;
}

enum { TP_OUTLIER_PLACE = TP_SUPERBLOCK_K - 1 };  // A mask.

// Kernels multiply by the weights' levels as they are stored, and the sums start from what takes
// this much off each of them. Sums of 16 bits have no room for 5-bit levels that are not centred.
TP_INLINE uint32_t tp_centre_of(const struct tp_family* family) {
  return family->levels.has_short_sums && family->weight_type == TP_UNSIGNED(5)
             ? 16
             : family->levels.zero;
}

// Winograd's identity multiplies two sums of an input and a weight. If they are bytes, one has to
// be unsigned, so the one with the first half's input gets this added.
TP_INLINE uint32_t tp_crossing_offset(tp_element input_type) {
  return input_type == TP_I8 ? 128 : 0;
}

// The bits of 1.5 * 2^23. Adding a whole number under 2^22 to them adds it to that f32. Crossed
// sums and the rows' terms both carry this bias, so one subtraction combines and converts them.
#define TP_SUM_BIAS 0x4B400000U

struct tp_input_record {
  size_t scale;  // Byte offsets.
  size_t starts;
  size_t sums;
  size_t crossed_term;
  size_t outlier;
  size_t bytes;
};

TP_INLINE struct tp_input_record tp_input_record_of(const struct tp_family* family) {
  const size_t term_bytes = (family->levels.scale_k < TP_BLOCK_K ? 2 : 1) * sizeof(float);
  struct tp_input_record record;
  record.scale = TP_BLOCK_K * tp_type_bytes(family->input_type);
  record.starts = record.scale + sizeof(float);
  record.sums = record.starts + (tp_centre_of(family) != 0 ? term_bytes : 0);
  record.crossed_term = record.sums + (family->levels.has_minimums ? term_bytes : 0);
  record.outlier = record.crossed_term + (family->levels.crossed_k != 0 ? sizeof(uint32_t) : 0);
  record.bytes = record.outlier + (tp_has_outliers(family) ? sizeof(float) : 0);
  return record;
}
