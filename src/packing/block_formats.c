#include "src/packing/block_formats.h"

#include <string.h>

// Nearly every array of small numbers in these formats is made of runs. The lowest `bits` of the
// `run` bytes of a run are its first values, the next `bits` of the same bytes are the next, and so
// on. This adds `count` such values to `to`, shifted left by `position`.
TP_INLINE void add_fields(uint8_t* restrict to, const uint8_t* restrict from, size_t count,
                          size_t run, unsigned bits, unsigned position) {
  const unsigned fields = 8 / bits;
  for (size_t first = 0; first < count; first += run * fields, from += run) {
    TP_UNROLL
    for (unsigned field = 0; field < fields; field++) {
      for (size_t i = 0; i < run; i++) {
        to[first + field * run + i] |=
            (uint8_t)((from[i] >> field * bits & ((1U << bits) - 1)) << position);
      }
    }
  }
}

#define DECODER(name)                                                          \
  static void decode_##name(uint8_t* restrict levels,                          \
                            __attribute__((unused)) uint8_t* restrict factors, \
                            const uint8_t* restrict block)

// ---- Blocks of 32 ----

DECODER(bytes) { memcpy(levels, block, 32); }

DECODER(nibbles) { add_fields(levels, block, 32, 1, 4, 0); }

DECODER(q8_0) { decode_bytes(levels, factors, block + 2); }

// Also IQ4_NL.
DECODER(q4_0) { add_fields(levels, block + 2, 32, 16, 4, 0); }

DECODER(q4_1) { add_fields(levels, block + 4, 32, 16, 4, 0); }

DECODER(mxfp4) { add_fields(levels, block + 1, 32, 16, 4, 0); }

DECODER(q5_0) {
  add_fields(levels, block + 6, 32, 16, 4, 0);
  // Byte i of eight keeps bit i of its byte of high bits, and the addition carries that to its top.
  for (size_t i = 0; i < 4; i++) {
    const uint64_t bits = block[2 + i] * 0x0101010101010101U & 0x8040201008040201U;
    uint64_t eight;
    memcpy(&eight, levels + 8 * i, sizeof(eight));
    eight |= (bits + 0x7F7F7F7F7F7F7F7FU) >> 3 & 0x1010101010101010U;
    memcpy(levels + 8 * i, &eight, sizeof(eight));
  }
}

DECODER(q5_1) { decode_q5_0(levels, factors, block + 2); }

// ---- Superblocks ----

static void centre_6_bit_factors(uint8_t* factors) {
  for (size_t i = 0; i < 16; i++) {
    factors[i] -= 32;
  }
}

// Eight factors of the scale and eight of the minimum, of 6 bits. The first four of each have bytes
// to themselves, whose top bits complete the nibbles of the last four.
static void decode_paired_factors(uint8_t* restrict factors, const uint8_t* restrict bytes) {
  for (size_t kind = 0; kind < 2; kind++) {
    for (size_t i = 0; i < 4; i++) {
      const uint8_t own = bytes[4 * kind + i], nibble = bytes[8 + i] >> 4 * kind & 15;
      factors[8 * kind + i] = own & 63;
      factors[8 * kind + 4 + i] = (uint8_t)(nibble | own >> 6 << 4);
    }
  }
}

DECODER(q2_k) {
  memcpy(factors, block, 16);
  add_fields(levels, block + 16, 256, 32, 2, 0);
}

DECODER(q3_k) {
  add_fields(levels, block, 256, 32, 1, 2);
  add_fields(levels, block + 32, 256, 32, 2, 0);
  add_fields(factors, block + 96, 16, 8, 4, 0);
  add_fields(factors, block + 104, 16, 4, 2, 4);
  centre_6_bit_factors(factors);
}

DECODER(q4_k) {
  decode_paired_factors(factors, block + 4);
  add_fields(levels, block + 16, 256, 32, 4, 0);
}

DECODER(q5_k) {
  decode_paired_factors(factors, block + 4);
  add_fields(levels, block + 16, 256, 32, 1, 4);
  add_fields(levels, block + 48, 256, 32, 4, 0);
}

DECODER(q6_k) {
  add_fields(levels, block, 256, 64, 4, 0);
  add_fields(levels, block + 128, 256, 32, 2, 4);
  memcpy(factors, block + 192, 16);
}

DECODER(iq4_xs) {
  add_fields(factors, block + 2, 8, 1, 2, 4);
  add_fields(factors, block + 4, 8, 1, 4, 0);
  centre_6_bit_factors(factors);
  add_fields(levels, block + 8, 256, 16, 4, 0);
}

// ---- The tables ----

#define ROW(prefix, name, family, k, bytes, scales, offset, decoder) \
  [prefix##name] = {#name, tp_family_##family, k, bytes, scales, offset, decode_##decoder}

// clang-format off
static const struct tp_block_format gguf_formats[] = {
    //            name    family  k    bytes scale   at   decoder
    ROW(TP_GGUF_, Q4_0,   q4,     32,  18,   TP_F16, 0,   q4_0),
    ROW(TP_GGUF_, Q4_1,   q4_min, 32,  20,   TP_F16, 0,   q4_1),
    ROW(TP_GGUF_, Q5_0,   q5,     32,  22,   TP_F16, 0,   q5_0),
    ROW(TP_GGUF_, Q5_1,   q5_min, 32,  24,   TP_F16, 0,   q5_1),
    ROW(TP_GGUF_, Q8_0,   q8,     32,  34,   TP_F16, 0,   q8_0),
    ROW(TP_GGUF_, Q2_K,   q2_min, 256, 84,   TP_F16, 80,  q2_k),
    ROW(TP_GGUF_, Q3_K,   q3,     256, 110,  TP_F16, 108, q3_k),
    ROW(TP_GGUF_, Q4_K,   q4_min, 256, 144,  TP_F16, 0,   q4_k),
    ROW(TP_GGUF_, Q5_K,   q5_min, 256, 176,  TP_F16, 0,   q5_k),
    ROW(TP_GGUF_, Q6_K,   q6,     256, 210,  TP_F16, 208, q6_k),
    ROW(TP_GGUF_, IQ4_NL, iq4,    32,  18,   TP_F16, 0,   q4_0),
    ROW(TP_GGUF_, IQ4_XS, iq4,    256, 136,  TP_F16, 0,   iq4_xs),
    ROW(TP_GGUF_, MXFP4,  fp4,    32,  17,   TP_U8,  0,   mxfp4),
};

// These keep their scales in an array of their own.
static const struct tp_block_format own_formats[] = {
    ROW(TP_, QC8W, q8, 32, 32, TP_F32,  0, bytes),
    ROW(TP_, QC4W, q4, 32, 16, TP_F32,  0, nibbles),
    ROW(TP_, QB4W, q4, 32, 16, TP_BF16, 0, nibbles),
};
// clang-format on

const struct tp_block_format* tp_gguf_format(enum tp_gguf_type type) {
  const bool has_row = (unsigned)type < TP_COUNT(gguf_formats) && gguf_formats[type].name != NULL;
  return has_row ? &gguf_formats[type] : NULL;
}

const struct tp_block_format* tp_own_format(enum tp_quantization format) {
  return &own_formats[format];
}
