// The sizes and options of a model, from the config.json that transformers writes.
#ifndef GPT2_CONFIG_H_
#define GPT2_CONFIG_H_

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <tilepack.h>

enum { MAX_END_TOKENS = 16 };

struct config {
  size_t vocabulary;
  size_t positions;
  size_t layers;
  size_t heads;
  size_t width;        // Of the residual stream; a multiple of `heads`.
  size_t inner_width;  // Between the two feed-forward products.
  float epsilon;
  struct tp_step activation;
  bool scale_by_width;   // Attention scores are divided by sqrt(width / heads).
  bool scale_by_layer;   // And by the number of the layer, counted from 1.
  bool tied_embeddings;  // The output layer may reuse the token embeddings.
  size_t start_token;    // Outside the vocabulary if there is none.
  size_t end_tokens[MAX_END_TOKENS];
  size_t end_token_count;
};

bool config_parse(json_t* json, struct config* config);

// Reads folder/config.json.
bool config_read(const char* folder, struct config* config);

#endif  // GPT2_CONFIG_H_
