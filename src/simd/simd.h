// One vector vocabulary for every instruction set, chosen by the compiler's flags.
//
// Vectors are the compiler's own, so C's operators work on them; a comparison gives
// lanes of all ones or all zeros. The header of each instruction set adds:
//
//   v_load_bytes(p, n), v_store_bytes(p, v, n)   the first n bytes; the rest load as zero
//   v_widen_{u8,i8,u16,f16}(bytes)               the first LANES elements, one per lane
//   v_widen_i8_to_i16(bytes)                     the first 2 * LANES elements
//   v_narrow_{u8,u16,f16}(v)                     the reverse; integers are truncated
//   v_fma(a, b, c), v_fma_f64(a, b, c)           a * b + c, fused where the set can
//   v_min(a, b), v_max(a, b)                     NaN if b is; NaN or b if a is
//   v_round(v)                                   to the nearest integer, for |v| < 2^22
//
// and the constants SIMD_REGISTERS, SIMD_HAS_MASKS (partial access is cheap) and
// SIMD_HAS_F16 (f16 converts in hardware). Sets without masks also have partial.h's v_copy_rows().
#pragma once

#include <string.h>

#include "src/base/common.h"
#include "src/base/matrix.h"

#if defined(__AVX512F__) && defined(__AVX512BW__)
#define SIMD_HEADER "src/simd/avx512.h"
#define SIMD_LANES 16
#elif defined(__AVX__)
#define SIMD_HEADER "src/simd/avx.h"
#define SIMD_LANES 8
#elif defined(__aarch64__) && defined(TP_SIMD_NEON)
#define SIMD_HEADER "src/simd/neon.h"
#define SIMD_LANES 4
#else
#define SIMD_HEADER "src/simd/portable.h"
#define SIMD_LANES 4
#endif

#if defined(__FMA__) || defined(TP_SIMD_NEON)
#define SIMD_HAS_FMA 1
#else
#define SIMD_HAS_FMA 0
#endif

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
#define SIMD_HAS_VNNI 1
#else
#define SIMD_HAS_VNNI 0
#endif

#define SIMD_BYTES (4 * SIMD_LANES)
enum { LANES = SIMD_LANES };

typedef float vf32 __attribute__((vector_size(SIMD_BYTES)));
typedef double vf64 __attribute__((vector_size(SIMD_BYTES)));
typedef int16_t vi16 __attribute__((vector_size(SIMD_BYTES)));
typedef uint16_t vu16 __attribute__((vector_size(SIMD_BYTES)));
typedef int32_t vi32 __attribute__((vector_size(SIMD_BYTES)));
typedef uint32_t vu32 __attribute__((vector_size(SIMD_BYTES)));

// F(0, x), F(1, x) and so on: the index list of a shuffle.
#if SIMD_BYTES == 16
#define EACH_LANE(F, x) F(0, x), F(1, x), F(2, x), F(3, x)
#elif SIMD_BYTES == 32
#define EACH_LANE(F, x) F(0, x), F(1, x), F(2, x), F(3, x), F(4, x), F(5, x), F(6, x), F(7, x)
#else
#define EACH_LANE(F, x)                                                                     \
  F(0, x), F(1, x), F(2, x), F(3, x), F(4, x), F(5, x), F(6, x), F(7, x), F(8, x), F(9, x), \
      F(10, x), F(11, x), F(12, x), F(13, x), F(14, x), F(15, x)
#endif
#define LANE_SAME(lane, x) (x)
#define LANE_PLUS(lane, x) ((lane) + (x))
#define LANE_MODULO(lane, x) ((lane) % (x))
#define LANE_ACROSS(lane, distance) (((lane) ^ (distance)) % LANES)
#define LANE_ZIPPED(lane, first) ((first) + (lane) / 2 + (lane) % 2 * LANES)

// Picks 32-bit lanes. Without AVX2, only floats can be shuffled a whole vector at a time.
#if SIMD_LANES == 8 && !defined(__AVX2__)
#define V_SHUFFLE(a, b, lanes) (vu32) __builtin_shufflevector((vf32)(a), (vf32)(b), lanes)
#else
#define V_SHUFFLE(a, b, lanes) __builtin_shufflevector((vu32)(a), (vu32)(b), lanes)
#endif

TP_INLINE vf32 v_splat(float x) { return (vf32){EACH_LANE(LANE_SAME, x)}; }
TP_INLINE vu32 v_splat_u32(uint32_t x) { return (vu32){EACH_LANE(LANE_SAME, x)}; }
TP_INLINE vf64 v_splat_f64(double x) { return x - (vf64){0}; }
TP_INLINE vi32 v_lane_indices(void) { return (vi32){EACH_LANE(LANE_PLUS, 0)}; }
TP_INLINE vf32 v_to_float(vi32 v) { return __builtin_convertvector(v, vf32); }
TP_INLINE vf32 v_abs(vf32 v) { return (vf32)((vu32)v & 0x7FFFFFFFU); }

TP_INLINE vu32 v_select_bits(vi32 mask, vu32 yes, vu32 no) {
  return (yes & (vu32)mask) | (no & ~(vu32)mask);
}

TP_INLINE vf32 v_select(vi32 mask, vf32 yes, vf32 no) {
  return (vf32)v_select_bits(mask, (vu32)yes, (vu32)no);
}

// a0 b0 a1 b1 and so on, from the low or the high halves.
TP_INLINE vu32 v_zip_low(vu32 a, vu32 b) { return V_SHUFFLE(a, b, EACH_LANE(LANE_ZIPPED, 0)); }
TP_INLINE vu32 v_zip_high(vu32 a, vu32 b) {
  return V_SHUFFLE(a, b, EACH_LANE(LANE_ZIPPED, LANES / 2));
}

#include SIMD_HEADER

TP_INLINE vu32 v_load(const void* p) {
  vu32 v;
  memcpy(&v, p, sizeof(v));
  return v;
}

TP_INLINE void v_store(void* p, vu32 v) { memcpy(p, &v, sizeof(v)); }

// Keeps the compiler from regrouping integer sums across this point, which costs it registers.
TP_INLINE vu32 v_pinned(vu32 v) {
#if defined(__x86_64__)
  __asm__("" : "+v"(v));
#elif defined(__aarch64__)
  __asm__("" : "+w"(v));
#endif
  return v;
}

// sums + a * b in f32, f64 or wrapping i32, for a kernel's loop. Given a choice of registers for
// the result, gcc copies the sums to and fro, so on x86 this spells out an instruction that adds in
// place.
#if defined(__x86_64__) && defined(__AVX__)
#define ADD_IN_PLACE(instruction, sums, v) \
  __asm__("v" instruction " %1, %0, %0" : "+v"(sums) : "v"(v))
#elif defined(__x86_64__)
#define ADD_IN_PLACE(instruction, sums, v) __asm__(instruction " %1, %0" : "+v"(sums) : "v"(v))
#else
#define ADD_IN_PLACE(instruction, sums, v) ((sums) = (vu32)((__typeof__(v))(sums) + (v)))
#endif

TP_INLINE vu32 v_add_product(tp_element type, vu32 sums, vu32 a, vu32 b) {
  if (type == TP_I32) {
    ADD_IN_PLACE("paddd", sums, a * b);
    return sums;
  }
#if defined(__x86_64__) && defined(__FMA__)
  if (type == TP_F32) {
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  } else {
    __asm__("vfmadd231pd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  }
#elif SIMD_HAS_FMA
  sums = type == TP_F32 ? (vu32)v_fma((vf32)a, (vf32)b, (vf32)sums)
                        : (vu32)v_fma_f64((vf64)a, (vf64)b, (vf64)sums);
#else
  if (type == TP_F32) {
    ADD_IN_PLACE("addps", sums, (vf32)a * (vf32)b);
  } else {
    ADD_IN_PLACE("addpd", sums, (vf64)a * (vf64)b);
  }
#endif
  return sums;
}

// The 32 bits at p, in every lane.
TP_INLINE vu32 v_load_splat(const void* p) {
  float bits;  // As a float, this is a pure load on x86.
  memcpy(&bits, p, sizeof(bits));
  return (vu32)v_splat(bits);
}

// The same for 64 bits, which no arithmetic may touch, since they need not be a number.
TP_INLINE vu32 v_load_splat_64(const void* p) {
  double bits;
  memcpy(&bits, p, sizeof(bits));
  const vf64 first = {bits};
  return V_SHUFFLE(first, first, EACH_LANE(LANE_MODULO, 2));
}

// The high halves are the nearest bf16, unless `v` is a NaN whose low half carries into them.
TP_INLINE vu32 v_round_to_bf16(vf32 v) { return (vu32)v + 0x7FFFU + (((vu32)v >> 16) & 1U); }

// NaN is found as a float, since AVX without AVX2 compares integers one lane at a time.
TP_INLINE vu32 v_narrow_bf16(vf32 v) {
  return v_narrow_u16(v_select_bits(v != v, (vu32)v | 0x400000U, v_round_to_bf16(v)) >> 16);
}

// Loads `count` elements of at most 32 bits, floats as f32 and integers as i32. Other lanes are
// zero.
TP_INLINE vu32 v_load_as(tp_element type, const void* p, size_t count) {
#if defined(__AVX2__) && SIMD_LANES == 8
  if (tp_type_bytes(type) < 4 && __builtin_constant_p(count) && count == LANES) {
    return v_load_widened(type, p);
  }
#endif
  const vu32 bytes = v_load_bytes(p, count * tp_type_bytes(type));
  switch (type) {
    case TP_F16:
      return (vu32)v_widen_f16(bytes);
    case TP_BF16:
      return v_widen_u16(bytes) << 16;
    case TP_I8:
      return (vu32)v_widen_i8(bytes);
    case TP_U8:
      return v_widen_u8(bytes);
    default:
      return bytes;
  }
}

// The reverse of v_load_as. Floats round to nearest even, and integers are truncated.
TP_INLINE void v_store_as(tp_element type, void* p, vu32 v, size_t count) {
  if (type == TP_F16) {
    v = v_narrow_f16((vf32)v);
  } else if (type == TP_BF16) {
    v = v_narrow_bf16((vf32)v);
  } else if (tp_type_bytes(type) == 2) {
    v = v_narrow_u16(v);
  } else if (tp_type_bytes(type) == 1) {
    v = v_narrow_u8(v);
  }
  v_store_bytes(p, v, count * tp_type_bytes(type));
}

// Calls an inline function whose first parameter is a float type, with that type as a constant.
#define FOR_FLOAT_TYPE(function, type, ...)           \
  ((type) == TP_F32   ? function(TP_F32, __VA_ARGS__) \
   : (type) == TP_F16 ? function(TP_F16, __VA_ARGS__) \
                      : function(TP_BF16, __VA_ARGS__))

// NaN in `v` passes through.
TP_INLINE vf32 v_clamp(vf32 v, vf32 low, vf32 high) { return v_min(high, v_max(low, v)); }

enum v_reduction { V_SUM, V_MIN, V_MAX, V_SUM_U32, V_OR };

TP_INLINE vf32 v_combine(enum v_reduction reduction, vf32 a, vf32 b) {
  switch (reduction) {
    case V_SUM:
      return a + b;
    case V_MIN:
      return v_min(a, b);
    case V_MAX:
      return v_max(a, b);
    case V_SUM_U32:
      return (vf32)((vu32)a + (vu32)b);
    default:
      return (vf32)((vu32)a | (vu32)b);
  }
}

// Combines all lanes, and gives the result in each.
TP_INLINE vf32 v_reduce(enum v_reduction reduction, vf32 v) {
  if (LANES > 8) {
    v = v_combine(reduction, v, __builtin_shufflevector(v, v, EACH_LANE(LANE_ACROSS, 8)));
  }
  if (LANES > 4) {
    v = v_combine(reduction, v, __builtin_shufflevector(v, v, EACH_LANE(LANE_ACROSS, 4)));
  }
  v = v_combine(reduction, v, __builtin_shufflevector(v, v, EACH_LANE(LANE_ACROSS, 2)));
  return v_combine(reduction, v, __builtin_shufflevector(v, v, EACH_LANE(LANE_ACROSS, 1)));
}

TP_INLINE bool v_any(vu32 v) { return ((vu32)v_reduce(V_OR, (vf32)v))[0] != 0; }
