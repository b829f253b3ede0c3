#include "ggml/graph.h"

#include "ggml/buffer.h"
#include "ggml/os.h"

// ggml looks for a request to abort between its nodes, so no stretch is very long.
enum { MAX_STRETCH = 16 };

// Tasks in a row, which one team runs.
struct stretch {
  struct team team;
  struct runner* runner;
  const struct task* tasks;
  size_t count;
};

static void run_stretch(struct team* team) {
  const struct stretch* stretch = team->context;
  struct runner* runner = stretch->runner;
  for (size_t i = 0; i < stretch->count && runner->status == xnn_status_success; i++) {
    const struct task* task = &stretch->tasks[i];
    runner->status = task->run(task, team, &runner->workspace);
    if (runner->status != xnn_status_success) {
      LOG(ERROR, "%s of %s failed: %s", ggml_op_desc(task->node), task->node->name,
          runner->status == xnn_status_out_of_memory ? "out of memory" : tp_last_error());
    }
  }
}

static bool claim(struct task* task, struct cursor* cursor) {
  switch (task->node->op) {
    case GGML_OP_MUL_MAT:
      return claim_plain_attention(task, cursor) || claim_product(task, cursor);
    case GGML_OP_MUL_MAT_ID:
      return claim_product(task, cursor);
    case GGML_OP_FLASH_ATTN_EXT:
      return claim_flash_attention(task);
    case GGML_OP_NORM:
    case GGML_OP_RMS_NORM:
      return claim_norm(task, cursor);
    case GGML_OP_GET_ROWS:
      return claim_get_rows(task);
    default:
      return false;
  }
}

// Unpacks the operands from `first` on, which will be read in ggml's layout.
static void prepare_operands(const struct ggml_tensor* node, size_t first) {
  for (size_t i = first; i < GGML_MAX_SRC; i++) {
    if (node->src[i] != NULL && ggml_is_quantized(node->src[i]->type)) {
      prepare_to_read(node->src[i]);
    }
  }
  if (ggml_is_quantized(node->type)) {
    prepare_to_write(node);
  }
}

static bool rewrite(struct runner* runner, const struct ggml_cgraph* graph) {
  runner->rewritten.uid = 0;
  runner->packing_changes = packing_changes;
  // There is room for the most of each that the graph could need.
  const size_t most = (size_t)graph->n_nodes + 1;
  struct stretch* stretches =
      reserve(&runner->plan, most * (sizeof(struct stretch) + sizeof(struct task) + sizeof(void*)));
  if (stretches == NULL) {
    return false;
  }
  struct task* task = (struct task*)(stretches + most);
  struct ggml_cgraph rewritten = *graph;
  rewritten.nodes = (struct ggml_tensor**)(task + most);
  rewritten.n_nodes = 0;

  struct stretch* open = NULL;
  struct cursor cursor = {graph, 0};
  for (const struct ggml_tensor* node; (node = next_node(&cursor)) != NULL;) {
    struct cursor ahead = cursor;
    *task = (struct task){.node = node, .output = node};
    const bool is_ours = claim(task, &ahead);
    prepare_operands(node, is_ours && task->layer.packed != NULL);
    if (!is_ours) {
      rewritten.nodes[rewritten.n_nodes++] = (struct ggml_tensor*)node;
      open = NULL;
      continue;
    }
    if (open == NULL || open->count == MAX_STRETCH) {
      open = stretches++;
      *open = (struct stretch){.runner = runner, .tasks = task};
      prepare_team(&open->team, run_stretch, open);
      rewritten.nodes[rewritten.n_nodes++] = &open->team.node;
    }
    open->count++;
    task++;
    cursor = ahead;
  }
  runner->rewritten = rewritten;
  runner->stretch_count = (size_t)(stretches - (struct stretch*)runner->plan.data);
  return true;
}

enum ggml_status compute_graph(struct runner* runner, const struct ggml_cgraph* graph,
                               ggml_backend_t cpu) {
  // A scheduler gives a graph a new uid whenever it changes.
  const bool is_same = graph->uid != 0 && graph->uid == runner->rewritten.uid &&
                       runner->packing_changes == packing_changes;
  if (!is_same && !rewrite(runner, graph)) {
    LOG(ERROR, "out of memory for a graph of %d nodes", graph->n_nodes);
    return GGML_STATUS_ALLOC_FAILED;
  }
  struct stretch* stretches = runner->plan.data;
  for (size_t i = 0; i < runner->stretch_count; i++) {
    atomic_init(&stretches[i].team.round, 0);
  }
  runner->status = xnn_status_success;
  const enum ggml_status status = ggml_backend_graph_compute(cpu, &runner->rewritten);
  return runner->status == xnn_status_success         ? status
         : runner->status == xnn_status_out_of_memory ? GGML_STATUS_ALLOC_FAILED
                                                      : GGML_STATUS_FAILED;
}

void release_runner(struct runner* runner) {
  const struct scratch all[] = {runner->plan, runner->workspace.input, runner->workspace.rows};
  for (size_t i = 0; i < sizeof(all) / sizeof(*all); i++) {
    unmap_memory(all[i].data, all[i].bytes);
  }
}
