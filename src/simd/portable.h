// Any processor: the compiler maps these vectors to what it has. Include simd.h instead.
#pragma once

#include "src/simd/partial.h"

#define SIMD_REGISTERS 16
#define SIMD_HAS_MASKS 0

typedef uint8_t vu8 __attribute__((vector_size(SIMD_BYTES)));

typedef uint64_t vu64 __attribute__((vector_size(SIMD_BYTES)));

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "packed layouts are little-endian");

TP_INLINE vu32 v_load_bytes(const void* p, size_t n) {
  if (__builtin_constant_p(n) && n <= 8) {
    uint64_t low = 0;
    memcpy(&low, p, n);
    return (vu32)(vu64){low, 0};
  }
  if (n != SIMD_BYTES) {
    return load_partial(p, n);
  }
  vu32 v;
  memcpy(&v, p, SIMD_BYTES);
  return v;
}

TP_INLINE void v_store_bytes(void* p, vu32 v, size_t n) {
  // gcc makes memcpy a store of a 128-bit integer, and may then keep `v` in memory all along.
  typedef vu32 unaligned __attribute__((aligned(1), may_alias));
  if (n == SIMD_BYTES) {
    *(unaligned*)p = v;
  } else if (__builtin_constant_p(n)) {
    memcpy(p, &v, n);
  } else {
    store_partial(p, v, n);
  }
}

TP_INLINE vu32 v_widen_u16(vu32 bytes) {
  return (vu32)__builtin_shufflevector((vu16)bytes, (vu16){0}, 0, 8, 1, 9, 2, 10, 3, 11);
}

TP_INLINE vu32 v_widen_u8(vu32 bytes) {
  return v_widen_u16((vu32)__builtin_shufflevector((vu8)bytes, (vu8){0}, 0, 16, 1, 17, 2, 18, 3, 19,
                                                   4, 20, 5, 21, 6, 22, 7, 23));
}

TP_INLINE vi32 v_widen_i8(vu32 bytes) { return (vi32)(v_widen_u8(bytes) << 24) >> 24; }

TP_INLINE vu32 v_widen_i8_to_i16(vu32 bytes) {
  return (vu32)((vi16)__builtin_shufflevector((vu8)bytes, (vu8)bytes, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4,
                                              5, 5, 6, 6, 7, 7) >>
                8);
}

TP_INLINE vu32 v_narrow_u16(vu32 v) {
  return (vu32)__builtin_shufflevector((vu16)v, (vu16)v, 0, 2, 4, 6, 8, 10, 12, 14);
}

TP_INLINE vu32 v_narrow_u8(vu32 v) {
  const vu8 words = (vu8)v_narrow_u16(v);
  return (vu32)__builtin_shufflevector(words, words, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24,
                                       26, 28, 30);
}

TP_INLINE vf32 v_fma(vf32 a, vf32 b, vf32 c) { return a * b + c; }
TP_INLINE vf64 v_fma_f64(vf64 a, vf64 b, vf64 c) { return a * b + c; }
TP_INLINE vf32 v_min(vf32 a, vf32 b) { return v_select(a < b, a, b); }
TP_INLINE vf32 v_max(vf32 a, vf32 b) { return v_select(a > b, a, b); }

// The last place of 1.5 * 2^23 is worth 1, so the addition does the rounding.
TP_INLINE vi32 v_round(vf32 v) { return (vi32)((vu32)(v + 0x1.8p23F) - 0x4B400000U); }

#include "src/simd/soft_f16.h"
