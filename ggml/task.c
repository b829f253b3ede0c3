#include "ggml/task.h"

#include "ggml/os.h"

void* reserve(struct scratch* scratch, size_t bytes) {
  if (bytes > scratch->bytes) {
    unmap_memory(scratch->data, scratch->bytes);
    scratch->data = map_memory(bytes);
    scratch->bytes = scratch->data != NULL ? bytes : 0;
  }
  return scratch->data;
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
  return copy.to != NULL ? share_items(team, divide_up(bytes, COPY_BYTES), copy_piece, &copy)
                         : xnn_status_out_of_memory;
}

static bool computes(const struct ggml_tensor* node) {
  switch (node->op) {
    case GGML_OP_NONE:
    case GGML_OP_RESHAPE:
    case GGML_OP_VIEW:
    case GGML_OP_PERMUTE:
    case GGML_OP_TRANSPOSE:
      return false;
    default:
      return (node->flags & GGML_TENSOR_FLAG_COMPUTE) != 0 && !ggml_is_empty(node);
  }
}

const struct ggml_tensor* next_node(struct cursor* cursor) {
  while (cursor->next < cursor->graph->n_nodes) {
    const struct ggml_tensor* node = cursor->graph->nodes[cursor->next++];
    if (computes(node)) {
      return node;
    }
  }
  return NULL;
}

bool has_one_reader(const struct cursor* cursor, const struct ggml_tensor* node) {
  const struct ggml_cgraph* graph = cursor->graph;
  if (node->view_src != NULL || (node->flags & GGML_TENSOR_FLAG_OUTPUT) != 0) {
    return false;
  }
  for (size_t i = 0; i < graph->table.size; i++) {
    const size_t slot = ((uintptr_t)node / 16 + i) % graph->table.size;
    if ((graph->table.used[slot / 32] >> slot % 32 & 1) == 0) {
      break;
    }
    if (graph->table.keys[slot] == node) {
      return graph->use_counts[slot] == 1;
    }
  }
  return false;
}

const struct ggml_tensor* fuse_operand(struct task* task, struct cursor* cursor, enum ggml_op op,
                                       bool (*suits)(const struct ggml_tensor* operand,
                                                     const struct ggml_tensor* result)) {
  struct cursor ahead = *cursor;
  const struct ggml_tensor* node = next_node(&ahead);
  if (node == NULL || node->op != op ||
      (node->src[0] != task->output && node->src[1] != task->output)) {
    return NULL;
  }
  const struct ggml_tensor* operand = node->src[node->src[0] == task->output];
  if (!is_dense_f32(node) || !ggml_are_same_shape(node, task->output) || !is_dense_f32(operand) ||
      !suits(operand, node) || !has_one_reader(cursor, task->output)) {
    return NULL;
  }
  task->output = node;
  *cursor = ahead;
  return operand;
}

bool is_constant_row(const struct ggml_tensor* operand, const struct ggml_tensor* result) {
  return is_constant(operand) && ggml_nrows(operand) == 1 && operand->ne[0] == result->ne[0] &&
         !overlap(operand, result);
}
