// Seeded random numbers, the same on every platform and standard library.
#ifndef TILEPACK_TEST_SUPPORT_RANDOM_H_
#define TILEPACK_TEST_SUPPORT_RANDOM_H_

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

namespace tilepack_test {

class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  // SplitMix64.
  uint64_t Bits() {
    uint64_t z = state_ += 0x9E3779B97F4A7C15;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
  }

  // Integer and Size include both bounds.
  int64_t Integer(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(Bits() % static_cast<uint64_t>(high - low + 1));
  }
  size_t Size(size_t low, size_t high) { return low + Bits() % (high - low + 1); }

  bool OneIn(size_t n) { return Bits() % n == 0; }

  double Uniform(double low, double high) {
    return low + (high - low) * 0x1p-53 * static_cast<double>(Bits() >> 11);
  }

  double Gaussian() {
    const double radius = std::sqrt(-2 * std::log(1 - Uniform(0, 1)));
    return radius * std::cos(Uniform(0, 2 * M_PI));
  }

  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Bits() % choices.size()];
  }

 private:
  uint64_t state_;
};

}  // namespace tilepack_test

#endif  // TILEPACK_TEST_SUPPORT_RANDOM_H_
