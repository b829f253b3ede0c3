// int8 input, and 4-bit weights with a scale per block.
#define FAMILY i8_b4w
#define NAME i8_qb4w
#define WEIGHT_BITS 4
#define SUM_TYPE TP_F32
#define OUTPUT_TYPES (TP_TYPE_BIT(TP_F32) | TP_TYPE_BIT(TP_F16))
#define SCALING tp_weight_scales

#include "src/i8-gemm/i8_input.h"
// The hooks must come first.
#include "src/kernel/family.h"
