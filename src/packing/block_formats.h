// The quantized formats that tp_gemm() multiplies by float input: GGUF's, and enum tp_quantization.
// Each is a row of a table in block_formats.c, with a short decoder.
#pragma once

#include "src/kernel/quantized_layout.h"

struct tp_block_format {
  const char* name;
  enum tp_family_id family;
  uint16_t block_k;  // TP_BLOCK_K, or TP_SUPERBLOCK_K for a format with factors.
  uint16_t block_bytes;
  tp_element scales_type;
  uint16_t scale_offset;  // In a block of GGUF. Any minimum follows the scale.

  // Takes one block apart, into arrays that are zero at first. Levels count from 0, except that
  // 8-bit ones are signed. The 16 factors are as in a record of scales.
  void (*decode)(uint8_t* levels, uint8_t* factors, const uint8_t* block);
};

// NULL for a type that has no row.
const struct tp_block_format* tp_gguf_format(enum tp_gguf_type type);

const struct tp_block_format* tp_own_format(enum tp_quantization format);
