// XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC gives the same bits on every instruction set with FMA.
// Products are compared with a scalar model. Softmax and convert are compared with recorded hashes,
// which hold them to one answer on all sets; other tests check that the answer is accurate.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <cstring>

#include "test/softmax_reference.h"
#include "test/support/checks.h"
#include "test/support/layer.h"

namespace tilepack_test {
namespace {

constexpr uint32_t kConsistent = XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC;

class Consistent : public testing::Test {
 protected:
  void SetUp() override {
    if (InstructionSetIsOneOf({"portable", "avx", "f16c"})) GTEST_SKIP() << "there is no FMA";
  }
};

// FNV-1a over the elements' values, with one code for every NaN.
class Hash {
 public:
  void Add(const Array& array) {
    for (size_t i = 0; i < array.size(); i++) {
      const float value = static_cast<float>(array[i]);
      uint32_t bits = ~0U;
      if (!std::isnan(value)) std::memcpy(&bits, &value, sizeof(bits));
      value_ = (value_ ^ bits) * 0x100000001B3;
    }
  }
  uint64_t value() const { return value_; }

 private:
  uint64_t value_ = 0xCBF29CE484222325;
};

TEST_F(Consistent, Softmax) {
  Random random(1);
  Hash hash;
  for (size_t trial = 0; trial < 200; trial++) {
    // f16 results stay normal, since some emulators flush the subnormal ones.
    const tp_type type = trial % 40 == 0 ? TP_F32 : random.Pick({TP_F16, TP_BF16, TP_F32, TP_U8});
    const size_t channels = trial % 40 == 0 ? random.Size(8000, 18000) : random.Size(1, 150);
    const size_t rows = channels > 150 ? 1 : random.Size(1, 6);
    SoftmaxCase c(type, rows, channels, random.Size(0, 1));
    tp_softmax_problem& p = c.problem;
    const double centre = type == TP_U8 ? 100 : random.Pick({4, 4, -40, 100, 1000});
    const double spread = type == TP_F16 ? 1.5 : random.Pick({2, 8, 60});
    c.input.FillUniform(random, centre - spread, centre + spread);
    p.flags = kConsistent;
    p.scale = type == TP_U8 ? 0.11F : 1;
    if (type == TP_U8 || (type != TP_BF16 && trial % 3 == 1)) {
      ASSERT_OK(RunSoftmaxOperator(p, nullptr));
    } else {
      p.scale = random.Pick({1.0F, 0.3F});
      p.flags |= random.Pick({0, 0, TP_SOFTMAX_LOG});
      p.flags |= random.Pick({0, TP_SOFTMAX_CAUSAL});
      p.causal_offset = static_cast<ptrdiff_t>(channels / 2);
      if (random.OneIn(2)) {
        const tp_type mask_type = random.Pick({type, TP_F32});
        c.AddMask(mask_type, channels, random.Size(0, 2));
        c.mask.FillUniform(random, 0.5, 1);
      }
      ASSERT_OK(tp_softmax(&p, nullptr));
    }
    hash.Add(c.output);
  }
  EXPECT_EQ(hash.value(), 0x0DDC38BF707AB38EU);
}

TEST_F(Consistent, Convert) {
  Random random(2);
  Hash hash;
  for (size_t channels = 1; channels < 200; channels += 3) {
    const ConvertCalls calls = {random.Pick({TP_F16, TP_F32})};
    const Array input(calls.type, 4 * channels);
    for (size_t i = 0; i < input.size(); i++) {
      input.Set(i, static_cast<double>(random.Integer(-700, 1100)) / 16);
    }
    input.Set(channels, random.Pick({kNaN, kInfinity}));
    const Batch batch = {4, Array(TP_I8, input.size()), Array(), Array(TP_I32, 8)};
    const Array sums(TP_F32, 4);
    Owned<xnn_operator> op;
    ASSERT_OK(calls.Create(op.out(), kConsistent));
    ASSERT_OK(calls.Reshape(op.get(), 4, channels, channels, channels));
    ASSERT_OK(calls.Setup(op.get(), input, batch, sums));
    ASSERT_OK(xnn_run_operator(op.get(), nullptr));
    hash.Add(batch.input);
    hash.Add(sums);
    for (size_t i = 0; i < 4; i++) {
      hash.Add(
          Array::Of(TP_F32, {static_cast<double>(batch.row(i).zero_point), batch.row(i).scale}));
    }
  }
  EXPECT_EQ(hash.value(), 0x75A9EE73231EDD12U);
}

}  // namespace
}  // namespace tilepack_test
