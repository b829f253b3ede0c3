#include "test/support/attention.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>
#include <vector>

#include "test/support/checks.h"

extern "C" {
#include "src/base/scratch.h"
#include "src/registry/registry.h"
}

namespace tilepack_test {
namespace {

using Values = std::vector<double>;

tp_attention_problem Shape(size_t heads, size_t kv_heads, size_t queries, size_t keys, size_t size,
                           tp_type cache_type = TP_F32) {
  tp_attention_problem p = {};
  p.batch_size = 1;
  p.heads = heads;
  p.kv_heads = kv_heads;
  p.queries = queries;
  p.keys = keys;
  p.head_size = p.value_size = size;
  p.q.type = p.output.type = TP_F32;
  p.k.type = p.v.type = cache_type;
  return p;
}

Values Attend(const Attention& attention, pthreadpool_t pool = nullptr) {
  EXPECT_TRUE(Succeeded(tp_attention(&attention.problem, pool)));
  return attention.Results();
}

void ExpectRight(const Attention& attention, pthreadpool_t pool = nullptr) {
  ASSERT_OK(tp_attention(&attention.problem, pool));
  EXPECT_EQ(attention.FindError(), "");
}

// Small problems ignore the fast flags, so a test of the fast form has to see that it was taken.
void ExpectFastIfAsked(Attention& attention) {
  const uint32_t flags = attention.problem.flags, fast = TP_FLAG_FAST_F16 | TP_FLAG_FAST_F32;
  if ((flags & fast) == 0) return;
  const Values results = Attend(attention);
  attention.problem.flags &= ~fast;
  EXPECT_EQ(Attend(attention) != results, tp_kernels.families[tp_family_i16] != nullptr);
  attention.problem.flags = flags;
}

TEST(Attention, MatchesTheReference) {
  for (size_t seed = 0; seed < Trials(160) && !HasFailure(); seed++) {
    SCOPED_TRACE(seed);
    Random random(seed);
    ExpectRight(Attention::Any(random, 70, 560), Pool(seed % 3));
  }
}

// Long enough for the fast flags, for several tasks, and for blocks that start out hidden.
TEST(Attention, LongPromptsMatchTheReference) {
  Random random(1);
  for (const uint32_t flags : {0, TP_FLAG_FAST_F16}) {
    tp_attention_problem p =
        flags != 0 ? Shape(1, 1, 301, 321, 57, TP_F16) : Shape(1, 1, 261, 401, 33, TP_F16);
    p.flags = flags | TP_ATTENTION_CAUSAL;
    p.window = flags != 0 ? 171 : Light() ? 100 : 0;
    Attention causal(p, random);
    ExpectRight(causal, Pool(2));
    ExpectFastIfAsked(causal);

    tp_attention_problem wide = Shape(4, 1, flags != 0 ? 17 : 9, 160, 288, TP_I8_BLOCKS);
    wide.flags = flags;
    wide.mask.type = TP_U8;
    Attention masked(wide, random);
    masked.problem.mask.head_stride = masked.problem.mask.position_stride = 0;
    for (size_t key = 0; key < 150; key++) SetElement(masked.problem.mask, {}, key, key == 40);
    ExpectRight(masked);
    ExpectFastIfAsked(masked);
  }
}

TEST(Attention, TheFastFormIsUsedAndAccurate) {
  Random random(11);
  Attention attention(Shape(1, 1, 128, 300, 64), random);
  const Values exact = Attend(attention);
  attention.problem.flags = TP_FLAG_FAST_F32;
  const Values fast = Attend(attention);
  double differences = 0, squares = 0;
  for (size_t i = 0; i < exact.size(); i++) {
    differences += std::pow(fast[i] - exact[i], 2);
    squares += std::pow(exact[i], 2);
  }
  EXPECT_LT(std::sqrt(differences / squares), 2e-4);
  EXPECT_EQ(differences != 0, tp_kernels.families[tp_family_i16] != nullptr);
}

TEST(Attention, AShortSequenceStaysExactBesideAFastOne) {
  Random random(12);
  tp_attention_problem p = Shape(1, 1, 128, 200, 64);
  p.batch_size = 2;
  Attention attention(p, random);
  attention.SetLengths({20, 200});
  const Values exact = Attend(attention);
  attention.problem.flags = TP_FLAG_FAST_F32;
  const Values mixed = Attend(attention, Pool(2));
  EXPECT_TRUE(std::equal(exact.begin(), exact.begin() + 128 * 64, mixed.begin()));
  ExpectFastIfAsked(attention);
}

// Every height of a tile of dot products, on sizes that end in whole vectors after their steps.
TEST(Attention, FewRowsMatchTheReference) {
  Random random(13);
  for (const tp_type type : {TP_F32, TP_F16, TP_BF16, TP_I8_BLOCKS}) {
    for (const size_t rows : {1, 2, 5, 7}) {
      const size_t size = type == TP_I8_BLOCKS ? 64 : 80;
      ExpectRight(Attention(Shape(2 * rows, 2, 1, 21 + rows, size, type), random));
    }
  }
}

// ---- Small inputs with known results ----

// With few rows attention takes dot products, and with many it multiplies matrices. The parameter
// is how many heads share each KV head, which selects the way.
class AttentionCase : public testing::TestWithParam<size_t> {
 protected:
  // All visible keys weigh the same, and key i has values[i] in every channel.
  Attention Uniform(size_t queries, const Values& values, tp_type mask_type = TP_NONE) {
    tp_attention_problem p = Shape(GetParam(), 1, queries, values.size(), 8);
    p.mask.type = mask_type;
    Attention attention(p, random_);
    for (size_t key = 0; key < values.size(); key++) {
      attention.SetKey({0, 0, key}, 0);
      attention.SetValue({0, 0, key}, values[key]);
    }
    attention.problem.mask.head_stride = attention.problem.mask.position_stride = 0;
    return attention;
  }

  static void ExpectByQuery(const Attention& attention, const Values& expected) {
    const Values results = Attend(attention);
    for (size_t i = 0; i < results.size(); i++) {
      const double wanted = expected[i / attention.problem.value_size % expected.size()];
      ASSERT_TRUE(Close(results[i], wanted, 3e-7 * wanted)) << results[i] << " at " << i;
    }
  }

  Random random_{2};
};

INSTANTIATE_TEST_SUITE_P(Heads, AttentionCase, testing::Values(1, 65));

TEST_P(AttentionCase, NothingVisibleGivesZeros) {
  for (const tp_type type : {TP_F32, TP_F16, TP_BF16, TP_U8}) {
    const Attention attention = Uniform(2, {1, 2, 3, 4}, type);
    for (size_t key = 0; key < 4; key++) SetElement(attention.problem.mask, {}, key, -kInfinity);
    ExpectByQuery(attention, {0});
  }
  ExpectByQuery(Uniform(2, {}), {0});
}

TEST_P(AttentionCase, CausalAlignsTheLastQueryWithTheLastKey) {
  Attention cached = Uniform(2, {1, 2, 3, 4}), early = Uniform(4, {1, 2});
  cached.problem.flags = early.problem.flags = TP_ATTENTION_CAUSAL;
  ExpectByQuery(cached, {2, 2.5});
  ExpectByQuery(early, {0, 0, 1, 1.5});
}

TEST_P(AttentionCase, WholeBlocksMayBeMasked) {
  Values values(2048, kNaN);
  values[2046] = 3;
  values[2047] = 5;
  const Attention attention = Uniform(2, values, TP_F16);
  for (size_t key = 0; key < 2046; key++) SetElement(attention.problem.mask, {}, key, -kInfinity);
  ExpectByQuery(attention, {4});
}

TEST_P(AttentionCase, UnusedSlotsOfACacheAreNotRead) {
  Attention attention = Uniform(2, {1, 2, 3});
  attention.problem.keys = 64;  // The others would lie in the guard page.
  attention.SetLengths({3});
  ExpectByQuery(attention, {2});
}

TEST_P(AttentionCase, WindowCountsTheQuerysOwnPosition) {
  Attention attention = Uniform(4, {1, 2, 4, 8});
  attention.problem.window = 2;
  ExpectByQuery(attention, {1.5, 7.0 / 3, 14.0 / 3, 6});
  attention.problem.flags = TP_ATTENTION_CAUSAL;
  ExpectByQuery(attention, {1, 1.5, 3, 6});
  attention.problem.window = SIZE_MAX;
  ExpectByQuery(attention, {1, 1.5, 7.0 / 3, 3.75});
}

TEST_P(AttentionCase, ASinkIsAKeyWithoutAValue) {
  Attention attention = Uniform(2, {3, 6});
  for (const auto& [sink, result] :
       {std::pair{0.0F, 3.0}, {-kInfinity, 4.5}, {kInfinity, 0.0}, {kNaN, kNaN}}) {
    attention.SetSinks(std::vector<float>(GetParam(), sink));
    ExpectByQuery(attention, {result});
  }
}

// The least float is how `transformers` masks, and it is a number like any other.
TEST_P(AttentionCase, AFiniteMaskHidesNothing) {
  const Attention attention = Uniform(2, {1, 5}, TP_F32);
  SetElement(attention.problem.mask, {}, 0, Lowest(TP_F32));
  ExpectByQuery(attention, {5});
  SetElement(attention.problem.mask, {}, 1, Lowest(TP_F32));
  ExpectByQuery(attention, {3});
}

TEST_P(AttentionCase, OnlyAVisibleNaNSpreads) {
  Attention attention = Uniform(3, {1, 3, kNaN});
  attention.problem.flags = TP_ATTENTION_CAUSAL;
  ExpectByQuery(attention, {1, 2, kNaN});
  attention.SetValue({0, 0, 2}, 5);
  attention.SetKey({0, 0, 1}, kNaN);
  ExpectByQuery(attention, {1, kNaN, kNaN});
}

TEST_P(AttentionCase, HiddenKeysChangeNoBit) {
  tp_attention_problem p = Shape(GetParam(), 1, 3, 300, 32, TP_F16);
  p.mask.type = TP_U8;
  Attention attention(p, random_);
  attention.problem.mask.head_stride = attention.problem.mask.position_stride = 0;
  for (const size_t key : {5, 270}) SetElement(attention.problem.mask, {}, key, 0);
  const Values clean = Attend(attention);
  for (const double poison : {kNaN, kInfinity}) {
    for (const size_t key : {5, 270}) {
      attention.SetKey({0, 0, key}, poison);
      attention.SetValue({0, 0, key}, poison);
    }
    EXPECT_EQ(Attend(attention), clean);
  }
}

TEST_P(AttentionCase, LongSumsNeitherOverflowNorDrift) {
  for (const auto& [keys, value] : {std::pair{65536, 100.0}, {131072, RoundTo(TP_F16, 0.1)}}) {
    Attention attention(Shape(GetParam(), 1, 2, 1, 8, TP_F16), random_);
    attention.SetValue({}, value);
    attention.problem.keys = Light() ? keys / 32 : keys;
    attention.problem.k.position_stride = attention.problem.v.position_stride = 0;
    for (const double result : Attend(attention)) ASSERT_NEAR(result, value, 1e-5 * value);
  }
}

TEST_P(AttentionCase, MemoryDoesNotGrowWithTheKeys) {
  if (Light()) GTEST_SKIP() << "it takes many keys";
  Attention attention(Shape(GetParam(), 1, 2, 1, 16, TP_F16), random_);
  attention.problem.k.position_stride = attention.problem.v.position_stride = 0;
  const auto scratch_for = [&](size_t keys) {
    tp_scratch_trim();
    attention.problem.keys = keys;
    Attend(attention, Pool(2));
    tp_scratch scratch;  // The block that the call has left.
    EXPECT_TRUE(Succeeded(tp_scratch_acquire(&scratch, 1)));
    tp_scratch_release(&scratch);
    return scratch.bytes;
  };
  const size_t bytes = scratch_for(16384);
  EXPECT_EQ(scratch_for(131072), bytes);
  EXPECT_GT(bytes, 4096U);
  EXPECT_LE(bytes, 2U << 20);
}

TEST(Attention, HeadsShareKeysInRuns) {
  Random random(3);
  Attention attention(Shape(6, 2, 1, 1, 1), random);
  attention.SetValue({0, 0, 0}, 10);
  attention.SetValue({0, 1, 0}, 20);
  EXPECT_EQ(Attend(attention), (Values{10, 10, 10, 20, 20, 20}));
  attention.problem.heads = 3;
  ExpectInvalid(tp_attention(&attention.problem, nullptr), {"heads 3", "kv_heads 2"});
}

// Its values share scales with their neighbours.
TEST(Attention, TheFastFormIsNotSpoiledByHiddenValues) {
  Random random(4);
  tp_attention_problem p = Shape(4, 1, 130, 130, 64);
  p.flags = TP_ATTENTION_CAUSAL | TP_FLAG_FAST_F32;
  Attention attention(p, random);
  ExpectFastIfAsked(attention);
  attention.SetKey({0, 0, 121}, kNaN);
  for (const float poison : {kNaN, 1e6F}) {
    attention.SetValue({0, 0, 100}, poison);
    ExpectRight(attention);
  }
}

// ---- The same bits ----

TEST(Attention, BitsDependOnNeitherThreadsNorOtherSequences) {
  Random random(5);
  for (const auto& [queries, keys, flags] :
       {std::tuple{1, 17000, 0}, {2, 1500, 0}, {150, 300, 0}, {150, 300, TP_FLAG_FAST_F16}}) {
    if (Light() && queries != 2 && flags == 0) continue;
    tp_attention_problem p = Shape(3, 1, queries, keys, flags != 0 ? 40 : 16, TP_F16);
    p.batch_size = 2;
    p.flags = TP_ATTENTION_CAUSAL | flags;
    Attention attention(p, random);
    attention.SetLengths({p.keys - 39, p.keys});
    Values together = Attend(attention);
    for (const size_t threads : {2, 3}) EXPECT_EQ(Attend(attention, Pool(threads)), together);

    attention.problem.batch_size = 1;
    attention.problem.keys -= 39;
    together.resize(together.size() / 2);
    EXPECT_EQ(Attend(attention, Pool(2)), together);
    ExpectFastIfAsked(attention);
  }
}

// Neighbouring heads are worked on together, as many as leave work for all threads.
TEST(Attention, BitsDoNotDependOnTheLayoutOfTheCache) {
  Random random(10);
  tp_attention_problem p = Shape(12, 6, 1, 1100, 32, TP_F16);
  p.mask.type = TP_U8;
  Attention attention(p, random);
  // The heads differ in what they see.
  for (size_t head = 0; head < p.heads; head++) {
    for (size_t key = 0; key < 90 * head; key++) {
      SetElement(attention.problem.mask, {0, head, 0}, key, 0);
    }
  }
  attention.SetValue({0, 1, 170}, kNaN);  // Neither of its heads sees it.
  const Values by_head = Attend(attention);
  const Array cache(TP_F16, 2 * p.keys * 6 * 32);
  uint16_t* next = cache.as<uint16_t>();
  for (tp_tensor* tensor : {&attention.problem.k, &attention.problem.v}) {
    const auto* rows = static_cast<const uint16_t*>(tensor->data);
    *tensor = tp_by_position(TP_F16, next, p.keys, 6 * 32, 32);
    for (size_t i = 0; i < p.keys * 6; i++) {
      next = std::copy_n(rows + (i % 6 * p.keys + i / 6) * 32, 32, next);
    }
  }
  for (const size_t threads : {0, 2}) EXPECT_EQ(Attend(attention, Pool(threads)), by_head);
}

TEST(Attention, AFewQueriesOnOneKvHeadUseEveryThread) {
  size_t most = 0;
  const tp_threads threads = {
      7,
      [](void* context, size_t count, void (*work)(void*, size_t), void* argument) {
        *static_cast<size_t*>(context) = std::max(*static_cast<size_t*>(context), count);
        for (size_t i = count; i-- != 0;) work(argument, i);
      },
      &most};
  Random random(6);
  for (const size_t count : {1, 4}) {
    const Attention attention(Shape(count, 1, count, 4000, 32, TP_F16), random);
    most = 0;
    EXPECT_EQ(Attend(attention, tp_lend_threads(&threads)), Attend(attention));
    EXPECT_EQ(most, 7U);
  }
}

// ---- Arguments ----

TEST(Attention, RunsInPlaceOnAFusedProjection) {
  Random random(7);
  for (const size_t positions : {2, 40}) {
    constexpr size_t kHeads = 3, kSize = 8, kWidth = kHeads * kSize;
    const Array fused = Array(TP_F32, 2 * positions * 3 * kWidth).FillGaussian(random);
    const auto third = [&](size_t index) {
      return tp_by_position(TP_F32, fused.as<float>() + index * kWidth, positions, 3 * kWidth,
                            kSize);
    };
    tp_attention_problem p = Shape(kHeads, kHeads, positions, positions, kSize);
    p.batch_size = 2;
    Attention attention(p, random);
    attention.problem.q = third(0);
    attention.problem.k = third(1);
    attention.problem.v = third(2);
    ExpectRight(attention);
    const Values apart = attention.Results();
    attention.problem.output = third(0);
    EXPECT_EQ(Attend(attention, Pool(2)), apart);

    attention.problem.output = third(1);
    ExpectInvalid(tp_attention_check(&attention.problem), {"output overlaps k"});
    attention.problem.output = third(2);
    ExpectInvalid(tp_attention_check(&attention.problem), {"output overlaps v"});
  }
}

TEST(Attention, ZeroedFieldsAreDefaults) {
  Random random(8);
  Attention attention(Shape(2, 2, 3, 5, 16), random);
  attention.problem.scale = 0.25F;
  const Values spelled_out = Attend(attention);
  attention.problem.scale = 0;
  attention.problem.kv_heads = attention.problem.value_size = 0;
  ASSERT_OK(tp_attention(&attention.problem, nullptr));
  attention.problem.value_size = 16;
  EXPECT_EQ(attention.Results(), spelled_out);
}

TEST(Attention, EmptyProblemsNeedNoData) {
  for (size_t tp_attention_problem::* size :
       {&tp_attention_problem::batch_size, &tp_attention_problem::heads,
        &tp_attention_problem::queries}) {
    tp_attention_problem p = Shape(2, 0, 3, 0, 16);
    p.*size = 0;
    ASSERT_OK(tp_attention(&p, nullptr));
  }
}

TEST(Attention, RefusesBadArgumentsByName) {
  Random random(9);
  const Attention attention(Shape(4, 2, 3, 5, 32), random);
  const Values before = attention.Results();
  using Problem = tp_attention_problem;
  const auto status_with = [&](void (*change)(Problem&)) {
    Problem p = attention.problem;
    change(p);
    const xnn_status checked = tp_attention_check(&p);
    EXPECT_EQ(tp_attention(&p, nullptr), checked);
    return checked;
  };
  const std::pair<void (*)(Problem&), const char*> invalid[] = {
      {[](Problem& p) { p.head_size = 0; }, "head_size is 0"},
      {[](Problem& p) { p.scale = kNaN; }, "scale"},
      {[](Problem& p) { p.softcap = -1; }, "softcap"},
      {[](Problem& p) { p.q.data = nullptr; }, "q is NULL"},
      {[](Problem& p) { p.v.type = TP_NONE; }, "v has type none"},
      {[](Problem& p) { p.q.type = TP_I8_BLOCKS; }, "q has type i8 blocks"},
      {[](Problem& p) { p.mask.type = TP_U8; }, "mask is NULL"},
      {[](Problem& p) { p.k = {TP_I8_BLOCKS, p.k.data, 0, 0, 34}; }, "k is in blocks of 32"},
      {[](Problem& p) { p.k.position_stride = SIZE_MAX; }, "k is too large"},
      {[](Problem& p) { p.queries = SIZE_MAX; }, "output is too large"},
      {[](Problem& p) { p.output.head_stride = 0; }, "output overlaps itself"},
      {[](Problem& p) { p.output.position_stride = 31; }, "output overlaps itself"},
      {[](Problem& p) { p.q = {TP_F16, p.output.data, 0, 96, 32}; }, "output overlaps q"},
      {[](Problem& p) { p.mask = p.output; }, "output overlaps mask"},
      {[](Problem& p) { p.sinks = static_cast<const float*>(p.output.data); }, "overlaps sinks"},
      {[](Problem& p) {
         static const size_t length = 6;
         p.key_lengths = &length;
       },
       "key_lengths[0] is 6"},
  };
  for (const auto& [change, words] : invalid) ExpectInvalid(status_with(change), {words});
  ExpectRefusal(status_with([](Problem& p) { p.k.type = TP_F64; }),
                xnn_status_unsupported_parameter, {"k has type f64"});
  ExpectRefusal(status_with([](Problem& p) { p.value_size = 1 << 20; }),
                xnn_status_unsupported_parameter, {"value_size"});
  ExpectInvalid(tp_attention(nullptr, nullptr), {"problem is NULL"});
  EXPECT_EQ(attention.Results(), before);
}

}  // namespace
}  // namespace tilepack_test
