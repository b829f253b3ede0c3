#include "test/support/array.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>

namespace tilepack_test {

Array::Array(tp_type type, size_t size, Guard guard) : type_(type), size_(size) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t usable = (bytes() + page - 1) / page * page;
  const size_t mapped = usable + 2 * page;
  void* mapping =
      mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  mapping_.reset(mapping, [mapped](void* address) { munmap(address, mapped); });
  char* first = static_cast<char*>(mapping) + page;
  if (usable != 0 && mprotect(first, usable, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  data_ = guard == Guard::kBefore ? first : first + usable - bytes();
}

Array Array::Of(tp_type type, std::initializer_list<double> values) {
  Array array(type, values.size());
  size_t index = 0;
  for (const double value : values) array.Set(index++, value);
  return array;
}

Array Array::Fill(double value) const {
  if (size_ != 0) Set(0, value);
  for (size_t done = SizeOf(type_); done < bytes(); done *= 2) {
    std::memcpy(as<char>() + done, data_, std::min(done, bytes() - done));
  }
  return *this;
}

Array Array::FillUniform(Random& random, double low, double high) const {
  for (size_t i = 0; i < size_; i++) Set(i, random.Uniform(low, high));
  return *this;
}

Array Array::FillIntegers(Random& random, int64_t low, int64_t high) const {
  for (size_t i = 0; i < size_; i++) Set(i, static_cast<double>(random.Integer(low, high)));
  return *this;
}

Array Array::FillGaussian(Random& random) const {
  for (size_t i = 0; i < size_; i++) Set(i, random.Gaussian());
  return *this;
}

Array Array::Tail(size_t size) const {
  Array tail = *this;
  tail.size_ = size;
  tail.data_ = as<char>() + (bytes() - tail.bytes());
  return tail;
}

Array Array::Part(tp_type type, size_t first, size_t size) const {
  Array part = *this;
  part.data_ = as<char>() + first * SizeOf(type);
  part.type_ = type;
  part.size_ = size;
  return part;
}

Array Array::CopyAs(tp_type type) const {
  Array copy(type, size_);
  for (size_t i = 0; i < size_; i++) copy.Set(i, (*this)[i]);
  return copy;
}

bool Array::SameBits(const Array& other) const {
  return bytes() == other.bytes() && (size_ == 0 || std::memcmp(data_, other.data_, bytes()) == 0);
}

}  // namespace tilepack_test
