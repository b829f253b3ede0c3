// Reads and writes one element of any tp_type as a double, which holds them all exactly.
#ifndef TILEPACK_TEST_SUPPORT_SCALAR_H_
#define TILEPACK_TEST_SUPPORT_SCALAR_H_

#include <cstddef>
#include <limits>

#include "tilepack.h"

namespace tilepack_test {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

size_t SizeOf(tp_type type);
const char* NameOf(tp_type type);
bool IsInteger(tp_type type);

// The extreme finite values of a type.
double Lowest(tp_type type);
double Highest(tp_type type);

// The gap between neighbouring values of `type` around `value`, subnormals included.
double Ulp(tp_type type, double value);

// 2^-24, except under qemu 7 on x86. Its F16C conversions wrongly flush subnormals in the
// library's floating-point mode, so there this is 2^-14 and Store flushes them too.
double SmallestF16();

// Whether `value` is lost to that fault. Never on a processor.
bool EmulatorFlushes(tp_type type, double value);

// True, except under Bochs 2.7, whose conversions to f16 wrongly round ties away from zero.
bool F16TiesRoundToEven();

double Load(tp_type type, const void* data, size_t index);

// Rounds once, to nearest even. Integers saturate.
void Store(tp_type type, void* data, size_t index, double value);

// What Load gives back after Store.
double RoundTo(tp_type type, double value);

// Whether `actual` is within `tolerance` of `expected`. NaN matches only NaN, and an infinity
// only itself.
bool Close(double actual, double expected, double tolerance);

}  // namespace tilepack_test

#endif  // TILEPACK_TEST_SUPPORT_SCALAR_H_
