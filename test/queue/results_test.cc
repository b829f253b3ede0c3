// Results on every device and tiling, against plain references.
#include <algorithm>
#include <cstring>
#include <set>

#include "test/queue/fixture.h"
#include "test/softmax_reference.h"
#include "test/support/steps.h"

namespace tilepack_test {
namespace {

// Registers each array that the steps use, and returns false if OpenCL is due to refuse them.
bool RegisterAll(Session& session, size_t m, size_t n, const std::vector<tp_step>& steps,
                 Random& random) {
  std::set<const void*> seen;
  bool requantizes = false;
  const auto add = [&](const tp_matrix& x, size_t rows, size_t columns) {
    const size_t count = Extent(rows, columns, x.row_stride, x.column_stride);
    if (x.type > TP_CONSTANT && count != 0 && seen.insert(x.data).second) {
      session.Register(x.type, x.data, count, random.OneIn(2) ? TP_BUFFER_RESIDENT : 0);
    }
  };
  for (const tp_step& step : steps) {
    add(step.x, m, step.kind == TP_PRODUCT ? step.k : n);
    add(step.y, step.kind == TP_PRODUCT ? step.k : m, n);
    requantizes |= step.kind == TP_REQUANTIZE;
  }
  return !requantizes && seen.size() <= 8;
}

void CheckRandomSteps(const std::string& device, tp_type sums, size_t trials) {
  Random random(sums);
  for (size_t trial = 0; trial < trials; trial++) {
    // Some sizes cross the largest block of each dimension.
    const size_t m = trial % 8 == 0 ? random.Size(193, 210) : random.Size(1, 40);
    const size_t n = trial % 8 == 1 ? random.Size(257, 280) : random.Size(1, 70);
    const size_t k = trial % 8 <= 2 ? random.Size(257, 270) : random.Size(0, 40);
    const StepList list(random, sums, m, n, k, random.OneIn(2));
    Session session(SharedQueue(device));
    if (!RegisterAll(session, m, n, list.steps(), random) && device != "native") {
      ASSERT_TRUE(Refused(Post(session.queue(), m, n, list.steps()),
                          xnn_status_unsupported_parameter, {"OpenCL"}));
      continue;
    }
    ASSERT_EQ(list.Check([&] { return tp_task_wait(session.Submit(m, n, list.steps())); }), "");
  }
}

class QueueResults : public testing::TestWithParam<const char*> {};

INSTANTIATE_TEST_SUITE_P(, QueueResults, testing::Values("native", "opencl", "gpu"),
                         [](const auto& test) { return test.param; });

TEST_P(QueueResults, RandomFloatSteps) { CheckRandomSteps(GetParam(), TP_F32, 10 + Trials(150)); }

TEST_P(QueueResults, RandomIntegerSteps) { CheckRandomSteps(GetParam(), TP_I32, 10 + Trials(80)); }

TEST(QueueTilings, NativeTakesF64) { CheckRandomSteps("native", TP_F64, 10); }

TEST(QueueTilings, ShrinkToFitTheDevice) {
  CheckRandomSteps("narrow_cpu", TP_F32, 10 + Trials(20));
  EXPECT_NE(fake_opencl::LastBuildOptions().find("-DLANES=8 "), std::string::npos);
  CheckRandomSteps("small_gpu", TP_I32, 10 + Trials(20));
  EXPECT_NE(fake_opencl::LastBuildOptions().find("-DITEMS_M=8 -DITEMS_N=4 -DBLOCK_K=8 "),
            std::string::npos);
}

TEST_P(QueueResults, TilesOfSizesThatDoNotDivide) {
  Random random(1);
  for (const size_t size : {1, 63, 65, 130}) {
    const Array a = Array(TP_I32, size * size).FillIntegers(random, 0, 99);
    const Array b = Array(TP_I32, size * size).FillIntegers(random, 0, 99);
    const Array c(TP_I32, size * size);
    std::vector<int32_t> expected(size * size);
    for (size_t at = 0; at < size * size; at++) {
      for (size_t k = 0, j = at % size; k < size; k++) {
        expected[at] += a.as<int32_t>()[at - j + k] * b.as<int32_t>()[k * size + j];
      }
    }
    Session session(SharedQueue(GetParam()));
    tp_buffer_t a_buffer = session.Register(a, TP_BUFFER_RESIDENT);
    tp_buffer_t b_buffer = session.Register(b, TP_BUFFER_RESIDENT);
    tp_buffer_t c_buffer = session.Register(c);
    const auto from = [&](tp_buffer_t buffer, size_t offset) {
      return I32(session.Slice(buffer, offset, size * size - offset), size);
    };
    for (const size_t tile_columns : {size, size_t{47}}) {
      c.Fill(-1);
      for (size_t i = 0; i < size; i += 64) {
        for (size_t j = 0; j < size; j += tile_columns) {
          session.Submit(std::min<size_t>(64, size - i), std::min(tile_columns, size - j),
                         {tp_product(from(a_buffer, i * size), from(b_buffer, j), size),
                          tp_store(from(c_buffer, i * size + j))});
        }
      }
      ASSERT_OK(tp_queue_wait_all(session.queue()));
      ASSERT_EQ(std::memcmp(c.data(), expected.data(), c.bytes()), 0) << size;
    }
  }
}

// A lone large task is split among the native workers.
TEST_P(QueueResults, OneLargeTaskSumsF16InF32) {
  const size_t m = 48, n = 48, k = 4096;
  const Array ones = Array(TP_F16, k).Fill(1), output(TP_F16, m * n);
  Session session(SharedQueue(GetParam()));
  tp_buffer_t buffer = session.Register(ones, TP_BUFFER_RESIDENT);
  ASSERT_OK(tp_task_wait(
      session.Submit(m, n,
                     {tp_product(tp_per_column(TP_F16, buffer), tp_per_row(TP_F16, buffer), k),
                      tp_store(tp_row_major(TP_F16, session.Register(output), n))})));
  EXPECT_TRUE(output.SameBits(Array(TP_F16, m * n).Fill(4096)));
}

// The lengths lie at and around those where the OpenCL kernel folds its sums.
TEST_P(QueueResults, LongIntegerValuedSumsAreExact) {
  Random random(5);
  for (const size_t k : {2048, 2049, 4096, 4100}) {
    const size_t m = 7, n = 19;
    const Array x = Array(TP_F32, m * k).FillIntegers(random, -9, 9), y(TP_F32, m * n);
    const Array w = Array(TP_F32, k * n).FillIntegers(random, -9, 9);
    x.Set(m * k - k, kInfinity);
    Session session(SharedQueue(GetParam()));
    const tp_step product = tp_product(tp_row_major(TP_F32, session.Register(x), k),
                                       tp_row_major(TP_F32, session.Register(w), n), k);
    ASSERT_OK(
        tp_task_wait(session.Submit(m, n,
                                    {tp_start(tp_constant(3)), product, product,
                                     tp_store(tp_row_major(TP_F32, session.Register(y), n))})));
    for (size_t i = 0; i < m * n; i++) {
      double sum = 0;
      for (size_t p = 0; p < k; p++) sum += x[i / n * k + p] * w[p * n + i % n];
      ASSERT_TRUE(Close(y[i], 3 + 2 * sum, 0)) << "k = " << k << " at " << i;
    }
  }
}

TEST(QueueTilings, LongSumsDoNotDrift) {
  // A GPU's 256 work items are slow on a CPU, so that tiling gets a shorter sum.
  const std::pair<const char*, size_t> cases[] = {{"opencl", 1 << 22}, {"gpu", 1 << 16}};
  for (const auto& [device, k] : cases) {
    const Array x = Array::Of(TP_F32, {1}), w = Array::Of(TP_F32, {0.1}), y(TP_F32, 1);
    Session session(SharedQueue(device));
    const auto repeated = [&](const Array& a) {
      return tp_strided(TP_F32, session.Register(a), 0, 0);
    };
    ASSERT_OK(tp_task_wait(
        session.Submit(1, 1, {tp_product(repeated(x), repeated(w), k), tp_store(repeated(y))})));
    EXPECT_NEAR(y[0] / (0.1 * static_cast<double>(k)), 1, 1e-4) << device;
  }
}

TEST_P(QueueResults, F16SubnormalsSurvive) {
  const Array x = Array::Of(TP_F16, {0x1p-24, 3}), y(TP_F16, 1);
  Session session(SharedQueue(GetParam()));
  tp_buffer_t tiny = session.Register(x);
  ASSERT_OK(tp_task_wait(session.Submit(
      1, 1,
      {tp_product(tp_per_row(TP_F16, tiny), tp_per_row(TP_F16, session.Slice(tiny, 1, 1)), 1),
       tp_store(tp_per_row(TP_F16, session.Register(y)))})));
  EXPECT_EQ(y[0], 0x3p-24);
}

TEST_P(QueueResults, NanAndInfinityPassThroughSteps) {
  const Array x = Array::Of(TP_F32, {kNaN, -kInfinity, kInfinity, -100, 1e-4});
  const Array one = Array::Of(TP_F32, {1});
  Session session(SharedQueue(GetParam()));
  const tp_step product = tp_product(tp_per_row(TP_F32, session.Register(one)),
                                     tp_per_column(TP_F32, session.Register(x)), 1);
  for (const tp_type type : {TP_F32, TP_F16, TP_BF16}) {
    const Array y(type, x.size());
    const tp_step store = tp_store(tp_per_column(type, session.Register(y)));
    const auto check = [&](const tp_step& step, const std::function<double(double)>& exact) {
      ASSERT_OK(tp_task_wait(session.Submit(1, x.size(), {product, step, store})));
      for (size_t i = 0; i < x.size(); i++) {
        ASSERT_TRUE(Close(y[i], RoundTo(type, exact(x[i])), 1e-6)) << step.kind << " " << x[i];
      }
    };
    check(tp_apply(TP_MIN, tp_constant(6)), [](double v) { return v > 6 ? 6 : v; });
    check(tp_apply(TP_MAX, tp_constant(0)), [](double v) { return v < 0 ? 0 : v; });
    check(tp_apply(TP_MAX, tp_constant(kNaN)), [](double) { return kNaN; });
    for (const tp_step_kind kind : {TP_GELU, TP_GELU_TANH, TP_SILU, TP_SIGMOID, TP_TANH}) {
      check(tp_activation(kind), [kind](double v) { return Activation(kind, v); });
    }
  }
}

testing::AssertionResult RunSoftmax(const char* device, const SoftmaxCase& c) {
  Session session(SharedQueue(device));
  session.Register(c.output);
  if (c.problem.input != c.problem.output) session.Register(c.input, TP_BUFFER_RESIDENT);
  if (c.mask.data() != nullptr) session.Register(c.mask);
  const testing::AssertionResult ran = Succeeded(tp_task_wait(session.Submit(c.problem)));
  return ran ? c.Matches() : ran;
}

TEST_P(QueueResults, RandomSoftmaxes) {
  Random random(2);
  for (size_t trial = 0; trial < 10 + Trials(100); trial++) {
    const size_t channels = trial == 0 ? 100000 : random.Size(1, random.OneIn(6) ? 1500 : 40);
    SoftmaxCase c(trial == 0 ? TP_F32 : random.Pick({TP_F16, TP_BF16, TP_F32}),
                  trial == 0 ? 1 : random.Size(1, 5), channels, random.Size(0, 2),
                  random.Size(0, 2));
    c.input.FillUniform(random, -8, 8);
    c.problem.flags = trial == 0 ? 0 : static_cast<uint32_t>(random.Size(0, 7));
    c.problem.causal_offset = random.Integer(-2, static_cast<int64_t>(channels));
    c.problem.scale = random.Pick({0.0F, 0.3F, -0.5F});
    if (random.OneIn(2)) {
      c.AddMask(random.Pick({TP_F16, TP_F32}), random.Pick<size_t>({0, channels}), 1);
      c.mask.FillUniform(random, -1, 0).Set(0, -kInfinity);
    }
    if (random.OneIn(3)) c.MakeInPlace();
    ASSERT_TRUE(RunSoftmax(GetParam(), c)) << "trial " << trial;
  }
}

TEST_P(QueueResults, SoftmaxOfLogitsFarApart) {
  Random random(6);
  SoftmaxCase c(TP_F32, 8, 1000);
  c.input.FillUniform(random, -40, 40);
  for (const uint32_t flags : {0, TP_SOFTMAX_LOG}) {
    c.problem.flags = flags;
    ASSERT_TRUE(RunSoftmax(GetParam(), c));
  }
}

// The native workers share one softmax that is this large.
TEST_P(QueueResults, OneLargeSoftmax) {
  Random random(7);
  SoftmaxCase c(TP_F32, 2, 260000);
  c.input.FillUniform(random, -8, 8);
  ASSERT_TRUE(RunSoftmax(GetParam(), c));
}

TEST_P(QueueResults, SoftmaxOfExtremeRows) {
  const double inf = kInfinity;
  const double values[] = {0, -inf,  0,     -inf, -inf, -inf, 1, kNaN, 2,    1e30, -1e30,
                           0, -1e30, -1e30, -inf, inf,  0,    0, -inf, kNaN, -inf};
  SoftmaxCase c(TP_F32, std::size(values) / 3, 3);
  for (size_t i = 0; i < std::size(values); i++) c.input.Set(i, values[i]);
  for (c.problem.flags = 0; c.problem.flags < 8; c.problem.flags++) {
    c.problem.causal_offset = c.problem.flags & TP_SOFTMAX_LOG ? PTRDIFF_MAX : PTRDIFF_MIN;
    ASSERT_TRUE(RunSoftmax(GetParam(), c));
  }
}

}  // namespace
}  // namespace tilepack_test
