#include "src/packing/column_sums.h"

#include <string.h>

#include "src/packing/weights.h"

// The widest kernel of one row that fits in `columns`.
static const struct tp_kernel* row_kernel(const struct tp_family* family, size_t columns) {
  const struct tp_kernel* widest = NULL;
  for (const struct tp_kernel* kernel = family->kernels;
       kernel != family->kernels + family->kernel_count; kernel++) {
    if (kernel->rows == 1 && kernel->columns <= columns &&
        (widest == NULL || kernel->columns > widest->columns)) {
      widest = kernel;
    }
  }
  return widest;
}

static void fill_with_ones(char* row, tp_element type, size_t k, size_t padded_k) {
  if (type == TP_I16) {
    for (size_t i = 0; i < k; i++) {
      memcpy(row + 2 * i, &(int16_t){1}, 2);
    }
  } else {
    memset(row, 1, k);
  }
  memset(row + k * tp_type_bytes(type), 0, (padded_k - k) * tp_type_bytes(type));
}

void tp_column_sums(const struct tp_layout* layout, const struct tp_packed* packed, size_t k,
                    size_t n, void* sums, char* work) {
  const struct tp_family* family = layout->family;
  const size_t padded_n = tp_align(n, family->vector_columns);
  memset(sums, 0, padded_n * sizeof(int32_t));
  for (size_t i = 0; i < k; i += TP_MAX_QUANTIZED_K) {
    const size_t count = tp_min(k - i, TP_MAX_QUANTIZED_K);
    const size_t padded_k = tp_align(count, family->k_step);
    fill_with_ones(work, family->input_type, count, padded_k);
    for (size_t column = 0; column < padded_n;) {
      const struct tp_kernel* kernel = row_kernel(family, padded_n - column);
      char* totals = (char*)sums + column * sizeof(int32_t);
      struct tp_strip strip = {
          .k = padded_k,
          .a = {.data = work},
          .b = tp_view_packed(layout, packed, i, column),
          .start = {.data = totals},
          .c = {.data = totals,
                .columns = tp_min(kernel->columns, n - column),
                .type = family->sum_type},
      };
      strip.prefetch.address = (uintptr_t)strip.b.values.data;
      kernel->run(&strip, 0, 1);
      column += kernel->columns;
    }
  }
}
