// What plain products and mixtures of experts have in common.
#pragma once

#include "ggml/task.h"

// Computes m rows of a task's output, with the matrix of weights at [i3][i2].
enum xnn_status multiply(const struct task* task, size_t i2, size_t i3, size_t m,
                         struct tp_matrix input, struct tp_matrix output, pthreadpool_t pool);

// Describes a task's input. ggml may place a fused output over it, and it is then copied first.
enum xnn_status locate_input(const struct task* task, struct team* team,
                             struct workspace* workspace, struct ggml_tensor* input);

// Whether a product of so many rows, among others with `total` in all, should have every thread.
// The smaller ones go to one thread each.
static inline bool deserves_team(const struct team* team, size_t rows, size_t total) {
  return 2 * team->threads.count * rows > total;
}

enum xnn_status run_experts(const struct task* task, struct team* team,
                            struct workspace* workspace);
