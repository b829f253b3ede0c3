#include "model.h"

#include <float.h>
#include <fp16.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"

enum { INT4_BLOCK = 32, NAME_SIZE = 64 };

#define F16_MAX 65504.0f
#define LEAST_VARIANCE 1e-20  // For a channel that is the same for all tokens.

static bool pack_f16(size_t k, size_t n, struct tp_matrix b, uint32_t flags,
                     struct tp_weights** packed) {
  const float* values = b.data;
  uint16_t* halves = allocate(k * n, sizeof *halves);
  if (halves == NULL) return false;
  for (size_t i = 0; i < k * n; i++) halves[i] = fp16_ieee_from_fp32_value(values[i]);
  b.type = TP_F16;
  b.data = halves;
  const bool ok = tp_pack_weights(k, n, b, TP_F32, flags, packed) == xnn_status_success;
  free(halves);
  return ok;
}

static bool pack_quantized(size_t k, size_t n, struct tp_matrix b, enum tp_quantization format,
                           struct tp_weights** packed) {
  const bool blocks = format == TP_QB4W;
  void* values = allocate(n, blocks ? (k + 1) / 2 : k);
  void* scales =
      allocate(n, blocks ? (k + INT4_BLOCK - 1) / INT4_BLOCK * sizeof(uint16_t) : sizeof(float));
  const bool ok =
      values != NULL && scales != NULL &&
      tp_quantize_weights(format, k, n, INT4_BLOCK, b, values, scales) == xnn_status_success &&
      tp_pack_quantized_weights(format, k, n, INT4_BLOCK, values, scales, packed) ==
          xnn_status_success;
  free(values);
  free(scales);
  return ok;
}

// `b` is a dense k x n matrix of f32.
static bool pack(enum weight_type type, size_t k, size_t n, struct tp_matrix b,
                 struct tp_weights** packed) {
  switch (type) {
    case WEIGHTS_F16:
      return pack_f16(k, n, b, 0, packed);
    case WEIGHTS_FAST_F16:
      return pack_f16(k, n, b, TP_FLAG_FAST_F16, packed);
    case WEIGHTS_INT8:
      return pack_quantized(k, n, b, TP_QC8W, packed);
    case WEIGHTS_INT4:
      return pack_quantized(k, n, b, TP_QB4W, packed);
    default:
      return tp_pack_weights(k, n, b, TP_F32, 0, packed) == xnn_status_success;
  }
}

struct loader {
  const struct checkpoint* checkpoint;
  enum weight_type type;
  char prefix[NAME_SIZE / 2];  // Of the names in the current layer.
};

// Returns a copy of the tensor `module`.`part`, whose shape is as for checkpoint_find().
static float* load_floats(const struct loader* loader, const char* module, const char* part,
                          size_t rows, size_t columns) {
  char name[NAME_SIZE];
  snprintf(name, sizeof name, "%s%s.%s", loader->prefix, module, part);
  struct tensor tensor;
  if (!checkpoint_find(loader->checkpoint, name, rows, columns, &tensor)) return NULL;
  const size_t count = rows == 0 ? columns : rows * columns;
  float* values = allocate(count, sizeof *values);
  if (values == NULL) return NULL;
  tensor_read(tensor, 0, count, values);

  const bool halves = loader->type == WEIGHTS_F16 || loader->type == WEIGHTS_FAST_F16;
  const float limit = halves && rows != 0 ? F16_MAX : FLT_MAX;
  for (size_t i = 0; i < count; i++) {
    if (!(fabsf(values[i]) <= limit)) {
      fail("%s holds %g, which is %s", name, values[i],
           isfinite(values[i]) ? "too large for f16" : "not a finite number");
      free(values);
      return NULL;
    }
  }
  return values;
}

static bool load_norm(const struct loader* loader, const char* module, size_t width,
                      struct norm* norm) {
  return (norm->gain = load_floats(loader, module, "weight", 0, width)) != NULL &&
         (norm->bias = load_floats(loader, module, "bias", 0, width)) != NULL;
}

static bool load_linear(const struct loader* loader, const char* module, size_t k, size_t n,
                        struct linear* linear) {
  linear->inputs = k;
  linear->outputs = n;
  float* weights = load_floats(loader, module, "weight", k, n);
  const bool ok = weights != NULL &&
                  pack(loader->type, k, n, tp_row_major(TP_F32, weights, n), &linear->weights) &&
                  (linear->bias = load_floats(loader, module, "bias", 0, n)) != NULL;
  free(weights);
  return ok;
}

static bool load_layer(struct loader loader, const struct config* config, size_t index,
                       struct layer* layer) {
  const size_t width = config->width, inner = config->inner_width;
  snprintf(loader.prefix, sizeof loader.prefix, "h.%zu.", index);
  return load_norm(&loader, "ln_1", width, &layer->attention_norm) &&
         load_linear(&loader, "attn.c_attn", width, 3 * width, &layer->query_key_value) &&
         load_linear(&loader, "attn.c_proj", width, width, &layer->attention_output) &&
         load_norm(&loader, "ln_2", width, &layer->feed_forward_norm) &&
         load_linear(&loader, "mlp.c_fc", width, inner, &layer->expand) &&
         load_linear(&loader, "mlp.c_proj", inner, width, &layer->contract);
}

// A few channels enter GPT-2's output layer hundreds of times larger than the rest, and meet
// weights that are nearly the same for every token. Rounding either side as it stands would drown
// the differences between tokens. So each channel of the weights hands its spread to the norm
// before it, and its mean to model->shared_output.
static bool standardize_channels(struct model* model, float* weights) {
  const size_t tokens = model->config.vocabulary, width = model->config.width;
  float* shared = model->shared_output = allocate(width, sizeof *shared);
  if (shared == NULL) return false;
  struct {
    double sum, squares, mean, scale;
  }* channels = allocate(width, sizeof *channels);
  if (channels == NULL) return false;
  memset(channels, 0, width * sizeof *channels);
  for (const float* row = weights; row < weights + tokens * width; row += width) {
    for (size_t i = 0; i < width; i++) {
      channels[i].sum += row[i];
      channels[i].squares += (double)row[i] * row[i];
    }
  }
  for (size_t i = 0; i < width; i++) {
    const double mean = channels[i].sum / (double)tokens;
    const double variance = channels[i].squares / (double)tokens - mean * mean;
    const float spread = (float)sqrt(fmax(variance, LEAST_VARIANCE));
    channels[i].mean = mean;
    channels[i].scale = 1.0 / spread;
    shared[i] = (float)(mean / spread);
    model->final_norm.gain[i] *= spread;
    model->final_norm.bias[i] *= spread;
  }
  for (float* row = weights; row < weights + tokens * width; row += width) {
    for (size_t i = 0; i < width; i++) {
      row[i] = (float)((row[i] - channels[i].mean) * channels[i].scale);
    }
  }
  free(channels);
  return true;
}

static bool load_output_layer(const struct loader* loader, struct model* model) {
  const size_t tokens = model->config.vocabulary, width = model->config.width;
  const bool own = !model->config.tied_embeddings ||  //
                   checkpoint_has(loader->checkpoint, "lm_head.weight");
  model->output = (struct linear){.inputs = width, .outputs = tokens};
  float* weights = load_floats(loader, own ? "lm_head" : "wte", "weight", tokens, width);
  const bool ok = weights != NULL && load_norm(loader, "ln_f", width, &model->final_norm) &&
                  standardize_channels(model, weights) &&
                  pack(loader->type, width, tokens, tp_column_major(TP_F32, weights, width),
                       &model->output.weights);
  free(weights);
  return ok;
}

static bool find_embeddings(const struct checkpoint* checkpoint, struct model* model) {
  const struct config* config = &model->config;
  // Of two tied tensors, safetensors.torch.save_model() keeps the one whose name sorts first.
  const bool renamed = config->tied_embeddings && !checkpoint_has(checkpoint, "wte.weight") &&
                       checkpoint_has(checkpoint, "lm_head.weight");
  return checkpoint_find(checkpoint, renamed ? "lm_head.weight" : "wte.weight", config->vocabulary,
                         config->width, &model->token_embeddings) &&
         checkpoint_find(checkpoint, "wpe.weight", config->positions, config->width,
                         &model->position_embeddings);
}

bool model_load(struct model* model, const struct config* config,
                const struct checkpoint* checkpoint, enum weight_type type) {
  *model = (struct model){.config = *config};
  model->attention_flags = type == WEIGHTS_F32 || type == WEIGHTS_F16 ? 0 : TP_FLAG_FAST_F32;
  if (!find_embeddings(checkpoint, model)) return false;
  char beyond[NAME_SIZE];
  snprintf(beyond, sizeof beyond, "h.%zu.ln_1.weight", config->layers);
  if (checkpoint_has(checkpoint, beyond)) {
    return fail("the checkpoint has more layers than the %zu of config.json", config->layers);
  }

  model->layers = allocate(config->layers, sizeof *model->layers);
  if (model->layers == NULL) return false;
  memset(model->layers, 0, config->layers * sizeof *model->layers);
  const struct loader loader = {checkpoint, type, ""};
  for (size_t i = 0; i < config->layers; i++) {
    if (!load_layer(loader, config, i, &model->layers[i])) return false;
  }
  return load_output_layer(&loader, model);
}

static void free_norm(const struct norm* norm) {
  free(norm->gain);
  free(norm->bias);
}

static void free_linear(const struct linear* linear) {
  tp_delete_weights(linear->weights);
  free(linear->bias);
}

void model_free(struct model* model) {
  for (size_t i = 0; model->layers != NULL && i < model->config.layers; i++) {
    const struct layer* layer = &model->layers[i];
    free_norm(&layer->attention_norm);
    free_linear(&layer->query_key_value);
    free_linear(&layer->attention_output);
    free_norm(&layer->feed_forward_norm);
    free_linear(&layer->expand);
    free_linear(&layer->contract);
  }
  free(model->layers);
  free_norm(&model->final_norm);
  free_linear(&model->output);
  free(model->shared_output);
}
