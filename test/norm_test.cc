#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "test/support/checks.h"

namespace tilepack_test {
namespace {

using Values = std::vector<double>;

enum class Norm { kLayer, kRms };

xnn_status Normalize(Norm norm, const tp_norm_problem& problem, pthreadpool_t pool = nullptr) {
  return (norm == Norm::kLayer ? tp_layer_norm : tp_rms_norm)(&problem, pool);
}

Values Reference(Norm norm, Values x, double epsilon) {
  const auto count = static_cast<double>(x.size());
  double mean = 0, squares = 0;
  for (const double value : x) mean += norm == Norm::kLayer ? value : 0;
  for (double& value : x) value -= mean / count;
  for (const double value : x) squares += value * value;
  for (double& value : x) value = value != 0 ? value / std::sqrt(squares / count + epsilon) : 0;
  return x;
}

tp_matrix RowsOf(const Array& array, size_t stride) {
  return tp_row_major(array.type(), array.data(), stride);
}

tp_norm_problem OneRow(const Array& input, const Array& output, float epsilon) {
  tp_norm_problem problem = {};
  problem.rows = 1;
  problem.channels = input.size();
  problem.input = RowsOf(input, input.size());
  problem.output = RowsOf(output, input.size());
  problem.epsilon = epsilon;
  return problem;
}

Values ValuesOf(const Array& array) {
  Values values(array.size());
  for (size_t i = 0; i < array.size(); i++) values[i] = array[i];
  return values;
}

void ExpectRow(Norm norm, const Array& input, float epsilon, const Values& expected) {
  const Array output(TP_F32, input.size());
  ASSERT_OK(Normalize(norm, OneRow(input, output, epsilon)));
  for (size_t i = 0; i < input.size(); i++) {
    ASSERT_TRUE(Close(output[i], expected[i], 1e-6 * std::max(1.0, std::abs(expected[i]))))
        << output[i] << " is not " << expected[i] << " at " << i;
  }
}

void ExpectAccurate(const Array& input, float epsilon) {
  for (const Norm norm : {Norm::kLayer, Norm::kRms}) {
    ExpectRow(norm, input, epsilon, Reference(norm, ValuesOf(input), epsilon));
  }
}

void CheckAnyProblem(Random& random) {
  const auto any_float = [&] { return random.Pick({TP_F32, TP_F16, TP_BF16}); };
  const Norm norm = random.Pick({Norm::kLayer, Norm::kRms});
  const size_t channels = random.Size(1, random.OneIn(4) ? 2500 : 80);
  const size_t rows = random.Size(1, channels <= 80 && random.OneIn(3) ? 50 : 7);
  const size_t stride = channels + random.Size(0, 2), extent = Extent(rows, channels, stride);
  const tp_type type = any_float();
  const Guard guard = random.Pick({Guard::kAfter, Guard::kBefore});
  const double mean = random.Pick({0.0, 0.5, -30.0});
  const Array input = Array(type, extent, guard).FillUniform(random, mean - 1, mean + 1);
  const Array residual = Array(type, extent, guard).FillGaussian(random);
  const Array weight = Array(any_float(), channels, guard).FillGaussian(random);
  const Array bias = Array(any_float(), channels, guard).FillGaussian(random);
  const Array fresh = Array(any_float(), extent, guard).Fill(7);
  const bool adds = random.OneIn(2), keeps_sum = adds && random.OneIn(2);
  const bool has_weight = !random.OneIn(3), has_bias = random.OneIn(2);
  const Array output = random.OneIn(3) ? input : fresh;
  const Array sum = random.OneIn(2) ? residual : Array(type, extent, guard);

  Values x = ValuesOf(input);
  for (size_t i = 0; adds && i < extent; i++) {
    x[i] = RoundTo(keeps_sum ? type : TP_F32, RoundTo(TP_F32, x[i] + residual[i]));
  }
  tp_norm_problem problem = OneRow(input, output, random.Pick({0.0F, 1e-5F, 0.5F}));
  problem.rows = rows;
  problem.channels = channels;
  problem.input.row_stride = problem.output.row_stride = stride;
  if (adds) problem.residual = RowsOf(residual, stride);
  if (keeps_sum) problem.sum = RowsOf(sum, stride);
  if (has_weight) problem.weight = RowsOf(weight, 0);
  if (has_bias) problem.bias = RowsOf(bias, 0);
  ASSERT_OK(Normalize(norm, problem));

  for (size_t row = 0; row < rows; row++) {
    const double* first = &x[row * stride];
    const Values normal = Reference(norm, Values(first, first + channels), problem.epsilon);
    for (size_t c = 0, i = row * stride; c < channels; c++, i++) {
      const double factor = has_weight ? weight[c] : 1;
      const double expected = normal[c] * factor + (has_bias ? bias[c] : 0);
      const double error = 1e-6 * std::max(1.0, std::abs(normal[c])) * std::abs(factor);
      if (output[i] != 0 || !EmulatorFlushes(output.type(), expected)) {
        ASSERT_NEAR(output[i], expected, error + Ulp(output.type(), expected)) << row << ", " << c;
      }
      ASSERT_TRUE(!keeps_sum || sum[i] == x[i]) << row << ", " << c;
    }
  }
  EXPECT_TRUE(GapsAre(fresh, channels, stride, 7));
}

TEST(Norm, MatchesTheReference) {
  for (size_t seed = 0; seed < Trials(600) && !HasFailure(); seed++) {
    SCOPED_TRACE(seed);
    Random random(seed);
    CheckAnyProblem(random);
  }
}

TEST(Norm, ALargeMeanCostsNoAccuracy) {
  ExpectRow(Norm::kLayer, Array::Of(TP_F32, {50000, 50001, 50002, 50003}), 1e-5F,
            {-1.341635, -0.447212, 0.447212, 1.341635});
  Random random(1);
  for (const double mean : {1.0, 3e3, -8e6}) {
    ExpectAccurate(Array(TP_F32, 3001).FillUniform(random, mean - 1, mean + 1), 0);
  }
  const Array nearly_flat = Array(TP_F32, 3001).Fill(0.1);
  ExpectRow(Norm::kLayer, nearly_flat, 0, Values(3001, 0));
  nearly_flat.Set(0, std::nextafter(0.1F, 1.0F));
  ExpectAccurate(nearly_flat, 0);
}

TEST(Norm, SquaresNeitherOverflowNorUnderflow) {
  ExpectRow(Norm::kRms, Array(TP_F16, 4096).Fill(300), 1e-6F, Values(4096, 1));
  Random random(2);
  for (const double size : {0.0, 1e-36, 1e-25, 1e-19, 1e-8, 1e18, 1e19, 1e30, 3e38}) {
    SCOPED_TRACE(size);
    for (const float epsilon : {0.0F, 1e-37F, 1e-15F, 1e-5F, 3e38F}) {
      ExpectAccurate(Array(TP_F32, 77).FillUniform(random, 0.99 * size, size), epsilon);
      ExpectAccurate(Array::Of(TP_BF16, {size, -size, size / 2}), epsilon);
    }
  }
}

TEST(Norm, LongRowsDoNotDrift) {
  const Array input = Array(TP_F32, Light() ? 1 << 16 : 1 << 20).Fill(0.1);
  input.Set(5, 30);
  ExpectAccurate(input, 0);
}

TEST(Norm, WhatIsNotFiniteMakesItsRowNaN) {
  for (const Norm norm : {Norm::kLayer, Norm::kRms}) {
    for (const double poison : {kNaN, kInfinity}) {
      ExpectRow(norm, Array::Of(TP_F32, {1, poison, 2}), 1e-5F, Values(3, kNaN));
      const Array row(TP_BF16, 40);
      row.Set(39, poison);
      ASSERT_OK(Normalize(norm, OneRow(row, row, 1e-5F)));
      EXPECT_TRUE(AllAre(row, kNaN));
    }
  }
}

TEST(Norm, BitsDoNotDependOnThreads) {
  Random random(3);
  const Array input = Array(TP_F16, 101 * 500).FillGaussian(random);
  const Array alone(TP_F32, input.size()), shared(TP_F32, input.size());
  for (const Array& output : {alone, shared}) {
    tp_norm_problem problem = OneRow(input, output, 1e-5F);
    problem.rows = 101;
    problem.channels = problem.input.row_stride = problem.output.row_stride = 500;
    problem.residual = problem.input;
    problem.weight = RowsOf(input, 0);
    ASSERT_OK(Normalize(Norm::kLayer, problem, output.data() == shared.data() ? Pool(2) : nullptr));
  }
  EXPECT_TRUE(shared.SameBits(alone));
}

// Rows are measured in groups, by one loop or another, and some need a second look.
TEST(Norm, BitsDoNotDependOnOtherRows) {
  constexpr size_t kRows = 35, kChannels = 150;
  Random random(4);
  for (const tp_type type : {TP_F32, TP_F16, TP_BF16}) {
    const Array input = Array(type, kRows * kChannels).FillGaussian(random);
    const Array weight = Array(type, kChannels).FillGaussian(random);
    for (size_t c = 0; c < kChannels; c++) {
      input.Set(3 * kChannels + c, 0);
      input.Set(20 * kChannels + c, input[c] + 100);
      input.Set(c % kRows * kChannels + c, -0.0);
    }
    input.Set(33 * kChannels, kInfinity);
    for (const Norm norm : {Norm::kLayer, Norm::kRms}) {
      const Array together(type, input.size()), apart(type, input.size());
      tp_norm_problem problem = OneRow(input, together, 0);
      problem.channels = problem.input.row_stride = problem.output.row_stride = kChannels;
      problem.weight = RowsOf(weight, 0);
      problem.rows = kRows;
      ASSERT_OK(Normalize(norm, problem));
      problem.rows = 1;
      for (size_t row = 0; row < kRows; row++) {
        const size_t offset = row * kChannels * (type == TP_F32 ? 4 : 2);
        problem.input.data = input.as<char>() + offset;
        problem.output.data = apart.as<char>() + offset;
        ASSERT_OK(Normalize(norm, problem));
      }
      EXPECT_TRUE(together.SameBits(apart));
    }
  }
}

// Operands that are all bf16 have loops of their own, which round without looking for NaN.
TEST(Norm, Bf16RoundsAsTheGeneralLoopDoes) {
  constexpr size_t kChannels = 4096;
  Random random(5);
  const Array input = Array(TP_BF16, kChannels).FillGaussian(random);
  const Array weight = Array(TP_BF16, kChannels).FillGaussian(random), wide(TP_F32, kChannels);
  weight.as<uint16_t>()[6] = 0x7FFF;
  weight.as<uint16_t>()[9] = 0xFFFF;
  for (size_t c = 0; c < kChannels; c++) wide.Set(c, weight[c]);
  for (const Norm norm : {Norm::kLayer, Norm::kRms}) {
    const Array narrow(TP_BF16, kChannels), general(TP_F32, kChannels);
    for (const bool is_narrow : {true, false}) {
      tp_norm_problem problem = OneRow(input, is_narrow ? narrow : general, 0);
      problem.weight = RowsOf(is_narrow ? weight : wide, 0);
      ASSERT_OK(Normalize(norm, problem));
    }
    for (size_t c = 0; c < kChannels; c++) {
      ASSERT_TRUE(Close(narrow[c], RoundTo(TP_BF16, general[c]), 0)) << c;
    }
  }
}

TEST(Norm, RefusesBadArgumentsByName) {
  const Array input(TP_F32, 16), output = Array(TP_F32, 16).Fill(7);
  using Problem = tp_norm_problem;
  const auto status_with = [&](void (*change)(Problem&)) {
    Problem p = OneRow(input.Part(TP_F32, 0, 8), output, 0);
    p.rows = 2;
    change(p);
    const xnn_status checked = tp_norm_check(&p);
    EXPECT_EQ(tp_layer_norm(&p, nullptr), checked);
    EXPECT_EQ(tp_rms_norm(&p, nullptr), checked);
    return checked;
  };
  const std::pair<void (*)(Problem&), const char*> invalid[] = {
      {[](Problem& p) { p.channels = 0; }, "channels is 0"},
      {[](Problem& p) { p.epsilon = -1; }, "epsilon"},
      {[](Problem& p) { p.epsilon = kNaN; }, "epsilon"},
      {[](Problem& p) { p.input.data = nullptr; }, "input is NULL"},
      {[](Problem& p) { p.output.type = TP_NONE; }, "output has type none"},
      {[](Problem& p) { p.rows = SIZE_MAX; }, "too large"},
      {[](Problem& p) { p.output.row_stride = 7; }, "output has row stride 7"},
      {[](Problem& p) { p.input = tp_row_major(TP_F16, p.output.data, 8); }, "overlaps input"},
      {[](Problem& p) { p.bias = tp_per_column(TP_F32, p.output.data); }, "overlaps bias"},
      {[](Problem& p) { p.sum = p.input; }, "without a residual"},
      {[](Problem& p) { p.residual = p.sum = p.output; }, "output overlaps sum"},
  };
  const std::pair<void (*)(Problem&), const char*> unsupported[] = {
      {[](Problem& p) { p.input.column_stride = 0; }, "input has column stride 0"},
      {[](Problem& p) { p.weight = p.input; }, "weight has row stride 8"},
      {[](Problem& p) { p.residual = tp_row_major(TP_F16, p.input.data, 8); }, "residual has type"},
      {[](Problem& p) { p.flags = XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC; }, "CONSISTENT"},
  };
  for (const auto& [change, words] : invalid) ExpectInvalid(status_with(change), {words});
  for (const auto& [change, words] : unsupported) {
    ExpectRefusal(status_with(change), xnn_status_unsupported_parameter, {words});
  }
  ASSERT_OK(status_with([](Problem& p) { p.rows = 0; }));
  EXPECT_TRUE(AllAre(output, 7));
}

}  // namespace
}  // namespace tilepack_test
