// Weights in GGUF's block formats, and a plain decoder that finds one weight at a time.
#ifndef TILEPACK_TEST_SUPPORT_GGUF_H_
#define TILEPACK_TEST_SUPPORT_GGUF_H_

#include <cstddef>
#include <cstdint>

#include "test/support/array.h"

namespace tilepack_test {

struct GgufFormat {
  tp_gguf_type type;
  const char* name;
  size_t block_k;
  size_t block_bytes;
  size_t scale_offset;
  size_t scale_count;  // 2 with a minimum.
};

inline constexpr GgufFormat kGgufFormats[] = {
    {TP_GGUF_Q4_0, "Q4_0", 32, 18, 0, 1},     {TP_GGUF_Q4_1, "Q4_1", 32, 20, 0, 2},
    {TP_GGUF_Q5_0, "Q5_0", 32, 22, 0, 1},     {TP_GGUF_Q5_1, "Q5_1", 32, 24, 0, 2},
    {TP_GGUF_Q8_0, "Q8_0", 32, 34, 0, 1},     {TP_GGUF_Q2_K, "Q2_K", 256, 84, 80, 2},
    {TP_GGUF_Q3_K, "Q3_K", 256, 110, 108, 1}, {TP_GGUF_Q4_K, "Q4_K", 256, 144, 0, 2},
    {TP_GGUF_Q5_K, "Q5_K", 256, 176, 0, 2},   {TP_GGUF_Q6_K, "Q6_K", 256, 210, 208, 1},
    {TP_GGUF_IQ4_NL, "IQ4_NL", 32, 18, 0, 1}, {TP_GGUF_IQ4_XS, "IQ4_XS", 256, 136, 0, 1},
    {TP_GGUF_MXFP4, "MXFP4", 32, 17, 0, 1}};

const GgufFormat& FindGgufFormat(tp_gguf_type type);

// Weight `i` of one block.
float DecodeGguf(tp_gguf_type type, const uint8_t* block, size_t i);

// n rows of k weights, at first all bytes zero.
struct GgufMatrix {
  GgufMatrix(const GgufFormat& matrix_format, size_t row_length, size_t rows);

  // Any levels and factors, with finite scales of either sign.
  void Randomize(Random& random) const;
  void RandomizeScales(Random& random) const;
  // `which` is 1 for the minimum.
  void SetScale(size_t block, size_t which, double value) const;

  size_t block_count() const { return n * k / format.block_k; }
  uint8_t* Block(size_t index) const { return blocks.as<uint8_t>() + index * format.block_bytes; }
  float Weight(size_t i, size_t row) const;

  GgufFormat format;
  size_t k;
  size_t n;
  Array blocks;
};

// Floats that the input quantizer keeps exactly: in each block of 32, whole multiples of 1/128 of
// the first two values, which are one power of two, and at most 96 of them with the other sign.
// Either may then be set aside as an outlier.
void FillWithExactBlocks(const Array& rows, size_t k, Random& random);

}  // namespace tilepack_test

#endif  // TILEPACK_TEST_SUPPORT_GGUF_H_
