// Any float input and weights, as f32, for less than a vector of columns.
#include "src/kernel/plain_weights.h"
#include "src/kernel/thin_input.h"

#define FAMILY f32_thin
#define NAME f32_thin
#define INPUT_TYPE TP_F32
#define WEIGHT_TYPE TP_F32
#define SUM_TYPE TP_F32
#define ACCUMULATOR vf32
#define OUTPUT_TYPES (TP_TYPE_BIT(TP_F32) | TP_TYPE_BIT(TP_F16))
#define UNIT_BYTES SIMD_BYTES
#define LOOP_K SIMD_LANES

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t part) {
  (void)part;
  return (vu32)v_fma((vf32)weights, (vf32)input, (vf32)sums);
}

#include "src/kernel/family.h"
