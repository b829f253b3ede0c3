#include "src/packing/block_weights.h"

#include <string.h>

#include "src/packing/block_fields.h"
#include "src/packing/formats.h"
#include "src/registry/registry.h"

// ---- The source ----

size_t tp_block_column_bytes(const struct tp_block_source* source) {
  const struct tp_block_format* format = source->format;
  return source->k / format->block_k * format->block_bytes +
         tp_divide_up(source->k % format->block_k * format->block_bytes, format->block_k);
}

size_t tp_block_column_scales(const struct tp_block_source* source) {
  return tp_divide_up(source->k, source->scale_k);
}

// The scales of all columns, one after the other.
struct scale_list {
  const uint8_t* data;
  size_t stride;
};

static struct scale_list scales_of(const struct tp_block_source* source) {
  const struct tp_block_format* format = source->format;
  return source->scales != NULL
             ? (struct scale_list){source->scales, tp_type_bytes(format->scales_type)}
             : (struct scale_list){source->blocks + format->scale_offset, format->block_bytes};
}

size_t tp_find_bad_scale(const struct tp_block_source* source, size_t first, size_t end) {
  const tp_element type = source->format->scales_type;
  const bool has_minimums = tp_kernels.families[source->format->family]->levels.has_minimums;
  // In every type of scale, the largest exponent is what is not finite.
  const uint32_t exponent = type == TP_F16    ? 0x7C00
                            : type == TP_BF16 ? 0x7F80
                            : type == TP_F32  ? 0x7F800000
                                              : 0xFF;
  const size_t bytes = tp_type_bytes(type), count = tp_block_column_scales(source);
  const struct scale_list scales = scales_of(source);
  for (size_t i = first * count; i < end * count; i++) {
    const uint8_t* scale = scales.data + i * scales.stride;
    if ((read_bits(scale, bytes) & exponent) == exponent ||
        (has_minimums && (read_bits(scale + bytes, bytes) & exponent) == exponent)) {
      return i;
    }
  }
  return SIZE_MAX;
}

// ---- The layout ----

struct tp_layout tp_lay_out_blocks(const struct tp_block_source* source,
                                   const struct tp_family* family) {
  // The driver asks a format for nothing but its stager.
  static const struct tp_format format = {.stager = &tp_block_stager};
  // A scale that is for the whole column is repeated, so that plans can still cut k into blocks.
  const bool repeats_scale = tp_block_column_scales(source) == 1;
  struct tp_layout layout = {
      .format = &format,
      .family = family,
      .k = source->k,
      .n = source->n,
      .block_size = repeats_scale ? TP_SUPERBLOCK_K : source->scale_k,
      .block_scales_type = source->format->scales_type,
      .has_factors = source->format->block_k == TP_SUPERBLOCK_K,
  };
  const struct tp_panels levels = tp_weight_panels(family, NULL, layout.k, layout.n);
  layout.block_scales = tp_panels_bytes(&levels);
  layout.bytes = layout.block_scales +
                 levels.columns * tp_divide_up(layout.k, layout.block_size) *
                     tp_scale_record_bytes(family, layout.block_scales_type, layout.has_factors);
  return layout;
}

// ---- Packing ----

typedef uint32_t superblock_words[TP_SUPERBLOCK_K / 4];

TP_INLINE void find_words_as(size_t bits, uint32_t* restrict to, const uint8_t* restrict levels,
                             uint32_t flip) {
  for (size_t block = 0; block < SUPERBLOCK_BLOCKS; block++, levels += TP_BLOCK_K) {
    uint32_t words[8] = {0};
    TP_UNROLL
    for (size_t i = 0; i < (size_t)TP_FIELDS * TP_QUADS; i++) {
      const struct tp_field field = tp_field_of(bits, i / TP_FIELDS, i % TP_FIELDS);
      const uint32_t quad = read_bits(levels + i / TP_FIELDS * 4, 4);
      words[field.word] |= (quad & field.mask) >> field.position << field.shift;
    }
    TP_UNROLL
    for (size_t word = 0; word < bits; word++) {
      *to++ = words[word] ^ flip;
    }
  }
}

// For one column, from `first_k` to the end of that superblock: finds the words of its levels, and
// packs any factors.
static void decode_superblock(superblock_words words, const struct tp_block_source* source,
                              const struct tp_layout* layout, const struct tp_packed* packed,
                              size_t column, size_t first_k) {
  const struct tp_block_format* format = source->format;
  const struct tp_level_form* form = &layout->family->levels;
  const size_t k = tp_min(source->k - first_k, TP_SUPERBLOCK_K);
  const size_t column_bytes = tp_block_column_bytes(source);
  const size_t first_byte = first_k / format->block_k * format->block_bytes;
  const uint8_t* block = source->blocks + column * column_bytes + first_byte;
  uint8_t levels[TP_SUPERBLOCK_K] = {0}, factors[16] = {0};
  for (size_t i = 0, left = column_bytes - first_byte; i < k; i += format->block_k) {
    uint8_t padded[TP_BLOCK_K] = {0};
    format->decode(levels + i, factors,
                   left >= format->block_bytes ? block : memcpy(padded, block, left));
    block += tp_min(left, format->block_bytes);
    left -= format->block_bytes;
  }
  FOR_BITS(find_words_as, tp_type_bits(layout->family->weight_type), words, levels,
           flip_of(layout->family));

  const struct column records = column_of(layout, &packed->block_scales, column);
  const size_t offset = tp_factors_offset(form, TP_F16);
  for (size_t i = 0, count = layout->has_factors ? tp_factor_bytes(form) : 0; i < count; i++) {
    write_bits(field_at(records, first_k / TP_SUPERBLOCK_K, offset + i, 1), factors[i], 1);
  }
}

static void pack_scales(const struct tp_block_source* source, const struct tp_layout* layout,
                        const struct tp_packed* packed, size_t column) {
  const struct column to = column_of(layout, &packed->block_scales, column);
  const struct scale_list scales = scales_of(source);
  const size_t count = tp_block_column_scales(source);
  const size_t rows = tp_divide_up(layout->k, layout->block_size);
  const size_t bytes = tp_type_bytes(layout->block_scales_type);
  const bool has_minimums = layout->family->levels.has_minimums;
  // Superblocks subtract their minimum, and kernels add it.
  const uint32_t sign = layout->has_factors ? 0x8000 : 0;
  for (size_t row = 0; row < rows; row++) {
    const uint8_t* scale = scales.data + (column * count + tp_min(row, count - 1)) * scales.stride;
    write_bits(field_at(to, row, 0, bytes), read_bits(scale, bytes), bytes);
    if (has_minimums) {
      write_bits(field_at(to, row, bytes, 2), read_bits(scale + bytes, 2) ^ sign, 2);
    }
  }
}

// Packs the levels of up to a vector of columns. Its source is read in short pieces, so the next
// vector's is fetched in order meanwhile.
static void pack_levels(const struct tp_block_source* source, const struct tp_layout* layout,
                        const struct tp_packed* packed, size_t first, size_t count) {
  const size_t bits = tp_type_bits(layout->family->weight_type);
  const size_t step = TP_SUPERBLOCK_K / source->format->block_k * source->format->block_bytes;
  uintptr_t fetched = (uintptr_t)source->blocks + (first + count) * tp_block_column_bytes(source);
  for (size_t k = 0; k < source->k; k += TP_SUPERBLOCK_K) {
    superblock_words words[TP_MAX_LANES];
    for (size_t i = 0; i < count; i++, fetched += step) {
      for (size_t line = 0; line < step; line += TP_CACHE_LINE) {
        __builtin_prefetch((const void*)(fetched + line), 0, 2);
      }
      decode_superblock(words[i], source, layout, packed, first + i, k);
    }
    struct tp_panel to = tp_panel_at(&packed->weights, k, first);
    to.width = layout->family->vector_columns;
    const size_t blocks = tp_min(tp_divide_up(source->k - k, TP_BLOCK_K), SUPERBLOCK_BLOCKS);
    tp_kernels.packer->transpose(
        &to, &(struct tp_rows){(const char*)words, sizeof(words[0]), count, blocks * bits, TP_I32},
        false);
  }
}

// Zeroes a whole vector of columns.
static void clear_vector(const struct tp_layout* layout, const struct tp_panels* panels,
                         size_t column) {
  const struct column vector = column_of(layout, panels, column);
  for (size_t row = 0; row < panels->column_bytes / panels->unit_bytes; row++) {
    // NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): these layouts always have scales.
    memset(vector.data + row * vector.stride, 0, vector.lanes * panels->unit_bytes);
  }
}

void tp_pack_blocks(const struct tp_block_source* source, const struct tp_layout* layout,
                    char* packed, size_t first, size_t end) {
  const struct tp_packed panels = tp_open_packed(layout, packed);
  const size_t lanes = layout->family->vector_columns;
  for (size_t vector = first; vector < end; vector += lanes) {
    const size_t vector_end = tp_min(vector + lanes, end);
    if (vector_end != vector + lanes) {
      clear_vector(layout, &panels.block_scales, vector);
    }
    pack_levels(source, layout, &panels, vector, vector_end - vector);
    for (size_t column = vector; column < vector_end; column++) {
      pack_scales(source, layout, &panels, column);
    }
  }
}
