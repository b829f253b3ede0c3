// Brings a block of input into the form that a family's kernels read, which is called staging it.
#pragma once

#include "src/packing/layout.h"

// How a format gets its input ready.
struct tp_input_stager {
  // Finds what the finish needs to know of each whole row, before the first block of k. It keeps
  // that in `terms`, `term_bytes` to a row, and points the view at it. NULL if nothing is needed.
  void (*measure)(struct tp_input_view* view, void* terms, const struct tp_layout* layout,
                  const struct tp_matrix* a, size_t rows);
  size_t term_bytes;

  // Writes `k` values of each row to `to`, in the layout of the view.
  void (*write)(char* to, const struct tp_input_view* view, const struct tp_family* family,
                const struct tp_matrix* a, size_t rows, size_t k);
  bool quantizes;  // Which takes several times as long as converting.
};

// Converts to the family's type.
extern const struct tp_input_stager tp_converting_stager;
// The same, and sums each row, to undo the zero point of u8 weights.
extern const struct tp_input_stager tp_summing_stager;
// Quantizes floats to int8, with a scale per block, as src/kernel/quantized_layout.h describes.
extern const struct tp_input_stager tp_block_stager;
// Quantizes floats to int16, with a scale per block.
extern const struct tp_input_stager tp_i16_stager;

// Whether kernels can read all `k` values of the rows of `a` where they are.
static inline bool tp_reads_in_place(const struct tp_family* family, const struct tp_matrix* a,
                                     size_t k) {
  const bool adds_offset = a->type == TP_I8 && tp_can_offset_input(family);
  const bool takes_k = (k & (family->k_step - 1U)) == 0 || adds_offset ||
                       family->has_lanes_along_k || family->splits_columns;
  return (a->type == family->input_type || adds_offset) && a->column_stride == 1 && takes_k &&
         !family->pairs_rows;
}

// Points a view at such rows. What it knows of whole rows stays.
static inline void tp_view_in_place(struct tp_input_view* view, const struct tp_matrix* a) {
  view->data = (const char*)a->data;
  view->stride = a->row_stride * tp_type_bytes(a->type);
  view->lacks_offset = a->type == TP_I8;
}

// The bytes that each staged row of `k` values takes.
size_t tp_staged_stride(const struct tp_family* family, size_t k);

// Stages the rows in `to`, padded to the family's k_step, and points the view at them.
void tp_stage_input(struct tp_input_view* view, char* to, const struct tp_family* family,
                    const struct tp_input_stager* stager, const struct tp_matrix* a, size_t rows,
                    size_t k);

// The qd8 parameters of each of the float rows of `a`.
void tp_choose_row_params(struct xnn_quantization_params* params, const struct tp_matrix* a,
                          size_t rows, size_t k);
