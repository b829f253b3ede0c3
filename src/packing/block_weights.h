// Packs weights of a block format as src/kernel/quantized_layout.h describes, and reads them back.
#pragma once

#include "src/packing/block_formats.h"
#include "src/packing/layout.h"

// Quantized weights as their caller has them: each column's blocks one after the other.
struct tp_block_source {
  const struct tp_block_format* format;
  size_t k;
  size_t n;
  const uint8_t* blocks;  // A column's last block may be cut short, after the byte that ends k.
  const uint8_t* scales;  // [n][scales of a column], or NULL if they are in the blocks.
  size_t scale_k;         // How many values of k share a scale: at most k.
};

// The bytes of all of a column's blocks.
size_t tp_block_column_bytes(const struct tp_block_source* source);

// How many scales a column has.
size_t tp_block_column_scales(const struct tp_block_source* source);

// The first scale of the columns from `first` up to `end` that is not finite, or whose minimum is
// not, counted through all columns. SIZE_MAX if there is none.
size_t tp_find_bad_scale(const struct tp_block_source* source, size_t first, size_t end);

// `family` is an instruction set's version of the format's.
struct tp_layout tp_lay_out_blocks(const struct tp_block_source* source,
                                   const struct tp_family* family);

// Packs the columns from `first` up to `end`, and the padding after the last column. Threads may
// pack different vectors of columns at once.
void tp_pack_blocks(const struct tp_block_source* source, const struct tp_layout* layout,
                    char* packed, size_t first, size_t end);

// Gives the k weights of one column.
void tp_read_block_column(const struct tp_layout* layout, const char* packed, size_t column,
                          float* weights);

// A GGUF block as its format's decoder leaves it, with the scale and any minimum as in the file.
struct tp_block_parts {
  uint8_t levels[TP_SUPERBLOCK_K];
  uint8_t factors[16];
  uint8_t scales[4];
};

void tp_read_block_parts(const struct tp_layout* layout, const char* packed, size_t column,
                         size_t block, struct tp_block_parts* parts);
