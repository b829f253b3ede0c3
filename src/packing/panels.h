// Lays a k x n matrix out in panels. docs/architecture.md has a picture of one.
#pragma once

#include "src/kernel/kernel.h"
#include "src/packing/source.h"
#include "src/rows/packer.h"

// The working memory that packing needs.
enum { TP_PACKING_BYTES = 512 << 10 };

// How much of each column is packed at a time: enough for the processor to prefetch the source,
// and little enough to stay in cache if it is converted first.
enum { TP_GATHERED_BYTES = 2048, TP_GATHERED_STRIDE = TP_GATHERED_BYTES + TP_CACHE_LINE };

struct tp_panels {
  char* data;
  tp_element type;
  size_t unit_bytes;
  size_t panel_columns;
  size_t columns;       // With their padding.
  size_t column_bytes;  // Padded to the family's k_step, and to whole units.
};

static inline struct tp_panels tp_weight_panels(const struct tp_family* family, void* data,
                                                size_t k, size_t n) {
  const size_t bytes = tp_align(k, family->k_step) * tp_type_bits(family->weight_type) / 8;
  const struct tp_panels panels = {(char*)data,
                                   family->weight_type,
                                   family->unit_bytes,
                                   tp_values_panel(family),
                                   tp_packed_columns(family, n),
                                   tp_align(bytes, family->unit_bytes)};
  return panels;
}

static inline size_t tp_panels_bytes(const struct tp_panels* panels) {
  return panels->columns * panels->column_bytes;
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

// The same for kernels to read.
TP_INLINE struct tp_panel_view tp_view_panels(const struct tp_panels* panels, size_t k,
                                              size_t column) {
  const struct tp_panel panel = tp_panel_at(panels, k, column);
  const struct tp_panel_view view = {panel.data, panel.stride,
                                     panels->panel_columns * panels->column_bytes};
  return view;
}

// Converts floats to the panels' type, and copies integers bit for bit. Padding is zero. Nibbles
// have a column stride of 1, or else a k stride of 1 and an even column stride. `is_cold` says that
// the values are more likely in memory than in cache.
void tp_pack_panels(const struct tp_panels* panels, const struct tp_values* values, size_t k,
                    size_t n, bool is_cold, char* work);

// Up to TP_GATHERED_BYTES of some columns, each as a contiguous row of `type`. They stay in place
// if they already are such rows, and otherwise go to `work`.
struct tp_rows tp_columns_as_rows(tp_element type, const struct tp_values* values, size_t first_k,
                                  size_t k, size_t column, size_t columns, char* work);
