// Small random models in llama.cpp, with the back end and without it.
#include <llama-cpp.h>
#include <malloc.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <functional>

#include "ggml/test/support.h"

namespace tilepack_test {
namespace {

constexpr int kWidth = 256, kHidden = 512, kKeys = 128, kLayers = 2, kVocabulary = 300;

// Each of the layers' products rounds its input to 8 bits, on each side in its own way.
constexpr double kLimit = 2e-3;

// A GGUF file that lasts as long as the object.
class File {
 public:
  File() { gguf_set_val_str(gguf_.get(), "general.architecture", "llama"); }
  ~File() { unlink(path_.c_str()); }
  void Set(const char* key, const char* value) { gguf_set_val_str(gguf_.get(), key, value); }
  void Set(const char* key, int value) { gguf_set_val_u32(gguf_.get(), key, value); }
  void Set(const char* key, float value) { gguf_set_val_f32(gguf_.get(), key, value); }

  // A single row is the weights of a norm.
  void Add(const std::string& name, ggml_type type, std::vector<int64_t> sizes) {
    ggml_tensor* tensor = ggml_new_tensor(tensors_.get(), type, sizes.size(), sizes.data());
    data_.push_back(RandomBytes(tensor, random_, 1.5 / std::sqrt(sizes[0]), sizes.size() == 1));
    tensor->data = data_.back().data();
    gguf_add_tensor(gguf_.get(), ggml_set_name(tensor, name.c_str()));
  }

  const char* Write() {
    close(mkstemp(path_.data()));
    EXPECT_TRUE(gguf_write_to_file(gguf_.get(), path_.c_str(), false));
    return path_.c_str();
  }

 private:
  std::string path_ = testing::TempDir() + "tilepack-XXXXXX";
  gguf_context_ptr gguf_{gguf_init_empty()};
  ggml_context_ptr tensors_{ggml_init({1 << 16, nullptr, true})};
  std::vector<std::vector<uint8_t>> data_;
  std::minstd_rand random_;
};

// The embeddings are tied. The layers mix packed formats with floats and a format that we lack.
const char* WriteModel(File& file, int experts = 0, int vocabulary = kVocabulary) {
  file.Set("tokenizer.ggml.model", "no_vocab");
  file.Set("llama.vocab_size", vocabulary);
  file.Set("llama.context_length", 512);
  file.Set("llama.block_count", kLayers);
  file.Set("llama.embedding_length", kWidth);
  file.Set("llama.feed_forward_length", kHidden);
  file.Set("llama.attention.head_count", 4);
  file.Set("llama.attention.head_count_kv", 2);
  file.Set("llama.attention.layer_norm_rms_epsilon", 1e-5F);
  // Every token takes every expert, since rounding could change a close choice.
  file.Set("llama.expert_count", experts);
  file.Set("llama.expert_used_count", experts);
  file.Add("token_embd.weight", GGML_TYPE_Q6_K, {kWidth, vocabulary});
  file.Add("output_norm.weight", GGML_TYPE_F32, {kWidth});
  for (int layer = 0; layer < kLayers; layer++) {
    const auto add = [&](const std::string& name, ggml_type type, std::vector<int64_t> sizes) {
      file.Add("blk." + std::to_string(layer) + "." + name + ".weight", type, sizes);
    };
    add("attn_norm", GGML_TYPE_F32, {kWidth});
    add("attn_q", GGML_TYPE_Q8_0, {kWidth, kWidth});
    add("attn_k", GGML_TYPE_F16, {kWidth, kKeys});
    add("attn_v", GGML_TYPE_TQ2_0, {kWidth, kKeys});
    add("attn_output", GGML_TYPE_Q5_0, {kWidth, kWidth});
    add("ffn_norm", GGML_TYPE_F32, {kWidth});
    if (experts != 0) add("ffn_gate_inp", GGML_TYPE_F32, {kWidth, experts});
    const std::string suffix = experts != 0 ? "_exps" : "";
    add("ffn_gate" + suffix, GGML_TYPE_Q4_K, {kWidth, kHidden, std::max(experts, 1)});
    add("ffn_up" + suffix, GGML_TYPE_Q4_K, {kWidth, kHidden, std::max(experts, 1)});
    add("ffn_down" + suffix, GGML_TYPE_Q4_0, {kHidden, kWidth, std::max(experts, 1)});
  }
  return file.Write();
}

class Model : public testing::Test {
 protected:
  Model() {
    llama_log_set(KeepLog, nullptr);
    options.n_threads = options.n_threads_batch = 2;
  }

  llama_model_ptr Load(const char* from) const {
    return llama_model_ptr(llama_model_load_from_file(from, model_options));
  }

  // The outputs for the last of 40 tokens of each sequence, and then for three more in turn.
  Floats Outputs(llama_model* model) const {
    const llama_context_ptr context(llama_init_from_model(model, options));
    prepare(model, context.get());
    Floats all;
    llama_batch batch = llama_batch_init(512, 0, 1);
    for (int first = 0, end = 40; end < 44; first = end++) {
      int& i = batch.n_tokens = 0;
      for (int sequence = 0; sequence < static_cast<int>(options.n_seq_max); sequence++) {
        for (int position = first; position < end; position++, i++) {
          batch.token[i] = (position * 37 + sequence * 11) % kVocabulary;
          batch.pos[i] = position;
          batch.n_seq_id[i] = 1;
          batch.seq_id[i][0] = sequence;
          batch.logits[i] = position + 1 == end;
        }
      }
      EXPECT_EQ(llama_decode(context.get(), batch), 0);
      for (int last = end - first - 1; last < batch.n_tokens; last += end - first) {
        const float* row = options.embeddings
                               ? llama_get_embeddings_seq(context.get(), batch.seq_id[last][0])
                               : llama_get_logits_ith(context.get(), last);
        all.insert(all.end(), row, row + (options.embeddings ? kWidth : kVocabulary));
      }
    }
    llama_batch_free(batch);
    return all;
  }

  testing::AssertionResult Agrees() const {
    const Floats expected = Outputs(Load(path).get());
    const Tilepack tilepack;
    log_text.clear();
    const Floats actual = Outputs(Load(path).get());
    EXPECT_TRUE(Logged("Tilepack model buffer"));
    EXPECT_FALSE(Logged("unpacking"));
    return Near(actual, expected, kLimit);
  }

  File file;
  const char* path = WriteModel(file);
  llama_model_params model_options = llama_model_default_params();
  llama_context_params options = llama_context_default_params();
  std::function<void(llama_model*, llama_context*)> prepare = [](auto, auto) {};
};

TEST_F(Model, RunsInOnePieceWithFlashAttentionByDefault) {
  EXPECT_TRUE(Agrees());
  EXPECT_TRUE(Logged("Flash Attention was auto, set to enabled"));
  // With many rows, a BLAS back end may take the format that we lack.
  EXPECT_TRUE(Logged("graph splits = 1\n") || Logged(", 1 (with bs=1)")) << log_text;
}

TEST_F(Model, RunsWithoutFlashAttentionOrAMappedFile) {
  options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  model_options.use_mmap = false;
  EXPECT_TRUE(Agrees());
}

TEST_F(Model, RunsParallelSequencesInAQuantizedCache) {
  options.n_seq_max = 3;
  options.type_k = options.type_v = GGML_TYPE_Q8_0;
  for (const bool is_unified : {false, true}) {
    options.kv_unified = is_unified;
    EXPECT_TRUE(Agrees());
  }
}

TEST_F(Model, RunsExperts) {
  File experts;
  path = WriteModel(experts, 3);
  EXPECT_TRUE(Agrees());
}

TEST_F(Model, GivesEmbeddings) {
  options.embeddings = true;
  options.pooling_type = LLAMA_POOLING_TYPE_MEAN;
  options.attention_type = LLAMA_ATTENTION_TYPE_NON_CAUSAL;
  EXPECT_TRUE(Agrees());
}

TEST_F(Model, AppliesAnAdapter) {
  const Floats without = Outputs(Load(path).get());
  File adapter;
  adapter.Set("general.type", "adapter");
  adapter.Set("adapter.type", "lora");
  adapter.Add("blk.0.attn_q.weight.lora_a", GGML_TYPE_F16, {kWidth, 8});
  adapter.Add("blk.0.attn_q.weight.lora_b", GGML_TYPE_F16, {8, kWidth});
  adapter.Add("blk.1.ffn_up.weight.lora_a", GGML_TYPE_Q8_0, {kWidth, 32});
  adapter.Add("blk.1.ffn_up.weight.lora_b", GGML_TYPE_Q8_0, {32, kHidden});
  prepare = [from = adapter.Write()](llama_model* model, llama_context* context) {
    llama_adapter_lora* lora = llama_adapter_lora_init(model, from);
    float scale = 0.5;
    ASSERT_EQ(llama_set_adapters_lora(context, &lora, 1, &scale), 0);
  };
  EXPECT_TRUE(Agrees());
  EXPECT_FALSE(Near(Outputs(Load(path).get()), without, 10 * kLimit));
}

TEST_F(Model, StopsWhenAskedTo) {
  const Tilepack tilepack;
  options.abort_callback = [](void*) { return true; };
  const llama_model_ptr model = Load(path);
  const llama_context_ptr context(llama_init_from_model(model.get(), options));
  llama_token token = 1;
  EXPECT_EQ(llama_decode(context.get(), llama_batch_get_one(&token, 1)), 2);
}

TEST_F(Model, OutlivesOtherModels) {
  const Tilepack tilepack;
  llama_model_ptr first = Load(path);
  const Floats expected = Outputs(first.get());
  const llama_model_ptr second = Load(path);
  prepare = [&](auto, auto) { first.reset(); };
  EXPECT_EQ(Outputs(second.get()), expected);
}

double ResidentBytes() {
  malloc_trim(0);
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

TEST_F(Model, HoldsItsWeightsOnceAndGivesThemBack) {
  File large;
  path = WriteModel(large, 0, 200000);
  const auto growth = [&] {
    const double before = ResidentBytes();
    const llama_model_ptr model = Load(path);
    return ResidentBytes() - before;
  };
  const double alone = growth(), at_first = ResidentBytes();
  const Tilepack tilepack;
  for (const bool maps : {true, false}) {
    model_options.use_mmap = maps;
    EXPECT_LT(growth(), 1.1 * alone);
  }
  EXPECT_LT(ResidentBytes() - at_first, 0.1 * alone);
}

}  // namespace
}  // namespace tilepack_test
