// Brings a block of input into the form that a family's kernels read.
#pragma once

#include "src/kernel/kernel.h"

// Whether kernels can read all `k` values of the rows of `a` where they are.
static inline bool tp_reads_in_place(const struct tp_family* family, const struct tp_matrix* a,
                                     size_t k) {
  const bool flips = a->type == TP_I8 && tp_flips_input(family);
  const bool takes_k = (k & (family->k_step - 1U)) == 0 || flips || family->is_thin;
  return (a->type == family->input_type || flips) && a->column_stride == 1 && takes_k &&
         !family->pairs_rows;
}

static inline void tp_aim_in_place(struct tp_strip* strip, const struct tp_matrix* a, size_t k) {
  strip->k = k;
  strip->a = (const char*)a->data;
  strip->a_stride = a->row_stride * tp_type_bytes(a->type);
  strip->a_is_signed = a->type == TP_I8;
}

// The bytes between staged rows of `k` values.
size_t tp_staged_stride(const struct tp_family* family, size_t k);

// The qd8 parameters of each of the float rows of `a`.
void tp_choose_row_params(struct xnn_quantization_params* params, const struct tp_matrix* a,
                          size_t rows, size_t k);

// Converts, pads and points the strip at `to`. Floats meant for int8 kernels are quantized by
// `params`.
void tp_stage_input(struct tp_strip* strip, char* to, const struct tp_family* family,
                    const struct tp_matrix* a, size_t rows, size_t k,
                    const struct xnn_quantization_params* params);
