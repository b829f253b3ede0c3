// The random data of a problem, and the check of a result against float64.
#pragma once

#include <xnnpack.h>

#include <list>

#include "bench/compare/problem.h"

namespace bench {

// Hands contenders the same memory wherever they need the same data, so none is luckier than
// another in its addresses.
class TensorStore {
 public:
  // Null for an absent element type.
  const Tensor* get(unsigned short role, const Contents& contents);

 private:
  struct Entry {
    unsigned short role;
    Contents contents;
    Tensor tensor;
  };
  std::list<Entry> entries_;
};

struct Operands {
  Operands(const Problem& problem, TensorStore& store);

  const Tensor* input = nullptr;
  const Tensor* output = nullptr;
  const Tensor* weights = nullptr;  // Unless the library packs them, one copy for each operator.
  const Tensor* bias = nullptr;
  const Tensor* scales = nullptr;
  const Tensor* addend = nullptr;  // A residual or a mask, laid out like the output.
  mutable std::vector<xnn_quantization_params> rows;
};

inline void* data_of(const Tensor* tensor) { return tensor ? tensor->data() : nullptr; }

// Describes the first wrong element in a sample of the output, or returns "".
std::string find_error(const Problem& problem, const Operands& operands);

}  // namespace bench
