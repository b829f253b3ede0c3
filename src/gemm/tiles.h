// Covers the rows of a strip with the tiles that the cost model finds cheapest.
#pragma once

#include "src/gemm/costs.h"

// The tiles are `width` columns wide.
TP_INLINE void tp_multiply_strip(const struct tp_family* family, size_t width,
                                 struct tp_strip* strip, size_t rows) {
  const struct tp_schedule* schedule = tp_schedule_for(family, width);
  size_t row = 0;
  if (rows > TP_SCHEDULED_ROWS) {
    const struct tp_kernel* kernel = &family->kernels[TP_READ(schedule->first[0])];
    row = tp_main_tiles(rows, kernel->rows) * kernel->rows;
    kernel->run(strip, 0, row);
  }
  while (row < rows) {
    const struct tp_kernel* kernel = &family->kernels[TP_READ(schedule->first[rows - row])];
    kernel->run(strip, row, row + kernel->rows);
    row += kernel->rows;
  }
}
