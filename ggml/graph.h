// Computes a graph in one run of ggml's CPU back end. Tilepack's tasks stand in it as custom nodes,
// between the nodes that are left to ggml.
#pragma once

#include "ggml/task.h"

// Starts as zeros.
struct runner {
  // The latest graph, as rewritten. llama.cpp runs one graph for token after token.
  struct ggml_cgraph rewritten;
  struct scratch plan;  // Its stretches, tasks and list of nodes.
  size_t stretch_count;
  unsigned packing_changes;

  struct workspace workspace;
  enum xnn_status status;
};

enum ggml_status compute_graph(struct runner* runner, const struct ggml_cgraph* graph,
                               ggml_backend_t cpu);

void release_runner(struct runner* runner);
