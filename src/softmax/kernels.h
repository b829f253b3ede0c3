// The passes that a softmax is made of. passes.core.c builds them for each instruction set.
//
// A logit is scale * input + mask, in f32. Every pass touches only the elements that it is given,
// and a row's result does not depend on the other rows of its block.
#pragma once

#include "src/base/matrix.h"

// Rows of logits. Strides count bytes.
struct tp_logits {
  size_t rows;
  size_t channels;  // Of the first row; at least 1.
  size_t growth;    // Each row has this many more channels than the one before: 1 if causal.
  const char* input;
  size_t input_stride;
  const char* mask;
  size_t mask_stride;
  float scale;
};

// Rows of f32 values between passes.
struct tp_staged {
  float* data;
  size_t stride;  // In elements.
};

// Rows of results. Channels past a row's logits, up to `channels`, count as masked.
struct tp_results {
  char* data;
  size_t stride;  // In bytes.
  size_t channels;
};

// No power of two that divides exponentials is larger than this, or smaller than its negative.
enum { TP_SOFTMAX_MAX_POWER = 2048 };

// The passes that read one type of input with one type of mask.
struct tp_softmax_reader {
  // Gives each row a whole power, such that 2^power is near the largest e^logit at its two ends.
  void (*estimate)(const struct tp_logits* logits, float* powers);
  // Stages e^logit / 2^power and sums it by row. The sum is NaN if the power is out of range.
  void (*exp)(const struct tp_logits* logits, const float* powers, struct tp_staged exps,
              float* sums);
  // Stages the logits themselves, and finds each row's largest. With a NaN it may find any.
  void (*max)(const struct tp_logits* logits, struct tp_staged staged, float* maxima);
};

// The passes that write one type of output. Of `shape` they read the sizes alone. f32 results may
// take the place of the staged values.
struct tp_softmax_writer {
  // result = exp * factor; for u8, in 256ths.
  void (*scale)(const struct tp_logits* shape, struct tp_staged exps, const float* factors,
                const struct tp_results* results);
  // result = (logit - maximum) - logarithm. NULL for u8.
  void (*subtract)(const struct tp_logits* shape, struct tp_staged staged, const float* maxima,
                   const float* logarithms, const struct tp_results* results);
};

// What turns input into logits.
enum tp_logit_form {
  tp_logits_plain,
  tp_logits_scaled,
  tp_logits_masked,      // Scaled, plus a mask of the input's type.
  tp_logits_masked_f32,  // Scaled, plus an f32 mask.
  TP_LOGIT_FORM_COUNT,
};

struct tp_softmax_kernels {
  const char* name;
  // By type: f16, bf16 and f32 in every form, and u8 scaled.
  const struct tp_softmax_reader* readers[TP_U8 + 1][TP_LOGIT_FORM_COUNT];
  const struct tp_softmax_writer* writers[TP_U8 + 1];
  // Sums e^(logit - shift) / 2^power over `count` staged logits, which it replaces if `keep`.
  float (*exp_staged)(float* staged, size_t count, float shift, float power, bool keep);
  // Widens the first row of a mask of any float type and strides.
  void (*widen_mask)(const struct tp_matrix* mask, size_t count, float* widened);
};

// The powers that `estimate` would give for a largest logit.
static inline float tp_softmax_power(float logit) {
  return (logit * 0x1.715476p0F + 0x1.8p23F) - (0x1.8p23F + 1);
}
