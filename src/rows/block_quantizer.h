// The vector loop that turns rows of floats into the input records of a quantized family.
#pragma once

#include "src/kernel/quantized_layout.h"
#include "src/rows/converter.h"

struct tp_block_quantizer {
  // Writes the first row's first record at `to`. `block_stride` bytes lie between a row's records,
  // and the last one is padded with zeros.
  void (*quantize)(char* to, size_t block_stride, const struct tp_family* family,
                   const struct tp_rows* from);
};
