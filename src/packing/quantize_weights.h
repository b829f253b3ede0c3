// Quantizes float weights to the formats of enum tp_quantization.
#pragma once

#include "src/base/matrix.h"

// Each `block_size` values of a column share a scale. Refuses a value that is not finite, before
// writing.
enum xnn_status tp_quantize_columns(enum tp_quantization format, size_t k, size_t n,
                                    size_t block_size, const struct tp_matrix* b, void* values,
                                    void* scales);
