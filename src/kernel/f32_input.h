// The hooks of every family that multiplies f32 input by weights widened to f32.
// Such families give the same bits for the same values, which lossless narrowing relies on.
#pragma once

#include "src/kernel/kernel.h"
#include "src/kernel/word_input.h"

#define INPUT_TYPE TP_F32
#define SUM_TYPE TP_F32
#define PART_K 1

#ifndef OUTPUT_TYPES
#define OUTPUT_TYPES TP_TYPE_BIT(TP_F32)
#endif

#ifndef K_STEP
#define K_STEP 1
#endif

#ifdef TP_SIMD_NEON
#define LOOP_K 4
TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t part) {
  MULTIPLY_ADD_LANE("fmla %0.4s, %1.4s, %2.s", sums, weights, "w", input, part)
  return sums;
}
#else
#define ACCUMULATOR vf32
// Narrow vectors leave little time for the loop's own instructions, so they take two steps.
// So does a unit of two weights.
#define HAS_TIME (SIMD_LANES == 16 || (!SIMD_HAS_F16 && WEIGHT_TYPE == TP_F16))
#define LOOP_K (HAS_TIME && WEIGHT_TYPE != TP_BF16 && WEIGHT_TYPE != TP_U4 ? 1 : 2)
TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t part) {
  (void)part;
#if defined(__x86_64__) && defined(__FMA__)
  // Given the choice of forms, gcc copies the sums between registers.
  vf32 result = (vf32)sums;
  __asm__("vfmadd231ps %2, %1, %0" : "+v"(result) : "v"(weights), "v"(input));
  return (vu32)result;
#else
  return (vu32)v_fma((vf32)weights, (vf32)input, (vf32)sums);
#endif
}
#endif
