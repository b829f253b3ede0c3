#include "src/packing/copy.h"

#include <string.h>

#include "src/registry/registry.h"
#include "src/rows/packer.h"

// Strided data passes through a patch on the stack, small enough to stay in L1.
enum { PATCH_ROWS = 32, PATCH_ROW_BYTES = 256 };

struct patch {
  _Alignas(TP_CACHE_LINE) char data[PATCH_ROWS * PATCH_ROW_BYTES];
};

struct byte_strides {
  size_t row;
  size_t column;
};

TP_INLINE void copy_elements_of(size_t size, char* to, struct byte_strides to_step,
                                const char* from, struct byte_strides from_step, size_t rows,
                                size_t columns) {
  for (size_t i = 0; i < rows; i++) {
    for (size_t j = 0; j < columns; j++) {
      memcpy(to + i * to_step.row + j * to_step.column,
             from + i * from_step.row + j * from_step.column, size);
    }
  }
}

static void copy_elements(size_t size, char* to, struct byte_strides to_step, const char* from,
                          struct byte_strides from_step, size_t rows, size_t columns) {
  if (size == 1) {
    copy_elements_of(1, to, to_step, from, from_step, rows, columns);
  } else if (size == 2) {
    copy_elements_of(2, to, to_step, from, from_step, rows, columns);
  } else if (size == 4) {
    copy_elements_of(4, to, to_step, from, from_step, rows, columns);
  } else {
    copy_elements_of(8, to, to_step, from, from_step, rows, columns);
  }
}

static struct byte_strides byte_strides_of(const struct tp_matrix* matrix) {
  const size_t size = tp_type_bytes(matrix->type);
  return (struct byte_strides){matrix->row_stride * size, matrix->column_stride * size};
}

// Makes rows contiguous, keeping the type.
static void arrange(char* to, size_t stride, const struct tp_matrix* from, size_t rows,
                    size_t columns) {
  const size_t size = tp_type_bytes(from->type);
  const struct byte_strides step = byte_strides_of(from);
  if (from->row_stride == 1 && from->column_stride != 0 && rows > 2) {
    tp_kernels.packer->transpose(
        &(struct tp_panel){to, stride, size, columns},
        &(struct tp_rows){from->data, step.column, columns, rows, from->type}, false);
  } else {
    copy_elements(size, to, (struct byte_strides){stride, size}, from->data, step, rows, columns);
  }
}

static void fill(char* to, size_t stride, tp_element type, double value, size_t rows,
                 size_t columns) {
  union {
    double f64;
    float f32;
    int32_t i32;
  } element = {value};
  if (type == TP_F32) {
    element.f32 = (float)value;
  } else if (type == TP_I32) {
    element.i32 = (int32_t)value;
  }
  const struct tp_matrix repeated = tp_strided(type, &element, 0, 0);
  arrange(to, stride, &repeated, rows, columns);
}

void tp_gather(void* to, size_t stride, tp_element type, const struct tp_matrix* from, size_t rows,
               size_t columns) {
  if (from->type == TP_CONSTANT) {
    fill(to, stride, type, from->value, rows, columns);
  } else if (from->column_stride == 1 || columns == 1) {
    tp_kernels.converter->convert(
        to, stride, type,
        &(struct tp_rows){from->data, byte_strides_of(from).row, rows, columns, from->type});
  } else if (from->type == type) {
    arrange(to, stride, from, rows, columns);
  } else {
    struct patch patch;
    const size_t patch_columns = PATCH_ROW_BYTES / tp_type_bytes(from->type);
    for (size_t j = 0; j < columns; j += patch_columns) {
      for (size_t i = 0; i < rows; i += PATCH_ROWS) {
        const struct tp_matrix part = tp_submatrix(from, i, j);
        const struct tp_rows arranged = {patch.data, PATCH_ROW_BYTES, tp_min(rows - i, PATCH_ROWS),
                                         tp_min(columns - j, patch_columns), from->type};
        arrange(patch.data, PATCH_ROW_BYTES, &part, arranged.rows, arranged.columns);
        tp_kernels.converter->convert((char*)to + i * stride + j * tp_type_bytes(type), stride,
                                      type, &arranged);
      }
    }
  }
}

void tp_scatter(const struct tp_matrix* to, const void* from, size_t stride, tp_element type,
                size_t rows, size_t columns) {
  const struct byte_strides step = byte_strides_of(to);
  const size_t size = tp_type_bytes(type);
  if (to->column_stride == 1 || columns == 1) {
    tp_kernels.converter->convert((void*)to->data, step.row, to->type,
                                  &(struct tp_rows){from, stride, rows, columns, type});
  } else if (to->row_stride == 1) {
    const struct tp_matrix transposed = tp_column_major(type, from, stride / size);
    tp_gather((void*)to->data, step.column, to->type, &transposed, columns, rows);
  } else {
    struct patch patch;
    const size_t piece = sizeof(patch.data) / sizeof(double);
    for (size_t i = 0; i < rows; i++) {
      for (size_t j = 0; j < columns; j += piece) {
        const struct tp_rows part = {(const char*)from + i * stride + j * size, 0, 1,
                                     tp_min(columns - j, piece), type};
        tp_kernels.converter->convert(patch.data, 0, to->type, &part);
        copy_elements(tp_type_bytes(to->type), (char*)tp_submatrix(to, i, j).data, step, patch.data,
                      (struct byte_strides){0, tp_type_bytes(to->type)}, 1, part.columns);
      }
    }
  }
}
