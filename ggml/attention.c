// Attention, as one node or as three.
#include <math.h>

#include "ggml/task.h"

// ggml's axes are channels, positions, heads and sequences. An axis of size 1 repeats.
static struct tp_tensor describe(const struct ggml_tensor* tensor) {
  const enum tp_type type = tensor->type == GGML_TYPE_Q8_0 ? TP_I8_BLOCKS : float_type_of(tensor);
  size_t strides[GGML_MAX_DIMS];
  for (size_t axis = 1; axis < GGML_MAX_DIMS; axis++) {
    const size_t blocks =
        tensor->ne[axis] != 1 ? tensor->nb[axis] / ggml_type_size(tensor->type) : 0;
    strides[axis] = blocks * ggml_blck_size(tensor->type);
  }
  return (struct tp_tensor){type, tensor->data, strides[3], strides[2], strides[1]};
}

// All but the values, the output and what modifies the scores.
static struct tp_attention_problem problem_of(const struct ggml_tensor* q,
                                              const struct ggml_tensor* k,
                                              const struct ggml_tensor* mask,
                                              const struct ggml_tensor* sinks) {
  return (struct tp_attention_problem){
      .batch_size = q->ne[3],
      .heads = q->ne[2],
      .kv_heads = k->ne[2],
      .queries = q->ne[1],
      .keys = k->ne[1],
      .head_size = q->ne[0],
      .q = describe(q),
      .k = describe(k),
      .mask = mask != NULL ? describe(mask) : (struct tp_tensor){0},
      .sinks = sinks != NULL ? sinks->data : NULL,
      // ggml rounds the queries to the type of the keys, which loses more than the fast form does.
      .flags = k->type != GGML_TYPE_F32 ? TP_FLAG_FAST_F16 : 0};
}

// `scores` is the node whose parameters are the scale, and then the slope of ALiBi, which we lack.
static bool can_attend(const struct ggml_tensor* scores, const struct ggml_tensor* q,
                       const struct ggml_tensor* k, const struct ggml_tensor* v,
                       const struct ggml_tensor* mask) {
  return isnormal(float_parameter(scores, 0)) && float_parameter(scores, 1) == 0 && has_rows(q) &&
         has_rows(k) && has_rows(v) && k->ne[2] == v->ne[2] && k->ne[3] == q->ne[3] &&
         v->ne[3] == q->ne[3] &&
         (mask == NULL || ((mask->ne[2] == 1 || mask->ne[2] == q->ne[2]) &&
                           (mask->ne[3] == 1 || mask->ne[3] == q->ne[3])));
}

// ---- FLASH_ATTN_EXT ----

static struct tp_attention_problem flash_problem(const struct ggml_tensor* node) {
  struct tp_attention_problem problem =
      problem_of(node->src[0], node->src[1], node->src[3], node->src[4]);
  problem.value_size = node->ne[0];
  problem.v = describe(node->src[2]);
  problem.output =
      tp_by_position(TP_F32, node->data, node->ne[2], node->ne[1] * node->ne[0], node->ne[0]);
  problem.scale = float_parameter(node, 0);
  problem.softcap = float_parameter(node, 2);
  return problem;
}

static enum xnn_status run_flash(const struct task* task, struct team* team,
                                 struct workspace* workspace) {
  (void)workspace;
  const struct tp_attention_problem problem = flash_problem(task->node);
  return tp_attention(&problem, pool_of(team));
}

bool claim_flash_attention(struct task* task) {
  const struct ggml_tensor* node = task->node;
  const struct tp_attention_problem problem = flash_problem(node);
  task->run = run_flash;
  return can_attend(node, node->src[0], node->src[1], node->src[2], node->src[3]) &&
         tp_attention_check(&problem) == xnn_status_success;
}

// ---- MUL_MAT, SOFT_MAX and MUL_MAT ----
//
// Without flash attention, llama.cpp keeps each channel of the values as a row. So many queries
// repay transposing them.

enum { MIN_QUERIES = 16, MAX_HEAD_SIZE = 1024, KEYS_AT_ONCE = 32 };

struct transposition {
  const struct ggml_tensor* from;
  uint16_t* to;
};

static enum xnn_status transpose_head(const void* context, size_t head, size_t worker) {
  (void)worker;
  const struct transposition* job = context;
  const size_t keys = job->from->ne[0], channels = job->from->ne[1], heads = job->from->ne[2];
  uint16_t* to = job->to + head * keys * channels;
  for (size_t first = 0; first < keys; first += KEYS_AT_ONCE) {
    for (size_t channel = 0; channel < channels; channel++) {
      const uint16_t* row = row_at(job->from, channel, head % heads, head / heads);
      for (size_t key = first; key < min_size(first + KEYS_AT_ONCE, keys); key++) {
        to[key * channels + channel] = row[key];
      }
    }
  }
  return xnn_status_success;
}

static enum xnn_status run_plain(const struct task* task, struct team* team,
                                 struct workspace* workspace) {
  const struct ggml_tensor *v = task->output->src[0], *softmax = task->output->src[1];
  const struct transposition job = {
      v, reserve(&workspace->rows, ggml_nelements(v) * sizeof(uint16_t))};
  struct ggml_tensor q;
  if (job.to == NULL || locate_input(task, team, workspace, &q) != xnn_status_success) {
    return xnn_status_out_of_memory;
  }
  (void)share_items(team, v->ne[2] * v->ne[3], transpose_head, &job);
  struct tp_attention_problem problem =
      problem_of(&q, task->node->src[0], softmax->src[1], softmax->src[2]);
  problem.value_size = v->ne[1];
  problem.v = tp_by_head(TP_F16, job.to, v->ne[2], v->ne[0], v->ne[1]);
  problem.output = describe(task->output);
  problem.scale = float_parameter(softmax, 0);
  return tp_attention(&problem, pool_of(team));
}

bool claim_plain_attention(struct task* task, struct cursor* cursor) {
  struct cursor ahead = *cursor;
  const struct ggml_tensor *scores = task->node, *k = scores->src[0], *q = scores->src[1];
  const struct ggml_tensor *softmax = next_node(&ahead), *result = next_node(&ahead);
  if (result == NULL || softmax->op != GGML_OP_SOFT_MAX || softmax->src[0] != scores ||
      result->op != GGML_OP_MUL_MAT || result->src[1] != softmax) {
    return false;
  }
  // ggml may have placed the result over anything that the last node does not read.
  const struct ggml_tensor *v = result->src[0], *mask = softmax->src[1], *sinks = softmax->src[2];
  if (k->type != GGML_TYPE_F16 || v->type != GGML_TYPE_F16 || q->type != GGML_TYPE_F32 ||
      q->ne[1] < MIN_QUERIES || q->ne[0] > MAX_HEAD_SIZE || v->ne[1] > MAX_HEAD_SIZE ||
      !can_attend(softmax, q, k, v, mask) || overlap(result, k) ||
      (mask != NULL && overlap(result, mask)) || (sinks != NULL && overlap(result, sinks)) ||
      !has_one_reader(cursor, scores) || !has_one_reader(cursor, softmax)) {
    return false;
  }
  task->run = run_plain;
  task->output = result;
  *cursor = ahead;
  return true;
}
