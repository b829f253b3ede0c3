// transformers may leave out a key that has its default, so each default here is GPT2Config's.
#include "config.h"

#include <float.h>
#include <stdint.h>
#include <string.h>

#include "support.h"

enum { MAX_SIZE = 1 << 24, MAX_LAYERS = 1 << 10, END_OF_TEXT = 50256 };

// transformers also takes four of the sizes under the names that other models use. It applies those
// last, so they win when a file has both.
static const char* spelling_in(const json_t* json, const char* key) {
  static const struct {
    const char* key;
    const char* alias;
  } aliases[] = {
      {"n_embd", "hidden_size"},
      {"n_positions", "max_position_embeddings"},
      {"n_head", "num_attention_heads"},
      {"n_layer", "num_hidden_layers"},
  };
  for (size_t i = 0; i < sizeof aliases / sizeof aliases[0]; i++) {
    if (strcmp(key, aliases[i].key) == 0 && json_object_get(json, aliases[i].alias) != NULL) {
      return aliases[i].alias;
    }
  }
  return key;
}

static bool read_size(const json_t* json, const char* key, size_t usual, size_t limit,
                      size_t* size) {
  const char* spelling = spelling_in(json, key);
  const json_t* value = json_object_get(json, spelling);
  *size = value == NULL ? usual : (size_t)json_integer_value(value);
  return (*size >= 1 && *size <= limit) ||
         fail("config.json: %s must be a whole number from 1 to %zu", spelling, limit);
}

// This is the only size that may be null.
static bool read_inner_width(const json_t* json, struct config* config) {
  config->inner_width = 4 * config->width;
  return json_is_null(json_object_get(json, "n_inner")) ||
         read_size(json, "n_inner", config->inner_width, MAX_SIZE, &config->inner_width);
}

static bool is_true(const json_t* value) { return json_is_true(value); }

static bool is_empty(const json_t* value) {
  return json_is_null(value) || (json_is_object(value) && json_object_size(value) == 0);
}

static bool is_all_full_attention(const json_t* value) {
  for (size_t i = 0; i < json_array_size(value); i++) {
    const char* type = json_string_value(json_array_get(value, i));
    if (type == NULL || strcmp(type, "full_attention") != 0) return false;
  }
  return json_is_array(value) || json_is_null(value);
}

// transformers honours these keys in any model's file. Ignoring one would give other logits.
static bool refuse_unsupported_options(const json_t* json) {
  static const struct {
    const char* key;
    bool (*has_no_effect)(const json_t* value);
    const char* effect;
  } options[] = {
      {"is_causal", is_true, "attention to later tokens"},
      {"sliding_window", is_empty, "attention to a window of tokens"},
      {"attention_chunk_size", is_empty, "attention in chunks"},
      {"layer_types", is_all_full_attention, "layers without full attention"},
      {"kv_sharing_modes", is_empty, "keys and values that layers share"},
      {"per_layer_config", is_empty, "layers that differ from each other"},
      {"pruned_heads", is_empty, "pruned heads"},
      {"quantization_config", is_empty, "a quantized checkpoint"},
      {"transformers_weights", is_empty, "weights in a file of another name"},
  };
  for (size_t i = 0; i < sizeof options / sizeof options[0]; i++) {
    const json_t* value = json_object_get(json, options[i].key);
    if (value != NULL && !options[i].has_no_effect(value)) {
      return fail("config.json: %s asks for %s, which this program does not support",
                  options[i].key, options[i].effect);
    }
  }
  return true;
}

static bool find_activation(const char* name, struct tp_step* step) {
  const struct {
    const char* name;
    struct tp_step step;
  } known[] = {
      {"gelu_new", tp_activation(TP_GELU_TANH)},
      {"gelu_fast", tp_activation(TP_GELU_TANH)},
      {"gelu_pytorch_tanh", tp_activation(TP_GELU_TANH)},
      {"gelu_python_tanh", tp_activation(TP_GELU_TANH)},
      {"gelu_accurate", tp_activation(TP_GELU_TANH)},
      {"gelu", tp_activation(TP_GELU)},
      {"gelu_python", tp_activation(TP_GELU)},
      {"leaky_relu", tp_apply(TP_LEAKY_RELU, tp_constant(0.01))},
      {"linear", tp_apply(TP_MULTIPLY, tp_constant(1))},
      {"sigmoid", tp_activation(TP_SIGMOID)},
      {"relu", tp_apply(TP_MAX, tp_constant(0))},
      {"silu", tp_activation(TP_SILU)},
      {"swish", tp_activation(TP_SILU)},
      {"tanh", tp_activation(TP_TANH)},
  };
  for (size_t i = 0; i < sizeof known / sizeof known[0]; i++) {
    if (strcmp(name, known[i].name) == 0) {
      *step = known[i].step;
      return true;
    }
  }
  return fail("config.json: activation_function \"%s\" is not supported", name);
}

static size_t token_of(const json_t* value) {
  if (value == NULL) return END_OF_TEXT;
  return json_is_integer(value) ? (size_t)json_integer_value(value) : SIZE_MAX;
}

static bool read_special_tokens(const json_t* json, struct config* config) {
  config->start_token = token_of(json_object_get(json, "bos_token_id"));
  const json_t* ends = json_object_get(json, "eos_token_id");
  config->end_token_count = json_is_array(ends) ? json_array_size(ends) : 1;
  if (config->end_token_count > MAX_END_TOKENS) {
    return fail("config.json: eos_token_id lists more than %d tokens", MAX_END_TOKENS);
  }
  for (size_t i = 0; i < config->end_token_count; i++) {
    config->end_tokens[i] = token_of(json_is_array(ends) ? json_array_get(ends, i) : ends);
  }
  return true;
}

bool config_parse(json_t* json, struct config* config) {
  const char* model_type = "gpt2";
  const char* activation = "gelu_new";
  double epsilon = 1e-5;
  int scale_by_width = true, scale_by_layer = false, tied_embeddings = true;
  json_error_t error;
  if (json_unpack_ex(json, &error, 0, "{s?s s?s s?F s?b s?b s?b}",  //
                     "model_type", &model_type,                     //
                     "activation_function", &activation,            //
                     "layer_norm_epsilon", &epsilon,                //
                     "scale_attn_weights", &scale_by_width,         //
                     "scale_attn_by_inverse_layer_idx", &scale_by_layer, "tie_word_embeddings",
                     &tied_embeddings) != 0) {
    return fail("config.json: %s", error.text);
  }
  if (strcmp(model_type, "gpt2") != 0) {
    return fail("config.json describes a \"%s\" model, not GPT-2", model_type);
  }
  if (epsilon < 0 || epsilon > FLT_MAX) {
    return fail("config.json: layer_norm_epsilon is out of range: %g", epsilon);
  }
  *config = (struct config){.epsilon = (float)epsilon,
                            .scale_by_width = scale_by_width,
                            .scale_by_layer = scale_by_layer,
                            .tied_embeddings = tied_embeddings};
  return refuse_unsupported_options(json) &&
         read_size(json, "vocab_size", 50257, MAX_SIZE, &config->vocabulary) &&
         read_size(json, "n_positions", 1024, MAX_SIZE, &config->positions) &&
         read_size(json, "n_layer", 12, MAX_LAYERS, &config->layers) &&
         read_size(json, "n_head", 12, MAX_SIZE, &config->heads) &&
         read_size(json, "n_embd", 768, MAX_SIZE / 4, &config->width) &&
         read_inner_width(json, config) &&
         (config->width % config->heads == 0 ||
          fail("config.json: %s (%zu) does not divide %s (%zu)", spelling_in(json, "n_head"),
               config->heads, spelling_in(json, "n_embd"), config->width)) &&
         find_activation(activation, &config->activation) && read_special_tokens(json, config);
}

bool config_read(const char* folder, struct config* config) {
  json_t* json = read_json(folder, "config.json");
  const bool ok = json != NULL && config_parse(json, config);
  json_decref(json);
  return ok;
}
