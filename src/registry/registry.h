// Every kernel in the build, and the ones chosen for this processor.
#pragma once

#include "src/kernel/kernel.h"

// What is built for one instruction set. It leaves NULL whatever a lesser set does as well.
struct tp_kernel_set {
  enum tp_isa isa;
  const struct tp_family* families[TP_FAMILY_COUNT];
  const struct tp_packer* packer;
  const struct tp_converter* converter;
  const struct tp_row_quantizer* quantizer;
  const struct tp_block_quantizer* block_quantizer;
  const struct tp_epilogue* epilogue;
  const struct tp_softmax_kernels* softmax;
  const struct tp_logit_loops* logits;
  const struct tp_column_loops* columns;
  const struct tp_dot_loops* dots;
  const struct tp_normalizer* normalizer;
};

// By instruction set; NULL where the compiler could not build one.
extern const struct tp_kernel_set* const tp_built_kernels[TP_ISA_COUNT];

// The best of each, for this processor and TILEPACK_MAX_ISA.
extern struct tp_kernel_set tp_kernels;

// The same, less the sets that round otherwise than the rest of those with FMA: AVX-512's
// exponential is another approximation, and VNNI's offset input changes sums that are kept in f32.
extern struct tp_kernel_set tp_consistent_kernels;

static inline const struct tp_kernel_set* tp_kernels_for(uint32_t flags) {
  return (flags & XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC) != 0 ? &tp_consistent_kernels : &tp_kernels;
}

// The best of each among the supported sets up to `max_isa`.
struct tp_kernel_set tp_best_kernels(enum tp_isa max_isa);

void tp_select_kernels(void);
