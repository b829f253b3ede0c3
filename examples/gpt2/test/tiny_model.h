// A small GPT-2 with random weights, which can save itself and compute its own logits.
#ifndef GPT2_TEST_TINY_MODEL_H_
#define GPT2_TEST_TINY_MODEL_H_

#include <map>
#include <string>
#include <vector>

#include "tilepack.h"

using Numbers = std::vector<double>;

struct Tensor {
  std::vector<size_t> shape;
  Numbers values;
};

using Tensors = std::map<std::string, Tensor>;

std::string Safetensors(const Tensors& tensors, tp_type type = TP_F32,
                        const std::string& prefix = "");

struct TinyModel {
  // No size suits a kernel's tile, and the positions span more than one block of queries.
  static constexpr size_t kVocabulary = 75, kPositions = 61, kLayers = 2, kHeads = 2;

  // Every weight is exact in `type`.
  explicit TinyModel(size_t model_width = 32, size_t inner = 96, tp_type type = TP_F32);

  // `extra` is empty or starts with a comma. Its keys replace earlier ones.
  std::string Config(const std::string& extra = "") const;

  // [position][vocabulary], by the textbook formulas.
  std::vector<Numbers> Logits(const std::vector<size_t>& tokens) const;

  size_t width, inner_width;
  Tensors tensors;

  // What Logits() assumes of the configuration.
  double (*activation)(double);
  double epsilon = 1e-5;
  double score_scales[kLayers];
};

#endif  // GPT2_TEST_TINY_MODEL_H_
