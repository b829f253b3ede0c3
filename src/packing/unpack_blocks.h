// Turns packed weights back into the blocks of the GGUF file that they came from.
#pragma once

#include "src/packing/block_weights.h"

void tp_unpack_blocks(const struct tp_block_format* format, const struct tp_layout* layout,
                      const char* packed, uint8_t* blocks);
