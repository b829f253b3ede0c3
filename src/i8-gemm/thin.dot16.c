// int8 input and weights, for less than a vector of columns.
#include "src/kernel/thin_input.h"
#include "src/simd/dot.h"

#define FAMILY i8_thin
#define NAME i8_thin
#define INPUT_TYPE DOT_INPUT_TYPE
#define WEIGHT_TYPE TP_I8
#define SUM_TYPE TP_I32
#define OUTPUT_TYPES (TP_INTEGER_TYPES | TP_TYPE_BIT(TP_F32) | TP_TYPE_BIT(TP_F16))
#define UNIT_BYTES LOOP_K
#define LOOP_K (DOT_K * SIMD_LANES)

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_strip* strip) {
  (void)part, (void)strip;
  return v_dot_weights(w);
}

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t part) {
  (void)part;
  return v_dot_i8(sums, weights, input);
}

#include "src/kernel/family.h"
