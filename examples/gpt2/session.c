#include "session.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilepack.h>

#include "support.h"

enum {
  NORM_ROWS = 16,   // Rows per task.
  QUERY_ROWS = 48,  // Queries whose scores exist at once, so that they stay in cache.
  LINE_FLOATS = 16,
};

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static struct tp_matrix f32_rows(const float* data, size_t stride) {
  return tp_row_major(TP_F32, data, stride);
}

// ---- Layer norm ----

struct norm_job {
  const struct config* config;
  const struct norm* norm;
  const float* input;
  float* output;
  size_t rows;
};

static void norm_task(void* context, size_t task) {
  const struct norm_job* job = context;
  const size_t width = job->config->width;
  const float* gain = job->norm->gain;
  const float* bias = job->norm->bias;
  for (size_t row = task * NORM_ROWS; row < smaller(job->rows, (task + 1) * NORM_ROWS); row++) {
    const float* x = job->input + row * width;
    float* y = job->output + row * width;
    double sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < width; i++) sum += x[i];
    const float mean = (float)(sum / (double)width);
#pragma omp simd reduction(+ : squares)
    for (size_t i = 0; i < width; i++) squares += (x[i] - mean) * (x[i] - mean);
    const float scale = (float)(1 / sqrt(squares / (double)width + job->config->epsilon));
#pragma omp simd
    for (size_t i = 0; i < width; i++) y[i] = (x[i] - mean) * scale * gain[i] + bias[i];
  }
}

// narrow = norm(input)
static void normalize(const struct session* session, const struct norm* norm, const float* input,
                      size_t rows) {
  struct norm_job job = {&session->model->config, norm, input, session->narrow, rows};
  pthreadpool_parallelize_1d(session->pool, norm_task, &job, (rows + NORM_ROWS - 1) / NORM_ROWS, 0);
}

// ---- Products ----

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

// Runs on the calling thread.
static bool multiply(size_t m, size_t n, struct tp_step product, struct tp_matrix output) {
  const struct tp_step steps[] = {product, tp_store(output)};
  return tp_gemm(m, n, steps, 2, 0, NULL) == xnn_status_success;
}

// ---- Attention ----

struct attention_job {
  const struct session* session;
  size_t layer;
  size_t rows;
  atomic_bool failed;
  char error[256];  // tp_last_error() belongs to the thread that failed.
};

// A task must not call its own pool, so Tilepack is given none here.
static bool attend_head(const struct session* session, size_t layer, size_t head, size_t rows) {
  const struct config* config = &session->model->config;
  const size_t width = config->width, channels = width / config->heads;
  const size_t past = session->length, stride = session->stride;
  const size_t cache_offset = (layer * config->heads + head) * channels * stride;
  float* keys = session->keys + cache_offset;
  float* values = session->values + cache_offset;
  float* scores = session->scores + head * QUERY_ROWS * stride;

  float scale = 1;
  if (config->scale_by_width) scale /= sqrtf((float)channels);
  if (config->scale_by_layer) scale /= (float)(layer + 1);

  for (size_t first = 0; first < rows; first += QUERY_ROWS) {
    const size_t count = smaller(QUERY_ROWS, rows - first);
    const size_t position = past + first, visible = position + count;
    const float* queries = session->wide + first * 3 * width + head * channels;
    for (size_t row = 0; row < count; row++) {
      const float* key = queries + row * 3 * width + width;
      const float* value = key + width;
      for (size_t i = 0; i < channels; i++) keys[i * stride + position + row] = key[i];
      memcpy(values + (position + row) * channels, value, channels * sizeof(float));
    }

    const struct tp_step match =
        tp_product(f32_rows(queries, 3 * width), f32_rows(keys, stride), channels);
    const struct tp_softmax_problem softmax = {.rows = count,
                                               .channels = visible,
                                               .type = TP_F32,
                                               .input = scores,
                                               .input_stride = stride,
                                               .output = scores,
                                               .output_stride = stride,
                                               .scale = scale,
                                               .causal_offset = (ptrdiff_t)position,
                                               .flags = TP_SOFTMAX_CAUSAL};
    const struct tp_step mix =
        tp_product(f32_rows(scores, stride), f32_rows(values, channels), visible);
    float* output = session->narrow + first * width + head * channels;
    if (!multiply(count, visible, match, f32_rows(scores, stride)) ||
        tp_softmax(&softmax, NULL) != xnn_status_success ||
        !multiply(count, channels, mix, f32_rows(output, width))) {
      return false;
    }
  }
  return true;
}

static void attention_task(void* context, size_t head) {
  struct attention_job* job = context;
  if (!attend_head(job->session, job->layer, head, job->rows) &&
      !atomic_exchange(&job->failed, true)) {
    snprintf(job->error, sizeof job->error, "%s", tp_last_error());
  }
}

// narrow = attention(wide)
static bool attend(const struct session* session, size_t layer, size_t rows) {
  struct attention_job job = {.session = session, .layer = layer, .rows = rows};
  pthreadpool_parallelize_1d(session->pool, attention_task, &job, session->model->config.heads, 0);
  return !atomic_load(&job.failed) || fail("%s", job.error);
}

// ---- The forward pass ----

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

  normalize(session, &layer->attention_norm, stream, rows);
  if (!project(session, &layer->query_key_value, narrow, rows, NULL, wide) ||
      !attend(session, index, rows) ||
      !project(session, &layer->attention_output, narrow, rows, &residual, stream)) {
    return false;
  }
  normalize(session, &layer->feed_forward_norm, stream, rows);
  return project(session, &layer->expand, narrow, rows, &config->activation, wide) &&
         project(session, &layer->contract, wide, rows, &residual, stream);
}

static bool compute_logits(const struct session* session, size_t first, size_t rows,
                           float* logits) {
  const struct model* model = session->model;
  const size_t width = model->config.width;
  normalize(session, &model->final_norm, session->stream + first * width, rows);
  const struct tp_step find_shared =
      tp_product(f32_rows(session->narrow, width), f32_rows(model->shared_output, 1), width);
  const struct tp_step add_shared = tp_apply(TP_ADD, tp_per_row(TP_F32, session->wide));
  return multiply(rows, 1, find_shared, f32_rows(session->wide, 1)) &&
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
  // Rows that lie an odd number of cache lines apart do not compete for the same sets.
  const size_t stride = ((capacity + LINE_FLOATS - 1) / LINE_FLOATS | 1) * LINE_FLOATS;
  *session = (struct session){.model = model, .pool = pool, .capacity = capacity, .stride = stride};
  if (capacity > config->positions) {
    return fail("%zu tokens exceed the model's limit of %zu", capacity, config->positions);
  }
  const size_t row = config->width * sizeof(float);
  const size_t inner_row = config->inner_width * sizeof(float);
  session->keys = allocate(config->layers * stride, row);
  session->values = allocate(config->layers * stride, row);
  session->stream = allocate(capacity, row);
  session->narrow = allocate(capacity, row);
  session->wide = allocate(capacity, inner_row > 3 * row ? inner_row : 3 * row);
  session->scores = allocate(config->heads * QUERY_ROWS, stride * sizeof(float));
  return session->keys && session->values && session->stream && session->narrow && session->wide &&
         session->scores;
}

void session_free(struct session* session) {
  free(session->keys);
  free(session->values);
  free(session->stream);
  free(session->narrow);
  free(session->wide);
  free(session->scores);
}
