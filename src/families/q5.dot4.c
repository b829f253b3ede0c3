// Quantized blocks of 5-bit levels from -16.
#include "src/kernel/quantized.h"

#define FAMILY q5
#define TILES CROSSABLE_TILES

DEFINE_QUANTIZED_FAMILY(5, 5, .scale_k = 32, .zero = 16);
