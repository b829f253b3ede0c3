// i32 input and weights, with sums that wrap.
#include "src/kernel/plain_weights.h"
#include "src/kernel/word_input.h"

#define FAMILY i32
#define NAME i32
#define INPUT_TYPE TP_I32
#define WEIGHT_TYPE TP_I32
#define SUM_TYPE TP_I32
#define OUTPUT_TYPES TP_TYPE_BIT(TP_I32)
#define UNIT_BYTES 4
#define PART_K 1
#define K_STEP 1

#ifdef TP_SIMD_NEON

#define LOOP_K 4

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t part) {
  MULTIPLY_ADD_LANE("mla %0.4s, %1.4s, %2.s", sums, weights, "w", input, part)
  return sums;
}

#else

#define LOOP_K 1

// The multiply is the slow part, and takes a register of its own.
#define SHORT_TILES

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t part) {
  (void)part;
  return v_pinned(sums + weights * input);
}

#endif

#include "src/kernel/family.h"
