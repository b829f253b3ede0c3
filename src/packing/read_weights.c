#include "src/packing/read_weights.h"

#include "src/packing/copy.h"
#include "src/rows/quantizer.h"

// A column as a matrix, with a row for each of its units.
static struct tp_matrix units_of(const struct tp_panels* panels, size_t column) {
  const struct tp_panel panel = tp_panel_at(panels, 0, column);
  return tp_row_major((enum tp_type)panels->type, panel.data,
                      panel.stride / tp_type_bytes(panels->type));
}

static void read_i16_blocks(const struct tp_packed* packed, size_t k, size_t column,
                            float* weights) {
  const struct tp_panel pairs = tp_panel_at(&packed->weights, 0, column);
  const struct tp_matrix scales = units_of(&packed->block_scales, column);
  for (size_t first = 0; first < k; first += TP_I16_BLOCK) {
    const struct tp_matrix block_scale = tp_submatrix(&scales, first / TP_I16_BLOCK, 0);
    float scale;
    tp_gather(&scale, 0, TP_F32, &block_scale, 1, 1);
    scale /= TP_I16_WEIGHTS_FACTOR;
    for (size_t i = first; i < tp_min(first + TP_I16_BLOCK, k); i++) {
      const int16_t* pair = (const void*)(pairs.data + i / 2 * pairs.stride);
      weights[i] = scale * pair[i % 2];
    }
  }
}

void tp_read_float_column(const struct tp_layout* layout, const char* packed, size_t column,
                          float* weights) {
  const struct tp_packed panels = tp_open_packed(layout, packed);
  if (panels.weights.type == TP_I16) {
    read_i16_blocks(&panels, layout->k, column, weights);
    return;
  }
  const size_t unit_k = panels.weights.unit_bytes / tp_type_bytes(panels.weights.type);
  const size_t whole = layout->k / unit_k;
  const struct tp_matrix units = units_of(&panels.weights, column);
  if (unit_k == 1) {  // One long row converts much faster than many short ones.
    const struct tp_matrix row = tp_transposed(&units);
    tp_gather(weights, 0, TP_F32, &row, 1, layout->k);
    return;
  }
  const struct tp_matrix last = tp_submatrix(&units, whole, 0);
  tp_gather(weights, unit_k * sizeof(float), TP_F32, &units, whole, unit_k);
  tp_gather(weights + whole * unit_k, 0, TP_F32, &last, 1, layout->k % unit_k);
}
