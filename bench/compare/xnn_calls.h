// The create, reshape and setup calls of each operator in xnnpack.h, behind one signature, so
// that one piece of code drives them in our library and in XNNPACK.
#pragma once

#include <xnnpack.h>

#include <string>

namespace bench {

// Converts to whichever pointer a call takes.
struct Pointer {
  void* address = nullptr;
  template <typename T>
  operator T*() const {  // NOLINT(google-explicit-constructor)
    return static_cast<T*>(address);
  }
};

struct Arguments {
  xnn_operator_t op = nullptr;
  pthreadpool_t pool = nullptr;
  size_t heads = 1;
  size_t m = 0;
  size_t n = 0;
  size_t k = 0;
  size_t input_stride = 0;
  size_t output_stride = 0;
  size_t workspace_size = 0;
  uint32_t flags = 0;
  float scale = 0;
  Pointer input, output, weights, bias, scales, rows, workspace;
};

struct Call {
  const char* name;
  void* ours;
  xnn_status (*invoke)(void* function, Arguments& arguments);
};

struct OperatorCalls {
  const char* type;
  Call create;
  Call reshape;
  Call setup;
};

// Null for a type that is not part of xnnpack.h.
const OperatorCalls* find_calls(const std::string& type);

}  // namespace bench
