// Buffers between unreadable pages, so that a stray access faults even without a sanitizer.
#ifndef TILEPACK_TEST_SUPPORT_ARRAY_H_
#define TILEPACK_TEST_SUPPORT_ARRAY_H_

#include <cstddef>
#include <initializer_list>
#include <memory>

#include "test/support/random.h"
#include "test/support/scalar.h"
#include "tilepack.h"

namespace tilepack_test {

// Which end of an array touches an unreadable page.
enum class Guard { kAfter, kBefore };

// Elements of a type chosen at run time, zero at first. Pages are committed only when touched, so
// an array may be gigabytes long. Copies share their elements.
class Array {
 public:
  Array() = default;  // Its data is NULL.
  Array(tp_type type, size_t size, Guard guard = Guard::kAfter);
  static Array Of(tp_type type, std::initializer_list<double> values);

  tp_type type() const { return type_; }
  size_t size() const { return size_; }
  size_t bytes() const { return size_ * SizeOf(type_); }
  void* data() const { return data_; }
  template <typename T>
  T* as() const {
    return static_cast<T*>(data_);
  }

  double operator[](size_t index) const { return Load(type_, data_, index); }
  void Set(size_t index, double value) const { Store(type_, data_, index, value); }

  // Each of these sets every element, and returns the array.
  Array Fill(double value) const;
  Array FillUniform(Random& random, double low, double high) const;
  Array FillIntegers(Random& random, int64_t low, int64_t high) const;
  Array FillGaussian(Random& random) const;

  // The last `size` elements, shared with this array: a guarded buffer without a new mapping.
  Array Tail(size_t size) const;
  // `size` elements of `type` in this array's memory, from the `first` of that type on.
  Array Part(tp_type type, size_t first, size_t size) const;
  // A separate array with the same values, rounded to `type`.
  Array CopyAs(tp_type type) const;
  bool SameBits(const Array& other) const;

 private:
  std::shared_ptr<void> mapping_;
  void* data_ = nullptr;
  tp_type type_ = TP_NONE;
  size_t size_ = 0;
};

// The elements that a strided matrix spans, with no padding after its last row.
inline size_t Extent(size_t rows, size_t columns, size_t row_stride, size_t column_stride = 1) {
  return rows == 0 || columns == 0 ? 0
                                   : (rows - 1) * row_stride + (columns - 1) * column_stride + 1;
}

}  // namespace tilepack_test

#endif  // TILEPACK_TEST_SUPPORT_ARRAY_H_
