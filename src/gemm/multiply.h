// A product that a task can call on operands that it has in cache. Nothing is checked, planned or
// allocated on the way, and the task is already in the kernels' floating-point mode.
#pragma once

#include "src/kernel/kernel.h"

// Computes any number of rows and of columns, which `product.c.columns` gives. A is in the family's
// input type. All panels of B have the same stride, as with tp_view_rows(), and B and the start can
// be read in whole vectors.
void tp_multiply(const struct tp_family* family, struct tp_strip product, size_t rows);
