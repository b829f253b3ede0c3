#include "src/packing/packers.h"

#include <string.h>

#include "src/packing/copy.h"
#include "src/registry/registry.h"
#include "src/rows/quantizer.h"

void tp_pack_as_they_are(const struct tp_packed* packed, const struct tp_weights_source* source,
                         const struct tp_values* values, char* work) {
  const bool is_cold = tp_panels_bytes(&packed->weights) > tp_cpu.l2_bytes;
  tp_pack_panels(&packed->weights, values, source->layer.k, source->layer.n, is_cold, work);
}

void tp_pack_widened_f16(const struct tp_packed* packed, const struct tp_weights_source* source,
                         const struct tp_values* values, char* work) {
  tp_pack_as_they_are(packed, source, values, work);
  if (values->type == TP_F16) {
    return;
  }
  // They were given as f32, and have not been rounded yet.
  const size_t count = tp_panels_bytes(&packed->weights) / sizeof(float);
  const size_t room = TP_PACKING_BYTES / sizeof(uint16_t);
  for (size_t i = 0; i < count; i += room) {
    const struct tp_matrix wide = tp_per_column(TP_F32, packed->weights.data + i * sizeof(float));
    tp_gather(work, 0, TP_F16, &wide, 1, tp_min(count - i, room));
    tp_scatter(&wide, work, 0, TP_F16, 1, tp_min(count - i, room));
  }
}

void tp_pack_u8_as_i8(const struct tp_packed* packed, const struct tp_weights_source* source,
                      const struct tp_values* values, char* work) {
  const struct tp_panels* panels = &packed->weights;
  tp_pack_as_they_are(packed, source, values, work);
  tp_kernels.packer->recode(panels->data, tp_panels_bytes(panels), panels->unit_bytes, 0x80, false);
}

void tp_pack_nibbles(const struct tp_packed* packed, const struct tp_weights_source* source,
                     const struct tp_values* values, char* work) {
  const struct tp_panels* panels = &packed->weights;
  tp_pack_as_they_are(packed, source, values, work);
  tp_kernels.packer->recode(panels->data, tp_panels_bytes(panels), panels->unit_bytes,
                            source->zero_point == 8 ? 0x88 : 0, true);
}

void tp_pack_qb4w(const struct tp_packed* packed, const struct tp_weights_source* source,
                  const struct tp_values* values, char* work) {
  const struct tp_values scales = tp_values_of(&source->scales);
  tp_pack_nibbles(packed, source, values, work);
  tp_pack_panels(&packed->block_scales, &scales, source->layer.k / source->block_size,
                 source->layer.n, false, work);
}

enum { GATHERED_BLOCKS = TP_GATHERED_BYTES / sizeof(uint16_t) / TP_I16_BLOCK };

// `columns` holds some of k of a panel's columns, whose scales are at `scales`.
static void pack_terms(const struct tp_packed* packed, const struct tp_panel* scales,
                       const struct tp_rows* columns) {
  for (size_t column = 0; column < columns->rows; column++) {
    int32_t terms[GATHERED_BLOCKS];
    packed->family->find_terms(terms, (const void*)(columns->data + column * columns->stride),
                               columns->columns);
    for (size_t block = 0; block * TP_I16_BLOCK < columns->columns; block++) {
      char* scale = scales->data + block * scales->stride + column * sizeof(uint16_t);
      memcpy(scale + packed->terms_offset, &terms[block], sizeof(uint16_t));
      memcpy(scale + 2 * packed->terms_offset, (char*)&terms[block] + 2, sizeof(uint16_t));
    }
  }
}

// Quantizes some of k of one panel's columns, which `rows` holds.
static void pack_i16_rows(const struct tp_packed* packed, const struct tp_rows* rows,
                          size_t first_k, size_t column, char* work) {
  const struct tp_i16_form form = tp_i16_form_of(packed->family, TP_I16_WEIGHTS_FACTOR);
  char* levels = work + TP_PACKING_BYTES / 2;
  float scales[TP_MAX_STRIP_COLUMNS][GATHERED_BLOCKS];
  tp_kernels.quantizer->to_i16_blocks(
      &(struct tp_i16_rows){levels, TP_GATHERED_STRIDE, (char*)scales, sizeof(scales[0])}, rows,
      form);
  const struct tp_rows quantized = {levels, TP_GATHERED_STRIDE, rows->rows, rows->columns, TP_I16};
  const struct tp_panel panel = tp_panel_at(&packed->weights, first_k, column);
  tp_kernels.packer->transpose(&panel, &quantized, false);

  const struct tp_values wide = {TP_F32, scales, 1, TP_COUNT(scales[0])};
  const struct tp_rows narrow = tp_columns_as_rows(
      TP_BF16, &wide, 0, tp_divide_up(rows->columns, TP_I16_BLOCK), 0, rows->rows, work);
  const struct tp_panel scale_panel =
      tp_panel_at(&packed->block_scales, first_k / TP_I16_BLOCK, column);
  tp_kernels.packer->transpose(&scale_panel, &narrow, false);
  if (packed->terms_offset != 0) {
    pack_terms(packed, &scale_panel, &quantized);
  }
}

void tp_pack_i16_blocks(const struct tp_packed* packed, const struct tp_weights_source* source,
                        const struct tp_values* values, char* work) {
  const size_t k = source->layer.k, n = source->layer.n, panel = packed->weights.panel_columns;
  const size_t room = TP_GATHERED_BYTES / tp_type_bytes(values->type);
  for (size_t column = 0; column < n; column += panel) {
    for (size_t i = 0; i < k; i += room) {
      const struct tp_rows rows = tp_columns_as_rows(values->type, values, i, tp_min(k - i, room),
                                                     column, tp_min(n - column, panel), work);
      pack_i16_rows(packed, &rows, i, column, work);
    }
  }
}
