// Quantized blocks of 4-bit levels from -8.
#include "src/kernel/quantized.h"

#define FAMILY q4
#define TILES CROSSABLE_TILES

DEFINE_QUANTIZED_FAMILY(4, 4, .scale_k = 32, .zero = 8);
