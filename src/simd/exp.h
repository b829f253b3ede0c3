// The library's one vector exponential.
#pragma once

#include "src/simd/simd.h"

// e^x for x <= 0, within 3e-7 relative. Results under 2^-126 are zero, and NaN stays NaN.
TP_INLINE vf32 v_exp(vf32 x) {
  // Adding this leaves n = round(x / ln 2), biased as an exponent, in the low bits.
  const vf32 shifter = v_splat(0x1.8p23F + 127);
  x = v_max(v_splat(-88.0F), x);
  const vf32 shifted = v_fma(x, v_splat(0x1.715476p0F), shifter);
  const vf32 n = shifted - shifter;
  // ln 2 in two parts, the first short enough to multiply exactly.
  vf32 r = v_fma(n, v_splat(-0x1.62E4p-1F), x);
  r = v_fma(n, v_splat(-0x1.7F7D1Cp-20F), r);
  vf32 p = v_fma(r, v_splat(0x1.0fa8p-7F), v_splat(0x1.573ab8p-5F));
  p = v_fma(r, p, v_splat(0x1.555a6cp-3F));
  p = v_fma(r, p, v_splat(0x1.fffdc4p-2F));
  p = v_fma(r, p, v_splat(0x1.fffff6p-1F));
  p = v_fma(r, p, v_splat(1.0F));
  return p * (vf32)((vu32)shifted << 23);
}
