// Finds each step's operands for a tile, converting those that cannot be read in place.
#include "src/gemm/apply_steps.h"

#include "src/packing/copy.h"
#include "src/registry/registry.h"

// All steps go over a band of rows before the next band, so that it stays in L1.
enum { BAND_ROWS = 32, BAND_BYTES = TP_MAX_BAND_BYTES };

// Some rows of a tile, and where they lie in the operands.
struct band {
  struct tp_tile tile;
  size_t row;
  size_t column;
  const struct tp_epilogue* epilogue;
  bool fetches;  // The tile has more rows than a prefetcher has streams.
};

static struct tp_operand find_operand(const struct tp_matrix* matrix, enum tp_type type,
                                      const struct band* band, char* buffer) {
  const struct tp_matrix part = tp_submatrix(matrix, band->row, band->column);
  const size_t rows = band->tile.rows, columns = band->tile.columns;
  const size_t size = tp_type_bytes(type);
  const bool is_constant = part.type == TP_CONSTANT;
  const bool is_splat = is_constant || part.column_stride == 0;
  const size_t bytes = is_splat ? size : tp_align(columns * size, band->epilogue->vector_bytes);
  if (part.type == type && (is_splat || (part.column_stride == 1 && bytes == columns * size))) {
    return (struct tp_operand){part.data, part.row_stride * size, is_splat};
  }
  const bool repeats = is_constant || part.row_stride == 0;
  tp_gather(buffer, bytes, type, &part, repeats ? 1 : rows, is_splat ? 1 : columns);
  return (struct tp_operand){buffer, repeats ? 0 : bytes, is_splat};
}

static void apply_step(const struct band* band, const struct tp_step* step, char* to,
                       size_t to_stride) {
  const struct tp_step_traits* traits = &tp_step_traits[step->kind];
  const enum tp_type type = traits->rule == tp_f32_scale ? TP_F32 : band->tile.type;
  _Alignas(TP_CACHE_LINE) char buffers[2][BAND_BYTES];
  struct tp_operand operands[2] = {{0}};
  for (size_t i = 0; i < traits->operands; i++) {
    operands[i] = find_operand(i == 0 ? &step->x : &step->y, type, band, buffers[i]);
  }
  band->epilogue->apply(&band->tile, step, operands, to, to_stride);
}

// A strip takes a short piece of each of many rows, which no prefetcher follows. This fetches the
// next strip's pieces, and they arrive while it multiplies.
static void fetch_next_pieces(const struct band* band, const struct tp_step* step) {
  const struct tp_matrix* matrix = &step->x;
  const bool has_matrix = step->kind == TP_STORE || tp_step_traits[step->kind].operands != 0;
  if (!band->fetches || !has_matrix || matrix->row_stride == 0 || matrix->column_stride != 1) {
    return;
  }
  const size_t size = tp_type_bytes(matrix->type), bytes = band->tile.columns * size;
  uintptr_t last = (uintptr_t)tp_submatrix(matrix, band->row, band->column).data + 2 * bytes - 1;
  for (size_t row = 0; row < band->tile.rows; row++, last += matrix->row_stride * size) {
    for (size_t i = 0; i < bytes; i += TP_CACHE_LINE) {
      __builtin_prefetch((const void*)(last - i), 0, 2);
    }
  }
}

static void apply_to_band(const struct band* band, const struct tp_step* steps, size_t count) {
  const struct tp_tile* tile = &band->tile;
  const struct tp_step* last = &steps[count - 1];
  const struct tp_matrix output = last->kind == TP_STORE
                                      ? tp_submatrix(&last->x, band->row, band->column)
                                      : (struct tp_matrix){0};
  const size_t size = tp_type_bytes(tile->type);
  // Where it can, the step before the store writes the output itself.
  const bool skips_store = count > 1 && output.type == tile->type && output.column_stride == 1 &&
                           (tile->columns * size & (band->epilogue->vector_bytes - 1)) == 0;
  for (const struct tp_step* step = steps; step <= last; step++) {
    fetch_next_pieces(band, step);
    if (skips_store && step + 1 == last) {
      apply_step(band, step, (char*)output.data, output.row_stride * size);
      fetch_next_pieces(band, last);
      return;
    }
    if (step->kind == TP_STORE) {
      tp_scatter(&output, tile->sums, tile->stride, tile->type, tile->rows, tile->columns);
    } else {
      apply_step(band, step, tile->sums, tile->stride);
    }
  }
}

void tp_apply_steps(const struct tp_tile* tile, const struct tp_step* steps, size_t count,
                    size_t row, size_t column, uint32_t flags) {
  const size_t row_bytes = tp_align(tile->columns * tp_type_bytes(tile->type), TP_CACHE_LINE);
  const size_t band_rows = row_bytes * BAND_ROWS <= BAND_BYTES ? BAND_ROWS : BAND_BYTES / row_bytes;
  struct band band = {*tile, row, column, tp_kernels_for(flags)->epilogue, tile->rows > BAND_ROWS};
  for (size_t i = 0; i < tile->rows; i += band_rows) {
    band.tile.sums = tile->sums + i * tile->stride;
    band.tile.rows = tp_min(tile->rows - i, band_rows);
    band.row = row + i;
    apply_to_band(&band, steps, count);
  }
}

void tp_multiply_tiles(const struct tp_tile* tile, const struct tp_tile* factors) {
  const struct tp_operand operands[2] = {{factors->sums, factors->stride, false}};
  tp_kernels.epilogue->apply(tile, &(struct tp_step){.kind = TP_MULTIPLY}, operands, tile->sums,
                             tile->stride);
}
