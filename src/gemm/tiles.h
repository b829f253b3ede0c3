// Covers the rows of a strip with the tiles that the cost model finds cheapest.
#pragma once

#include "src/gemm/costs.h"

// The tiles are `width` columns wide.
TP_INLINE void tp_multiply_strip(const struct tp_family* family, size_t width,
                                 struct tp_strip* strip, size_t rows) {
  const struct tp_schedule* schedule = tp_schedule_for(family, width);
  for (size_t row = 0, end = 0; row < rows; row = end) {
    const bool has_many = rows - row > TP_SCHEDULED_ROWS;
    const size_t index = TP_READ(schedule->first[has_many ? 0 : rows - row]);
    const struct tp_kernel* kernel = &family->kernels[index];
    end += (has_many ? tp_main_tiles(rows, kernel->rows) : 1) * kernel->rows;
    // One call takes all its tiles that follow each other, so that they can share unpacked weights.
    while (end < rows && TP_READ(schedule->first[rows - end]) == index) {
      end += kernel->rows;
    }
    end = family->scaling == tp_quantized_blocks ? rows : end;  // These cut their own tiles.
    kernel->run(strip, row, end);
  }
}
