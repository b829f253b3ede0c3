// bf16 input and weights, multiplied a pair at a time.
#include "src/kernel/plain_weights.h"
#include "src/kernel/word_input.h"

#define FAMILY bf16
#define NAME bf16
#define INPUT_TYPE TP_BF16
#define WEIGHT_TYPE TP_BF16
#define SUM_TYPE TP_F32
#define OUTPUT_TYPES TP_TYPE_BIT(TP_F32)
#define UNIT_BYTES 4
#define PART_K 2
#define LOOP_K 2

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t part) {
  (void)part;
  // The intrinsic makes gcc copy the sums between registers.
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(input));
  return sums;
}

#include "src/kernel/family.h"
