// The vector loop of layer norm and RMS norm.
#pragma once

#include "src/base/matrix.h"

// What all rows of a call have in common.
struct tp_norm {
  size_t channels;
  bool centers;  // Layer norm does, and RMS norm does not.
  float epsilon;
  const float* weight;  // Or NULL.
  const float* bias;    // Likewise.
  tp_element input_type;
  tp_element sum_type;  // The input's type, or f32.
  tp_element output_type;
};

// A power of two, and more than the rows that are being worked on at once.
enum { TP_NORM_RING = 4 };

// Strides are bytes.
struct tp_norm_rows {
  size_t count;
  const char* input;
  size_t input_stride;
  const char* residual;  // Or NULL.
  size_t residual_stride;
  char* sum;  // Where input + residual goes, to be normalized from there.
  size_t sum_stride;
  size_t sum_mask;  // Of a row's number: all ones, unless the sums take turns in a ring.
  char* output;
  size_t output_stride;
};

struct tp_normalizer {
  void (*normalize)(const struct tp_norm* norm, const struct tp_norm_rows* rows);
};
