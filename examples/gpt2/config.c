// transformers may leave out a key that has its default, so each default here is GPT2Config's.
#include "config.h"

#include <float.h>
#include <stdint.h>
#include <string.h>

#include "support.h"

enum { MAX_SIZE = 1 << 24, MAX_LAYERS = 1 << 10, END_OF_TEXT = 50256 };

static bool read_size(const json_t* json, const char* key, size_t usual, size_t limit,
                      size_t* size) {
  const json_t* value = json_object_get(json, key);
  *size = value == NULL || json_is_null(value) ? usual : (size_t)json_integer_value(value);
  return (*size >= 1 && *size <= limit) ||
         fail("config.json: %s must be a whole number from 1 to %zu", key, limit);
}

static bool find_activation(const char* name, struct tp_step* step) {
  const struct {
    const char* name;
    struct tp_step step;
  } known[] = {
      {"gelu_new", tp_activation(TP_GELU_TANH)},
      {"gelu_fast", tp_activation(TP_GELU_TANH)},
      {"gelu_pytorch_tanh", tp_activation(TP_GELU_TANH)},
      {"gelu", tp_activation(TP_GELU)},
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
  return read_size(json, "vocab_size", 50257, MAX_SIZE, &config->vocabulary) &&
         read_size(json, "n_positions", 1024, MAX_SIZE, &config->positions) &&
         read_size(json, "n_layer", 12, MAX_LAYERS, &config->layers) &&
         read_size(json, "n_head", 12, MAX_SIZE, &config->heads) &&
         read_size(json, "n_embd", 768, MAX_SIZE / 4, &config->width) &&
         read_size(json, "n_inner", 4 * config->width, MAX_SIZE, &config->inner_width) &&
         (config->width % config->heads == 0 ||
          fail("config.json: n_head (%zu) does not divide n_embd (%zu)", config->heads,
               config->width)) &&
         find_activation(activation, &config->activation) && read_special_tokens(json, config);
}

bool config_read(const char* folder, struct config* config) {
  json_t* json = read_json(folder, "config.json");
  const bool ok = json != NULL && config_parse(json, config);
  json_decref(json);
  return ok;
}
