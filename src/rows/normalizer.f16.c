// A row is measured and written as d = x * factor - shift. Most rows need neither, and take one
// pass to measure. A power of two as the factor keeps the squares of extreme values in range, and a
// shift near the mean keeps the variance from being a small difference of large sums.
#include "src/rows/normalizer.h"

#include <float.h>
#include <math.h>

#include "src/base/for_each.h"
#include "src/simd/floats.h"
#include "src/simd/transpose.h"

enum {
  CHAINS = 2,
  VECTORS = 4,  // In one step of a loop.
  STEP = VECTORS * LANES,
  // Sums move from f32 to f64 after this many channels, so that long rows do not drift.
  RUN = 64 * CHAINS * LANES,
  // The first shift is only as good as an f32 sum, and the second leaves less than an ulp.
  MAX_SHIFTS = 2,
};

struct moments {
  float factor;
  float shift;
  double share;  // One over the channels.
  double mean;   // Of d.
  double mean_square;
};

TP_INLINE void add_as(tp_element type, tp_element sum_type, char* sum, const char* input,
                      const char* residual, size_t channels) {
  size_t i = 0;
  for (; i + LANES <= channels; i += LANES) {
    const vf32 x = v_load_floats(type, input, i, LANES) + v_load_floats(type, residual, i, LANES);
    v_store_floats(sum_type, sum, i, x, LANES);
  }
  if (i != channels) {
    const size_t left = channels - i;
    const vf32 x = v_load_floats(type, input, i, left) + v_load_floats(type, residual, i, left);
    v_store_floats(sum_type, sum, i, x, left);
  }
}

static void add(const struct tp_norm* norm, char* sum, const char* input, const char* residual) {
  if (norm->sum_type == TP_F32) {
    FOR_FLOAT_TYPE(add_as, norm->input_type, TP_F32, sum, input, residual, norm->channels);
  } else if (norm->sum_type == TP_F16) {
    add_as(TP_F16, TP_F16, sum, input, residual, norm->channels);
  } else {
    add_as(TP_BF16, TP_BF16, sum, input, residual, norm->channels);
  }
}

// ---- Measuring ----

// One vector of a step. Sums need no order, and a bf16 is the high half of an f32, so a word gives
// two for an instruction each.
TP_INLINE vf32 load_unordered(tp_element type, const char* row, size_t index, size_t vector) {
  if (type != TP_BF16) {
    return v_load_floats(type, row, index + vector * LANES, LANES);
  }
  const vu32 pairs = v_load(row + index * sizeof(uint16_t) + vector / 2 * SIMD_BYTES);
  return (vf32)(vector % 2 == 0 ? pairs << 16 : pairs & 0xFFFF0000U);
}

struct sums {
  vf32 values[CHAINS];
  vf32 squares[CHAINS];
};

TP_INLINE void add_to_chain(struct sums* sums, size_t chain, vf32 d) {
  sums->values[chain] += d;
  sums->squares[chain] = v_fma(d, d, sums->squares[chain]);
}

// Adds a run to the moments. Its channels from `i` on are less than a step, and not yet summed.
TP_INLINE void end_run(tp_element type, struct moments* moments, struct sums* sums, const char* row,
                       size_t i, size_t end) {
  sums->values[0] += sums->values[1];
  sums->squares[0] += sums->squares[1];
  TP_NO_UNROLL
  for (; i < end; i += LANES) {
    const size_t count = tp_min(end - i, LANES);
    const vf32 d = v_fma(v_load_floats(type, row, i, count), v_splat(moments->factor),
                         v_splat(-moments->shift));
    add_to_chain(sums, 0, v_select(v_lane_indices() < (int32_t)count, d, v_splat(0)));
  }
  const vf32 both =
      (vf32)v_add_lanes(TP_F32, 2, (vu32[]){(vu32)sums->values[0], (vu32)sums->squares[0]});
  moments->mean += both[0] * moments->share;
  moments->mean_square += both[1] * moments->share;
}

TP_INLINE void measure_as(tp_element type, struct moments* moments, const char* row,
                          size_t channels) {
  const vf32 factor = v_splat(moments->factor), offset = v_splat(-moments->shift);
  moments->mean = moments->mean_square = 0;
  for (size_t first = 0; first < channels; first += RUN) {
    const size_t end = tp_min(first + RUN, channels);
    struct sums sums = {{{0}}, {{0}}};
    size_t i = first;
    for (; i + STEP <= end; i += STEP) {
      FOR_EACH(v, VECTORS) {
        add_to_chain(&sums, v % CHAINS, v_fma(load_unordered(type, row, i, v), factor, offset));
      }
    }
    end_run(type, moments, &sums, row, i, end);
  }
}

TP_NOINLINE void measure(tp_element type, struct moments* moments, const char* row,
                         size_t channels) {
  FOR_FLOAT_TYPE(measure_as, type, moments, row, channels);
}

// A power of two that brings the row's largest magnitude near 1.
TP_NOINLINE float factor_for(tp_element type, const char* row, size_t channels) {
  vf32 largest = v_splat(0x1p-120F);
  for (size_t i = 0; i < channels; i += LANES) {
    largest = v_max(largest, v_abs(v_load_floats(type, row, i, tp_min(channels - i, LANES))));
  }
  largest = v_min(v_reduce(V_MAX, largest), v_splat(0x1p120F));
  return 1 / ((vf32)((vu32)largest & 0x7F800000U))[0];
}

// Measures a row again if its plain moments are not good enough.
TP_INLINE void refine(tp_element type, const struct tp_norm* norm, const char* row,
                      struct moments* moments) {
  // The variance may be some 2^-60 times the mean square, and must not underflow either.
  if (moments->mean_square < 0x1p-50 || moments->mean_square > FLT_MAX) {
    moments->factor = factor_for(type, row, norm->channels);
    measure(type, moments, row, norm->channels);
  }
  if (!norm->centers) {
    moments->mean = 0;
  }
  for (size_t i = 0; i < MAX_SHIFTS && 2 * moments->mean * moments->mean > moments->mean_square;
       i++) {
    moments->shift += (float)moments->mean;
    measure(type, moments, row, norm->channels);
  }
}

// ---- Writing ----

// The normalized value is (x * factor + offset) * scale + center.
struct affine {
  float factor, offset, scale, center;
};

TP_INLINE struct affine affine_for(tp_element type, const struct tp_norm* norm, const char* row,
                                   struct moments* moments) {
  refine(type, norm, row, moments);
  const double spread = moments->mean_square - moments->mean * moments->mean +
                        (double)norm->epsilon * moments->factor * moments->factor;
  const double scale = !isfinite(spread) ? NAN : spread > 0x1p-250 ? 1 / sqrt(spread) : 0;
  return (struct affine){moments->factor, -moments->shift, (float)scale,
                         (float)(-moments->mean * scale)};
}

TP_INLINE vf32 result_of(vf32 x, const float* weight, const float* bias, size_t count,
                         struct affine map) {
  const vf32 d = v_fma(x, v_splat(map.factor), v_splat(map.offset));
  return v_fma(v_fma(d, v_splat(map.scale), v_splat(map.center)),
               (vf32)v_load_as(TP_F32, weight, count), (vf32)v_load_as(TP_F32, bias, count));
}

// One row to write, and a later one to measure meanwhile, so that reading and writing overlap.
struct sweep {
  char* output;
  const char* row;
  struct affine map;
  const char* later;
  struct moments* moments;  // Of the later row: plain, and still 0.
};

// The sums are those that measure() gives.
TP_INLINE void sweep_as(tp_element output_type, tp_element type, const struct tp_norm* norm,
                        struct sweep at) {
  // An absent weight or bias stays on these.
  static const vf32 ones[VECTORS] = {{EACH_LANE(LANE_SAME, 1)},
                                     {EACH_LANE(LANE_SAME, 1)},
                                     {EACH_LANE(LANE_SAME, 1)},
                                     {EACH_LANE(LANE_SAME, 1)}},
                    zeros[VECTORS];
  const float* weight = norm->weight != NULL ? norm->weight : (const float*)ones;
  const float* bias = norm->bias != NULL ? norm->bias : (const float*)zeros;
  const size_t weight_step = norm->weight != NULL ? STEP : 0,
               bias_step = norm->bias != NULL ? STEP : 0;
  const size_t channels = norm->channels;
  size_t i = 0;
  for (size_t first = 0; first < channels; first += RUN) {
    const size_t end = tp_min(first + RUN, channels);
    struct sums sums = {{{0}}, {{0}}};
    for (; i + STEP <= end; i += STEP, weight += weight_step, bias += bias_step) {
      FOR_EACH(v, VECTORS) {
        add_to_chain(&sums, v % CHAINS, load_unordered(type, at.later, i, v));
      }
      FOR_EACH(pair, VECTORS / 2) {
        vf32 results[2];
        FOR_EACH(v, 2) {
          const size_t offset = (2 * pair + v) * LANES;
          results[v] = result_of(v_load_floats(type, at.row, i + offset, LANES), weight + offset,
                                 bias + offset, LANES, at.map);
        }
        v_store_float_pair(output_type, at.output, i + 2 * pair * LANES, results);
      }
    }
    end_run(type, at.moments, &sums, at.later, i, end);
  }
  TP_NO_UNROLL
  for (; i < channels; i += LANES, weight += LANES, bias += LANES) {
    const size_t count = tp_min(channels - i, LANES);
    v_store_floats(output_type, at.output, i,
                   result_of(v_load_floats(type, at.row, i, count), weight, bias, count, at.map),
                   count);
  }
}

TP_INLINE void sweep_from(tp_element type, const struct tp_norm* norm, struct sweep at) {
  FOR_FLOAT_TYPE(sweep_as, norm->output_type, type, norm, at);
}

// Where a row is normalized from.
TP_INLINE const char* row_at(const struct tp_norm_rows* rows, size_t row) {
  return rows->residual != NULL ? rows->sum + (row & rows->sum_mask) * rows->sum_stride
                                : rows->input + row * rows->input_stride;
}

TP_INLINE const char* prepare_row(const struct tp_norm* norm, const struct tp_norm_rows* rows,
                                  size_t row) {
  if (rows->residual != NULL) {
    add(norm, (char*)row_at(rows, row), rows->input + row * rows->input_stride,
        rows->residual + row * rows->residual_stride);
  }
  return row_at(rows, row);
}

// Rows are measured two ahead of the one that is written, so that none waits for its square root.
static void normalize(const struct tp_norm* norm, const struct tp_norm_rows* rows) {
  const tp_element type = rows->residual != NULL ? norm->sum_type : norm->input_type;
  const struct moments plain = {.factor = 1, .share = 1 / (double)norm->channels};
  struct moments moments = plain;
  measure(type, &moments, prepare_row(norm, rows, 0), norm->channels);
  struct affine map = affine_for(type, norm, row_at(rows, 0), &moments), next_map = map;
  if (rows->count > 1) {
    moments = plain;
    measure(type, &moments, prepare_row(norm, rows, 1), norm->channels);
  }
  for (size_t i = 0; i < rows->count; i++, map = next_map) {
    if (i + 1 < rows->count) {
      next_map = affine_for(type, norm, row_at(rows, i + 1), &moments);
    }
    moments = plain;
    // The last two rows measure themselves, to no purpose.
    const char* later = i + 2 < rows->count ? prepare_row(norm, rows, i + 2) : row_at(rows, i);
    const struct sweep at = {rows->output + i * rows->output_stride, row_at(rows, i), map, later,
                             &moments};
    FOR_FLOAT_TYPE(sweep_from, type, norm, at);
  }
}

const struct tp_normalizer TP_FOR_ISA(tp_normalizer) = {normalize};
