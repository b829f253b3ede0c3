// A task is one node of a graph, or a few in a row, that Tilepack computes.
#pragma once

#include "ggml/team.h"
#include "ggml/tensor.h"

// Memory that a back end keeps from task to task.
struct scratch {
  void* data;
  size_t bytes;
};

// Gives at least so many bytes, without their old contents, or NULL.
void* reserve(struct scratch* scratch, size_t bytes);

struct workspace {
  struct scratch input;  // A copy of an input that the output would overwrite.
  struct scratch rows;   // The rows that go to each expert, or attention's transposed values.
};

// A product with an optional bias, or a norm with optional weights and bias.
struct layer {
  const struct ggml_tensor* weights;
  struct tp_weights* const* packed;  // NULL for weights that are floats.
  const struct ggml_tensor* bias;
};

struct task {
  enum xnn_status (*run)(const struct task* task, struct team* team, struct workspace* workspace);
  const struct ggml_tensor* node;    // The first.
  const struct ggml_tensor* output;  // The last, and the only one that is written.

  // output = activation(layer) * factor * row_scales + residual. All but the layer are optional.
  struct layer layer;
  enum tp_step_kind activation;
  struct layer factor;
  const struct ggml_tensor* row_scales;
  const struct ggml_tensor* residual;
};

// Describes the second operand of a task's first node. ggml may place a fused output over it, and
// it is then copied first.
enum xnn_status locate_input(const struct task* task, struct team* team,
                             struct workspace* workspace, struct ggml_tensor* input);

// A place in a graph.
struct cursor {
  const struct ggml_cgraph* graph;
  int next;
};

// Passes any views, and returns the next node that computes, or NULL.
const struct ggml_tensor* next_node(struct cursor* cursor);

// Whether only one node reads this one, so that it need not be written if the two are fused.
bool has_one_reader(const struct cursor* cursor, const struct ggml_tensor* node);

// If the next node has this operation, on the task's output and a dense operand that `suits`, the
// task takes it in. Returns that operand, or NULL.
const struct ggml_tensor* fuse_operand(struct task* task, struct cursor* cursor, enum ggml_op op,
                                       bool (*suits)(const struct ggml_tensor* operand,
                                                     const struct ggml_tensor* result));

// A single row that outlasts the graph, so that no output can overwrite it.
bool is_constant_row(const struct ggml_tensor* operand, const struct ggml_tensor* result);

static inline bool is_constant(const struct ggml_tensor* tensor) {
  return tensor->op == GGML_OP_NONE && tensor->buffer != NULL &&
         tensor->buffer->usage != GGML_BACKEND_BUFFER_USAGE_COMPUTE;
}

// Each of these completes a task that has only its first node, and moves the cursor past any more
// that it takes. It returns false to leave the node to ggml.
bool claim_product(struct task* task, struct cursor* cursor);
bool claim_flash_attention(struct task* task);
bool claim_plain_attention(struct task* task, struct cursor* cursor);
bool claim_norm(struct task* task, struct cursor* cursor);
bool claim_get_rows(struct task* task);
