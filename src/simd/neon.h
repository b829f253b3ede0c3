// AArch64's NEON. Include simd.h instead.
#pragma once

#include <arm_neon.h>

#include "src/simd/partial.h"

#define SIMD_REGISTERS 32
#define SIMD_HAS_MASKS 0
#define SIMD_HAS_F16 1

TP_INLINE vu32 v_load_bytes(const void* p, size_t n) {
  vu32 v;
  if (__builtin_constant_p(n) && n == 2) {
    uint16_t pair;
    memcpy(&pair, p, sizeof(pair));
    v = (vu32){pair, 0, 0, 0};
  } else if (__builtin_constant_p(n) && n == 4) {
    // The load clears the rest of the register, which compilers do not know.
    __asm__("ldr %s0, %1" : "=w"(v) : "m"(*(const char(*)[4])p));
  } else if (__builtin_constant_p(n) && n == 8) {
    v = (vu32)vcombine_u8(vld1_u8(p), vcreate_u8(0));
  } else if (n == SIMD_BYTES) {
    memcpy(&v, p, SIMD_BYTES);
  } else {
    v = load_partial(p, n);
  }
  return v;
}

// The same for a constant n, where the rest of the vector may hold anything.
TP_INLINE vu32 v_load_low(const void* p, size_t n) {
  if (n != 8) {
    return v_load_bytes(p, n);
  }
  const uint32x2_t low = (uint32x2_t)vld1_u8(p);
  return __builtin_shufflevector(low, low, 0, 1, -1, -1);
}

TP_INLINE void v_store_bytes(void* p, vu32 v, size_t n) {
  if (__builtin_constant_p(n) && n == 4) {
    memcpy(p, &(uint32_t){v[0]}, 4);
  } else if (__builtin_constant_p(n) && n == 8) {
    vst1_u8(p, vget_low_u8((uint8x16_t)v));
  } else if (n == SIMD_BYTES) {
    memcpy(p, &v, SIMD_BYTES);
  } else {
    store_partial(p, v, n);
  }
}

// Byte i of the result is byte indices[i] of `v`, or zero for an index of 0xFF.
TP_INLINE vu32 v_shuffle_bytes(vu32 v, vu32 indices) {
  return (vu32)vqtbl1q_u8((uint8x16_t)v, (uint8x16_t)indices);
}

TP_INLINE vu32 v_widen_u8(vu32 bytes) {
  return v_shuffle_bytes(bytes, (vu32){0xFFFFFF00U, 0xFFFFFF01U, 0xFFFFFF02U, 0xFFFFFF03U});
}

TP_INLINE vu32 v_widen_u16(vu32 bytes) { return (vu32)vmovl_u16(vget_low_u16((uint16x8_t)bytes)); }

TP_INLINE vu32 v_widen_i8_to_i16(vu32 bytes) {
  return (vu32)vmovl_s8(vget_low_s8((int8x16_t)bytes));
}

TP_INLINE vi32 v_widen_i8(vu32 bytes) {
  return (vi32)vmovl_s16(vget_low_s16((int16x8_t)v_widen_i8_to_i16(bytes)));
}

TP_INLINE vf32 v_widen_f16(vu32 bytes) {
  return (vf32)vcvt_f32_f16(vget_low_f16((float16x8_t)bytes));
}

TP_INLINE vu32 v_narrow_u8(vu32 v) {
  return v_shuffle_bytes(v, (vu32){0x0C080400U, ~0U, ~0U, ~0U});
}

TP_INLINE vu32 v_narrow_u16(vu32 v) { return (vu32)vuzp1q_u16((uint16x8_t)v, (uint16x8_t)v); }

TP_INLINE vu32 v_narrow_f16(vf32 v) {
  return (vu32)vcombine_f16(vcvt_f16_f32((float32x4_t)v), vcreate_f16(0));
}

TP_INLINE vf32 v_fma(vf32 a, vf32 b, vf32 c) { return vfmaq_f32(c, a, b); }
TP_INLINE vf64 v_fma_f64(vf64 a, vf64 b, vf64 c) { return vfmaq_f64(c, a, b); }
TP_INLINE vf32 v_min(vf32 a, vf32 b) { return vminq_f32(a, b); }
TP_INLINE vf32 v_max(vf32 a, vf32 b) { return vmaxq_f32(a, b); }
TP_INLINE vi32 v_round(vf32 v) { return vcvtnq_s32_f32(v); }

// Multiply-adds are assembly: given intrinsics, compilers move all of an iteration's loads to its
// start, and then run out of registers. `instruction` names the sums %0, the weights %1 and the
// input %2. A lane of f16 must be in the first 16 registers, which `registers` says with "x".
#define MULTIPLY_ADD(instruction, sums, weights, registers, input) \
  __asm__ volatile(instruction : "+w"(sums) : "w"(weights), registers(input))

// The same by one of the input's first four lanes, which the instruction spells out.
#define MULTIPLY_ADD_LANE(instruction, sums, weights, registers, input, lane) \
  switch (lane) {                                                             \
    case 0:                                                                   \
      MULTIPLY_ADD(instruction "[0]", sums, weights, registers, input);       \
      break;                                                                  \
    case 1:                                                                   \
      MULTIPLY_ADD(instruction "[1]", sums, weights, registers, input);       \
      break;                                                                  \
    case 2:                                                                   \
      MULTIPLY_ADD(instruction "[2]", sums, weights, registers, input);       \
      break;                                                                  \
    default:                                                                  \
      MULTIPLY_ADD(instruction "[3]", sums, weights, registers, input);       \
  }
