// Exact integer dot products: each 32-bit lane gains the sum of DOT_K products.
//
//   v_dot_weights(p)         DOT_K int8 weights for each lane
//   v_dot_nibbles(p, high)   the same from the low or high nibbles, times 16
//   v_dot_i8(sums, w, a)     `a` repeats 32 bits of DOT_INPUT_TYPE
//   v_dot_i16(sums, w, a)    pairs of int16 (x86 only)
//   v_dot_i16_spending(...)  the same, where `a` is not needed again and so lends its register
#pragma once

#include "src/simd/integer.h"

#if SIMD_HAS_VNNI

// Assemblers pick AVX-512's encoding unless they are told otherwise.
#if SIMD_LANES == 16
#define VNNI_ENCODING ""
#else
#define VNNI_ENCODING "%{vex%} "
#endif

#define DOT_K 4
#define DOT_INPUT_TYPE TP_U8

TP_INLINE vu32 v_dot_weights(const char* p) { return v_load(p); }

TP_INLINE vu32 v_dot_nibbles(const char* p, bool high) {
  // Pinned, or gcc makes the mask anew in every iteration.
  return (high ? v_load(p) : v_load(p) << 4) & v_pinned(v_splat_u32(0xF0F0F0F0U));
}

// The intrinsics make gcc copy the sums between registers.
TP_INLINE vu32 v_dot_i8(vu32 sums, vu32 w, vu32 a) {
  __asm__(VNNI_ENCODING "vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(w));
  return sums;
}

TP_INLINE vu32 v_dot_i16(vu32 sums, vu32 w, vu32 a) {
  __asm__(VNNI_ENCODING "vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(w));
  return sums;
}

TP_INLINE vu32 v_dot_i16_spending(vu32 sums, vu32 w, vu32 a) { return v_dot_i16(sums, w, a); }

#else

// vpmaddubsw saturates on full-range int8, so both operands are widened to 16 bits.
#define DOT_K 2
#define DOT_INPUT_TYPE TP_I16

TP_INLINE vu32 v_dot_weights(const char* p) {
#if SIMD_LANES == 8  // As in v_load_widened().
  return (vu32)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void*)p));
#else
  return v_widen_i8_to_i16(v_load_bytes(p, SIMD_BYTES / 2));
#endif
}

TP_INLINE vu32 v_dot_nibbles(const char* p, bool high) {
  const vu32 words = v_dot_weights(p);
  return high ? words & 0xFFF0FFF0U : (vu32)((vi16)((vu16)words << 12) >> 8);
}

#ifdef X86_VECTORS
TP_INLINE vu32 v_dot_i16(vu32 sums, vu32 w, vu32 a) {
  vu32 products;
  __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(a), "v"(w));
  return sums;
}

TP_INLINE vu32 v_dot_i16_spending(vu32 sums, vu32 w, vu32 a) {
  __asm__("vpmaddwd %2, %1, %1; vpaddd %1, %0, %0" : "+v"(sums), "+v"(a) : "v"(w));
  return sums;
}
#endif

TP_INLINE vu32 v_dot_i8(vu32 sums, vu32 w, vu32 a) {
#ifdef __AVX2__
  return v_dot_i16(sums, w, a);
#elif defined(__SSE2__)
  return v_pinned(sums + (vu32)__builtin_ia32_pmaddwd128((vi16)w, (vi16)a));
#else
  const vu32 products = (vu32)((vi16)w * (vi16)a);
  return v_pinned(sums + (vu32)((vi32)(products << 16) >> 16) + (vu32)((vi32)products >> 16));
#endif
}

#endif
