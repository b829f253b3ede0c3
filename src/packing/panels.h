// Lays a k x n matrix out in panels, as struct tp_family describes them.
#pragma once

#include "src/kernel/kernel.h"
#include "src/packing/packer.h"

// Working memory that the functions here need.
enum { TP_PACKING_BYTES = 512 << 10 };

struct tp_panels {
  char* data;
  enum tp_type type;
  size_t unit_bytes;
  size_t panel_columns;
  size_t columns;       // Padded to whole vectors.
  size_t column_bytes;  // Padded to the family's k_step, and to whole units.
};

static inline struct tp_panels tp_weight_panels(const struct tp_family* family, void* data,
                                                size_t k, size_t n) {
  const size_t bytes = tp_align(k, family->k_step) * tp_type_bits(family->weight_type) / 8;
  const struct tp_panels panels = {
      (char*)data,
      family->weight_type,
      family->unit_bytes,
      family->panel_columns,
      family->is_thin ? tp_thin_columns(n) : tp_align(n, family->vector_columns),
      tp_align(bytes, family->unit_bytes)};
  return panels;
}

// The rest of the panel that holds `column`, from the packed row that starts with `k`.
TP_INLINE struct tp_panel tp_panel_at(const struct tp_panels* panels, size_t k, size_t column) {
  const size_t first = column & ~(panels->panel_columns - 1);
  const size_t width = tp_min(panels->panel_columns, panels->columns - first);
  const size_t offset = first * panels->column_bytes + k * tp_type_bits(panels->type) / 8 * width +
                        (column - first) * panels->unit_bytes;
  const struct tp_panel panel = {panels->data + offset, width * panels->unit_bytes,
                                 panels->unit_bytes, width - (column - first)};
  return panel;
}

// Converts floats to the panels' type, and copies integers bit for bit. Padding is zero.
// A TP_U4 matrix has a column stride of 1, or else a row stride of 1 and an even column stride.
// `is_cold` says that `b` is more likely in memory than in cache.
void tp_pack_panels(const struct tp_panels* panels, const struct tp_matrix* b, size_t k, size_t n,
                    bool is_cold, char* work);

// Quantizes `b` to int16 panels, with their bf16 scales in panels of their own.
void tp_pack_i16_panels(const struct tp_panels* panels, const struct tp_panels* scales,
                        const struct tp_matrix* b, size_t k, size_t n, char* work);
