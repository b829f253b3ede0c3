// Activation functions: within 1e-6 * max(1, |exact|) in f32, and libm's accuracy in f64.
// Each gives its limit at either infinity, and NaN for NaN.
#pragma once

#include <math.h>

#include "src/simd/exp.h"

// Where an activation x * f(x) has reached zero, and -inf * 0 would be NaN.
#define NEGATIVE_LIMIT (-1e30F)

// 0.5 * (1 + tanh(u)) = sigmoid(2u), and here 2u = x * (LINEAR + CUBIC * x^2).
#define GELU_LINEAR 1.5957691216057308
#define GELU_CUBIC (0.044715 * GELU_LINEAR)

TP_INLINE vf32 v_negative_abs(vf32 x) { return (vf32)((vu32)x | 0x80000000U); }

// factor * sigmoid(x)
TP_INLINE vf32 v_times_sigmoid(vf32 factor, vf32 x) {
  const vf32 e = v_exp(v_negative_abs(x));
  return v_select(x < 0.0F, factor * e, factor) / (e + 1.0F);
}

TP_INLINE vf32 v_tanh(vf32 x) {
  const vf32 e = v_exp(v_negative_abs(x + x));
  const vf32 far = (vf32)((vu32)((1.0F - e) / (1.0F + e)) | ((vu32)x & 0x80000000U));
  // Near zero, 1 - e cancels, so an odd minimax polynomial takes over.
  const vf32 square = x * x;
  vf32 p = v_fma(square, v_splat(0x1.0da894p-6F), v_splat(-0x1.af968ap-5F));
  p = v_fma(square, p, v_splat(0x1.10d018p-3F));
  p = v_fma(square, p, v_splat(-0x1.55545ap-2F));
  return v_select(v_abs(x) < 0.55F, v_fma(x * square, p, x), far);
}

// max(x, 0) - |x| * Phi(-|x|), with a minimax polynomial for log(Phi(-a)) on [0, 6].
// Its leading coefficient is negative, so the tail keeps falling beyond.
TP_INLINE vf32 v_gelu(vf32 x) {
  const vf32 a = v_min(v_splat(16), v_abs(x));
  vf32 p = v_fma(a, v_splat(-0x1.7d222ep-20F), v_splat(0x1.5d64b2p-16F));
  p = v_fma(a, p, v_splat(-0x1.9ddff2p-14F));
  p = v_fma(a, p, v_splat(-0x1.5e88d2p-13F));
  p = v_fma(a, p, v_splat(0x1.46e988p-8F));
  p = v_fma(a, p, v_splat(-0x1.2a97bp-5F));
  p = v_fma(a, p, v_splat(-0x1.45eb22p-2F));
  p = v_fma(a, p, v_splat(-0x1.9884aep-1F));
  p = v_fma(a, p, v_splat(-0x1.62e43p-1F));
  return v_fma(-a, v_exp(p), v_max(v_splat(0), x));
}

TP_INLINE vf32 v_activate(enum tp_step_kind kind, vf32 x) {
  const vf32 factor = v_max(v_splat(NEGATIVE_LIMIT), x);
  switch (kind) {
    case TP_GELU:
      return v_gelu(x);
    case TP_GELU_TANH:
      return v_times_sigmoid(
          factor, x * v_fma(x * x, v_splat((float)GELU_CUBIC), v_splat((float)GELU_LINEAR)));
    case TP_SILU:
      return v_times_sigmoid(factor, x);
    case TP_SIGMOID:
      return v_times_sigmoid(v_splat(1), x);
    default:
      return v_tanh(x);
  }
}

TP_NOINLINE double activate_f64(enum tp_step_kind kind, double x) {
  const double factor = x < (double)NEGATIVE_LIMIT ? (double)NEGATIVE_LIMIT : x;
  switch (kind) {
    case TP_GELU:
      return 0.5 * factor * erfc(-x * M_SQRT1_2);
    case TP_GELU_TANH:
      return factor / (1 + exp(-x * (GELU_LINEAR + GELU_CUBIC * x * x)));
    case TP_SILU:
      return factor / (1 + exp(-x));
    case TP_SIGMOID:
      return 1 / (1 + exp(-x));
    default:
      return tanh(x);
  }
}
