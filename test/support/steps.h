// A list of tp_gemm steps that owns its matrices, a generator of such lists, and their reference.
#ifndef TILEPACK_TEST_SUPPORT_STEPS_H_
#define TILEPACK_TEST_SUPPORT_STEPS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "test/support/array.h"
#include "test/support/random.h"
#include "tilepack.h"

namespace tilepack_test {

double Element(const tp_matrix& matrix, size_t i, size_t j);

// The exact value of a step from TP_GELU to TP_TANH, with its limits at the infinities.
double Activation(tp_step_kind kind, double x);

// The stated error of an activation, as a share of max(1, |exact|).
double ActivationError(tp_type sums);

// sum * scale, rounded once and saturated.
int32_t Requantize(int32_t sum, float scale, tp_rounding rounding);

class StepList {
 public:
  // A random valid list whose sums have the type `sums`. With `whole`, floats are small whole
  // numbers, so that every step but an activation is exact.
  StepList(Random& random, tp_type sums, size_t m, size_t n, size_t k, bool whole);

  // Calls tp_gemm on the original output, with the right-hand sides packed or plain. Returns what
  // went wrong, or "". Of a large product it checks an even sample.
  std::string Check(bool packed, pthreadpool_t pool) const;
  // The same for any other way to run steps().
  std::string Check(const std::function<xnn_status()>& run) const;

  const std::vector<tp_step>& steps() const { return steps_; }

 private:
  enum class Use { kStore, kFactor, kOperand };

  tp_matrix Allocate(tp_type type, size_t rows, size_t columns, Use use);
  tp_matrix Operand();
  tp_step Product(size_t k);
  tp_step Elementwise();
  std::string Mismatch(const Array& before) const;
  std::string Describe() const;

  Random& random_;
  tp_type sums_;
  size_t m_, n_;
  bool whole_;
  std::vector<Array> arrays_;  // The first is the output.
  tp_matrix output_;
  std::vector<tp_step> steps_;
};

}  // namespace tilepack_test

#endif  // TILEPACK_TEST_SUPPORT_STEPS_H_
