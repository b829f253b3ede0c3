#include "test/support/layer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "test/support/text.h"

namespace tilepack_test {
namespace {

constexpr double kF32Rounding = 0x1p-24;

bool Transposed(const Layer& layer) { return (layer.flags & XNN_FLAG_TRANSPOSE_WEIGHTS) != 0; }

int AnyValue(Random& random, tp_type type) {
  return static_cast<int>(type == TP_U8 ? random.Integer(0, 255) : random.Integer(-128, 127));
}

double Scale(const Layer& layer, size_t n_index, size_t block) {
  if (layer.variant->scale == TP_NONE) return 1;
  if (layer.variant->format == Format::kPlain) return layer.scales[0];
  return layer.scales[n_index * (layer.ScaleCount() / layer.n) + block];
}

struct Estimate {
  double value;
  double error;  // What f32 arithmetic may add before the output is rounded.
};

// The exact result in steps of the output. Four f32 roundings lie between it and the final one: two
// in the combined scale, one of the sum and one of their product. Whole scales leave none.
Estimate InOutputSteps(const Layer& layer, double sum, size_t j, bool whole) {
  const double steps = sum * layer.input_scale * Scale(layer, j, 0) / layer.output_scale;
  return {steps, whole ? 0 : 4 * kF32Rounding * std::fabs(steps)};
}

// Output (i, j) before the clamp. `x` has its zero point taken off.
Estimate Reference(const Layer& layer, const Batch& batch, size_t i, size_t j, const float* x,
                   const float* w, bool whole) {
  const Variant& variant = *layer.variant;
  const size_t block_size = variant.blocks() ? layer.block_size : layer.k;
  const size_t blocks = layer.k / block_size;
  double sum = 0;
  double magnitude = 0;
  for (size_t block = 0; block < blocks; block++) {
    const double scale = variant.blocks() ? Scale(layer, j, block) : 1;
    for (size_t p = block * block_size; p < (block + 1) * block_size; p++) {
      const double term = scale * x[p] * w[p];
      sum += term;
      // A block's sum may be rounded before the zero point comes off it.
      magnitude += std::fabs(variant.blocks() ? scale * 255 * w[p] : term);
    }
  }
  const double bias = layer.bias.data() != nullptr ? layer.bias[j] : 0;
  if (variant.family == Family::kStaticInput) return InOutputSteps(layer, bias + sum, j, whole);
  if (variant.family == Family::kDynamicInput) {
    const double scale = batch.row(i).scale * (variant.blocks() ? 1 : Scale(layer, j, 0));
    const double size =
        std::fabs(scale) * (variant.blocks() ? magnitude : std::fabs(sum)) + std::fabs(bias);
    return {scale * sum + bias, static_cast<double>(blocks + 4) * kF32Rounding * size};
  }
  const double scale = Scale(layer, j, 0);
  const double roundings = whole ? 0 : static_cast<double>(layer.k + 2);
  return {(bias + sum) * scale,
          roundings * kF32Rounding * (magnitude + std::fabs(bias)) * std::fabs(scale)};
}

}  // namespace

Layer::Layer(const Variant& kind, size_t input_channels, size_t output_channels,
             uint32_t extra_flags)
    : variant(&kind),
      k(input_channels),
      n(output_channels),
      input_stride(k),
      output_stride(n),
      flags(kind.flags | extra_flags | XNN_FLAG_DONT_SPIN_WORKERS),
      kernel(kind.kernel, KernelSize()) {
  if (kind.scale != TP_NONE) scales = Array(kind.scale, ScaleCount()).Fill(1);
}

size_t Layer::KernelSize() const {
  if (!variant->nibbles()) return k * n;
  return Transposed(*this) ? (k * n + 1) / 2 : n * ((k + 1) / 2);
}

size_t Layer::ScaleCount() const {
  if (variant->format == Format::kPlain) return variant->scale == TP_NONE ? 0 : 1;
  return variant->blocks() ? n * (k / block_size) : n;
}

double Layer::Weight(size_t k_index, size_t n_index) const {
  const size_t row = Transposed(*this) ? k_index : n_index;
  const size_t column = Transposed(*this) ? n_index : k_index;
  const size_t columns = Transposed(*this) ? n : k;
  if (!variant->nibbles()) {
    const double value = kernel[row * columns + column] - kernel_zero_point;
    return (flags & XNN_FLAG_FP32_STATIC_WEIGHTS) != 0 ? RoundTo(TP_F16, value) : value;
  }
  const size_t index = row * (Transposed(*this) ? n : k + k % 2) + column;
  const int byte = kernel.as<uint8_t>()[index / 2];
  const int nibble = index % 2 == 0 ? byte % 16 : byte / 16;
  const bool twos_complement = kernel_zero_point == 0 && variant->family != Family::kScaledFloat;
  return twos_complement ? (nibble ^ 8) - 8 : nibble - kernel_zero_point;
}

void Layer::FillWeights(int value) const {
  const int stored = value + kernel_zero_point;
  kernel.Fill(variant->nibbles() ? (stored & 15) * 17 : stored);
}

void Layer::Randomize(Random& random, bool whole) {
  const Family family = variant->family;
  if (family != Family::kFloat) {
    for (size_t i = 0; i < kernel.size(); i++) {
      kernel.as<uint8_t>()[i] = static_cast<uint8_t>(random.Bits());
    }
  } else if (whole) {
    kernel.FillIntegers(random, -3, 3);
  } else {
    kernel.FillUniform(random, -1, 1);
  }

  if (variant->nibbles()) {
    kernel_zero_point = family == Family::kScaledFloat
                            ? static_cast<int>(random.Integer(0, random.Pick({15, 15, 255})))
                            : random.Pick({0, 8});
  } else if (variant->kernel == TP_U8) {
    kernel_zero_point = AnyValue(random, TP_U8);
  }
  if (variant->blocks()) {
    do {
      block_size = 32 * random.Size(1, k / 32);
    } while (k % block_size != 0);
    scales = Array(variant->scale, ScaleCount());
  }
  // A pruned channel or block has a scale of zero, and any scale may be negative.
  for (size_t i = 0; i < scales.size(); i++) {
    const double scale = whole ? random.Pick({0x1p-7, 0x1p-6, 0x1p-5}) : random.Uniform(0.01, 0.03);
    scales.Set(i, scales.size() > 1 && random.OneIn(16) ? 0 : random.OneIn(4) ? -scale : scale);
  }

  bias = Array(variant->bias, n);
  if (family == Family::kStaticInput) {
    bias.FillIntegers(random, -2000, 2000);
    input_zero_point = AnyValue(random, variant->input);
    output_zero_point = AnyValue(random, variant->output);
    // Typical sums land inside the output's range. Whole scales are powers of two, to make ties.
    const double typical = std::sqrt(static_cast<double>(k)) * (variant->nibbles() ? 0.25 : 4);
    input_scale = whole ? 0.5F : static_cast<float>(random.Uniform(0.3, 0.7));
    output_scale = static_cast<float>(whole ? std::exp2(std::ilogb(typical)) : typical);
  } else {
    // Exact in f16, where a bias given as f32 may be kept as either.
    for (size_t j = 0; j < n; j++) {
      bias.Set(j, static_cast<double>(random.Integer(-100, 100)) / (whole ? 1 : 64));
    }
  }
}

Batch Layer::MakeBatch(size_t m) const {
  Batch batch;
  batch.m = m;
  batch.input = Array(variant->input, Extent(m, k, input_stride));
  batch.output = Array(variant->output, Extent(m, n, output_stride));
  if (variant->family == Family::kDynamicInput) {
    batch.parameters = Array(TP_I32, 2 * m);
    for (size_t i = 0; i < m; i++) batch.row(i) = {0, 1};
  }
  return batch;
}

Batch Layer::RandomBatch(size_t m, Random& random, bool whole) const {
  Batch batch = MakeBatch(m);
  const bool integers = IsInteger(variant->input);
  if (!integers) batch.input.Fill(kNaN);  // Between rows, where nothing may be used.
  for (size_t i = 0; i < m; i++) {
    for (size_t p = 0; p < k; p++) {
      batch.input.Set(i * input_stride + p, integers ? AnyValue(random, variant->input)
                                            : whole  ? static_cast<double>(random.Integer(-3, 3))
                                                     : random.Uniform(-1, 1));
    }
    if (variant->family == Family::kDynamicInput) {
      batch.row(i) = {AnyValue(random, TP_I8), static_cast<float>(random.Uniform(0.005, 0.02))};
    }
  }
  return batch;
}

xnn_status Layer::Run(xnn_operator_t op, const Batch& batch, pthreadpool_t pool) const {
  xnn_status status = variant->reshape(op, batch.m, pool);
  if (status == xnn_status_success) status = variant->setup(op, batch);
  return status == xnn_status_success ? xnn_run_operator(op, pool) : status;
}

xnn_status Layer::RunOnce(const Batch& batch, pthreadpool_t pool) const {
  xnn_operator_t op = nullptr;
  xnn_status status = Create(&op);
  if (status != xnn_status_success) return status;
  status = Run(op, batch, pool);
  xnn_delete_operator(op);
  return status;
}

std::string Layer::Mismatch(const Batch& batch, bool whole) const {
  constexpr size_t kMultiplyAdds = 1000000;
  size_t step = 1 + batch.m * n * k / kMultiplyAdds;
  while (step > 1 && std::gcd(step, batch.m) != 1) step++;

  std::vector<float> x(batch.m * k);
  for (size_t i = 0; i < batch.m; i++) {
    const int zero_point =
        variant->family == Family::kDynamicInput ? batch.row(i).zero_point : input_zero_point;
    for (size_t p = 0; p < k; p++) {
      x[i * k + p] = static_cast<float>(batch.input[i * input_stride + p] - zero_point);
    }
  }
  const tp_type type = variant->output;
  const auto finish = [&](double value) {
    if (variant->family == Family::kStaticInput) value = std::rint(value) + output_zero_point;
    return RoundTo(type, std::clamp(value, RoundTo(type, min), RoundTo(type, max)));
  };
  std::vector<float> w(k);
  size_t decoded = n;
  for (size_t index = 0; index < batch.m * n; index += step) {
    const size_t i = index % batch.m;
    const size_t j = index / batch.m;
    for (size_t p = 0; p < k && decoded != j; p++) w[p] = static_cast<float>(Weight(p, j));
    decoded = j;
    const Estimate exact = Reference(*this, batch, i, j, &x[i * k], w.data(), whole);
    const double low = finish(exact.value - exact.error);
    const double high = finish(exact.value + exact.error);
    const double actual = batch.output[i * output_stride + j];
    if (!(low <= actual && actual <= high)) {
      return Text("%s m=%zu: output (%zu, %zu) is %.9g, outside [%.9g, %.9g]", Describe().c_str(),
                  batch.m, i, j, actual, low, high);
    }
  }
  return "";
}

std::string Layer::Describe() const {
  return Text("%s k=%zu n=%zu strides=%zu,%zu block=%zu flags=%#x kernel_zero_point=%d%s",
              variant->name, k, n, input_stride, output_stride, block_size, flags,
              kernel_zero_point, bias.data() != nullptr ? " bias" : "");
}

}  // namespace tilepack_test
