#include "src/packing/input.h"

#include <string.h>

#include "src/packing/converter.h"
#include "src/packing/copy.h"
#include "src/packing/quantizer.h"
#include "src/registry/registry.h"

// The quantizers take contiguous rows, so strided ones reach them a piece at a time.
enum { PIECE_ROWS = 32, GATHERED_ROWS = 8, GATHERED_K = 2 * TP_I16_BLOCK };

typedef float piece_buffer[GATHERED_ROWS][GATHERED_K];

static size_t piece_rows(const struct tp_matrix* a) {
  return a->column_stride == 1 ? PIECE_ROWS : GATHERED_ROWS;
}

// As much as can be had of `rows` rows, from (row, first) up to k.
static struct tp_rows next_piece(const struct tp_matrix* a, size_t row, size_t rows, size_t first,
                                 size_t k, piece_buffer buffer) {
  const struct tp_matrix part = tp_submatrix(a, row, first);
  if (a->column_stride == 1) {
    return (struct tp_rows){part.data, a->row_stride * tp_type_bytes(a->type), rows, k - first,
                            a->type};
  }
  const size_t count = tp_min(k - first, GATHERED_K);
  tp_gather(buffer, sizeof(buffer[0]), TP_F32, &part, rows, count);
  return (struct tp_rows){(const char*)buffer, sizeof(buffer[0]), rows, count, TP_F32};
}

static size_t value_bytes(const struct tp_family* family, size_t k) {
  return tp_align(k, family->k_step) * tp_type_bytes(family->input_type);
}

size_t tp_staged_stride(const struct tp_family* family, size_t k) {
  size_t bytes = value_bytes(family, k);
  if (family->scaling == tp_weight_and_input_scales) {
    bytes += tp_divide_up(k, TP_I16_BLOCK) * sizeof(float);
  }
  // An odd number of cache lines spreads the rows over all cache sets.
  return bytes <= (size_t)4 * TP_CACHE_LINE ? bytes
                                            : tp_align(bytes, TP_CACHE_LINE) | TP_CACHE_LINE;
}

void tp_choose_row_params(struct xnn_quantization_params* params, const struct tp_matrix* a,
                          size_t rows, size_t k) {
  piece_buffer buffer;
  struct tp_range ranges[PIECE_ROWS];
  for (size_t row = 0; row < rows; row += piece_rows(a)) {
    const size_t count = tp_min(rows - row, piece_rows(a));
    for (size_t i = 0; i < count; i++) {
      ranges[i] = (struct tp_range){0, 0, true};
    }
    for (size_t first = 0; first < k;) {
      const struct tp_rows piece = next_piece(a, row, count, first, k, buffer);
      tp_kernels.quantizer->widen_ranges(ranges, &piece);
      first += piece.columns;
    }
    for (size_t i = 0; i < count; i++) {
      params[row + i] = tp_qd8_params(ranges[i]);
    }
  }
}

// The piece goes `first` values into staged rows of `k`.
static void quantize_piece(char* to, size_t stride, const struct tp_family* family,
                           const struct tp_rows* piece, size_t first, size_t k,
                           const struct xnn_quantization_params* params) {
  char* values = to + first * tp_type_bytes(family->input_type);
  if (family->scaling == tp_weight_and_input_scales) {
    for (size_t row = 0; row < piece->rows; row++) {
      float* scales = (float*)(void*)(to + row * stride + value_bytes(family, k));
      tp_kernels.quantizer->to_i16_blocks(
          (int16_t*)(void*)(values + row * stride), scales + first / TP_I16_BLOCK,
          piece->data + row * piece->stride, piece->type, piece->columns);
    }
  } else if (family->input_type == TP_I16) {
    // The bytes go in the upper half of each row, and widening never overtakes them.
    const struct tp_rows bytes = {values + piece->columns, stride, piece->rows, piece->columns,
                                  TP_I8};
    tp_kernels.quantizer->to_qd8(values + piece->columns, stride, TP_I8, piece, params);
    tp_kernels.converter->convert(values, stride, TP_I16, &bytes);
  } else {
    tp_kernels.quantizer->to_qd8(values, stride, family->input_type, piece, params);
  }
}

static void quantize_rows(char* to, size_t stride, const struct tp_family* family,
                          const struct tp_matrix* a, size_t rows, size_t k,
                          const struct xnn_quantization_params* params) {
  piece_buffer buffer;
  for (size_t row = 0; row < rows; row += piece_rows(a)) {
    for (size_t first = 0; first < k;) {
      const struct tp_rows piece =
          next_piece(a, row, tp_min(rows - row, piece_rows(a)), first, k, buffer);
      quantize_piece(to + row * stride, stride, family, &piece, first, k,
                     params != NULL ? params + row : NULL);
      first += piece.columns;
    }
  }
}

// As struct tp_family describes it.
static void pair_rows(char* first, char* second, size_t bytes) {
  for (size_t i = 0; i < bytes; i += 16) {
    char high[8];
    memcpy(high, first + i + 8, 8);
    memcpy(first + i + 8, second + i, 8);
    memcpy(second + i, high, 8);
  }
}

void tp_stage_input(struct tp_strip* strip, char* to, const struct tp_family* family,
                    const struct tp_matrix* a, size_t rows, size_t k,
                    const struct xnn_quantization_params* params) {
  const size_t stride = tp_staged_stride(family, k);
  const size_t padded = value_bytes(family, k);
  const size_t used = k * tp_type_bytes(family->input_type);
  for (size_t row = 0; padded != used && row < rows; row++) {
    // Padding is shorter than a step, and one small store is cheaper than a call. The values then
    // overwrite the rest.
    if (padded >= 16 && padded - used <= 16) {
      memset(to + row * stride + padded - 16, 0, 16);
    } else {
      memset(to + row * stride + used, 0, padded - used);
    }
  }
  if (tp_type_in(a->type, TP_FLOAT_TYPES) && !tp_type_in(family->input_type, TP_FLOAT_TYPES)) {
    quantize_rows(to, stride, family, a, rows, k, params);
  } else {
    tp_gather(to, stride, family->input_type, a, rows, k);
  }
  for (size_t row = 1; family->pairs_rows && row < rows; row += 2) {
    pair_rows(to + (row - 1) * stride, to + row * stride, padded);
  }
  strip->k = tp_align(k, family->k_step);
  strip->a = to;
  strip->a_stride = stride;
  strip->a_is_signed = false;
  strip->a_scales_offset = padded;
}
