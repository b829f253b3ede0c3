#include "src/gemm/multiply.h"

#include "src/gemm/tiles.h"
#include "src/kernel/views.h"

void tp_multiply(const struct tp_family* family, struct tp_strip product, size_t rows) {
  // One call takes all whole panels. Then narrower and narrower tiles take what is left.
  size_t width = family->panel_columns;
  for (size_t left = product.c.columns; left != 0;) {
    width = tp_first_width(family, width, left);
    const size_t columns = left >= width ? left & -width : left;
    product.c.columns = columns;
    tp_multiply_strip(family, width, &product, rows);
    left -= columns;
    if (left != 0) {
      tp_skip_columns(family, &product, columns);
    }
  }
}
