// One text running through a model: the forward pass, and the keys and values that it keeps.
#ifndef GPT2_SESSION_H_
#define GPT2_SESSION_H_

#include <pthreadpool.h>
#include <stdbool.h>
#include <stddef.h>

#include "model.h"

struct session {
  const struct model* model;
  pthreadpool_t pool;
  size_t capacity;  // In tokens.
  size_t length;    // The tokens seen so far. Lower it to go back.

  float* keys;    // [layer][head][position][channel]
  float* values;  // Likewise.

  // One row per token of the current call.
  float* stream;  // The residual stream.
  float* narrow;  // As wide as the stream: its norm, then the result of attention.
  float* wide;    // Queries, keys and values, then the inside of the feed-forward block.
};

// Makes room for `capacity` tokens, at most the model's positions. The pool may be NULL.
bool session_create(struct session* session, const struct model* model, size_t capacity,
                    pthreadpool_t pool);

// Appends `count` tokens, and gives logits[logit_rows][vocabulary] for the last of them.
bool session_run(struct session* session, const size_t* tokens, size_t count, size_t logit_rows,
                 float* logits);

// Also needed after a failure.
void session_free(struct session* session);

#endif  // GPT2_SESSION_H_
