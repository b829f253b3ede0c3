// The weights of GPT-2, packed for Tilepack. Any number of sessions may share one model.
#ifndef GPT2_MODEL_H_
#define GPT2_MODEL_H_

#include <stdbool.h>
#include <tilepack.h>

#include "checkpoint.h"
#include "config.h"

// How the weight matrices are kept. Everything else is kept as f32.
enum weight_type {
  WEIGHTS_F32,
  WEIGHTS_F16,
  WEIGHTS_FAST_F16,
  WEIGHTS_INT8,
  WEIGHTS_INT4,
  WEIGHT_TYPES
};

struct norm {
  float* gain;
  float* bias;
};

struct linear {
  size_t inputs;
  size_t outputs;
  struct tp_weights* weights;
  float* bias;  // May be NULL.
};

struct layer {
  struct norm attention_norm;
  struct linear query_key_value;
  struct linear attention_output;
  struct norm feed_forward_norm;
  struct linear expand;
  struct linear contract;
};

struct model {
  struct config config;
  struct tensor token_embeddings;
  struct tensor position_embeddings;
  struct layer* layers;
  struct norm final_norm;
  // A token's logit is the sum of these two: its own part, and a part that all tokens share.
  struct linear output;
  float* shared_output;
  uint32_t attention_flags;  // Where the weights are rounded further than f16, so is attention.
};

// The embeddings stay in the checkpoint, which must outlive the model.
bool model_load(struct model* model, const struct config* config,
                const struct checkpoint* checkpoint, enum weight_type type);

// Also needed after a failure.
void model_free(struct model* model);

#endif  // GPT2_MODEL_H_
