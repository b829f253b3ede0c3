#include "src/packing/input.h"

#include <math.h>
#include <string.h>

#include "src/packing/converter.h"
#include "src/packing/copy.h"
#include "src/packing/quantizer.h"
#include "src/registry/registry.h"

// The quantizers take contiguous values, so strided rows reach them a piece at a time.
enum { PIECE = 8 * TP_I16_BLOCK };

struct piece {
  const void* values;
  enum tp_type type;
  size_t count;
};

static struct piece next_piece(const struct tp_matrix* a, size_t row, size_t first, size_t k,
                               float* buffer) {
  const struct tp_matrix part = tp_submatrix(a, row, first);
  if (a->column_stride == 1) {
    return (struct piece){part.data, a->type, k - first};
  }
  const size_t count = tp_min(k - first, PIECE);
  tp_gather(buffer, 0, TP_F32, &part, 1, count);
  return (struct piece){buffer, TP_F32, count};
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
  float buffer[PIECE];
  for (size_t row = 0; row < rows; row++) {
    struct tp_range range = {0, 0, true};
    for (size_t i = 0; i < k;) {
      const struct piece piece = next_piece(a, row, i, k, buffer);
      tp_kernels.quantizer->widen_range(&range, piece.values, piece.type, piece.count);
      i += piece.count;
    }
    params[row] = tp_qd8_params(range);
  }
}

static void quantize_row(char* to, const struct tp_family* family, const struct tp_matrix* a,
                         size_t row, size_t k, const struct xnn_quantization_params* params) {
  float buffer[PIECE];
  for (size_t i = 0; i < k;) {
    const struct piece piece = next_piece(a, row, i, k, buffer);
    void* values = to + i * tp_type_bytes(family->input_type);
    if (family->scaling == tp_weight_and_input_scales) {
      float* scales = (float*)(void*)(to + value_bytes(family, k));
      tp_kernels.quantizer->to_i16_blocks(values, scales + i / TP_I16_BLOCK, piece.values,
                                          piece.type, piece.count);
    } else if (family->input_type == TP_I16) {
      // The bytes go in the upper half of the row, and widening never overtakes them.
      char* bytes = (char*)values + piece.count;
      tp_kernels.quantizer->to_qd8(bytes, TP_I8, piece.values, piece.type, piece.count,
                                   params[row]);
      tp_kernels.converter->convert(values, 0, TP_I16,
                                    &(struct tp_rows){bytes, 0, 1, piece.count, TP_I8});
    } else {
      tp_kernels.quantizer->to_qd8(values, family->input_type, piece.values, piece.type,
                                   piece.count, params[row]);
    }
    i += piece.count;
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
    for (size_t row = 0; row < rows; row++) {
      quantize_row(to + row * stride, family, a, row, k, params);
    }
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
