// Copies between matrices of any strides, converting as struct tp_converter does.
#pragma once

#include "src/base/matrix.h"

// Fills contiguous rows, `stride` bytes apart. `from` may be a constant.
void tp_gather(void* to, size_t stride, tp_element type, const struct tp_matrix* from, size_t rows,
               size_t columns);

// The reverse of tp_gather.
void tp_scatter(const struct tp_matrix* to, const void* from, size_t stride, tp_element type,
                size_t rows, size_t columns);
