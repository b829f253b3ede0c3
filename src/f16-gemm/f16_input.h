// The hooks of NEON's families that read f16 input as it is. The ld64 kernels load four values of
// each row at a time, and the ld32 kernels two.
#pragma once

#include "src/kernel/kernel.h"
#include "src/simd/simd.h"

#define NAME f16
#define NAME_SUFFIX _ld64
#define INPUT_TYPE TP_F16
#define WEIGHT_TYPE TP_F16
#define SUM_TYPE TP_F32
#define OUTPUT_TYPES (TP_TYPE_BIT(TP_F32) | TP_TYPE_BIT(TP_F16))
#define UNIT_BYTES 2
#define PART_K 1
#define LOOP_K 4
#define K_STEP 1
#define HOLDS_INPUT 1

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_strip* strip) {
  (void)part, (void)strip;
  return v_load_bytes(w, (size_t)VECTOR_COLUMNS * UNIT_BYTES);
}
