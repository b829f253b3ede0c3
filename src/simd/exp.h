// The library's one vector exponential: e^x = 2^n * e^r, with r = x - n ln 2 small.
#pragma once

#include "src/simd/simd.h"

#define EXP_LOG2_E 0x1.715476p0F
#define EXP_LN_2 0x1.62E43p-1F

// What v_exp_over() needs to divide by 2^power. Prepare it outside the loop.
struct v_exp_divisor {
  vf32 power;
  vf32 lowest;   // An x whose result is zero,
  vf32 highest;  // and one whose result is infinite.
};

// `power` is a whole number, of magnitude 2048 at most.
TP_INLINE struct v_exp_divisor v_exp_divisor(vf32 power) {
  const vf32 ln_2 = v_splat(EXP_LN_2);
  return (struct v_exp_divisor){power, v_fma(power, ln_2, v_splat(-88.0F)),
                                v_fma(power, ln_2, v_splat(89.0F))};
}

// x - n ln 2. A fused multiply-add needs one step, which is off by 2e-9 n.
TP_INLINE vf32 exp_remainder(vf32 x, vf32 n, bool one_step) {
#if defined(__FMA__) || defined(TP_SIMD_NEON)
  const vf32 r = v_fma(n, v_splat(-EXP_LN_2), x);
  return one_step ? r : v_fma(n, v_splat(0x1.05C61p-29F), r);
#else
  (void)one_step;
  // The first part is short enough to multiply exactly.
  return v_fma(n, v_splat(0x1.BD0106p-13F), v_fma(n, v_splat(-0x1.63p-1F), x));
#endif
}

#if SIMD_BYTES == 64

// Two registers hold a table of 2^(i/32), so n moves in steps of 1/32 and a parabola gives e^r.
TP_INLINE vf32 exp_body(vf32 x, struct v_exp_divisor divisor, bool one_step) {
  const vf32 low = {0x1.000000p0F, 0x1.059B0Ep0F, 0x1.0B5586p0F, 0x1.11301Ep0F,
                    0x1.172B84p0F, 0x1.1D4874p0F, 0x1.2387A6p0F, 0x1.29E9E0p0F,
                    0x1.306FE0p0F, 0x1.371A74p0F, 0x1.3DEA64p0F, 0x1.44E086p0F,
                    0x1.4BFDAEp0F, 0x1.5342B6p0F, 0x1.5AB07Ep0F, 0x1.6247ECp0F};
  const vf32 high = {0x1.6A09E6p0F, 0x1.71F75Ep0F, 0x1.7A1148p0F, 0x1.82589Ap0F,
                     0x1.8ACE54p0F, 0x1.93737Cp0F, 0x1.9C4918p0F, 0x1.A5503Cp0F,
                     0x1.AE89FAp0F, 0x1.B7F770p0F, 0x1.C199BEp0F, 0x1.CB720Ep0F,
                     0x1.D5818Ep0F, 0x1.DFC974p0F, 0x1.EA4AFAp0F, 0x1.F50766p0F};
  // Adding this rounds to a multiple of 1/32, and leaves i in the low bits.
  const vf32 shifter = v_splat(0x1.8p18F);
  x = v_max(divisor.lowest, x);
  const vf32 shifted = v_fma(x, v_splat(EXP_LOG2_E), shifter);
  const vf32 r = exp_remainder(x, shifted - shifter, one_step);
  const vf32 entry = _mm512_permutex2var_ps(low, (__m512i)shifted, high);
  const vf32 slope = v_fma(r, v_splat(0.5F), v_splat(0x1.0000F6p0F));
  return _mm512_scalef_ps(v_fma(entry * r, slope, entry), shifted - (shifter + divisor.power));
}

#else

TP_INLINE vf32 exp_body(vf32 x, struct v_exp_divisor divisor, bool one_step) {
  // Adding this rounds to a whole n, and leaves n - power in the low bits, biased as an exponent.
  const vf32 shifter = (0x1.8p23F + 127) - divisor.power;
  x = v_clamp(x, divisor.lowest, divisor.highest);
  const vf32 shifted = v_fma(x, v_splat(EXP_LOG2_E), shifter);
  const vf32 r = exp_remainder(x, shifted - shifter, one_step);
  vf32 p = v_fma(r, v_splat(0x1.0fa8p-7F), v_splat(0x1.573ab8p-5F));
  p = v_fma(r, p, v_splat(0x1.555a6cp-3F));
  p = v_fma(r, p, v_splat(0x1.fffdc4p-2F));
  p = v_fma(r, p, v_splat(0x1.fffff6p-1F));
  p = v_fma(r, p, v_splat(1.0F));
  return p * (vf32)((vu32)shifted << 23);
}

#endif

// e^x for x <= 0, within 3e-7 relative. Results under 2^-126 are zero, and NaN stays NaN.
TP_INLINE vf32 v_exp(vf32 x) { return exp_body(x, v_exp_divisor(v_splat(0.0F)), false); }

// e^x / 2^power for any x, with no rounding of a difference such as x - max. The quotient of two
// results with one divisor is within 8e-7 relative. Results past 2^127 may be infinite or NaN.
TP_INLINE vf32 v_exp_over(vf32 x, struct v_exp_divisor divisor) {
  return exp_body(x, divisor, true);
}
