// What all tests of one process share. Linking this in initializes the library, with the allocator
// below, before every test outside the suite FreshProcessDeathTest.
#ifndef TILEPACK_TEST_SUPPORT_ENVIRONMENT_H_
#define TILEPACK_TEST_SUPPORT_ENVIRONMENT_H_

#include <gtest/gtest.h>

#include <cstddef>
#include <initializer_list>

#include "tilepack.h"

namespace tilepack_test {

// Whether TILEPACK_TEST_LIGHT=1 asks for less work, as under emulators and TSan.
bool Light();

// `trials`, or a twentieth of them (rounded up) when Light().
size_t Trials(size_t trials);

// A pool of 1 to 8 threads that lasts as long as the process, or NULL for 0 threads.
pthreadpool_t Pool(size_t threads);

// Whether the instruction set in use is one of `names`.
bool InstructionSetIsOneOf(std::initializer_list<const char*> names);

// What the library has asked of its allocator so far.
struct Allocations {
  size_t calls;
  size_t live_blocks;
  size_t live_bytes;
};
Allocations CountAllocations();

// Makes the nth allocation from now fail (1 is the next; 0 is none).
void FailAllocation(size_t n);

// EXPECT_TRUE(Succeeded(call)) shows tp_last_error() on failure.
testing::AssertionResult Succeeded(xnn_status status);

// Whether a call gave `expected` and left a message that contains each of `words`. Clears the
// message, so that a later refusal cannot pass on a stale one.
testing::AssertionResult Refused(xnn_status status, xnn_status expected,
                                 std::initializer_list<const char*> words = {});

struct Deleter {
  void operator()(xnn_operator_t op) const { xnn_delete_operator(op); }
  void operator()(xnn_weights_cache_t cache) const { xnn_delete_weights_cache(cache); }
  void operator()(tp_weights* weights) const { tp_delete_weights(weights); }
};

// Owns an operator, a cache or packed weights: `Owned<xnn_operator> op; xnn_create_...(op.out())`.
template <typename T>
class Owned {
 public:
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { reset(); }

  T* get() const { return pointer_; }
  T** out() {
    reset();
    return &pointer_;
  }
  void reset() {
    if (pointer_ != nullptr) Deleter()(pointer_);
    pointer_ = nullptr;
  }

 private:
  T* pointer_ = nullptr;
};

}  // namespace tilepack_test

#define ASSERT_OK(call) ASSERT_TRUE(::tilepack_test::Succeeded(call))

#endif  // TILEPACK_TEST_SUPPORT_ENVIRONMENT_H_
