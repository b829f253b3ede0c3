#include "src/packing/panels.h"

#include <string.h>

#include "src/packing/copy.h"
#include "src/registry/registry.h"

static bool has_one_element_per_unit(const struct tp_panels* panels) {
  return 8 * panels->unit_bytes == tp_type_bits(panels->type);
}

static const char* element_at(const struct tp_values* values, size_t k, size_t column) {
  return (const char*)values->data +
         (k * values->k_stride + column * values->column_stride) * tp_type_bits(values->type) / 8;
}

// Turning u8 into i8 is left to the format's packer.
static tp_element type_to_read(tp_element wanted, const struct tp_values* values) {
  return wanted == TP_I8 && values->type == TP_U8 ? TP_I8 : values->type;
}

struct tp_rows tp_columns_as_rows(tp_element type, const struct tp_values* values, size_t first_k,
                                  size_t k, size_t column, size_t columns, char* work) {
  const char* first = element_at(values, first_k, column);
  const tp_element read = type_to_read(type, values);
  if (values->k_stride == 1 && read == type) {
    return (struct tp_rows){first, values->column_stride * tp_type_bits(type) / 8, columns, k,
                            type};
  }
  const struct tp_matrix part =
      tp_strided((enum tp_type)read, first, values->column_stride, values->k_stride);
  tp_gather(work, TP_GATHERED_STRIDE, type, &part, columns, k);
  return (struct tp_rows){work, TP_GATHERED_STRIDE, columns, k, type};
}

static void pack_by_transposing(const struct tp_panels* panels, const struct tp_values* values,
                                size_t k, size_t n, bool is_cold, char* work) {
  const size_t room = (size_t)8 * TP_GATHERED_BYTES / tp_type_bits(panels->type);
  for (size_t column = 0; column < n; column += panels->panel_columns) {
    const size_t columns = tp_min(n - column, panels->panel_columns);
    for (size_t i = 0; i < k; i += room) {
      const struct tp_panel panel = tp_panel_at(panels, i, column);
      const struct tp_rows rows =
          tp_columns_as_rows(panels->type, values, i, tp_min(k - i, room), column, columns, work);
      tp_kernels.packer->transpose(&panel, &rows, is_cold && rows.data != work);
    }
  }
}

// Gives each nibble of `part`, which starts on a byte, a byte of its own in `work`. The converter
// starts only on a low nibble, so even and odd rows go separately: if the stride is odd, an odd row
// starts one nibble early, and that nibble lands in the unused end of the row above.
static void widen_nibbles(char* work, const struct tp_values* part, size_t rows, size_t columns) {
  const size_t pair_bytes = part->k_stride, pair_stride = (size_t)2 * TP_GATHERED_STRIDE;
  const size_t early = part->k_stride % 2;
  const struct tp_rows even = {part->data, pair_bytes, (rows + 1) / 2, columns, TP_U4};
  const struct tp_rows odd = {element_at(part, 1, 0), pair_bytes, rows / 2, columns + early, TP_U4};
  tp_kernels.converter->convert(work, pair_stride, TP_U8, &even);
  tp_kernels.converter->convert(work + TP_GATHERED_STRIDE - early, pair_stride, TP_U8, &odd);
}

// `part` is k x columns, with contiguous rows.
static void interleave_rows(const struct tp_panel* panel, tp_element type,
                            const struct tp_values* part, size_t k, size_t columns, char* work) {
  const tp_element read = type_to_read(type, part);
  struct tp_rows rows = {part->data, part->k_stride * tp_type_bytes(read), k, columns, read};
  if (8 * panel->unit_bytes == tp_type_bits(type)) {  // A row of the source is a packed row.
    if (columns != panel->width) {
      memset(panel->data, 0, k * panel->stride);
    }
    tp_kernels.converter->convert(panel->data, panel->stride, type, &rows);
    return;
  }
  if (type == TP_U4) {
    widen_nibbles(work, part, k, columns);
    rows = (struct tp_rows){work, TP_GATHERED_STRIDE, k, columns, TP_U8};
  } else if (read != type) {
    tp_kernels.converter->convert(work, TP_GATHERED_STRIDE, type, &rows);
    rows = (struct tp_rows){work, TP_GATHERED_STRIDE, k, columns, type};
  }
  tp_kernels.packer->interleave(panel, &rows, tp_type_bits(type));
}

// Packs the whole panels of values that need only be copied, and returns their columns.
static size_t copy_whole_panels(const struct tp_panels* panels, const struct tp_values* values,
                                size_t k, size_t n) {
  const size_t columns = tp_round_down(n, panels->panel_columns);
  if (columns == 0 || values->type != panels->type || !has_one_element_per_unit(panels)) {
    return 0;
  }
  const struct tp_panel first = tp_panel_at(panels, 0, 0);
  const struct tp_rows rows = {values->data, values->k_stride * panels->unit_bytes, k, columns,
                               panels->type};
  tp_kernels.packer->deal_rows(&first, panels->panel_columns * panels->column_bytes, &rows);
  return columns;
}

static void pack_by_interleaving(const struct tp_panels* panels, const struct tp_values* values,
                                 size_t k, size_t n, char* work) {
  const size_t copied = copy_whole_panels(panels, values, k, n);
  // Units of several elements need more rows, and a single panel comes back to none.
  const size_t step =
      n - copied > panels->panel_columns && has_one_element_per_unit(panels) ? TP_ROWS_AT_ONCE : 32;
  struct tp_values part = *values;
  for (size_t i = 0; i < k && copied != n; i += step) {
    for (size_t column = copied; column < n; column += panels->panel_columns) {
      const struct tp_panel panel = tp_panel_at(panels, i, column);
      part.data = element_at(values, i, column);
      interleave_rows(&panel, panels->type, &part, tp_min(k - i, step),
                      tp_min(n - column, panel.width), work);
    }
  }
}

// Zeroes the packed rows that lie wholly past k.
static void pad_rows(const struct tp_panels* panels, size_t k) {
  const size_t bits = tp_type_bits(panels->type);
  const size_t used = tp_align((k * bits + 7) / 8, panels->unit_bytes);
  for (size_t column = 0; used != panels->column_bytes && column < panels->columns;
       column += panels->panel_columns) {
    const struct tp_panel panel = tp_panel_at(panels, 0, column);
    memset(panel.data + used * panel.width, 0, (panels->column_bytes - used) * panel.width);
  }
}

void tp_pack_panels(const struct tp_panels* panels, const struct tp_values* values, size_t k,
                    size_t n, bool is_cold, char* work) {
  const bool can_interleave =
      has_one_element_per_unit(panels) ||
      (tp_type_bits(panels->type) <= 16 && panels->unit_bytes <= sizeof(double));
  if (values->column_stride == 1 && values->k_stride != 1 && can_interleave) {
    pack_by_interleaving(panels, values, k, n, work);
  } else {
    pack_by_transposing(panels, values, k, n, is_cold, work);
  }
  pad_rows(panels, k);
}
