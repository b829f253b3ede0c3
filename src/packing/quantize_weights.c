#include "src/packing/quantize_weights.h"

#include <string.h>

#include "src/base/error.h"
#include "src/base/float_mode.h"
#include "src/base/scratch.h"
#include "src/packing/copy.h"
#include "src/packing/weights.h"
#include "src/registry/registry.h"
#include "src/rows/quantizer.h"

// Columns are brought into scratch a few at a time, as f32 rows, with one row of int8 after them.
enum { MAX_COLUMNS = 16 };

static size_t floats_per_row(size_t k) { return tp_align(k, 16) | 16; }

struct job {
  enum tp_quantization format;
  size_t k;
  size_t block_size;
  uint8_t* values;
  void* scales;
  int8_t* levels;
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

// The least scale that clips nothing. 4 bits are too few to waste the level -8.
static float scale_for(enum tp_quantization format, struct tp_range range) {
  const float above = range.highest / (format == TP_QC8W ? 127.0F : 7.0F);
  const float below = range.lowest / (format == TP_QC8W ? -127.0F : -8.0F);
  const float least = range.highest > 0 || range.lowest < 0 ? FLT_MIN : 0;  // Or it is flushed.
  const float scale = fmaxf(fabsf(above > below ? above : below), least);
  return format == TP_QB4W ? tp_round_up_to_bf16(scale) : scale;
}

static enum xnn_status quantize_column(const struct job* job, size_t column, const float* weights) {
  int8_t* levels = job->format == TP_QC8W ? (int8_t*)job->values + column * job->k : job->levels;
  for (size_t i = 0, index = column * (job->k / job->block_size); i < job->k;
       i += job->block_size, index++) {
    const float scale = scale_for(job->format, range_of(weights + i, job->block_size));
    tp_kernels.quantizer->to_qd8(
        levels + i, 0, TP_I8,
        &(struct tp_rows){(const char*)(weights + i), 0, 1, job->block_size, TP_F32},
        &(struct xnn_quantization_params){0, scale > 0 ? scale : INFINITY});
    const size_t size = job->format == TP_QB4W ? sizeof(uint16_t) : sizeof(float);
    memcpy((char*)job->scales + index * size, (const char*)&scale + sizeof(scale) - size, size);
  }
  if (job->format != TP_QC8W) {
    const size_t bytes = (job->k + 1) / 2;
    levels[job->k] = 0;
    for (size_t i = 0; i < bytes; i++) {
      job->values[column * bytes + i] =
          (uint8_t)((levels[2 * i] + 8) | (levels[2 * i + 1] + 8) << 4);
    }
  }
  return xnn_status_success;
}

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
      TP_TRY(visit(job, first + i, rows + i * stride));
    }
  }
  return xnn_status_success;
}

enum xnn_status tp_quantize_columns(enum tp_quantization format, size_t k, size_t n,
                                    size_t block_size, const struct tp_matrix* b, void* values,
                                    void* scales) {
  if (k > TP_MAX_QUANTIZED_K) {
    return TP_FAIL(unsupported_parameter,
                   "k %zu is over the limit of %d, past which 32-bit sums could wrap", k,
                   TP_MAX_QUANTIZED_K);
  }
  const size_t row_bytes = MAX_COLUMNS * floats_per_row(k) * sizeof(float);
  struct tp_scratch scratch;
  TP_TRY(tp_scratch_acquire(&scratch, row_bytes + floats_per_row(k)));
  float* rows = (float*)scratch.data;
  const tp_float_mode caller = tp_enter_kernel_float_mode();
  const struct job job = {format, k, block_size, values, scales, (int8_t*)scratch.data + row_bytes};
  enum xnn_status status = for_each_column(check_column, &job, b, n, rows);
  if (status == xnn_status_success) {
    status = for_each_column(quantize_column, &job, b, n, rows);
  }
  tp_write_float_mode(caller);
  tp_scratch_release(&scratch);
  return status;
}
