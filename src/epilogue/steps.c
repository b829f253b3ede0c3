// Finds each step's operands for a tile, converting those that cannot be read in place.
#include "src/epilogue/epilogue.h"
#include "src/packing/copy.h"
#include "src/registry/registry.h"

// All steps go over a band of rows before the next band, so that it stays in L1.
enum { BAND_ROWS = 16, BAND_BYTES = 4096 };

static struct tp_operand find_operand(const struct tp_matrix* matrix, enum tp_type type,
                                      const struct tp_tile* band, size_t row, size_t column,
                                      char* buffer) {
  const struct tp_matrix part = tp_submatrix(matrix, row, column);
  const size_t size = tp_type_bytes(type);
  const size_t vector_bytes = tp_kernels.epilogue->vector_bytes;
  const bool is_constant = part.type == TP_CONSTANT;
  const bool is_splat = is_constant || part.column_stride == 0;
  const size_t bytes = is_splat ? size : tp_align(band->columns * size, vector_bytes);
  if (part.type == type &&
      (is_splat || (part.column_stride == 1 && bytes == band->columns * size))) {
    return (struct tp_operand){part.data, part.row_stride * size, is_splat};
  }
  const bool repeats = is_constant || part.row_stride == 0;
  tp_gather(buffer, bytes, type, &part, repeats ? 1 : band->rows, is_splat ? 1 : band->columns);
  return (struct tp_operand){buffer, repeats ? 0 : bytes, is_splat};
}

static void apply_step(const struct tp_tile* band, const struct tp_step* step, size_t row,
                       size_t column, char* to, size_t to_stride) {
  _Alignas(TP_CACHE_LINE) char buffers[2][BAND_BYTES];
  struct tp_operand operands[2] = {{0}};
  if (tp_step_operands(step->kind) > 0) {
    operands[0] = find_operand(&step->x, step->kind == TP_REQUANTIZE ? TP_F32 : band->type, band,
                               row, column, buffers[0]);
  }
  if (tp_step_operands(step->kind) > 1) {
    operands[1] = find_operand(&step->y, band->type, band, row, column, buffers[1]);
  }
  tp_kernels.epilogue->apply(band, step, operands, to, to_stride);
}

static void apply_to_band(const struct tp_tile* band, const struct tp_step* steps, size_t count,
                          size_t row, size_t column) {
  const struct tp_step* last = &steps[count - 1];
  const struct tp_matrix output =
      last->kind == TP_STORE ? tp_submatrix(&last->x, row, column) : (struct tp_matrix){0};
  const size_t size = tp_type_bytes(band->type);
  // Where it can, the step before the store writes the output itself.
  const bool skips_store = count > 1 && output.type == band->type && output.column_stride == 1 &&
                           (band->columns * size & (tp_kernels.epilogue->vector_bytes - 1)) == 0;
  for (const struct tp_step* step = steps; step <= last; step++) {
    if (skips_store && step + 1 == last) {
      apply_step(band, step, row, column, (char*)output.data, output.row_stride * size);
      return;
    }
    if (step->kind == TP_STORE) {
      tp_scatter(&output, band->sums, band->stride, band->type, band->rows, band->columns);
    } else {
      apply_step(band, step, row, column, band->sums, band->stride);
    }
  }
}

void tp_apply_steps(const struct tp_tile* tile, const struct tp_step* steps, size_t count,
                    size_t row, size_t column) {
  const size_t row_bytes = tp_align(tile->columns * tp_type_bytes(tile->type), TP_CACHE_LINE);
  const size_t band_rows = row_bytes * BAND_ROWS <= BAND_BYTES ? BAND_ROWS : BAND_BYTES / row_bytes;
  struct tp_tile band = *tile;
  for (size_t i = 0; i < tile->rows; i += band_rows) {
    band.sums = tile->sums + i * tile->stride;
    band.rows = tp_min(tile->rows - i, band_rows);
    apply_to_band(&band, steps, count, row + i, column);
  }
}
