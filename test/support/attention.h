// An attention problem with guarded buffers, and its plain reference in f64.
#ifndef TILEPACK_TEST_SUPPORT_ATTENTION_H_
#define TILEPACK_TEST_SUPPORT_ATTENTION_H_

#include <cstddef>
#include <string>
#include <vector>

#include "test/support/array.h"
#include "test/support/random.h"
#include "tilepack.h"

namespace tilepack_test {

// Where a row of a tensor is.
struct Place {
  size_t sequence;
  size_t head;
  size_t position;
};

// Both take any type of tensor. In TP_I8_BLOCKS, a block's first element must be written first: it
// sets the scale, to a 64th of itself, so that the others saturate at twice its size.
double ElementOf(const tp_tensor& tensor, Place place, size_t channel);
void SetElement(const tp_tensor& tensor, Place place, size_t channel, double value);

class Attention {
 public:
  // Takes the sizes, types and options of `shape`, and gives it dense [batch][head][position]
  // tensors of Gaussian values. A mask starts out hiding nothing.
  Attention(const tp_attention_problem& shape, Random& random);
  // Any valid problem of up to about these sizes. Keys past a sequence's length hold NaN.
  static Attention Any(Random& random, size_t most_queries, size_t most_keys);

  Attention(Attention&&) = default;

  void SetLengths(const std::vector<size_t>& lengths);
  void SetSinks(const std::vector<float>& sinks);
  // Sets every channel of a key or value.
  void SetKey(Place place, double value) const;
  void SetValue(Place place, double value) const;

  // All results, in the order of sequence, head, query and channel.
  std::vector<double> Results() const;
  // Describes the first result that is beyond the documented error, or a write between the rows.
  std::string FindError() const;

  tp_attention_problem problem;

 private:
  Attention(const tp_attention_problem& shape, Random& random, bool any_layout);
  void Allocate(tp_tensor& tensor, Place counts, size_t channels, Random& random, bool any_layout);
  void RandomizeMask(Random& random);
  std::string FindErrorInRow(Place place) const;

  std::vector<Array> buffers_;  // The output's is the first.
  std::vector<size_t> lengths_;
  std::vector<float> sinks_;
};

}  // namespace tilepack_test

#endif  // TILEPACK_TEST_SUPPORT_ATTENTION_H_
