// Softmax through the public calls.
#include <atomic>
#include <cfenv>
#include <cstring>
#include <string>
#include <thread>

#include "test/softmax_reference.h"
#include "test/support/environment.h"

namespace tilepack_test {
namespace {

constexpr tp_type kFloatTypes[] = {TP_F16, TP_BF16, TP_F32};
constexpr tp_type kOperatorTypes[] = {TP_F16, TP_F32, TP_U8};

// Runs a case as an operator if there is one for it, and otherwise through tp_softmax().
testing::AssertionResult Compute(const SoftmaxCase& c, pthreadpool_t pool = nullptr) {
  const tp_softmax_problem& p = c.problem;
  if (p.type != TP_U8 &&
      (p.type == TP_BF16 || p.scale != 0 || p.flags != 0 || p.mask.type != TP_NONE)) {
    return Succeeded(tp_softmax(&p, pool));
  }
  return Succeeded(RunSoftmaxOperator(p, pool));
}

testing::AssertionResult Correct(const SoftmaxCase& c, pthreadpool_t pool = nullptr) {
  const testing::AssertionResult ran = Compute(c, pool);
  return ran ? c.Matches() : ran;
}

// Whether `row` gives exactly `expected` at batch 1 and 33. The last value of each repeats up to
// `channels`.
testing::AssertionResult Gives(tp_type type, const std::vector<double>& row,
                               const std::vector<double>& expected, size_t channels = 0,
                               uint32_t flags = 0) {
  channels = std::max(channels, row.size());
  const auto at = [](const std::vector<double>& v, size_t j) {
    return v[std::min(j, v.size() - 1)];
  };
  for (const size_t rows : {1, channels > 1000 && Light() ? 2 : 33}) {
    SoftmaxCase c(type, rows, channels);
    c.problem.flags = flags;
    const size_t bytes = channels * SizeOf(type);
    for (size_t j = 0; j < channels; j++) c.input.Set(j, at(row, j));
    for (size_t i = 1; i < rows; i++)
      std::memcpy(c.input.as<char>() + i * bytes, c.input.data(), bytes);
    const testing::AssertionResult ran = Compute(c);
    if (!ran) return ran;
    for (size_t i = 0; i < rows; i++) {
      if (i > 0 && std::memcmp(c.output.as<char>() + i * bytes, c.output.data(), bytes) == 0)
        continue;
      for (size_t j = 0; j < channels; j++) {
        if (!Close(c.output[i * channels + j], at(expected, j), 0)) {
          return testing::AssertionFailure()
                 << NameOf(type) << " " << rows << " x " << channels << ": (" << i << ", " << j
                 << ") is " << c.output[i * channels + j];
        }
      }
    }
  }
  return testing::AssertionSuccess();
}

// Any type, option and layout. Some rows lie far from zero, alone or in runs, and a few hold a NaN.
SoftmaxCase RandomCase(Random& random, size_t rows, size_t channels) {
  SoftmaxCase c(random.Pick({TP_F16, TP_BF16, TP_F32}), rows, channels, random.Pick({0, 0, 3}),
                random.Pick({0, 0, 1}), random.Pick({Guard::kAfter, Guard::kBefore}));
  tp_softmax_problem& p = c.problem;
  const double spread = random.Pick({1, 8, 8, 8, 40, 300});
  const size_t run = random.Pick({1, 200});
  const bool wanders = random.OneIn(3);
  double centre = 0;
  for (size_t i = 0; i < rows; i++) {
    if (wanders && (i == 0 || random.OneIn(run)))
      centre = random.Pick({0, -20, 50, -100, 100, 5000});
    for (size_t j = 0; j < channels; j++) {
      c.input.Set(i * p.input_stride + j, centre + random.Uniform(-spread, spread));
    }
  }
  if (random.OneIn(8)) c.input.Set(random.Size(0, c.input.size() - 1), kNaN);
  p.scale = random.Pick({0.0F, 0.0F, 1.0F, 0.125F, -2.0F});  // Exact, so that a logit rounds once.
  for (const uint32_t flag : {TP_SOFTMAX_CAUSAL, TP_SOFTMAX_LOG, TP_SOFTMAX_ZERO_MASKED_ROWS}) {
    if (random.OneIn(3)) p.flags |= flag;
  }
  if (random.OneIn(4)) p.flags |= XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC;
  p.causal_offset = random.Integer(-3, random.OneIn(2) ? 0 : static_cast<int64_t>(channels));
  if (random.OneIn(2)) {
    c.AddMask(random.Pick({p.type, TP_F16, TP_BF16, TP_F32}), random.Pick<size_t>({0, 1, channels}),
              random.Pick({0, 1, 1, 1, 1, 3}));
    const double masked = random.Pick<double>({-kInfinity, -1e4, Lowest(c.mask.type())});
    for (size_t i = 0; i < c.mask.size(); i++) {
      c.mask.Set(i, random.OneIn(4) ? masked : random.Uniform(-3, 3));
    }
  }
  return c;
}

// ---- Inputs that break other libraries ----

TEST(SoftmaxFaults, LongF16Row) {
  EXPECT_TRUE(Gives(TP_F16, {0}, {0x1p-12}, 4096));
  if (!EmulatorFlushes(TP_F16, 0x1p-17)) {
    EXPECT_TRUE(Gives(TP_F16, {0}, {0x1p-17}, 131072));
  }
}

TEST(SoftmaxFaults, MaskedEntries) {
  for (const tp_type type : kFloatTypes) {
    EXPECT_TRUE(Gives(type, {0, -kInfinity, 0, -kInfinity}, {0.5, 0, 0.5, 0}));
    EXPECT_TRUE(Gives(type, {0, 0, -kInfinity}, {0.5, 0.5, 0}, 8200));
    for (const double masked : {-1e4, -1e9, -1e30, Lowest(type)}) {
      EXPECT_TRUE(Gives(type, {3, masked, 3, masked}, {0.5, 0, 0.5, 0}));
    }
  }
}

TEST(SoftmaxFaults, FullyMaskedRow) {
  for (const tp_type type : kFloatTypes) {
    for (const size_t channels : {1, 2, 16, 17, 100, 8200}) {
      EXPECT_TRUE(Gives(type, {-kInfinity}, {kNaN}, channels));
    }
  }
}

TEST(SoftmaxFaults, NaNAndInfinitySpread) {
  for (const tp_type type : kFloatTypes) {
    for (const size_t channels : {3, 100, 8200}) {
      EXPECT_TRUE(Gives(type, {1, kNaN, 2}, {kNaN}, channels));
      EXPECT_TRUE(Gives(type, {1, kInfinity, 2}, {kNaN}, channels));
    }
  }
}

TEST(SoftmaxFaults, HugeValues) {
  for (const tp_type type : {TP_BF16, TP_F32}) {
    EXPECT_TRUE(Gives(type, {1e30, -1e30, 0}, {1, 0, 0}));
    EXPECT_TRUE(Gives(type, {-1e30, -1e30}, {0.5, 0.5}));
  }
  for (const tp_type type : kFloatTypes) {
    EXPECT_TRUE(Gives(type, {Highest(type), Lowest(type)}, {1, 0}));
    EXPECT_TRUE(Gives(type, {Highest(type), Lowest(type)}, {1, 0}, 8200));
  }
}

TEST(SoftmaxFaults, StaysInsideItsBuffers) {
  for (const tp_type type : {TP_F16, TP_BF16, TP_F32, TP_U8}) {
    for (size_t channels = 1; channels <= 130; channels += Light() && channels > 17 ? 13 : 1) {
      for (const size_t rows : {1, 33}) {
        SoftmaxCase c(type, rows, channels);
        c.problem.scale = type == TP_U8 ? 1 : 0;
        ASSERT_TRUE(Correct(c));
      }
    }
  }
}

TEST(SoftmaxFaults, Accuracy) {
  Random random(2);
  for (const tp_type type : kFloatTypes) {
    for (const size_t channels : {6, 49, 1000, 8192, 8193, 32000, 300000}) {
      if (Light() && channels > 10000) continue;
      for (const size_t rows : {1, channels <= 1000 ? 33 : 2}) {
        const SoftmaxCase c(type, rows, channels);
        c.input.FillUniform(random, -8, 8);
        ASSERT_TRUE(Correct(c));
      }
    }
  }
}

// ---- Results ----

TEST(Softmax, RandomProblemsMatchTheReference) {
  Random random(1);
  for (size_t trial = 0; trial < Trials(600); trial++) {
    const bool is_long = trial % 20 == 0;
    SoftmaxCase c = is_long ? RandomCase(random, random.Size(1, 3), random.Size(8000, 20000))
                            : RandomCase(random, random.Size(1, random.Pick({3, 200})),
                                         random.Size(1, random.Pick({16, 150})));
    if (random.OneIn(3)) c.MakeInPlace();
    ASSERT_TRUE(Correct(c)) << "trial " << trial;
  }
}

TEST(Softmax, CertainAndTiedClassesAreExact) {
  Random random(3);
  for (size_t trial = 0; trial < Trials(100); trial++) {
    const double x = random.Uniform(-1, 1) * random.Pick({15, 150, 15000});
    ASSERT_TRUE(Gives(TP_F32, {x}, {1})) << x;
    ASSERT_TRUE(Gives(TP_F32, {x, x}, {0.5, 0.5})) << x;
    ASSERT_TRUE(Gives(TP_F32, {x}, {0}, 1, TP_SOFTMAX_LOG)) << x;
  }
}

// Each small term alone is under half a unit in the last place of the sum.
TEST(Softmax, ManySmallTermsAreNotLost) {
  for (const double small : {-16.0, -17.0, -18.0, -19.5}) {
    for (const size_t peak : {0, 8191}) {
      SoftmaxCase c(TP_F32, 1, 8192);
      c.input.Fill(small).Set(peak, 0);
      ASSERT_TRUE(Correct(c));
      c.problem.flags = XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC;
      ASSERT_TRUE(Correct(c));
    }
  }
}

TEST(Softmax, StretchesOfALongRowMayLieFarApart) {
  Random random(4);
  const double pairs[][2] = {{45, 120},  {-100, 0},    {5000, 5010},    {1415, 1425},
                             {174, 180}, {-180, -174}, {-kInfinity, 0}, {1e30, -1e30}};
  for (const auto& centres : pairs) {
    for (const uint32_t flags : {0, TP_SOFTMAX_LOG}) {
      SoftmaxCase c(TP_F32, 1, 8192 + 100);
      c.problem.flags = flags;
      for (size_t j = 0; j < c.input.size(); j++)
        c.input.Set(j, centres[j / 8192] + random.Uniform(-2, 2));
      ASSERT_TRUE(Correct(c)) << centres[0];
    }
  }
}

TEST(Softmax, ALogitFarBelowTheLargestGivesZeroInAnySegment) {
  for (const tp_type type : kFloatTypes) {
    const SoftmaxCase c(type, 1, 32000);
    c.input.Set(5, 52.5);
    c.input.Set(31999, 1000);
    ASSERT_TRUE(Compute(c));
    EXPECT_EQ(c.output[5], 0) << NameOf(type);
    EXPECT_EQ(c.output[31999], 1) << NameOf(type);
  }
}

// The smaller peak's result passes from a normal number through underflow to nothing.
TEST(Softmax, TwoSegmentsPeaksMayLieAnyDistanceApart) {
  Random random(12);
  for (size_t trial = 0; trial < Trials(120); trial++) {
    SoftmaxCase c(random.Pick({TP_BF16, TP_F32, TP_F32}), 1, 8192 + 20);
    c.problem.flags = random.Pick({0, 0, 0, XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC});
    const double low = random.Pick({-170.0, -16.0, 0.0, 30.0, 52.5, 60.0, 170.0, 3000.0});
    const double high = low + random.Pick({random.Uniform(0, 80), random.Uniform(80, 95), 950.0});
    const bool low_first = random.OneIn(2);
    c.input.Fill(std::min(low, 0.0) - 3);
    c.input.Set(5, low_first ? low : high);
    c.input.Set(8200, low_first ? high : low);
    ASSERT_TRUE(Correct(c)) << low << " and " << high;
  }
}

TEST(Softmax, HoldsItsBoundsAtTheEndsOfEachType) {
  Random random(13);
  for (size_t trial = 0; trial < Trials(600); trial++) {
    const tp_type type = kFloatTypes[trial % 3];
    SoftmaxCase c(type, 2, trial % 50 == 0 ? 8200 : random.Size(1, 40));
    const double size = random.Pick({Highest(type), Highest(type) / 4, 9 * Ulp(type, 0), 0x1p-120});
    c.input.FillUniform(random, random.Pick({-1.0, 0.99}) * size, size);
    c.problem.scale = random.Pick({0.0F, -1.0F, 0x1p-126F, 0x1p-122F, 0x1p-13F, 4.0F, 0x1p90F});
    c.problem.flags =
        random.Pick({0, TP_SOFTMAX_LOG}) | random.Pick({0, XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC});
    ASSERT_TRUE(Correct(c)) << "trial " << trial;
  }
}

// Past 1,048,576 channels a row no longer fits the working memory, and is read twice.
TEST(Softmax, RowsOfAnyLength) {
  Random random(5);
  SoftmaxCase c(TP_F16, 1, 1060001);
  c.input.Fill(-4);
  for (size_t i = 0; i < 1000; i++) c.input.Set(random.Size(0, 1060000), random.Uniform(-8, 8));
  ASSERT_TRUE(Compute(c));
  const Array alone = c.output;
  c.MakeInPlace();
  ASSERT_TRUE(Light() ? Compute(c, Pool(3)) : Correct(c, Pool(3)));
  EXPECT_TRUE(c.output.SameBits(alone));
}

TEST(Softmax, StridesPast32Bits) {
  constexpr size_t kStride = size_t{1} << 31;
  const Array x(TP_F16, Extent(3, 2, kStride));
  for (size_t i = 0; i < 3; i++) x.Set(i * kStride + i % 2, -kInfinity);
  const tp_softmax_problem p = {3, 2, TP_F16, x.data(), kStride, x.data(), kStride, 0, {}, 0, 0};
  ASSERT_OK(tp_softmax(&p, nullptr));
  for (size_t i = 0; i < 3; i++) EXPECT_EQ(x[i * kStride + 1 - i % 2], 1);
}

TEST(Softmax, ZeroMaskedRowsHidesNoNaN) {
  constexpr uint32_t kZeros = TP_SOFTMAX_ZERO_MASKED_ROWS;
  for (const tp_type type : kFloatTypes) {
    for (const size_t channels : {2, 100, 8200}) {
      EXPECT_TRUE(Gives(type, {-kInfinity}, {0}, channels, kZeros));
      EXPECT_TRUE(Gives(type, {-kInfinity}, {-kInfinity}, channels, kZeros | TP_SOFTMAX_LOG));
      EXPECT_TRUE(Gives(type, {kNaN, -kInfinity}, {kNaN}, channels, kZeros));
      EXPECT_TRUE(Gives(type, {-kInfinity, kNaN}, {kNaN}, channels, kZeros | TP_SOFTMAX_LOG));
    }
  }
}

TEST(Softmax, CausalRowsReadNoHiddenChannel) {
  Random random(6);
  for (const tp_type type : kFloatTypes) {
    for (const size_t channels : {140, 8300}) {
      const size_t rows = channels < 1000 ? 130 : 5, last_visible = channels < 1000 ? 130 : 8195;
      SoftmaxCase c(type, rows, channels);
      // The last row's hidden channels lie in an unreadable page, and the others' are NaN.
      c.input = Array(type, (rows - 1) * channels + last_visible).FillUniform(random, -8, 8);
      c.problem.input = c.input.data();
      c.problem.flags = TP_SOFTMAX_CAUSAL;
      c.problem.causal_offset = static_cast<ptrdiff_t>(last_visible - rows);
      for (size_t i = 0; i + 1 < rows; i++) {
        for (size_t j = last_visible - rows + i + 1; j < channels; j++)
          c.input.Set(i * channels + j, kNaN);
      }
      ASSERT_TRUE(Correct(c));
    }
  }
}

TEST(Softmax, CausalOffsetMayBeAnything) {
  for (const ptrdiff_t offset : {PTRDIFF_MIN, ptrdiff_t{-2}, ptrdiff_t{4}, PTRDIFF_MAX}) {
    SoftmaxCase c(TP_F32, 4, 5);
    c.problem.flags = TP_SOFTMAX_CAUSAL;
    c.problem.causal_offset = offset;
    EXPECT_TRUE(Correct(c, Pool(2)));
  }
}

TEST(Softmax, Qu8RoundsTheExactResult) {
  Random random(7);
  for (size_t trial = 0; trial < Trials(200); trial++) {
    const bool is_long = trial % 100 == 0;
    SoftmaxCase c(TP_U8, is_long ? 1 : random.Size(1, 70), is_long ? 70000 : random.Size(1, 100),
                  random.Size(0, 2), random.Size(0, 2));
    c.problem.scale = random.Pick({1e-30F, 0.01F, 0.1F, 0.7F, 11.0F, 3e38F});
    c.input.FillIntegers(random, 0, random.Pick({3, 255}));
    if (random.OneIn(3)) c.MakeInPlace();
    ASSERT_TRUE(Correct(c, Pool(2))) << "trial " << trial;
  }
}

// ---- Batches and threads ----

TEST(Softmax, BitsDependOnNeitherBatchNorThreads) {
  Random random(8);
  for (size_t trial = 0; trial < Trials(24) + 1; trial++) {
    SoftmaxCase c =
        trial % 3 == 0
            ? RandomCase(random, random.Size(1, 2), random.Size(99000, 130000))
            : RandomCase(random, random.Size(200, 700), random.Size(1, random.Pick({16, 200})));
    const tp_softmax_problem whole = c.problem;
    const size_t bytes = SizeOf(whole.type);
    const Array alone = c.output.CopyAs(whole.type);
    for (size_t i = 0; i < whole.rows; i++) {
      tp_softmax_problem row = whole;
      row.rows = 1;
      row.input = c.input.as<char>() + i * row.input_stride * bytes;
      row.output = alone.as<char>() + i * row.output_stride * bytes;
      if (row.mask.type != TP_NONE) {
        row.mask.data = c.mask.as<char>() + i * row.mask.row_stride * SizeOf(row.mask.type);
      }
      row.causal_offset += static_cast<ptrdiff_t>(i);
      ASSERT_OK(tp_softmax(&row, nullptr));
    }
    ASSERT_TRUE(Compute(c, Pool(random.Pick({0, 2, 3, 8}))));
    if (c.output.SameBits(alone)) continue;
    for (size_t i = 0; i < alone.size(); i++) {  // Only a NaN may have other bits.
      ASSERT_TRUE(Close(c.output[i], alone[i], 0)) << "trial " << trial << ", element " << i;
    }
  }
}

// Decoding with a key cache then repeats what the prompt pass gave.
TEST(Softmax, ACausalRowEqualsItsVisiblePartAlone) {
  Random random(9);
  SoftmaxCase square(TP_F32, 150, 150);
  square.input.FillUniform(random, -8, 8);
  square.problem.flags = TP_SOFTMAX_CAUSAL;
  ASSERT_TRUE(Compute(square));
  for (size_t i = 0; i < 150; i++) {
    SoftmaxCase row(TP_F32, 1, i + 1);
    row.problem.input = square.input.as<float>() + i * 150;
    ASSERT_TRUE(Compute(row));
    ASSERT_EQ(
        std::memcmp(row.output.data(), square.output.as<char>() + i * 600, row.output.bytes()), 0)
        << i;
  }
}

TEST(Softmax, ManyCallersShareOnePool) {
  Random random(10);
  const SoftmaxCase c(TP_F16, 1, 99000);
  c.input.FillUniform(random, -8, 8);
  ASSERT_TRUE(Compute(c));
  pthreadpool_t pool = Pool(2);
  std::atomic<int> wrong{0};
  std::vector<std::thread> callers(Light() ? 6 : 20);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      const Array output(TP_F16, c.output.size());
      tp_softmax_problem p = c.problem;
      p.output = output.data();
      if (tp_softmax(&p, pool) != xnn_status_success || !output.SameBits(c.output)) wrong++;
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(wrong, 0);
}

TEST(Softmax, UsesThreadsOnlyWhereTheyPay) {
  const struct {
    size_t rows, channels;
    uint32_t flags;
    size_t threads;
  } cases[] = {{1, 1000, 0, 1},   {100, 10, 0, 1},  {1, 32000, 0, 1},
               {1, 128256, 0, 2}, {384, 384, 0, 2}, {384, 384, XNN_FLAG_DONT_SPIN_WORKERS, 1}};
  for (const auto& c : cases) {
    SoftmaxCalls softmax(TP_F32);
    ASSERT_OK(softmax.Create(1, c.flags));
    ASSERT_OK(softmax.Reshape(c.channels, c.channels, c.channels, c.rows, Pool(2)));
    tp_plan_info plan;
    ASSERT_OK(tp_operator_plan(softmax.op.get(), &plan));
    EXPECT_EQ(plan.threads, c.threads) << c.rows << " x " << c.channels;
    EXPECT_EQ(std::string(plan.kernel).rfind("softmax_", 0), 0U);
  }
}

TEST(Softmax, RunAllocatesNothingAndIgnoresTheRoundingMode) {
  Random random(11);
  const SoftmaxCase c(TP_F32, 1, 99000);
  c.input.FillUniform(random, -8, 8);
  pthreadpool_t pool = Pool(2);
  const size_t allocations = CountAllocations().calls;
  ASSERT_OK(tp_softmax(&c.problem, pool));
  EXPECT_EQ(CountAllocations().calls, allocations);
  const Array nearest = c.output.CopyAs(TP_F32);
  std::fesetround(FE_UPWARD);
  const xnn_status status = tp_softmax(&c.problem, pool);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  ASSERT_OK(status);
  EXPECT_TRUE(c.output.SameBits(nearest));
}

// ---- Life cycle and refusals ----

constexpr xnn_status kInvalid = xnn_status_invalid_parameter;
constexpr xnn_status kUnsupported = xnn_status_unsupported_parameter;

TEST(SoftmaxOperator, LifeCycle) {
  for (const tp_type type : kOperatorTypes) {
    SoftmaxCase c(type, 2, 3);
    SoftmaxCalls softmax(type);
    FailAllocation(1);
    EXPECT_TRUE(Refused(softmax.Create(), xnn_status_out_of_memory, {"softmax"}));
    ASSERT_OK(softmax.Create(1, 0x7));  // These bits mean something to tp_softmax() alone.
    EXPECT_TRUE(Refused(softmax.Setup(c.input.data(), c.output.data()), xnn_status_invalid_state));
    ASSERT_OK(softmax.Reshape(3, 3, 3, 2));
    EXPECT_TRUE(Refused(softmax.Run(), xnn_status_invalid_state));
    ASSERT_OK(softmax.Setup(c.input.data(), c.output.data()));
    ASSERT_OK(softmax.Run());
    ASSERT_OK(softmax.Run(Pool(2)));
    EXPECT_TRUE(c.Matches());
    ASSERT_OK(softmax.Reshape(3, 3, 3, 0));
    ASSERT_OK(softmax.Run());  // An empty batch needs no setup.
    ASSERT_OK(softmax.Setup(nullptr, nullptr));
    ASSERT_OK(softmax.Run(Pool(2)));
    softmax.type = type == TP_F16 ? TP_F32 : TP_F16;
    EXPECT_TRUE(Refused(softmax.Reshape(3, 3, 3, 2), kInvalid, {"softmax_nc_"}));
  }
}

TEST(SoftmaxOperator, RefusesBadArguments) {
  for (const tp_type type : kOperatorTypes) {
    const Array x(type, 8);
    SoftmaxCalls softmax(type);
    EXPECT_TRUE(Refused(softmax.Reshape(3, 3, 3, 1), kInvalid, {"op", "NULL"}));
    ASSERT_OK(softmax.Create());
    EXPECT_TRUE(Refused(softmax.Reshape(0, 3, 3, 1), kInvalid, {"channels is 0"}));
    EXPECT_TRUE(Refused(softmax.Reshape(3, 2, 3, 1), kInvalid, {"input_stride 2"}));
    EXPECT_TRUE(Refused(softmax.Reshape(3, 3, 2, 1), kInvalid, {"output_stride 2"}));
    EXPECT_TRUE(Refused(softmax.Reshape(3, 3, 3, SIZE_MAX / 4 + 2), kInvalid, {"too large"}));
    ASSERT_OK(softmax.Reshape(3, 3, 4, 2));
    EXPECT_TRUE(Refused(softmax.Setup(nullptr, x.data()), kInvalid, {"input is NULL"}));
    EXPECT_TRUE(Refused(softmax.Setup(x.data(), nullptr), kInvalid, {"output is NULL"}));
  }
  EXPECT_TRUE(Refused(xnn_create_softmax_nc_f32(0, nullptr), kInvalid, {"op_out"}));
  Owned<xnn_operator> op;
  for (const float bad : {0.0F, -1.0F, 1e-40F, kInfinity, kNaN}) {
    EXPECT_TRUE(Refused(xnn_create_softmax_nc_qu8(bad, 0, 0x1p-8F, 0, op.out()), kInvalid,
                        {"input_scale"}));
    EXPECT_TRUE(
        Refused(xnn_create_softmax_nc_qu8(1, 0, bad, 0, op.out()), kInvalid, {"output_scale"}));
  }
  EXPECT_TRUE(Refused(xnn_create_softmax_nc_qu8(1, 0, 0.5F, 0, op.out()), kUnsupported,
                      {"output_scale 0.5"}));
  EXPECT_TRUE(Refused(xnn_create_softmax_nc_qu8(1, 9, 0x1p-8F, 0, op.out()), kUnsupported,
                      {"output_zero_point 9"}));
}

TEST(Softmax, CheckAndRunRefuseAlike) {
  using Problem = tp_softmax_problem;
  const struct {
    void (*spoil)(Problem&);
    xnn_status status;
    const char* words;
  } cases[] = {
      {[](Problem& p) { p.type = TP_NONE; }, kInvalid, "type none"},
      {[](Problem& p) { p.type = TP_U8; }, kUnsupported, "type u8"},
      {[](Problem& p) { p.channels = 0; }, kInvalid, "channels is 0"},
      {[](Problem& p) { p.input_stride = 2; }, kInvalid, "input_stride 2"},
      {[](Problem& p) { p.output_stride = SIZE_MAX; }, kInvalid, "output is too large"},
      {[](Problem& p) { p.input = nullptr; }, kInvalid, "input is NULL"},
      {[](Problem& p) { p.output = nullptr; }, kInvalid, "output is NULL"},
      {[](Problem& p) { p.scale = kNaN; }, kInvalid, "scale nan"},
      {[](Problem& p) { p.scale = kInfinity; }, kInvalid, "scale inf"},
      {[](Problem& p) { p.mask = tp_per_column(TP_I8, p.input); }, kUnsupported,
       "mask has type i8"},
      {[](Problem& p) { p.mask = tp_per_column(TP_F32, nullptr); }, kInvalid, "mask is NULL"},
      {[](Problem& p) { p.mask = tp_per_column(TP_F32, p.output); }, kInvalid,
       "output overlaps mask"},
  };
  const SoftmaxCase good(TP_F32, 2, 3);
  const Array before = good.output.CopyAs(TP_F32);
  ASSERT_OK(tp_softmax_check(&good.problem));
  for (const auto& c : cases) {
    Problem p = good.problem;
    c.spoil(p);
    EXPECT_TRUE(Refused(tp_softmax_check(&p), c.status, {c.words}));
    EXPECT_TRUE(Refused(tp_softmax(&p, nullptr), c.status, {c.words}));
  }
  EXPECT_TRUE(Refused(tp_softmax(nullptr, nullptr), kInvalid, {"problem is NULL"}));
  EXPECT_TRUE(good.output.SameBits(before));
}

}  // namespace
}  // namespace tilepack_test
