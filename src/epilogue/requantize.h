// round(s * scale) for i32 sums and an f32 scale, with no error but the final rounding.
#pragma once

#include "src/simd/simd.h"

typedef double vwide_f64 __attribute__((vector_size(2 * SIMD_BYTES)));

// The product has up to 55 bits, so it is taken in f64 as a rounded value and an exact
// remainder. The remainder matters only where the rounded value looks like a tie.
TP_INLINE vf64 v_round_product(vf64 high, vf64 low, vf64 scale, enum tp_rounding rounding) {
  typedef int64_t vi64 __attribute__((vector_size(SIMD_BYTES)));
  const vf64 high_product = high * scale, low_product = low * scale;
  const vf64 product = high_product + low_product;
  const vf64 remainder = low_product - (product - high_product);
  const vf64 nearest = (product + 0x1.8p52) - 0x1.8p52;
  const vf64 excess = product - nearest;
  // Which way a tie goes, by its sign; zero leaves it even.
  const vf64 preference = rounding == TP_TIES_UP     ? v_splat_f64(1)
                          : rounding == TP_TIES_AWAY ? product
                                                     : v_splat_f64(0);
  const vf64 lean = (vf64)v_select_bits((vi32)(remainder == 0), (vu32)preference, (vu32)remainder);
  const vi64 one = (vi64)v_splat_f64(1);
  const vf64 rounded = nearest + (vf64)((excess == 0.5) & (lean > 0) & one) -
                       (vf64)((excess == -0.5) & (lean < 0) & one);
  const vu32 below_top =
      v_select_bits((vi32)(rounded < INT32_MAX), (vu32)rounded, (vu32)v_splat_f64(INT32_MAX));
  const vu32 bounded =
      v_select_bits((vi32)(rounded < INT32_MIN), (vu32)v_splat_f64(INT32_MIN), below_top);
  return (vf64)(bounded &
                (vu32)(rounded == rounded));  // NOLINT(misc-redundant-expression): NaN gives 0
}

TP_INLINE vi32 v_requantize(vi32 sums, vf32 scale, enum tp_rounding rounding) {
  union {
    vwide_f64 whole;
    vf64 halves[2];
  } high = {__builtin_convertvector(sums & ~0xFFFF, vwide_f64)},
    low = {__builtin_convertvector(sums & 0xFFFF, vwide_f64)},
    scales = {__builtin_convertvector(v_clamp(scale, v_splat(-0x1p32F), v_splat(0x1p32F)),
                                      vwide_f64)},
    result;
  TP_UNROLL
  for (size_t i = 0; i < 2; i++) {
    result.halves[i] = v_round_product(high.halves[i], low.halves[i], scales.halves[i], rounding);
  }
  return __builtin_convertvector(result.whole, vi32);
}
