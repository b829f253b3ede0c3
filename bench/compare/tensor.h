// Arrays whose element type is known only at run time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

namespace bench {

enum Element : std::uint8_t { kAbsent, kF16, kBF16, kF32, kF64, kI8, kU8, kI32, kU4 };

size_t bits_of(Element element);
bool is_float(Element element);
// The stored value that stands for zero.
int zero_point_of(Element element);

// What a tensor holds: `count` values drawn evenly from [low, high).
struct Contents {
  Element element = kAbsent;
  size_t count = 0;
  double low = 0;
  double high = 0;
  Element exact_in = kAbsent;  // A narrower type that holds every value exactly.
};

class Tensor {
 public:
  Tensor(const Contents& contents, unsigned short seed);

  [[nodiscard]] void* data() const { return data_.get(); }
  [[nodiscard]] size_t bytes() const;
  [[nodiscard]] double at(size_t index) const;

 private:
  Contents contents_;
  std::unique_ptr<void, void (*)(void*)> data_{nullptr, std::free};
};

}  // namespace bench
