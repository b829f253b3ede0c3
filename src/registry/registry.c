#include "src/registry/registry.h"

extern const struct tp_kernel_set tp_kernels_portable, tp_kernels_avx, tp_kernels_f16c,
    tp_kernels_avx2, tp_kernels_avxvnni, tp_kernels_avx512, tp_kernels_avx512vnni,
    tp_kernels_avx512bf16, tp_kernels_neon, tp_kernels_neonfp16arith, tp_kernels_neondot,
    tp_kernels_neonfhm, tp_kernels_neoni8mm;

const struct tp_kernel_set* const tp_built_kernels[TP_ISA_COUNT] = {
    [tp_isa_portable] = &tp_kernels_portable,
#ifdef TP_BUILT_avx
    [tp_isa_avx] = &tp_kernels_avx,
#endif
#ifdef TP_BUILT_f16c
    [tp_isa_f16c] = &tp_kernels_f16c,
#endif
#ifdef TP_BUILT_avx2
    [tp_isa_avx2] = &tp_kernels_avx2,
#endif
#ifdef TP_BUILT_avxvnni
    [tp_isa_avxvnni] = &tp_kernels_avxvnni,
#endif
#ifdef TP_BUILT_avx512
    [tp_isa_avx512] = &tp_kernels_avx512,
#endif
#ifdef TP_BUILT_avx512vnni
    [tp_isa_avx512vnni] = &tp_kernels_avx512vnni,
#endif
#ifdef TP_BUILT_avx512bf16
    [tp_isa_avx512bf16] = &tp_kernels_avx512bf16,
#endif
#ifdef TP_BUILT_neon
    [tp_isa_neon] = &tp_kernels_neon,
#endif
#ifdef TP_BUILT_neonfp16arith
    [tp_isa_neonfp16arith] = &tp_kernels_neonfp16arith,
#endif
#ifdef TP_BUILT_neondot
    [tp_isa_neondot] = &tp_kernels_neondot,
#endif
#ifdef TP_BUILT_neonfhm
    [tp_isa_neonfhm] = &tp_kernels_neonfhm,
#endif
#ifdef TP_BUILT_neoni8mm
    [tp_isa_neoni8mm] = &tp_kernels_neoni8mm,
#endif
};

struct tp_kernel_set tp_kernels, tp_consistent_kernels;

#define TAKE(member) best.member = set->member != NULL ? set->member : best.member

struct tp_kernel_set tp_best_kernels(enum tp_isa max_isa) {
  struct tp_kernel_set best = tp_kernels_portable;
  for (int isa = tp_isa_portable; isa <= (int)max_isa; isa++) {
    const struct tp_kernel_set* set = tp_built_kernels[isa];
    if (set == NULL || !tp_cpu.supports[isa]) {
      continue;
    }
    best.isa = set->isa;
    for (int id = 0; id < TP_FAMILY_COUNT; id++) {
      TAKE(families[id]);
    }
    TAKE(packer);
    TAKE(converter);
    TAKE(quantizer);
    TAKE(block_quantizer);
    TAKE(epilogue);
    TAKE(softmax);
    TAKE(logits);
    TAKE(columns);
    TAKE(dots);
    TAKE(normalizer);
  }
  return best;
}

void tp_select_kernels(void) {
  tp_consistent_kernels = tp_kernels = tp_best_kernels(tp_cpu.max_isa);
#ifdef __x86_64__
  tp_consistent_kernels = tp_best_kernels((enum tp_isa)tp_min(tp_cpu.max_isa, tp_isa_avx2));
#endif
}
