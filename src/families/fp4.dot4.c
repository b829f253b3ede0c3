// Quantized blocks of 4-bit floats (E2M1), which are whole levels once they are doubled.
#include "src/kernel/quantized.h"

#define FAMILY fp4
#define TILES CROSSABLE_TILES

static const int8_t table[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

DEFINE_QUANTIZED_FAMILY(4, 5, .scale_k = 32, .zero = 12, .table = table);
