#include "src/packing/quantize_weights.h"

#include <string.h>

#include "src/base/error.h"
#include "src/base/float_mode.h"
#include "src/base/scratch.h"
#include "src/packing/copy.h"
#include "src/registry/registry.h"
#include "src/rows/quantizer.h"

// Columns are brought into scratch a few at a time, as f32 rows.
enum { MAX_COLUMNS = 16 };

static size_t floats_per_row(size_t k) { return tp_align(k, 16) | 16; }

struct job {
  enum tp_quantization format;
  size_t k;
  size_t block_size;
  uint8_t* values;
  void* scales;
};

static struct tp_range range_of(const float* values, size_t count) {
  struct tp_range range = {0, 0, true};
  tp_kernels.quantizer->widen_ranges(&range,
                                     &(struct tp_rows){(const char*)values, 0, 1, count, TP_F32});
  return range;
}

static enum xnn_status check_column(const struct job* job, size_t column, const float* weights) {
  if (range_of(weights, job->k).is_finite) {
    return xnn_status_success;
  }
  size_t row = 0;
  while (isfinite(weights[row])) {
    row++;
  }
  return TP_FAIL(invalid_parameter, "b is %g at row %zu, column %zu, and must be finite",
                 (double)weights[row], row, column);
}

// A scale under FLT_MIN would be flushed to zero, and all its weights with it.
static float normal_scale(float scale) { return copysignf(fmaxf(fabsf(scale), FLT_MIN), scale); }

// The least scale that clips nothing.
static enum xnn_status quantize_to_bytes(const struct job* job, size_t column,
                                         const float* weights) {
  const struct tp_range range = range_of(weights, job->k);
  const float largest = fmaxf(range.highest, -range.lowest);
  const float scale = largest > 0 ? normal_scale(largest / INT8_MAX) : 0;
  tp_kernels.quantizer->to_qd8(job->values + column * job->k, 0, TP_I8,
                               &(struct tp_rows){(const char*)weights, 0, 1, job->k, TP_F32},
                               &(struct xnn_quantization_params){0, scale > 0 ? scale : INFINITY});
  memcpy((float*)job->scales + column, &scale, sizeof(scale));
  return xnn_status_success;
}

// ---- 4 bits ----

// Where a block's weight of largest magnitude may go. It goes below zero whatever its sign, because
// that side has a level more. The first clips nothing, and the others trade that for finer steps.
static const float lowest_levels[] = {-7.0F, -7.5F, -7.75F, -8.0F, -8.25F, -8.5F};

// Four at a time, which every processor has vectors for.
typedef float quad __attribute__((vector_size(4 * sizeof(float))));
typedef int32_t whole_quad __attribute__((vector_size(sizeof(quad))));

static quad load_quad(const float* weights) {
  quad values;
  memcpy(&values, weights, sizeof(values));
  return values;
}

// For values under 9 in magnitude. The last place of 1.5 * 2^23 is worth 1, so adding it rounds.
static whole_quad nearest_levels(quad values) {
  const whole_quad levels = (whole_quad)(values + 0x1.8p23F) - 0x4B400000;
  return levels + (levels > 7) + (levels > 8) - (levels < -8);
}

// Relative to the square of `largest`, so that it cannot overflow.
static float squared_error(const float* weights, size_t count, float largest, float scale) {
  const float multiplier = 1 / scale, step = scale / largest;
  quad sums = {0};
  for (size_t i = 0; i < count; i += 4) {
    const quad values = load_quad(weights + i) * multiplier;
    const quad errors = values - __builtin_convertvector(nearest_levels(values), quad);
    sums += errors * errors;
  }
  return (sums[0] + sums[1] + sums[2] + sums[3]) * step * step;
}

static float choose_scale(enum tp_quantization format, const float* weights, size_t count) {
  const struct tp_range range = range_of(weights, count);
  const float largest = range.highest > -range.lowest ? range.highest : range.lowest;
  float best = 0, least_error = INFINITY;
  for (size_t i = 0; i < TP_COUNT(lowest_levels) && largest != 0; i++) {
    const float exact = normal_scale(largest / lowest_levels[i]);
    const float scale =
        format == TP_QB4W ? copysignf(tp_round_up_to_bf16(fabsf(exact)), exact) : exact;
    const float error = squared_error(weights, count, largest, scale);
    if (error < least_error) {
      least_error = error;
      best = scale;
    }
  }
  return best;
}

// `weights` is followed by zeros, up to a whole quad.
static enum xnn_status quantize_to_nibbles(const struct job* job, size_t column,
                                           const float* weights) {
  const size_t size = job->format == TP_QB4W ? sizeof(uint16_t) : sizeof(float);
  char* scales = (char*)job->scales + column * tp_divide_up(job->k, job->block_size) * size;
  uint8_t* bytes = job->values + column * tp_divide_up(job->k, 2);
  for (size_t first = 0; first < job->k; first += job->block_size, scales += size) {
    const size_t count = tp_min(job->k - first, job->block_size);
    const float scale = choose_scale(job->format, weights + first, count);
    const float multiplier = scale != 0 ? 1 / scale : 0;
    memcpy(scales, (const char*)&scale + sizeof(scale) - size, size);
    for (size_t i = 0; i < count; i += 4) {
      const whole_quad nibbles = nearest_levels(load_quad(weights + first + i) * multiplier) + 8;
      *bytes++ = (uint8_t)(nibbles[0] | nibbles[1] << 4);
      if (i + 2 < count) {
        *bytes++ = (uint8_t)(nibbles[2] | nibbles[3] << 4);
      }
    }
  }
  return xnn_status_success;
}

// ---- All columns ----

typedef enum xnn_status (*column_fn)(const struct job* job, size_t column, const float* weights);

static enum xnn_status for_each_column(column_fn visit, const struct job* job,
                                       const struct tp_matrix* b, size_t n, float* rows) {
  const struct tp_matrix columns = tp_transposed(b);
  const size_t stride = floats_per_row(job->k);
  for (size_t first = 0; first < n; first += MAX_COLUMNS) {
    const struct tp_matrix part = tp_submatrix(&columns, first, 0);
    const size_t count = tp_min(MAX_COLUMNS, n - first);
    tp_gather(rows, stride * sizeof(float), TP_F32, &part, count, job->k);
    for (size_t i = 0; i < count; i++) {
      memset(rows + i * stride + job->k, 0, (tp_align(job->k, 4) - job->k) * sizeof(float));
      TP_TRY(visit(job, first + i, rows + i * stride));
    }
  }
  return xnn_status_success;
}

enum xnn_status tp_quantize_columns(enum tp_quantization format, size_t k, size_t n,
                                    size_t block_size, const struct tp_matrix* b, void* values,
                                    void* scales) {
  const size_t row_bytes =
      tp_size_product(tp_min(n, MAX_COLUMNS) * sizeof(float), floats_per_row(k));
  struct tp_scratch scratch;
  TP_TRY(tp_scratch_acquire(&scratch, row_bytes));
  float* rows = (float*)scratch.data;
  const tp_float_mode caller = tp_enter_kernel_float_mode();
  const struct job job = {format, k, block_size, values, scales};
  enum xnn_status status = for_each_column(check_column, &job, b, n, rows);
  if (status == xnn_status_success) {
    status = for_each_column(format == TP_QC8W ? quantize_to_bytes : quantize_to_nibbles, &job, b,
                             n, rows);
  }
  tp_write_float_mode(caller);
  tp_scratch_release(&scratch);
  return status;
}
