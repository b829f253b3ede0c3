// Finds the fields of one column among packed quantized blocks, for packing and for reading back.
#pragma once

#include <string.h>

#include "src/packing/layout.h"

// The bits of a number of up to four bytes.
TP_INLINE uint32_t read_bits(const void* from, size_t bytes) {
  uint32_t bits = 0;
  if (bytes == 2) {
    memcpy(&bits, from, 2);
  } else if (bytes == 4) {
    memcpy(&bits, from, 4);
  } else {
    memcpy(&bits, from, 1);
  }
  return bits;
}

TP_INLINE void write_bits(void* to, uint32_t bits, size_t bytes) {
  if (bytes == 2) {
    memcpy(to, &bits, 2);
  } else if (bytes == 4) {
    memcpy(to, &bits, 4);
  } else {
    memcpy(to, &bits, 1);
  }
}

// One column's units or records, among those of its vector of columns.
struct column {
  char* data;  // Of the whole vector, in the first packed row.
  size_t stride;
  size_t lane;
  size_t lanes;
};

TP_INLINE struct column column_of(const struct tp_layout* layout, const struct tp_panels* panels,
                                  size_t column) {
  const size_t lanes = layout->family->vector_columns;
  const struct tp_panel panel = tp_panel_at(panels, 0, column & ~(lanes - 1));
  return (struct column){panel.data, panel.stride, column & (lanes - 1), lanes};
}

// The field of `bytes` that starts `offset` bytes into the column's unit or record.
TP_INLINE char* field_at(struct column column, size_t row, size_t offset, size_t bytes) {
  return column.data + row * column.stride + offset * column.lanes + column.lane * bytes;
}

// Levels of 8 bits are signed, and get the family's zero by having their top bit flipped.
TP_INLINE uint32_t flip_of(const struct tp_family* family) {
  return family->weight_type == TP_I8 ? family->levels.zero * 0x01010101U : 0;
}

enum { SUPERBLOCK_BLOCKS = TP_SUPERBLOCK_K / TP_BLOCK_K };

// Calls an inline function whose first parameter is the bits of a level, with those as a constant.
#define FOR_BITS(function, bits, ...)       \
  ((bits) == 2   ? function(2, __VA_ARGS__) \
   : (bits) == 3 ? function(3, __VA_ARGS__) \
   : (bits) == 4 ? function(4, __VA_ARGS__) \
   : (bits) == 5 ? function(5, __VA_ARGS__) \
   : (bits) == 6 ? function(6, __VA_ARGS__) \
                 : function(8, __VA_ARGS__))
