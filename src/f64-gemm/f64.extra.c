// f64 input and weights.
#include "src/kernel/plain_weights.h"

#define FAMILY f64
#define NAME f64
#define INPUT_TYPE TP_F64
#define WEIGHT_TYPE TP_F64
#define SUM_TYPE TP_F64
#define OUTPUT_TYPES TP_TYPE_BIT(TP_F64)
#define UNIT_BYTES 8
#define PART_K 1
#define K_STEP 1
#define VECTOR_COLUMNS (SIMD_LANES / 2)

#ifdef TP_SIMD_NEON

#define HOLDS_INPUT 1
#define LOOP_K 2

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t part) {
  if (part == 0) {
    MULTIPLY_ADD("fmla %0.2d, %1.2d, %2.d[0]", sums, weights, "w", input);
  } else {
    MULTIPLY_ADD("fmla %0.2d, %1.2d, %2.d[1]", sums, weights, "w", input);
  }
  return sums;
}

#else

#define ACCUMULATOR vf64
#define LOOP_K 1

TP_INLINE vu32 load_input(const char* a, size_t part) {
  double value;
  memcpy(&value, a + part * sizeof(value), sizeof(value));
  return (vu32)v_splat_f64(value);
}

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t part) {
  (void)part;
  return (vu32)v_fma_f64((vf64)weights, (vf64)input, (vf64)sums);
}

#endif

#include "src/kernel/family.h"
