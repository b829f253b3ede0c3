#include "src/packing/panels.h"

#include <string.h>

#include "src/packing/copy.h"
#include "src/packing/quantizer.h"
#include "src/registry/registry.h"

// A piece is packed at a time: long enough in the source for the processor to
// prefetch, and small enough to stay in cache if it is converted first.
enum {
  GOI_PIECE_BYTES = 2048,  // Of each column.
  GIO_PIECE_K = 32,
  WORK_STRIDE = GOI_PIECE_BYTES + TP_CACHE_LINE,
};

static const char* element_at(const struct tp_matrix* b, size_t k, size_t column) {
  return (const char*)b->data +
         (k * b->row_stride + column * b->column_stride) * tp_type_bits(b->type) / 8;
}

static bool has_same_bits(enum tp_type a, enum tp_type b) {
  return a == b || (a == TP_I8 && b == TP_U8);
}

// The weights of `columns` columns as rows of `type`, in place if they already are.
static struct tp_rows columns_as_rows(enum tp_type type, const struct tp_matrix* b, size_t first_k,
                                      size_t k, size_t column, size_t columns, char* work) {
  const char* first = element_at(b, first_k, column);
  if (b->row_stride == 1 && has_same_bits(type, b->type)) {
    return (struct tp_rows){first, b->column_stride * tp_type_bits(type) / 8, columns, k, type};
  }
  const struct tp_matrix part = tp_strided(has_same_bits(type, b->type) ? type : b->type, first,
                                           b->column_stride, b->row_stride);
  tp_gather(work, WORK_STRIDE, type, &part, columns, k);
  return (struct tp_rows){work, WORK_STRIDE, columns, k, type};
}

static void pack_goi(const struct tp_panels* panels, const struct tp_matrix* b, size_t k, size_t n,
                     bool is_cold, char* work) {
  const size_t piece = (size_t)8 * GOI_PIECE_BYTES / tp_type_bits(panels->type);
  for (size_t column = 0; column < n; column += panels->panel_columns) {
    const size_t columns = tp_min(n - column, panels->panel_columns);
    for (size_t i = 0; i < k; i += piece) {
      const struct tp_panel panel = tp_panel_at(panels, i, column);
      const struct tp_rows rows =
          columns_as_rows(panels->type, b, i, tp_min(k - i, piece), column, columns, work);
      tp_kernels.packer->transpose(&panel, &rows, is_cold && rows.data != work);
    }
  }
}

// Gives each nibble of `part`, which starts on a byte, a byte of its own in `work`. The converter
// starts only on a low nibble, so even and odd rows go separately: if the stride is odd, an odd row
// starts one nibble early, and that nibble lands in the unused end of the row above.
static void widen_nibbles(char* work, const struct tp_matrix* part, size_t rows, size_t columns) {
  const size_t pair_bytes = part->row_stride;
  const size_t early = part->row_stride % 2;
  const struct tp_rows even = {part->data, pair_bytes, (rows + 1) / 2, columns, TP_U4};
  const struct tp_rows odd = {element_at(part, 1, 0), pair_bytes, rows / 2, columns + early, TP_U4};
  tp_kernels.converter->convert(work, (size_t)2 * WORK_STRIDE, TP_U8, &even);
  tp_kernels.converter->convert(work + WORK_STRIDE - early, (size_t)2 * WORK_STRIDE, TP_U8, &odd);
}

static void pack_gio_piece(const struct tp_panel* panel, enum tp_type type,
                           const struct tp_matrix* b, size_t first_k, size_t k, size_t column,
                           size_t columns, char* work) {
  const size_t bits = tp_type_bits(type);
  const bool converts = !has_same_bits(type, b->type);
  const struct tp_matrix part =
      tp_row_major(converts ? b->type : type, element_at(b, first_k, column), b->row_stride);
  if (8 * panel->unit_bytes == bits) {
    if (columns != panel->width) {
      memset(panel->data, 0, k * panel->stride);
    }
    tp_gather(panel->data, panel->stride, type, &part, k, columns);
    return;
  }
  struct tp_rows rows = {work, WORK_STRIDE, k, columns, type};
  if (type == TP_U4) {
    widen_nibbles(work, &part, k, columns);
  } else if (converts) {
    tp_gather(work, WORK_STRIDE, type, &part, k, columns);
  } else {
    rows.data = part.data;
    rows.stride = part.row_stride * tp_type_bytes(type);
  }
  tp_kernels.packer->interleave(panel, &rows, bits);
}

static void pack_gio(const struct tp_panels* panels, const struct tp_matrix* b, size_t k, size_t n,
                     char* work) {
  for (size_t i = 0; i < k; i += GIO_PIECE_K) {
    for (size_t column = 0; column < n; column += panels->panel_columns) {
      const struct tp_panel panel = tp_panel_at(panels, i, column);
      pack_gio_piece(&panel, panels->type, b, i, tp_min(k - i, GIO_PIECE_K), column,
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

void tp_pack_panels(const struct tp_panels* panels, const struct tp_matrix* b, size_t k, size_t n,
                    bool is_cold, char* work) {
  if (b->column_stride == 1 && b->row_stride != 1 && panels->unit_bytes <= sizeof(double)) {
    pack_gio(panels, b, k, n, work);
  } else {
    pack_goi(panels, b, k, n, is_cold, work);
  }
  pad_rows(panels, k);
}

void tp_pack_i16_panels(const struct tp_panels* panels, const struct tp_panels* scales,
                        const struct tp_matrix* b, size_t k, size_t n, char* work) {
  char* quantized = work + TP_PACKING_BYTES / 2;
  const size_t piece = GOI_PIECE_BYTES / tp_type_bytes(b->type);
  for (size_t column = 0; column < n; column += panels->panel_columns) {
    const size_t columns = tp_min(n - column, panels->panel_columns);
    for (size_t i = 0; i < k; i += piece) {
      const struct tp_rows rows =
          columns_as_rows(b->type, b, i, tp_min(k - i, piece), column, columns, work);
      const size_t blocks = tp_divide_up(rows.columns, TP_I16_BLOCK);
      float block_scales[TP_MAX_STRIP_COLUMNS][GOI_PIECE_BYTES / 2 / TP_I16_BLOCK];
      for (size_t j = 0; j < columns; j++) {
        tp_kernels.quantizer->to_i16_blocks((int16_t*)(void*)(quantized + j * WORK_STRIDE),
                                            block_scales[j], rows.data + j * rows.stride, b->type,
                                            rows.columns);
      }
      const struct tp_panel panel = tp_panel_at(panels, i, column);
      tp_kernels.packer->transpose(
          &panel, &(struct tp_rows){quantized, WORK_STRIDE, columns, rows.columns, TP_I16}, false);
      const struct tp_panel scale_panel = tp_panel_at(scales, i / TP_I16_BLOCK, column);
      const struct tp_matrix found =
          tp_column_major(TP_F32, block_scales, TP_COUNT(block_scales[0]));
      const struct tp_rows narrowed = columns_as_rows(TP_BF16, &found, 0, blocks, 0, columns, work);
      tp_kernels.packer->transpose(&scale_panel, &narrowed, false);
    }
  }
}
