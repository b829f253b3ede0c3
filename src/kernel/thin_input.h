// What thin families share: a step takes a whole vector of each row and of each column.
#pragma once

#include "src/kernel/kernel.h"
#include "src/simd/simd.h"

#define IS_THIN 1
#define VECTOR_COLUMNS 1
#define PANEL_VECTORS 4
#define PREFETCHES 0
#define PART_K LOOP_K

#if SIMD_REGISTERS == 32
#define TILES(X) X(1, SIMD_LANES) X(2, SIMD_LANES) X(4, SIMD_LANES)
#else
#define TILES(X) X(1, SIMD_LANES) X(2, SIMD_LANES)
#endif

TP_INLINE vu32 load_input(const char* a, size_t part) {
  (void)part;
  return v_load(a);
}
