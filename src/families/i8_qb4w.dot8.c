// int8 input, and 4-bit weights with a scale per block.
#include "src/families/i8_input.h"

#define FAMILY i8_qb4w
#define TILES I4_TILES

DEFINE_FAMILY(I4_WEIGHTS, .sum_type = TP_F32, .output_types = TP_F32_OR_F16,
              .scaling = tp_weight_scales);
