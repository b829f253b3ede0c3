// Where everything lies in one group of packed weights: the panels, then the arrays beside them.
// A group holds no pointers, so a weights cache may move it.
#pragma once

#include "src/kernel/quantized_layout.h"
#include "src/packing/panels.h"

struct tp_layout {
  const struct tp_format* format;
  const struct tp_family* family;
  size_t k;
  size_t n;
  size_t block_size;  // 0 without blocks.
  tp_element block_scales_type;
  bool has_factors;           // As in struct tp_weights_view.
  int32_t weight_zero_point;  // What is left of it in the packed values.
  int32_t input_zero_point;   // Of static input.

  // Byte offsets, or 0 for an array that is absent. The last four are struct tp_finish's.
  size_t block_scales;
  size_t block_terms;
  size_t start;
  size_t offset;
  size_t correction;
  size_t scale;
  size_t bias;

  size_t bytes;
};

// Passes over k may start at any multiple of this, without changing a bit of the result.
static inline size_t tp_k_granule(const struct tp_layout* layout) {
  if (tp_has_outliers(layout->family)) {
    return TP_SUPERBLOCK_K;
  }
  return layout->block_size != 0 ? layout->block_size : tp_max(layout->family->k_step, 8);
}

// The panels of one group.
struct tp_packed {
  const struct tp_family* family;
  struct tp_panels weights;
  struct tp_panels block_scales;  // Its data is NULL if there are none.
  size_t terms_offset;            // As in struct tp_weights_view.
};

static inline const void* tp_array_at(const char* group, size_t offset) {
  return offset != 0 ? group + offset : NULL;
}

TP_INLINE struct tp_packed tp_open_packed(const struct tp_layout* layout, const char* group) {
  struct tp_packed packed;
  packed.family = layout->family;
  packed.block_scales = packed.weights =
      tp_weight_panels(layout->family, (char*)group, layout->k, layout->n);
  packed.block_scales.data = (char*)tp_array_at(group, layout->block_scales);
  packed.terms_offset = layout->block_terms != 0 ? layout->block_terms - layout->block_scales : 0;
  if (layout->block_scales != 0) {
    packed.block_scales.panel_columns = layout->family->panel_columns;
    packed.block_scales.type = layout->block_scales_type;
    packed.block_scales.unit_bytes =
        tp_scale_record_bytes(layout->family, layout->block_scales_type, layout->has_factors);
    packed.block_scales.column_bytes =
        tp_divide_up(layout->k, layout->block_size) * packed.block_scales.unit_bytes;
  }
  return packed;
}

// The weights from (k, column) on. `k` is a whole number of packed rows and of blocks.
TP_INLINE struct tp_weights_view tp_view_packed(const struct tp_layout* layout,
                                                const struct tp_packed* packed, size_t k,
                                                size_t column) {
  struct tp_weights_view view = {tp_view_panels(&packed->weights, k, column),
                                 {NULL, 0, 0},
                                 layout->block_size,
                                 layout->block_scales_type,
                                 (float)layout->weight_zero_point,
                                 layout->has_factors,
                                 packed->terms_offset};
  if (packed->block_scales.data != NULL) {
    view.scales = tp_view_panels(&packed->block_scales, 0, column);
    view.scales.data += k / layout->block_size * view.scales.stride;
  }
  return view;
}

// Fills in the arrays of `finish`.
static inline void tp_open_finish(struct tp_finish* finish, const struct tp_layout* layout,
                                  const char* group) {
  finish->offset = (const int32_t*)tp_array_at(group, layout->offset);
  finish->correction = tp_array_at(group, layout->correction);
  finish->scale = (const float*)tp_array_at(group, layout->scale);
  finish->bias = (const float*)tp_array_at(group, layout->bias);
}
