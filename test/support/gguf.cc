#include "test/support/gguf.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iterator>

namespace tilepack_test {
namespace {

int Bits(uint8_t byte, size_t first, size_t count) { return byte >> first & ((1 << count) - 1); }

float Half(const uint8_t* bytes) {
  uint16_t bits;
  std::memcpy(&bits, bytes, sizeof(bits));
  return static_cast<float>(Load(TP_F16, &bits, 0));
}

float Times(float scale, int whole) { return scale * static_cast<float>(whole); }

// One of 32 nibbles in 16 bytes, the low ones first.
int Nibble(const uint8_t* bytes, size_t i) { return Bits(bytes[i % 16], i / 16 * 4, 4); }

// Four bytes of fifth bits, then the nibbles.
int FiveBits(const uint8_t* bytes, size_t i) {
  return 16 * Bits(bytes[i / 8], i % 8, 1) + Nibble(bytes + 4, i);
}

// One of 256 pairs of bits in 64 bytes.
int TwoBits(const uint8_t* bytes, size_t i) {
  return Bits(bytes[i / 128 * 32 + i % 32], i % 128 / 32 * 2, 2);
}

int Nonlinear(int index) {
  constexpr int kLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                             1,    13,   25,  38,  53,  69,  89,  113};
  return kLevels[index];
}

// A sign, two bits of exponent and one of fraction.
double E2M1(int bits) {
  const int exponent = bits >> 1 & 3;
  const double half = 0.5 * (bits & 1);
  return (bits >= 8 ? -1 : 1) * (exponent == 0 ? half : std::ldexp(1 + half, exponent - 1));
}

// Q4_K and Q5_K, given the level.
float WithPairedFactors(const uint8_t* block, size_t i, int level) {
  const uint8_t* packed = block + 4;
  const size_t j = i / 32;
  const int scale =
      j < 4 ? Bits(packed[j], 0, 6) : Bits(packed[j + 4], 0, 4) + 16 * Bits(packed[j - 4], 6, 2);
  const int minimum =
      j < 4 ? Bits(packed[j + 4], 0, 6) : Bits(packed[j + 4], 4, 4) + 16 * Bits(packed[j], 6, 2);
  return Times(Half(block), scale * level) - Times(Half(block + 2), minimum);
}

int KNibble(const uint8_t* bytes, size_t i) {
  return Bits(bytes[i / 64 * 32 + i % 32], i % 64 / 32 * 4, 4);
}

}  // namespace

const GgufFormat& FindGgufFormat(tp_gguf_type type) {
  return *std::find_if(std::begin(kGgufFormats), std::end(kGgufFormats),
                       [&](const GgufFormat& format) { return format.type == type; });
}

float DecodeGguf(tp_gguf_type type, const uint8_t* block, size_t i) {
  const size_t sixteen = i / 16, thirty_two = i / 32;
  switch (type) {
    case TP_GGUF_Q4_0:
      return Times(Half(block), Nibble(block + 2, i) - 8);
    case TP_GGUF_Q4_1:
      return Times(Half(block), Nibble(block + 4, i)) + Half(block + 2);
    case TP_GGUF_Q5_0:
      return Times(Half(block), FiveBits(block + 2, i) - 16);
    case TP_GGUF_Q5_1:
      return Times(Half(block), FiveBits(block + 4, i)) + Half(block + 2);
    case TP_GGUF_Q8_0:
      return Times(Half(block), static_cast<int8_t>(block[2 + i]));
    case TP_GGUF_Q2_K:
      return Times(Half(block + 80), Bits(block[sixteen], 0, 4) * TwoBits(block + 16, i)) -
             Times(Half(block + 82), Bits(block[sixteen], 4, 4));
    case TP_GGUF_Q3_K: {
      const int factor = Bits(block[96 + sixteen % 8], sixteen / 8 * 4, 4) +
                         16 * Bits(block[104 + sixteen % 4], sixteen / 4 * 2, 2);
      const int level = TwoBits(block + 32, i) + 4 * Bits(block[i % 32], thirty_two, 1);
      return Times(Half(block + 108), (factor - 32) * (level - 4));
    }
    case TP_GGUF_Q4_K:
      return WithPairedFactors(block, i, KNibble(block + 16, i));
    case TP_GGUF_Q5_K:
      return WithPairedFactors(
          block, i, KNibble(block + 48, i) + 16 * Bits(block[16 + i % 32], thirty_two, 1));
    case TP_GGUF_Q6_K: {
      const int level =
          Bits(block[i / 128 * 64 + i % 64], i % 128 / 64 * 4, 4) + 16 * TwoBits(block + 128, i);
      return Times(Half(block + 208), static_cast<int8_t>(block[192 + sixteen]) * (level - 32));
    }
    case TP_GGUF_IQ4_NL:
      return Times(Half(block), Nonlinear(Nibble(block + 2, i)));
    case TP_GGUF_IQ4_XS: {
      const int factor = Bits(block[4 + thirty_two / 2], thirty_two % 2 * 4, 4) +
                         16 * Bits(block[2 + thirty_two / 4], thirty_two % 4 * 2, 2);
      return Times(Half(block),
                   (factor - 32) * Nonlinear(Nibble(block + 8 + 16 * thirty_two, i % 32)));
    }
    default:
      return static_cast<float>(std::ldexp(E2M1(Nibble(block + 1, i)), block[0] - 127));
  }
}

GgufMatrix::GgufMatrix(const GgufFormat& matrix_format, size_t row_length, size_t rows)
    : format(matrix_format), k(row_length), n(rows) {
  blocks = Array(TP_U8, block_count() * format.block_bytes);
}

void GgufMatrix::Randomize(Random& random) const {
  blocks.FillIntegers(random, 0, 255);
  RandomizeScales(random);
}

void GgufMatrix::RandomizeScales(Random& random) const {
  for (size_t i = 0; i < block_count() * format.scale_count; i++) {
    const double size = random.OneIn(20) ? 0x1p-17 : 0x1p-4;  // The first is subnormal in f16.
    const double step = random.Pick({-size, size}) / 1024;
    SetScale(i / format.scale_count, i % format.scale_count,
             step * static_cast<double>(random.Integer(100, 1024)));
  }
}

void GgufMatrix::SetScale(size_t block, size_t which, double value) const {
  uint8_t* scale = Block(block) + format.scale_offset + 2 * which;
  if (format.type == TP_GGUF_MXFP4) {
    *scale = static_cast<uint8_t>(std::isfinite(value) ? std::ilogb(value) + 127 : 255);
    return;
  }
  uint16_t bits;
  Store(TP_F16, &bits, 0, value);
  std::memcpy(scale, &bits, sizeof(bits));
}

float GgufMatrix::Weight(size_t i, size_t row) const {
  return DecodeGguf(format.type, Block((row * k + i) / format.block_k), i % format.block_k);
}

void FillWithExactBlocks(const Array& rows, size_t k, Random& random) {
  double step = 0;
  for (size_t i = 0; i < rows.size(); i++) {
    const size_t place = i % k % 32;
    if (place == 0) step = random.Pick({-0x1p-5, -0x1p-7, 0x1p-6, 0x1p-8});
    rows.Set(i, step * static_cast<double>(place < 2 ? -128 : random.Integer(-128, 96)));
  }
}

}  // namespace tilepack_test
