// The input hook of families whose every part takes 32 bits of a row.
#pragma once

#include "src/simd/simd.h"

TP_INLINE vu32 load_input(const char* a, size_t part) {
  return v_load_splat(a + part * sizeof(uint32_t));
}
