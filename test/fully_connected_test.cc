// Every fully connected variant against the reference, through its life cycle, and with bad
// arguments.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include "test/support/checks.h"
#include "test/support/layer.h"

namespace tilepack_test {
namespace {

constexpr double kUntouched = 77;

struct Shape {
  size_t m, n, k;
};

Layer RandomLayer(const Variant& variant, const Shape& shape, Random& random, bool whole) {
  // The last of these means nothing, and must be ignored.
  uint32_t flags = random.Pick({0, 0, XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC, 0x01000400});
  if (variant.transposable() && random.OneIn(2)) flags |= XNN_FLAG_TRANSPOSE_WEIGHTS;
  Layer layer(variant, variant.ValidK(shape.k), shape.n, flags);
  layer.Randomize(random, whole);
  if (random.OneIn(2)) layer.input_stride += random.Size(1, 9);
  if (random.OneIn(2)) layer.output_stride += random.Size(1, 9);
  if (random.OneIn(3)) layer.bias = Array();
  const double reach = IsInteger(variant.output) || whole ? 40 : 2;
  const double middle = layer.output_zero_point;
  if (random.OneIn(3)) layer.min = static_cast<float>(middle - random.Uniform(0, reach));
  if (random.OneIn(3)) layer.max = static_cast<float>(middle + random.Uniform(0, reach));
  return layer;
}

pthreadpool_t AnyPool(Random& random) { return Pool(random.Pick<size_t>({0, 0, 1, 2, 3})); }

void CheckRandomLayer(const Variant& variant, const Shape& shape, Random& random, bool whole) {
  const Layer layer = RandomLayer(variant, shape, random, whole);
  SCOPED_TRACE(layer.Describe());
  Owned<xnn_operator> op;
  ASSERT_OK(layer.Create(op.out()));
  const Batch batch = layer.RandomBatch(shape.m, random, whole);
  batch.output.Fill(kUntouched);
  ASSERT_OK(variant.reshape(op.get(), batch.m, AnyPool(random)));
  ASSERT_OK(variant.setup(op.get(), batch));
  ASSERT_OK(xnn_run_operator(op.get(), AnyPool(random)));
  ASSERT_EQ(layer.Mismatch(batch, whole), "") << tp_operator_kernel(op.get());
  ASSERT_TRUE(GapsAre(batch.output, layer.n, layer.output_stride, kUntouched));
}

// Runs `check` on a small valid layer of each variant.
void ForEachLayer(void (*check)(Layer layer)) {
  Random random(3);
  for (const Variant& variant : Variants()) {
    SCOPED_TRACE(variant.name);
    Layer layer(variant, 64, 21);
    layer.Randomize(random, true);
    check(layer);
  }
}

// Creates with one field changed.
template <typename T, typename Value>
xnn_status CreateWith(Layer layer, T Layer::* field, const Value& value) {
  layer.*field = value;
  Owned<xnn_operator> op;
  return layer.Create(op.out());
}

TEST(FullyConnected, MatchesTheReferenceOnSmallShapes) {
  Random random(1);
  for (const Variant& variant : Variants()) {
    for (size_t trial = 0; trial < 2 + Trials(40) && !HasFailure(); trial++) {
      const Shape shape = {trial % 3 == 0 ? 1 : random.Size(2, 35),
                           random.Size(1, random.Pick<size_t>({20, 140})),
                           random.Size(1, random.Pick<size_t>({20, 200}))};
      CheckRandomLayer(variant, shape, random, trial % 2 == 0);
    }
  }
}

TEST(FullyConnected, MatchesTheReferenceAcrossCacheBlocks) {
  const Shape shapes[] = {{1100, 37, 70}, {15, 4300, 33}, {13, 67, 4500}, {1, 270, 2100}};
  Random random(2);
  size_t turn = 0;
  for (const Variant& variant : Variants()) {
    turn++;
    for (size_t index = 0; index < 4 && !HasFailure(); index++) {
      if (!Light() || (turn + 3 * index) % 13 == 0)
        CheckRandomLayer(variant, shapes[index], random, true);
    }
  }
}

TEST(FullyConnected, MatchesTheReferenceWhenLargeInEveryDimension) {
  if (Light()) GTEST_SKIP() << "too slow for a light run";
  Random random(4);
  for (const char* name : {"f16", "f32", "bf16_f32", "qd8_f16_qc4w", "qd8_f32_qb4w", "qs8_qc8w"}) {
    CheckRandomLayer(FindVariant(name), {211, 530, 1700}, random, true);
  }
}

TEST(FullyConnected, TakesOneBlockAsLongAsTheLongestRow) {
  Layer layer(FindVariant("qd8_f32_qb4w"), 65536, 3);
  layer.block_size = layer.k;
  layer.scales = Array::Of(TP_BF16, {1, 1, 1});
  layer.FillWeights(-8);
  const Batch batch = layer.MakeBatch(Light() ? 2 : 40);
  batch.input.Fill(127);
  for (size_t i = 0; i < batch.m; i++) batch.row(i).zero_point = -128;
  ASSERT_OK(layer.RunOnce(batch));
  EXPECT_TRUE(AllAre(batch.output, -8.0 * 255 * 65536));
}

TEST(FullyConnected, TransposedNibblesRunOnAcrossRows) {
  // The rows [1, 2, 3], [4, 5, 6] and [7, -8, -7], with zero point 0.
  Layer small(FindVariant("qd8_f32_qc4w"), 3, 3, XNN_FLAG_TRANSPOSE_WEIGHTS);
  small.kernel = Array::Of(TP_U8, {0x21, 0x43, 0x65, 0x87, 0xF9});
  Batch digits = small.MakeBatch(1);
  digits.input = Array::Of(TP_I8, {100, 10, 1});
  ASSERT_OK(small.RunOnce(digits));
  EXPECT_TRUE(digits.output.SameBits(Array::Of(TP_F32, {147, 242, 353})));

  Random random(7);
  for (const Variant& variant : Variants()) {
    if (!variant.nibbles() || !variant.transposable()) continue;
    for (const Shape& shape : {Shape{2, 19, 64}, {2, 1, 33}, {2, 129, 35}, {2, 63, 1}}) {
      Layer layer(variant, variant.ValidK(shape.k), shape.n, XNN_FLAG_TRANSPOSE_WEIGHTS);
      layer.Randomize(random, true);
      const Batch batch = layer.RandomBatch(shape.m, random, true);
      ASSERT_OK(layer.RunOnce(batch));
      ASSERT_EQ(layer.Mismatch(batch, true), "");
    }
  }
}

TEST(FullyConnected, CopiesItsWeightsAndServesOneBatchSizeAfterAnother) {
  ForEachLayer([](Layer layer) {
    Layer lent = layer;
    lent.kernel = layer.kernel.CopyAs(layer.kernel.type());
    lent.bias = layer.bias.CopyAs(layer.bias.type());
    lent.scales = layer.scales.CopyAs(layer.scales.type());
    Owned<xnn_operator> op;
    ASSERT_OK(lent.Create(op.out()));
    lent.kernel = lent.bias = lent.scales = Array();  // Unmaps them.
    Random random(5);
    for (const size_t m : {9, 1, 0, 33, 2}) {
      const Batch batch = layer.RandomBatch(m, random, true);
      ASSERT_OK(layer.Run(op.get(), batch));
      ASSERT_EQ(layer.Mismatch(batch, true), "");
    }
    ASSERT_OK(layer.Run(op.get(), Batch()));  // An empty batch needs no buffers.
  });
}

TEST(FullyConnected, RunsAnEmptyBatchWithoutASetup) {
  ForEachLayer([](Layer layer) {
    Owned<xnn_operator> op;
    ASSERT_OK(layer.Create(op.out()));
    const Batch batch = layer.MakeBatch(2);
    for (int round = 0; round < 2; round++) {
      batch.output.Fill(kUntouched);
      for (int repeat = 0; repeat < 2; repeat++) {
        ASSERT_OK(layer.variant->reshape(op.get(), 0, nullptr));
        ASSERT_OK(xnn_run_operator(op.get(), Pool(2)));
      }
      EXPECT_TRUE(AllAre(batch.output, kUntouched));
      ASSERT_OK(layer.Run(op.get(), batch));
    }
  });
}

TEST(FullyConnected, F32AndF32F16TakeEachOthersOperators) {
  Random random(8);
  for (const auto& [created, called] : {std::pair{"f32", "f32_f16"}, {"f32_f16", "f32"}}) {
    Layer layer(FindVariant(created), 5, 3);
    layer.Randomize(random, true);
    Owned<xnn_operator> op;
    ASSERT_OK(layer.Create(op.out()));
    const Batch batch = layer.RandomBatch(2, random, true);
    ASSERT_OK(Layer(FindVariant(called), 5, 3).Run(op.get(), batch));
    EXPECT_EQ(layer.Mismatch(batch, true), "");
  }
}

TEST(FullyConnected, EqualBoundsGiveAConstant) {
  ForEachLayer([](Layer layer) {
    layer.min = layer.max = 5;
    Random random(6);
    const Batch batch = layer.RandomBatch(3, random, true);
    ASSERT_OK(layer.RunOnce(batch));
    EXPECT_TRUE(AllAre(batch.output, 5));
  });
}

TEST(FullyConnected, RequantizesTiesToEvenBeforeAddingTheZeroPoint) {
  for (const Variant& variant : Variants()) {
    if (variant.family != Family::kStaticInput) continue;
    Layer layer(variant, 1, 6);
    layer.bias = Array::Of(TP_I32, {-5, -3, -1, 1, 3, 5});
    layer.output_scale = 2;
    layer.output_zero_point = 11;
    const Batch batch = layer.MakeBatch(1);
    ASSERT_OK(layer.RunOnce(batch));
    EXPECT_TRUE(batch.output.SameBits(Array::Of(variant.output, {9, 9, 11, 11, 13, 13})))
        << variant.name;
  }
}

TEST(FullyConnected, RequantizesByTheCombinedScaleWhateverItsFactors) {
  const struct {
    float input, kernel, output;
    double steps;  // For a sum of 12.
  } cases[] = {{-1, 1, 2, -6},
               {1, -0.5F, 2, -3},
               {-1, 1, -4, 3},
               {0, 1, 1, 0},
               {1, -300, 1, -999},
               {0x1p-70F, 0x1p-70F, 0x1p-139F, 6},
               {0x1p-128F, 1, 0x1p-126F, 3},
               {1, 0x1p-128F, 0x1p-126F, 3},
               {0x1p65F, 0x1p63F, 0x1p127F, 24}};
  for (const Variant& variant : Variants()) {
    if (variant.family != Family::kStaticInput) continue;
    for (const auto& c : cases) {
      Layer layer(variant, 1, 2);
      layer.bias = Array(TP_I32, 2).Fill(12);
      layer.input_scale = c.input;
      layer.scales.Fill(c.kernel);
      layer.output_scale = c.output;
      layer.output_zero_point = 20;
      layer.min = static_cast<float>(Lowest(variant.output));
      const Batch batch = layer.MakeBatch(1);
      ASSERT_OK(layer.RunOnce(batch));
      EXPECT_TRUE(AllAre(batch.output, RoundTo(variant.output, 20 + c.steps)))
          << variant.name << " " << c.steps;
    }
  }
}

TEST(FullyConnected, SaturatesAtTheExtremesOfTheBias) {
  for (const Variant& variant : Variants()) {
    if (variant.family != Family::kStaticInput) continue;
    Layer layer(variant, 4, 2);
    layer.bias = Array::Of(TP_I32, {INT32_MIN, INT32_MAX});
    layer.input_scale = 255;
    layer.input_zero_point = 1;
    layer.FillWeights(1);
    const Batch batch = layer.MakeBatch(1);
    batch.input.Fill(1);
    ASSERT_OK(layer.RunOnce(batch));
    const tp_type type = variant.output;
    EXPECT_TRUE(batch.output.SameBits(Array::Of(type, {Lowest(type), Highest(type)})))
        << variant.name;
  }
}

TEST(FullyConnected, FollowsTheLifeCycle) {
  ForEachLayer([](Layer layer) {
    const Batch batch = layer.MakeBatch(33);
    CheckLifeCycle({[&](xnn_operator_t* op) { return layer.Create(op); },
                    [&](xnn_operator_t op) { return layer.variant->reshape(op, 33, Pool(2)); },
                    [&](xnn_operator_t op) { return layer.variant->setup(op, batch); }});
  });
}

TEST(FullyConnected, RefusesTheCallsOfAVariantWithOtherBuffers) {
  ForEachLayer([](Layer layer) {
    Owned<xnn_operator> op;
    ASSERT_OK(layer.Create(op.out()));
    const Batch batch = layer.MakeBatch(1);
    for (const Variant& other : Variants()) {
      if (other.input == layer.variant->input && other.output == layer.variant->output) continue;
      ASSERT_OK(layer.Run(op.get(), batch));
      ExpectInvalid(other.setup(op.get(), batch));
      ExpectInvalid(other.reshape(op.get(), 1, nullptr));
    }
  });
}

TEST(FullyConnected, RefusesBadSizesAndBounds) {
  ForEachLayer([](Layer layer) {
    ExpectInvalid(CreateWith(layer, &Layer::k, 0), {"input_channels", "0"});
    ExpectInvalid(CreateWith(layer, &Layer::n, 0), {"output_channels", "0"});
    ExpectInvalid(CreateWith(layer, &Layer::input_stride, 63), {"input_stride", "63"});
    ExpectInvalid(CreateWith(layer, &Layer::output_stride, 20), {"output_stride", "20"});
    if (!IsInteger(layer.variant->output)) {
      ExpectInvalid(CreateWith(layer, &Layer::min, kNaN), {"output_min"});
      ExpectInvalid(CreateWith(layer, &Layer::max, kNaN), {"output_max"});
    }
    layer.max = 17;
    ExpectInvalid(CreateWith(layer, &Layer::min, 19.0F), {"output_min", "19", "17"});
  });
}

TEST(FullyConnected, RefusesNullPointers) {
  ForEachLayer([](Layer layer) {
    ExpectInvalid(CreateWith(layer, &Layer::kernel, Array()), {"kernel", "NULL"});
    if (layer.variant->format != Format::kPlain) {
      ExpectInvalid(CreateWith(layer, &Layer::scales, Array()), {"kernel_scale", "NULL"});
    }
    const auto run_without = [&](Array Batch::* buffer, size_t m) {
      Batch batch = layer.MakeBatch(m);
      batch.*buffer = Array();
      return layer.RunOnce(batch);
    };
    for (const size_t m : {1, 33}) {
      ExpectInvalid(run_without(&Batch::input, m), {"input", "NULL"});
      ExpectInvalid(run_without(&Batch::output, m), {"output", "NULL"});
      if (layer.variant->family == Family::kDynamicInput) {
        ExpectInvalid(run_without(&Batch::parameters, m), {"quantization_params", "NULL"});
      }
    }
  });
}

TEST(FullyConnected, RefusesBadScalesWithTheirIndex) {
  ForEachLayer([](Layer layer) {
    if (layer.variant->family == Family::kStaticInput) {
      ExpectInvalid(CreateWith(layer, &Layer::output_scale, 0.0F), {"output_scale is 0"});
      for (const float scale : {-kInfinity, kInfinity, kNaN}) {
        ExpectInvalid(CreateWith(layer, &Layer::input_scale, scale), {"input_scale"});
        ExpectInvalid(CreateWith(layer, &Layer::output_scale, scale), {"output_scale"});
      }
      layer.scales.Fill(1);
      layer.output_scale = 1;
      ASSERT_OK(CreateWith(layer, &Layer::input_scale, 255.9F));
      ExpectRefusal(CreateWith(layer, &Layer::input_scale, 256.0F),
                    xnn_status_unsupported_parameter, {"256"});
    }
    if (layer.variant->scale == TP_NONE) return;
    const bool single = layer.scales.size() == 1;
    for (const float scale : {-kInfinity, kInfinity, kNaN}) {
      layer.scales.Set(single ? 0 : 19, scale);
      ExpectInvalid(layer.RunOnce(Batch()), {"kernel_scale", single ? "" : "19"});
    }
  });
}

TEST(FullyConnected, RefusesBadNibbleFormats) {
  ForEachLayer([](Layer layer) {
    if (!layer.variant->nibbles()) return;
    if (layer.variant->transposable()) {
      ExpectInvalid(CreateWith(layer, &Layer::kernel_zero_point, 16), {"kernel_zero_point", "16"});
      ExpectInvalid(CreateWith(layer, &Layer::kernel_zero_point, 7), {"kernel_zero_point", "7"});
    } else {
      ExpectRefusal(CreateWith(layer, &Layer::flags, XNN_FLAG_TRANSPOSE_WEIGHTS),
                    xnn_status_unsupported_parameter, {"TRANSPOSE"});
    }
    if (!layer.variant->blocks()) return;
    for (const size_t block_size : {0, 16, 48, 96}) {
      ExpectInvalid(CreateWith(layer, &Layer::block_size, block_size),
                    {"block_size", Text("%zu", block_size).c_str()});
    }
  });
}

TEST(FullyConnected, ReportsItsPlanOnceReshaped) {
  ForEachLayer([](Layer layer) {
    Owned<xnn_operator> op;
    ASSERT_OK(layer.Create(op.out()));
    tp_plan_info plan = {};
    ExpectRefusal(tp_operator_plan(op.get(), &plan), xnn_status_invalid_state);
    EXPECT_TRUE(tp_operator_kernel(op.get()) == nullptr);
    ASSERT_OK(layer.variant->reshape(op.get(), 1, Pool(3)));
    ASSERT_OK(tp_operator_plan(op.get(), &plan));
    EXPECT_STREQ(plan.kernel, tp_operator_kernel(op.get()));
    EXPECT_TRUE(plan.block_m > 0 && plan.block_n > 0 && plan.block_k > 0);
    EXPECT_GT(plan.predicted_seconds, 0);
    EXPECT_EQ(plan.threads, 1U) << "so little work cannot repay waking a pool";
    ExpectInvalid(tp_operator_plan(op.get(), nullptr), {"NULL"});
  });
}

}  // namespace
}  // namespace tilepack_test
