// tp_read_weights_row() on float weights, in each layout that packing may choose.
#include <gtest/gtest.h>

#include <cmath>

#include "test/support/checks.h"

namespace tilepack_test {
namespace {

// Each weight must come back within `tolerance`.
void ExpectRowsBack(const Array& w, size_t k, tp_type input_type, uint32_t flags,
                    double tolerance) {
  const size_t n = w.size() / k;
  SCOPED_TRACE(testing::Message() << "type " << w.type() << ", " << n << " x " << k);
  Owned<tp_weights> weights;
  ASSERT_OK(tp_pack_weights(k, n, tp_column_major(w.type(), w.data(), k), input_type, flags,
                            weights.out()));
  const Array row(TP_F32, k);
  for (size_t j = 0; j < n; j++) {
    ASSERT_OK(tp_read_weights_row(weights.get(), j, row.as<float>()));
    for (size_t i = 0; i < k; i++) {
      ASSERT_LE(std::abs(row[i] - w[j * k + i]), tolerance) << "row " << j << ", value " << i;
    }
  }
}

TEST(ReadWeights, FloatsComeBackUnchanged) {
  Random random(1);
  for (const auto& [n, k] :
       {std::pair<size_t, size_t>{1, 1}, {2, 301}, {19, 8}, {19, 301}, {70, 131}}) {
    for (const tp_type type : {TP_F16, TP_BF16, TP_F32}) {
      const Array w = Array(type, n * k).FillGaussian(random);
      ExpectRowsBack(w, k, type, 0, 0);
      ExpectRowsBack(w.CopyAs(TP_F32), k, TP_F32, 0, 0);  // These may be stored in 16 bits.
    }
  }
}

TEST(ReadWeights, FastWeightsComeBackWithinHalfAStep) {
  Random random(2);
  // A block of 128 has a norm of at most 11.4, so docs/accuracy.md bounds a step by 3.5e-4.
  const Array w = Array(TP_F32, 131 * 259).FillUniform(random, -1, 1);
  ExpectRowsBack(w, 259, TP_F32, TP_FLAG_FAST_F32, 1.75e-4);
}

TEST(ReadWeights, RefusesOtherTypes) {
  const Array w(TP_F64, 1), row(TP_F32, 1);
  for (const tp_type type : {TP_F64, TP_I32, TP_I8}) {
    Owned<tp_weights> weights;
    ASSERT_OK(tp_pack_weights(1, 1, tp_row_major(type, w.data(), 1), type, 0, weights.out()));
    ExpectRefusal(tp_read_weights_row(weights.get(), 0, row.as<float>()),
                  xnn_status_unsupported_parameter, {"f64 or integers"});
  }
}

}  // namespace
}  // namespace tilepack_test
