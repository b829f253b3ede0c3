// Takes a tile of sums through a list of steps.
#pragma once

#include "src/epilogue/epilogue.h"

enum { TP_MAX_STEP_ROW_BYTES = TP_MAX_BAND_BYTES / 2 };

// The steps are checked, and may end with a store. The tile lies at (row, column) of their
// operands, and its rows take at most TP_MAX_STEP_ROW_BYTES.
// flags: XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC.
void tp_apply_steps(const struct tp_tile* tile, const struct tp_step* steps, size_t count,
                    size_t row, size_t column, uint32_t flags);

// Multiplies a tile by another of its size, element by element.
void tp_multiply_tiles(const struct tp_tile* tile, const struct tp_tile* factors);
