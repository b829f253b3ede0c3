#include "src/packing/input.h"

#include <string.h>

#include "src/packing/copy.h"
#include "src/registry/registry.h"
#include "src/rows/block_quantizer.h"
#include "src/rows/quantizer.h"

// ---- Patches ----
//
// The quantizers take contiguous rows, a patch of them in each call. Other rows are gathered into
// a buffer first, which makes their patches smaller.

enum { PATCH_ROWS = 32, GATHERED_ROWS = 8, GATHERED_K = 2 * TP_I16_BLOCK };

struct patches {
  const struct tp_matrix* a;
  size_t rows;
  size_t k;
  size_t row;  // Where the current patch starts.
  size_t first_k;
  struct tp_rows current;
  float buffer[GATHERED_ROWS][GATHERED_K];
};

TP_INLINE void open_patches(struct patches* patches, const struct tp_matrix* a, size_t rows,
                            size_t k) {
  patches->a = a;
  patches->rows = rows;
  patches->k = k;
  patches->row = patches->first_k = 0;
  patches->current = (struct tp_rows){0};
}

// Goes along k, and then on to the next rows. Returns false at the end.
TP_INLINE bool next_patch(struct patches* patches) {
  const struct tp_matrix* a = patches->a;
  patches->first_k += patches->current.columns;
  if (patches->first_k == patches->k) {
    patches->first_k = 0;
    patches->row += patches->current.rows;
  }
  const size_t rows = patches->rows - patches->row, k = patches->k - patches->first_k;
  if (rows == 0 || k == 0) {
    return false;
  }
  const struct tp_matrix part = tp_submatrix(a, patches->row, patches->first_k);
  if (a->column_stride == 1) {
    patches->current = (struct tp_rows){part.data, a->row_stride * tp_type_bytes(a->type),
                                        tp_min(rows, PATCH_ROWS), k, a->type};
  } else {
    patches->current = (struct tp_rows){(const char*)patches->buffer, sizeof(patches->buffer[0]),
                                        tp_min(rows, GATHERED_ROWS), tp_min(k, GATHERED_K), TP_F32};
    tp_gather(patches->buffer, patches->current.stride, TP_F32, &part, patches->current.rows,
              patches->current.columns);
  }
  return true;
}

// ---- The stagers ----

static void write_converted(char* to, const struct tp_input_view* view,
                            const struct tp_family* family, const struct tp_matrix* a, size_t rows,
                            size_t k) {
  tp_gather(to, view->stride, family->input_type, a, rows, k);
}

const struct tp_input_stager tp_converting_stager = {.write = write_converted};

// The kernels multiply by weights that still hold their zero point z. That adds z times the sum of
// the row's true values to each result, which this offset takes off again.
static void measure_sums(struct tp_input_view* view, void* terms, const struct tp_layout* layout,
                         const struct tp_matrix* a, size_t rows) {
  if (layout->weight_zero_point == 0) {
    return;
  }
  int32_t* offsets = terms;
  for (size_t row = 0; row < rows; row++) {
    const int32_t sum = tp_kernels.converter->sum(tp_submatrix(a, row, 0).data, a->type, layout->k);
    offsets[row] =
        ((int32_t)layout->k * layout->input_zero_point - sum) * layout->weight_zero_point;
  }
  view->offsets = offsets;
}

const struct tp_input_stager tp_summing_stager = {
    .measure = measure_sums, .term_bytes = sizeof(int32_t), .write = write_converted};

void tp_choose_row_params(struct xnn_quantization_params* params, const struct tp_matrix* a,
                          size_t rows, size_t k) {
  struct tp_range ranges[PATCH_ROWS];
  struct patches patches;
  for (open_patches(&patches, a, rows, k); next_patch(&patches);) {
    const struct tp_rows* patch = &patches.current;
    for (size_t i = 0; patches.first_k == 0 && i < patch->rows; i++) {
      ranges[i] = (struct tp_range){0, 0, true};
    }
    tp_kernels.quantizer->widen_ranges(ranges, patch);
    for (size_t i = 0; patches.first_k + patch->columns == k && i < patch->rows; i++) {
      params[patches.row + i] = tp_qd8_params(ranges[i]);
    }
  }
}

static void write_blocks(char* to, const struct tp_input_view* view, const struct tp_family* family,
                         const struct tp_matrix* a, size_t rows, size_t k) {
  struct patches patches;
  for (open_patches(&patches, a, rows, k); next_patch(&patches);) {
    char* first =
        to + patches.row * view->stride + patches.first_k / TP_BLOCK_K * view->block_stride;
    tp_kernels.block_quantizer->quantize(first, view->block_stride, family, &patches.current);
  }
}

const struct tp_input_stager tp_block_stager = {.write = write_blocks, .quantizes = true};

static void write_i16(char* to, const struct tp_input_view* view, const struct tp_family* family,
                      const struct tp_matrix* a, size_t rows, size_t k) {
  const struct tp_i16_form form = tp_i16_form_of(family, TP_I16_INPUT_FACTOR);
  struct patches patches;
  for (open_patches(&patches, a, rows, k); next_patch(&patches);) {
    const struct tp_rows* patch = &patches.current;
    char* first = to + patches.row * view->stride;
    const struct tp_i16_rows staged = {
        first + patches.first_k * sizeof(int16_t), view->stride,
        first + view->scales_offset + patches.first_k / TP_I16_BLOCK * sizeof(float), view->stride};
    tp_kernels.quantizer->to_i16_blocks(&staged, patch, form);
    // After the whole patch, since loads that straddle recent stores would wait for them.
    for (size_t i = 0; family->find_terms != NULL && i < patch->rows; i++) {
      family->find_terms((int32_t*)(void*)(staged.scales + i * view->stride + view->terms_offset),
                         (const int16_t*)(void*)(staged.levels + i * view->stride), patch->columns);
    }
  }
}

const struct tp_input_stager tp_i16_stager = {.write = write_i16, .quantizes = true};

// ---- What all of them share ----

static size_t value_bytes(const struct tp_family* family, size_t k) {
  return tp_align(k, family->k_step) * tp_type_bytes(family->input_type);
}

// A row's values are followed by its scales and then by its terms, if the family has those.
static size_t scale_bytes(const struct tp_family* family, size_t k) {
  const bool has_scales = family->scaling == tp_weight_and_input_scales;
  return has_scales ? tp_divide_up(k, TP_I16_BLOCK) * sizeof(float) : 0;
}

size_t tp_staged_stride(const struct tp_family* family, size_t k) {
  if (family->scaling == tp_quantized_blocks) {
    return tp_divide_up(k, TP_BLOCK_K) * tp_input_record_of(family).bytes;
  }
  const size_t bytes =
      value_bytes(family, k) + scale_bytes(family, k) * (family->find_terms != NULL ? 2 : 1);
  // An odd number of cache lines spreads the rows over all cache sets.
  return bytes <= (size_t)4 * TP_CACHE_LINE ? bytes
                                            : tp_align(bytes, TP_CACHE_LINE) | TP_CACHE_LINE;
}

// This comes before the values are written, which lets it clear more than it must: one store of a
// fixed size is cheaper than a call.
static void clear_padding(char* row, size_t used, size_t padded) {
  if (padded >= 16 && padded - used <= 16) {
    memset(row + padded - 16, 0, 16);
  } else {
    memset(row + used, 0, padded - used);
  }
}

// As struct tp_family's pairs_rows describes it.
static void pair_rows(char* first, char* second, size_t bytes) {
  for (size_t i = 0; i < bytes; i += 16) {
    char high[8];
    memcpy(high, first + i + 8, 8);
    memcpy(first + i + 8, second + i, 8);
    memcpy(second + i, high, 8);
  }
}

void tp_stage_input(struct tp_input_view* view, char* to, const struct tp_family* family,
                    const struct tp_input_stager* stager, const struct tp_matrix* a, size_t rows,
                    size_t k) {
  if (family->scaling == tp_quantized_blocks) {
    const size_t record_bytes = tp_input_record_of(family).bytes;
    *view = (struct tp_input_view){
        .data = to, .stride = record_bytes, .block_stride = rows * record_bytes};
    stager->write(to, view, family, a, rows, k);
    return;
  }
  const size_t stride = tp_staged_stride(family, k);
  const size_t used = k * tp_type_bytes(family->input_type), padded = value_bytes(family, k);
  view->data = to;
  view->stride = stride;
  view->scales_offset = padded;
  view->terms_offset = scale_bytes(family, k);
  view->lacks_offset = false;
  for (size_t row = 0; padded != used && row < rows; row++) {
    clear_padding(to + row * stride, used, padded);
  }
  stager->write(to, view, family, a, rows, k);
  for (size_t row = 1; family->pairs_rows && row < rows; row += 2) {
    pair_rows(to + (row - 1) * stride, to + row * stride, padded);
  }
}
