// Quantized blocks of 5-bit levels, with minimums.
#include "src/kernel/quantized.h"

#define FAMILY q5_min
#define TILES CROSSABLE_TILES

DEFINE_QUANTIZED_FAMILY(5, 5, .scale_k = 32, .has_minimums = true);
