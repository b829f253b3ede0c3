// Vector loops for attention with many queries. Each query is a column, and so has a lane to
// itself: no sum or maximum crosses lanes, and a query's bits do not depend on the vectors' width.
#pragma once

#include "src/rows/converter.h"
#include "src/scores/operand.h"

// A dense matrix of f32, whose width is a whole number of vectors.
struct tp_columns {
  float* data;
  size_t rows;
  size_t width;
};

// Elements `first` to `first + count` of rows that may lie anywhere.
struct tp_scattered_rows {
  const char* const* rows;
  size_t row_count;
  tp_element type;
  size_t first;
  size_t count;
};

// Rows that will be needed soon. The softmax leaves memory idle, so it fetches them meanwhile.
// Each errand is a list of rows, or else evenly spaced ones.
struct tp_errand {
  const char* const* list;
  struct tp_rows rows;
};

enum { TP_ERRANDS = 4, TP_SCALE_ROWS = 3 };

struct tp_column_loops {
  size_t lanes;

  // Turns each row, times `factor`, into a column. It works in squares, so the rows must be a
  // multiple of the lanes, and `to` needs room for whole squares. `to_stride` counts floats.
  void (*rows_to_columns)(float* to, size_t to_stride, const struct tp_scattered_rows* from,
                          float factor);

  // The reverse for any number of rows, dividing each column by its sum unless that is 0.
  void (*columns_to_rows)(const struct tp_scattered_rows* to, const struct tp_columns* from,
                          const float* sums);

  // Of the rows from `first` up to `end`, sets to -infinity those that lie outside each column's
  // own range.
  void (*hide)(const struct tp_columns* scores, size_t first, size_t end, const int32_t* firsts,
               const int32_t* ends);

  // A step of the online softmax. It raises each column's maximum to cover the scores, and turns
  // them into e^(score - maximum). `decays` gets the factors that bring earlier weights to the new
  // maxima, and `sums` stays the sum of all weights. `errands` may be NULL.
  void (*weigh)(const struct tp_columns* scores, float* maxima, float* sums, float* decays,
                const struct tp_errand errands[TP_ERRANDS]);

  // totals = totals * decays + terms
  void (*merge)(const struct tp_columns* totals, const float* decays, const float* terms);

  // product = values * weights, slowly, so that a weight of 0 cancels even a NaN.
  void (*mix_visible)(const struct tp_columns* product, const float* values, size_t values_stride,
                      const struct tp_columns* weights);

  // The largest sum of a column's magnitudes over the smallest: infinite or NaN if a column is all
  // zeros or not finite. The rows are `stride` floats apart.
  float (*unevenness)(const struct tp_columns* matrix, size_t stride);

  // Makes weights for the i16 family: packed rows of pairs, and for each block TP_SCALE_ROWS rows:
  // bf16 scales, and the low and high halves of the terms for rounds of `round` parts.
  void (*quantize)(int16_t* pairs, uint16_t* scales, const struct tp_columns* from, size_t round);
};
