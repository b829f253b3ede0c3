// The input hook of families whose every part takes 32 bits of a row.
#pragma once

#include "src/simd/simd.h"

#ifdef TP_SIMD_NEON
#define HOLDS_INPUT 1
#else
TP_INLINE vu32 load_input(const char* a, size_t part) {
  return v_load_splat(a + part * sizeof(uint32_t));
}
#endif
