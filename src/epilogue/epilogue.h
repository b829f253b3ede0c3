// Elementwise steps over a tile of sums that is still in cache.
#pragma once

#include "src/base/matrix.h"

// Rows hold whole vectors of any instruction set; what lies past `columns` is ignored.
struct tp_tile {
  char* sums;
  size_t stride;      // Bytes.
  enum tp_type type;  // f32, f64 or i32.
  size_t rows;
  size_t columns;  // At most TP_MAX_STRIP_COLUMNS.
};

// An operand in the tile's type (f32 for TP_REQUANTIZE), readable in whole vectors.
struct tp_operand {
  const char* data;
  size_t stride;  // Bytes.
  bool is_splat;  // A row's first value stands for all its columns.
};

static inline bool tp_is_activation(enum tp_step_kind kind) {
  return kind >= TP_GELU && kind <= TP_TANH;
}

static inline size_t tp_step_operands(enum tp_step_kind kind) {
  return tp_is_activation(kind) ? 0 : kind == TP_ADD_OUTER ? 2 : 1;
}

struct tp_epilogue {
  size_t vector_bytes;
  // Any step but a product and a store. Whole vectors go to `to`, which may be the tile itself.
  void (*apply)(const struct tp_tile* tile, const struct tp_step* step,
                const struct tp_operand operands[2], char* to, size_t to_stride);
};

// Applies checked steps, which may end with a store, to the tile at (row, column) of their
// operands.
void tp_apply_steps(const struct tp_tile* tile, const struct tp_step* steps, size_t count,
                    size_t row, size_t column);
