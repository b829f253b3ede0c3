// Loads the back end, and makes and compares the tests' data.
#ifndef TILEPACK_GGML_TEST_SUPPORT_H_
#define TILEPACK_GGML_TEST_SUPPORT_H_

#include <ggml-cpp.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <random>
#include <string>
#include <vector>

namespace tilepack_test {

using Floats = std::vector<float>;

// Registers the back end for as long as it lasts.
class Tilepack {
 public:
  Tilepack() : reg_(ggml_backend_load(BACKEND_PATH)) {}
  ~Tilepack() { ggml_backend_unload(reg_); }
  ggml_backend_dev_t device() const { return ggml_backend_reg_dev_get(reg_, 0); }

 private:
  ggml_backend_reg_t reg_;
};

// Collects what ggml logs.
inline std::string log_text;
inline void KeepLog(ggml_log_level, const char* text, void*) { log_text += text; }
inline bool Logged(const char* text) { return log_text.find(text) != std::string::npos; }

// The bytes of a tensor whose values are spread evenly within `spread` of `centre`.
inline std::vector<uint8_t> RandomBytes(const ggml_tensor* tensor, std::minstd_rand& random,
                                        float spread = 1, float centre = 0) {
  // Quantizing is slow, so the tensor is made of a few blocks of 256 values in a random order.
  constexpr int64_t kBlock = 256, kBlocks = 61;
  const int64_t count = ggml_nelements(tensor);
  const int64_t made = ggml_is_quantized(tensor->type) ? kBlock * kBlocks : count + kBlock;
  Floats values(made);
  for (float& value : values)
    value = centre + std::uniform_real_distribution(-spread, spread)(random);
  std::vector<uint8_t> blocks(ggml_row_size(tensor->type, made)), bytes;
  ggml_quantize_chunk(tensor->type, values.data(), blocks.data(), 0, 1, made, nullptr);
  if (!ggml_is_quantized(tensor->type)) bytes = blocks;
  const size_t size = ggml_row_size(tensor->type, kBlock);
  while (bytes.size() < ggml_nbytes(tensor)) {
    const auto block = blocks.begin() + random() % kBlocks * size;
    bytes.insert(bytes.end(), block, block + size);
  }
  bytes.resize(ggml_nbytes(tensor));
  return bytes;
}

// Whether the squared error is within this share of the expected values' squares.
inline testing::AssertionResult Near(const Floats& actual, const Floats& expected, double share) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  double error = 0, total = 0;
  for (size_t i = 0; i < actual.size(); i++) {
    error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
    total += expected[i] * expected[i];
  }
  if (error / total <= share) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the error's share is " << error / total;
}

}  // namespace tilepack_test

#endif  // TILEPACK_GGML_TEST_SUPPORT_H_
