// f32 weights that fit 16 bits take half the memory, and give the same bits.
#include <gtest/gtest.h>

#include <cstdint>
#include <cstring>

#include "test/support/checks.h"
#include "test/support/layer.h"

namespace tilepack_test {
namespace {

constexpr double kInexact = 1 + 0x1p-23;

bool Narrows() { return !InstructionSetIsOneOf({"portable", "avx", "f16c"}); }

// The same layer with one more column, which holds a weight that needs all 32 bits.
// Up to 56 columns, one more may itself change the order of the sums.
Layer Widened(const Layer& layer) {
  Layer wide(*layer.variant, layer.k, layer.n + 1);
  for (size_t j = 0; j < layer.n; j++) {
    for (size_t p = 0; p < layer.k; p++) wide.kernel.Set(j * layer.k + p, layer.Weight(p, j));
  }
  wide.kernel.Set(wide.kernel.size() - 1, kInexact);
  return wide;
}

void ExpectSameBitsAsWide(const Layer& layer, size_t m, Random& random) {
  const Layer wide = Widened(layer);
  const Batch batch = layer.RandomBatch(m, random, false);
  const Batch wide_batch = {m, batch.input, Array(TP_F32, m * wide.n), Array()};
  ASSERT_OK(layer.RunOnce(batch));
  ASSERT_OK(wide.RunOnce(wide_batch));
  for (size_t i = 0; i < m; i++) {
    ASSERT_EQ(std::memcmp(batch.output.as<float>() + i * layer.n,
                          wide_batch.output.as<float>() + i * wide.n, layer.n * sizeof(float)),
              0)
        << layer.Describe() << ", row " << i;
  }
}

TEST(Narrowing, ChangesNoBit) {
  Random random(1);
  for (size_t trial = 0; trial < 4 + Trials(60) && !HasFailure(); trial++) {
    const tp_type type = trial % 2 == 0 ? TP_F16 : TP_BF16;
    const bool transposed = trial % 4 >= 2;
    const size_t n = random.Size(57, 140);  // Layers of up to 8192 weights are not narrowed.
    Layer layer(FindVariant("f32"), 8192 / n + random.Size(1, 200), n,
                transposed ? XNN_FLAG_TRANSPOSE_WEIGHTS : 0);
    layer.kernel = Array(type, layer.kernel.size()).FillUniform(random, -1, 1).CopyAs(TP_F32);
    // One column each of what a careless test for exactness gets wrong.
    size_t j = 0;
    for (const double special :
         {double{kNaN}, double{kInfinity}, -0.0, Ulp(type, 0), Highest(type)}) {
      for (size_t p = 0; p < layer.k; p++) {
        layer.kernel.Set(transposed ? p * layer.n + j : j * layer.k + p, p == 0 ? special : -0.0);
      }
      j++;
    }
    ExpectSameBitsAsWide(layer, trial % 3 == 0 ? 1 : 33, random);
  }
}

TEST(Narrowing, NoticesOneInexactWeightAnywhere) {
  // Exact in neither type; in f16 alone; in bf16 alone; and a NaN whose upper half is infinity.
  constexpr uint32_t kOddOnes[] = {0x3F800001, 0x3F802000, 0x47800000, 0x33000000, 0x7F800001};
  Random random(2);
  for (size_t trial = 0; trial < 10 + Trials(100); trial++) {
    const size_t k = random.Size(2, 40);  // Layers of up to 8192 weights are not narrowed.
    Layer layer(FindVariant("f32"), k, 8192 / k + random.Size(1, 40),
                random.OneIn(2) ? XNN_FLAG_TRANSPOSE_WEIGHTS : 0);
    layer.kernel.Fill(random.Pick({1.0, 1 + 0x1p-10, 0x1p20}));
    const size_t last = layer.kernel.size() - 1;
    layer.kernel.as<uint32_t>()[trial % 2 == 0 ? last : random.Size(0, last)] = kOddOnes[trial % 5];
    // An identity matrix reads every weight back.
    const Batch batch = layer.MakeBatch(layer.k);
    for (size_t p = 0; p < layer.k; p++) batch.input.Set(p * layer.k + p, 1);
    ASSERT_OK(layer.RunOnce(batch));
    for (size_t index = 0; index < batch.output.size(); index++) {
      const double weight = layer.Weight(index / layer.n, index % layer.n);
      const bool beside_nan = trial % 5 == 4 && weight == weight;
      ASSERT_TRUE(beside_nan || Close(batch.output[index], weight, 0)) << layer.Describe();
    }
  }
}

size_t BytesHeld(const Layer& layer) {
  const size_t before = CountAllocations().live_bytes;
  Owned<xnn_operator> op;
  EXPECT_TRUE(Succeeded(layer.Create(op.out())));
  return CountAllocations().live_bytes - before;
}

TEST(Narrowing, HalvesTheMemory) {
  const Layer layer(FindVariant("f32"), 384, 256);
  const size_t wide = layer.kernel.bytes();
  for (const double weight : {1 + 0x1p-10, 0x1p20}) {
    layer.kernel.Fill(weight);
    EXPECT_LE(BytesHeld(layer), (Narrows() ? wide / 2 : wide) * 105 / 100);
    Owned<tp_weights> weights;
    ASSERT_OK(tp_pack_weights(layer.k, layer.n, tp_row_major(TP_F32, layer.kernel.data(), layer.n),
                              TP_F32, 0, weights.out()));
    EXPECT_LE(tp_weights_size(weights.get()), (Narrows() ? wide / 2 : wide) * 105 / 100);
  }
  layer.kernel.Set(layer.kernel.size() - 1, kInexact);
  EXPECT_GE(BytesHeld(layer), wide);
  EXPECT_LE(BytesHeld(layer), wide * 105 / 100);
}

TEST(PackedWeights, Stay16BitInMemory) {
  if (!Narrows()) GTEST_SKIP() << "older instruction sets may widen weights once, at create";
  for (const char* name : {"f16", "f32_f16", "bf16_f32"}) {
    for (const uint32_t flags : {0, TP_FLAG_FAST_F16}) {
      const Layer layer(FindVariant(name), 384, 256, flags);
      EXPECT_LE(BytesHeld(layer), layer.kernel.bytes() * 105 / 100) << layer.Describe();
    }
  }
}

}  // namespace
}  // namespace tilepack_test
