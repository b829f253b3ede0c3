// A libFuzzer target for the public calls. A call may be refused, with a message, but must not
// crash, leak or leave its buffers, and where there is a reference it must match.
#include <algorithm>
#include <cfloat>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "fuzz/input.h"

namespace tilepack_test {

size_t Input::Size() {
  const size_t byte = Byte();
  if (byte < 140) return byte + 1;
  if (byte < 220) return byte % 8 + 1;
  if (byte < 240) return 32 * (byte % 10 + 1);
  return byte < 253 ? 1 + Byte() * (byte - 236) : 0;
}

size_t Input::Mutated(size_t size) {
  if (!Rarely()) return size;
  return Pick<size_t>({size - 1, size + 1, 0, size_t{1} << 31, size_t{1} << 32, size_t{1} << 60,
                       SIZE_MAX / 4 + 2, SIZE_MAX / 2 + 1, SIZE_MAX});
}

size_t Input::Stride(size_t columns) { return Mutated(columns + Pick<size_t>({0, 0, 1, 7})); }

float Input::Float(float usual) {
  if (!Rarely()) return usual;
  return Pick({0.0F, -0.0F, -1.0F, 0.5F, 31.0F, 32.0F, 256.0F, 70000.0F, 0x1p31F, -0x1p31F,
               0x1p-149F, FLT_MIN, FLT_MAX, -FLT_MAX, kInfinity, -kInfinity, kNaN});
}

tp_type Input::Type(tp_type usual) { return Rarely() ? static_cast<tp_type>(Below(12)) : usual; }

uint32_t Input::Flags() {
  // The flags that change the types of buffers come with their variants instead.
  constexpr uint32_t kTypeFlags = XNN_FLAG_FP32_STATIC_WEIGHTS | XNN_FLAG_FP32_STATIC_BIASES;
  const auto flags = static_cast<uint32_t>(Byte() * 0x01010101);
  return (flags & ~kTypeFlags) | XNN_FLAG_DONT_SPIN_WORKERS;
}

pthreadpool_t Input::Pool() {
  static pthreadpool_t pool = pthreadpool_create(3);
  return Below(4) == 3 ? pool : nullptr;
}

Array Input::Buffer(tp_type type, size_t rows, size_t columns, size_t row_stride,
                    size_t column_stride) {
  if (type < TP_F16 || type > TP_I32 || rows == 0 || columns == 0) return {TP_U8, 0};
  const auto span = [](size_t count, size_t stride) {
    return static_cast<double>(count - 1) * static_cast<double>(stride);
  };
  if (span(rows, row_stride) + span(columns, column_stride) > 300000) {
    oversized = true;
    return {type, 0};
  }
  if (Byte() == 255) return {};
  const Array array(type, Extent(rows, columns, row_stride, column_stride));
  // Clearing a bit of the exponent keeps floats finite, for the calls that insist on that.
  const uint64_t mask = Pick<uint64_t>({0x3F7F3F7F3F7F3F7F, 0xBFFFBFFFBFFFBFFF, ~uint64_t{0}, 0});
  for (size_t offset = 0; offset < array.bytes(); offset += sizeof(uint64_t)) {
    const uint64_t bits = random_.Bits() & mask;
    std::memcpy(array.as<char>() + offset, &bits, std::min(sizeof(bits), array.bytes() - offset));
  }
  return array;
}

tp_matrix Input::Matrix(tp_type type, size_t rows, size_t columns) {
  if (type == TP_CONSTANT) return tp_constant(Float(static_cast<float>(Below(32))));
  const size_t layouts[][2] = {{columns, 1}, {1, rows}, {2 * columns + 1, 2}, {columns + 3, 1},
                               {0, 1},       {1, 0},    {2, 2 * rows}};
  const size_t* layout = layouts[Below(std::size(layouts))];
  const size_t row_stride = Mutated(layout[0]);
  const size_t column_stride = Mutated(layout[1]);
  matrices_.push_back(Buffer(type, rows, columns, row_stride, column_stride));
  return tp_strided(type, matrices_.back().data(), row_stride, column_stride);
}

bool Affordable(std::initializer_list<size_t> sizes) {
  double product = 1;
  for (const size_t size : sizes) product *= static_cast<double>(std::max<size_t>(size, 1));
  return product <= 2e6;
}

void RequireNo(const std::string& problem) {
  if (problem.empty()) return;
  (void)std::fprintf(stderr, "%s\n", problem.c_str());
  std::abort();
}

bool Accepted(xnn_status status) {
  if (status == xnn_status_success) return true;
  if (tp_last_error()[0] == '\0') RequireNo("a refusal left no message");
  tp_set_last_error("");
  return false;
}

}  // namespace tilepack_test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tilepack_test;
  if (xnn_initialize(nullptr) != xnn_status_success) RequireNo(tp_last_error());
  Input input(data, size);
  input.Pick({FuzzOperators, FuzzOperators, FuzzAnySteps, FuzzAnySteps, FuzzValidSteps, FuzzSoftmax,
              FuzzAnyAttention, FuzzValidAttention, FuzzNorms})(input);
  return 0;
}
