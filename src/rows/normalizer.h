// The vector loops of layer norm and RMS norm.
#pragma once

#include "src/base/matrix.h"

enum { TP_NORM_GROUP = 16 };  // The most rows in a group: whole vectors on every instruction set.

// What all rows of a call have in common. x is the input, or its sum with the residual if there is
// one. Strides are bytes.
struct tp_norm {
  size_t channels;
  double share;  // One over the channels.
  size_t group_rows;
  bool centers;     // Layer norm does, and RMS norm does not.
  bool keeps_sums;  // Otherwise `sum` is room for two groups, which take turns.
  float epsilon;
  const char* weight;      // Or NULL, if the weight type is f32.
  const char* bias;        // Or NULL.
  tp_element weight_type;  // Of both: f32, or else the type of x and the output too.
  tp_element input_type;
  tp_element x_type;  // The input's type, or with a residual also f32.
  tp_element output_type;
  size_t input_stride;
  size_t residual_stride;
  size_t x_stride;
  size_t output_stride;
};

struct tp_norm_rows {
  size_t count;
  const char* input;
  const char* residual;  // Or NULL.
  char* sum;             // Where x goes, if there is a residual.
  char* output;
};

struct tp_normalizer {
  void (*normalize)(const struct tp_norm* norm, const struct tp_norm_rows* rows);
};
