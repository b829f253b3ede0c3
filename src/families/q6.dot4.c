// Quantized blocks of 6-bit levels from -32, with a scale for each 16.
#include "src/kernel/quantized.h"

#define FAMILY q6
#define TILES BLOCK_TILES

DEFINE_QUANTIZED_FAMILY(6, 6, .scale_k = 16, .zero = 32);
