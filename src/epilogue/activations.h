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

// GELU is max(x, 0) - a * Phi(-a), with a = |x|. From here on the second term has underflowed.
TP_INLINE vf32 gelu_distance(vf32 x) { return v_min(v_splat(14), v_abs(x)); }

// log(Phi(-a)), by a polynomial that is fitted for the least error in a * Phi(-a).
TP_INLINE vf32 log_of_tail(vf32 a) {
  vf32 p = v_fma(a, v_splat(0x1.301662p-16F), v_splat(-0x1.00f508p-11F));
  p = v_fma(a, p, v_splat(0x1.6596fcp-8F));
  p = v_fma(a, p, v_splat(-0x1.2d6ab8p-5F));
  p = v_fma(a, p, v_splat(-0x1.45cdccp-2F));
  p = v_fma(a, p, v_splat(-0x1.988604p-1F));
  return v_fma(a, p, v_splat(-EXP_LN_2));
}

// factor * sigmoid(u), where u has the sign of x, and e is exp(-|u|).
TP_INLINE vf32 times_sigmoid(vf32 factor, vf32 x, vf32 e) {
  return v_select(x < 0.0F, factor * e, factor) / (e + 1.0F);
}

// `e` is exp(-2 |x|).
TP_INLINE vf32 tanh_from(vf32 x, vf32 e) {
  const vf32 far = (vf32)((vu32)((1.0F - e) / (1.0F + e)) | ((vu32)x & 0x80000000U));
  // Near zero, 1 - e cancels, so an odd minimax polynomial takes over.
  const vf32 square = x * x;
  vf32 p = v_fma(square, v_splat(0x1.0da894p-6F), v_splat(-0x1.af968ap-5F));
  p = v_fma(square, p, v_splat(0x1.10d018p-3F));
  p = v_fma(square, p, v_splat(-0x1.55545ap-2F));
  return v_select(v_abs(x) < 0.55F, v_fma(x * square, p, x), far);
}

// An activation is a chain of instructions too long for a processor to overlap many of. So it comes
// in two halves, which can each have a loop of their own.
TP_INLINE vf32 v_begin_activation(enum tp_step_kind kind, vf32 x) {
  switch (kind) {
    case TP_GELU:
      return log_of_tail(gelu_distance(x));
    case TP_GELU_TANH:
      return v_exp(v_negative_abs(
          x * v_fma(x * x, v_splat((float)GELU_CUBIC), v_splat((float)GELU_LINEAR))));
    case TP_TANH:
      return v_exp(v_negative_abs(x + x));
    default:
      return v_exp(v_negative_abs(x));
  }
}

TP_INLINE vf32 v_end_activation(enum tp_step_kind kind, vf32 x, vf32 begun) {
  switch (kind) {
    case TP_GELU:
      return v_fma(-gelu_distance(x), v_exp_weight(begun), v_max(v_splat(0), x));
    case TP_TANH:
      return tanh_from(x, begun);
    case TP_SIGMOID:
      return times_sigmoid(v_splat(1), x, begun);
    default:
      return times_sigmoid(v_max(v_splat(NEGATIVE_LIMIT), x), x, begun);
  }
}

TP_INLINE vf32 v_tanh(vf32 x) { return tanh_from(x, v_begin_activation(TP_TANH, x)); }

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
