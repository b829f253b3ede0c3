// The rows that attention reads: floats, blocks of int8, or the bytes of a boolean mask.
#pragma once

#include "src/base/matrix.h"

enum {
  TP_I8_BLOCK = 32,
  TP_I8_BLOCK_BYTES = sizeof(uint16_t) + TP_I8_BLOCK,
  TP_BATCHED_ROWS = 64,  // The most queries that are worked on together.
};

// The bytes of `count` elements, which are whole blocks if the type has any.
TP_INLINE size_t tp_operand_bytes(tp_element type, size_t count) {
  return type == TP_I8_BLOCKS ? count / TP_I8_BLOCK * TP_I8_BLOCK_BYTES
                              : count * tp_type_bytes(type);
}
