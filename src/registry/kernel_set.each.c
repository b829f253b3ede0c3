// Lists what the groups of one instruction set (instruction_sets.bzl) define.
#include "src/registry/registry.h"

const struct tp_kernel_set TP_FOR_ISA(tp_kernels) = {
    .isa = TP_FOR_ISA(tp_isa),
};
