// int8 input, and 4-bit weights with a scale per column.
#include "src/families/i8_input.h"

#define FAMILY i8_qc4w
#define TILES I4_TILES

DEFINE_FAMILY(I4_WEIGHTS, .sum_type = TP_I32, .output_types = TP_TYPE_BIT(TP_I8) | TP_F32_OR_F16);
