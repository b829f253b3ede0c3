// The table of everything that can be measured.
#include <fnmatch.h>
#include <tilepack.h>

#include <stdexcept>

#include "bench/compare/problem.h"

namespace bench {
namespace {

struct Row {
  const char* name;
  Operation operation;
  Element input;
  Element output;
  Element weights = kAbsent;
  Element bias = kAbsent;
  Peak peak = kNoPeak;
  Scales scales = kUnscaled;
  Element scale_element = kF32;
};

// A leading * marks the types that run by default.
constexpr Row kRows[] = {
    {"*f16", kFullyConnected, kF16, kF16, kF16, kF16, kPeakF32},
    {"*f32", kFullyConnected, kF32, kF32, kF32, kF32, kPeakF32},
    {"*bf16_f32", kFullyConnected, kBF16, kF32, kBF16, kF32, kPeakBF16},
    {"*qd8_f32_qc8w", kFullyConnected, kI8, kF32, kI8, kF32, kPeakI8, kPerChannel},
    {"*qd8_f32_qc4w", kFullyConnected, kI8, kF32, kU4, kF32, kPeakI8, kPerChannel},
    {"*qd8_f32_qb4w", kFullyConnected, kI8, kF32, kU4, kF32, kPeakI8, kPerBlock, kBF16},
    {"*qs8_qc8w", kFullyConnected, kI8, kI8, kI8, kI32, kPeakI8, kPerChannel},
    {"f32_f16", kFullyConnected, kF32, kF32, kF16, kF16, kPeakF32},
    {"f32_qc8w", kFullyConnected, kF32, kF32, kI8, kF32, kPeakF32, kPerChannel},
    {"f32_qc4w", kFullyConnected, kF32, kF32, kU4, kF32, kPeakF32, kPerChannel},
    {"qd8_f16_qc8w", kFullyConnected, kI8, kF16, kI8, kF32, kPeakI8, kPerChannel},
    {"qd8_f16_qc4w", kFullyConnected, kI8, kF16, kU4, kF32, kPeakI8, kPerChannel},
    {"qd8_f16_qb4w", kFullyConnected, kI8, kF16, kU4, kF32, kPeakI8, kPerBlock, kBF16},
    {"qd8_f16_qb4w_f16_scales", kFullyConnected, kI8, kF16, kU4, kF32, kPeakI8, kPerBlock, kF16},
    {"qs8", kFullyConnected, kI8, kI8, kI8, kI32, kPeakI8, kPerTensor},
    {"qs8_qc4w", kFullyConnected, kI8, kI8, kU4, kI32, kPeakI8, kPerChannel},
    {"qu8", kFullyConnected, kU8, kU8, kU8, kI32, kPeakI8, kPerTensor},
    {"dynamic_f16", kDynamicFullyConnected, kF16, kF16, kF16, kF16, kPeakF32},
    {"dynamic_f32", kDynamicFullyConnected, kF32, kF32, kF32, kF32, kPeakF32},
    {"bmm_f16", kBatchMultiply, kF16, kF16, kF16, kAbsent, kPeakF32},
    {"bmm_f32", kBatchMultiply, kF32, kF32, kF32, kAbsent, kPeakF32},
    {"gemm_f16", kPackedGemm, kF16, kF16, kF16, kAbsent, kPeakF32},
    {"gemm_bf16", kPackedGemm, kBF16, kF32, kBF16, kAbsent, kPeakBF16},
    {"gemm_f32", kPackedGemm, kF32, kF32, kF32, kAbsent, kPeakF32},
    {"gemm_f64", kPackedGemm, kF64, kF64, kF64, kAbsent, kPeakF64},
    {"gemm_i8", kPackedGemm, kI8, kI32, kI8, kAbsent, kPeakI8},
    {"gemm_i32", kPackedGemm, kI32, kI32, kI32, kAbsent, kPeakI32},
    {"gemm_qc8w", kPackedGemm, kF32, kF32, kI8, kAbsent, kPeakI8, kPerChannel},
    {"gemm_qc4w", kPackedGemm, kF32, kF32, kU4, kAbsent, kPeakI8, kPerChannel},
    {"gemm_qb4w", kPackedGemm, kF32, kF32, kU4, kAbsent, kPeakI8, kPerBlock, kBF16},
    {"*softmax_f16", kSoftmax, kF16, kF16},
    {"*softmax_f32", kSoftmax, kF32, kF32},
    {"softmax_qu8", kSoftmax, kU8, kU8},
    {"fused_softmax_f16", kFusedSoftmax, kF16, kF16},
    {"fused_softmax_bf16", kFusedSoftmax, kBF16, kBF16},
    {"fused_softmax_f32", kFusedSoftmax, kF32, kF32},
    {"convert_f16", kConvert, kF16, kI8},
    {"convert_f32", kConvert, kF32, kI8},
};

constexpr GgufFormat kGgufFormats[] = {
    {"q4_0", TP_GGUF_Q4_0, 32, 18},     {"q4_1", TP_GGUF_Q4_1, 32, 20},
    {"q5_0", TP_GGUF_Q5_0, 32, 22},     {"q5_1", TP_GGUF_Q5_1, 32, 24},
    {"q8_0", TP_GGUF_Q8_0, 32, 34},     {"q2_k", TP_GGUF_Q2_K, 256, 84},
    {"q3_k", TP_GGUF_Q3_K, 256, 110},   {"q4_k", TP_GGUF_Q4_K, 256, 144},
    {"q5_k", TP_GGUF_Q5_K, 256, 176},   {"q6_k", TP_GGUF_Q6_K, 256, 210},
    {"iq4_nl", TP_GGUF_IQ4_NL, 32, 18}, {"iq4_xs", TP_GGUF_IQ4_XS, 256, 136},
    {"mxfp4", TP_GGUF_MXFP4, 32, 17}};

Type type_of(const Row& row) {
  Type type;
  type.listed = row.name[0] == '*';
  type.name = type.calls = row.name + (type.listed ? 1 : 0);
  type.operation = row.operation;
  type.input = row.input;
  type.output = row.output;
  type.weights = row.weights;
  type.bias = row.bias;
  type.peak = row.peak;
  type.scales = row.scales;
  type.scale_element = row.scale_element;
  return type;
}

// Each row, followed by the types that make the same calls with other flags or data.
std::vector<Type> expand_rows() {
  std::vector<Type> types;
  for (const Row& row : kRows) {
    const Type base = type_of(row);
    const auto add = [&](const char* suffix) -> Type& {
      types.push_back(base);
      types.back().name += suffix;
      return types.back();
    };
    add("");
    if (base.packs_weights() && (base.input == kF16 || base.weights == kF32)) {
      Type& fast = add("_fast");
      fast.flags = base.input == kF16 ? TP_FLAG_FAST_F16 : TP_FLAG_FAST_F32;
      fast.peak = kPeakFastF16;
    }
    if (base.name == "f32") {
      add("_exact_bf16").weights_exact_in = kBF16;
      add("_exact_f16").weights_exact_in = kF16;
      types.back().listed = false;
    }
    if (base.operation == kPackedGemm && !base.scales) add("_plain").operation = kPlainGemm;
  }
  for (const GgufFormat& format : kGgufFormats) {
    types.push_back(type_of({"gguf_", kPackedGemm, kF32, kF32, kU8, kAbsent, kPeakI8}));
    types.back().name += format.name;
    types.back().gguf = &format;
  }
  return types;
}

void apply(const std::string& modifier, Type& type) {
  const bool gemm = type.operation == kPackedGemm || type.operation == kPlainGemm;
  if (modifier == "transposed" && type.is_product()) {
    type.transposed = true;
  } else if (modifier == "padded" && type.operation != kBatchMultiply) {
    type.padded = true;
  } else if (modifier == "serial") {
    type.serial = true;
  } else if (modifier == "residual" && gemm) {
    type.fusion = kResidual;
  } else if (modifier == "gelu" && gemm && is_float(type.output)) {
    type.fusion = kGeluResidual;
  } else if (modifier == "mask" && type.operation == kFusedSoftmax) {
    type.fusion = kScaleAndMask;
  } else if (modifier == "causal" && type.operation == kFusedSoftmax) {
    type.fusion = kCausal;
  } else {
    throw std::runtime_error("type " + type.name + " has no modifier :" + modifier);
  }
  type.name += ":" + modifier;
}

}  // namespace

const std::vector<Type>& all_types() {
  static const std::vector<Type> types = expand_rows();
  return types;
}

Type modified(Type type, const std::string& modifiers) {
  for (const std::string& modifier : split(modifiers, ':')) apply(modifier, type);
  return type;
}

std::vector<Type> find_types(const std::string& pattern) {
  const std::string name = pattern.substr(0, pattern.find(':'));
  std::vector<Type> found;
  for (const Type& type : all_types()) {
    if (fnmatch(name.c_str(), type.name.c_str(), 0) == 0) {
      found.push_back(modified(type, pattern.substr(name.size())));
    }
  }
  if (found.empty()) throw std::runtime_error("no type matches '" + name + "'; see --help");
  return found;
}

std::vector<std::string> default_groups(const Type& type) {
  if (type.gguf) return split("decode batch prefill", ' ');
  switch (type.operation) {
    case kFullyConnected:
      return split("decode batch prefill mobile tiny create", ' ');
    case kDynamicFullyConnected:
    case kBatchMultiply:
      return split("attend1 attend", ' ');
    case kConvert:
      return {"convert"};
    default:
      return {type.is_product() ? "prefill" : "softmax"};
  }
}

}  // namespace bench
