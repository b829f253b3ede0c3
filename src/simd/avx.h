// AVX, with F16C, FMA and AVX2 where the flags allow. Include simd.h instead.
#pragma once

#include <immintrin.h>

#include "src/simd/partial.h"

#define SIMD_REGISTERS 16
#define SIMD_HAS_MASKS 0

TP_INLINE __m128i low_128(vu32 v) { return _mm256_castsi256_si128((__m256i)v); }
TP_INLINE __m128i high_128(vu32 v) { return _mm256_extractf128_si256((__m256i)v, 1); }
TP_INLINE vu32 from_128(__m128i v) { return (vu32)_mm256_zextsi128_si256(v); }

TP_INLINE vu32 v_load_bytes(const void* p, size_t n) {
  if (__builtin_constant_p(n) && n == 16) {
    return from_128(_mm_loadu_si128(p));
  }
  if (__builtin_constant_p(n) && n == 8) {
    return from_128(_mm_loadl_epi64(p));
  }
  return n == 32 ? (vu32)_mm256_loadu_si256(p) : load_partial(p, n);
}

TP_INLINE void v_store_bytes(void* p, vu32 v, size_t n) {
  if (__builtin_constant_p(n) && n == 16) {
    _mm_storeu_si128(p, low_128(v));
  } else if (__builtin_constant_p(n) && n == 8) {
    _mm_storel_epi64(p, low_128(v));
  } else if (n == 32) {
    _mm256_storeu_si256(p, (__m256i)v);
  } else {
    store_partial(p, v, n);
  }
}

#ifdef __AVX2__
TP_INLINE vu32 v_widen_u8(vu32 bytes) { return (vu32)_mm256_cvtepu8_epi32(low_128(bytes)); }
TP_INLINE vi32 v_widen_i8(vu32 bytes) { return (vi32)_mm256_cvtepi8_epi32(low_128(bytes)); }
TP_INLINE vu32 v_widen_u16(vu32 bytes) { return (vu32)_mm256_cvtepu16_epi32(low_128(bytes)); }
TP_INLINE vu32 v_widen_i8_to_i16(vu32 bytes) { return (vu32)_mm256_cvtepi8_epi16(low_128(bytes)); }

// v_load_as() for a whole vector of 8 or 16 bits. On Zen 3, widening from a register takes time
// from the multipliers, and widening from memory does not. gcc loads first unless it is told this
// plainly.
TP_INLINE vu32 v_load_widened(tp_element type, const void* p) {
  switch (type) {
    case TP_F16:
      return (vu32)_mm256_cvtph_ps(_mm_loadu_si128(p));
    case TP_BF16:
      return (vu32)_mm256_cvtepu16_epi32(_mm_loadu_si128(p)) << 16;
    case TP_I8:
      return (vu32)_mm256_cvtepi8_epi32(_mm_loadl_epi64(p));
    default:
      return (vu32)_mm256_cvtepu8_epi32(_mm_loadl_epi64(p));
  }
}
#else
TP_INLINE vu32 v_widen_i8_to_i16(vu32 bytes) {
  const __m128i low = low_128(bytes);
  return (vu32)_mm256_set_m128i(_mm_cvtepi8_epi16(_mm_srli_si128(low, 8)), _mm_cvtepi8_epi16(low));
}

TP_INLINE vu32 v_widen_u8(vu32 bytes) {
  const __m128i low = low_128(bytes);
  return (vu32)_mm256_set_m128i(_mm_cvtepu8_epi32(_mm_srli_si128(low, 4)), _mm_cvtepu8_epi32(low));
}

TP_INLINE vi32 v_widen_i8(vu32 bytes) { return (vi32)(v_widen_u8(bytes) << 24) >> 24; }

TP_INLINE vu32 v_widen_u16(vu32 bytes) {
  const __m128i low = low_128(bytes);
  return (vu32)_mm256_set_m128i(_mm_cvtepu16_epi32(_mm_srli_si128(low, 8)),
                                _mm_cvtepu16_epi32(low));
}
#endif

TP_INLINE vu32 v_narrow_u16(vu32 v) {
  v &= 0xFFFFU;
  return from_128(_mm_packus_epi32(low_128(v), high_128(v)));
}

TP_INLINE vu32 v_narrow_u8(vu32 v) {
  v &= 0xFFU;
  const __m128i words = _mm_packus_epi32(low_128(v), high_128(v));
  return from_128(_mm_packus_epi16(words, words));
}

#ifdef __F16C__
#define SIMD_HAS_F16 1
TP_INLINE vf32 v_widen_f16(vu32 bytes) { return _mm256_cvtph_ps(low_128(bytes)); }
TP_INLINE vu32 v_narrow_f16(vf32 v) {
  return from_128(_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}
#endif

#ifdef __FMA__
TP_INLINE vf32 v_fma(vf32 a, vf32 b, vf32 c) { return _mm256_fmadd_ps(a, b, c); }
TP_INLINE vf64 v_fma_f64(vf64 a, vf64 b, vf64 c) { return _mm256_fmadd_pd(a, b, c); }
#else
TP_INLINE vf32 v_fma(vf32 a, vf32 b, vf32 c) { return a * b + c; }
TP_INLINE vf64 v_fma_f64(vf64 a, vf64 b, vf64 c) { return a * b + c; }
#endif

TP_INLINE vf32 v_min(vf32 a, vf32 b) { return _mm256_min_ps(a, b); }
TP_INLINE vf32 v_max(vf32 a, vf32 b) { return _mm256_max_ps(a, b); }
TP_INLINE vi32 v_round(vf32 v) { return (vi32)_mm256_cvtps_epi32(v); }

#ifndef __F16C__
#include "src/simd/soft_f16.h"
#endif
