#include "examples/gpt2/test/tiny_model.h"

#include <cmath>
#include <cstdint>
#include <sstream>

#include "test/support/random.h"
#include "test/support/scalar.h"

namespace {

double GeluTanh(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

Numbers Norm(const TinyModel& model, const std::string& name, Numbers x) {
  double mean = 0, variance = 0;
  for (double value : x) mean += value / x.size();
  for (double value : x) variance += (value - mean) * (value - mean) / x.size();
  const Numbers& gain = model.tensors.at(name + ".weight").values;
  const Numbers& bias = model.tensors.at(name + ".bias").values;
  for (size_t i = 0; i < x.size(); i++) {
    x[i] = (x[i] - mean) / std::sqrt(variance + model.epsilon) * gain[i] + bias[i];
  }
  return x;
}

Numbers Linear(const TinyModel& model, const std::string& name, const Numbers& x) {
  const Numbers& weights = model.tensors.at(name + ".weight").values;
  Numbers y = model.tensors.at(name + ".bias").values;
  for (size_t i = 0; i < weights.size(); i++) y[i % y.size()] += x[i / y.size()] * weights[i];
  return y;
}

// Each entry of `seen` holds the query, key and value of one position. The last one asks.
Numbers Attention(const std::vector<Numbers>& seen, size_t width, double scale) {
  const size_t channels = width / TinyModel::kHeads;
  Numbers y(width);
  for (size_t first = 0; first < width; first += channels) {
    const size_t end = first + channels;
    double total = 0;
    for (const Numbers& other : seen) {
      double score = 0;
      for (size_t i = first; i < end; i++) score += seen.back()[i] * other[width + i];
      const double weight = std::exp(score * scale);
      total += weight;
      for (size_t i = first; i < end; i++) y[i] += weight * other[2 * width + i];
    }
    for (size_t i = first; i < end; i++) y[i] /= total;
  }
  return y;
}

void Add(Numbers& x, const double* y) {
  for (size_t i = 0; i < x.size(); i++) x[i] += y[i];
}

}  // namespace

std::string Safetensors(const Tensors& tensors, tp_type type, const std::string& prefix) {
  const char* dtype = type == TP_F32 ? "F32" : type == TP_F16 ? "F16" : "BF16";
  std::ostringstream header;
  std::string data;
  header << R"({"__metadata__":{"format":"pt"})";
  for (const auto& [name, tensor] : tensors) {
    const size_t begin = data.size();
    data.resize(begin + tensor.values.size() * tilepack_test::SizeOf(type));
    for (size_t i = 0; i < tensor.values.size(); i++) {
      tilepack_test::Store(type, &data[begin], i, tensor.values[i]);
    }
    header << ",\"" << prefix << name << R"(":{"dtype":")" << dtype << R"(","shape":[)";
    for (size_t i = 0; i < tensor.shape.size(); i++) header << (i ? "," : "") << tensor.shape[i];
    header << R"(],"data_offsets":[)" << begin << "," << data.size() << "]}";
  }
  std::string text = header.str() + "}";
  if (text.size() % 2 == 0) text += ' ';  // The published GPT-2 has its data at an odd offset too.
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + data;
}

TinyModel::TinyModel(size_t model_width, size_t inner, tp_type type)
    : width(model_width), inner_width(inner), activation(GeluTanh) {
  for (double& scale : score_scales) scale = std::sqrt(1.0 * kHeads / width);
  tilepack_test::Random random(1);
  const auto add = [&](const std::string& name, size_t rows, size_t columns, double mean) {
    Tensor& tensor = tensors[name];
    if (rows != 0) tensor.shape.push_back(rows);
    tensor.shape.push_back(columns);
    tensor.values.resize(rows != 0 ? rows * columns : columns);
    for (double& value : tensor.values) {
      value = tilepack_test::RoundTo(type, mean + random.Gaussian() / std::sqrt(width));
    }
  };
  const auto add_module = [&](const std::string& name, size_t inputs, size_t outputs) {
    add(name + ".weight", inputs, outputs, inputs == 0 ? 1 : 0);  // A norm has no inputs.
    add(name + ".bias", 0, outputs, 0);
  };
  add("wte.weight", kVocabulary, width, 0);
  add("wpe.weight", kPositions, width, 0);
  add_module("ln_f", 0, width);
  for (size_t i = 0; i < kLayers; i++) {
    const std::string layer = "h." + std::to_string(i) + ".";
    add_module(layer + "ln_1", 0, width);
    add_module(layer + "attn.c_attn", width, 3 * width);
    add_module(layer + "attn.c_proj", width, width);
    add_module(layer + "ln_2", 0, width);
    add_module(layer + "mlp.c_fc", width, inner_width);
    add_module(layer + "mlp.c_proj", inner_width, width);
  }
}

std::string TinyModel::Config(const std::string& extra) const {
  std::ostringstream text;
  text << R"({"model_type":"gpt2","vocab_size":)" << kVocabulary << R"(,"n_positions":)"
       << kPositions << R"(,"n_layer":)" << kLayers << R"(,"n_head":)" << kHeads << R"(,"n_embd":)"
       << width << R"(,"n_inner":)" << inner_width << extra << "}";
  return text.str();
}

std::vector<Numbers> TinyModel::Logits(const std::vector<size_t>& tokens) const {
  const Numbers& output =
      tensors.at(tensors.count("lm_head.weight") ? "lm_head.weight" : "wte.weight").values;
  std::vector<Numbers> logits, seen[kLayers];
  for (size_t token : tokens) {
    Numbers x(width);
    Add(x, &tensors.at("wte.weight").values[token * width]);
    Add(x, &tensors.at("wpe.weight").values[logits.size() * width]);
    for (size_t i = 0; i < kLayers; i++) {
      const std::string layer = "h." + std::to_string(i) + ".";
      seen[i].push_back(Linear(*this, layer + "attn.c_attn", Norm(*this, layer + "ln_1", x)));
      const Numbers mixed = Attention(seen[i], width, score_scales[i]);
      Add(x, Linear(*this, layer + "attn.c_proj", mixed).data());
      Numbers inside = Linear(*this, layer + "mlp.c_fc", Norm(*this, layer + "ln_2", x));
      for (double& value : inside) value = activation(value);
      Add(x, Linear(*this, layer + "mlp.c_proj", inside).data());
    }
    x = Norm(*this, "ln_f", x);
    Numbers& row = logits.emplace_back(kVocabulary);
    for (size_t i = 0; i < output.size(); i++) row[i / width] += x[i % width] * output[i];
  }
  return logits;
}
