// Outputs that overlap inputs: each call gives the right result, or refuses before it writes.
#include <gtest/gtest.h>

#include <cstdint>
#include <cstring>
#include <set>
#include <vector>

#include "test/softmax_reference.h"
#include "test/support/checks.h"
#include "test/support/layer.h"
#include "test/support/steps.h"

extern "C" {
#include "src/base/overlap.h"
}

namespace tilepack_test {
namespace {

struct View {
  tp_matrix matrix;
  size_t rows, columns;

  tp_footprint Footprint() const { return tp_matrix_footprint(&matrix, rows, columns); }

  std::set<uintptr_t> Bytes() const {
    std::set<uintptr_t> bytes;
    const size_t size = SizeOf(matrix.type);
    for (size_t index = 0; index < rows * columns * size; index++) {
      const size_t i = index / size / columns, j = index / size % columns;
      bytes.insert(reinterpret_cast<uintptr_t>(matrix.data) +
                   (i * matrix.row_stride + j * matrix.column_stride) * size + index % size);
    }
    return bytes;
  }
};

View RowsOf(const Array& array, size_t rows, size_t columns, size_t stride) {
  return {tp_row_major(array.type(), array.data(), stride), rows, columns};
}

bool ShareAByte(const View& a, const View& b) {
  const std::set<uintptr_t> taken = a.Bytes();
  for (const uintptr_t byte : b.Bytes()) {
    if (taken.count(byte) != 0) return true;
  }
  return false;
}

// Memory in which arrays are put at random, so close together that many of them overlap.
class Arena {
 public:
  Arena(Random& random, size_t reach) : random_(random), reach_(reach) {}

  Array Place(tp_type type, size_t size) const {
    const size_t first = random_.OneIn(6) ? 0 : random_.Size(0, reach_ / SizeOf(type));
    return bytes_.Part(type, first, size);
  }

  Array PlaceCopy(const Array& array) const {
    const Array copy = Place(array.type(), array.size());
    std::memcpy(copy.data(), array.data(), array.bytes());
    return copy;
  }

  // Checks that `call` refuses if `overlaps` and leaves everything as it was, or else succeeds.
  template <typename Call>
  void ExpectRefusedIf(bool overlaps, const Call& call) const {
    const std::vector<char> before(bytes_.as<char>(), bytes_.as<char>() + bytes_.size());
    const xnn_status status = call();
    if (!overlaps) {
      ASSERT_OK(status);
      return;
    }
    ExpectInvalid(status, {"overlaps"});
    EXPECT_EQ(std::memcmp(before.data(), bytes_.data(), before.size()), 0);
  }

 private:
  Random& random_;
  size_t reach_;
  Array bytes_ = Array(TP_U8, 1 << 14);
};

TEST(Overlap, AgreesWithComparingEveryByte) {
  Random random(1);
  const Array memory(TP_U8, 1 << 12);
  const auto any_view = [&](size_t longest_stride) {
    const tp_type type = random.Pick({TP_I8, TP_F16, TP_F32, TP_F64});
    return View{tp_strided(type, memory.as<char>() + random.Size(0, 3 * longest_stride),
                           random.Size(0, longest_stride), random.Size(0, longest_stride)),
                random.Size(0, 5), random.Size(0, 5)};
  };
  size_t overlapping = 0;
  const size_t trials = Trials(20000);
  for (size_t trial = 0; trial < trials; trial++) {
    const size_t longest_stride = random.Pick({4, 12, 40});
    const View a = any_view(longest_stride), b = any_view(longest_stride);
    const bool expected = ShareAByte(a, b);
    ASSERT_EQ(tp_overlap(a.Footprint(), b.Footprint()), expected) << "trial " << trial;
    ASSERT_EQ(tp_overlap(b.Footprint(), a.Footprint()), expected) << "trial " << trial;
    overlapping += expected;
  }
  EXPECT_TRUE(overlapping > trials / 5 && overlapping < trials * 4 / 5);
}

TEST(Overlap, FindsElementsOfOneMatrixThatCoincide) {
  Random random(8);
  for (size_t trial = 0; trial < Trials(4000); trial++) {
    const tp_matrix matrix = tp_strided(TP_U8, nullptr, random.Size(0, 12), random.Size(0, 12));
    const View view = {matrix, random.Size(1, 6), random.Size(1, 6)};
    ASSERT_EQ(tp_overlaps_itself(&matrix, view.rows, view.columns),
              view.Bytes().size() != view.rows * view.columns)
        << "trial " << trial;
  }
}

// Visiting each row of these would take days.
TEST(Overlap, SettlesTheUsualLayoutsAtAnySize) {
  constexpr size_t kRows = size_t{1} << 44, kColumns = 1000;
  const Array memory(TP_F32, 2 * kColumns);
  const auto at = [&](size_t first, size_t column_stride) {
    const tp_matrix matrix =
        tp_strided(TP_F32, memory.as<float>() + first, 2 * kColumns, column_stride);
    return tp_matrix_footprint(&matrix, kRows, kColumns);
  };
  EXPECT_FALSE(tp_overlap(at(0, 1), at(kColumns, 1)));
  EXPECT_TRUE(tp_overlap(at(0, 1), at(kColumns - 1, 1)));
  EXPECT_TRUE(tp_overlap(at(0, 1), at(kColumns + 1, 1)));
  EXPECT_FALSE(tp_overlap(at(0, 2), at(1, 2)));
  EXPECT_TRUE(tp_overlap(at(0, 2), at(2, 2)));
  const View every_fourth = {tp_row_major(TP_F32, memory.data(), 4), kRows, 1};
  const View every_sixth = {tp_row_major(TP_F32, memory.as<float>() + 1, 6), kRows, 1};
  EXPECT_FALSE(tp_overlap(every_fourth.Footprint(), every_sixth.Footprint()));
}

TEST(Overlap, FullyConnectedRefusesToWorkInPlace) {
  const Layer layer(FindVariant("f32"), 256, 256);
  Batch batch = layer.MakeBatch(8);
  batch.output = batch.input;
  ExpectInvalid(layer.RunOnce(batch), {"output overlaps input"});
}

TEST(Overlap, FullyConnectedRefusesOnlyASharedByte) {
  Random random(2);
  for (size_t trial = 0; trial < Trials(600) && !HasFailure(); trial++) {
    const Variant& variant = Variants()[trial % Variants().size()];
    Layer layer(variant, variant.ValidK(random.Size(1, 20)), random.Size(1, 20));
    layer.Randomize(random, true);
    layer.input_stride = 256 / SizeOf(variant.input);
    layer.output_stride = random.Pick({256, 256, 128}) / SizeOf(variant.output);
    Batch apart = layer.RandomBatch(random.Size(1, 4), random, true);
    const size_t m = apart.m;
    const Arena arena(random, 400);
    Batch batch = {m, arena.PlaceCopy(apart.input),
                   arena.Place(variant.output, apart.output.size()), Array()};
    const View output = RowsOf(batch.output, m, layer.n, layer.output_stride);
    const View input = RowsOf(batch.input, m, layer.k, layer.input_stride);
    bool overlaps = ShareAByte(output, input);
    if (variant.family == Family::kDynamicInput) {
      batch.parameters = arena.PlaceCopy(apart.parameters);
      if (ShareAByte(RowsOf(batch.parameters, 1, 2 * m, 0), input)) continue;
      overlaps |= ShareAByte(RowsOf(batch.parameters, 1, 2 * m, 0), output);
    }
    arena.ExpectRefusedIf(overlaps, [&] { return layer.RunOnce(batch); });
    if (!overlaps) {
      apart.output = batch.output;
      EXPECT_EQ(layer.Mismatch(apart, true), "");
    }
  }
}

// Whether converting value by value, in order, would overwrite one before it is read.
bool ConvertOvertakes(const View& output, const View& input) {
  for (size_t i = 0; i < input.rows; i++) {
    const char* written =
        static_cast<const char*>(output.matrix.data) + i * output.matrix.row_stride;
    const View row = {tp_row_major(TP_I8, written, 0), 1, input.columns};
    for (size_t later = i; later < input.rows; later++) {
      const tp_matrix read = tp_submatrix(&input.matrix, later, 0);
      if ((later > i || written > read.data) && ShareAByte(row, {read, 1, input.columns})) {
        return true;
      }
    }
  }
  return false;
}

TEST(Overlap, ConvertMayOverwriteOnlyWhatItHasRead) {
  Random random(3);
  for (size_t trial = 0; trial < Trials(800) && !HasFailure(); trial++) {
    const ConvertCalls calls = {random.Pick({TP_F16, TP_F32})};
    const size_t m = random.Size(1, 4), channels = random.Size(1, random.Pick({9, 150}));
    const size_t input_stride = channels * random.Size(1, 2);
    const size_t output_stride = channels * random.Pick({1, 2, 4, 8});
    const auto convert = [&](const Array& input, const Batch& batch, const Array& sums) {
      Owned<xnn_operator> op;
      xnn_status status = calls.Create(op.out());
      if (status == xnn_status_success) {
        status = calls.Reshape(op.get(), m, channels, input_stride, output_stride);
      }
      if (status == xnn_status_success) status = calls.Setup(op.get(), input, batch, sums);
      return status == xnn_status_success ? xnn_run_operator(op.get(), nullptr) : status;
    };
    const Array values =
        Array(calls.type, Extent(m, channels, input_stride)).FillUniform(random, -1, 1);
    const Batch apart = {m, Array(TP_I8, Extent(m, channels, output_stride)), Array(),
                         Array(TP_I32, 2 * m)};
    ASSERT_OK(convert(values, apart, Array()));

    const Arena arena(random, 16 * channels);
    const Array input = arena.PlaceCopy(values);
    const Batch batch = {m, arena.Place(TP_I8, apart.input.size()), Array(),
                         trial % 3 == 0 ? arena.Place(TP_I32, 2 * m) : Array(TP_I32, 2 * m)};
    const Array sums = trial % 4 == 0 ? arena.Place(TP_F32, m) : Array(TP_F32, m);
    const View read = RowsOf(input, m, channels, input_stride);
    const View levels = RowsOf(batch.input, m, channels, output_stride);
    const View params = RowsOf(batch.parameters, 1, 2 * m, 0), summed = RowsOf(sums, 1, m, 0);
    const bool refused = ConvertOvertakes(levels, read) || ShareAByte(params, read) ||
                         ShareAByte(params, levels) || ShareAByte(summed, read) ||
                         ShareAByte(summed, levels) || ShareAByte(summed, params);
    arena.ExpectRefusedIf(refused, [&] { return convert(input, batch, sums); });
    if (refused) continue;
    ASSERT_TRUE(batch.parameters.SameBits(apart.parameters));
    for (size_t i = 0; i < m * channels; i++) {
      const size_t index = i / channels * output_stride + i % channels;
      ASSERT_EQ(batch.input[index], apart.input[index]) << "trial " << trial;
    }
  }
}

TEST(Overlap, ConvertInPlaceKeepsItsRowsInOrderOnAPool) {
  constexpr size_t kRows = 400, kChannels = 1000;
  Random random(4);
  const Array values = Array(TP_F32, kRows * kChannels).FillUniform(random, -1, 1);
  const ConvertCalls calls = {TP_F32};
  const Batch apart = {kRows, Array(TP_I8, values.size()), Array(), Array(TP_I32, 2 * kRows)};
  ASSERT_OK(calls.RunOnce(values, apart));
  const Batch batch = {kRows, values.Part(TP_I8, 0, values.size()), Array(), apart.parameters};
  Owned<xnn_operator> op;
  ASSERT_OK(calls.Create(op.out()));
  ASSERT_OK(calls.Reshape(op.get(), kRows, kChannels, kChannels, kChannels, Pool(2)));
  ASSERT_OK(calls.Setup(op.get(), values, batch));
  tp_plan_info plan;
  ASSERT_OK(tp_operator_plan(op.get(), &plan));
  EXPECT_EQ(plan.threads, 1U);
  ASSERT_OK(xnn_run_operator(op.get(), Pool(2)));
  EXPECT_TRUE(batch.input.SameBits(apart.input));
}

// The case with its input and output in `arena`.
tp_softmax_problem Placed(const SoftmaxCase& c, const Arena& arena) {
  tp_softmax_problem p = c.problem;
  p.output = arena.Place(p.type, c.output.size()).data();
  p.input = arena.PlaceCopy(c.input).data();
  return p;
}

testing::AssertionResult HasTheResult(const tp_softmax_problem& p, const SoftmaxCase& c) {
  const size_t size = SizeOf(p.type);
  for (size_t i = 0; i < p.rows; i++) {
    const size_t offset = i * p.output_stride * size;
    std::memcpy(c.output.as<char>() + offset, static_cast<char*>(p.output) + offset,
                p.channels * size);
  }
  return c.Matches();
}

TEST(Overlap, SoftmaxOperatorsTakeAnyOverlap) {
  Random random(5);
  for (size_t trial = 0; trial < Trials(600); trial++) {
    const size_t channels = random.Size(1, random.Pick({9, 90}));
    SoftmaxCase c(random.Pick({TP_F16, TP_F32, TP_U8}), random.Size(1, 9), channels,
                  random.Size(0, 2 * channels), random.Size(0, 2 * channels));
    c.input.FillUniform(random, 0, 8);
    c.problem.scale = 1;
    const Arena arena(random, 4 * channels * SizeOf(c.problem.type));
    const tp_softmax_problem p = Placed(c, arena);
    ASSERT_OK(RunSoftmaxOperator(p, Pool(2)));
    ASSERT_TRUE(HasTheResult(p, c)) << "trial " << trial;
  }
}

TEST(Overlap, FusedSoftmaxRefusesAllButWorkingInPlace) {
  Random random(6);
  for (size_t trial = 0; trial < Trials(800) && !HasFailure(); trial++) {
    const size_t rows = random.Size(1, 4), channels = random.Size(1, 12);
    SoftmaxCase c(random.Pick({TP_F16, TP_F32}), rows, channels, 40 - channels,
                  random.Pick({40, 40, 20}) - channels);
    c.input.FillUniform(random, -4, 4);
    const Arena arena(random, 200);
    tp_softmax_problem p = Placed(c, arena);
    const View input = {tp_row_major(p.type, p.input, p.input_stride), rows, channels};
    const View output = {tp_row_major(p.type, p.output, p.output_stride), rows, channels};
    bool refused = ShareAByte(input, output) && input.Bytes() != output.Bytes();
    if (trial % 2 == 0) {
      c.AddMask(TP_F32, random.Pick({0, 40}), random.Size(1, 2));
      p.mask = c.problem.mask;
      p.mask.data = arena.Place(TP_F32, c.mask.size()).data();
      const View mask = {p.mask, rows, channels};
      for (const uintptr_t byte : mask.Bytes()) {  // The reference has a mask of zeros.
        *reinterpret_cast<char*>(byte) = 0;        // NOLINT(performance-no-int-to-ptr)
      }
      if (ShareAByte(mask, input)) continue;
      refused |= ShareAByte(mask, output);
    }
    arena.ExpectRefusedIf(refused, [&] { return tp_softmax(&p, nullptr); });
    ASSERT_TRUE(refused || HasTheResult(p, c)) << "trial " << trial;
  }
}

TEST(Overlap, CausalSoftmaxMayWriteWhereItReadsNothing) {
  const Array memory = Array::Of(TP_F32, {3, 3, 9, 9, 9, 9});
  tp_softmax_problem p = {1, 4, TP_F32, memory.data(), 4, memory.as<float>() + 2, 4, 0, {}, 1, 0};
  p.mask = tp_per_column(TP_F32, memory.data());
  ExpectInvalid(tp_softmax(&p, nullptr), {"overlaps"});
  p.flags = TP_SOFTMAX_CAUSAL;
  ASSERT_OK(tp_softmax(&p, nullptr));
  EXPECT_TRUE(memory.SameBits(Array::Of(TP_F32, {3, 3, 0.5, 0.5, 0, 0})));
}

// start + a * b + outer_x * outer_y, times a factor: one operand at a time lies beside the output.
TEST(Overlap, GemmRefusesEveryOperandThatIsNotTheOutputItself) {
  enum { kStart, kA, kB, kOuterX, kOuterY, kFactor, kOperands };
  Random random(7);
  for (size_t trial = 0; trial < Trials(1200) && !HasFailure(); trial++) {
    const size_t m = random.Size(1, 4), n = random.Size(1, 4), k = random.Size(1, 4);
    const size_t chosen = trial % kOperands;
    const Array near = Array(TP_F32, 400).FillIntegers(random, -3, 3);
    const Array far = near.CopyAs(TP_F32);
    const auto view = [&](const Array& array, size_t rows, size_t columns) {
      const float* data = array.as<float>() + random.Size(0, 9);
      const size_t step = random.Size(1, 2);
      return View{
          random.OneIn(4) ? tp_strided(TP_F32, data, step, 16) : tp_strided(TP_F32, data, 16, step),
          rows, columns};
    };
    const View output = view(near, m, n);
    View x[kOperands];
    for (size_t i = 0; i < kOperands; i++) {
      x[i] = view(i == chosen ? near : far, i == kB ? k : m, i == kA ? k : n);
    }
    std::vector<double> expected;
    bool is_output = chosen != kA && chosen != kB;
    for (size_t index = 0; index < m * n; index++) {
      const size_t i = index / n, j = index % n;
      const auto at = [&](size_t operand) { return Element(x[operand].matrix, i, j); };
      double sum = at(kStart) + at(kOuterX) * at(kOuterY);
      for (size_t p = 0; p < k; p++)
        sum += Element(x[kA].matrix, i, p) * Element(x[kB].matrix, p, j);
      expected.push_back(sum * at(kFactor));
      is_output &=
          tp_submatrix(&x[chosen].matrix, i, j).data == tp_submatrix(&output.matrix, i, j).data;
    }
    Owned<tp_weights> weights;
    ASSERT_OK(tp_pack_weights(k, n, x[kB].matrix, TP_F32, 0, weights.out()));
    const bool packed = chosen != kB && random.OneIn(2);
    const tp_step steps[] = {tp_start(x[kStart].matrix),
                             packed ? tp_packed_product(x[kA].matrix, weights.get())
                                    : tp_product(x[kA].matrix, x[kB].matrix, k),
                             tp_add_outer(x[kOuterX].matrix, x[kOuterY].matrix),
                             tp_apply(TP_MULTIPLY, x[kFactor].matrix), tp_store(output.matrix)};
    const xnn_status status = tp_gemm(m, n, steps, 5, 0, nullptr);
    if (!is_output && ShareAByte(output, x[chosen])) {
      ExpectInvalid(status, {"overlaps"});
      ASSERT_TRUE(near.SameBits(far));
      continue;
    }
    ASSERT_OK(status);
    for (size_t index = 0; index < m * n; index++) {
      ASSERT_EQ(Element(output.matrix, index / n, index % n), expected[index]) << "trial " << trial;
    }
  }
}

}  // namespace
}  // namespace tilepack_test
