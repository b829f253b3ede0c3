// f16 input and weights, summed in f32 by FMLAL.
#define FAMILY f16
#define VECTOR_COLUMNS 4
#define LD32_TILES(X) X(1, 16) X(4, 16)

#include "src/f16-gemm/f16_input.h"

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t part) {
  MULTIPLY_ADD_LANE("fmlal %0.4s, %1.4h, %2.h", sums, weights, "x", input, part)
  return sums;
}

#include "src/kernel/family.h"
