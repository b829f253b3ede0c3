// Quantized blocks of 4-bit indices of 8-bit levels, which lie closer together near zero.
#include "src/kernel/quantized.h"

#define FAMILY iq4
#define TILES BLOCK_TILES

static const int8_t table[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                 1,    13,   25,  38,  53,  69,  89,  113};

DEFINE_QUANTIZED_FAMILY(4, 8, .scale_k = 32, .zero = BYTE_LEVEL_ZERO, .table = table);
