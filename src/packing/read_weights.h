// Reads float weights back out of their panels.
#pragma once

#include "src/packing/layout.h"

// Gives the k weights of one column. The panels hold f16, bf16, f32 or scaled blocks of int16.
void tp_read_float_column(const struct tp_layout* layout, const char* packed, size_t column,
                          float* weights);
