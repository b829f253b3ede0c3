#include "src/scores/dots.h"

#include <float.h>

#include "src/base/for_each.h"
#include "src/scores/load.h"
#include "src/simd/exp.h"
#include "src/simd/transpose.h"

// A tile is up to this many queries by two keys, or by two vectors of a value.
enum { TILE_ROWS = 4, CHANNEL_STEP = 2 * LANES };

// Calls an inline function with its type and 1 to TILE_ROWS rows as constants.
#define FOR_ROWS(function, type, rows, ...)       \
  ((rows) == 1   ? function(type, 1, __VA_ARGS__) \
   : (rows) == 2 ? function(type, 2, __VA_ARGS__) \
   : (rows) == 3 ? function(type, 3, __VA_ARGS__) \
                 : function(type, TILE_ROWS, __VA_ARGS__))

// Spreads the fetching for some keys evenly over the tiles that go over them.
struct pace {
  struct tp_stream* streams;
  size_t bytes[2];
};

TP_INLINE struct pace pace_for(struct tp_lookahead* ahead, size_t keys, size_t tiles) {
  struct pace pace = {ahead->streams, {0}};
  FOR_EACH(i, 2) { pace.bytes[i] = tp_divide_up(keys * ahead->bytes_per_key[i], tiles); }
  return pace;
}

TP_INLINE void keep_pace(struct pace pace) {
  FOR_EACH(i, 2) {
    struct tp_stream stream = pace.streams[i];
    tp_fetch(&stream, pace.bytes[i]);
    pace.streams[i] = stream;
  }
}

// ---- Scores ----

TP_INLINE void score_tiles(tp_element type, size_t rows, float* scores, size_t scores_stride,
                           const float* queries, size_t queries_stride, struct tp_rows keys,
                           struct pace pace) {
  // A whole block in each iteration lets its vectors share the scale.
  const size_t step = type == TP_I8_BLOCKS ? TP_I8_BLOCK : CHANNEL_STEP;
  for (size_t key = 0; key < keys.rows; key += 2) {
    const char* even = keys.data + key * keys.stride;
    const char* odd = key + 1 < keys.rows ? even + keys.stride : even;
    keep_pace(pace);
    vf32 sums[TILE_ROWS][2] = {{{0}}};
    for (size_t channel = 0; channel < keys.columns; channel += step) {
      FOR_EACH(v, step / LANES) {
        const vf32 pair[] = {load_in_block(type, even, v * LANES, LANES),
                             load_in_block(type, odd, v * LANES, LANES)};
        FOR_EACH(row, rows) {
          vf32 query = v_load_f32(queries + row * queries_stride + channel + v * LANES);
          v_keep_in_register(&query);
          FOR_EACH(i, 2) { sums[row][i] = v_fma(query, pair[i], sums[row][i]); }
        }
      }
      even += tp_operand_bytes(type, step);
      odd += tp_operand_bytes(type, step);
    }
    FOR_EACH(half, (rows + 1) / 2) {
      const size_t row = 2 * half;
      const vu32 square[] = {(vu32)sums[row][0], (vu32)sums[row][1], (vu32)sums[row + 1][0],
                             (vu32)sums[row + 1][1]};
      const vu32 four = v_add_lanes(TP_F32, 4, square);
      v_store_bytes(scores + row * scores_stride + key, four, 2 * sizeof(float));
      if (row + 1 < rows) {
        v_store_bytes(scores + (row + 1) * scores_stride + key,
                      __builtin_shufflevector(four, four, EACH_LANE(LANE_ACROSS, 2)),
                      2 * sizeof(float));
      }
    }
  }
}

TP_INLINE void score_as(tp_element type, float* scores, size_t scores_stride, const float* queries,
                        size_t queries_stride, size_t rows, const struct tp_rows* keys,
                        struct tp_lookahead* ahead) {
  const struct pace pace =
      pace_for(ahead, keys->rows, tp_divide_up(rows, TILE_ROWS) * tp_divide_up(keys->rows, 2));
  for (size_t row = 0; row < rows; row += TILE_ROWS) {
    FOR_ROWS(score_tiles, type, rows - row, scores + row * scores_stride, scores_stride,
             queries + row * queries_stride, queries_stride, *keys, pace);
  }
}

static void score(float* scores, size_t scores_stride, const float* queries, size_t queries_stride,
                  size_t rows, const struct tp_rows* keys, struct tp_lookahead* ahead) {
  FOR_CACHE_TYPE(score_as, keys->type, scores, scores_stride, queries, queries_stride, rows, keys,
                 ahead);
}

// ---- Values ----

TP_INLINE void mix_tiles(tp_element type, size_t rows, float* totals, size_t totals_stride,
                         const float* weights, size_t weights_stride, struct tp_rows values,
                         struct pace pace) {
  for (size_t channel = 0; channel < values.columns; channel += CHANNEL_STEP) {
    keep_pace(pace);
    vf32 sums[TILE_ROWS][2];
    FOR_EACH(row, rows) {
      FOR_EACH(v, 2) {
        sums[row][v] = v_load_f32(totals + row * totals_stride + channel + v * LANES);
      }
    }
    // Both vectors lie in one block, if the type has those.
    const size_t within = type == TP_I8_BLOCKS ? channel % TP_I8_BLOCK : 0;
    const char* value = values.data + tp_operand_bytes(type, channel - within);
    for (size_t key = 0; key < values.rows; key++, value += values.stride) {
      const vf32 pair[] = {load_in_block(type, value, within, LANES),
                           load_in_block(type, value, within + LANES, LANES)};
      FOR_EACH(row, rows) {
        const vf32 weight = (vf32)v_load_splat(weights + row * weights_stride + key);
        FOR_EACH(v, 2) { sums[row][v] = v_fma(weight, pair[v], sums[row][v]); }
      }
    }
    FOR_EACH(row, rows) {
      FOR_EACH(v, 2) {
        v_store_f32(totals + row * totals_stride + channel + v * LANES, sums[row][v]);
      }
    }
  }
}

TP_INLINE void mix_as(tp_element type, float* totals, size_t totals_stride, const float* weights,
                      size_t weights_stride, size_t rows, const struct tp_rows* values,
                      struct tp_lookahead* ahead) {
  const struct pace pace =
      pace_for(ahead, values->rows, tp_divide_up(rows, TILE_ROWS) * values->columns / CHANNEL_STEP);
  for (size_t row = 0; row < rows; row += TILE_ROWS) {
    FOR_ROWS(mix_tiles, type, rows - row, totals + row * totals_stride, totals_stride,
             weights + row * weights_stride, weights_stride, *values, pace);
  }
}

static void mix(float* totals, size_t totals_stride, const float* weights, size_t weights_stride,
                size_t rows, const struct tp_rows* values, struct tp_lookahead* ahead) {
  FOR_CACHE_TYPE(mix_as, values->type, totals, totals_stride, weights, weights_stride, rows, values,
                 ahead);
}

// ---- The softmax ----

static void weigh(struct tp_mixture* mixture, size_t size, float* scores, size_t count) {
  for (; count % LANES != 0; count++) {
    scores[count] = -INFINITY;
  }
  // A finite maximum gives hidden keys a weight of 0 even if there are no others.
  vf32 maximum = v_splat(-FLT_MAX), sum = {0};
  for (size_t i = 0; i < count; i += LANES) {
    maximum = v_max(maximum, v_load_f32(scores + i));
  }
  maximum = v_reduce(V_MAX, maximum);
  for (size_t i = 0; i < count; i += LANES) {
    const vf32 weights = v_exp_weight(v_load_f32(scores + i) - maximum);
    v_store_f32(scores + i, weights);
    sum += weights;
  }
  mixture->maximum = maximum[0];
  mixture->sum = v_reduce(V_SUM, sum)[0];
  memset(mixture->values, 0, size * sizeof(float));
}

static void merge(struct tp_mixture* total, const struct tp_mixture* part, size_t size) {
  const float maximum = total->maximum > part->maximum ? total->maximum : part->maximum;
  const vf32 decays = v_exp((vf32){total->maximum - maximum, part->maximum - maximum});
  total->maximum = maximum;
  total->sum = total->sum * decays[0] + part->sum * decays[1];
  for (size_t i = 0; i < size; i += LANES) {
    v_store_f32(total->values + i, v_fma(v_load_f32(total->values + i), v_splat(decays[0]),
                                         v_load_f32(part->values + i) * decays[1]));
  }
}

const struct tp_dot_loops TP_FOR_ISA(tp_dot_loops) = {CHANNEL_STEP, score, weigh, mix, merge};
