// AVX-512 F, BW, DQ and VL. Include simd.h instead.
#pragma once

#include <immintrin.h>

#define SIMD_REGISTERS 32
#define SIMD_HAS_MASKS 1
#define SIMD_HAS_F16 1

TP_INLINE __mmask64 first_bytes(size_t n) { return _bzhi_u64(UINT64_MAX, n); }
TP_INLINE __m128i low_128(vu32 v) { return _mm512_castsi512_si128((__m512i)v); }
TP_INLINE __m256i low_256(vu32 v) { return _mm512_castsi512_si256((__m512i)v); }

TP_INLINE vu32 v_load_bytes(const void* p, size_t n) {
  if (__builtin_constant_p(n) && n == 64) {
    return (vu32)_mm512_loadu_si512(p);
  }
  if (__builtin_constant_p(n) && n == 32) {
    return (vu32)_mm512_zextsi256_si512(_mm256_loadu_si256(p));
  }
  if (__builtin_constant_p(n) && n == 16) {
    return (vu32)_mm512_zextsi128_si512(_mm_loadu_si128(p));
  }
  return (vu32)_mm512_maskz_loadu_epi8(first_bytes(n), p);
}

TP_INLINE void v_store_bytes(void* p, vu32 v, size_t n) {
  if (__builtin_constant_p(n) && n == 64) {
    _mm512_storeu_si512(p, (__m512i)v);
  } else if (__builtin_constant_p(n) && n == 32) {
    _mm256_storeu_si256(p, low_256(v));
  } else if (__builtin_constant_p(n) && n == 16) {
    _mm_storeu_si128(p, low_128(v));
  } else {
    _mm512_mask_storeu_epi8(p, first_bytes(n), (__m512i)v);
  }
}

TP_INLINE vu32 v_widen_u8(vu32 bytes) { return (vu32)_mm512_cvtepu8_epi32(low_128(bytes)); }
TP_INLINE vi32 v_widen_i8(vu32 bytes) { return (vi32)_mm512_cvtepi8_epi32(low_128(bytes)); }
TP_INLINE vu32 v_widen_u16(vu32 bytes) { return (vu32)_mm512_cvtepu16_epi32(low_256(bytes)); }
TP_INLINE vu32 v_widen_i8_to_i16(vu32 bytes) { return (vu32)_mm512_cvtepi8_epi16(low_256(bytes)); }
TP_INLINE vf32 v_widen_f16(vu32 bytes) { return _mm512_cvtph_ps(low_256(bytes)); }

TP_INLINE vu32 v_narrow_u8(vu32 v) {
  return (vu32)_mm512_castsi128_si512(_mm512_cvtepi32_epi8((__m512i)v));
}
TP_INLINE vu32 v_narrow_u16(vu32 v) {
  return (vu32)_mm512_castsi256_si512(_mm512_cvtepi32_epi16((__m512i)v));
}
TP_INLINE vu32 v_narrow_f16(vf32 v) {
  return (vu32)_mm512_castsi256_si512(_mm512_maskz_cvtps_ph(0xFFFF, v, _MM_FROUND_TO_NEAREST_INT));
}

TP_INLINE vf32 v_fma(vf32 a, vf32 b, vf32 c) { return _mm512_fmadd_ps(a, b, c); }
TP_INLINE vf64 v_fma_f64(vf64 a, vf64 b, vf64 c) { return _mm512_fmadd_pd(a, b, c); }
TP_INLINE vf32 v_min(vf32 a, vf32 b) { return _mm512_min_ps(a, b); }
TP_INLINE vf32 v_max(vf32 a, vf32 b) { return _mm512_max_ps(a, b); }
TP_INLINE vi32 v_round(vf32 v) { return (vi32)_mm512_cvtps_epi32(v); }
