// Where everything lies in one group of packed weights: the panels, then the arrays
// beside them. A group holds no pointers, so a weights cache may move it.
#pragma once

#include "src/packing/panels.h"

struct tp_layout {
  const struct tp_family* family;
  size_t k;
  size_t n;
  size_t block_k;  // 0 without blocks.
  enum tp_type block_scales_type;
  float zero_point;  // tp_family_f32_u4w

  // Byte offsets, or 0 for an array that is absent. The last four are struct tp_finish's.
  size_t block_scales;
  size_t start;
  size_t offset;
  size_t correction;
  size_t scale;
  size_t bias;

  size_t bytes;
};

// Packed weights, ready for kernels.
struct tp_packed {
  struct tp_panels weights;
  struct tp_panels block_scales;
};

static inline const void* tp_array_at(const char* group, size_t offset) {
  return offset != 0 ? group + offset : NULL;
}

static inline struct tp_packed tp_open_packed(const struct tp_layout* layout, const char* group) {
  struct tp_packed packed;
  packed.block_scales = packed.weights =
      tp_weight_panels(layout->family, (char*)group, layout->k, layout->n);
  packed.block_scales.data = (char*)tp_array_at(group, layout->block_scales);
  if (layout->block_scales != 0) {
    packed.block_scales.type = layout->block_scales_type;
    packed.block_scales.unit_bytes = sizeof(uint16_t);
    packed.block_scales.column_bytes = tp_divide_up(layout->k, layout->block_k) * sizeof(uint16_t);
  }
  return packed;
}

// Points a strip at the weights from (k, column) on. k is a multiple of the block.
TP_INLINE void tp_aim_at_panels(struct tp_strip* strip, const struct tp_panels* panels, size_t k,
                                size_t column) {
  const struct tp_panel panel = tp_panel_at(panels, k, column);
  strip->w = panel.data;
  strip->w_stride = panel.stride;
  strip->w_panel_stride = panels->panel_columns * panels->column_bytes;
}

TP_INLINE void tp_aim_at_packed(struct tp_strip* strip, const struct tp_layout* layout,
                                const struct tp_packed* packed, size_t k, size_t column) {
  tp_aim_at_panels(strip, &packed->weights, k, column);
  strip->w_zero_point = layout->zero_point;
  strip->block_k = layout->block_k;
  if (packed->block_scales.data != NULL) {
    const struct tp_panels* scales = &packed->block_scales;
    const struct tp_panel panel = tp_panel_at(scales, k / layout->block_k, column);
    strip->w_scales = panel.data;
    strip->w_scales_stride = panel.stride;
    strip->w_scales_panel_stride = scales->panel_columns * scales->column_bytes;
    strip->w_scales_type = scales->type;
  }
}

// Fills in the arrays of `finish`.
static inline void tp_open_finish(struct tp_finish* finish, const struct tp_layout* layout,
                                  const char* group) {
  finish->offset = (const int32_t*)tp_array_at(group, layout->offset);
  finish->correction = tp_array_at(group, layout->correction);
  finish->scale = (const float*)tp_array_at(group, layout->scale);
  finish->bias = (const float*)tp_array_at(group, layout->bias);
}
