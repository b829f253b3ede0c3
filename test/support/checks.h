// Assertions that the tests of several operators share.
#ifndef TILEPACK_TEST_SUPPORT_CHECKS_H_
#define TILEPACK_TEST_SUPPORT_CHECKS_H_

#include <gtest/gtest.h>

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <string>

#include "test/support/array.h"
#include "test/support/environment.h"
#include "test/support/text.h"

namespace tilepack_test {

// Fails the test, at the caller's line, unless a call is refused with a message that has `words`.
void ExpectRefusal(xnn_status status, xnn_status expected,
                   std::initializer_list<const char*> words = {},
                   const char* file = __builtin_FILE(), int line = __builtin_LINE());

// The same, for xnn_status_invalid_parameter.
void ExpectInvalid(xnn_status status, std::initializer_list<const char*> words = {},
                   const char* file = __builtin_FILE(), int line = __builtin_LINE());

// Whether every element is `value`, which may be NaN.
testing::AssertionResult AllAre(const Array& array, double value);

// Whether the elements between rows still hold `value`.
testing::AssertionResult GapsAre(const Array& array, size_t columns, size_t stride, double value);

// One operator's calls, with all other arguments bound.
struct OperatorCalls {
  std::function<xnn_status(xnn_operator_t*)> create;
  std::function<xnn_status(xnn_operator_t)> reshape;
  std::function<xnn_status(xnn_operator_t)> setup;
};

// Checks the order of calls, NULL and foreign operators, that run allocates nothing, and that
// every failed allocation is reported without a leak.
void CheckLifeCycle(const OperatorCalls& calls);

// Fails each allocation of `attempt` in turn, until it succeeds. It must free what it makes.
void CheckOutOfMemory(const std::function<xnn_status()>& attempt);

// Runs `work` on that many threads at once, passing each its index.
void RunConcurrently(size_t threads, const std::function<void(size_t)>& work);

}  // namespace tilepack_test

#endif  // TILEPACK_TEST_SUPPORT_CHECKS_H_
