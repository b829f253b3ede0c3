// FLASH_ATTN_EXT.
#include "ggml/task.h"

// ggml's axes are channels, positions, heads and sequences. An axis of size 1 repeats.
static struct tp_tensor describe(const struct ggml_tensor* tensor) {
  const enum tp_type type = tensor->type == GGML_TYPE_Q8_0 ? TP_I8_BLOCKS : float_type_of(tensor);
  size_t strides[GGML_MAX_DIMS];
  for (size_t axis = 1; axis < GGML_MAX_DIMS; axis++) {
    const size_t blocks = tensor->ne[axis] != 1 ? tensor->nb[axis] / tensor->nb[0] : 0;
    strides[axis] = blocks * ggml_blck_size(tensor->type);
  }
  return (struct tp_tensor){type, tensor->data, strides[3], strides[2], strides[1]};
}

static struct tp_attention_problem problem_of(const struct ggml_tensor* node) {
  const struct ggml_tensor *q = node->src[0], *k = node->src[1], *v = node->src[2];
  const struct ggml_tensor *mask = node->src[3], *sinks = node->src[4];
  return (struct tp_attention_problem){
      .batch_size = q->ne[3],
      .heads = q->ne[2],
      .kv_heads = k->ne[2],
      .queries = q->ne[1],
      .keys = k->ne[1],
      .head_size = q->ne[0],
      .value_size = v->ne[0],
      .q = describe(q),
      .k = describe(k),
      .v = describe(v),
      .output = tp_by_position(TP_F32, node->data, q->ne[1], q->ne[2] * v->ne[0], v->ne[0]),
      .mask = mask != NULL ? describe(mask) : (struct tp_tensor){0},
      .scale = float_parameter(node, 0),
      .softcap = float_parameter(node, 2),
      .sinks = sinks != NULL ? sinks->data : NULL,
      // ggml rounds the queries to the type of the keys, which loses more than the fast form does.
      .flags = k->type != GGML_TYPE_F32 ? TP_FLAG_FAST_F16 : 0};
}

static enum xnn_status run_attention(const struct task* task, struct team* team,
                                     struct workspace* workspace) {
  (void)workspace;
  const struct tp_attention_problem problem = problem_of(task->node);
  return tp_attention(&problem, pool_of(team));
}

static bool repeats_or_matches(const struct ggml_tensor* mask, const struct ggml_tensor* q,
                               size_t axis) {
  return mask->ne[axis] == 1 || mask->ne[axis] == q->ne[axis];
}

bool claim_attention(struct task* task) {
  const struct ggml_tensor* node = task->node;
  const struct ggml_tensor *q = node->src[0], *mask = node->src[3];
  for (size_t i = 0; i < 3; i++) {
    if (ggml_is_empty(node->src[i]) || node->src[i]->nb[0] != ggml_type_size(node->src[i]->type)) {
      return false;
    }
  }
  const bool has_alibi = float_parameter(node, 1) > 0;
  const struct tp_attention_problem problem = problem_of(node);
  task->run = run_attention;
  return !has_alibi && problem.scale != 0 && node->src[1]->ne[2] == node->src[2]->ne[2] &&
         (mask == NULL || (repeats_or_matches(mask, q, 2) && repeats_or_matches(mask, q, 3))) &&
         tp_attention_check(&problem) == xnn_status_success;
}
