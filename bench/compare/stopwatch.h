// The timing window that every figure comes from.
#pragma once

#include <chrono>
#include <cstddef>

namespace bench {

inline constexpr double kWindowSeconds = 0.004;

// Calls `work` for at least one window, and returns the seconds per call. The clock is read ever
// less often, so that it costs the shortest calls nothing.
template <typename Work>
double time_window(Work work) {
  const auto start = std::chrono::steady_clock::now();
  size_t calls = 0;
  for (;;) {
    const size_t more = calls / 8 + 1;
    for (size_t i = 0; i < more; i++) work();
    calls += more;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (elapsed.count() >= kWindowSeconds) return elapsed.count() / static_cast<double>(calls);
  }
}

}  // namespace bench
