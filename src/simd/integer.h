// Integer maxima and saturating packs, which C's operators cannot express.
#pragma once

#include "src/simd/simd.h"

#if SIMD_LANES == 16
#define X86_VECTORS(operation, a, b) (vu32) _mm512_##operation((__m512i)(a), (__m512i)(b))
#elif defined(__AVX2__)
#define X86_VECTORS(operation, a, b) (vu32) _mm256_##operation((__m256i)(a), (__m256i)(b))
#endif

// The larger of each pair of 16- or 32-bit elements.
TP_INLINE vu32 v_max_integer(size_t bits, bool is_signed, vu32 a, vu32 b) {
#ifdef X86_VECTORS
  if (bits == 16) {
    return is_signed ? X86_VECTORS(max_epi16, a, b) : X86_VECTORS(max_epu16, a, b);
  }
  return is_signed ? X86_VECTORS(max_epi32, a, b) : X86_VECTORS(max_epu32, a, b);
#elif defined(TP_SIMD_NEON)
  if (bits == 16) {
    return is_signed ? (vu32)vmaxq_s16((int16x8_t)a, (int16x8_t)b)
                     : (vu32)vmaxq_u16((uint16x8_t)a, (uint16x8_t)b);
  }
  return is_signed ? (vu32)vmaxq_s32((int32x4_t)a, (int32x4_t)b) : (vu32)vmaxq_u32(a, b);
#else
  if (bits == 16) {
    return v_select_bits(is_signed ? (vi32)((vi16)a > (vi16)b) : (vi32)((vu16)a > (vu16)b), a, b);
  }
  return v_select_bits(is_signed ? (vi32)a > (vi32)b : a > b, a, b);
#endif
}

TP_INLINE vu32 v_clamp_i32(vu32 v, int32_t lowest, int32_t highest) {
  return ~v_max_integer(32, true, ~v_max_integer(32, true, v, v_splat_u32(lowest)),
                        ~v_splat_u32(highest));
}

// x86 packs within each group of four lanes; these put the pieces back in order.
#define LANE_OF_PACKED_I16(lane, x) \
  ((lane) % (LANES / 2) / 2 * 4 + (lane) / (LANES / 2) * 2 + (lane) % 2)
#define LANE_OF_PACKED_I8(lane, x) ((lane) % (LANES / 4) * 4 + (lane) / (LANES / 4))

// Stores vectors of i32 as one vector of TP_I8 (four) or TP_I16 (two), saturating.
TP_INLINE void v_store_packed(tp_element type, char* p, const vu32* v) {
#ifdef X86_VECTORS
  const vu32 words = X86_VECTORS(packs_epi32, v[0], v[1]);
  if (type == TP_I16) {
    v_store(p, __builtin_shufflevector(words, words, EACH_LANE(LANE_OF_PACKED_I16, 0)));
  } else {
    const vu32 bytes = X86_VECTORS(packs_epi16, words, X86_VECTORS(packs_epi32, v[2], v[3]));
    v_store(p, __builtin_shufflevector(bytes, bytes, EACH_LANE(LANE_OF_PACKED_I8, 0)));
  }
#elif defined(TP_SIMD_NEON)
  const int16x8_t words = vqmovn_high_s32(vqmovn_s32((int32x4_t)v[0]), (int32x4_t)v[1]);
  if (type == TP_I16) {
    v_store(p, (vu32)words);
  } else {
    const int16x8_t more = vqmovn_high_s32(vqmovn_s32((int32x4_t)v[2]), (int32x4_t)v[3]);
    v_store(p, (vu32)vqmovn_high_s16(vqmovn_s16(words), more));
  }
#else
  const int32_t highest = type == TP_I16 ? INT16_MAX : INT8_MAX;
  TP_UNROLL
  for (size_t i = 0; i < 4 / tp_type_bytes(type); i++) {
    v_store_as(type, p + i * LANES * tp_type_bytes(type), v_clamp_i32(v[i], ~highest, highest),
               LANES);
  }
#endif
}
