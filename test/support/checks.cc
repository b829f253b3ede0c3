#include "test/support/checks.h"

#include <thread>
#include <vector>

namespace tilepack_test {

void ExpectRefusal(xnn_status status, xnn_status expected, std::initializer_list<const char*> words,
                   const char* file, int line) {
  const testing::AssertionResult refused = Refused(status, expected, words);
  if (!refused) ADD_FAILURE_AT(file, line) << refused.message();
}

void ExpectInvalid(xnn_status status, std::initializer_list<const char*> words, const char* file,
                   int line) {
  ExpectRefusal(status, xnn_status_invalid_parameter, words, file, line);
}

testing::AssertionResult AllAre(const Array& array, double value) {
  return GapsAre(array, 0, 1, value);
}

testing::AssertionResult GapsAre(const Array& array, size_t columns, size_t stride, double value) {
  for (size_t row = 0; row < array.size(); row += stride) {
    for (size_t i = row + columns; i < row + stride && i < array.size(); i++) {
      if (!Close(array[i], value, 0)) {
        return testing::AssertionFailure()
               << Text("element %zu is %.9g, not %.9g", i, array[i], value);
      }
    }
  }
  return testing::AssertionSuccess();
}

namespace {

void CheckOrderOfCalls(const OperatorCalls& calls) {
  Owned<xnn_operator> owned;
  ASSERT_OK(calls.create(owned.out()));
  xnn_operator_t op = owned.get();
  ExpectRefusal(calls.setup(op), xnn_status_invalid_state, {"reshape"});
  ExpectRefusal(xnn_run_operator(op, nullptr), xnn_status_invalid_state);
  for (int round = 0; round < 2; round++) {
    ASSERT_OK(calls.reshape(op));
    ExpectRefusal(xnn_run_operator(op, nullptr), xnn_status_invalid_state, {"set"});
    const size_t allocations = CountAllocations().calls;
    ASSERT_OK(calls.setup(op));
    ASSERT_OK(calls.setup(op));
    ASSERT_OK(xnn_run_operator(op, nullptr));
    ASSERT_OK(xnn_run_operator(op, Pool(2)));
    EXPECT_EQ(CountAllocations().calls, allocations);
  }
}

}  // namespace

void CheckLifeCycle(const OperatorCalls& calls) {
  CheckOrderOfCalls(calls);
  ExpectInvalid(calls.create(nullptr), {"NULL"});
  ExpectInvalid(calls.reshape(nullptr), {"NULL"});
  ExpectInvalid(calls.setup(nullptr), {"NULL"});

  Owned<xnn_operator> softmax;
  ASSERT_OK(xnn_create_softmax_nc_f32(0, softmax.out()));
  ASSERT_OK(xnn_reshape_softmax_nc_f32(softmax.get(), 1, 1, 1, 1, nullptr));
  ExpectInvalid(calls.reshape(softmax.get()), {"softmax"});
  ExpectInvalid(calls.setup(softmax.get()), {"softmax"});

  CheckOutOfMemory([&] {
    Owned<xnn_operator> op;
    const xnn_status status = calls.create(op.out());
    return status == xnn_status_success ? calls.reshape(op.get()) : status;
  });
}

void CheckOutOfMemory(const std::function<xnn_status()>& attempt) {
  const size_t live_blocks = CountAllocations().live_blocks;
  for (size_t nth = 1;; nth++) {
    const size_t calls = CountAllocations().calls;
    FailAllocation(nth);
    const xnn_status status = attempt();
    FailAllocation(0);
    ASSERT_EQ(CountAllocations().live_blocks, live_blocks) << "leak when failing call " << nth;
    if (CountAllocations().calls - calls < nth) {
      ASSERT_OK(status);
      ASSERT_GT(nth, 1U) << "the allocator was never called";
      return;
    }
    ExpectRefusal(status, xnn_status_out_of_memory);
  }
}

void RunConcurrently(size_t threads, const std::function<void(size_t)>& work) {
  std::vector<std::thread> running;
  running.reserve(threads);
  for (size_t index = 0; index < threads; index++) running.emplace_back(work, index);
  for (std::thread& thread : running) thread.join();
}

}  // namespace tilepack_test
