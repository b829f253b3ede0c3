// Every fully connected variant behind one interface, with a plain reference for each.
#ifndef TILEPACK_TEST_SUPPORT_LAYER_H_
#define TILEPACK_TEST_SUPPORT_LAYER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "test/support/array.h"
#include "test/support/random.h"
#include "tilepack.h"

namespace tilepack_test {

struct Layer;
struct Batch;

// Which formula a variant follows.
enum class Family {
  kFloat,         // bias + sum
  kScaledFloat,   // (bias + sum) * scale
  kDynamicInput,  // row_scale * scale * sum + bias
  kStaticInput,   // round((bias + sum) * scale) + zero_point
};

// What a kernel's elements are, and how many scales come with them.
enum class Format { kPlain, kPerChannel, kNibbles, kNibbleBlocks };

struct Variant {
  const char* name;
  Family family;
  Format format;
  tp_type input, kernel, bias, scale, output;
  uint32_t flags;
  xnn_status (*create)(const Layer& layer, xnn_operator_t* op_out);
  xnn_status (*reshape)(xnn_operator_t op, size_t m, pthreadpool_t pool);
  xnn_status (*setup)(xnn_operator_t op, const Batch& batch);

  bool nibbles() const { return format == Format::kNibbles || blocks(); }
  bool blocks() const { return format == Format::kNibbleBlocks; }
  bool transposable() const { return !(nibbles() && family == Family::kScaledFloat); }
  // The largest valid K that is at most `k`, or else the smallest valid K.
  size_t ValidK(size_t k) const { return !blocks() ? k : k < 32 ? 32 : k / 32 * 32; }
};

const std::vector<Variant>& Variants();
const Variant& FindVariant(const std::string& name);

// The buffers of one run.
struct Batch {
  size_t m = 0;
  Array input;
  Array output;
  Array parameters;  // One xnn_quantization_params per row.

  xnn_quantization_params& row(size_t i) const {
    return parameters.as<xnn_quantization_params>()[i];
  }
};

// The arguments of a create call. Its flags start with XNN_FLAG_DONT_SPIN_WORKERS, since the idle
// threads of several pools would starve the tests on a small machine.
struct Layer {
  // Dense strides, zero weights, scales of 1, and no bias, clamp or zero point.
  Layer(const Variant& kind, size_t input_channels, size_t output_channels,
        uint32_t extra_flags = 0);

  size_t KernelSize() const;
  size_t ScaleCount() const;
  double Weight(size_t k_index, size_t n_index) const;
  void FillWeights(int value) const;

  // Random weights, scales, zero points and bias. With `whole`, float variants get small whole
  // numbers, so that their sums are exact in any order.
  void Randomize(Random& random, bool whole);

  // Zero input, with row scales of 1.
  Batch MakeBatch(size_t m) const;
  Batch RandomBatch(size_t m, Random& random, bool whole) const;

  xnn_status Create(xnn_operator_t* op_out) const { return variant->create(*this, op_out); }
  // Reshape, setup and run.
  xnn_status Run(xnn_operator_t op, const Batch& batch, pthreadpool_t pool = nullptr) const;
  // The whole life of an operator.
  xnn_status RunOnce(const Batch& batch, pthreadpool_t pool = nullptr) const;

  // Describes the first output that differs from the reference, or returns "". Of a large product
  // it checks an even sample. `whole` must be what the data was made with.
  std::string Mismatch(const Batch& batch, bool whole) const;
  std::string Describe() const;

  const Variant* variant;
  size_t k, n, input_stride, output_stride;
  size_t block_size = 32;
  uint32_t flags;
  Array kernel, bias, scales;
  int input_zero_point = 0, kernel_zero_point = 0, output_zero_point = 0;
  float input_scale = 1, output_scale = 1;
  float min = -kInfinity, max = kInfinity;
  xnn_weights_cache_t cache = nullptr;
};

// The calls of the convert operator for f16 or f32 input.
struct ConvertCalls {
  tp_type type;

  xnn_status Create(xnn_operator_t* op_out, uint32_t flags = 0) const;
  xnn_status Reshape(xnn_operator_t op, size_t m, size_t channels, size_t input_stride,
                     size_t output_stride, pthreadpool_t pool = nullptr) const;
  // Quantizes `input` into the input and parameters of `batch`.
  xnn_status Setup(xnn_operator_t op, const Array& input, const Batch& batch,
                   const Array& row_sums = Array()) const;
  // The whole life of an operator, on dense rows.
  xnn_status RunOnce(const Array& input, const Batch& batch) const;
};

}  // namespace tilepack_test

#endif  // TILEPACK_TEST_SUPPORT_LAYER_H_
