#include "test/support/scalar.h"

#include <fp16.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>
#endif

namespace tilepack_test {
namespace {

struct Traits {
  const char* name;
  size_t size;
  int fraction_bits;  // 0 for integers.
  int min_exponent;
  double lowest;
  double highest;
};

// In the order of enum tp_type.
constexpr Traits kTraits[] = {
    {"none", 0, 0, 0, 0, 0},
    {"constant", 0, 52, -1022, -DBL_MAX, DBL_MAX},
    {"f16", 2, 10, -14, -65504, 65504},
    {"bf16", 2, 7, -126, -0x1.FEp127, 0x1.FEp127},
    {"f32", 4, 23, -126, -FLT_MAX, FLT_MAX},
    {"f64", 8, 52, -1022, -DBL_MAX, DBL_MAX},
    {"i8", 1, 0, 0, INT8_MIN, INT8_MAX},
    {"u8", 1, 0, 0, 0, UINT8_MAX},
    {"i32", 4, 0, 0, INT32_MIN, INT32_MAX},
};

// Rounding to odd lets a second rounding, to 16 bits, act as if it were the only one.
uint32_t RoundToOddFloat(double value) {
  const auto nearest = static_cast<float>(value);
  uint32_t bits = fp32_to_bits(nearest);
  if (nearest == value || std::isnan(value)) return bits;
  if (std::fabs(nearest) > std::fabs(value)) bits--;
  return bits | 1;
}

uint16_t RoundToBf16(double value) {
  if (std::isnan(value)) return 0x7FC0;
  const uint32_t bits = RoundToOddFloat(value);
  return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

// The f16 bits that this processor gives for `value` in the library's floating-point mode.
uint16_t ConvertAsKernelsDo(float value) {
#if defined(__x86_64__)
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  if ((ecx & bit_F16C) != 0) {
    const unsigned mode = _mm_getcsr();
    __m128 lanes = _mm_set1_ps(value);
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON);
    __asm__ volatile("vcvtps2ph $0, %0, %0" : "+x"(lanes));
    _mm_setcsr(mode);
    return static_cast<uint16_t>(fp32_to_bits(_mm_cvtss_f32(lanes)));
  }
#endif
  return fp16_ieee_from_fp32_value(value);
}

}  // namespace

double SmallestF16() {
  static const double smallest = ConvertAsKernelsDo(0x1p-17F) == 0 ? 0x1p-14 : 0x1p-24;
  return smallest;
}

bool EmulatorFlushes(tp_type type, double value) {
  return type == TP_F16 && SmallestF16() == 0x1p-14 && std::abs(value) < 0x1p-14;
}

bool F16TiesRoundToEven() {
  static const bool to_even = ConvertAsKernelsDo(2049) == ConvertAsKernelsDo(2048);
  return to_even;
}

size_t SizeOf(tp_type type) { return kTraits[type].size; }
const char* NameOf(tp_type type) { return kTraits[type].name; }
bool IsInteger(tp_type type) { return type == TP_I8 || type == TP_U8 || type == TP_I32; }
double Lowest(tp_type type) { return kTraits[type].lowest; }
double Highest(tp_type type) { return kTraits[type].highest; }

double Ulp(tp_type type, double value) {
  if (IsInteger(type)) return 1;
  if (!std::isfinite(value)) return 0;
  const Traits& traits = kTraits[type];
  return std::ldexp(1.0, std::max(std::ilogb(value), traits.min_exponent) - traits.fraction_bits);
}

double Load(tp_type type, const void* data, size_t index) {
  switch (type) {
    case TP_F16:
      return fp16_ieee_to_fp32_value(static_cast<const uint16_t*>(data)[index]);
    case TP_BF16:
      return fp32_from_bits(uint32_t{static_cast<const uint16_t*>(data)[index]} << 16);
    case TP_F32:
      return static_cast<const float*>(data)[index];
    case TP_I8:
      return static_cast<const int8_t*>(data)[index];
    case TP_U8:
      return static_cast<const uint8_t*>(data)[index];
    case TP_I32:
      return static_cast<const int32_t*>(data)[index];
    default:
      return static_cast<const double*>(data)[index];
  }
}

void Store(tp_type type, void* data, size_t index, double value) {
  if (IsInteger(type)) value = std::fmin(std::fmax(std::rint(value), Lowest(type)), Highest(type));
  switch (type) {
    case TP_F16:
      if (std::fabs(value) < 0x1p-14 && SmallestF16() == 0x1p-14) value *= 0;
      static_cast<uint16_t*>(data)[index] =
          fp16_ieee_from_fp32_value(fp32_from_bits(RoundToOddFloat(value)));
      break;
    case TP_BF16:
      static_cast<uint16_t*>(data)[index] = RoundToBf16(value);
      break;
    case TP_F32:
      static_cast<float*>(data)[index] = static_cast<float>(value);
      break;
    case TP_I8:
      static_cast<int8_t*>(data)[index] = static_cast<int8_t>(value);
      break;
    case TP_U8:
      static_cast<uint8_t*>(data)[index] = static_cast<uint8_t>(value);
      break;
    case TP_I32:
      static_cast<int32_t*>(data)[index] = static_cast<int32_t>(value);
      break;
    default:
      static_cast<double*>(data)[index] = value;
  }
}

double RoundTo(tp_type type, double value) {
  alignas(double) unsigned char element[sizeof(double)] = {};
  Store(type, element, 0, value);
  return Load(type, element, 0);
}

bool Close(double actual, double expected, double tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected) || std::isinf(actual)) return actual == expected;
  return std::fabs(actual - expected) <= tolerance;
}

}  // namespace tilepack_test
