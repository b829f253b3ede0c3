// Element types and strided views.
#pragma once

#include "src/base/common.h"
#include "tilepack.h"

// What kernels and vector loops read and write: any enum tp_type, or one of those below, which
// never stand in a struct tp_matrix.
typedef unsigned tp_element;
#define TP_I16 16U
#define TP_UNSIGNED(bits) (16U + (bits))  // Of 2 to 6 bits.
#define TP_U4 TP_UNSIGNED(4)              // Two to a byte, the even index in the low nibble.

#define TP_TYPE_BIT(type) (1U << (type))

enum {
  TP_FLOAT_TYPES = TP_TYPE_BIT(TP_F16) | TP_TYPE_BIT(TP_BF16) | TP_TYPE_BIT(TP_F32),
  TP_F32_OR_F16 = TP_TYPE_BIT(TP_F32) | TP_TYPE_BIT(TP_F16),
  TP_INTEGER_TYPES = TP_TYPE_BIT(TP_I8) | TP_TYPE_BIT(TP_U8) | TP_TYPE_BIT(TP_I32),
};

// Safe for any value that a caller may pass as a type.
TP_INLINE bool tp_type_in(tp_element type, unsigned types) {
  return type <= TP_I32 && (types & TP_TYPE_BIT(type)) != 0;
}

TP_INLINE size_t tp_type_bits(tp_element type) {
  // In the order of enum tp_type, and then TP_I16 and TP_UNSIGNED().
  static const uint8_t bits[] = {0, 0, 16, 16, 32, 64, 8, 8, 32, 0, 0, 0,
                                 0, 0, 0,  0,  16, 0,  2, 3, 4,  5, 6};
  return bits[type];
}

TP_INLINE size_t tp_type_bytes(tp_element type) { return tp_type_bits(type) / 8; }

const char* tp_type_name(enum tp_type type);

// The part of `matrix` from (row, column) on.
TP_INLINE struct tp_matrix tp_submatrix(const struct tp_matrix* matrix, size_t row, size_t column) {
  struct tp_matrix part = *matrix;
  const size_t element = row * part.row_stride + column * part.column_stride;
  // As an integer, since a constant has no data.
  part.data =
      (const void*)((uintptr_t)part.data +
                    element * tp_type_bytes(part.type));  // NOLINT(performance-no-int-to-ptr)
  return part;
}

static inline struct tp_matrix tp_transposed(const struct tp_matrix* matrix) {
  return tp_strided(matrix->type, matrix->data, matrix->column_stride, matrix->row_stride);
}

// Refuses a channel count of 0, and a stride under it. `side` is "input" or "output".
enum xnn_status tp_check_channels(size_t channels, size_t stride, const char* side);

// Refuses a rows x columns matrix that no address space could hold.
enum xnn_status tp_check_extent(const struct tp_matrix* matrix, size_t rows, size_t columns,
                                const char* name);

// As tp_check_extent, and refuses a type outside `types` and missing data.
enum xnn_status tp_check_matrix(const struct tp_matrix* matrix, size_t rows, size_t columns,
                                unsigned types, const char* name);
