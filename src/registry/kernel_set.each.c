// Lists what the groups of one instruction set define. instruction_sets.bzl says which it has.
#include "src/registry/registry.h"

#define DECLARE_FAMILY(name) extern const struct tp_family TP_FOR_ISA(tp_##name);
#define LIST_FAMILY(name) .families[tp_family_##name] = &TP_FOR_ISA(tp_##name),

TP_FAMILIES(DECLARE_FAMILY)
extern const struct tp_packer TP_FOR_ISA(tp_packer);
extern const struct tp_converter TP_FOR_ISA(tp_converter);
extern const struct tp_row_quantizer TP_FOR_ISA(tp_quantizer);
extern const struct tp_block_quantizer TP_FOR_ISA(tp_block_quantizer);
extern const struct tp_epilogue TP_FOR_ISA(tp_epilogue);
extern const struct tp_softmax_kernels TP_FOR_ISA(tp_softmax_kernels);
extern const struct tp_logit_loops TP_FOR_ISA(tp_logit_loops);
extern const struct tp_column_loops TP_FOR_ISA(tp_column_loops);
extern const struct tp_dot_loops TP_FOR_ISA(tp_dot_loops);
extern const struct tp_normalizer TP_FOR_ISA(tp_normalizer);

// clang-format off
const struct tp_kernel_set TP_FOR_ISA(tp_kernels) = {
    .isa = TP_FOR_ISA(tp_isa),
#ifdef TP_GROUP_f32
    TP_F32_FAMILIES(LIST_FAMILY)
    .packer = &TP_FOR_ISA(tp_packer),
    .epilogue = &TP_FOR_ISA(tp_epilogue),
#endif
#ifdef TP_GROUP_f16
    TP_F16_FAMILIES(LIST_FAMILY)
    .converter = &TP_FOR_ISA(tp_converter),
    .quantizer = &TP_FOR_ISA(tp_quantizer),
    .block_quantizer = &TP_FOR_ISA(tp_block_quantizer),
    .softmax = &TP_FOR_ISA(tp_softmax_kernels),
    .logits = &TP_FOR_ISA(tp_logit_loops),
    .columns = &TP_FOR_ISA(tp_column_loops),
    .dots = &TP_FOR_ISA(tp_dot_loops),
    .normalizer = &TP_FOR_ISA(tp_normalizer),
#endif
#ifdef TP_GROUP_wide
    TP_WIDE_FAMILIES(LIST_FAMILY)
#endif
#ifdef TP_GROUP_i32
    TP_I32_FAMILIES(LIST_FAMILY)
#endif
#ifdef TP_GROUP_dot8
    TP_DOT8_FAMILIES(LIST_FAMILY)
#endif
#ifdef TP_GROUP_dot4
    TP_DOT4_FAMILIES(LIST_FAMILY)
#endif
#ifdef TP_GROUP_dot16
    TP_DOT16_FAMILIES(LIST_FAMILY)
#endif
#ifdef TP_GROUP_dotbf16
    TP_DOTBF16_FAMILIES(LIST_FAMILY)
#endif
#ifdef TP_GROUP_fhm
    TP_FHM_FAMILIES(LIST_FAMILY)
#endif
#ifdef TP_GROUP_fp16arith
    TP_FP16ARITH_FAMILIES(LIST_FAMILY)
#endif
};
// clang-format on
