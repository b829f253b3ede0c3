// The limits of this machine, measured with the instructions that the library may use.
#pragma once

#include <cstddef>
#include <cstdint>

namespace bench {

enum Peak : std::uint8_t {
  kPeakF64,
  kPeakF32,
  kPeakBF16,
  kPeakFastF16,  // int16 on x86, f16 on Arm.
  kPeakI8,
  kPeakI32,
  kPeakMemory,
  kNoPeak,
};

inline constexpr const char* kPeakNames[] = {"f64",  "f32", "bf16",  "16-bit",
                                             "int8", "i32", "memory"};

// Operations or bytes per second, or 0 where the instruction set has no probe.
double measure_peak(Peak peak, size_t threads);

}  // namespace bench
