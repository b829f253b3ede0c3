// Quantized blocks of 4-bit levels, with minimums.
#include "src/kernel/quantized.h"

#define FAMILY q4_min
#define TILES CROSSABLE_TILES

DEFINE_QUANTIZED_FAMILY(4, 4, .scale_k = 32, .has_minimums = true);
