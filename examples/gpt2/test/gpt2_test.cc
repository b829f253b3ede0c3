// Runs the program on folders made here.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>

#include "examples/gpt2/test/tiny_model.h"

namespace {

using Tokens = std::vector<size_t>;

constexpr size_t kVocabulary = TinyModel::kVocabulary, kPositions = TinyModel::kPositions;
constexpr double kF32Error = 5e-6;
constexpr char kWeights[] = "model.safetensors", kIndex[] = "model.safetensors.index.json";

Tokens Prompt(size_t length) {
  Tokens tokens;
  for (size_t i = 0; i < length; i++) tokens.push_back((kVocabulary - 1 + i * 31) % kVocabulary);
  return tokens;
}

size_t Best(const Numbers& logits) {
  return std::max_element(logits.begin(), logits.end()) - logits.begin();
}

std::string Replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

class Gpt2 : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
    Save();
  }

  void TearDown() override {
    for (const std::string& name : names_) Remove(name);
    rmdir(folder_.c_str());
  }

  std::string Path(const std::string& name) const { return folder_ + "/" + name; }
  void Remove(const std::string& name) const { unlink(Path(name).c_str()); }

  void Write(const std::string& name, const std::string& contents) {
    names_.push_back(name);
    std::ofstream(Path(name)) << contents;
  }

  std::string Read(const std::string& name) const {
    std::ostringstream contents;
    contents << std::ifstream(Path(name)).rdbuf();
    return contents.str();
  }

  void Save(const std::string& extra_config = "") {
    Write("config.json", model_.Config(extra_config));
    Write(kWeights, Safetensors(model_.tensors));
  }

  int Run(const Tokens& prompt, const std::string& flags) {
    std::ostringstream ids, command;
    for (size_t token : prompt) ids << token << ' ';
    Write("in", ids.str());
    command << "'" GPT2_PROGRAM "' --threads=1 " << flags << " '" << folder_ << "' <'" << Path("in")
            << "' >'" << Path("out") << "' 2>'" << Path("err") << "'";
    const int status = std::system(command.str().c_str());
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  std::string Output(const Tokens& prompt, const std::string& flags) {
    EXPECT_EQ(Run(prompt, flags), 0) << flags << ": " << Read("err");
    return Read("out");
  }

  Tokens Generate(const Tokens& prompt, const std::string& flags) {
    std::istringstream output(Output(prompt, flags));
    Tokens tokens;
    for (size_t token; output >> token;) tokens.push_back(token);
    return tokens;
  }

  // The root mean square error of logits whose spread is about 1.
  double LogitError(const std::string& type = "f32") {
    const std::string bytes = Output(Prompt(kPositions), "--logits --type=" + type);
    if (bytes.size() != kPositions * kVocabulary * sizeof(float)) return INFINITY;
    const char* next = bytes.data();
    double squares = 0;
    for (const Numbers& expected : model_.Logits(Prompt(kPositions))) {
      float row[kVocabulary];
      std::memcpy(row, next, sizeof row);
      next += sizeof row;
      for (size_t i = 0; i < kVocabulary; i++) squares += std::pow(row[i] - expected[i], 2);
    }
    return std::sqrt(squares / (kPositions * kVocabulary));
  }

  // With nine products in a row, one weight's relative rounding error (2e-4, 7e-3 and 0.1) grows
  // about three times.
  void ExpectErrorsToFitTheTypes() {
    EXPECT_LT(LogitError("f16"), 2e-3);
    EXPECT_LT(LogitError("fast-f16"), 1e-2);  // Arm sums in f16.
    EXPECT_LT(LogitError("int8"), 4e-2);
    EXPECT_LT(LogitError("int4"), 0.4);
  }

  // A refusal is one line, so a sanitizer's report cannot pass for one.
  void ExpectRefusal(const std::string& words, const std::string& flags = "",
                     const Tokens& prompt = {1}) {
    const int status = Run(prompt, flags);
    const std::string error = Read("err");
    EXPECT_TRUE(status == 1 && Read("out").empty() && error.find(words) != std::string::npos &&
                error.find('\n') == error.size() - 1)
        << "wanted \"" << words << "\", got status " << status << " and " << error;
  }

  TinyModel model_;

 private:
  std::string folder_ = testing::TempDir() + "gpt2-XXXXXX";
  std::vector<std::string> names_ = {"out", "err"};
};

TEST_F(Gpt2, EveryTypeFollowsTheReference) {
  model_ = TinyModel(96, 128);  // Smaller matrices would skip the fast f16 kernels.
  Save();
  EXPECT_LT(LogitError(), kF32Error);
  ExpectErrorsToFitTheTypes();
}

TEST_F(Gpt2, TakesSizesThatFitNoBlock) {
  model_ = TinyModel(22, 37);
  Save();
  EXPECT_LT(LogitError(), kF32Error);
  ExpectErrorsToFitTheTypes();
}

// As in the real model, a huge channel meets output weights that hardly differ between tokens.
TEST_F(Gpt2, AnOutlierChannelCostsNoAccuracy) {
  Tensor& output = model_.tensors["lm_head.weight"] = model_.tensors["wte.weight"];
  for (size_t i = 0; i < output.values.size(); i += model_.width) {
    output.values[i] = 0.5 + output.values[i] / 256;
  }
  model_.tensors["ln_f.bias"].values[0] = 256;
  Save();
  ExpectErrorsToFitTheTypes();
}

TEST_F(Gpt2, ThreadsChangeNoBit) {
  for (const std::string flags : {"--logits --type=f32", "--logits --type=int4"}) {
    EXPECT_TRUE(Output(Prompt(kPositions), flags) ==
                Output(Prompt(kPositions), flags + " --threads=3"));
  }
}

TEST_F(Gpt2, GreedyTokensFollowTheReferenceUntilThePositionsRunOut) {
  for (size_t length : {size_t{1}, size_t{50}, kPositions}) {
    Tokens text = Prompt(length);
    for (size_t token : Generate(Prompt(length), "--temperature=0")) text.push_back(token);
    EXPECT_NE(Read("err").find("limit of 61 tokens"), std::string::npos);
    ASSERT_EQ(text.size(), kPositions + 1);
    const std::vector<Numbers> logits = model_.Logits({text.begin(), text.end() - 1});
    for (size_t i = length; i < text.size(); i++) EXPECT_EQ(text[i], Best(logits[i - 1])) << i;
  }
}

TEST_F(Gpt2, StartsAndEndsAtTheSpecialTokens) {
  const Tokens text = Generate({7}, "--tokens=9");
  ASSERT_EQ(text.size(), 9u);
  const Tokens cut(text.begin(), std::find(text.begin(), text.end(), text[5]));
  const std::string end = std::to_string(text[5]);
  for (const std::string& ends : {end, "[1000," + end + "]"}) {
    Save(R"(,"bos_token_id":7,"eos_token_id":)" + ends);
    EXPECT_EQ(Generate({}, ""), cut);
  }
}

TEST_F(Gpt2, SamplesInProportion) {
  // Whatever came before, token 3 has the logit 2 log 3, token 70 has 0, and the rest -100.
  model_.tensors["ln_f.weight"].values.assign(model_.width, 0);
  model_.tensors["ln_f.bias"].values.assign(model_.width, 1.0 / model_.width);
  Numbers& weights = model_.tensors["wte.weight"].values;
  for (size_t i = 0; i < weights.size(); i++) {
    weights[i] = i / model_.width == 3 ? 2 * std::log(3) : i / model_.width == 70 ? 0 : -100;
  }
  Save();
  double counts[kVocabulary] = {};
  for (int seed = 0; seed < 8; seed++) {
    const std::string flags = "--tokens=50 --temperature=2 --seed=" + std::to_string(seed);
    for (size_t token : Generate({0}, flags)) counts[token]++;
  }
  EXPECT_EQ(counts[3] + counts[70], 400);
  EXPECT_NEAR(counts[3], 300, 3 * std::sqrt(400 * 0.75 * 0.25));
  EXPECT_EQ(Output({0}, "--seed=1 --temperature=2"), Output({0}, "--seed=1 --temperature=2"));
  EXPECT_NE(Output({0}, "--seed=1 --temperature=2"), Output({0}, "--seed=2 --temperature=2"));
}

TEST_F(Gpt2, ReadsEveryFloatTypeWithAPrefixAndSpareTensors) {
  for (tp_type type : {TP_F32, TP_F16, TP_BF16}) {
    model_ = TinyModel(32, 128, type);
    model_.tensors["h.0.attn.bias"] = {{1, 1, 2, 2}, {1, 0, 1, 1}};
    model_.tensors["h.0.attn.masked_bias"] = {{}, {-1e4}};
    Write("config.json", model_.Config(R"(,"n_inner":null)"));
    Write(kWeights, Safetensors(model_.tensors, type, "transformer."));
    EXPECT_LT(LogitError(), kF32Error) << type;
  }
}

TEST_F(Gpt2, ReadsShards) {
  Tensors shards[2];
  std::ostringstream index;
  size_t count = 0;
  for (const auto& [name, tensor] : model_.tensors) {
    index << (count ? "," : R"({"weight_map":{)") << '"' << name << "\":\"" << count % 2 << '"';
    shards[count++ % 2][name] = tensor;
  }
  Remove(kWeights);
  Write(kIndex, index.str() + "}}");
  Write("0", Safetensors(shards[0]));
  ExpectRefusal("cannot open 1");
  Write("1", Safetensors(shards[0]));
  ExpectRefusal("1 lacks h.0.attn.c_attn.weight");
  Write("1", Safetensors(shards[1]));
  EXPECT_LT(LogitError(), kF32Error);
  Write(kIndex, R"({"weight_map":{"wte.weight":"./0"}})");
  ExpectRefusal("names no file of this folder");
}

TEST_F(Gpt2, ReadsTiedAndUntiedOutputLayers) {
  Tensors renamed = model_.tensors;
  renamed["lm_head.weight"] = renamed["wte.weight"];
  renamed.erase("wte.weight");
  Write(kWeights, Safetensors(renamed));
  EXPECT_LT(LogitError(), kF32Error);

  Save(R"(,"tie_word_embeddings":false)");
  ExpectRefusal("lacks lm_head.weight");
  Tensor& output = model_.tensors["lm_head.weight"] = model_.tensors["wte.weight"];
  std::reverse(output.values.begin(), output.values.end());
  Save(R"(,"tie_word_embeddings":false)");
  EXPECT_LT(LogitError(), kF32Error);
}

TEST_F(Gpt2, HonoursTheConfiguration) {
  model_.activation = [](double x) { return std::max(x, 0.0); };
  model_.epsilon = 0.25;
  model_.score_scales[0] = 1;
  model_.score_scales[1] = 0.5;
  Save(R"(,"activation_function":"relu","layer_norm_epsilon":0.25,)"
       R"("scale_attn_weights":false,"scale_attn_by_inverse_layer_idx":true)");
  EXPECT_LT(LogitError(), kF32Error);
}

TEST_F(Gpt2, ReadsSizesUnderTheirOtherNames) {
  const std::pair<std::string, std::string> names[] = {
      {"n_embd", "hidden_size"},
      {"n_positions", "max_position_embeddings"},
      {"n_head", "num_attention_heads"},
      {"n_layer", "num_hidden_layers"},
  };
  for (const auto& [key, alias] : names) {
    Write("config.json", Replaced(model_.Config(""), key, alias));
    EXPECT_LT(LogitError(), kF32Error) << alias;
    // The alias wins, even over a key that follows it.
    Write("config.json", Replaced(model_.Config(R"(,"KEY":1)"), key, alias));
    Write("config.json", Replaced(Read("config.json"), "KEY", key));
    EXPECT_LT(LogitError(), kF32Error) << alias << " beside " << key;
  }
}

TEST_F(Gpt2, KnowsEachNameOfAnActivation) {
  const auto tanh_gelu = model_.activation;
  const std::pair<std::string, double (*)(double)> cases[] = {
      {"gelu_accurate", tanh_gelu},
      {"gelu_python_tanh", tanh_gelu},
      {"gelu_python", [](double x) { return x * std::erfc(-x * M_SQRT1_2) / 2; }},
      {"leaky_relu", [](double x) { return x < 0 ? 0.01 * x : x; }},
      {"linear", [](double x) { return x; }},
      {"sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }},
  };
  for (const auto& [name, activation] : cases) {
    model_.activation = activation;
    Save(R"(,"activation_function":")" + name + '"');
    EXPECT_LT(LogitError(), kF32Error) << name;
  }
}

TEST_F(Gpt2, AcceptsOptionsThatChangeNothing) {
  Save(R"(,"is_causal":true,"sliding_window":null,"pruned_heads":{},"add_cross_attention":true,)"
       R"("layer_types":["full_attention","full_attention"],"reorder_and_upcast_attn":true)");
  EXPECT_LT(LogitError(), kF32Error);
}

TEST_F(Gpt2, RefusesTruncatedAndForeignFiles) {
  const std::string file = Read(kWeights);
  const std::pair<std::string, const char*> cases[] = {
      {"", "model.safetensors is empty"},
      {file.substr(0, 8), "is truncated"},
      {file.substr(0, 100), "is truncated"},
      {file.substr(0, file.size() - 1), "is truncated"},
      {"<!DOCTYPE html><html></html>", "not a safetensors file"},
      {std::string("PK\3\4\0\0\0\0\0\0", 10), "not a safetensors file"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {Replaced(file, "\"dtype\":", "\"dtype\";"), "damaged header"},
      {Replaced(file, "dtype", "dtypo"), "no dtype"},
      {Replaced(file, "F32", "I32"), "has type I32"},
      {Replaced(file, "F32", "F16"), "has 384 bytes, not 192"},
      {Replaced(file, "[0,384]", "[384,0]"), "no valid data_offsets"},
      {Replaced(file, "[0,384]", "[0,999]"), "overlap"},
      {Safetensors({{"embeddings.weight", {{1}, {0}}}}), "lacks wte.weight"},
  };
  for (const auto& [contents, words] : cases) {
    Write(kWeights, contents);
    ExpectRefusal(words);
  }
  Remove(kWeights);
  ExpectRefusal("cannot open model.safetensors");
  Write("pytorch_model.bin", "");
  ExpectRefusal("save_pretrained");
}

TEST_F(Gpt2, RefusesWrongConfigurations) {
  const std::pair<const char*, const char*> cases[] = {
      {",", "not valid JSON"},
      {R"(,"model_type":"llama")", "\"llama\" model, not GPT-2"},
      {R"(,"activation_function":"mish")", "\"mish\" is not supported"},
      {R"(,"n_head":0)", "n_head must be"},
      {R"(,"n_head":5)", "does not divide"},
      {R"(,"n_head":null)", "n_head must be"},
      {R"(,"num_attention_heads":5)", "num_attention_heads (5) does not divide n_embd"},
      {R"(,"is_causal":false)", "is_causal asks for"},
      {R"(,"sliding_window":8)", "sliding_window asks for"},
      {R"(,"attention_chunk_size":8)", "attention_chunk_size asks for"},
      {R"(,"layer_types":["full_attention","sliding_attention"])", "layer_types asks for"},
      {R"(,"per_layer_config":{"1":{"n_head":1}})", "per_layer_config asks for"},
      {R"(,"pruned_heads":{"0":[1]})", "pruned_heads asks for"},
      {R"(,"quantization_config":{"bits":4})", "quantization_config asks for"},
      {R"(,"transformers_weights":"other.safetensors")", "transformers_weights asks for"},
      {R"(,"n_embd":-32)", "n_embd must be"},
      {R"(,"n_positions":4294967296)", "n_positions must be"},
      {R"(,"layer_norm_epsilon":-1)", "layer_norm_epsilon"},
      {R"(,"vocab_size":76)", "has shape [75, 32], but config.json calls for [76, 32]"},
      {R"(,"n_layer":1)", "more layers"},
      {R"(,"n_layer":3)", "lacks h.2.ln_1.weight"},
  };
  for (const auto& [extra, words] : cases) {
    Write("config.json", model_.Config(extra));
    ExpectRefusal(words);
  }
}

TEST_F(Gpt2, RefusesWeightsThatTheTypeCannotHold) {
  double& weight = model_.tensors["h.1.mlp.c_fc.weight"].values[5];
  weight = 1e5;
  Save();
  ExpectRefusal("h.1.mlp.c_fc.weight holds 100000, which is too large for f16", "--type=f16");
  weight = NAN;
  Save();
  ExpectRefusal("not a finite number");
}

TEST_F(Gpt2, RefusesBadPromptsAndOptions) {
  ExpectRefusal("limit of 61 tokens", "", Prompt(kPositions + 1));
  ExpectRefusal("from 0 to 74, not \"75\"", "", {kVocabulary});
  ExpectRefusal("the prompt is empty", "", {});
  ExpectRefusal("--type", "--type=f8");
  ExpectRefusal("--tokens", "--tokens=-1");
  ExpectRefusal("--temperature", "--temperature=nan");
}

}  // namespace
