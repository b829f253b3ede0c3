// Makes a strip's views, and moves them along its rows, its columns or its k.
#pragma once

#include "src/kernel/quantized_layout.h"

// A plain [k][n] matrix as packed weights, for a family whose unit is a single weight.
TP_INLINE struct tp_weights_view tp_view_rows(const struct tp_family* family, const void* rows,
                                              size_t stride) {
  const struct tp_weights_view view = {
      {(const char*)rows, stride, (size_t)family->panel_columns * family->unit_bytes},
      {NULL, 0, 0},
      family->block_size,
      TP_NONE,
      0,
      false,
      0};
  return view;
}

// A plain [n][k] matrix, for a family that reads columns. Each column is a panel of its own.
TP_INLINE struct tp_weights_view tp_view_columns(const struct tp_family* family,
                                                 const void* columns, size_t stride) {
  struct tp_weights_view view = tp_view_rows(family, columns, family->unit_bytes);
  view.values.panel_stride = stride;
  return view;
}

TP_INLINE void tp_skip_rows(struct tp_strip* strip, size_t rows) {
  strip->a.data += rows * strip->a.stride;
  strip->c.data += rows * strip->c.stride;
  if (strip->a.quantization != NULL) {
    strip->a.quantization += rows;
  }
  if (strip->a.offsets != NULL) {
    strip->a.offsets += rows;
  }
  if (strip->start.data != NULL) {
    strip->start.data += rows * strip->start.stride;
  }
}

TP_INLINE void tp_skip_in_panels(struct tp_panel_view* view, size_t panel_columns,
                                 size_t unit_bytes, size_t columns) {
  view->data += (columns >> __builtin_ctzll(panel_columns)) * view->panel_stride +
                (columns & (panel_columns - 1)) * unit_bytes;
}

// `columns` is a whole number of panels, or else stays within the current one.
TP_INLINE void tp_skip_columns(const struct tp_family* family, struct tp_strip* strip,
                               size_t columns) {
  tp_skip_in_panels(&strip->b.values, tp_values_panel(family), family->unit_bytes, columns);
  if (tp_has_block_scales(family)) {
    tp_skip_in_panels(&strip->b.scales, family->panel_columns,
                      tp_scale_record_bytes(family, strip->b.scales_type, strip->b.has_factors),
                      columns);
  }
  if (strip->start.data != NULL) {
    strip->start.data += columns * tp_type_bytes(family->sum_type);
  }
  strip->c.data += columns * tp_type_bytes(strip->c.type);
  strip->c.columns -= columns;
  strip->c.finish_column += columns;
}

// `k` is a whole number of packed rows, and of blocks if there are any.
TP_INLINE void tp_skip_k(const struct tp_family* family, struct tp_strip* strip, size_t k) {
  const size_t input_bytes = family->scaling == tp_quantized_blocks
                                 ? k / TP_BLOCK_K * strip->a.block_stride
                                 : k * tp_type_bytes(family->input_type);
  const size_t packed_rows = k * tp_type_bits(family->weight_type) / 8 / family->unit_bytes;
  strip->k -= k;
  strip->a.data += input_bytes;
  strip->b.values.data += packed_rows * strip->b.values.stride;
  if (tp_has_block_scales(family)) {
    const size_t blocks = k / strip->b.block_size;
    strip->b.scales.data += blocks * strip->b.scales.stride;
    strip->a.scales_offset += blocks * sizeof(float) - input_bytes;
  }
}

// Cuts a slice of up to `k` off the front of `rest`, whose k is 0 after the last. Each slice but
// the last leaves its sums in `waiting`, and the next one starts from there.
TP_INLINE struct tp_strip tp_take_slice(const struct tp_family* family, struct tp_strip* rest,
                                        size_t k, const struct tp_output_view* waiting) {
  struct tp_strip slice = *rest;
  if (rest->k <= k) {
    rest->k = 0;
    return slice;
  }
  slice.k = k;
  slice.c = *waiting;
  tp_skip_k(family, rest, k);
  rest->start = (struct tp_start_view){waiting->data, waiting->stride};
  return slice;
}
