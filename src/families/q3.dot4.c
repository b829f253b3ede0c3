// Quantized blocks of 3-bit levels from -4, with a scale for each 16.
#include "src/kernel/quantized.h"

#define FAMILY q3
#define TILES BLOCK_TILES

DEFINE_QUANTIZED_FAMILY(3, 3, .scale_k = 16, .zero = 4);
