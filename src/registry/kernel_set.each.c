// Lists what the groups of one instruction set (instruction_sets.bzl) define.
#include "src/registry/registry.h"

extern const struct tp_softmax_kernels TP_FOR_ISA(tp_softmax_kernels);

const struct tp_kernel_set TP_FOR_ISA(tp_kernels) = {
    .isa = TP_FOR_ISA(tp_isa),
#ifdef TP_GROUP_core
    .softmax = &TP_FOR_ISA(tp_softmax_kernels),
#endif
};
