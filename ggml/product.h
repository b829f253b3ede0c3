// What plain products and mixtures of experts have in common.
#pragma once

#include "ggml/task.h"

// Some rows and columns of a task's output, which come from the matrix of weights at [i3][i2].
struct part {
  size_t i2, i3;
  size_t m;
  size_t first_column, n;
  struct tp_matrix input;
  const float* row_scales;  // If the task has any.
  float* output;            // Whole rows.
};

enum xnn_status multiply(const struct task* task, const struct part* part, pthreadpool_t pool);

// Whether a product of so many rows, among others with `total` in all, should have every thread.
// The smaller ones go to one thread each.
static inline bool deserves_team(const struct team* team, size_t rows, size_t total) {
  return 2 * team->threads.count * rows > total;
}

enum xnn_status run_experts(const struct task* task, struct team* team,
                            struct workspace* workspace);
