#include "session.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tilepack.h>

#include "support.h"

static struct tp_matrix f32_rows(const float* data, size_t stride) {
  return tp_row_major(TP_F32, data, stride);
}

// narrow = norm(input)
static bool normalize(const struct session* session, const struct norm* norm, const float* input,
                      size_t rows) {
  const struct config* config = &session->model->config;
  const struct tp_norm_problem problem = {.rows = rows,
                                          .channels = config->width,
                                          .input = f32_rows(input, config->width),
                                          .weight = tp_per_column(TP_F32, norm->gain),
                                          .bias = tp_per_column(TP_F32, norm->bias),
                                          .output = f32_rows(session->narrow, config->width),
                                          .epsilon = config->epsilon};
  return tp_layer_norm(&problem, session->pool) == xnn_status_success;
}

// output = input * weights + bias, followed by one more step if `then` is not NULL.
static bool project(const struct session* session, const struct linear* linear, const float* input,
                    size_t rows, const struct tp_step* then, float* output) {
  struct tp_step steps[4];
  size_t count = 0;
  if (linear->bias != NULL) steps[count++] = tp_start(tp_per_column(TP_F32, linear->bias));
  steps[count++] = tp_packed_product(f32_rows(input, linear->inputs), linear->weights);
  if (then != NULL) steps[count++] = *then;
  steps[count++] = tp_store(f32_rows(output, linear->outputs));
  return tp_gemm(rows, linear->outputs, steps, count, 0, session->pool) == xnn_status_success;
}

// Appends the keys and values in `wide` to the layer's cache. Then narrow = attention(wide).
static bool attend(const struct session* session, size_t layer, size_t rows) {
  const struct config* config = &session->model->config;
  const size_t width = config->width, heads = config->heads, size = width / heads;
  float* keys = session->keys + layer * session->capacity * width;
  float* values = session->values + layer * session->capacity * width;
  for (size_t row = 0; row < rows; row++) {
    for (size_t head = 0; head < heads; head++) {
      const float* query = session->wide + row * 3 * width + head * size;
      const size_t slot = (head * session->capacity + session->length + row) * size;
      memcpy(keys + slot, query + width, size * sizeof(float));
      memcpy(values + slot, query + 2 * width, size * sizeof(float));
    }
  }

  float scale = 1;
  if (config->scale_by_width) scale /= sqrtf((float)size);
  if (config->scale_by_layer) scale /= (float)(layer + 1);
  const struct tp_attention_problem problem = {
      .batch_size = 1,
      .heads = heads,
      .queries = rows,
      .keys = session->length + rows,
      .head_size = size,
      .q = tp_by_position(TP_F32, session->wide, rows, 3 * width, size),
      .k = tp_by_head(TP_F32, keys, heads, session->capacity, size),
      .v = tp_by_head(TP_F32, values, heads, session->capacity, size),
      .output = tp_by_position(TP_F32, session->narrow, rows, width, size),
      .scale = scale,
      .flags = TP_ATTENTION_CAUSAL | session->model->attention_flags};
  return tp_attention(&problem, session->pool) == xnn_status_success;
}

static void embed(const struct session* session, const size_t* tokens, size_t rows) {
  const struct model* model = session->model;
  const size_t width = model->config.width;
  for (size_t row = 0; row < rows; row++) {
    float* x = session->stream + row * width;
    float* position = session->narrow;
    tensor_read(model->token_embeddings, tokens[row] * width, width, x);
    tensor_read(model->position_embeddings, (session->length + row) * width, width, position);
    for (size_t i = 0; i < width; i++) x[i] += position[i];
  }
}

static bool run_layer(const struct session* session, size_t index, size_t rows) {
  const struct config* config = &session->model->config;
  const struct layer* layer = &session->model->layers[index];
  float* stream = session->stream;
  float* narrow = session->narrow;
  float* wide = session->wide;
  const struct tp_step residual = tp_apply(TP_ADD, f32_rows(stream, config->width));

  return normalize(session, &layer->attention_norm, stream, rows) &&
         project(session, &layer->query_key_value, narrow, rows, NULL, wide) &&
         attend(session, index, rows) &&
         project(session, &layer->attention_output, narrow, rows, &residual, stream) &&
         normalize(session, &layer->feed_forward_norm, stream, rows) &&
         project(session, &layer->expand, narrow, rows, &config->activation, wide) &&
         project(session, &layer->contract, wide, rows, &residual, stream);
}

static bool compute_logits(const struct session* session, size_t first, size_t rows,
                           float* logits) {
  const struct model* model = session->model;
  const size_t width = model->config.width;
  const struct tp_step find_shared[] = {
      tp_product(f32_rows(session->narrow, width), f32_rows(model->shared_output, 1), width),
      tp_store(f32_rows(session->wide, 1))};
  const struct tp_step add_shared = tp_apply(TP_ADD, tp_per_row(TP_F32, session->wide));
  return normalize(session, &model->final_norm, session->stream + first * width, rows) &&
         tp_gemm(rows, 1, find_shared, 2, 0, session->pool) == xnn_status_success &&
         project(session, &model->output, session->narrow, rows, &add_shared, logits);
}

bool session_run(struct session* session, const size_t* tokens, size_t count, size_t logit_rows,
                 float* logits) {
  const struct config* config = &session->model->config;
  if (count > session->capacity - session->length) {
    return fail("no room for %zu more tokens after %zu of %zu", count, session->length,
                session->capacity);
  }
  for (size_t i = 0; i < count; i++) {
    if (tokens[i] >= config->vocabulary) {
      return fail("token %zu is outside the model's vocabulary of %zu", tokens[i],
                  config->vocabulary);
    }
  }

  embed(session, tokens, count);
  for (size_t i = 0; i < config->layers; i++) {
    if (!run_layer(session, i, count)) return false;
  }
  session->length += count;
  return compute_logits(session, count - logit_rows, logit_rows, logits);
}

bool session_create(struct session* session, const struct model* model, size_t capacity,
                    pthreadpool_t pool) {
  const struct config* config = &model->config;
  *session = (struct session){.model = model, .pool = pool, .capacity = capacity};
  if (capacity > config->positions) {
    return fail("%zu tokens exceed the model's limit of %zu", capacity, config->positions);
  }
  const size_t row = config->width * sizeof(float);
  const size_t inner_row = config->inner_width * sizeof(float);
  session->keys = allocate(config->layers * capacity, row);
  session->values = allocate(config->layers * capacity, row);
  session->stream = allocate(capacity, row);
  session->narrow = allocate(capacity, row);
  session->wide = allocate(capacity, inner_row > 3 * row ? inner_row : 3 * row);
  return session->keys && session->values && session->stream && session->narrow && session->wide;
}

void session_free(struct session* session) {
  free(session->keys);
  free(session->values);
  free(session->stream);
  free(session->narrow);
  free(session->wide);
}
