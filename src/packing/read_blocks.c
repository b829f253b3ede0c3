// Reads packed quantized blocks back, as floats or as the parts of a file's blocks.
#include <fp16.h>

#include "src/packing/block_fields.h"
#include "src/packing/block_weights.h"

static float read_scale(struct column records, size_t row, size_t offset, tp_element type) {
  const size_t bytes = tp_type_bytes(type);
  const uint32_t bits = read_bits(field_at(records, row, offset, bytes), bytes);
  if (type == TP_F16) {
    return fp16_ieee_to_fp32_value((uint16_t)bits);
  }
  return fp32_from_bits(type == TP_F32    ? bits
                        : type == TP_BF16 ? bits << 16
                                          : (bits - (bits != 0)) << 23);
}

struct line {
  float scale;
  float minimum;
};

// What turns the level at `k` into a weight.
static struct line read_line(const struct tp_layout* layout, struct column records, size_t k) {
  const struct tp_level_form* form = &layout->family->levels;
  const size_t row = k / layout->block_size;
  // Adding -0 changes nothing, not even the sign of a zero.
  struct line line = {read_scale(records, row, 0, layout->block_scales_type),
                      form->has_minimums ? read_scale(records, row, 2, TP_F16) : -0.0F};
  if (!layout->has_factors) {
    return line;
  }
  const size_t offset = tp_factors_offset(form, TP_F16) + k % TP_SUPERBLOCK_K / form->scale_k;
  const uint32_t factor = read_bits(field_at(records, row, offset, 1), 1);
  if (tp_shares_factor_bytes(form)) {
    return (struct line){line.scale * (float)(factor & 15), line.minimum * (float)(factor >> 4)};
  }
  line.scale *= (float)(int8_t)factor;
  if (form->has_minimums) {
    line.minimum *= (float)read_bits(field_at(records, row, offset + 8, 1), 1);
  }
  return line;
}

TP_INLINE void read_levels_as(size_t bits, uint8_t* levels, struct column units, size_t block,
                              uint32_t flip) {
  uint32_t quads[TP_QUADS] = {0};
  TP_UNROLL
  for (size_t i = 0; i < (size_t)TP_FIELDS * TP_QUADS; i++) {
    const struct tp_field field = tp_field_of(bits, i / TP_FIELDS, i % TP_FIELDS);
    const uint32_t word = read_bits(field_at(units, block * bits + field.word, 0, 4), 4) ^ flip;
    quads[i / TP_FIELDS] |= word >> field.shift << field.position & field.mask;
  }
  memcpy(levels, quads, sizeof(quads));
}

// The levels of a block, as they were decoded.
static void read_levels(const struct tp_family* family, uint8_t* levels, struct column units,
                        size_t block) {
  FOR_BITS(read_levels_as, tp_type_bits(family->weight_type), levels, units, block,
           flip_of(family));
}

static int true_level(const struct tp_family* family, uint8_t decoded) {
  if (family->levels.table != NULL) {
    return family->levels.table[decoded];
  }
  return family->weight_type == TP_I8 ? (int8_t)decoded : decoded - family->levels.zero;
}

void tp_read_block_column(const struct tp_layout* layout, const char* packed, size_t column,
                          float* weights) {
  const struct tp_family* family = layout->family;
  const struct tp_packed panels = tp_open_packed(layout, packed);
  const struct column units = column_of(layout, &panels.weights, column);
  const struct column records = column_of(layout, &panels.block_scales, column);
  for (size_t first = 0; first < layout->k; first += TP_BLOCK_K) {
    uint8_t levels[TP_BLOCK_K];
    read_levels(family, levels, units, first / TP_BLOCK_K);
    // The halves of a block may have scales of their own.
    const struct line lines[2] = {read_line(layout, records, first),
                                  read_line(layout, records, first + TP_BLOCK_K / 2)};
    for (size_t i = 0; i < tp_min(layout->k - first, TP_BLOCK_K); i++) {
      const struct line line = lines[2 * i / TP_BLOCK_K];
      weights[first + i] = line.scale * (float)true_level(family, levels[i]) + line.minimum;
    }
  }
}

void tp_read_block_parts(const struct tp_layout* layout, const char* packed, size_t column,
                         size_t block, struct tp_block_parts* parts) {
  const struct tp_level_form* form = &layout->family->levels;
  const struct tp_packed panels = tp_open_packed(layout, packed);
  const struct column units = column_of(layout, &panels.weights, column);
  const struct column records = column_of(layout, &panels.block_scales, column);
  const size_t count = layout->has_factors ? SUPERBLOCK_BLOCKS : 1;
  for (size_t i = 0; i < count; i++) {
    read_levels(layout->family, parts->levels + i * TP_BLOCK_K, units, block * count + i);
  }
  for (size_t i = 0; layout->has_factors && i < tp_factor_bytes(form); i++) {
    memcpy(parts->factors + i, field_at(records, block, tp_factors_offset(form, TP_F16) + i, 1), 1);
  }
  const size_t bytes = tp_type_bytes(layout->block_scales_type);
  memcpy(parts->scales, field_at(records, block, 0, bytes), bytes);
  if (form->has_minimums) {
    const uint32_t sign = layout->has_factors ? 0x8000 : 0;
    write_bits(parts->scales + bytes, read_bits(field_at(records, block, bytes, 2), 2) ^ sign, 2);
  }
}
