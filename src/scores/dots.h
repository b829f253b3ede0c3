// Vector loops for attention with few queries. Lanes run along a key or a value, which is read
// where it lies, in its own type. Scores lie as in columns.h, with a column for each query.
#pragma once

#include "src/rows/converter.h"
#include "src/scores/columns.h"

enum { TP_DOT_ROWS = 4 };  // The most queries that share one reading of a key.

// A run is a few keys or values of one KV head. These are `count` runs of one size, each of which
// is taken for all `heads` in turn. A head's queries, and its scores, follow those of the one
// before.
struct tp_runs {
  struct tp_rows rows;  // The first. Its columns are whole vectors.
  size_t queries;       // Of a head.
  size_t heads;
  size_t head_step;  // In bytes.
  size_t count;
  size_t data_step;   // From one run to the next: in bytes,
  size_t score_step;  // and in scores.
  size_t ahead;       // From what is read to what is fetched meanwhile, in bytes.
};

// What some of the keys give each query. A key weighs e^(score - maximum).
struct tp_mixture {
  float maxima[TP_BATCHED_ROWS];
  float sums[TP_BATCHED_ROWS];  // Of the weights.
  float values[];               // [query][channel], summed by weight.
};

// `width` floats lie between the scores of a run's keys, and `by_query` is [query][channel].
typedef void (*tp_dot_loop)(float* scores, size_t width, float* by_query,
                            const struct tp_runs* runs);

struct tp_dot_loops {
  size_t run_keys;  // The most that a run may have.

  tp_dot_loop score;        // scores[key][query] = by_query[query] . keys[key]
  tp_dot_loop mix;          // by_query[query] += scores[key][query] * values[key], key after key
  tp_dot_loop mix_visible;  // The same, slowly, so that a weight of 0 cancels even a NaN.

  // Empties `part` into `total`, bringing both to the larger of their maxima.
  void (*merge)(struct tp_mixture* total, struct tp_mixture* part, size_t queries, size_t size);
};
