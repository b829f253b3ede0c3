// The small operations on rows that come between the products.
#include "ggml/buffer.h"
#include "ggml/task.h"

// ---- NORM and RMS_NORM, with their weights and bias ----

static struct tp_matrix row_or_none(const struct ggml_tensor* row) {
  return row != NULL ? tp_per_column(TP_F32, row->data) : (struct tp_matrix){0};
}

static struct tp_norm_problem norm_of(const struct task* task) {
  return (struct tp_norm_problem){.rows = ggml_nrows(task->node),
                                  .channels = task->node->ne[0],
                                  .input = rows_of(task->node->src[0]),
                                  .weight = row_or_none(task->layer.weights),
                                  .bias = row_or_none(task->layer.bias),
                                  .output = rows_of(task->output),
                                  .epsilon = float_parameter(task->node, 0)};
}

static enum xnn_status run_norm(const struct task* task, struct team* team,
                                struct workspace* workspace) {
  (void)workspace;
  const struct tp_norm_problem problem = norm_of(task);
  return (task->node->op == GGML_OP_NORM ? tp_layer_norm : tp_rms_norm)(&problem, pool_of(team));
}

bool claim_norm(struct task* task, struct cursor* cursor) {
  if (!is_dense_f32(task->node) || !is_dense_f32(task->node->src[0])) {
    return false;
  }
  task->run = run_norm;
  task->layer.weights = fuse_operand(task, cursor, GGML_OP_MUL, is_constant_row);
  task->layer.bias = fuse_operand(task, cursor, GGML_OP_ADD, is_constant_row);
  const struct tp_norm_problem problem = norm_of(task);
  return tp_norm_check(&problem) == xnn_status_success;
}

// ---- GET_ROWS of packed weights, such as embeddings that the output layer shares ----

static enum xnn_status get_row(const void* context, size_t row, size_t worker) {
  (void)worker;
  const struct task* task = context;
  const struct ggml_tensor* ids = task->node->src[1];
  const size_t matrix = row / ids->ne[0];
  const char* list = row_at(ids, matrix % ids->ne[1], matrix / ids->ne[1], 0);
  const int32_t id = *(const int32_t*)(list + row % ids->ne[0] * ids->nb[0]);
  return tp_read_weights_row(task->layer.packed[matrix], (size_t)id,
                             (float*)task->node->data + row * task->node->ne[0]);
}

static enum xnn_status run_get_rows(const struct task* task, struct team* team,
                                    struct workspace* workspace) {
  (void)workspace;
  return share_items(team, ggml_nrows(task->node), get_row, task);
}

bool claim_get_rows(struct task* task) {
  task->run = run_get_rows;
  task->layer.packed = packed_matrices(task->node->src[0]);
  return task->layer.packed != NULL && is_dense_f32(task->node);
}
