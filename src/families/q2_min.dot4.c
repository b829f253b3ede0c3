// Quantized blocks of 2-bit levels, with a scale and a minimum for each 16.
#include "src/kernel/quantized.h"

#define FAMILY q2_min
#define TILES BLOCK_TILES

DEFINE_QUANTIZED_FAMILY(2, 2, .scale_k = 16, .has_minimums = true);
