// The passes that a softmax is made of. passes.core.c builds them for each instruction set.
//
// A logit is scale * input + mask, in f32. No pass touches input, mask or output outside its rows,
// and a row's result does not depend on the other rows of its block.
#pragma once

#include "src/base/matrix.h"

enum {
  TP_BLOCK_ROWS = 64,         // The most rows that a pass takes.
  TP_MIN_STAGED = 16,         // A staged row has room for this many floats, however short it is.
  TP_SOFTMAX_LIFT = 24,       // The exp pass multiplies by 2 to this power.
  TP_SOFTMAX_MAX_POWER = 256  // The largest magnitude of exp_staged's power.
};

// The exp pass has kept every result that f32 can hold if its sum is at least 1. Under this limit,
// the sum's reciprocal has a normal remainder.
#define TP_SOFTMAX_SUM_LIMIT 0x1p100F

static inline bool tp_sum_in_range(float sum) { return sum >= 1.0F && sum < TP_SOFTMAX_SUM_LIMIT; }

// Rows of logits, and where their results go. Strides count bytes.
struct tp_softmax_block {
  size_t rows;
  size_t channels;  // Of the first row; at least 1.
  size_t growth;    // Each row has this many more channels than the one before: 1 if causal.
  const char* input;
  size_t input_stride;
  const char* mask;  // May be `staged`.
  size_t mask_stride;
  float scale;
  char* staged;  // f32 values between passes. May be f32 input or output.
  size_t staged_stride;
  char* output;
  size_t output_stride;
  size_t output_channels;  // Causal rows have more of these than logits.
  bool dense;  // In input, mask and output, each row starts where the last one's logits end.
};

// The passes that read one type of input with one type of mask.
struct tp_softmax_reader {
  // Stages e^logit * 2^TP_SOFTMAX_LIFT and sums it by row. Returns whether all sums are in range.
  //
  // If `overlaps`, `earlier` may be the output of the block before, with as many rows, whose staged
  // values and sums are still in place. The pass then writes that block as it replaces them, zeros
  // for hidden channels included. This hides stores and their cache misses behind the arithmetic.
  bool (*exp)(const struct tp_softmax_block* block, float* sums, char* earlier);
  // Stages the logits themselves, and finds each row's largest. With a NaN it may find any.
  void (*max)(const struct tp_softmax_block* block, float* maxima);
  bool overlaps;
};

// The passes that write one type of output from staged values.
struct tp_softmax_writer {
  // staged / sum; for u8, in 256ths.
  void (*scale)(const struct tp_softmax_block* block, const float* sums);
  // (staged - maximum) - logarithm. NULL for u8.
  void (*subtract)(const struct tp_softmax_block* block, const float* maxima,
                   const float* logarithms);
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
