// Elementwise steps over a tile of sums that is still in cache.
#pragma once

#include "src/epilogue/steps.h"

// Rows hold whole vectors of any instruction set; what lies past `columns` is ignored.
struct tp_tile {
  char* sums;
  size_t stride;      // Bytes.
  enum tp_type type;  // f32, f64 or i32.
  size_t rows;
  size_t columns;
};

// An operand in the tile's type (f32 for a scale), readable in whole vectors.
struct tp_operand {
  const char* data;
  size_t stride;  // Bytes.
  bool is_splat;  // A row's first value stands for all its columns.
};

// The most that the tile of an activation may take, with its rows padded to whole cache lines.
enum { TP_MAX_BAND_BYTES = 4096 };

struct tp_epilogue {
  size_t vector_bytes;
  // Any elementwise step. Whole vectors go to `to`, which may be the tile itself.
  void (*apply)(const struct tp_tile* tile, const struct tp_step* step,
                const struct tp_operand operands[2], char* to, size_t to_stride);
};
