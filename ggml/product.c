// MUL_MAT, and the nodes that tp_gemm() can do with it or with MUL_MAT_ID.
#include "ggml/product.h"

#include "ggml/buffer.h"
#include "ggml/cpu.h"

// Float weights stay as they are in the file, and a product of fewer rows than this is left to
// ggml. One of more repays turning 16-bit weights into the library's fast form, a slice at a time.
enum { MANY_ROWS = 160, MAX_SLICE_COLUMNS = 512 };

// ---- Running ----

static struct tp_matrix columns_or_zero(const struct ggml_tensor* tensor, size_t first) {
  return tensor != NULL ? tp_row_major(TP_F32, (const float*)tensor->data + first,
                                       ggml_nrows(tensor) != 1 ? tensor->ne[0] : 0)
                        : tp_constant(0);
}

static bool has_fast_form(const struct layer* layer, size_t rows) {
  return layer->packed == NULL && layer->weights->type != GGML_TYPE_F32 && rows >= MANY_ROWS;
}

// Gives a product's step its weights. The caller deletes any that this makes.
static enum xnn_status add_weights(struct tp_step* step, const struct layer* layer,
                                   const struct part* part, struct tp_weights** made) {
  const struct ggml_tensor* weights = layer->weights;
  if (layer->packed != NULL) {
    step->weights = layer->packed[part->i3 * weights->ne[2] + part->i2];
    return xnn_status_success;
  }
  const struct tp_matrix plain = tp_column_major(
      float_type_of(weights), row_at(weights, part->first_column, part->i2, part->i3),
      weights->nb[1] / weights->nb[0]);
  if (!has_fast_form(layer, part->m)) {
    step->y = plain;
    step->k = step->kind == TP_PRODUCT ? weights->ne[0] : 0;
    return xnn_status_success;
  }
  const enum xnn_status status =
      tp_pack_weights(weights->ne[0], part->n, plain, part->input.type,
                      plain.type == TP_F16 ? TP_FLAG_FAST_F16 : TP_FLAG_FAST_F32, made);
  step->weights = *made;
  return status;
}

enum xnn_status multiply(const struct task* task, const struct part* part, pthreadpool_t pool) {
  const size_t first = part->first_column;
  struct tp_weights* made[2] = {NULL, NULL};
  struct tp_step steps[7], *end = steps;
  if (task->layer.bias != NULL) {
    *end++ = tp_start(columns_or_zero(task->layer.bias, first));
  }
  *end = tp_apply(TP_PRODUCT, part->input);
  enum xnn_status status = add_weights(end++, &task->layer, part, &made[0]);
  if (task->activation != 0) {
    *end++ = task->activation == TP_MAX ? tp_apply(TP_MAX, tp_constant(0))
                                        : tp_activation(task->activation);
  }
  if (task->factor.weights != NULL && status == xnn_status_success) {
    *end = tp_apply(TP_MULTIPLY_PRODUCT, columns_or_zero(task->factor.bias, first));
    status = add_weights(end++, &task->factor, part, &made[1]);
  }
  if (task->row_scales != NULL) {
    *end++ = tp_apply(TP_MULTIPLY, tp_per_row(TP_F32, part->row_scales));
  }
  if (task->residual != NULL) {
    *end++ = tp_apply(TP_ADD, columns_or_zero(task->residual, first));
  }
  *end++ = tp_store(tp_row_major(TP_F32, part->output + first, task->output->ne[0]));
  if (status == xnn_status_success) {
    status = tp_gemm(part->m, part->n, steps, (size_t)(end - steps), 0, pool);
  }
  tp_delete_weights(made[0]);
  tp_delete_weights(made[1]);
  return status;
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
  size_t slices;
  size_t slice_columns;
  pthreadpool_t pool;
};

static enum xnn_status multiply_item(const void* context, size_t item, size_t worker) {
  (void)worker;
  const struct batch* batch = context;
  const struct ggml_tensor *input = &batch->input, *output = batch->task->output;
  const struct ggml_tensor* weights = batch->task->layer.weights;
  const size_t matrix = item / batch->slices * batch->step;
  const size_t i2 = matrix % input->ne[2], i3 = matrix / input->ne[2];
  const size_t first = item % batch->slices * batch->slice_columns;
  const struct part part = {.i2 = i2 / (input->ne[2] / weights->ne[2]),
                            .i3 = i3 / (input->ne[3] / weights->ne[3]),
                            .m = batch->m,
                            .first_column = first,
                            .n = min_size(output->ne[0] - first, batch->slice_columns),
                            .input = tp_row_major(float_type_of(input), row_at(input, 0, i2, i3),
                                                  input->nb[batch->row_axis] / input->nb[0]),
                            .output = row_at(output, 0, i2, i3)};
  return multiply(batch->task, &part, batch->pool);
}

static enum xnn_status run_product(const struct task* task, struct team* team,
                                   struct workspace* workspace) {
  const struct ggml_tensor* input = task->node->src[1];
  const size_t n = task->output->ne[0], threads = team->threads.count;
  struct batch batch = {
      .task = task, .m = input->ne[1], .row_axis = 1, .step = 1, .slices = 1, .slice_columns = n};
  if (is_single(task->node)) {
    batch.m = ggml_nrows(input);
  } else if (batch.m == 1) {
    batch.m = batch.step = input->ne[2] / task->layer.weights->ne[2];
    batch.row_axis = 2;
  }
  const size_t count = ggml_nrows(input) / batch.m;
  if (has_fast_form(&task->layer, batch.m) && deserves_team(team, 1, count)) {
    const size_t rounds = divide_up(n, threads * MAX_SLICE_COLUMNS);
    batch.slice_columns = GGML_PAD(divide_up(n, rounds * threads), 32);
    batch.slices = divide_up(n, batch.slice_columns);
  }
  enum xnn_status status = locate_input(task, team, workspace, &batch.input);
  if (status == xnn_status_success && (batch.slices > 1 || !deserves_team(team, 1, count))) {
    return share_items(team, count * batch.slices, multiply_item, &batch);
  }
  batch.pool = pool_of(team);
  for (size_t item = 0; item < count && status == xnn_status_success; item++) {
    status = multiply_item(&batch, item, 0);
  }
  return status;
}

// ---- Claiming ----

// Some of the CPU's own buffers hold even floats in other layouts.
static bool has_float_rows(const struct ggml_tensor* tensor) {
  ggml_backend_buffer_t buffer = tensor->buffer;
  return float_type_of(tensor) != TP_NONE && has_rows(tensor) &&
         (buffer == NULL || buffer->type == &buffer_type || ggml_backend_buffer_is_host(buffer));
}

// ggml reads a few rows' float weights in place, as fast as memory allows, unless it was built
// without wide kernels. On Arm it also sums f16 in f16, at twice the rate of f32.
static bool is_ggml_as_fast(const struct ggml_tensor* node) {
  const struct ggml_tensor* weights = node->src[0];
  const size_t rows = ggml_nrows(node) / (weights->ne[2] * weights->ne[3]);
  // For experts, ggml has only its dot products.
  const size_t enough = node->op == GGML_OP_MUL_MAT_ID ? 8 : MANY_ROWS;
  return (rows < enough && cpu_has_wide_kernels()) ||
         (weights->type == GGML_TYPE_F16 && strstr(cpu_features(), " FP16_VA ") != NULL);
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
  if (!is_dense_f32(node) || has_hint || !has_float_rows(input) ||
      (has_experts && input->type != GGML_TYPE_F32) ||
      (task->layer.packed == NULL && (!has_float_rows(weights) || is_ggml_as_fast(node)))) {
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

static bool is_per_row(const struct ggml_tensor* operand, const struct ggml_tensor* result) {
  return operand->ne[0] == 1 && ggml_nrows(operand) == ggml_nrows(result) &&
         !overlap(operand, result);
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
  } else if (can_fuse(task)) {
    task->row_scales = fuse_operand(task, cursor, GGML_OP_MUL, is_per_row);
  }
  return true;
}
