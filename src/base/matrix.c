#include "src/base/matrix.h"

#include "src/base/error.h"

const char* tp_type_name(enum tp_type type) {
  static const char* const names[] = {"none", "constant", "f16", "bf16", "f32",
                                      "f64",  "i8",       "u8",  "i32",  "i8 blocks"};
  return (size_t)type < TP_COUNT(names) ? names[type] : "unknown";
}

enum xnn_status tp_check_channels(size_t channels, size_t stride, const char* side) {
  if (channels == 0) {
    return TP_FAIL(invalid_parameter, "%s_channels is 0", side);
  }
  if (stride < channels) {
    return TP_FAIL(invalid_parameter, "%s_stride %zu is less than the %zu %s channels", side,
                   stride, channels, side);
  }
  return xnn_status_success;
}

TP_NOINLINE enum xnn_status check_large_extent(const struct tp_matrix* matrix, size_t rows,
                                               size_t columns, const char* name) {
  if ((rows == 0 || columns == 0) && (rows | columns) < TP_TOO_LARGE) {
    return xnn_status_success;
  }
  const size_t span =
      tp_size_product(rows, matrix->row_stride) + tp_size_product(columns, matrix->column_stride);
  if (tp_size_product(span, tp_max(tp_type_bytes(matrix->type), 1)) == TP_TOO_LARGE ||
      tp_size_product(tp_max(rows, 1), tp_max(columns, 1)) == TP_TOO_LARGE) {
    return TP_FAIL(invalid_parameter,
                   "%s is too large to address: %zu x %zu with strides %zu and %zu", name, rows,
                   columns, matrix->row_stride, matrix->column_stride);
  }
  return xnn_status_success;
}

enum xnn_status tp_check_extent(const struct tp_matrix* matrix, size_t rows, size_t columns,
                                const char* name) {
  // No product of two such numbers comes near TP_TOO_LARGE, so tiny calls need not multiply.
  const size_t small = (size_t)1 << (4 * sizeof(size_t) - 4);
  return (rows | columns | matrix->row_stride | matrix->column_stride) < small
             ? xnn_status_success
             : check_large_extent(matrix, rows, columns, name);
}

TP_NOINLINE enum xnn_status refuse_type(enum tp_type type, unsigned types, const char* name) {
  tp_set_error("%s has type %s (%d), not one of:", name, tp_type_name(type), (int)type);
  for (int allowed = TP_NONE; allowed <= TP_I32; allowed++) {
    if (tp_type_in((enum tp_type)allowed, types)) {
      tp_set_error("%s %s", tp_last_error(), tp_type_name((enum tp_type)allowed));
    }
  }
  const bool is_type = tp_type_in(type, ~TP_TYPE_BIT(TP_NONE));
  return is_type ? xnn_status_unsupported_parameter : xnn_status_invalid_parameter;
}

enum xnn_status tp_check_matrix(const struct tp_matrix* matrix, size_t rows, size_t columns,
                                unsigned types, const char* name) {
  if (!tp_type_in(matrix->type, types)) {
    return refuse_type(matrix->type, types, name);
  }
  if (matrix->type == TP_NONE || matrix->type == TP_CONSTANT) {
    return xnn_status_success;
  }
  if (rows != 0 && columns != 0) {
    TP_TRY(tp_check_pointer(matrix->data, name));
  }
  return tp_check_extent(matrix, rows, columns, name);
}
