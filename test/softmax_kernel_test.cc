// Each softmax pass alone, on every instruction set that the processor has.
#include <cstring>

#include "test/softmax_reference.h"
#include "test/support/environment.h"

extern "C" {
#include "src/registry/registry.h"
#include "src/softmax/kernels.h"
}

namespace tilepack_test {
namespace {

// A block of random logits. Each buffer ends with its last row's last channel, at an unreadable
// page.
struct Block {
  tp_softmax_block block{};
  size_t stride;
  Array input, mask, staged, output;

  size_t Count(size_t row) const { return block.channels + row * block.growth; }
  size_t StagedAt(size_t row, size_t j) const {
    return row * block.staged_stride / sizeof(float) + j;
  }
  double Staged(size_t row, size_t j) const { return staged[StagedAt(row, j)]; }
  double Logit(size_t row, size_t j) const {
    const double x = input[row * stride + j] * block.scale;
    return RoundTo(TP_F32, mask.data() != nullptr ? x + mask[row * stride + j] : x);
  }

  Block(Random& random, tp_type type, int form, size_t channels) {
    block.rows = random.OneIn(4) ? random.Size(1, TP_BLOCK_ROWS / (channels > 32 ? 8 : 1)) : 2;
    block.channels = channels;
    block.growth = random.OneIn(3) ? 1 : 0;
    block.output_channels = Count(block.rows - 1);
    stride = block.output_channels + random.Size(0, 1);
    block.dense = stride == channels;
    const size_t size = Extent(block.rows, block.output_channels, stride);
    input = Array(type, size).FillUniform(random, -8, type == TP_U8 ? 255 : 8);
    output = Array(type, size).Fill(7);
    if (form >= tp_logits_masked) {
      mask = Array(form == tp_logits_masked ? type : TP_F32, size).FillUniform(random, -2, 2);
      block.mask = mask.as<char>();
      block.mask_stride = stride * SizeOf(mask.type());
    }
    const size_t staged_stride = std::max<size_t>(block.output_channels, TP_MIN_STAGED);
    staged = Array(TP_F32, block.rows * staged_stride);
    block.scale = form == tp_logits_plain ? 1 : 0.125F;
    block.input = input.as<char>();
    block.staged = staged.as<char>();
    block.output = output.as<char>();
    block.input_stride = block.output_stride = stride * SizeOf(type);
    block.staged_stride = staged_stride * sizeof(float);
  }
};

// Every remainder of a main loop's step, and lengths around the first compensated sum.
std::vector<size_t> Lengths() {
  std::vector<size_t> lengths = {128, 129, 577};
  for (size_t n = 1; n <= 81; n += Light() ? n + 1 : 1) lengths.push_back(n);
  return lengths;
}

std::vector<const tp_softmax_kernels*> AllKernels() {
  std::vector<const tp_softmax_kernels*> all;
  for (int isa = 0; isa < TP_ISA_COUNT; isa++) {
    const tp_kernel_set* set = tp_built_kernels[isa];
    if (set != nullptr && set->softmax != nullptr && tp_cpu.supports[isa])
      all.push_back(set->softmax);
  }
  EXPECT_FALSE(all.empty());
  return all;
}

using Check = void (*)(const tp_softmax_reader&, const tp_softmax_writer&, Block&);

// Runs `check` for every instruction set, type, length and form under `forms`. u8 has one form.
void ForEachPass(Check check, int forms = TP_LOGIT_FORM_COUNT) {
  Random random(1);
  const auto all = AllKernels();
  for (const tp_type type : {TP_F16, TP_BF16, TP_F32, TP_U8}) {
    for (int i = 0; i < (type == TP_U8 ? 1 : forms); i++) {
      const int form = type == TP_U8 ? tp_logits_scaled : i;
      for (const size_t channels : Lengths()) {
        Block b(random, type, form, channels);
        for (const tp_softmax_kernels* kernels : all) {
          check(*kernels->readers[type][form], *kernels->writers[type], b);
          ASSERT_FALSE(testing::Test::HasFailure())
              << kernels->name << " " << NameOf(type) << ", form " << form << ", " << b.block.rows
              << " x " << channels << ", growth " << b.block.growth;
        }
      }
    }
  }
}

// Whether the rows of the output hold `expected` (laid out as the staged values) rounded to their
// type, give or take `slack`, and nothing else was written.
bool WroteOnly(const Block& b, const std::vector<double>& expected, double slack) {
  const tp_type type = b.output.type();
  for (size_t at = 0; at < b.output.size(); at++) {
    const size_t i = at / b.stride, j = at % b.stride;
    double wanted = 7;
    if (j < b.Count(i)) {
      wanted = expected[b.StagedAt(i, j)];
      if (type == TP_U8) wanted = std::min(wanted * 256, 255.0);
    }
    const double half_step = type == TP_U8 ? 0.5 : Ulp(type, wanted) / 2;
    if (!Close(b.output[at], wanted, half_step + slack * std::abs(wanted))) return false;
  }
  return true;
}

TEST(SoftmaxKernel, Max) {
  ForEachPass([](const tp_softmax_reader& reader, const tp_softmax_writer&, Block& b) {
    float maxima[TP_BLOCK_ROWS];
    b.staged.Fill(kNaN);
    reader.max(&b.block, maxima);
    for (size_t i = 0; i < b.block.rows; i++) {
      double largest = -kInfinity;
      for (size_t j = 0; j < b.Count(i); j++) {
        ASSERT_EQ(b.Staged(i, j), b.Logit(i, j));
        largest = std::max(largest, b.Staged(i, j));
      }
      ASSERT_EQ(maxima[i], largest);
    }
  });
}

TEST(SoftmaxKernel, Exp) {
  ForEachPass([](const tp_softmax_reader& reader, const tp_softmax_writer&, Block& b) {
    float sums[TP_BLOCK_ROWS];
    b.staged.Fill(kNaN);
    ASSERT_TRUE(reader.exp(&b.block, sums, nullptr));
    for (size_t i = 0; i < b.block.rows; i++) {
      double sum = 0;
      for (size_t j = 0; j < b.Count(i); j++) {
        const double expected = std::exp(b.Logit(i, j)) * (1 << TP_SOFTMAX_LIFT);
        ASSERT_NEAR(b.Staged(i, j), expected, 6e-7 * expected);
        sum += b.Staged(i, j);
      }
      ASSERT_NEAR(sums[i], sum, 4e-7 * sum);
    }
  });
}

TEST(SoftmaxKernel, ExpReportsARowOutOfRange) {
  ForEachPass(
      [](const tp_softmax_reader& reader, const tp_softmax_writer&, Block& b) {
        if (b.input.type() == TP_U8) return;
        float sums[TP_BLOCK_ROWS];
        const size_t row = b.block.channels % b.block.rows;
        for (const double value : {-40.0F, 53.0F, 89.0F, 200.0F, 60000.0F, kInfinity, kNaN}) {
          for (size_t j = 0; j < b.Count(row); j++) b.input.Set(row * b.stride + j, value);
          ASSERT_FALSE(reader.exp(&b.block, sums, nullptr)) << value;
          for (size_t i = 0; i < b.block.rows; i++) ASSERT_EQ(tp_sum_in_range(sums[i]), i != row);
        }
      },
      1);
}

TEST(SoftmaxKernel, ExpOfAnyMaskValueIsZero) {
  ForEachPass(
      [](const tp_softmax_reader& reader, const tp_softmax_writer&, Block& b) {
        const tp_type type = b.input.type();
        if (type == TP_U8 || b.block.channels < 2) return;
        float sums[TP_BLOCK_ROWS];
        for (const double value :
             {-200.0, -1e4, -3e5, -1e9, -1e20, -1e30, Lowest(type), -HUGE_VAL}) {
          b.input.Set(1, value);
          ASSERT_TRUE(reader.exp(&b.block, sums, nullptr)) << value;
          ASSERT_TRUE(b.Staged(0, 1) == 0 && !std::signbit(b.Staged(0, 1))) << value;
        }
      },
      1);
}

TEST(SoftmaxKernel, ExpWritesTheEarlierBlockAsScaleWould) {
  ForEachPass([](const tp_softmax_reader& reader, const tp_softmax_writer& writer, Block& b) {
    tp_softmax_block earlier = b.block;
    if (!reader.writes_earlier_block || earlier.channels <= earlier.growth * earlier.rows) return;
    earlier.channels -= earlier.growth * earlier.rows;
    const Array expected = b.output.Fill(7).CopyAs(b.output.type());
    for (size_t at = 0; at < expected.size(); at++) {
      if (at % b.stride < earlier.output_channels) expected.Set(at, 0);
    }
    earlier.output = expected.as<char>();
    float sums[TP_BLOCK_ROWS], sums_alone[TP_BLOCK_ROWS];
    reader.exp(&b.block, sums_alone, nullptr);
    reader.exp(&earlier, sums, nullptr);
    writer.scale(&earlier, sums);
    reader.exp(&b.block, sums, b.block.output);
    ASSERT_TRUE(b.output.SameBits(expected));
    ASSERT_TRUE(std::equal(sums, sums + b.block.rows, sums_alone));
  });
}

TEST(SoftmaxKernel, ScaleAndSubtract) {
  ForEachPass(
      [](const tp_softmax_reader&, const tp_softmax_writer& writer, Block& b) {
        Random random(b.block.channels);
        b.staged.FillUniform(random, 0, 1);
        const Array firsts = Array(TP_F32, b.block.rows).FillUniform(random, 1, 3);
        const Array seconds = Array(TP_F32, b.block.rows).FillUniform(random, 0, 3);
        std::vector<double> quotients(b.staged.size()), differences(b.staged.size());
        for (size_t at = 0; at < b.staged.size(); at++) {
          const size_t i = at / b.StagedAt(1, 0);
          quotients[at] = b.staged[at] / firsts[i];
          differences[at] = b.staged[at] - firsts[i] - seconds[i];
        }
        b.output.Fill(7);
        writer.scale(&b.block, firsts.as<float>());
        ASSERT_TRUE(WroteOnly(b, quotients, 1.2e-7));
        if (b.output.type() == TP_U8) return;
        writer.subtract(&b.block, firsts.as<float>(), seconds.as<float>());
        ASSERT_TRUE(WroteOnly(b, differences, 1.2e-7));
      },
      1);
}

TEST(SoftmaxKernel, ExpStagedOverItsWholeRange) {
  Random random(2);
  for (const tp_softmax_kernels* kernels : AllKernels()) {
    for (const size_t count : Lengths()) {
      const float power = random.Integer(-TP_SOFTMAX_MAX_POWER, TP_SOFTMAX_MAX_POWER);
      const double centre = power * M_LN2;
      const size_t room = std::max<size_t>(count, TP_MIN_STAGED);
      const Array logits = Array(TP_F32, room).FillUniform(random, centre - 86, centre + 1);
      logits.Set(0, centre);
      const Array staged = logits.CopyAs(TP_F32);
      const float unkept = kernels->exp_staged(staged.as<float>(), count, 0, power, false);
      ASSERT_TRUE(staged.SameBits(logits));
      ASSERT_EQ(kernels->exp_staged(staged.as<float>(), count, 0, power, true), unkept);
      ASSERT_NEAR(staged[0], 1, 1e-3);
      for (size_t j = 0; j < count; j++) {
        const double ratio = std::exp(logits[j] - logits[0]);
        ASSERT_NEAR(staged[j] / staged[0], ratio, 1e-6 * ratio)
            << kernels->name << " " << logits[j];
      }
    }
  }
}

TEST(SoftmaxKernel, WidenMask) {
  Random random(3);
  for (const tp_type type : {TP_F16, TP_BF16, TP_F32}) {
    for (const size_t count : Lengths()) {
      const size_t step = random.Size(0, 2);
      const Array mask = Array(type, Extent(1, count, 0, step)).FillUniform(random, -9, 9);
      const tp_matrix matrix = tp_strided(type, mask.data(), 0, step);
      const Array widened(TP_F32, std::max<size_t>(count, TP_MIN_STAGED));
      for (const tp_softmax_kernels* kernels : AllKernels()) {
        kernels->widen_mask(&matrix, count, widened.Fill(kNaN).as<float>());
        for (size_t j = 0; j < count; j++) ASSERT_EQ(widened[j], mask[j * step]) << kernels->name;
      }
    }
  }
}

}  // namespace
}  // namespace tilepack_test
