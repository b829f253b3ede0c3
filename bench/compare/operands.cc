#include "bench/compare/operands.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace bench {
namespace {

enum Role : std::uint8_t { kInput, kOutput, kWeights, kBias, kScales, kAddend };

// Floats lie within `reach` of zero, small integers take any value, and i32 sums do not wrap.
Contents spread(Element element, size_t count, double reach = 1) {
  if (is_float(element)) return {element, count, -reach, reach};
  const double half = element == kI32 ? 256 : std::ldexp(0.5, static_cast<int>(bits_of(element)));
  return {element, count, zero_point_of(element) - half, zero_point_of(element) + half};
}

size_t scale_count(const Problem& problem) {
  if (problem.type.scales == kPerTensor) return 1;
  return problem.n * (problem.type.scales == kPerBlock ? problem.k / kBlockSize : 1);
}

struct Expected {
  double value;
  double tolerance;
};

double rounding_error(Element element, double value) {
  if (element == kF16) return std::max(std::abs(value) * 0x1p-10, 0x1p-24);
  if (element == kBF16) return std::abs(value) * 0x1p-7;
  return element == kI8 || element == kU8 ? 1 : 0;
}

// As a share of the 2-norm of the terms.
double summing_error(const Problem& problem) {
  const Type& type = problem.type;
  const bool quantizes_input = type.operation == kPackedGemm && (type.scales || type.gguf);
  if (problem.coarse || type.flags || quantizes_input) return 0.1;
  if (type.output == kI32) return 0;
  return type.output == kF64 ? 1e-12 : 2e-4;
}

// They come from our own decoder, which a peer's result then checks.
std::vector<float> gguf_row(const Problem& p, const Operands& operands, size_t row) {
  const char* blocks = static_cast<char*>(operands.weights->data()) + row * p.weights_stride();
  std::vector<float> values(p.k, NAN);
  tp_weights* packed = nullptr;
  if (tp_pack_gguf_weights(p.type.gguf->type, p.k, 1, blocks, nullptr, 0, nullptr, &packed) ==
      xnn_status_success) {
    tp_read_weights_row(packed, 0, values.data());
  }
  tp_delete_weights(packed);
  return values;
}

Expected expect_product(const Problem& p, const Operands& operands, size_t row, size_t column) {
  const Type& type = p.type;
  const bool per_row = type.has_row_parameters();
  const int input_zero =
      per_row ? operands.rows[row].zero_point : type.scales_bias() * zero_point_of(type.input);
  const size_t head_start = row / p.m * (p.weights_count() / p.heads);
  const auto scale_at = [&](size_t i) {
    if (!type.scales) return 1.0;
    const size_t channel = type.scales == kPerTensor ? 0 : column;
    const size_t index = type.scales == kPerBlock ? (column * p.k + i) / kBlockSize : channel;
    return operands.scales->at(index) * (per_row ? operands.rows[row].scale : 1.0);
  };

  const std::vector<float> decoded =
      type.gguf ? gguf_row(p, operands, column) : std::vector<float>();

  double sum = operands.bias ? operands.bias->at(column) : 0;
  if (type.scales_bias()) sum *= scale_at(0);
  double squares = sum * sum;
  for (size_t i = 0; i < p.k; i++) {
    const size_t offset =
        p.transposed ? i * p.weights_stride() + column : column * p.weights_stride() + i;
    const double weight =
        type.gguf ? decoded[i]
                  : (operands.weights->at(head_start + offset) - zero_point_of(type.weights)) *
                        scale_at(i);
    const double input = operands.input->at(row * p.input_stride() + i) - input_zero;
    sum += input * weight;
    // Errors follow the size of typical inputs, even where this one is near zero.
    squares += weight * weight * std::max(input * input, is_float(type.input) ? 0.3 : 1000);
  }
  if (type.fusion == kGeluResidual) sum *= 0.5 * std::erfc(-sum * M_SQRT1_2);
  if (type.fusion) {
    const double residual = operands.addend->at(row * p.output_stride() + column);
    sum += residual;
    squares += residual * residual;
  }
  if (bits_of(type.output) == 8) sum = std::clamp(sum, -128.0, 127.0) + zero_point_of(type.output);
  return {sum, summing_error(p) * std::sqrt(squares) + rounding_error(type.output, sum)};
}

double exponential(const Problem& p, const Operands& operands, size_t row, size_t column) {
  if (p.type.fusion == kCausal && column + p.m > row + std::max(p.n, p.m)) return 0;
  double x = operands.input->at(row * p.input_stride() + column);
  if (p.type.input == kU8 || p.type.fusion == kScaleAndMask) x *= kSoftmaxScale;
  if (p.type.fusion == kScaleAndMask) x += operands.addend->at(row * p.output_stride() + column);
  return std::exp(x);
}

Expected expect_softmax(const Problem& p, const Operands& operands, size_t row, size_t column,
                        double row_sum) {
  const double share = exponential(p, operands, row, column) / row_sum;
  const double value = p.type.output == kU8 ? std::min(256 * share, 255.0) : share;
  return {value, value * (p.coarse ? 0.03 : 1e-4) + rounding_error(p.type.output, value)};
}

Expected expect_converted(const Problem& p, const Operands& operands, size_t row, size_t column) {
  const xnn_quantization_params& parameters = operands.rows[row];
  const double input = operands.input->at(row * p.input_stride() + column);
  return {input / parameters.scale + parameters.zero_point, p.coarse ? 1.5 : 1.01};
}

}  // namespace

const Tensor* TensorStore::get(unsigned short role, const Contents& contents) {
  if (contents.element == kAbsent) return nullptr;
  for (const Entry& entry : entries_) {
    const Contents& held = entry.contents;
    if (entry.role == role && held.element == contents.element && held.count == contents.count &&
        held.high == contents.high && held.exact_in == contents.exact_in) {
      return &entry.tensor;
    }
  }
  entries_.push_back({role, contents, Tensor(contents, role)});
  return &entries_.back().tensor;
}

Operands::Operands(const Problem& problem, TensorStore& store) {
  const Type& type = problem.type;
  const size_t row_count = problem.heads * problem.m;
  const size_t outputs = row_count * problem.output_stride();
  input = store.get(
      kInput, spread(type.input, row_count * problem.input_stride(), type.is_product() ? 1 : 4));
  output = store.get(kOutput, spread(type.output, outputs));
  bias = store.get(kBias, spread(type.bias, problem.n));
  if (type.fusion) addend = store.get(kAddend, spread(type.output, outputs));
  if (type.has_row_parameters() || type.operation == kConvert) {
    for (size_t row = 0; row < row_count; row++) {
      const auto step = static_cast<int>(row * 7 % 23);
      rows.push_back(
          {zero_point_of(type.input) + step - 9, 0.01F + 0.0005F * static_cast<float>(step)});
    }
    // XNNPACK needs the last entry repeated.
    rows.resize(row_count + XNN_EXTRA_QUANTIZATION_PARAMS, rows.back());
  }
  if (!type.is_product()) return;

  // Weights shrink with k, as trained ones do, so that sums stay in the range of any output.
  const double reach = 2 / std::sqrt(static_cast<double>(problem.k));
  const size_t copies = type.packs_weights() ? 1 : problem.copies();
  Contents contents = spread(type.weights, problem.weights_count() * copies, reach);
  if (type.gguf) {  // Wherever a format has its scales, these bytes make ordinary ones.
    contents.low = 0x18;
    contents.high = 0x38;
  }
  contents.exact_in = type.weights_exact_in;
  weights = store.get(kWeights, contents);
  if (type.scales) {
    const double largest = reach / (contents.high - contents.low);
    scales = store.get(kScales, {type.scale_element, scale_count(problem), largest / 2, largest});
  }
}

std::string find_error(const Problem& problem, const Operands& operands) {
  constexpr size_t kSteps = 4;  // A grid of samples that takes in the corners.
  const Type& type = problem.type;
  const bool softmax = type.operation == kSoftmax || type.operation == kFusedSoftmax;
  for (size_t i = 0; i <= kSteps; i++) {
    const size_t row = (problem.heads * problem.m - 1) * i / kSteps;
    double row_sum = 0;
    for (size_t j = 0; softmax && j < problem.n; j++)
      row_sum += exponential(problem, operands, row, j);
    for (size_t j = 0; j <= kSteps; j++) {
      const size_t column = (problem.n - 1) * j / kSteps;
      const auto expect = type.is_product() ? expect_product : expect_converted;
      const Expected expected = softmax ? expect_softmax(problem, operands, row, column, row_sum)
                                        : expect(problem, operands, row, column);
      const double actual = operands.output->at(row * problem.output_stride() + column);
      if (std::abs(actual - expected.value) <= expected.tolerance) continue;
      char message[128];
      std::snprintf(message, sizeof message, "output[%zu][%zu] is %.9g instead of %.9g", row,
                    column, actual, expected.value);
      return message;
    }
  }
  return "";
}

}  // namespace bench
