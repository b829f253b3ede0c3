// TP_FLAG_FAST_F16 against the bounds that docs/accuracy.md states.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdio>
#include <cstring>

#include "test/support/checks.h"
#include "test/support/layer.h"

namespace tilepack_test {
namespace {

enum class Path { kExact, kInt16, kHalfSums };

// Narrower layers may take the exact path.
Layer FastLayer(size_t k, uint32_t flags = 0) {
  return {FindVariant("f16"), k, 131, TP_FLAG_FAST_F16 | flags};
}

Path PathOf(const Layer& layer) {
  Owned<xnn_operator> op;
  EXPECT_TRUE(Succeeded(layer.Create(op.out())) &&
              Succeeded(layer.Run(op.get(), layer.MakeBatch(1))));
  const char* kernel = tp_operator_kernel(op.get());
  if (std::strstr(kernel, "i16") != nullptr) return Path::kInt16;
  return std::strstr(kernel, "neonfp16arith") != nullptr ? Path::kHalfSums : Path::kExact;
}

Path FastPath() { return PathOf(FastLayer(256)); }

struct Dot {
  double sum;
  double norms;  // The product of the two vectors' 2-norms.
};

Dot ExactDot(const Layer& layer, const Array& input, size_t i, size_t j) {
  double sum = 0, xx = 0, ww = 0;
  for (size_t p = 0; p < layer.k; p++) {
    const double x = input[i * layer.k + p];
    const double w = layer.Weight(p, j);
    sum += x * w;
    xx += x * x;
    ww += w * w;
  }
  return {sum, std::sqrt(xx * ww)};
}

// Whether each output is within the stated bound, and one rounding to its type, of the exact sum.
testing::AssertionResult WithinBound(Path path, const Layer& layer, const Array& input,
                                     const Array& output) {
  const auto k = static_cast<double>(layer.k);
  for (size_t index = 0; index < output.size(); index++) {
    const Dot dot = ExactDot(layer, input, index / layer.n, index % layer.n);
    const double bias = layer.bias.size() != 0 ? layer.bias[index % layer.n] : 0;
    if (dot.norms + std::fabs(bias) >= 0x1p127) continue;
    const double exact = dot.sum + bias, of_bias = (1 + k / 128) * 0x1p-24 * std::fabs(bias);
    double bound = (k + 2) * 0x1p-24 * (dot.norms + std::fabs(bias)) + (2 * k + 2) * 0x1p-126;
    if (path == Path::kInt16) bound = (3.5e-4 + k * 0x1p-30) * dot.norms + of_bias + k * 0x1p-100;
    if (path == Path::kHalfSums) {
      if (dot.norms > 57000) continue;  // The sums may overflow.
      bound = (std::fmin(k, 256) * 5.3e-4 + k * 0x1p-30) * dot.norms + of_bias + k * 0x1p-24;
    }
    if (output[index] >= RoundTo(output.type(), exact - bound) &&
        output[index] <= RoundTo(output.type(), exact + bound)) {
      continue;
    }
    return testing::AssertionFailure()
           << Text("%s: output %zu is %.9g, not %.9g within %g", layer.Describe().c_str(), index,
                   output[index], exact, bound);
  }
  return testing::AssertionSuccess();
}

// Fills each run of k values with a pattern of its own.
void FillAdversarially(const Array& array, size_t k, Random& random) {
  for (size_t first = 0; first < array.size(); first += k) {
    const size_t pattern = random.Size(0, 7);
    const double size = random.Pick({65504.0, 255.9, 1.0, 1.0, 0.01, 0x1p-14, 0x1p-24});
    for (size_t p = 0; p < k; p++) {
      const double patterns[] = {
          1,                                 // The largest sum a block can have.
          -1,                                //
          p % 2 == 0 ? 1.0 : -1.0,           // Cancellation.
          p % 128 < 2 ? 1.0 : 0.0,           // The norm and the maximum both at their limits.
          p % 128 == 5 ? 1 : 0.499 / 32767,  // Values that an outlier rounds away.
          p / 128 % 2 == 0 ? 0 : random.Uniform(-1, 1),            // Zero blocks.
          random.Uniform(-1, 1) * (random.OneIn(50) ? 1 : 0.001),  // Outliers.
          random.Uniform(0.99, 1),  // Many values that may all round up.
      };
      array.Set(first + p, size * patterns[pattern]);
    }
  }
}

TEST(FastF16, IsTakenOnlyWhenAskedForAndAvailable) {
  EXPECT_TRUE(PathOf(Layer(FindVariant("f16"), 256, 131)) == Path::kExact);
  EXPECT_TRUE(PathOf(Layer(FindVariant("f32"), 256, 131, TP_FLAG_FAST_F16)) == Path::kExact);
  if (InstructionSetIsOneOf({"portable", "avx", "f16c", "neon"})) {
    EXPECT_TRUE(FastPath() == Path::kExact);
  } else if (std::strncmp(tp_instruction_set(), "avx", 3) == 0) {
    EXPECT_TRUE(FastPath() == Path::kInt16);
  }
}

TEST(FastF16, AdversarialInputsStayWithinTheBound) {
  Random random(1);
  for (const size_t k : {1, 2, 97, 128, 129, 256, 257, 1000, 4099}) {
    if (Light() && (k > 257 || k % 2 == 0)) continue;
    Layer layer = FastLayer(k);
    const Path path = PathOf(layer);
    layer.bias = Array(TP_F16, layer.n);
    for (size_t j = 0; j < layer.n; j += 3) layer.bias.Set(j, random.Uniform(-65504, 65504));
    const Batch batch = layer.MakeBatch(Light() || k >= 1000 ? 4 : 19);
    FillAdversarially(layer.kernel, k, random);
    FillAdversarially(batch.input, k, random);
    ASSERT_OK(layer.RunOnce(batch, Pool(2)));
    ASSERT_TRUE(WithinBound(path, layer, batch.input, batch.output));

    // f32 output hides nothing behind a rounding or an overflow.
    const tp_matrix a = tp_row_major(TP_F16, batch.input.data(), k);
    const tp_matrix b = tp_column_major(TP_F16, layer.kernel.data(), k);
    Owned<tp_weights> weights;
    ASSERT_OK(tp_pack_weights(k, layer.n, b, TP_F16, TP_FLAG_FAST_F16, weights.out()));
    for (const tp_step& product : {tp_product(a, b, k), tp_packed_product(a, weights.get())}) {
      const Array output(TP_F32, batch.output.size());
      const tp_step steps[] = {tp_start(tp_per_column(TP_F16, layer.bias.data())), product,
                               tp_store(tp_row_major(TP_F32, output.data(), layer.n))};
      ASSERT_OK(tp_gemm(batch.m, layer.n, steps, 3, TP_FLAG_FAST_F16, nullptr));
      const bool needs_packing = path == Path::kInt16 && product.weights == nullptr;
      ASSERT_TRUE(WithinBound(needs_packing ? Path::kExact : path, layer, batch.input, output));
    }
  }
}

TEST(FastF16, F32InputStaysWithinTheBoundAtTheEndsOfItsRange) {
  Random random(5);
  Layer layer(FindVariant("f32_f16"), 130, 131, TP_FLAG_FAST_F16);
  FillAdversarially(layer.kernel, layer.k, random);
  const Path path = PathOf(layer);
  const Batch batch = layer.MakeBatch(Light() ? 2 : 8);
  for (const double size :
       {0x1p-124, 0x1p-112, 0x1p-96, 0x1p-80, 0x1p-50, 0x1p50, 0x1p100, 0x1p126}) {
    for (size_t i = 0; i < batch.input.size(); i++) {
      batch.input.Set(i, size * random.Uniform(0.5, 2) * (i > layer.k && random.OneIn(2) ? -1 : 1));
    }
    ASSERT_OK(layer.RunOnce(batch));
    ASSERT_TRUE(WithinBound(path, layer, batch.input, batch.output)) << size;
  }
}

double GaussianError(const Layer& layer, size_t m) {
  Random random(2);
  layer.kernel.FillGaussian(random);
  layer.bias.FillGaussian(random);
  const Batch batch = layer.MakeBatch(m);
  batch.input.FillGaussian(random);
  EXPECT_TRUE(Succeeded(layer.RunOnce(batch)));
  double errors = 0;
  double squares = 0;
  for (size_t index = 0; index < batch.output.size(); index++) {
    const size_t j = index % layer.n;
    const double bias = layer.bias.size() != 0 ? layer.bias[j] : 0;
    const double sum = ExactDot(layer, batch.input, index / layer.n, j).sum;
    const double exact = std::fmax(sum + bias, layer.min);
    errors += (batch.output[index] - exact) * (batch.output[index] - exact);
    squares += exact * exact;
  }
  return std::sqrt(errors / squares);
}

TEST(FastF16, GaussianErrorIsSmall) {
  const double limit = FastPath() == Path::kHalfSums ? 3e-3 : 3e-4;
  Layer layer = FastLayer(300, XNN_FLAG_TRANSPOSE_WEIGHTS);
  layer.bias = Array(TP_F16, layer.n);
  layer.min = -20;
  EXPECT_LE(GaussianError(layer, 4), limit);
  if (Light()) return;

  layer = FastLayer(1024);
  const double fast = GaussianError(layer, 16);
  layer.flags = 0;
  const double exact = GaussianError(layer, 16);
  EXPECT_LE(fast, limit);
  EXPECT_LE(exact, 2.3e-4);
  std::printf("relative RMS error on %s: %.2e, and %.2e with the flag\n", tp_instruction_set(),
              exact, fast);
}

TEST(FastF16, NonFiniteInputsSpoilOnlyTheirOwnRow) {
  Random random(3);
  const Layer layer = FastLayer(300);
  layer.kernel.FillUniform(random, -1, 1);
  const Batch batch = layer.RandomBatch(9, random, false);
  ASSERT_OK(layer.RunOnce(batch));
  const Array clean = batch.output.CopyAs(TP_F16);
  batch.input.Set(1 * layer.k, kNaN);
  batch.input.Set(4 * layer.k + 130, kInfinity);
  batch.input.Set(7 * layer.k + 299, -kInfinity);
  ASSERT_OK(layer.RunOnce(batch));
  for (size_t index = 0; index < clean.size(); index++) {
    ASSERT_TRUE(index / layer.n % 3 == 1 ? !std::isfinite(batch.output[index])
                                         : batch.output[index] == clean[index])
        << "output " << index;
  }
}

TEST(FastF16, NonFiniteWeightsTakeTheExactPath) {
  if (FastPath() == Path::kHalfSums) GTEST_SKIP() << "f16 sums carry such weights themselves";
  Random random(4);
  for (const float special : {kInfinity, kNaN}) {
    Layer layer = FastLayer(300);
    layer.kernel.FillUniform(random, -1, 1).Set(layer.kernel.size() - 1, special);
    const Batch batch = layer.RandomBatch(5, random, false);
    ASSERT_OK(layer.RunOnce(batch));
    const Array fast = batch.output.CopyAs(TP_F16);
    layer.flags = 0;
    ASSERT_OK(layer.RunOnce(batch));
    EXPECT_TRUE(fast.SameBits(batch.output.CopyAs(TP_F16)));
  }
}

}  // namespace
}  // namespace tilepack_test
