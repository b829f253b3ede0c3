// The passes that a softmax is made of. passes.f16.c builds them for each instruction set.
//
// A logit is scale * input + mask, in f32. A reading pass turns input into logits or their
// exponentials, and *stages* them: it leaves them in an f32 buffer, from which a writing pass makes
// the output. Passes work on a *block*, as many rows as stay in the first-level cache meanwhile.
//
// No pass touches input, mask or output outside its rows, and a row's result does not depend on the
// other rows of its block.
#pragma once

#include "src/base/matrix.h"

enum {
  TP_BLOCK_ROWS = 64,  // The most rows that a pass takes.
  TP_MIN_STAGED = 16,  // A staged row has room for this many floats, however short it is.
  // The exp pass multiplies by 2 to this power, so that negative logits also give sums in range.
  TP_SOFTMAX_LIFT = 24,
  TP_SOFTMAX_MAX_POWER = 256  // The largest magnitude of exp_staged's power.
};

// Past this sum, division_by() in passes.f16.c would lose precision to underflow.
#define TP_SOFTMAX_SUM_LIMIT 0x1p100F

// Whether the exp pass did a row accurately. With a sum of at least 1, an exponential that
// underflowed would have underflowed after the division too.
static inline bool tp_sum_in_range(float sum) { return sum >= 1.0F && sum < TP_SOFTMAX_SUM_LIMIT; }

// Rows of logits, and where their results go. Strides count bytes.
struct tp_softmax_block {
  size_t rows;
  size_t channels;  // The logits of the first row; at least 1.
  size_t growth;    // Each row has this many more logits than the one before: 1 if causal, or 0.
  const char* input;
  size_t input_stride;
  const char* mask;  // A mask that had to be widened first lies in `staged`.
  size_t mask_stride;
  float scale;
  char* staged;  // May be the input or the output, if that is f32.
  size_t staged_stride;
  char* output;
  size_t output_stride;
  size_t output_channels;  // Includes the channels that causal masking hides.
  bool dense;  // In input, mask and output, each row starts where the last one's logits end.
};

// How many channels of a row causal masking leaves.
static inline size_t tp_visible_channels(const struct tp_softmax_problem* problem, size_t row) {
  if ((problem->flags & TP_SOFTMAX_CAUSAL) == 0 ||
      problem->causal_offset >= (ptrdiff_t)problem->channels) {
    return problem->channels;
  }
  const ptrdiff_t visible = (ptrdiff_t)row + problem->causal_offset + 1;
  return visible > 0 ? tp_min((size_t)visible, problem->channels) : 0;
}

// The passes that read one type of input with one type of mask.
struct tp_softmax_reader {
  // Stages e^logit * 2^TP_SOFTMAX_LIFT and sums it by row. Returns whether all sums are in range.
  //
  // If `writes_earlier_block`, the pass can also do the scale pass of the block before, which hides
  // those stores and their cache misses behind the exponentials. `earlier` is then that block's
  // output, and otherwise NULL. That block has as many rows, and its staged values and sums are
  // still in place. Its hidden channels get zeros.
  bool (*exp)(const struct tp_softmax_block* block, float* sums, char* earlier);
  // Stages the logits themselves, and finds each row's largest. For a row with a NaN, that may be
  // any of its logits.
  void (*max)(const struct tp_softmax_block* block, float* maxima);
  bool writes_earlier_block;
};

// The passes that write one type of output from staged values.
struct tp_softmax_writer {
  // Writes staged / sum; for u8, in 256ths.
  void (*scale)(const struct tp_softmax_block* block, const float* sums);
  // Writes log-softmax, as (staged - maximum) - logarithm. NULL for u8.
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

// Sums e^(logit - shift) / 2^power over `count` staged logits, and stages those terms if `keep`.
typedef float (*tp_exp_staged_fn)(float* staged, size_t count, float shift, float power, bool keep);

struct tp_softmax_kernels {
  const char* name;
  // By type: f16, bf16 and f32 in every form, and u8 scaled.
  const struct tp_softmax_reader* readers[TP_U8 + 1][TP_LOGIT_FORM_COUNT];
  const struct tp_softmax_writer* writers[TP_U8 + 1];
  tp_exp_staged_fn exp_staged;
  // Slower, but like the max pass and the writers it gives the same bits on every set with FMA.
  tp_exp_staged_fn exp_staged_consistently;
  // Copies the first row of a mask, of any float type and strides, as contiguous f32.
  void (*widen_mask)(const struct tp_matrix* mask, size_t count, float* widened);
};
