// Turns the fuzzer's bytes into arguments: mostly valid ones, and now and then a hostile one.
#ifndef TILEPACK_FUZZ_INPUT_H_
#define TILEPACK_FUZZ_INPUT_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "test/support/array.h"
#include "test/support/random.h"
#include "tilepack.h"

namespace tilepack_test {

class Input {
 public:
  Input(const uint8_t* data, size_t size) : next_(data), end_(data + size), random_(size) {}

  bool Exhausted() const { return next_ == end_; }
  // Zero once the bytes run out, which always makes the tamest choice.
  size_t Byte() { return Exhausted() ? 0 : *next_++; }
  size_t Below(size_t limit) { return Byte() % limit; }
  bool Rarely() { return Byte() >= 244; }
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }

  size_t Size();                  // Up to a few thousand, and rarely 0.
  size_t Mutated(size_t size);    // Rarely replaced: by a neighbour, 0, or a size near wrapping.
  size_t Stride(size_t columns);  // Mutated too.
  float Float(float usual);       // Rarely replaced by a special value.
  tp_type Type(tp_type usual);    // Rarely replaced by any type, or by what is none.
  uint32_t Flags();
  pthreadpool_t Pool();

  // Random bits for a strided matrix, ending at a guard page. Rarely NULL, which the library must
  // refuse. A matrix too large to provide gets no bytes, and sets `oversized`.
  Array Buffer(tp_type type, size_t rows, size_t columns, size_t row_stride,
               size_t column_stride = 1);
  // A view of a new buffer in any layout. It lasts as long as this object.
  tp_matrix Matrix(tp_type type, size_t rows, size_t columns);

  Random& random() { return random_; }

  // While this is set, only calls that touch no buffer may be made.
  bool oversized = false;

 private:
  const uint8_t* next_;
  const uint8_t* end_;
  Random random_;
  std::vector<Array> matrices_;
};

// Whether the product of the sizes is small enough to compute quickly.
bool Affordable(std::initializer_list<size_t> sizes);

// Aborts with the message, unless it is empty.
void RequireNo(const std::string& problem);

// Whether a call succeeded. Aborts if it failed without a message.
bool Accepted(xnn_status status);

void FuzzOperators(Input& input);
void FuzzAnySteps(Input& input);
void FuzzValidSteps(Input& input);
void FuzzSoftmax(Input& input);
void FuzzAnyAttention(Input& input);
void FuzzValidAttention(Input& input);
void FuzzNorms(Input& input);

}  // namespace tilepack_test

#endif  // TILEPACK_FUZZ_INPUT_H_
