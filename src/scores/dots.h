// Vector loops for attention with few queries. Lanes run along a key or a value, which is read
// where it lies, in its own type. Strides of f32 arrays count floats.
#pragma once

#include "src/scores/stream.h"

// What some of the keys give one query. A key weighs e^(score - maximum).
struct tp_mixture {
  float maximum;
  float sum;                               // Of the weights.
  _Alignas(TP_CACHE_LINE) float values[];  // Summed by weight.
};

// What a loop fetches while it works: so many bytes of each stream for each key that it takes.
struct tp_lookahead {
  struct tp_stream streams[2];
  size_t bytes_per_key[2];
};

struct tp_dot_loops {
  size_t channel_step;  // Keys and values are read in multiples of this.

  // scores[row][key] = queries[row] . keys[key]. An odd count of keys writes one score too many.
  void (*score)(float* scores, size_t scores_stride, const float* queries, size_t queries_stride,
                size_t rows, const struct tp_rows* keys, struct tp_lookahead* ahead);

  // Turns a row of scores into weights, and starts a mixture of `size` zeros for them. The row is
  // padded to whole vectors on the way.
  void (*weigh)(struct tp_mixture* mixture, size_t size, float* scores, size_t count);

  // Adds each value by its weight to each row's totals, in the order of the keys.
  void (*mix)(float* totals, size_t totals_stride, const float* weights, size_t weights_stride,
              size_t rows, const struct tp_rows* values, struct tp_lookahead* ahead);

  // Adds `part` to `total`, bringing both to the larger of their maxima.
  void (*merge)(struct tp_mixture* total, const struct tp_mixture* part, size_t size);
};
