// A row is measured and written as d = x * factor - shift. Most rows need neither, and take one
// pass to measure. A power of two as the factor keeps the squares of extreme values in range, and a
// shift near the mean keeps the variance from being a small difference of large sums.
#include "src/rows/normalizer.h"

#include <float.h>
#include <math.h>

#include "src/simd/floats.h"

enum {
  CHAINS = 4,
  // Sums move from f32 to f64 after this many channels, so that long rows do not drift.
  RUN = 64 * CHAINS * LANES,
  // The first shift is only as good as an f32 sum, and the second leaves less than an ulp.
  MAX_SHIFTS = 2,
};

struct moments {
  float factor;
  float shift;
  double mean;  // Of d.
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

// `is_plain` is a constant, which says that there is no factor and no shift.
TP_INLINE void measure_as(tp_element type, bool is_plain, struct moments* moments, const char* row,
                          size_t channels) {
  const vf32 factor = v_splat(moments->factor), offset = v_splat(-moments->shift);
  double total = 0, total_squares = 0;
  for (size_t i = 0; i < channels;) {
    const size_t end = tp_min(i + RUN, channels);
    vf32 sums[CHAINS] = {{0}}, squares[CHAINS] = {{0}};
    for (; i + CHAINS * LANES <= end; i += CHAINS * LANES) {
      TP_UNROLL
      for (size_t chain = 0; chain < CHAINS; chain++) {
        const vf32 x = v_load_floats(type, row, i + chain * LANES, LANES);
        const vf32 d = is_plain ? x : v_fma(x, factor, offset);
        sums[chain] += d;
        squares[chain] = v_fma(d, d, squares[chain]);
      }
    }
    vf32 sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    vf32 square = (squares[0] + squares[1]) + (squares[2] + squares[3]);
    for (; i < end; i += LANES) {
      const size_t count = tp_min(end - i, LANES);
      const vf32 x = v_fma(v_load_floats(type, row, i, count), factor, offset);
      const vf32 d = v_select(v_lane_indices() < (int32_t)count, x, v_splat(0));
      sum += d;
      square = v_fma(d, d, square);
    }
    total += v_reduce(V_SUM, sum)[0];
    total_squares += v_reduce(V_SUM, square)[0];
  }
  moments->mean = total * (1.0 / (double)channels);
  moments->mean_square = total_squares * (1.0 / (double)channels);
}

TP_NOINLINE void measure_again(tp_element type, struct moments* moments, const char* row,
                               size_t channels) {
  FOR_FLOAT_TYPE(measure_as, type, false, moments, row, channels);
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

TP_INLINE struct moments measure(tp_element type, const struct tp_norm* norm, const char* row) {
  struct moments moments = {.factor = 1};
  measure_as(type, true, &moments, row, norm->channels);
  // The variance may be some 2^-60 times the mean square, and must not underflow either.
  if (moments.mean_square < 0x1p-50 || moments.mean_square > FLT_MAX) {
    moments.factor = factor_for(type, row, norm->channels);
    measure_again(type, &moments, row, norm->channels);
  }
  if (!norm->centers) {
    moments.mean = 0;
  }
  for (size_t i = 0; i < MAX_SHIFTS && 2 * moments.mean * moments.mean > moments.mean_square; i++) {
    moments.shift += (float)moments.mean;
    measure_again(type, &moments, row, norm->channels);
  }
  return moments;
}

// ---- Writing ----

// Where a weight or a bias is absent, a mask of 0 keeps the index on two vectors of constants.
struct per_channel {
  const float* data;
  size_t mask;
};

// The normalized value is d * scale + center.
struct affine {
  vf32 factor, offset, scale, center;
  struct per_channel weight, bias;
};

// From `index + within` on, where `within` is 0 or LANES.
TP_INLINE vf32 result_at(tp_element type, const char* row, size_t index, size_t within,
                         size_t count, const struct affine* map) {
  const vf32 d = v_fma(v_load_floats(type, row, index + within, count), map->factor, map->offset);
  const float* weight = map->weight.data + (index & map->weight.mask) + within;
  const float* bias = map->bias.data + (index & map->bias.mask) + within;
  return v_fma(v_fma(d, map->scale, map->center), (vf32)v_load_as(TP_F32, weight, count),
               (vf32)v_load_as(TP_F32, bias, count));
}

// It fetches the next row's input meanwhile, so that memory is never idle.
TP_INLINE void write_as(tp_element output_type, tp_element type, char* output, const char* row,
                        size_t channels, const struct affine* map, uintptr_t next) {
  size_t i = 0;
  for (; i + 2 * LANES <= channels; i += 2 * LANES) {
    for (size_t byte = 0; byte < 2 * LANES * tp_type_bytes(type); byte += TP_CACHE_LINE) {
      __builtin_prefetch((const void*)(next + i * tp_type_bytes(type) + byte));
    }
    const vf32 results[] = {result_at(type, row, i, 0, LANES, map),
                            result_at(type, row, i, LANES, LANES, map)};
    v_store_float_pair(output_type, output, i, results);
  }
  for (; i < channels; i += LANES) {
    const size_t count = tp_min(channels - i, LANES);
    v_store_floats(output_type, output, i, result_at(type, row, i, 0, count, map), count);
  }
}

TP_INLINE void normalize_as(tp_element type, const struct tp_norm* norm, char* output,
                            const char* row, uintptr_t next) {
  static const vf32 ones[] = {{EACH_LANE(LANE_SAME, 1)}, {EACH_LANE(LANE_SAME, 1)}}, zeros[2];
  const struct moments moments = measure(type, norm, row);
  const double spread = moments.mean_square - moments.mean * moments.mean +
                        (double)norm->epsilon * moments.factor * moments.factor;
  const double scale = !isfinite(spread) ? NAN : spread > 0x1p-250 ? 1 / sqrt(spread) : 0;
  const struct affine map = {v_splat(moments.factor),
                             v_splat(-moments.shift),
                             v_splat((float)scale),
                             v_splat((float)(-moments.mean * scale)),
                             norm->weight != NULL ? (struct per_channel){norm->weight, SIZE_MAX}
                                                  : (struct per_channel){(const float*)ones, 0},
                             norm->bias != NULL ? (struct per_channel){norm->bias, SIZE_MAX}
                                                : (struct per_channel){(const float*)zeros, 0}};
  FOR_FLOAT_TYPE(write_as, norm->output_type, type, output, row, norm->channels, &map, next);
}

static void normalize(const struct tp_norm* norm, const struct tp_norm_rows* rows) {
  for (size_t i = 0; i < rows->count; i++) {
    const char* row = rows->input + i * rows->input_stride;
    const uintptr_t next = (uintptr_t)row + rows->input_stride;
    tp_element type = norm->input_type;
    if (rows->residual != NULL) {
      char* sum = rows->sum + i * rows->sum_stride;
      add(norm, sum, row, rows->residual + i * rows->residual_stride);
      row = sum;
      type = norm->sum_type;
    }
    FOR_FLOAT_TYPE(normalize_as, type, norm, rows->output + i * rows->output_stride, row, next);
  }
}

const struct tp_normalizer TP_FOR_ISA(tp_normalizer) = {normalize};
