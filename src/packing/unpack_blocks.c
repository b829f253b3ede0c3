// A decoder only moves bits about. Decoding blocks with a single bit set shows where each one goes,
// so no format needs an encoder of its own.
#include "src/packing/unpack_blocks.h"

#include <string.h>

enum { MAX_BLOCK_BYTES = TP_SUPERBLOCK_K };

// The bits of one byte of struct tp_block_parts that a bit of the block flips.
struct destination {
  uint16_t byte;
  uint8_t mask;
  uint8_t when_clear;
};

static struct tp_block_parts parts_of(const struct tp_block_format* format, size_t scale_bytes,
                                      const uint8_t* block) {
  struct tp_block_parts parts = {0};
  format->decode(parts.levels, parts.factors, block);
  memcpy(parts.scales, block + format->scale_offset, scale_bytes);
  return parts;
}

static void find_destinations(const struct tp_block_format* format, size_t scale_bytes,
                              struct destination* destinations) {
  uint8_t block[MAX_BLOCK_BYTES] = {0};
  const struct tp_block_parts all_clear = parts_of(format, scale_bytes, block);
  for (size_t bit = 0; bit < (size_t)8 * format->block_bytes; bit++) {
    block[bit / 8] = (uint8_t)(1 << bit % 8);
    const struct tp_block_parts one_set = parts_of(format, scale_bytes, block);
    block[bit / 8] = 0;
    const uint8_t *clear = (const uint8_t*)&all_clear, *set = (const uint8_t*)&one_set;
    uint16_t byte = 0;
    while (clear[byte] == set[byte]) {
      byte++;
    }
    destinations[bit] = (struct destination){byte, clear[byte] ^ set[byte], clear[byte]};
  }
}

void tp_unpack_blocks(const struct tp_block_format* format, const struct tp_layout* layout,
                      const char* packed, uint8_t* blocks) {
  struct destination destinations[8 * MAX_BLOCK_BYTES] = {0};
  find_destinations(format, tp_factors_offset(&layout->family->levels, format->scales_type),
                    destinations);
  struct tp_block_parts parts = {0};
  for (size_t column = 0; column < layout->n; column++) {
    for (size_t block = 0; block < layout->k / format->block_k; block++) {
      tp_read_block_parts(layout, packed, column, block, &parts);
      for (size_t i = 0; i < format->block_bytes; i++) {
        unsigned byte = 0;
        for (size_t bit = 0; bit < 8; bit++) {
          const struct destination to = destinations[8 * i + bit];
          byte |= (unsigned)(((((uint8_t*)&parts)[to.byte] ^ to.when_clear) & to.mask) != 0) << bit;
        }
        *blocks++ = (uint8_t)byte;
      }
    }
  }
}
