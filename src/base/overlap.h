// Whether two strided views of memory have a byte in common.
#pragma once

#include "src/base/matrix.h"

// The bytes that a matrix occupies. Strides count elements, and may be 0.
struct tp_footprint {
  uintptr_t start;
  size_t span;  // From `start` to the end of the last element; 0 if there is no element.
  size_t element_bytes;
  size_t rows;
  size_t row_stride;
  size_t columns;
  size_t column_stride;
};

// The matrix must have passed tp_check_extent(). A constant, or TP_NONE, occupies nothing.
TP_INLINE struct tp_footprint tp_matrix_footprint(const struct tp_matrix* matrix, size_t rows,
                                                  size_t columns) {
  const size_t size = tp_type_bytes(matrix->type);
  const size_t last = (rows - 1) * matrix->row_stride + (columns - 1) * matrix->column_stride;
  return (struct tp_footprint){.start = (uintptr_t)matrix->data,
                               .span = rows != 0 && columns != 0 ? (last + 1) * size : 0,
                               .element_bytes = size,
                               .rows = rows,
                               .row_stride = matrix->row_stride,
                               .columns = columns,
                               .column_stride = matrix->column_stride};
}

// A run of bytes without gaps. NULL occupies nothing.
TP_INLINE struct tp_footprint tp_array_footprint(const void* data, size_t bytes) {
  return (struct tp_footprint){(uintptr_t)data, data != NULL ? bytes : 0, bytes, 1, 0, 1, 0};
}

size_t tp_greatest_common_divisor(size_t a, size_t b);

// tp_overlap() for footprints whose spans meet.
bool tp_elements_overlap(const struct tp_footprint* a, const struct tp_footprint* b);

// Exact: views whose rows or columns interleave without sharing a byte do not overlap. Separate
// buffers, the usual case, cost two comparisons.
TP_INLINE bool tp_overlap(struct tp_footprint a, struct tp_footprint b) {
  if (__builtin_expect(b.start - a.start >= a.span && a.start - b.start >= b.span, 1)) {
    return false;
  }
  // Only these copies have their addresses taken, so the usual case stays in registers.
  const struct tp_footprint stored[] = {a, b};
  return tp_elements_overlap(&stored[0], &stored[1]);
}

// Whether the strides put two elements of a matrix, which is not empty, in one place.
bool tp_overlaps_itself(const struct tp_matrix* matrix, size_t rows, size_t columns);
