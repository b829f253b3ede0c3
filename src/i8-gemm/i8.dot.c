// int8 input and weights.
#define FAMILY i8
#define NAME i8
#define WEIGHT_BITS 8
#define SUM_TYPE TP_I32
#define OUTPUT_TYPES (TP_INTEGER_TYPES | TP_TYPE_BIT(TP_F32) | TP_TYPE_BIT(TP_F16))

#include "src/i8-gemm/i8_input.h"
// The hooks must come first.
#include "src/kernel/family.h"
