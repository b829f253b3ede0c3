// TP_FLAG_FAST_F16 on x86: both operands are int16, scaled per block so that no sum can overflow.
#include "src/kernel/plain_weights.h"
#include "src/kernel/word_input.h"
#include "src/packing/quantizer.h"
#include "src/simd/dot.h"

#define FAMILY f16_fast
#define NAME f16_i16
#define INPUT_TYPE TP_I16
#define WEIGHT_TYPE TP_I16
#define SUM_TYPE TP_F32
#define OUTPUT_TYPES (TP_TYPE_BIT(TP_F32) | TP_TYPE_BIT(TP_F16))
#define UNIT_BYTES 4
#define PART_K 2
#define LOOP_K 2
#define SCALING tp_weight_and_input_scales
#define BLOCK_K TP_I16_BLOCK

#if DOT_K == 2 && SIMD_LANES == 16
#define SHORT_TILES
#endif

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t part) {
  (void)part;
  return v_dot_i16(sums, weights, input);
}

#include "src/kernel/family.h"
