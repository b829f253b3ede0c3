// The packers that the table of formats names. struct tp_format describes their arguments.
#pragma once

#include "src/packing/layout.h"
#include "src/packing/source.h"

typedef void tp_packer_fn(const struct tp_packed* packed, const struct tp_weights_source* source,
                          const struct tp_values* values, char* work);

// Converts floats to the family's type, and copies integers bit for bit.
tp_packer_fn tp_pack_as_they_are;

// f16 weights for a family that keeps them as f32.
tp_packer_fn tp_pack_widened_f16;

// Takes 128 off each value, since integer kernels want two's complement.
tp_packer_fn tp_pack_u8_as_i8;

// 4-bit weights for integer kernels: two's complement, in the order that i8_input.h describes.
tp_packer_fn tp_pack_nibbles;

// The same, and their scale per block.
tp_packer_fn tp_pack_qb4w;

// Quantizes floats to int16, with a bf16 scale per block.
tp_packer_fn tp_pack_i16_blocks;
