// What is measured: a type of operator on a shape.
#pragma once

#include <tilepack.h>

#include <string>
#include <vector>

#include "bench/compare/peak.h"
#include "bench/compare/tensor.h"

namespace bench {

enum Operation : std::uint8_t {
  kFullyConnected,
  kDynamicFullyConnected,
  kBatchMultiply,
  kPackedGemm,
  kPlainGemm,
  // Those from here on work on rows and have no weights.
  kSoftmax,
  kFusedSoftmax,
  kConvert,
};

enum Scales : std::uint8_t { kUnscaled, kPerTensor, kPerChannel, kPerBlock };
enum Fusion : std::uint8_t { kUnfused, kResidual, kGeluResidual, kScaleAndMask, kCausal };
enum Mode : std::uint8_t { kHot, kCold, kCreate, kCall };

inline constexpr const char* kModeNames[] = {"hot", "cold", "create", "call"};
inline constexpr size_t kBlockSize = 32;
inline constexpr float kSoftmaxScale = 0.125F;  // Of qu8 input, and of kScaleAndMask.

struct GgufFormat {
  const char* name;
  tp_gguf_type type;
  size_t block_k;
  size_t block_bytes;
};

// The defaults of a field suit most rows of the table in types.cc.
struct Type {
  std::string name;
  Operation operation = kFullyConnected;
  Element input = kAbsent;
  Element output = kAbsent;
  Element weights = kAbsent;
  Element bias = kAbsent;
  Peak peak = kNoPeak;
  Scales scales = kUnscaled;
  Element scale_element = kF32;
  Element weights_exact_in = kAbsent;
  const GgufFormat* gguf = nullptr;  // The weights are then the bytes of its blocks.
  uint32_t flags = 0;
  std::string calls;    // Its entry in xnn_calls.cc, if it has one.
  bool listed = false;  // Runs when no type is asked for.

  // Set by the modifiers that follow a type's name.
  Fusion fusion = kUnfused;
  bool transposed = false;
  bool padded = false;
  bool serial = false;

  [[nodiscard]] bool is_product() const { return operation < kSoftmax; }
  // qd8: each input row has its own scale and zero point.
  [[nodiscard]] bool has_row_parameters() const {
    return operation == kFullyConnected && scales && !is_float(input) && is_float(output);
  }
  [[nodiscard]] bool scales_bias() const {
    return operation == kFullyConnected && !has_row_parameters();
  }
  [[nodiscard]] bool packs_weights() const {
    return operation == kFullyConnected || operation == kPackedGemm;
  }
};

// A row operator has m rows of n channels, and k = 0.
struct Case {
  std::string group;
  size_t m = 0;
  size_t n = 0;
  size_t k = 0;
  Mode mode = kHot;
  size_t heads = 1;
  bool transposed = false;
};

struct Problem : Case {
  Problem(const Type& problem_type, const Case& shape, size_t thread_count);

  [[nodiscard]] size_t input_stride() const;
  [[nodiscard]] size_t output_stride() const;
  [[nodiscard]] size_t weights_stride() const;
  [[nodiscard]] size_t weights_count() const {
    return heads * (transposed ? k : n) * weights_stride();
  }
  [[nodiscard]] size_t weights_bytes() const { return weights_count() * bits_of(type.weights) / 8; }
  // How many operators take turns.
  [[nodiscard]] size_t copies() const;

  Type type;
  size_t threads;
  bool coarse = false;  // The library may round to f16 at every step.
};

std::vector<std::string> split(const std::string& text, char separator);

// types.cc
const std::vector<Type>& all_types();
// Expands a name or wildcard with modifiers, such as "qd8_f32_*:transposed".
std::vector<Type> find_types(const std::string& pattern);
// Applies modifiers such as ":gelu:padded".
Type modified(Type type, const std::string& modifiers);
std::vector<std::string> default_groups(const Type& type);

// cases.cc
Mode parse_mode(const std::string& text);
size_t parse_count(const std::string& text);
// "MxNxK[,MODE][,heads=H][,transposed]" or "ROWSxCHANNELS".
Case parse_shape(const std::string& group, const std::string& text);
std::vector<Case> read_cases(const std::string& path);
std::vector<Case> random_cases(size_t count, size_t seed);
// Batches 1 to 64 of "NxK[,MODE]".
std::vector<Case> sweep_cases(const std::string& text);

}  // namespace bench
