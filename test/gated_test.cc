// Gated layers: act(x W1 + b1) * (x W2 + b2) in one tp_gemm().
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "test/support/checks.h"

namespace tilepack_test {
namespace {

enum class Kind { kRows, kColumns, kPacked, kPackedF16, kFast, kInt8, kInt4 };

// Random weights of one kind, with a bias.
struct Weights {
  Weights(Kind kind, size_t length, size_t n, Random& random)
      : k(length),
        values(Array(kind == Kind::kPackedF16 ? TP_F16 : TP_F32, k * n).FillGaussian(random)),
        bias(Array(random.Pick({TP_F32, TP_BF16}), n).FillGaussian(random)),
        b(kind == Kind::kRows ? tp_row_major(values.type(), values.data(), n)
                              : tp_column_major(values.type(), values.data(), k)) {
    if (kind == Kind::kInt8 || kind == Kind::kInt4) {
      const tp_quantization format = kind == Kind::kInt8 ? TP_QC8W : TP_QB4W;
      const Array levels(TP_U8, k * n), scales(TP_F32, k * n);
      EXPECT_TRUE(
          Succeeded(tp_quantize_weights(format, k, n, 32, b, levels.data(), scales.data())));
      EXPECT_TRUE(Succeeded(
          tp_pack_quantized_weights(format, k, n, 32, levels.data(), scales.data(), packed.out())));
    } else if (kind != Kind::kRows && kind != Kind::kColumns) {
      const uint32_t flags = kind == Kind::kFast ? TP_FLAG_FAST_F32 : 0;
      EXPECT_TRUE(Succeeded(tp_pack_weights(k, n, b, TP_F32, flags, packed.out())));
    }
  }

  tp_matrix Bias() const { return tp_per_column(bias.type(), bias.data()); }
  tp_step Product(tp_matrix x) const {
    return packed.get() != nullptr ? tp_packed_product(x, packed.get()) : tp_product(x, b, k);
  }
  tp_step Times() const {
    return packed.get() != nullptr ? tp_times_packed_product(packed.get(), Bias())
                                   : tp_times_product(b, Bias());
  }

  size_t k;
  Array values, bias;
  tp_matrix b;
  Owned<tp_weights> packed;
};

xnn_status Gemm(size_t m, size_t n, const std::vector<tp_step>& steps,
                pthreadpool_t pool = nullptr) {
  return tp_gemm(m, n, steps.data(), steps.size(), XNN_FLAG_DONT_SPIN_WORKERS, pool);
}

// Separate products are checked against a plain reference elsewhere.
TEST(Gated, HasTheBitsOfTwoSeparateProducts) {
  Random random(1);
  const auto any_kind = [&] { return static_cast<Kind>(random.Size(0, 6)); };
  for (size_t trial = 0; trial < Trials(120); trial++) {
    const bool is_large = trial % 10 == 9;
    const size_t m = random.Size(1, is_large ? 90 : 12),
                 n = random.Size(1, trial % 10 == 4 ? 1200 : 200);
    const size_t k = is_large ? random.Size(2000, 4000) : random.Size(1, 200);
    const Kind first = any_kind(), second = random.OneIn(2) ? first : any_kind();
    const Weights gate(first, k, n, random), up(second, k, n, random);
    const Array input = Array(TP_F32, m * k).FillGaussian(random);
    const tp_matrix x = random.OneIn(4) ? tp_column_major(TP_F32, input.data(), m)
                                        : tp_row_major(TP_F32, input.data(), k);
    const Array gates(TP_F32, m * n), expected(TP_F32, m * n), fused(TP_F32, m * n);
    const auto matrix = [&](const Array& array) { return tp_row_major(TP_F32, array.data(), n); };
    const tp_step activation = tp_activation(random.Pick({TP_SILU, TP_GELU}));
    const tp_step last = tp_apply(TP_MAX, tp_constant(-2));
    ASSERT_OK(
        Gemm(m, n, {tp_start(gate.Bias()), gate.Product(x), activation, tp_store(matrix(gates))}));
    ASSERT_OK(Gemm(m, n,
                   {tp_start(up.Bias()), up.Product(x), tp_apply(TP_MULTIPLY, matrix(gates)), last,
                    tp_store(matrix(expected))}));
    ASSERT_OK(Gemm(m, n,
                   {tp_start(gate.Bias()), gate.Product(x), activation, up.Times(), last,
                    tp_store(matrix(fused))},
                   Pool(random.Size(0, 3))));
    ASSERT_TRUE(fused.SameBits(expected))
        << Text("%zu x %zu x %zu, kinds %d and %d", m, n, k, int(first), int(second));
  }
}

TEST(Gated, LongAndEmptySumsInEveryTypeOfSum) {
  const size_t m = 2, n = 19;
  for (const tp_type type : {TP_F32, TP_F64, TP_I32}) {
    for (const size_t k : {size_t{0}, size_t{5}, size_t{70000}}) {
      const Array values = Array::Of(type, {1, 2, -1}), y(type, m * n);
      const auto all = [&](size_t index) {
        return tp_strided(type, values.as<char>() + index * SizeOf(type), 0, 0);
      };
      ASSERT_OK(Gemm(
          m, n,
          {tp_product(all(0), all(1), k), tp_apply(TP_MIN, tp_constant(16)),
           tp_times_product(all(2), tp_constant(3)), tp_store(tp_row_major(type, y.data(), n))}));
      const auto length = static_cast<double>(k);
      EXPECT_TRUE(AllAre(y, std::min(2 * length, 16.0) * (3 - length))) << NameOf(type) << k;
    }
  }
}

TEST(Gated, BadListsAreRefused) {
  Random random(2);
  const size_t m = 2, n = 4, k = 8;
  const Weights gate(Kind::kPacked, k, n, random), longer(Kind::kPacked, k + 1, n, random);
  const Array input(TP_F32, m * k), y(TP_F32, k * n), integers(TP_I32, k * n);
  const tp_step product = gate.Product(tp_row_major(TP_F32, input.data(), k));
  const tp_matrix output = tp_row_major(TP_F32, y.data(), n), zero = tp_constant(0);
  const tp_step store = tp_store(output);
  ExpectInvalid(Gemm(m, n, {gate.Times(), product, store}), {"step 0", "after"});
  ExpectInvalid(Gemm(m, n, {product, longer.Times(), store}), {"step 1", "k of 9"});
  ExpectInvalid(Gemm(m, n, {product, tp_times_product(output, zero), store}), {"overlaps y"});
  ExpectRefusal(Gemm(m, n, {product, gate.Times(), product, store}),
                xnn_status_unsupported_parameter, {"at most 2"});
  ExpectRefusal(Gemm(m, n, {product, tp_times_product(gate.b, gate.b), store}),
                xnn_status_unsupported_parameter, {"step 1", "bias"});
  ExpectRefusal(
      Gemm(m, n,
           {product, tp_times_product(tp_row_major(TP_I32, integers.data(), n), zero), store}),
      xnn_status_unsupported_parameter, {"step 1", "y has type"});
}

}  // namespace
}  // namespace tilepack_test
