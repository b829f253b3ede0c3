// int8 input and weights.
#include "src/families/i8_input.h"

#define FAMILY i8
#define TILES I8_TILES

DEFINE_FAMILY(I8_WEIGHTS, .sum_type = TP_I32, .output_types = TP_INTEGER_TYPES | TP_F32_OR_F16);
