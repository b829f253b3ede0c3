// The sum of each column of integer weights, which undoes the input's zero point.
#pragma once

#include "src/packing/layout.h"

// Multiplies a row of ones by the first `n` columns, so the sums are of the family's own
// type and scale. `sums` takes whole vectors, and `work` is TP_PACKING_BYTES.
void tp_column_sums(const struct tp_layout* layout, const struct tp_packed* packed, size_t k,
                    size_t n, void* sums, char* work);
