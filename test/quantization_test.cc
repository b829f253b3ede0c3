// Convert, tp_quantize_weights, and quantized products straight from float input.
#include <gtest/gtest.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdint>

#include "test/support/checks.h"
#include "test/support/gguf.h"
#include "test/support/layer.h"
#include "test/support/steps.h"

namespace tilepack_test {
namespace {

// The width of one of the 255 steps that cover a row and zero.
double StepOf(const tp_matrix& matrix, size_t i, size_t channels) {
  double low = 0;
  double high = 0;
  for (size_t p = 0; p < channels; p++) {
    low = std::min(low, Element(matrix, i, p));
    high = std::max(high, Element(matrix, i, p));
  }
  return (high - low) / 255;
}

// Rows of many sizes, some of one sign, with NaN between them.
Array RandomRows(tp_type type, size_t m, size_t channels, size_t stride, Random& random) {
  Array input = Array(type, Extent(m, channels, stride)).Fill(kNaN);
  for (size_t i = 0; i < m; i++) {
    const double size = std::exp2(random.Uniform(-8, 8));
    const double low = random.Uniform(-1, 0.5);
    const double high = random.Uniform(low, 1);
    for (size_t p = 0; p < channels; p++)
      input.Set(i * stride + p, size * random.Uniform(low, high));
  }
  return input;
}

void CheckConvert(tp_type type, size_t m, size_t channels, Random& random) {
  const size_t input_stride = channels + random.Pick<size_t>({0, 3});
  const size_t output_stride = channels + random.Pick<size_t>({0, 5});
  SCOPED_TRACE(Text("%s m=%zu channels=%zu", NameOf(type), m, channels));
  const Array input = RandomRows(type, m, channels, input_stride, random);
  const Array output = Array(TP_I8, Extent(m, channels, output_stride)).Fill(77);
  const Array row_sums = random.OneIn(2) ? Array(TP_F32, m) : Array();
  const Batch batch = {m, output, Array(), Array(TP_I32, 2 * m)};
  const ConvertCalls calls = {type};
  Owned<xnn_operator> op;
  ASSERT_OK(calls.Create(op.out()));
  ASSERT_OK(calls.Reshape(op.get(), m, channels, input_stride, output_stride, Pool(2)));
  ASSERT_OK(calls.Setup(op.get(), input, batch, row_sums));
  ASSERT_OK(xnn_run_operator(op.get(), Pool(type == TP_F32 ? 2 : 0)));
  ASSERT_TRUE(GapsAre(output, channels, output_stride, 77));

  const tp_matrix x = tp_row_major(type, input.data(), input_stride);
  for (size_t i = 0; i < m; i++) {
    const double step = StepOf(x, i, channels);
    const auto [zero_point, scale] = batch.row(i);
    ASSERT_TRUE(zero_point >= -128 && zero_point <= 127 &&
                (step == 0 || Close(scale, step, 1e-6 * step)))
        << Text("row %zu has zero point %d and scale %g for %g", i, zero_point, scale, step);
    double sum = 0;
    double worst = 0;
    for (size_t p = 0; p < channels; p++) {
      const double q = output[i * output_stride + p];
      worst = std::max(worst, std::fabs(scale * (q - zero_point) - Element(x, i, p)));
      sum += q;
    }
    ASSERT_LE(worst, 0.5001 * step) << "row " << i;
    ASSERT_TRUE(row_sums.size() == 0 || row_sums[i] == sum) << "row " << i;
  }
}

TEST(Convert, RoundsEachValueToTheNearestStep) {
  Random random(1);
  for (const tp_type type : {TP_F16, TP_F32}) {
    for (size_t channels = 1; channels <= 135 && !HasFailure(); channels += Light() ? 11 : 1) {
      CheckConvert(type, channels % 4 == 0 ? 33 : 1, channels, random);
    }
    CheckConvert(type, Trials(120), 4099, random);
  }
}

TEST(Convert, GivesUsableParametersForOddRows) {
  const Array input = Array::Of(TP_F32, {0, -0.0, 0x1p-149, 0, FLT_MIN, -FLT_MIN, FLT_MAX, -FLT_MAX,
                                         1, kInfinity, kNaN, 1, 1, 2});
  const Batch batch = {7, Array(TP_I8, 14), Array(), Array(TP_I32, 14)};
  ASSERT_OK(ConvertCalls{TP_F32}.RunOnce(input, batch));
  for (size_t i = 0; i < batch.m; i++) {
    const auto [zero_point, scale] = batch.row(i);
    SCOPED_TRACE(Text("row %zu has zero point %d and scale %g", i, zero_point, scale));
    EXPECT_TRUE(zero_point >= -128 && zero_point <= 127);
    if (i == 4 || i == 5) {
      EXPECT_TRUE(std::isnan(scale) && batch.input[2 * i] == 0 && batch.input[2 * i + 1] == 0);
      continue;
    }
    EXPECT_TRUE(std::isfinite(scale) && scale >= FLT_MIN);
    for (const size_t index : {2 * i, 2 * i + 1}) {
      EXPECT_NEAR(scale * (batch.input[index] - zero_point), input[index], 0.5001 * scale);
    }
  }
}

TEST(Convert, TakesAnyStrideThatKeepsItsOutputRowsApart) {
  const Array input = Array::Of(TP_F32, {255, 0, 51, 255});
  const auto gives = [&](size_t m, size_t input_stride, size_t output_stride,
                         std::initializer_list<double> levels) {
    const ConvertCalls calls = {TP_F32};
    const Batch batch = {m, Array(TP_I8, 3 * m), Array(), Array(TP_I32, 2 * m)};
    Owned<xnn_operator> op;
    return Succeeded(calls.Create(op.out())) &&
           Succeeded(calls.Reshape(op.get(), m, 3, input_stride, output_stride)) &&
           Succeeded(calls.Setup(op.get(), input, batch)) &&
           Succeeded(xnn_run_operator(op.get(), nullptr)) &&
           batch.input.SameBits(Array::Of(TP_I8, levels));
  };
  EXPECT_TRUE(gives(1, 0, 0, {127, -128, -77}));
  EXPECT_TRUE(gives(1, SIZE_MAX, SIZE_MAX, {127, -128, -77}));
  EXPECT_TRUE(gives(2, 0, 3, {127, -128, -77, 127, -128, -77}));
  EXPECT_TRUE(gives(2, 1, 3, {127, -128, -77, -128, -77, 127}));
}

TEST(Convert, FollowsTheLifeCycleAndRefusesBadArguments) {
  for (const tp_type type : {TP_F16, TP_F32}) {
    const ConvertCalls calls = {type};
    const Array input(type, 18);
    const Batch batch = {2, Array(TP_I8, 18), Array(), Array(TP_I32, 4)};
    CheckLifeCycle({[&](xnn_operator_t* op) { return calls.Create(op); },
                    [&](xnn_operator_t op) { return calls.Reshape(op, 2, 9, 9, 9); },
                    [&](xnn_operator_t op) { return calls.Setup(op, input, batch); }});
    Owned<xnn_operator> owned;
    ASSERT_OK(calls.Create(owned.out()));
    xnn_operator_t op = owned.get();
    ExpectInvalid(calls.Reshape(op, 2, 0, 9, 9), {"channels", "0"});
    ExpectInvalid(calls.Reshape(op, 2, 9, 9, 7), {"output_stride", "7"});
    ExpectInvalid(calls.Reshape(op, SIZE_MAX / 4 + 2, 9, 9, 9));
    ExpectInvalid(ConvertCalls{type == TP_F16 ? TP_F32 : TP_F16}.Reshape(op, 2, 9, 9, 9));
    ASSERT_OK(calls.Reshape(op, 2, 9, 9, 9));
    EXPECT_TRUE(tp_operator_kernel(op) != nullptr);
    ExpectInvalid(calls.Setup(op, Array(), batch), {"input", "NULL"});
    ExpectInvalid(calls.Setup(op, input, {2, Array(), Array(), batch.parameters}),
                  {"output", "NULL"});
    ExpectInvalid(calls.Setup(op, input, {2, batch.input, Array(), Array()}),
                  {"quantization_params", "NULL"});
    ASSERT_OK(calls.Reshape(op, 0, 0, 0, 0));
    ASSERT_OK(xnn_run_operator(op, nullptr));
    ASSERT_OK(calls.Setup(op, Array(), Batch()));
    ASSERT_OK(xnn_run_operator(op, nullptr));
  }
}

constexpr tp_quantization kFormats[] = {TP_QC8W, TP_QC4W, TP_QB4W};

// The qd8 layer that takes weights of `format`.
Layer QuantizedLayer(tp_quantization format, size_t k, size_t n) {
  constexpr const char* kNames[] = {"qd8_f32_qc8w", "qd8_f32_qc4w", "qd8_f32_qb4w"};
  const Variant& variant = FindVariant(kNames[format]);
  Layer layer(variant, variant.ValidK(k), n);
  layer.kernel_zero_point = variant.nibbles() ? 8 : 0;
  layer.block_size = layer.k % 64 == 0 ? 64 : 32;
  layer.scales = layer.scales.Tail(layer.ScaleCount());
  return layer;
}

xnn_status Quantize(tp_quantization format, const tp_matrix& b, const Layer& layer) {
  return tp_quantize_weights(format, layer.k, layer.n, layer.block_size, b, layer.kernel.data(),
                             layer.scales.data());
}

xnn_status Pack(tp_quantization format, const Layer& layer, tp_weights** weights) {
  return tp_pack_quantized_weights(format, layer.k, layer.n, layer.block_size, layer.kernel.data(),
                                   layer.scales.data(), weights);
}

double Dequantized(const Layer& layer, size_t p, size_t j) {
  const size_t groups = layer.ScaleCount() / layer.n;
  return layer.Weight(p, j) * layer.scales[j * groups + p / (layer.k / groups)];
}

// No group's RMS error is above the largest error of the plainest symmetric grid. 8 bits keep to
// that grid.
void CheckQuantizedWeights(const Layer& layer, const tp_matrix& b) {
  const size_t group_size = layer.k * layer.n / layer.ScaleCount();
  const bool nibbles = layer.variant->nibbles();
  for (size_t group = 0; group < layer.ScaleCount(); group++) {
    const size_t j = group * group_size / layer.k;
    const size_t first = group * group_size % layer.k;
    double largest = 0;
    double worst = 0;
    double squares = 0;
    for (size_t p = first; p < first + group_size; p++) {
      const double error = std::fabs(Element(b, p, j) - Dequantized(layer, p, j));
      largest = std::max(largest, std::fabs(Element(b, p, j)));
      worst = std::max(worst, error);
      squares += error * error;
    }
    const double slack = 1 + std::max(Ulp(layer.variant->scale, 1), 1e-4);
    const double half_step = 0.5 * slack * std::max<double>(largest / (nibbles ? 7 : 127), FLT_MIN);
    ASSERT_TRUE(std::isfinite(layer.scales[group]) &&
                squares <= half_step * half_step * static_cast<double>(group_size) &&
                worst <= (nibbles ? 2.5 : 1) * half_step)
        << Text("%s: group %zu is off by %g of %g", layer.Describe().c_str(), group, worst,
                largest);
  }
}

TEST(QuantizeWeights, StaysWithinItsBounds) {
  Random random(2);
  for (size_t trial = 0; trial < 9 + Trials(80); trial++) {
    const tp_quantization format = kFormats[trial % 3];
    const tp_type type = random.Pick({TP_F16, TP_BF16, TP_F32});
    const Layer layer = QuantizedLayer(format, random.Size(1, 200), random.Size(1, 20));
    const double size = random.Pick({1.0, 1.0, 0.0, Highest(type), type == TP_F16 ? 1e-6 : 1e-30});
    const Array b = Array(type, layer.k * layer.n).FillUniform(random, -size, size);
    const tp_matrix matrix = random.OneIn(2) ? tp_row_major(type, b.data(), layer.n)
                                             : tp_column_major(type, b.data(), layer.k);
    ASSERT_OK(Quantize(format, matrix, layer));
    CheckQuantizedWeights(layer, matrix);
    ASSERT_OK(layer.RunOnce(layer.MakeBatch(1)));
  }
}

TEST(QuantizeWeights, KeepsWeightsWhoseStepWouldBeSubnormal) {
  Random random(4);
  for (const tp_quantization format : kFormats) {
    const Layer layer = QuantizedLayer(format, 64, 3);
    const Array b = Array(TP_F32, 64 * 3).FillUniform(random, 2 * FLT_MIN, 6 * FLT_MIN);
    const tp_matrix matrix = tp_row_major(TP_F32, b.data(), 3);
    ASSERT_OK(Quantize(format, matrix, layer));
    CheckQuantizedWeights(layer, matrix);
  }
}

TEST(QuantizeWeights, RefusesBuffersThatOverlap) {
  for (const tp_quantization format : kFormats) {
    const Layer layer = QuantizedLayer(format, 64, 4);
    // The values, the scales and b lie end to end, until one of them moves 4 bytes down.
    const size_t values = layer.kernel.bytes(), scales = layer.scales.bytes();
    const Array memory(TP_U8, values + scales + 64 * 4 * sizeof(float));
    const auto quantize = [&](size_t values_at, size_t scales_at, size_t b_at) {
      const tp_matrix b = tp_column_major(TP_F32, memory.as<char>() + b_at, 64);
      return tp_quantize_weights(format, 64, 4, layer.block_size, b, memory.as<char>() + values_at,
                                 memory.as<char>() + scales_at);
    };
    ExpectInvalid(quantize(0, values - 4, values + scales), {"scales overlaps values"});
    ExpectInvalid(quantize(0, values, values + scales - 4), {"scales overlaps b"});
    ExpectInvalid(quantize(scales, 0, values + scales - 4), {"values overlaps b"});
    EXPECT_TRUE(AllAre(memory, 0));
    ASSERT_OK(quantize(0, values, values + scales));
  }
}

// Quantizes and packs [n][k] weights, in blocks of 32.
void QuantizeAndPack(tp_quantization format, const Array& b, size_t k, Owned<tp_weights>& weights) {
  const size_t n = b.size() / k;
  const Array values(TP_U8, n * (format == TP_QC8W ? k : (k + 1) / 2));
  const Array scales = format == TP_QB4W ? Array(TP_BF16, n * ((k + 31) / 32)) : Array(TP_F32, n);
  ASSERT_OK(tp_quantize_weights(format, k, n, 32, tp_column_major(b.type(), b.data(), k),
                                values.data(), scales.data()));
  ASSERT_OK(
      tp_pack_quantized_weights(format, k, n, 32, values.data(), scales.data(), weights.out()));
}

Array ReadRows(const Owned<tp_weights>& weights, size_t k, size_t n) {
  Array rows(TP_F32, n * k);
  for (size_t j = 0; j < n; j++) {
    EXPECT_TRUE(Succeeded(tp_read_weights_row(weights.get(), j, rows.as<float>() + j * k)));
  }
  return rows;
}

// `m` rows of input times the weights.
Array Product(const Array& x, const Owned<tp_weights>& weights, size_t n, size_t m = 1) {
  Array y(TP_F32, m * n);
  const tp_step steps[] = {
      tp_packed_product(tp_row_major(x.type(), x.data(), x.size() / m), weights.get()),
      tp_store(tp_row_major(TP_F32, y.data(), n))};
  EXPECT_TRUE(Succeeded(tp_gemm(m, n, steps, 2, 0, nullptr)));
  return y;
}

double RelativeRmsError(const Array& actual, const Array& exact) {
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < exact.size(); i++) {
    errors += (actual[i] - exact[i]) * (actual[i] - exact[i]);
    squares += exact[i] * exact[i];
  }
  return std::sqrt(errors / squares);
}

TEST(QuantizeWeights, WastesNoLevelOfFourBits) {
  Random random(4);
  const Array b = Array(TP_F32, 1024 * 32).FillGaussian(random);
  Owned<tp_weights> weights;
  QuantizeAndPack(TP_QB4W, b, 1024, weights);
  EXPECT_LE(RelativeRmsError(ReadRows(weights, 1024, 32), b), 0.086);
}

TEST(QuantizeWeights, TakesAnyK) {
  for (const size_t k : {1, 2, 31, 33, 4304, 70001}) {
    for (const tp_quantization format : {TP_QC4W, TP_QB4W}) {
      Owned<tp_weights> weights;
      QuantizeAndPack(format, Array(TP_F32, 2 * k).Fill(0.875), k, weights);
      EXPECT_TRUE(AllAre(Product(Array(TP_F32, k).Fill(1), weights, 2), 0.875 * k)) << k;
    }
  }
}

TEST(QuantizeWeights, RefusesBadArguments) {
  const Array b(TP_F32, 64 * 21);
  const tp_matrix matrix = tp_row_major(TP_F32, b.data(), 21);
  Owned<tp_weights> weights;
  for (const tp_quantization format : kFormats) {
    const Layer good = QuantizedLayer(format, 64, 21);
    const auto expect_both = [&](auto field, auto value, const char* word) {
      Layer layer = good;
      layer.*field = value;
      ExpectInvalid(Quantize(format, matrix, layer), {word});
      ExpectInvalid(Pack(format, layer, weights.out()), {word});
    };
    expect_both(&Layer::kernel, Array(), "values");
    expect_both(&Layer::scales, Array(), "scales");
    expect_both(&Layer::k, 0U, "k is 0");
    expect_both(&Layer::n, SIZE_MAX / 4 + 2, "");
    if (format == TP_QB4W) {
      for (const size_t size : {0, 16, 48}) expect_both(&Layer::block_size, size, "block_size");
    }
    for (const float bad : {kNaN, -kInfinity}) {
      b.Set(37 * 21 + 19, bad);
      ExpectInvalid(Quantize(format, matrix, good), {"37", "19"});
      b.Fill(0);
      good.scales.Set(19, bad);
      ExpectInvalid(Pack(format, good, weights.out()), {"row 19", "not finite"});
      good.scales.Fill(1);
    }
    ExpectInvalid(Quantize(format, tp_row_major(TP_F32, nullptr, 21), good), {"NULL"});
    ExpectRefusal(Quantize(format, tp_row_major(TP_I32, b.data(), 21), good),
                  xnn_status_unsupported_parameter, {"i32"});
    ExpectInvalid(Quantize(static_cast<tp_quantization>(3), matrix, good), {"format", "3"});
    ExpectInvalid(Pack(static_cast<tp_quantization>(3), good, weights.out()), {"format", "3"});
    ExpectInvalid(Pack(format, good, nullptr), {"NULL"});
    CheckOutOfMemory([&] {
      Owned<tp_weights> packed;
      return Pack(format, good, packed.out());
    });
  }
}

// A low-rank update + bias + x * weights, less a residual, within the manual's bound.
void CheckQuantizedProduct(tp_quantization format, size_t m, size_t n, size_t k, Random& random) {
  Layer layer = QuantizedLayer(format, k, n);
  layer.Randomize(random, false);
  layer.kernel_zero_point = layer.variant->nibbles() ? 8 : 0;
  k = layer.k;
  const tp_type type = random.Pick({TP_F16, TP_BF16, TP_F32});
  SCOPED_TRACE(Text("%s m=%zu from %s", layer.Describe().c_str(), m, NameOf(type)));
  const Array rows = RandomRows(type, m, k, k, random);
  const bool is_exact = random.OneIn(2);
  if (is_exact) FillWithExactBlocks(rows, k, random);
  const size_t nan_row = random.Size(0, 2 * m);
  if (nan_row < m) rows.Set(nan_row * k + random.Size(0, k - 1), kNaN);

  const Array input(type, m * k);
  const tp_matrix x = random.OneIn(3) ? tp_column_major(type, input.data(), m)
                                      : tp_row_major(type, input.data(), k);
  for (size_t i = 0; i < m * k; i++)
    input.Set(i / k * x.row_stride + i % k * x.column_stride, rows[i]);
  const Array one = Array::Of(TP_F32, {1});
  const tp_matrix ones = tp_strided(TP_F32, one.data(), 0, 0);
  const Array output = Array(TP_F32, m * n).Fill(5);
  const tp_matrix y = tp_row_major(TP_F32, output.data(), n);
  Owned<tp_weights> weights;
  ASSERT_OK(Pack(format, layer, weights.out()));
  const size_t rank = random.Pick<size_t>({0, 3});
  std::vector<tp_step> steps = {tp_start(tp_per_column(TP_F32, layer.bias.data())),
                                tp_packed_product(x, weights.get()), tp_apply(TP_SUBTRACT, y),
                                tp_store(y)};
  if (rank != 0) steps.insert(steps.begin() + random.Integer(1, 2), tp_product(ones, ones, rank));
  ASSERT_OK(tp_gemm(m, n, steps.data(), steps.size(), XNN_FLAG_DONT_SPIN_WORKERS,
                    Pool(random.Size(0, 2))));

  const Array read = ReadRows(weights, k, n);
  for (size_t i = 0; i < n * k; i++) {
    ASSERT_EQ(read[i], static_cast<float>(Dequantized(layer, i % k, i / k))) << "weight " << i;
  }
  const Array wide = rows.CopyAs(TP_F32);
  for (size_t i = 0; i < m * n; i++) {
    const float* a = wide.as<float>() + i / n * k;
    const float* w = read.as<float>() + i % n * k;
    double expected = layer.bias[i % n] + static_cast<double>(rank) - 5;
    double size = std::fabs(layer.bias[i % n]) + 8;
    double steps_off = 0;
    for (size_t first = 0; first < k; first += 32) {
      float largest = 0;
      double weight_sum = 0;
      for (size_t p = first; p < std::min(first + 32, k); p++) {
        largest = std::max(largest, std::fabs(a[p]));
        weight_sum += std::fabs(w[p]);
        expected += static_cast<double>(a[p]) * w[p];
      }
      size += largest * weight_sum;
      steps_off += is_exact ? 0 : largest * weight_sum / 128;
    }
    ASSERT_TRUE(Close(output[i], expected, steps_off + 0x1p-24 * (k / 32.0 + 8) * size))
        << Text("element %zu is %.9g, not %.9g", i, output[i], expected);
  }
}

TEST(QuantizedProduct, StaysWithinItsBound) {
  Random random(3);
  for (const tp_quantization format : kFormats) {
    for (size_t trial = 0; trial < 1 + Trials(30) && !HasFailure(); trial++) {
      const size_t m = trial % 3 == 0 ? 1 : random.Size(2, 35);
      const size_t n = random.Size(1, 140);
      CheckQuantizedProduct(format, m, n, random.Size(1, 200), random);
    }
    if (Light()) continue;
    CheckQuantizedProduct(format, 40, 150, 4500, random);
    CheckQuantizedProduct(format, 700, 70, 100, random);
  }
}

// The identity as weights shows each value of the input as it was quantized.
TEST(QuantizedProduct, RoundsInputToTheNearestStepOfItsBlock) {
  constexpr size_t kK = 77;
  Random random(5);
  const Array identity(TP_F32, kK * kK);
  for (size_t i = 0; i < kK; i++) identity.Set(i * kK + i, 7);
  Owned<tp_weights> weights;
  QuantizeAndPack(TP_QC4W, identity, kK, weights);
  for (const double size : {1e-30, 1.0, 1e36}) {
    const Array x = Array(TP_F32, kK).FillUniform(random, -size, size);
    const Array y = Product(x, weights, kK);
    for (size_t i = 0; i < kK; i++) {
      double above = 0, below = 0;
      for (size_t p = i / 32 * 32; p < std::min(i / 32 * 32 + 32, kK); p++) {
        above = std::max(above, x[p]);
        below = std::max(below, -x[p]);
      }
      const double step = std::max(std::max(above, below) / 128, std::min(above, below) / 112);
      EXPECT_NEAR(y[i] / 7 / step, std::round(x[i] / step), 0.001) << i << " of " << size;
    }
  }
}

// Each row has its outliers in other places, one for each 256 values.
TEST(QuantizedProduct, EightBitWeightsKeepOutliersAndTheirNeighbours) {
  constexpr size_t kK = 300;
  const size_t m = Light() ? 9 : 256;
  Random random(7);
  const Array identity(TP_F32, kK * kK);
  for (size_t i = 0; i < kK; i++) identity.Set(i * kK + i, i % 3 == 0 ? 127 : -127);
  Owned<tp_weights> weights;
  QuantizeAndPack(TP_QC8W, identity, kK, weights);
  const Array x = Array(TP_F32, m * kK).FillUniform(random, -1, 1);
  for (size_t row = 0; row < m; row++) {
    x.Set(row * kK + row * 29 % 256, 5000.3);
    x.Set(row * kK + 256 + row % 44, -700.7);
  }
  const Array y = Product(x, weights, kK, m);
  for (size_t i = 0; i < m * kK; i++) {
    ASSERT_NEAR(y[i] / identity[i % kK * (kK + 1)], x[i], 1.0 / 128) << i;
  }
}

// With 4 bits the 31 values beside it are lost, which leaves an error of the root of 31 / 1023.
TEST(QuantizedProduct, AnOutlierCostsOnlyItsOwnBlock) {
  constexpr size_t kM = 16, kK = 1024, kN = 32, kOutlier = 700;
  Random random(6);
  const Array x = Array(TP_F32, kM * kK).FillUniform(random, -1, 1);
  const Array b = Array(TP_F32, kN * kK).FillUniform(random, -1, 1);
  for (size_t i = 0; i < kM; i++) x.Set(i * kK + kOutlier, 2000);
  for (size_t j = 0; j < kN; j++) b.Set(j * kK + kOutlier, 0);
  for (const tp_quantization format : kFormats) {
    Owned<tp_weights> weights;
    QuantizeAndPack(format, b, kK, weights);
    const Array read = ReadRows(weights, kK, kN);
    const Array exact(TP_F64, kM * kN);
    for (size_t i = 0; i < kM * kN * kK; i++) {
      exact.as<double>()[i / kK] +=
          x.as<float>()[i / kK / kN * kK + i % kK] * read.as<float>()[i % (kN * kK)];
    }
    const double error = RelativeRmsError(Product(x, weights, kN, kM), exact);
    EXPECT_LT(error, format == TP_QC8W ? 0.005 : 0.2) << format;
  }
}

TEST(QuantizedProduct, ARowHasTheSameBitsInAnyBatch) {
  constexpr size_t kM = 67, kK = 600, kN = 70;
  Random random(8);
  const Array x = Array(TP_F32, kM * kK).FillGaussian(random);
  for (const tp_quantization format : kFormats) {
    Owned<tp_weights> weights;
    QuantizeAndPack(format, Array(TP_F32, kN * kK).FillGaussian(random), kK, weights);
    const Array whole = Product(x, weights, kN, kM);
    for (const size_t m : {1, 2, 5}) {
      EXPECT_TRUE(Product(x.Tail(m * kK), weights, kN, m).SameBits(whole.Tail(m * kN))) << format;
    }
  }
}

TEST(QuantizedProduct, TakesNegativeScales) {
  Layer layer = QuantizedLayer(TP_QB4W, 64, 1);
  layer.FillWeights(-8);
  layer.block_size = 32;
  layer.scales = Array::Of(TP_BF16, {-0.5, 0.25});
  Owned<tp_weights> weights;
  ASSERT_OK(Pack(TP_QB4W, layer, weights.out()));
  EXPECT_EQ(Product(Array(TP_F32, 64).Fill(1), weights, 1)[0], 64);
}

// The manual's `accumulate`. A start with one row is a bias, which takes a shorter way.
TEST(QuantizedProduct, StartsFromAWholeMatrix) {
  constexpr size_t kM = 3, kK = 32;
  for (const tp_quantization format : kFormats) {
    for (const size_t n : {5, 64}) {
      const Layer layer = QuantizedLayer(format, kK, n);
      layer.FillWeights(2);
      Owned<tp_weights> weights;
      ASSERT_OK(Pack(format, layer, weights.out()));
      const Array x = Array(TP_F32, kM * kK).Fill(255);
      const Array y(TP_F32, kM * n);
      for (size_t i = 0; i < y.size(); i++) y.Set(i, static_cast<double>(i));
      const tp_matrix rows = tp_row_major(TP_F32, y.data(), n);
      const tp_step steps[] = {tp_start(rows),
                               tp_packed_product(tp_row_major(TP_F32, x.data(), kK), weights.get()),
                               tp_store(rows)};
      ASSERT_OK(tp_gemm(kM, n, steps, 3, 0, nullptr));
      for (size_t i = 0; i < y.size(); i++) ASSERT_EQ(y[i], i + kK * 2 * 255) << layer.Describe();
    }
  }
}

TEST(QuantizedProduct, KeepsWeightsAtTheirOwnWidth) {
  for (const tp_quantization format : kFormats) {
    const Layer layer = QuantizedLayer(format, 1024, 256);
    Owned<tp_weights> weights;
    ASSERT_OK(Pack(format, layer, weights.out()));
    EXPECT_GE(tp_weights_size(weights.get()), layer.kernel.bytes());
    EXPECT_LE(tp_weights_size(weights.get()),
              layer.kernel.bytes() * (format == TP_QB4W ? 107 : 105) / 100);
  }
}

}  // namespace
}  // namespace tilepack_test
