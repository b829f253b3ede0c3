// tp_gemm: random lists of steps against the reference, single steps at their edges, and refusals.
#include <gtest/gtest.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <vector>

#include "test/support/checks.h"
#include "test/support/steps.h"

namespace tilepack_test {
namespace {

constexpr tp_type kSumTypes[] = {TP_F32, TP_F32, TP_F64, TP_I32, TP_I32};

xnn_status Gemm(size_t m, size_t n, const std::vector<tp_step>& steps,
                pthreadpool_t pool = nullptr) {
  return tp_gemm(m, n, steps.data(), steps.size(), XNN_FLAG_DONT_SPIN_WORKERS, pool);
}

tp_matrix Rows(const Array& array, size_t stride) {
  return tp_row_major(array.type(), array.data(), stride);
}

// Applies one step to a row of sums, by way of an empty product.
Array Apply(const tp_step& step, const Array& sums, tp_type stored = TP_NONE) {
  Array output(stored == TP_NONE ? sums.type() : stored, sums.size());
  const tp_matrix s = Rows(sums, sums.size());
  EXPECT_TRUE(Succeeded(
      Gemm(1, sums.size(),
           {tp_start(s), tp_product(s, s, 0), step, tp_store(Rows(output, sums.size()))})));
  return output;
}

TEST(Gemm, RandomListsMatchTheReference) {
  Random random(1);
  for (size_t trial = 0; trial < Trials(1500); trial++) {
    const size_t m = random.OneIn(4) ? 1 : random.Size(1, 20);
    const size_t n = random.Size(1, random.Pick<size_t>({1, 20, 80}));
    const size_t k = random.OneIn(3) ? random.Size(3, 70) : random.Pick<size_t>({0, 1, 2, 13});
    const StepList list(random, kSumTypes[trial % 5], m, n, k, random.OneIn(2));
    ASSERT_EQ(list.Check(false, Pool(trial % 3)), "");
    ASSERT_EQ(list.Check(true, Pool(trial % 3)), "");
  }
}

TEST(Gemm, RandomListsMatchTheReferenceAcrossCacheBlocks) {
  constexpr size_t kShapes[][3] = {{700, 19, 30}, {9, 2300, 13}, {11, 21, 4300},
                                   {1, 70, 2100}, {130, 1, 600}, {90, 150, 560}};
  Random random(2);
  for (size_t trial = 0; trial < (Light() ? 5 : 60); trial++) {
    const auto& [m, n, k] = kShapes[trial % 6];
    const tp_type sums = kSumTypes[trial % 5];
    const StepList list(random, sums, m, n, k, sums != TP_I32);
    ASSERT_EQ(list.Check(false, Pool(random.Size(0, 3))), "");
    ASSERT_EQ(list.Check(true, Pool(random.Size(0, 3))), "");
  }
}

// Steps take many strips of these at once.
TEST(Gemm, RandomListsOfAFewLongRowsMatchTheReference) {
  Random random(8);
  for (size_t trial = 0; trial < Trials(100); trial++) {
    const StepList list(random, kSumTypes[trial % 5], random.Size(1, 4), random.Size(250, 1100),
                        random.Size(0, 40), random.OneIn(2));
    ASSERT_EQ(list.Check(false, Pool(trial % 3)), "");
    ASSERT_EQ(list.Check(true, Pool(trial % 3)), "");
  }
}

// Partial sums must not be parked in an output that a later step still has to read.
TEST(Gemm, ReadsTheOldOutputAfterALongProduct) {
  constexpr size_t kM = 13, kN = 70, kK = 5000;
  for (const tp_type type : {TP_F32, TP_F64, TP_I32}) {
    const Array ones = Array(type, kK).Fill(1);
    const Array output = Array(type, kM * kN).Fill(3);
    const tp_matrix c = Rows(output, kN);
    const tp_step product =
        tp_product(tp_per_column(type, ones.data()), tp_per_row(type, ones.data()), kK);
    ASSERT_OK(Gemm(kM, kN, {tp_start(c), product, tp_apply(TP_MULTIPLY, c), tp_store(c)}, Pool(2)));
    EXPECT_TRUE(AllAre(output, (3 + kK) * 3)) << NameOf(type);
  }
}

TEST(Gemm, Int8SumsWrapLikeAllOthers) {
  constexpr size_t kK = 140000;
  const Array values = Array(TP_I8, kK).Fill(127);
  const Array output(TP_I32, 1);
  ASSERT_OK(
      Gemm(1, 1, {tp_product(Rows(values, kK), Rows(values, 1), kK), tp_store(Rows(output, 1))}));
  EXPECT_EQ(output[0], 2258060000 - 0x1p32);
}

TEST(Gemm, EmptyOutputsNeedNoData) {
  const tp_matrix none = tp_row_major(TP_F32, nullptr, 4);
  const Array some(TP_F32, 16);
  ASSERT_OK(Gemm(0, 4, {tp_product(none, Rows(some, 4), 4), tp_store(none)}));
  ASSERT_OK(Gemm(4, 0, {tp_product(Rows(some, 4), none, 4), tp_store(none)}));
  ASSERT_OK(Gemm(4, 4, {tp_product(none, none, 0), tp_store(Rows(some.Fill(1), 4))}));
  EXPECT_TRUE(AllAre(some, 0));
}

TEST(Gemm, SizesThatWrapAreRefusedEvenWhereNothingWouldBeRead) {
  const Array input(TP_F16, 16);
  const Array output(TP_F16, 16);
  const auto run = [&](size_t m, size_t n, size_t k, size_t stride) {
    return Gemm(m, n,
                {tp_product(Rows(input, stride), Rows(input, 4), k), tp_store(Rows(output, 4))});
  };
  ExpectInvalid(run(SIZE_MAX, 0, 0, 4));
  ExpectInvalid(run(0, SIZE_MAX, 0, 4));
  ExpectInvalid(run(0, 0, SIZE_MAX, 4));
  ExpectInvalid(run(1, 4, 4, SIZE_MAX));
}

TEST(Gemm, OneSizeMayFarExceedTheScratchSpace) {
  const size_t length = Light() ? 70000 : 1200000;
  for (const tp_type type : {TP_F16, TP_F64}) {
    const Array ones = Array(type, 2 * length).Fill(1);
    const size_t shapes[][3] = {{length, 1, 2}, {2, length, 1}, {2, 1, length}};
    for (const auto& [m, n, k] : shapes) {
      const Array output(type == TP_F16 ? TP_F32 : type, m * n);
      const tp_step product = tp_product(tp_column_major(type, ones.data(), m), Rows(ones, n), k);
      ASSERT_OK(Gemm(
          m, n, {product, product, tp_store(tp_column_major(output.type(), output.data(), m))}));
      EXPECT_TRUE(AllAre(output, 2.0 * static_cast<double>(k))) << Text("%zu x %zu x %zu", m, n, k);
    }
  }
}

TEST(Gemm, ActivationsStayWithinTheirStatedError) {
  Random random(3);
  for (const tp_type type : {TP_F32, TP_F64}) {
    const Array x = Array(type, Trials(type == TP_F32 ? 40000 : 4000)).FillUniform(random, -12, 12);
    for (size_t i = 0; i < x.size(); i += 4) x.Set(i, x[i] * std::exp2(random.Uniform(-40, 40)));
    size_t index = 0;
    for (const double edge : {0.0, 1e-30, 87.0, 89.0, 104.0, 750.0, 1e19, Highest(type)}) {
      x.Set(index++, edge);
      x.Set(index++, -edge);
    }
    for (const double special : {kInfinity, -kInfinity, kNaN}) x.Set(index++, special);

    for (const tp_step_kind kind : {TP_GELU, TP_GELU_TANH, TP_SILU, TP_SIGMOID, TP_TANH}) {
      const Array y = Apply(tp_activation(kind), x);
      for (size_t i = 0; i < x.size(); i++) {
        const double exact = Activation(kind, x[i]);
        ASSERT_TRUE(Close(y[i], exact, ActivationError(type) * std::max(1.0, std::fabs(exact))))
            << Text("%s step %d of %.17g is %.17g, not %.17g", NameOf(type), kind, x[i], y[i],
                    exact);
      }
    }
  }
}

TEST(Gemm, NanPassesThroughEveryStep) {
  for (const tp_type type : {TP_F32, TP_F64}) {
    const Array nans = Array(type, 19).Fill(kNaN);
    const Array negative = Array(type, 19).Fill(-1);
    for (const tp_step_kind kind :
         {TP_ADD, TP_SUBTRACT, TP_SUBTRACT_FROM, TP_MULTIPLY, TP_MIN, TP_MAX, TP_LEAKY_RELU}) {
      SCOPED_TRACE(Text("%s step %d", NameOf(type), kind));
      EXPECT_TRUE(AllAre(Apply(tp_apply(kind, tp_constant(1)), nans), kNaN));
      EXPECT_TRUE(AllAre(Apply(tp_apply(kind, Rows(negative, 19)), nans), kNaN));
      EXPECT_TRUE(AllAre(Apply(tp_apply(kind, tp_constant(kNaN)), negative), kNaN));
      EXPECT_TRUE(AllAre(Apply(tp_apply(kind, Rows(nans, 19)), negative), kNaN));
    }
  }
}

TEST(Gemm, StoresRoundToNearestEven) {
  Random random(4);
  const Array sums(TP_F32, Trials(20000));
  for (size_t i = 0; i < sums.size(); i++) {
    // Every other value is cut short to make ties. f32 denormals would be flushed.
    auto bits = static_cast<uint32_t>(random.Bits()) & (i % 2 == 0 ? ~0U : ~0xFFFU);
    if ((bits & 0x7F800000) == 0) bits = 0;
    sums.as<uint32_t>()[i] = bits;
  }
  size_t index = 0;
  for (const double edge : {65519.99, 65520.0, 0x1p-25, 0x1.01p-25, double{FLT_MAX}}) {
    sums.Set(index++, edge);
  }
  for (const uint32_t nan : {0x7F800001U, 0x7FFFFFFFU, 0xFFFFFFFFU})
    sums.as<uint32_t>()[index++] = nan;
  for (const tp_type type : {TP_F16, TP_BF16}) {
    const Array stored = Apply(tp_apply(TP_MULTIPLY, tp_constant(1)), sums, type);
    for (size_t i = 0; i < sums.size(); i++) {
      ASSERT_TRUE(Close(stored[i], RoundTo(type, sums[i]), 0))
          << Text("%a as %s is %a", sums[i], NameOf(type), stored[i]);
    }
  }
}

TEST(Gemm, RequantizationRoundsOnceAndSaturates) {
  const Array ties = Array::Of(TP_I32, {-5, -3, -1, 1, 3, 5});
  const auto halve = [&](tp_rounding rounding) {
    return Apply(tp_requantize(tp_constant(0.5), rounding), ties);
  };
  EXPECT_TRUE(halve(TP_TIES_TO_EVEN).SameBits(Array::Of(TP_I32, {-2, -2, 0, 0, 2, 2})));
  EXPECT_TRUE(halve(TP_TIES_AWAY).SameBits(Array::Of(TP_I32, {-3, -2, -1, 1, 2, 3})));
  EXPECT_TRUE(halve(TP_TIES_UP).SameBits(Array::Of(TP_I32, {-2, -1, 0, 1, 2, 3})));

  Random random(5);
  const Array sums = Array(TP_I32, 1000).FillIntegers(random, INT32_MIN, INT32_MAX);
  const Array scales(TP_F32, sums.size());
  for (size_t i = 0; i < sums.size(); i++) {
    scales.Set(i, random.Uniform(-1, 1) * std::exp2(random.Uniform(-40, i % 8 == 0 ? 120 : 4)));
  }
  // A hair from a tie, where a product rounded to float64 lands on the tie itself.
  size_t index = 0;
  for (const double sum : {0x7F800001, 0x7F7FFFFF, -0x7F800001, -0x7F7FFFFF, INT32_MIN}) {
    sums.Set(index, sum);
    scales.Set(index++, 0x1.FFFFFEp-1);
  }
  for (const tp_rounding rounding : {TP_TIES_TO_EVEN, TP_TIES_AWAY, TP_TIES_UP}) {
    const Array output = Apply(tp_requantize(Rows(scales, 0), rounding), sums);
    for (size_t i = 0; i < sums.size(); i++) {
      ASSERT_EQ(output[i], Requantize(sums.as<int32_t>()[i], scales.as<float>()[i], rounding))
          << Text("%.0f * %a, rounding %d", sums[i], scales[i], rounding);
    }
  }
}

TEST(Gemm, ThreadsShareOneSetOfPackedWeightsWithoutAllocating) {
  constexpr size_t kM = 9, kN = 130, kK = 200;
  Random random(6);
  const Array a = Array(TP_F16, kM * kK).FillUniform(random, -1, 1);
  const Array b = Array(TP_F16, kK * kN).FillUniform(random, -1, 1);
  Owned<tp_weights> weights;
  ASSERT_OK(tp_pack_weights(kK, kN, Rows(b, kN), TP_F16, 0, weights.out()));
  const tp_step products[] = {tp_packed_product(Rows(a, kK), weights.get()),
                              tp_product(Rows(a, kK), Rows(b, kN), kK)};
  const size_t allocations = CountAllocations().calls;
  for (const tp_step& product : products) {
    const auto compute = [&](pthreadpool_t pool) {
      Array output(TP_F32, kM * kN);
      EXPECT_TRUE(Succeeded(
          Gemm(kM, kN, {product, tp_activation(TP_GELU), tp_store(Rows(output, kN))}, pool)));
      return output;
    };
    const Array expected = compute(nullptr);
    RunConcurrently(6, [&](size_t thread) {
      for (size_t trial = 0; trial < Trials(8); trial++) {
        ASSERT_TRUE(compute(Pool(thread == 0 ? 2 : 0)).SameBits(expected));
      }
    });
  }
  EXPECT_EQ(CountAllocations().calls, allocations);
}

TEST(Gemm, ARowHasTheSameBitsAtAnyBatchSize) {
  const size_t m = Light() ? 18 : 70, n = 37, k = Light() ? 130 : 1100;
  Random random(7);
  for (const tp_type type : {TP_F16, TP_BF16, TP_F32, TP_F64}) {
    const Array a = Array(type, m * k).FillUniform(random, -1, 1);
    const Array b = Array(type, k * n).FillUniform(random, -1, 1);
    for (const tp_matrix& right : {Rows(b, n), tp_column_major(type, b.data(), k)}) {
      const auto last_rows = [&](size_t rows) {
        Array output(type == TP_F64 ? TP_F64 : TP_F32, rows * n);
        EXPECT_TRUE(
            Succeeded(Gemm(rows, n,
                           {tp_start(Rows(b, 0)), tp_product(Rows(a.Tail(rows * k), k), right, k),
                            tp_store(Rows(output, n))},
                           Pool(rows % 3))));
        return output;
      };
      const Array all = last_rows(m);
      for (const size_t rows : {1, 2, 5, 17}) {
        EXPECT_TRUE(last_rows(rows).SameBits(all.Tail(rows * n)))
            << Text("%s, %zu rows, B's row stride %zu", NameOf(type), rows, right.row_stride);
      }
    }
  }
}

TEST(Gemm, ChecksAndPlansWithoutTouchingAMatrix) {
  const Array unreadable(TP_F32, 0);
  const tp_matrix matrix = Rows(unreadable, 2048);
  const Array other(TP_F32, 2048 * 2048);
  const tp_step steps[] = {tp_product(Rows(other, 2048), Rows(other, 2048), 2048),
                           tp_store(matrix)};
  ASSERT_OK(tp_gemm_check(1, 1, steps, 2, 0));
  const Array output(TP_F32, 2048 * 2048);
  const tp_step large[] = {steps[0], tp_store(Rows(output, 2048))};
  tp_plan_info alone = {};
  tp_plan_info pooled = {};
  ASSERT_OK(tp_gemm_plan(2048, 2048, large, 2, 0, nullptr, &alone));
  ASSERT_OK(tp_gemm_plan(2048, 2048, large, 2, 0, Pool(2), &pooled));
  EXPECT_EQ(alone.threads, 1U);
  EXPECT_LE(pooled.threads, 2U);
  EXPECT_TRUE(pooled.predicted_seconds > 0 && pooled.predicted_seconds <= alone.predicted_seconds);
  ExpectInvalid(tp_gemm_plan(1, 1, steps, 2, 0, nullptr, nullptr), {"NULL"});
}

constexpr xnn_status kInvalid = xnn_status_invalid_parameter;
constexpr xnn_status kUnsupported = xnn_status_unsupported_parameter;

// 4 x 4 matrices to build bad lists from.
class GemmRefusal : public testing::Test {
 protected:
  tp_matrix In(tp_type type) const { return tp_row_major(type, input_.data(), 4); }
  tp_matrix Out(tp_type type) const { return tp_row_major(type, output_.data(), 4); }
  tp_step Product(tp_type type) const { return tp_product(In(type), In(type), 4); }

  // Both calls must refuse the list alike, naming the step `culprit` if there is one.
  void Expect(xnn_status expected, int culprit, const std::vector<tp_step>& steps,
              int line = __builtin_LINE()) const {
    const std::string step = culprit < 0 ? "" : Text("step %d", culprit);
    ExpectRefusal(tp_gemm_check(4, 4, steps.data(), steps.size(), 0), expected, {step.c_str()},
                  __FILE__, line);
    ExpectRefusal(Gemm(4, 4, steps), expected, {step.c_str()}, __FILE__, line);
    EXPECT_TRUE(AllAre(output_.Tail(16), 7)) << "line " << line;
    output_.Fill(7);
  }

  // The same for one step between a valid product and a valid store.
  void ExpectStep(xnn_status expected, tp_type type, const tp_step& step,
                  int line = __builtin_LINE()) const {
    Expect(expected, 1, {Product(type), step, tp_store(Out(type))}, line);
  }

 private:
  Array input_ = Array(TP_F64, 16);
  Array output_ = Array(TP_F64, 16).Fill(7);
};

TEST_F(GemmRefusal, MalformedLists) {
  const tp_step product = Product(TP_F32);
  const tp_step store = tp_store(Out(TP_F32));
  const tp_step start = tp_start(In(TP_F32));
  Expect(kInvalid, -1, {});
  Expect(kInvalid, -1, {product});
  Expect(kInvalid, -1, {start, store});
  Expect(kInvalid, -1, {product, store, tp_activation(TP_GELU)});
  Expect(kInvalid, 1, {product, store, store});
  Expect(kInvalid, 1, {product, start, store});
  Expect(kUnsupported, 2, {product, product, product, store});
  ExpectStep(kInvalid, TP_F32, tp_step{});
  ExpectStep(kInvalid, TP_F32, tp_activation(static_cast<tp_step_kind>(TP_MULTIPLY_PRODUCT + 1)));
  ExpectInvalid(tp_gemm(4, 4, nullptr, 2, 0, nullptr), {"NULL"});

  std::vector<tp_step> longest(TP_MAX_STEPS, tp_apply(TP_ADD, tp_constant(1)));
  longest.front() = product;
  longest.back() = store;
  std::vector<tp_step> too_long = longest;
  too_long.insert(too_long.begin(), start);
  Expect(kInvalid, -1, too_long);
  ASSERT_OK(Gemm(4, 4, longest));
  EXPECT_EQ(Element(store.x, 3, 3), TP_MAX_STEPS - 2);
}

TEST_F(GemmRefusal, TypesThatDoNotGoTogether) {
  const tp_type pairs[][2] = {{TP_F32, TP_F64}, {TP_F64, TP_F16},      {TP_I8, TP_I32},
                              {TP_U8, TP_U8},   {TP_F32, TP_CONSTANT}, {TP_CONSTANT, TP_F32},
                              {TP_F32, TP_I8},  {TP_F32, TP_NONE},     {TP_NONE, TP_F32}};
  for (const auto& [left, right] : pairs) {
    Expect(left == TP_NONE || right == TP_NONE ? kInvalid : kUnsupported, 0,
           {tp_product(In(left), In(right), 4), tp_store(Out(TP_F32))});
  }
  const tp_type strangers[][2] = {{TP_F32, TP_F64},  {TP_F32, TP_I8},
                                  {TP_F64, TP_F32},  {TP_I32, TP_F32},
                                  {TP_F32, TP_NONE}, {TP_F32, static_cast<tp_type>(TP_I32 + 1)}};
  for (const auto& [sums, other] : strangers) {
    const xnn_status status = other == TP_NONE || other > TP_I32 ? kInvalid : kUnsupported;
    ExpectStep(status, sums, Product(other));
    ExpectStep(status, sums, tp_apply(TP_ADD, In(other)));
    ExpectStep(status, sums, tp_add_outer(In(sums), In(other)));
    Expect(status, 0, {tp_start(In(other)), Product(sums), tp_store(Out(sums))});
    Expect(status, 1, {Product(sums), tp_store(Out(other))});
  }
  Expect(kUnsupported, 1, {Product(TP_F32), tp_store(tp_constant(0))});
  ExpectStep(kUnsupported, TP_I32, tp_activation(TP_GELU));
  ExpectStep(kUnsupported, TP_I32, tp_apply(TP_LEAKY_RELU, tp_constant(1)));
  ExpectStep(kUnsupported, TP_F32, tp_apply(TP_SHIFT_LEFT, tp_constant(1)));
  ExpectStep(kUnsupported, TP_F32, tp_requantize(tp_constant(1), TP_TIES_UP));
  ExpectStep(kUnsupported, TP_I32, tp_requantize(In(TP_I32), TP_TIES_UP));
}

TEST_F(GemmRefusal, BadOperands) {
  for (const double shift : {-1.0, 32.0, 1.5, double{kNaN}}) {
    ExpectStep(kInvalid, TP_I32, tp_apply(TP_SHIFT_RIGHT, tp_constant(shift)));
  }
  ExpectStep(kUnsupported, TP_I32, tp_apply(TP_SHIFT_LEFT, In(TP_I32)));
  ExpectStep(kInvalid, TP_I32, tp_requantize(tp_constant(kNaN), TP_TIES_UP));
  for (const double value : {0.5, 1e10, double{kNaN}}) {
    ExpectStep(kInvalid, TP_I32, tp_apply(TP_ADD, tp_constant(value)));
  }
  ExpectStep(kInvalid, TP_I32,
             tp_requantize(tp_constant(1), static_cast<tp_rounding>(TP_TIES_UP + 1)));

  tp_matrix null = In(TP_F32);
  null.data = nullptr;
  tp_matrix wrapping = In(TP_F32);
  wrapping.row_stride = SIZE_MAX / 8;
  for (const tp_matrix& bad : {null, wrapping}) {
    ExpectStep(kInvalid, TP_F32, tp_apply(TP_ADD, bad));
    ExpectStep(kInvalid, TP_F32, tp_product(bad, In(TP_F32), 4));
    ExpectStep(kInvalid, TP_F32, tp_product(In(TP_F32), bad, 4));
    Expect(kInvalid, 1, {Product(TP_F32), tp_store(bad)});
  }
  ExpectStep(kInvalid, TP_F32, tp_product(In(TP_F32), In(TP_F32), SIZE_MAX / 2));
  ExpectStep(kInvalid, TP_F32, tp_packed_product(In(TP_F32), nullptr));
}

TEST_F(GemmRefusal, OutputsWhoseElementsCoincide) {
  const void* data = Out(TP_F32).data;
  for (const tp_matrix& output :
       {tp_per_row(TP_F32, data), tp_per_column(TP_F32, data), tp_row_major(TP_F32, data, 3)}) {
    Expect(kInvalid, 1, {Product(TP_F32), tp_store(output)});
  }
}

TEST_F(GemmRefusal, AProductInPlace) {
  Expect(kInvalid, -1, {tp_product(Out(TP_F32), In(TP_F32), 4), tp_store(Out(TP_F32))});
  Expect(kInvalid, -1, {tp_product(In(TP_F32), Out(TP_F32), 4), tp_store(Out(TP_F32))});
}

TEST_F(GemmRefusal, TheOutputAsAnOperandInAnotherLayout) {
  const void* data = Out(TP_F32).data;
  for (const tp_matrix& operand :
       {tp_column_major(TP_F32, data, 4), tp_per_column(TP_F32, data), Out(TP_F16)}) {
    Expect(kInvalid, -1, {Product(TP_F32), tp_apply(TP_ADD, operand), tp_store(Out(TP_F32))});
  }
}

TEST_F(GemmRefusal, WeightsPackedForAnotherProduct) {
  Owned<tp_weights> weights;
  ASSERT_OK(tp_pack_weights(4, 3, In(TP_F32), TP_F32, 0, weights.out()));
  ExpectStep(kInvalid, TP_F32, tp_packed_product(In(TP_F32), weights.get()));
  ASSERT_OK(tp_pack_weights(4, 4, In(TP_I8), TP_I8, 0, weights.out()));
  ExpectStep(kUnsupported, TP_I32, tp_packed_product(In(TP_I32), weights.get()));
  const void* zeros = In(TP_F32).data;
  ASSERT_OK(tp_pack_quantized_weights(TP_QC8W, 4, 4, 0, zeros, zeros, weights.out()));
  ExpectStep(kUnsupported, TP_I32, tp_packed_product(In(TP_F32), weights.get()));
  Expect(kUnsupported, 0, {tp_packed_product(In(TP_F64), weights.get()), tp_store(Out(TP_F32))});
}

TEST_F(GemmRefusal, BadWeightsToPack) {
  const auto pack = [](size_t k, size_t n, const tp_matrix& b, tp_type input) {
    Owned<tp_weights> weights;
    return tp_pack_weights(k, n, b, input, 0, weights.out());
  };
  ExpectInvalid(pack(4, 4, tp_row_major(TP_F32, nullptr, 4), TP_F32), {"NULL"});
  ExpectInvalid(pack(SIZE_MAX / 4 + 2, 4, In(TP_F32), TP_F32));
  ExpectInvalid(pack(size_t{1} << 32, size_t{1} << 32, tp_strided(TP_F32, this, 0, 0), TP_F32));
  ExpectInvalid(tp_pack_weights(4, 4, In(TP_F32), TP_F32, 0, nullptr), {"NULL"});
  ExpectRefusal(pack(4, 4, In(TP_F32), TP_I8), xnn_status_unsupported_parameter, {"f32", "i8"});
  CheckOutOfMemory([&] { return pack(4, 4, In(TP_F32), TP_F32); });
}

}  // namespace
}  // namespace tilepack_test
