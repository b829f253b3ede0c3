// Judges the planner: on random fully connected shapes, times its plan against a grid of others.
//
// usage: regret [SHAPES [SEED [THREADS [table|defaults]]]]
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "src/base/memory.h"
#include "src/gemm/costs.h"
#include "src/operators/product_operator.h"

enum { MAX_M = 1024, MAX_N = 8192, MAX_K = 8192, MAX_PLANS = 2048, FINALISTS = 4, ROUNDS = 5 };

enum type { F16, F32, QD8, TYPES };
static const char* const type_names[TYPES] = {"f16", "f32", "qd8_f32_qc8w"};

struct buffers {
  void* values;  // Serves as input and as weights, of every type.
  float* scales;
  struct xnn_quantization_params* params;
  void* output;
  pthreadpool_t pool;
};

struct trial {
  struct tp_plan plan;
  double seconds;
};

static void require(bool succeeded) {
  if (!succeeded) {
    (void)fprintf(stderr, "regret: %s\n", tp_last_error());
    exit(1);
  }
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static xnn_operator_t make_operator(enum type type, size_t m, size_t n, size_t k,
                                    const struct buffers* b) {
  xnn_operator_t op = NULL;
  if (type == F16) {
    require(!xnn_create_fully_connected_nc_f16(k, n, k, n, b->values, NULL, -INFINITY, INFINITY, 0,
                                               NULL, &op) &&
            !xnn_reshape_fully_connected_nc_f16(op, m, b->pool) &&
            !xnn_setup_fully_connected_nc_f16(op, b->values, b->output));
  } else if (type == F32) {
    require(!xnn_create_fully_connected_nc_f32(k, n, k, n, b->values, NULL, -INFINITY, INFINITY, 0,
                                               NULL, &op) &&
            !xnn_reshape_fully_connected_nc_f32(op, m, b->pool) &&
            !xnn_setup_fully_connected_nc_f32(op, b->values, b->output));
  } else {
    require(!xnn_create_fully_connected_nc_qd8_f32_qc8w(k, n, k, n, b->scales, b->values, NULL,
                                                        -INFINITY, INFINITY, 0, NULL, &op) &&
            !xnn_reshape_fully_connected_nc_qd8_f32_qc8w(op, m, NULL, b->pool) &&
            !xnn_setup_fully_connected_nc_qd8_f32_qc8w(op, b->values, b->output, NULL, b->params));
  }
  return op;
}

// Lowers the trial's time if this window is faster.
static void time_trial(xnn_operator_t op, struct trial* trial, size_t runs, pthreadpool_t pool) {
  tp_as_product(op)->plan = trial->plan;
  if (runs > 1) {
    require(!xnn_run_operator(op, pool));
  }
  const double start = now();
  for (size_t run = 0; run < runs; run++) {
    require(!xnn_run_operator(op, pool));
  }
  trial->seconds = fmin(trial->seconds, (now() - start) / (double)runs);
}

static bool is_same_plan(const struct tp_plan* a, const struct tp_plan* b) {
  const struct tp_product_plan *p = a->products, *q = b->products;
  return a->block_m == b->block_m && a->block_n == b->block_n && a->threads == b->threads &&
         p->block_k == q->block_k && p->strip_columns == q->strip_columns &&
         p->slice_k == q->slice_k && p->stages_input == q->stages_input;
}

// Takes the next digit of a mixed-radix number.
static size_t pick(size_t* code, const size_t* options, size_t count) {
  const size_t option = options[*code % count];
  *code /= count;
  return option;
}
#define PICK(code, ...) \
  pick(code, (const size_t[]){__VA_ARGS__}, TP_COUNT(((const size_t[]){__VA_ARGS__})))

// Adds the grid's distinct plans after the planner's own.
static size_t list_plans(const struct tp_job* job, size_t threads, struct trial* trials) {
  const size_t panel = job->products[0].layout.family->panel_columns;
  const bool has_few_rows = job->m <= 32;
  size_t count = 1;
  for (size_t index = 0; count < MAX_PLANS; index++) {
    size_t code = index;
    struct tp_choice choice = {.block_m = PICK(&code, MAX_M, 384, 192, 96, 24)};
    choice.block_n = PICK(&code, MAX_N, 1024, 256, tp_divide_up(job->n, threads));
    choice.block_k = PICK(&code, MAX_K, 2048, 1024, 512, 256);
    choice.strip_columns =
        PICK(&code, panel, job->m <= 2 ? 2 * panel : panel, has_few_rows ? panel / 2 : panel);
    choice.slices = PICK(&code, false, has_few_rows) != 0;
    choice.copies_input = PICK(&code, false, true) != 0;
    choice.threads = PICK(&code, 1, threads);
    if (code != 0) {
      break;
    }
    trials[count].seconds = INFINITY;
    bool is_new = tp_complete_plan(job, &choice, &trials[count].plan);
    for (size_t i = 0; is_new && i < count; i++) {
      is_new = !is_same_plan(&trials[i].plan, &trials[count].plan);
    }
    count += is_new;
  }
  return count;
}

static int compare_doubles(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static int compare_trials(const void* a, const void* b) {
  return compare_doubles(&((const struct trial*)a)->seconds, &((const struct trial*)b)->seconds);
}

static void print_trial(const struct tp_job* job, const struct trial* trial) {
  const struct tp_product_plan* part = trial->plan.products;
  printf(" | %4zux%4zux%4zu/%-3zu %s%s %zut %9.3f us, predicted %9.3f", trial->plan.block_m,
         trial->plan.block_n, part->block_k, part->strip_columns,
         part->slice_k != 0 ? "sliced " : "", part->stages_input ? "staged" : "",
         trial->plan.threads, trial->seconds * 1e6,
         (double)tp_estimate(job, &trial->plan, false) * 1e-3);
}

// The fastest of many noisy timings is too fast, so the leaders are timed afresh beside the
// planner's.
static void judge(xnn_operator_t op, pthreadpool_t pool, double* regret, double* error) {
  static struct trial trials[MAX_PLANS];
  const struct tp_job* job = &tp_as_product(op)->job;
  trials[0] = (struct trial){tp_as_product(op)->plan, INFINITY};
  const size_t count = list_plans(job, pthreadpool_get_threads_count(pool), trials);
  time_trial(op, &trials[0], 2, pool);
  const size_t runs = (size_t)ceil(1e-4 / trials[0].seconds);
  for (size_t i = 1; i < count; i++) {
    time_trial(op, &trials[i], runs, pool);
  }
  qsort(trials + 1, count - 1, sizeof(*trials), compare_trials);
  const size_t finalists = tp_min(count, FINALISTS);
  for (size_t round = 0; round < ROUNDS; round++) {
    for (size_t i = 0; i < finalists; i++) {
      trials[i].seconds = round == 0 ? (double)INFINITY : trials[i].seconds;
      time_trial(op, &trials[i], 2 * runs, pool);
    }
  }
  const struct trial chosen = trials[0];
  qsort(trials, finalists, sizeof(*trials), compare_trials);
  *regret = chosen.seconds / trials[0].seconds - 1;
  *error = fabs(1e-9 * (double)tp_estimate(job, &chosen.plan, false) / chosen.seconds - 1);
  printf("regret %5.1f%%", 100 * *regret);
  print_trial(job, &chosen);
  print_trial(job, &trials[0]);
  printf("\n");
}

static void* allocate(size_t bytes) {
  void* memory = tp_allocate(bytes, "buffers");
  require(memory != NULL);
  return memset(memory, 0, bytes);
}

static struct buffers make_buffers(size_t threads) {
  const size_t halves = (size_t)2 * MAX_N * MAX_K;
  const struct buffers b = {
      allocate(2 * halves), allocate(MAX_N * sizeof(float)), allocate(MAX_M * sizeof(*b.params)),
      allocate((size_t)MAX_M * MAX_N * sizeof(float)), pthreadpool_create(threads)};
  // Ordinary numbers as f16 and as f32, and not exact in 16 bits as f32.
  for (size_t i = 0; i < halves; i++) {
    ((uint16_t*)b.values)[i] = (uint16_t)(0x3000U | ((i * 0x9E3779B1U >> 13) & 0x87FFU));
  }
  for (size_t i = 0; i < MAX_N; i++) {
    b.scales[i] = b.params[i % MAX_M].scale = 0.01F;
  }
  return b;
}

static size_t log_uniform(size_t limit) { return (size_t)lround(pow((double)limit, drand48())); }

static size_t argument(int argc, char** argv, int index, size_t otherwise) {
  return index < argc ? strtoul(argv[index], NULL, 10) : otherwise;
}

int main(int argc, char** argv) {
  const size_t shapes = argument(argc, argv, 1, 100);
  require(!xnn_initialize(NULL));
  if (shapes == 0 || shapes > 100000) {
    (void)fprintf(stderr, "usage: regret [SHAPES [SEED [THREADS [table|defaults]]]]\n");
    return 2;
  }
  if (argc > 4 && strcmp(argv[4], "defaults") == 0) {
    tp_use_costs(&tp_default_costs);
  }
  const struct buffers buffers = make_buffers(tp_max(argument(argc, argv, 3, 1), 1));
  double* regrets = allocate(2 * shapes * sizeof(double));
  double* errors = regrets + shapes;
  for (int type = 0; type < TYPES; type++) {
    srand48((long)argument(argc, argv, 2, 1));
    double total = 0;
    for (size_t i = 0; i < shapes; i++) {
      const size_t m = log_uniform(MAX_M), n = log_uniform(MAX_N), k = log_uniform(MAX_K);
      printf("  %-12s %4zux%4zux%4zu ", type_names[type], m, n, k);
      xnn_operator_t op = make_operator((enum type)type, m, n, k, &buffers);
      judge(op, buffers.pool, &regrets[i], &errors[i]);
      require(!xnn_delete_operator(op));
      total += regrets[i];
    }
    qsort(regrets, shapes, sizeof(double), compare_doubles);
    qsort(errors, shapes, sizeof(double), compare_doubles);
    printf("%s: mean regret %.2f%%, 99th percentile %.1f%%, median prediction error %.1f%%\n",
           type_names[type], 100 * total / (double)shapes,
           100 * regrets[(shapes * 99 + 99) / 100 - 1], 100 * errors[shapes / 2]);
  }
  return 0;
}
