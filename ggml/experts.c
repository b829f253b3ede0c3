// MUL_MAT_ID. Each token picks a few experts, and each pick is a row of the output. The picks are
// sorted by expert, so that an expert multiplies all its rows at once.
#include "ggml/product.h"

// An expert takes at most this many rows at a time, which bounds the memory for gathering them.
enum { MAX_ROWS = 256 };

struct mixture {
  const struct task* task;
  struct team* team;
  struct ggml_tensor input;
  size_t pick_count;
  size_t* ends;   // For each expert, where its picks end.
  size_t* picks;  // Rows of the output.
  float* rows;    // For each worker, gathered inputs and then their outputs.
  size_t max_rows;
};

static size_t expert_of(const struct ggml_tensor* ids, size_t pick) {
  const char* token = row_at(ids, pick / ids->ne[0], 0, 0);
  return (size_t)*(const int32_t*)(token + pick % ids->ne[0] * ids->nb[0]);
}

static bool sort_picks(const struct mixture* mixture, size_t experts) {
  const struct ggml_tensor* ids = mixture->task->node->src[2];
  size_t* ends = memset(mixture->ends, 0, experts * sizeof(size_t));
  for (size_t pick = 0; pick < mixture->pick_count; pick++) {
    if (expert_of(ids, pick) >= experts) {
      tp_set_last_error("a token picks an expert that does not exist");
      return false;
    }
    ends[expert_of(ids, pick)]++;
  }
  // Each count becomes a start, which then moves along to the end.
  for (size_t expert = 0, start = 0; expert < experts; expert++) {
    start += ends[expert];
    ends[expert] = start - ends[expert];
  }
  for (size_t pick = 0; pick < mixture->pick_count; pick++) {
    mixture->picks[ends[expert_of(ids, pick)]++] = pick;
  }
  return true;
}

static size_t start_of(const struct mixture* mixture, size_t expert) {
  return expert != 0 ? mixture->ends[expert - 1] : 0;
}

static bool is_popular(const struct mixture* mixture, size_t expert) {
  return deserves_team(mixture->team, mixture->ends[expert] - start_of(mixture, expert),
                       mixture->pick_count);
}

static enum xnn_status run_expert(const struct mixture* mixture, size_t expert, size_t worker,
                                  pthreadpool_t pool) {
  const struct ggml_tensor *input = &mixture->input, *output = mixture->task->output;
  const size_t k = input->ne[0], n = output->ne[0], used = output->ne[1];
  float* inputs = mixture->rows + worker * mixture->max_rows * (k + n);
  float *outputs = inputs + mixture->max_rows * k, scales[MAX_ROWS];
  const struct ggml_tensor* row_scales = mixture->task->row_scales;
  for (size_t first = start_of(mixture, expert); first < mixture->ends[expert]; first += MAX_ROWS) {
    const size_t m = min_size(mixture->ends[expert] - first, MAX_ROWS);
    const size_t* picks = mixture->picks + first;
    for (size_t i = 0; i < m; i++) {
      memcpy(inputs + i * k, row_at(input, picks[i] % used % input->ne[1], picks[i] / used, 0),
             k * sizeof(float));
      scales[i] = row_scales != NULL ? ((const float*)row_scales->data)[picks[i]] : 1;
    }
    const struct part part = {.i2 = expert,
                              .m = m,
                              .n = n,
                              .input = tp_row_major(TP_F32, inputs, k),
                              .row_scales = scales,
                              .output = outputs};
    const enum xnn_status status = multiply(mixture->task, &part, pool);
    if (status != xnn_status_success) {
      return status;
    }
    for (size_t i = 0; i < m; i++) {
      memcpy((float*)output->data + picks[i] * n, outputs + i * n, n * sizeof(float));
    }
  }
  return xnn_status_success;
}

static enum xnn_status run_unless_popular(const void* context, size_t expert, size_t worker) {
  return is_popular(context, expert) ? xnn_status_success
                                     : run_expert(context, expert, worker, NULL);
}

enum xnn_status run_experts(const struct task* task, struct team* team,
                            struct workspace* workspace) {
  const struct ggml_tensor* weights = task->layer.weights;
  const size_t experts = weights->ne[2], picks = ggml_nrows(task->output);
  struct mixture mixture = {
      .task = task, .team = team, .pick_count = picks, .max_rows = min_size(picks, MAX_ROWS)};
  const size_t list_bytes = GGML_PAD((experts + picks) * sizeof(size_t), 64);
  const size_t worker_bytes = mixture.max_rows * (weights->ne[0] + weights->ne[1]) * sizeof(float);
  char* memory = reserve(&workspace->rows, list_bytes + team->threads.count * worker_bytes);
  if (memory == NULL) {
    return xnn_status_out_of_memory;
  }
  mixture.ends = (size_t*)memory;
  mixture.picks = mixture.ends + experts;
  mixture.rows = (float*)(memory + list_bytes);
  enum xnn_status status = sort_picks(&mixture, experts)
                               ? locate_input(task, team, workspace, &mixture.input)
                               : xnn_status_invalid_parameter;
  for (size_t expert = 0; expert < experts && status == xnn_status_success; expert++) {
    if (is_popular(&mixture, expert)) {
      status = run_expert(&mixture, expert, 0, pool_of(team));
    }
  }
  return status == xnn_status_success ? share_items(team, experts, run_unless_popular, &mixture)
                                      : status;
}
