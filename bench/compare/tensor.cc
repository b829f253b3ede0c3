#include "bench/compare/tensor.h"

#include <fp16.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>

namespace bench {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
// XNNPACK reads past the end of its operands.
constexpr size_t kSlack = 256;
// Large tensors repeat this many random values. Twice a prime: rows differ, and nibbles pair up.
constexpr size_t kPeriod = size_t{2} * 8191;

float round_to(Element element, float value) {
  if (element == kF16) return fp16_ieee_to_fp32_value(fp16_ieee_from_fp32_value(value));
  // bf16 has 8 significant bits. gcc 12.2 can drop a mask of 0xFFFF0000 on a float's bits.
  int exponent = 0;
  const float fraction = std::frexp(value, &exponent);
  return std::ldexp(std::round(std::ldexp(fraction, 8)), exponent - 8);
}

void store(Element element, void* data, size_t index, double value) {
  const auto single = static_cast<float>(value);
  const auto whole = static_cast<int32_t>(std::floor(value));
  auto* bytes = static_cast<uint8_t*>(data);
  switch (element) {
    case kF16:
      static_cast<uint16_t*>(data)[index] = fp16_ieee_from_fp32_value(single);
      break;
    case kBF16:
      static_cast<uint16_t*>(data)[index] = static_cast<uint16_t>(fp32_to_bits(single) >> 16);
      break;
    case kF32:
      static_cast<float*>(data)[index] = single;
      break;
    case kF64:
      static_cast<double*>(data)[index] = value;
      break;
    case kI32:
      static_cast<int32_t*>(data)[index] = whole;
      break;
    case kU4:
      bytes[index / 2] = static_cast<uint8_t>(index % 2 ? bytes[index / 2] | whole << 4 : whole);
      break;
    default:
      bytes[index] = static_cast<uint8_t>(whole);
  }
}

}  // namespace

size_t bits_of(Element element) {
  static constexpr size_t kBits[] = {0, 16, 16, 32, 64, 8, 8, 32, 4};
  return kBits[element];
}

bool is_float(Element element) { return element >= kF16 && element <= kF64; }

int zero_point_of(Element element) {
  if (element == kU4) return 8;
  return element == kU8 ? 128 : 0;
}

Tensor::Tensor(const Contents& contents, unsigned short seed) : contents_(contents) {
  // Large tensors get huge pages, as NumPy's do, which also makes them quick to fill.
  const size_t size = bytes();
  const bool huge = size >= 2 * kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePage : 64, size + kSlack) != 0) throw std::bad_alloc();
  data_.reset(memory);
  if (huge) madvise(memory, size, MADV_HUGEPAGE);

  unsigned short state[] = {0x330E, seed, 1};
  for (size_t i = 0; i < std::min(contents.count, kPeriod); i++) {
    double value = contents.low + (contents.high - contents.low) * erand48(state);
    if (contents.exact_in) value = round_to(contents.exact_in, static_cast<float>(value));
    store(contents.element, memory, i, value);
  }
  auto* begin = static_cast<char*>(memory);
  const size_t period = kPeriod * bits_of(contents.element) / 8;
  for (size_t done = period; done < size; done += period) {
    std::memcpy(begin + done, begin, std::min(period, size - done));
  }
  std::memset(begin + size, 0, kSlack);
}

size_t Tensor::bytes() const { return (contents_.count * bits_of(contents_.element) + 7) / 8; }

double Tensor::at(size_t index) const {
  switch (contents_.element) {
    case kF16:
      return fp16_ieee_to_fp32_value(static_cast<const uint16_t*>(data())[index]);
    case kBF16:
      return fp32_from_bits(uint32_t{static_cast<const uint16_t*>(data())[index]} << 16);
    case kF32:
      return static_cast<const float*>(data())[index];
    case kF64:
      return static_cast<const double*>(data())[index];
    case kI8:
      return static_cast<const int8_t*>(data())[index];
    case kI32:
      return static_cast<const int32_t*>(data())[index];
    case kU4:
      return static_cast<const uint8_t*>(data())[index / 2] >> (index % 2 * 4) & 15;
    default:
      return static_cast<const uint8_t*>(data())[index];
  }
}

}  // namespace bench
