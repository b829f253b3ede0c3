// The softmax operators' calls, a problem that owns its buffers, and a plain f64 reference for it.
#ifndef TILEPACK_TEST_SOFTMAX_REFERENCE_H_
#define TILEPACK_TEST_SOFTMAX_REFERENCE_H_

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "test/support/array.h"
#include "test/support/environment.h"
#include "test/support/scalar.h"

namespace tilepack_test {

// The XNNPACK calls, by type.
struct SoftmaxCalls {
  tp_type type;
  Owned<xnn_operator> op;

  explicit SoftmaxCalls(tp_type element_type) : type(element_type) {}

  xnn_status Create(float scale = 1, uint32_t flags = 0) {
    if (type == TP_U8) return xnn_create_softmax_nc_qu8(scale, 0, 1.0F / 256, flags, op.out());
    return (type == TP_F16 ? xnn_create_softmax_nc_f16 : xnn_create_softmax_nc_f32)(flags,
                                                                                    op.out());
  }

  xnn_status Reshape(size_t channels, size_t input_stride, size_t output_stride, size_t rows,
                     pthreadpool_t pool = nullptr) const {
    const auto reshape = type == TP_U8    ? xnn_reshape_softmax_nc_qu8
                         : type == TP_F16 ? xnn_reshape_softmax_nc_f16
                                          : xnn_reshape_softmax_nc_f32;
    return reshape(op.get(), channels, input_stride, output_stride, rows, pool);
  }

  xnn_status Setup(const void* input, void* output) const {
    if (type == TP_F16) return xnn_setup_softmax_nc_f16(op.get(), input, output);
    if (type == TP_F32) {
      return xnn_setup_softmax_nc_f32(op.get(), static_cast<const float*>(input),
                                      static_cast<float*>(output));
    }
    return xnn_setup_softmax_nc_qu8(op.get(), static_cast<const uint8_t*>(input),
                                    static_cast<uint8_t*>(output));
  }

  xnn_status Run(pthreadpool_t pool = nullptr) const { return xnn_run_operator(op.get(), pool); }
};

// The whole life of an operator, for a problem without mask or options.
inline xnn_status RunSoftmaxOperator(const tp_softmax_problem& p, pthreadpool_t pool) {
  SoftmaxCalls softmax(p.type);
  xnn_status status = softmax.Create(p.scale, p.flags);
  if (status == xnn_status_success) {
    status = softmax.Reshape(p.channels, p.input_stride, p.output_stride, p.rows, pool);
  }
  if (status == xnn_status_success) status = softmax.Setup(p.input, p.output);
  return status == xnn_status_success ? softmax.Run(pool) : status;
}

struct SoftmaxCase {
  tp_softmax_problem problem{};
  Array input, output, mask;

  SoftmaxCase(tp_type type, size_t rows, size_t channels, size_t input_gap = 0,
              size_t output_gap = 0, Guard guard = Guard::kAfter)
      : input(type, Extent(rows, channels, channels + input_gap), guard),
        output(type, Extent(rows, channels, channels + output_gap), guard) {
    problem.rows = rows;
    problem.channels = channels;
    problem.type = type;
    problem.input = input.data();
    problem.input_stride = channels + input_gap;
    problem.output = output.data();
    problem.output_stride = channels + output_gap;
    output.Fill(kUntouched);
  }

  void AddMask(tp_type type, size_t row_stride, size_t column_stride) {
    mask = Array(type, Extent(problem.rows, problem.channels, row_stride, column_stride));
    problem.mask = tp_strided(type, mask.data(), row_stride, column_stride);
  }

  // Runs on a copy of the input, which stays for the reference.
  void MakeInPlace() {
    output = input.CopyAs(problem.type);
    problem.input = problem.output = output.data();
    problem.output_stride = problem.input_stride;
  }

  // Compares every element of the output, and the gaps between its rows.
  testing::AssertionResult Matches() const {
    for (size_t row = 0; row < problem.rows; row++) {
      const std::vector<double> expected = Expected(row);
      const size_t first = row * problem.output_stride;
      for (size_t j = 0; j < problem.output_stride && first + j < output.size(); j++) {
        const bool gap = j >= problem.channels;
        const double before =
            gap && problem.input == problem.output ? input[first + j] : kUntouched;
        const double wanted = gap ? before : expected[j];
        if (!(gap ? Close(output[first + j], wanted, 0) : IsAccurate(output[first + j], wanted))) {
          return testing::AssertionFailure()
                 << NameOf(problem.type) << " " << problem.rows << " x " << problem.channels
                 << ", flags " << problem.flags << ": (" << row << ", " << j << ") is "
                 << output[first + j] << ", not " << wanted;
        }
      }
    }
    return testing::AssertionSuccess();
  }

 private:
  static constexpr double kUntouched = 7;

  bool Has(uint32_t flag) const { return (problem.flags & flag) != 0; }

  double Logit(size_t row, size_t j) const {
    if (Has(TP_SOFTMAX_CAUSAL) &&
        static_cast<ptrdiff_t>(j) - static_cast<ptrdiff_t>(row) > problem.causal_offset) {
      return -kInfinity;
    }
    const double x =
        input[row * problem.input_stride + j] * (problem.scale != 0 ? problem.scale : 1);
    if (problem.type == TP_U8) return x;
    const tp_matrix& m = problem.mask;
    return RoundTo(TP_F32,
                   m.type == TP_NONE ? x : x + mask[row * m.row_stride + j * m.column_stride]);
  }

  std::vector<double> Expected(size_t row) const {
    std::vector<double> values(problem.channels);
    double largest = -kInfinity;
    bool all_masked = true;
    for (size_t j = 0; j < values.size(); j++) {
      values[j] = Logit(row, j);
      largest = std::max(largest, values[j]);
      all_masked = all_masked && values[j] == -kInfinity;
    }
    if (all_masked && Has(TP_SOFTMAX_ZERO_MASKED_ROWS)) {
      values.assign(values.size(), Has(TP_SOFTMAX_LOG) ? -kInfinity : 0);
      return values;
    }
    double sum = 0;
    for (const double value : values) sum += std::exp(value - largest);
    const double log_sum = std::log(sum);
    for (double& value : values) {
      value = value - largest - log_sum;
      if (!Has(TP_SOFTMAX_LOG)) value = std::exp(value);
      if (problem.type == TP_U8) value = std::min(256 * value, 255.0);
    }
    return values;
  }

  bool IsAccurate(double actual, double expected) const {
    if (actual == 0 && EmulatorFlushes(problem.type, expected)) return true;
    // A logarithm may overflow its type. As one unit, -infinity follows the lowest finite value.
    const double lowest = Lowest(problem.type);
    if (actual == -kInfinity && std::isfinite(expected)) return expected < lowest;
    return Close(actual, expected, Tolerance(expected));
  }

  // The bounds that docs/softmax.md states.
  double Tolerance(double expected) const {
    if (problem.type == TP_U8) return 0.51;
    if (!std::isfinite(expected) || (expected == 0 && !Has(TP_SOFTMAX_LOG))) return 0;
    const double relative =
        problem.type == TP_F32 ? 2e-6 * std::abs(expected) : Ulp(problem.type, expected);
    if (Has(TP_SOFTMAX_LOG)) return relative + 1e-6;
    return expected < 0x1p-125 ? std::max(expected, relative) : relative;
  }
};

}  // namespace tilepack_test

#endif  // TILEPACK_TEST_SOFTMAX_REFERENCE_H_
