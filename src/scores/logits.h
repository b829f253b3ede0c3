// Vector loops for attention that do not depend on how the scores are laid out.
#pragma once

#include "src/rows/converter.h"
#include "src/scores/operand.h"

enum tp_mask_effect {
  tp_mask_hides_all,
  tp_mask_changes_nothing,
  tp_mask_is_mixed,
};

// Arrays of f32 are read and written in whole vectors.
struct tp_logit_loops {
  // What a mask does to `count` keys from `first` on, in all of its `rows` together.
  enum tp_mask_effect (*survey_mask)(tp_element type, const char* const* rows, size_t row_count,
                                     size_t first, size_t count);

  // Copies rows of any operand as f32 times `factor`. `to_stride` counts floats.
  void (*widen)(float* to, size_t to_stride, const struct tp_rows* from, float factor);

  // score = cap * tanh(score)
  void (*cap)(float* scores, size_t count, float cap);

  // score += mask, except that -infinity in the mask hides even a NaN.
  void (*add_mask)(float* scores, const float* mask, size_t count);

  bool (*are_finite)(const float* values, size_t count);
};
