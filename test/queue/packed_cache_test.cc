// The packed copies that a native queue keeps of the weights in resident buffers.
#include <gtest/gtest.h>

#include "test/queue/fixture.h"

namespace tilepack_test {
namespace {

constexpr size_t kSide = 64;
constexpr size_t kWeights = kSide * kSide;

class PackedCache : public testing::Test {
 protected:
  // The last result of a row of ones, of this type, times the weights.
  double SumOfLastColumn(tp_type input_type) {
    const Array input = Array(input_type, kSide).Fill(1);
    const Array output(TP_F32, kSide);
    const tp_step product = tp_product(tp_row_major(input_type, session_.Register(input), kSide),
                                       tp_row_major(TP_F16, buffer_, kSide), kSide);
    const tp_step store = tp_store(tp_row_major(TP_F32, session_.Register(output), kSide));
    EXPECT_TRUE(Succeeded(tp_task_wait(session_.Submit(1, kSide, {product, store}))));
    return output[kSide - 1];
  }

  Session session_{SharedQueue("native")};
  const Array weights_ = Array(TP_F16, kWeights).Fill(1);
  tp_buffer_t buffer_ = session_.Register(weights_, TP_BUFFER_RESIDENT);
};

// The type of the input decides which family of kernels the weights are packed for.
TEST_F(PackedCache, KeepsACopyForEachTypeOfInput) {
  for (const tp_type type : {TP_F16, TP_F32, TP_F16, TP_F32}) {
    EXPECT_EQ(SumOfLastColumn(type), kSide);
  }
  EXPECT_EQ(session_.Totals().weights_packed, 2U);
}

// There are far more changes than the cache has room for copies.
TEST_F(PackedCache, ADroppedCopyMakesRoomForTheNext) {
  for (size_t value = 1; value <= 12; value++) {
    weights_.Fill(static_cast<double>(value));
    ASSERT_OK(tp_buffer_invalidate(buffer_));
    EXPECT_EQ(SumOfLastColumn(TP_F32), value * kSide);
    EXPECT_EQ(session_.Totals().weights_packed, value);
  }
}

}  // namespace
}  // namespace tilepack_test
