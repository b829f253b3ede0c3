// The library's vector exponential: e^x = 2^n * e^r, with r = x - n ln 2 small.
//
//   v_exp(x)              e^x for x <= 0, within 3e-7 relative
//   v_exp_weight(x)       the same, quicker, where tiny results matter little: within 6e-7
//   v_exp_over(x, power)  e^x / 2^power, for a whole power of magnitude 256 at most
//   v_exp_lifted(x)       e^x * 2^EXP_LIFT
//
// The last two take any x, and keep the result in range by a power of two, which is exact, where
// subtracting a maximum from x would round. They are made for ratios: that of two results is within
// 1e-6 relative. In all four, x = 0 is exact, results under 2^-126 are zero, those past 2^127 may
// be infinite, and NaN stays NaN.
//
// AVX-512 looks up a table, and the other sets evaluate a polynomial. The forms whose names end in
// _by_polynomial do that everywhere, so they give the same bits on every set that has FMA.
#pragma once

#include "src/simd/simd.h"

#define EXP_LOG2_E 0x1.715476p0F
#define EXP_LN_2 0x1.62E43p-1F

enum { EXP_LIFT = 24 };

// Stops the compiler from loading `v` again for each use, which is slow across cache lines.
TP_INLINE void v_keep_in_register(vf32* v) {
#if SIMD_BYTES >= 32
  __asm__("" : "+v"(*v));
#else
  (void)v;
#endif
}

// x - n ln 2. With FMA, ln 2 rounded to f32 is off by only 2e-9, and `precise` adds that rest too.
TP_INLINE vf32 exp_remainder(vf32 x, vf32 n, bool precise) {
  if (!SIMD_HAS_FMA) {  // ln 2 in two parts, the first so short that n times it is exact.
    return v_fma(n, v_splat(0x1.BD0106p-13F), v_fma(n, v_splat(-0x1.63p-1F), x));
  }
  const vf32 r = v_fma(n, v_splat(-EXP_LN_2), x);
  return precise ? v_fma(n, v_splat(0x1.05C61p-29F), r) : r;
}

// e^x / 2^power, from a polynomial for e^r. The result must not be far past 2^128.
TP_INLINE vf32 exp_polynomial(vf32 x, vf32 power, bool precise) {
  // Adding this rounds to a whole n, and leaves n - power in the low bits, biased as an exponent.
  const vf32 shifter = (0x1.8p23F + 127) - power;
  x = v_max(power * EXP_LN_2 - 88.0F, x);  // From here down, that exponent is 0.
  const vf32 shifted = v_fma(x, v_splat(EXP_LOG2_E), shifter);
  const vf32 r = exp_remainder(x, shifted - shifter, precise);
  vf32 p = v_fma(r, v_splat(0x1.0fa8p-7F), v_splat(0x1.573ab8p-5F));
  p = v_fma(r, p, v_splat(0x1.555a6cp-3F));
  p = v_fma(r, p, v_splat(0x1.fffdc4p-2F));
  p = v_fma(r, p, v_splat(0x1.fffff6p-1F));
  p = v_fma(r, p, v_splat(1.0F));
  return p * (vf32)((vu32)shifted << 23);
}

TP_INLINE vf32 v_exp_by_polynomial(vf32 x) { return exp_polynomial(x, v_splat(0.0F), true); }

TP_INLINE vf32 v_exp_over_by_polynomial(vf32 x, vf32 power) {
  return exp_polynomial(v_min(power * EXP_LN_2 + 89.0F, x), power, false);
}

#if SIMD_BYTES == 64

// Two registers hold a table of 2^(i/32), so n moves in steps of 1/32 and a parabola gives e^r.
// This looks up the i in the low bits of `index`, in a table whose halves are scaled.
TP_INLINE vf32 exp_table(vf32 index, vf32 low_factor, vf32 high_factor) {
  const vf32 low = {0x1.000000p0F, 0x1.059B0Ep0F, 0x1.0B5586p0F, 0x1.11301Ep0F,
                    0x1.172B84p0F, 0x1.1D4874p0F, 0x1.2387A6p0F, 0x1.29E9E0p0F,
                    0x1.306FE0p0F, 0x1.371A74p0F, 0x1.3DEA64p0F, 0x1.44E086p0F,
                    0x1.4BFDAEp0F, 0x1.5342B6p0F, 0x1.5AB07Ep0F, 0x1.6247ECp0F};
  const vf32 high = {0x1.6A09E6p0F, 0x1.71F75Ep0F, 0x1.7A1148p0F, 0x1.82589Ap0F,
                     0x1.8ACE54p0F, 0x1.93737Cp0F, 0x1.9C4918p0F, 0x1.A5503Cp0F,
                     0x1.AE89FAp0F, 0x1.B7F770p0F, 0x1.C199BEp0F, 0x1.CB720Ep0F,
                     0x1.D5818Ep0F, 0x1.DFC974p0F, 0x1.EA4AFAp0F, 0x1.F50766p0F};
  return _mm512_permutex2var_ps(low * low_factor, (__m512i)index, high * high_factor);
}

// Adding this rounds to a multiple of 1/32, and leaves i in the low bits.
#define EXP_SHIFTER 0x1.8p18F

TP_INLINE vf32 exp_by_table(vf32 x, bool precise) {
  x = v_max(v_splat(-88.0F), x);
  const vf32 shifted = v_fma(x, v_splat(EXP_LOG2_E), v_splat(EXP_SHIFTER));
  const vf32 n = shifted - EXP_SHIFTER;
  const vf32 r = exp_remainder(x, n, precise);
  const vf32 entry = exp_table(shifted, v_splat(1.0F), v_splat(1.0F));
  return _mm512_scalef_ps(v_fma(entry * r, v_fma(r, v_splat(0.5F), v_splat(0x1.0000F6p0F)), entry),
                          n);
}

TP_INLINE vf32 v_exp(vf32 x) { return exp_by_table(x, true); }
TP_INLINE vf32 v_exp_weight(vf32 x) { return exp_by_table(x, false); }

// A quicker form for any x: factor * e^x is the result times 2^floor(n). Taking n too low by 46/32
// puts r near 1. There the best parabola for e^r is a multiple of r^2 + c, which takes one
// instruction, and the table absorbs the multiple.
// Nothing is clamped: rounding toward zero keeps overflows finite, and scalef turns even NaN into
// zero when n is -infinity.
TP_INLINE vf32 exp_mantissa(vf32 x, float factor, vf32* n) {
  enum { SATURATE = _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC };
  v_keep_in_register(&x);
  const vf32 half_shifted = v_fma(x, v_splat(EXP_LOG2_E / 2), v_splat(EXP_SHIFTER / 2));
  *n = _mm512_fmsub_round_ps(half_shifted, v_splat(2.0F), v_splat(EXP_SHIFTER + 46.0F / 32),
                             SATURATE);
  const vf32 r = exp_remainder(x, *n, false);
  const vf32 parabola = _mm512_fmadd_round_ps(r, r, v_splat(0x1.FFF994p-1F), SATURATE);
  // The offset lowers floor(n) by 2 for the first 14 entries, and by 1 for the others.
  const vf32 multiple = v_splat(factor * 2 * 0x1.00EE0Ap-1F);
  const vf32 entry =
      exp_table(half_shifted, v_select(v_lane_indices() < 14, multiple * 2, multiple), multiple);
  return _mm512_maskz_mul_round_ps(0xFFFF, parabola, entry, SATURATE);
}

TP_INLINE vf32 v_exp_over(vf32 x, vf32 power) {
  vf32 n;
  const vf32 mantissa = exp_mantissa(x, 1.0F, &n);
  return _mm512_scalef_ps(mantissa, n - power);
}

TP_INLINE vf32 v_exp_lifted(vf32 x) {
  vf32 n;
  const vf32 mantissa = exp_mantissa(x, 1 << EXP_LIFT, &n);
  return _mm512_scalef_ps(mantissa, n);
}

#else

TP_INLINE vf32 v_exp(vf32 x) { return v_exp_by_polynomial(x); }
TP_INLINE vf32 v_exp_weight(vf32 x) { return exp_polynomial(x, v_splat(0.0F), false); }
TP_INLINE vf32 v_exp_over(vf32 x, vf32 power) { return v_exp_over_by_polynomial(x, power); }
TP_INLINE vf32 v_exp_lifted(vf32 x) { return v_exp_over(x, v_splat(-EXP_LIFT)); }

#endif
