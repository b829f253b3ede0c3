// int8 input, and 4-bit weights with a scale per column.
#define FAMILY i8_i4w
#define NAME i8_qc4w
#define WEIGHT_BITS 4
#define SUM_TYPE TP_I32
#define OUTPUT_TYPES (TP_TYPE_BIT(TP_I8) | TP_TYPE_BIT(TP_F32) | TP_TYPE_BIT(TP_F16))

#include "src/i8-gemm/i8_input.h"
// The hooks must come first.
#include "src/kernel/family.h"
