// Lists what the groups of one instruction set (instruction_sets.bzl) define.
#include "src/registry/registry.h"

// clang-format off
#ifdef TP_GROUP_core
#define CORE(X) X(f32) X(f32_f16w)
#else
#define CORE(X)
#endif
#ifdef TP_GROUP_extra
#define EXTRA(X) X(f32_thin) X(f32_bf16w) X(f32_i8w) X(f32_u4w) X(f64) X(i32)
#else
#define EXTRA(X)
#endif
#ifdef TP_GROUP_dot
#define DOT(X) X(i8) X(i8_i4w) X(i8_b4w)
#else
#define DOT(X)
#endif
#if defined(TP_GROUP_dot16)
#define SPECIAL(X) X(f16_fast) X(i8_thin)
#elif defined(TP_GROUP_fp16arith)
#define SPECIAL(X) X(f16_fast)
#elif defined(TP_GROUP_fhm)
#define SPECIAL(X) X(f16)
#elif defined(TP_GROUP_dotbf16)
#define SPECIAL(X) X(bf16)
#else
#define SPECIAL(X)
#endif
#define FAMILIES(X) CORE(X) EXTRA(X) DOT(X) SPECIAL(X)
// clang-format on

#define DECLARE_FAMILY(name) extern const struct tp_family TP_FOR_ISA(tp_##name##_family);
#define LIST_FAMILY(name) .families[tp_family_##name] = &TP_FOR_ISA(tp_##name##_family),

FAMILIES(DECLARE_FAMILY)
extern const struct tp_packer TP_FOR_ISA(tp_packer);
extern const struct tp_converter TP_FOR_ISA(tp_converter);
extern const struct tp_row_quantizer TP_FOR_ISA(tp_quantizer);
extern const struct tp_epilogue TP_FOR_ISA(tp_epilogue);
extern const struct tp_softmax_kernels TP_FOR_ISA(tp_softmax_kernels);

const struct tp_kernel_set TP_FOR_ISA(tp_kernels) = {
#ifdef TP_GROUP_core
    .converter = &TP_FOR_ISA(tp_converter),
    .softmax = &TP_FOR_ISA(tp_softmax_kernels),
#endif
#ifdef TP_GROUP_extra
    .packer = &TP_FOR_ISA(tp_packer),
    .quantizer = &TP_FOR_ISA(tp_quantizer),
    .epilogue = &TP_FOR_ISA(tp_epilogue),
#endif
    .isa = TP_FOR_ISA(tp_isa),
    FAMILIES(LIST_FAMILY)};
