#include "test/support/steps.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <numeric>

#include "test/support/text.h"

namespace tilepack_test {
namespace {

// A float result, and how far from it the library's arithmetic may stray.
struct Estimate {
  double value;
  double error;
};

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

Estimate AddProduct(Estimate s, const tp_step& step, size_t i, size_t j, tp_type sums) {
  double magnitude = std::fabs(s.value) + s.error;
  bool whole = s.error == 0 && s.value == std::rint(s.value);
  for (size_t p = 0; p < step.k; p++) {
    const double term = Element(step.x, i, p) * Element(step.y, p, j);
    whole = whole && term == static_cast<double>(static_cast<int64_t>(term));
    s.value += term;
    magnitude += std::fabs(term);
  }
  if (!whole || magnitude > 0x1p24) {
    s.error += static_cast<double>(step.k + 1) * Ulp(sums, 1) * magnitude;
  }
  return s;
}

Estimate FloatStep(Estimate s, const tp_step& step, size_t i, size_t j, tp_type sums) {
  if (step.kind == TP_PRODUCT) return AddProduct(s, step, i, j, sums);
  if (step.kind >= TP_GELU && step.kind <= TP_TANH) {
    constexpr double kSteepest = 1.13;  // The largest slope of any activation.
    const double value = Activation(step.kind, s.value);
    const double error = kSteepest * s.error;
    return {value, error + ActivationError(sums) * std::max(1.0, std::fabs(value) + error)};
  }
  const double x = RoundTo(sums, Element(step.x, i, j));
  const auto rounded = [sums](double value, double error) -> Estimate {
    const bool exact = error == 0 && RoundTo(TP_F32, value) == value;
    return {value, exact ? 0 : error + Ulp(sums, std::fabs(value) + error)};
  };
  switch (step.kind) {
    case TP_START:
      return {x, 0};
    case TP_ADD:
      return rounded(s.value + x, s.error);
    case TP_SUBTRACT:
      return rounded(s.value - x, s.error);
    case TP_SUBTRACT_FROM:
      return rounded(x - s.value, s.error);
    case TP_MULTIPLY:
      return rounded(s.value * x, s.error * std::fabs(x));
    case TP_MIN:
      return {std::min(s.value, x), s.error};
    case TP_MAX:
      return {std::max(s.value, x), s.error};
    case TP_ADD_OUTER: {
      const Estimate term = rounded(x * RoundTo(sums, Element(step.y, i, j)), 0);
      return rounded(s.value + term.value, s.error + term.error);
    }
    case TP_LEAKY_RELU:
      return rounded(s.value < 0 ? s.value * x : s.value, s.error * std::max(1.0, std::fabs(x)));
    default:
      return s;
  }
}

int32_t IntegerStep(int32_t before, const tp_step& step, size_t i, size_t j) {
  const auto at = [](const tp_matrix& matrix, size_t row, size_t column) {
    return static_cast<int64_t>(Element(matrix, row, column));
  };
  int64_t s = before;
  if (step.kind == TP_PRODUCT) {
    for (size_t p = 0; p < step.k; p++) {
      s = static_cast<int32_t>(s + at(step.x, i, p) * at(step.y, p, j));
    }
    return static_cast<int32_t>(s);
  }
  if (step.kind == TP_REQUANTIZE) {
    return Requantize(before, static_cast<float>(Element(step.x, i, j)), step.rounding);
  }
  const int64_t x = at(step.x, i, j);
  switch (step.kind) {
    case TP_START:
    case TP_ADD:
      return static_cast<int32_t>(s + x);
    case TP_SUBTRACT:
      return static_cast<int32_t>(s - x);
    case TP_SUBTRACT_FROM:
      return static_cast<int32_t>(x - s);
    case TP_MULTIPLY:
      return static_cast<int32_t>(s * x);
    case TP_MIN:
      return static_cast<int32_t>(std::min(s, x));
    case TP_MAX:
      return static_cast<int32_t>(std::max(s, x));
    case TP_ADD_OUTER:
      return static_cast<int32_t>(s + x * at(step.y, i, j));
    case TP_SHIFT_LEFT:
      return static_cast<int32_t>(s * (int64_t{1} << x));
    case TP_SHIFT_RIGHT:
      return static_cast<int32_t>(s >> x);
    default:
      return before;
  }
}

Estimate Evaluate(const std::vector<tp_step>& steps, size_t i, size_t j, tp_type sums) {
  Estimate s = {0, 0};
  for (const tp_step& step : steps) {
    if (sums == TP_I32) {
      s.value = IntegerStep(static_cast<int32_t>(s.value), step, i, j);
    } else {
      s = FloatStep(s, step, i, j, sums);
    }
  }
  return s;
}

tp_type TypeBeside(tp_type sums, Random& random) {
  if (sums == TP_F32) return random.Pick({TP_F16, TP_BF16, TP_F32, TP_F32});
  return sums == TP_I32 ? random.Pick({TP_I8, TP_U8, TP_I32, TP_I32}) : sums;
}

}  // namespace

double Element(const tp_matrix& matrix, size_t i, size_t j) {
  if (matrix.type == TP_CONSTANT) return matrix.value;
  return Load(matrix.type, matrix.data, i * matrix.row_stride + j * matrix.column_stride);
}

double Activation(tp_step_kind kind, double x) {
  if (kind == TP_TANH) return std::tanh(x);
  if (kind == TP_SIGMOID) return Sigmoid(x);
  if (x == -kInfinity) return 0;
  if (kind == TP_SILU) return x * Sigmoid(x);
  if (kind == TP_GELU) return x * (0.5 * std::erfc(-x * M_SQRT1_2));
  return x * (0.5 + 0.5 * std::tanh(std::sqrt(M_2_PI) * (x + 0.044715 * x * x * x)));
}

double ActivationError(tp_type sums) { return sums == TP_F64 ? 1e-14 : 1e-6; }

int32_t Requantize(int32_t sum, float scale, tp_rounding rounding) {
  // The product has up to 55 bits, so it is kept as an integer over a power of two.
  int exponent = 0;
  const auto significand = static_cast<int64_t>(std::ldexp(std::frexp(scale, &exponent), 24));
  const int64_t product = sum * significand;
  const int shift = 24 - exponent;
  if (shift > 56) return 0;
  if (shift <= 0) {
    return static_cast<int32_t>(RoundTo(TP_I32, std::ldexp(static_cast<double>(product), -shift)));
  }
  const int64_t below = product >> shift;
  const int64_t rest = product - below * (int64_t{1} << shift);
  const int64_t half = int64_t{1} << (shift - 1);
  const bool tie_goes_up =
      rounding == TP_TIES_UP || (rounding == TP_TIES_AWAY ? product > 0 : below % 2 != 0);
  const int64_t result = below + (rest > half || (rest == half && tie_goes_up) ? 1 : 0);
  return static_cast<int32_t>(std::clamp<int64_t>(result, INT32_MIN, INT32_MAX));
}

StepList::StepList(Random& random, tp_type sums, size_t m, size_t n, size_t k, bool whole)
    : random_(random),
      sums_(sums),
      m_(m),
      n_(n),
      whole_(whole),
      output_(Allocate(TypeBeside(sums, random), m, n, Use::kStore)) {
  const auto add_elementwise = [&](size_t count) {
    while (count-- > 0) steps_.push_back(Elementwise());
  };
  if (random.OneIn(2)) steps_.push_back(tp_start(Operand()));
  add_elementwise(random.OneIn(8) ? random.Size(1, 2) : 0);
  steps_.push_back(Product(k));
  if (random.OneIn(4)) {
    add_elementwise(random.Pick<size_t>({0, 0, 1, 2}));
    steps_.push_back(Product(random.Pick<size_t>({0, 1, 8, k})));
  }
  add_elementwise(random.Size(0, 4));
  steps_.push_back(tp_store(output_));
}

tp_matrix StepList::Allocate(tp_type type, size_t rows, size_t columns, Use use) {
  const size_t gap = random_.Pick<size_t>({0, 0, 1, 5});
  const size_t layouts[][2] = {{columns + gap, 1},
                               {columns + gap, 1},
                               {1, rows + gap},
                               {1, rows + gap},
                               {2 * columns + gap, 2},
                               {3, 3 * rows + gap},
                               {0, 1},
                               {1, 0},
                               {0, 1},
                               {1, 0},
                               {0, 2},
                               {0, 0}};
  const size_t last = use == Use::kStore ? 5 : use == Use::kFactor ? 7 : 11;
  const auto& [row_stride, column_stride] =
      layouts[random_.Size(0, random_.OneIn(3) && use != Use::kOperand ? 3 : last)];
  const Array array(type, Extent(rows, columns, row_stride, column_stride),
                    random_.OneIn(4) ? Guard::kBefore : Guard::kAfter);
  if (whole_) {
    array.FillIntegers(random_, type == TP_U8 ? 0 : -3, 3);
  } else if (IsInteger(type)) {
    array.FillUniform(random_, Lowest(type), Highest(type));
  } else {
    array.FillUniform(random_, -1, 1);
  }
  arrays_.push_back(array);
  return tp_strided(type, array.data(), row_stride, column_stride);
}

tp_matrix StepList::Operand() {
  if (random_.OneIn(6)) return output_;
  if (!random_.OneIn(4)) return Allocate(TypeBeside(sums_, random_), m_, n_, Use::kOperand);
  if (whole_) return tp_constant(static_cast<double>(random_.Integer(-4, 4)));
  return tp_constant(sums_ == TP_I32 ? static_cast<double>(random_.Integer(INT32_MIN, INT32_MAX))
                                     : random_.Uniform(-2, 2));
}

tp_step StepList::Product(size_t k) {
  const tp_type left = sums_ == TP_I32 ? random_.Pick({TP_I8, TP_I32}) : TypeBeside(sums_, random_);
  const tp_type right = sums_ == TP_I32 || random_.OneIn(2) ? left : TypeBeside(sums_, random_);
  const tp_matrix a = Allocate(left, m_, k, Use::kFactor);
  return tp_product(a, Allocate(right, k, n_, Use::kFactor), k);
}

tp_step StepList::Elementwise() {
  if (!random_.OneIn(3)) {
    const auto kind = static_cast<tp_step_kind>(random_.Integer(TP_ADD, TP_ADD_OUTER));
    const tp_matrix x = Operand();
    return kind == TP_ADD_OUTER ? tp_add_outer(x, Operand()) : tp_apply(kind, x);
  }
  if (sums_ != TP_I32) {
    const auto kind = static_cast<tp_step_kind>(random_.Integer(TP_LEAKY_RELU, TP_TANH));
    return kind == TP_LEAKY_RELU ? tp_apply(kind, Operand()) : tp_activation(kind);
  }
  if (random_.OneIn(2)) {
    const tp_step_kind kind = random_.Pick({TP_SHIFT_LEFT, TP_SHIFT_RIGHT});
    return tp_apply(kind, tp_constant(static_cast<double>(random_.Size(0, whole_ ? 3 : 31))));
  }
  const auto rounding = static_cast<tp_rounding>(random_.Integer(TP_TIES_TO_EVEN, TP_TIES_UP));
  if (random_.OneIn(3)) return tp_requantize(tp_constant(random_.Pick({0.5, 0.1, 3.5})), rounding);
  const tp_matrix scale = Allocate(TP_F32, m_, n_, Use::kOperand);
  const Array& scales = arrays_.back();
  for (size_t i = 0; whole_ && i < scales.size(); i++) scales.Set(i, scales[i] / 4);  // For ties.
  return tp_requantize(scale, rounding);
}

std::string StepList::Check(bool packed, pthreadpool_t pool) const {
  const std::string problem = Check([&] {
    std::vector<tp_step> steps = steps_;
    std::vector<std::shared_ptr<tp_weights>> owned;
    for (tp_step& step : steps) {
      if (!packed || step.kind != TP_PRODUCT) continue;
      tp_weights* weights = nullptr;
      const xnn_status status = tp_pack_weights(step.k, n_, step.y, step.x.type, 0, &weights);
      if (status != xnn_status_success) return status;
      owned.emplace_back(weights, tp_delete_weights);
      step = tp_packed_product(step.x, weights);
    }
    return tp_gemm(m_, n_, steps.data(), steps.size(), XNN_FLAG_DONT_SPIN_WORKERS, pool);
  });
  return packed && !problem.empty() ? "packed: " + problem : problem;
}

std::string StepList::Check(const std::function<xnn_status()>& run) const {
  const Array& output = arrays_[0];
  const Array before = output.CopyAs(output.type());
  const std::string problem = run() == xnn_status_success ? Mismatch(before) : tp_last_error();
  std::memcpy(output.data(), before.data(), before.bytes());
  return problem.empty() ? "" : problem + "; " + Describe();
}

std::string StepList::Mismatch(const Array& before) const {
  constexpr size_t kMultiplyAdds = 60000;
  std::vector<tp_step> steps = steps_;
  size_t depth = 0;
  for (tp_step& step : steps) {
    depth += step.k + 4;
    if (step.x.data == output_.data) step.x.data = before.data();
    if (step.y.data == output_.data) step.y.data = before.data();
  }
  size_t interval = 1 + m_ * n_ * depth / kMultiplyAdds;
  while (std::gcd(interval, n_) != 1) interval++;

  const Array& output = arrays_[0];
  std::vector<bool> stored(output.size());
  for (size_t index = 0; index < m_ * n_; index++) {
    stored[index / n_ * output_.row_stride + index % n_ * output_.column_stride] = true;
    if ((m_ * n_ - 1 - index) % interval != 0) continue;
    const Estimate exact = Evaluate(steps, index / n_, index % n_, sums_);
    const double low = RoundTo(output.type(), exact.value - exact.error);
    const double high = RoundTo(output.type(), exact.value + exact.error);
    const double actual = Element(output_, index / n_, index % n_);
    if (!(low <= actual && actual <= high)) {
      return Text("output (%zu, %zu) is %.17g, outside [%.17g, %.17g]", index / n_, index % n_,
                  actual, low, high);
    }
  }
  for (size_t index = 0; index < output.size(); index++) {
    if (!stored[index] && output[index] != before[index]) return Text("gap %zu changed", index);
  }
  return "";
}

std::string StepList::Describe() const {
  std::string text = Text("m=%zu n=%zu", m_, n_);
  for (const tp_step& step : steps_) {
    text += Text(" | kind %d k=%zu", step.kind, step.k);
    for (const tp_matrix& x : {step.x, step.y}) {
      if (x.type == TP_NONE) continue;
      text += x.type == TP_CONSTANT
                  ? Text(" %g", x.value)
                  : Text(" %s%s[%zu,%zu]", x.data == output_.data ? "output:" : "", NameOf(x.type),
                         x.row_stride, x.column_stride);
    }
  }
  return text;
}

}  // namespace tilepack_test
