// MUL_MAT, and the nodes that tp_gemm() can do with it or with MUL_MAT_ID.
#include "ggml/product.h"

#include "ggml/buffer.h"

// ---- Running ----

// Completes a step that multiplies by a layer's weights.
static struct tp_step with_weights(struct tp_step step, const struct layer* layer, size_t i2,
                                   size_t i3) {
  const struct ggml_tensor* weights = layer->weights;
  if (layer->packed != NULL) {
    step.weights = layer->packed[i3 * weights->ne[2] + i2];
  } else {
    step.y = tp_column_major(float_type_of(weights), row_at(weights, 0, i2, i3),
                             weights->nb[1] / weights->nb[0]);
    step.k = step.kind == TP_PRODUCT ? weights->ne[0] : 0;
  }
  return step;
}

enum xnn_status multiply(const struct task* task, size_t i2, size_t i3, size_t m,
                         struct tp_matrix input, struct tp_matrix output, pthreadpool_t pool) {
  const struct tp_matrix zero = tp_constant(0);
  struct tp_step steps[6], *end = steps;
  if (task->layer.bias != NULL) {
    *end++ = tp_start(per_column_or(task->layer.bias, zero));
  }
  *end++ = with_weights(tp_apply(TP_PRODUCT, input), &task->layer, i2, i3);
  if (task->activation != 0) {
    *end++ = task->activation == TP_MAX ? tp_apply(TP_MAX, zero) : tp_activation(task->activation);
  }
  if (task->factor.weights != NULL) {
    *end++ = with_weights(tp_apply(TP_MULTIPLY_PRODUCT, per_column_or(task->factor.bias, zero)),
                          &task->factor, i2, i3);
  }
  if (task->residual != NULL) {
    *end++ = tp_apply(TP_ADD, rows_of(task->residual));
  }
  *end++ = tp_store(output);
  return tp_gemm(m, task->output->ne[0], steps, (size_t)(end - steps), 0, pool);
}

enum { COPY_BYTES = 1 << 16 };

struct copy {
  char* to;
  const char* from;
  size_t bytes;
};

static enum xnn_status copy_piece(const void* context, size_t piece, size_t worker) {
  (void)worker;
  const struct copy* copy = context;
  const size_t offset = piece * COPY_BYTES;
  memcpy(copy->to + offset, copy->from + offset, min_size(copy->bytes - offset, COPY_BYTES));
  return xnn_status_success;
}

enum xnn_status locate_input(const struct task* task, struct team* team,
                             struct workspace* workspace, struct ggml_tensor* input) {
  *input = *task->node->src[1];
  if (!overlap(task->output, input)) {
    return xnn_status_success;
  }
  const size_t bytes = ggml_nbytes(input);
  const struct copy copy = {reserve(&workspace->input, bytes), input->data, bytes};
  input->data = copy.to;
  return copy.to != NULL ? share_items(team, (bytes - 1) / COPY_BYTES + 1, copy_piece, &copy)
                         : xnn_status_out_of_memory;
}

// Whether one matrix of weights serves all the rows of the input, and these are evenly spaced.
static bool is_single(const struct ggml_tensor* node) {
  const struct ggml_tensor *weights = node->src[0], *input = node->src[1];
  return weights->ne[2] * weights->ne[3] == 1 &&
         (input->ne[2] == 1 || input->nb[2] == input->ne[1] * input->nb[1]) &&
         (input->ne[3] == 1 || input->nb[3] == input->ne[2] * input->ne[1] * input->nb[1]);
}

// The products of one node. Matrices of the input that share their weights, and have one row each,
// are taken as the rows of one.
struct batch {
  const struct task* task;
  struct ggml_tensor input;
  size_t m;
  size_t row_axis;
  size_t step;  // Along axis 2, from one product to the next.
  pthreadpool_t pool;
};

static enum xnn_status multiply_item(const void* context, size_t item, size_t worker) {
  (void)worker;
  const struct batch* batch = context;
  const struct ggml_tensor *input = &batch->input, *output = batch->task->output;
  const struct ggml_tensor* weights = batch->task->layer.weights;
  const size_t i2 = item * batch->step % input->ne[2], i3 = item * batch->step / input->ne[2];
  return multiply(batch->task, i2 / (input->ne[2] / weights->ne[2]),
                  i3 / (input->ne[3] / weights->ne[3]), batch->m,
                  tp_row_major(float_type_of(input), row_at(input, 0, i2, i3),
                               input->nb[batch->row_axis] / input->nb[0]),
                  tp_row_major(TP_F32, row_at(output, 0, i2, i3), output->ne[0]), batch->pool);
}

static enum xnn_status run_product(const struct task* task, struct team* team,
                                   struct workspace* workspace) {
  const struct ggml_tensor* input = task->node->src[1];
  struct batch batch = {.task = task, .m = input->ne[1], .row_axis = 1, .step = 1};
  enum xnn_status status = locate_input(task, team, workspace, &batch.input);
  if (is_single(task->node)) {
    batch.m = ggml_nrows(input);
  } else if (batch.m == 1) {
    batch.m = batch.step = input->ne[2] / task->layer.weights->ne[2];
    batch.row_axis = 2;
  }
  const size_t count = ggml_nrows(input) / batch.m;
  if (status == xnn_status_success && !deserves_team(team, 1, count)) {
    return share_items(team, count, multiply_item, &batch);
  }
  batch.pool = pool_of(team);
  for (size_t item = 0; item < count && status == xnn_status_success; item++) {
    status = multiply_item(&batch, item, 0);
  }
  return status;
}

// ---- Claiming ----

static bool has_float_rows(const struct ggml_tensor* tensor) {
  return float_type_of(tensor) != TP_NONE && tensor->nb[0] == ggml_type_size(tensor->type);
}

static bool can_fuse(const struct task* task) {
  return is_constant(task->layer.weights) &&
         (task->node->op == GGML_OP_MUL_MAT_ID || is_single(task->node));
}

// A product, and any bias after it.
static bool claim_layer(struct task* task, struct cursor* cursor) {
  const struct ggml_tensor *node = task->node, *weights = node->src[0], *input = node->src[1];
  const bool has_experts = node->op == GGML_OP_MUL_MAT_ID;
  task->run = has_experts ? run_experts : run_product;
  task->layer = (struct layer){weights, packed_matrices(weights), NULL};
  // The one hint that ggml has lets it replace the product by a faster transform.
  const bool has_hint = node->op_params[1] != 0;
  if (!is_dense_f32(node) || has_hint || ggml_is_empty(input) ||
      !(has_experts ? has_f32_rows(input) : has_float_rows(input)) ||
      (task->layer.packed == NULL && !has_float_rows(weights))) {
    return false;
  }
  if (can_fuse(task)) {
    task->layer.bias = fuse_operand(task, cursor, GGML_OP_ADD, is_constant_row);
  }
  return true;
}

// TP_MAX stands for ReLU, and 0 for a node that is no activation of ours.
static enum tp_step_kind activation_of(const struct ggml_tensor* node) {
  static const enum tp_step_kind unary[GGML_UNARY_OP_COUNT] = {
      [GGML_UNARY_OP_RELU] = TP_MAX,        [GGML_UNARY_OP_GELU] = TP_GELU_TANH,
      [GGML_UNARY_OP_GELU_ERF] = TP_GELU,   [GGML_UNARY_OP_SILU] = TP_SILU,
      [GGML_UNARY_OP_SIGMOID] = TP_SIGMOID, [GGML_UNARY_OP_TANH] = TP_TANH};
  static const enum tp_step_kind gated[GGML_GLU_OP_COUNT] = {[GGML_GLU_OP_REGLU] = TP_MAX,
                                                             [GGML_GLU_OP_GEGLU] = TP_GELU_TANH,
                                                             [GGML_GLU_OP_GEGLU_ERF] = TP_GELU,
                                                             [GGML_GLU_OP_SWIGLU] = TP_SILU};
  const int kind = node->op_params[0];
  return node->op == GGML_OP_UNARY && kind < GGML_UNARY_OP_COUNT ? unary[kind]
         : node->op == GGML_OP_GLU && kind < GGML_GLU_OP_COUNT   ? gated[kind]
                                                                 : 0;
}

// A second product of the same input, and the GLU that joins the two.
static bool fuse_gate(struct task* task, struct cursor* cursor) {
  struct cursor ahead = *cursor;
  const struct ggml_tensor *first = task->node, *second = next_node(&ahead);
  struct task other = {.node = second, .output = second};
  if (second == NULL || second->op != first->op || second->src[1] != first->src[1] ||
      second->src[2] != first->src[2] || second->src[0]->type != first->src[0]->type ||
      !ggml_are_same_shape(second->src[0], first->src[0]) || !claim_layer(&other, &ahead) ||
      !can_fuse(&other) || (other.layer.packed == NULL) != (task->layer.packed == NULL)) {
    return false;
  }
  const struct ggml_tensor* gate = next_node(&ahead);
  if (gate == NULL || gate->op != GGML_OP_GLU || activation_of(gate) == 0 || !is_dense_f32(gate) ||
      gate->src[0] != task->output || gate->src[1] != other.output ||
      !has_one_reader(cursor, task->output) || !has_one_reader(cursor, other.output)) {
    return false;
  }
  task->activation = activation_of(gate);
  task->factor = other.layer;
  task->output = gate;
  *cursor = ahead;
  return true;
}

static void fuse_activation(struct task* task, struct cursor* cursor) {
  struct cursor ahead = *cursor;
  const struct ggml_tensor* node = next_node(&ahead);
  if (node != NULL && node->op == GGML_OP_UNARY && activation_of(node) != 0 &&
      node->src[0] == task->output && is_dense_f32(node) && has_one_reader(cursor, task->output)) {
    task->activation = activation_of(node);
    task->output = node;
    *cursor = ahead;
  }
}

static bool is_residual(const struct ggml_tensor* operand, const struct ggml_tensor* result) {
  return ggml_are_same_shape(operand, result) && is_same_or_apart(result, operand);
}

bool claim_product(struct task* task, struct cursor* cursor) {
  if (!claim_layer(task, cursor)) {
    return false;
  }
  if (can_fuse(task) && !fuse_gate(task, cursor)) {
    fuse_activation(task, cursor);
  }
  if (can_fuse(task) && task->node->op == GGML_OP_MUL_MAT) {
    task->residual = fuse_operand(task, cursor, GGML_OP_ADD, is_residual);
  }
  return true;
}
