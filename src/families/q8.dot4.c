// Quantized blocks of signed 8-bit levels.
#include "src/kernel/quantized.h"

#define FAMILY q8
#define TILES BLOCK_TILES

DEFINE_QUANTIZED_FAMILY(8, 8, .scale_k = 32, .zero = BYTE_LEVEL_ZERO);
