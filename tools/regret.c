// Judges the planner. Regret is the time that its plan loses against the best of some others.
//
//   regret measure SECONDS SEED > FILE   times plans for random products
//   regret judge < FILE                  says how the planner of this build does on them
//
// So a change to the cost model can be judged again and again without timing anything.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/memory.h"
#include "src/base/os.h"
#include "src/gemm/costs.h"
#include "src/gemm/run.h"
#include "src/packing/weights.h"

enum { MAX_M = 1024, MAX_N = 8192, MAX_K = 8192, MAX_PLANS = 32, ROUNDS = 6, THREADS = 2 };
static const double least_multiply_adds = 2e5, most_multiply_adds = 5e8;

// Cold weights move on through this much memory from run to run, so no cache has them.
static const size_t weights_area = (size_t)384 << 20;

enum type { F32, F16, QC8W, QB4W, TYPES };
enum weights { WARM, COLD, PLAIN_KN, PLAIN_NK, KINDS };
static const char* const kind_names[KINDS] = {"packed", "packed, cold", "plain [k][n]",
                                              "plain [n][k]"};

struct trial {
  struct tp_plan plan;
  // Nanoseconds: the least of the even rounds, and of the odd ones. The fastest of many noisy
  // timings is too fast, so the first finds the best plan and the second says how good it is.
  double times[2];
};

struct problem {
  size_t type, weights, threads, m, n, k;
  struct tp_job job;
  size_t count;
  struct trial trials[MAX_PLANS];
};

static void require(bool holds, const char* otherwise) {
  if (!holds) {
    (void)fprintf(stderr, "regret: %s\n", otherwise);
    exit(1);
  }
}

// ---- Jobs and plans ----

// All that planning needs, without any data.
static void describe_job(struct problem* p) {
  static const enum tp_encoding encodings[TYPES] = {tp_f32_weights, tp_f16_weights, tp_i8_weights,
                                                    tp_qb4w_weights};
  const bool is_quantized = p->type >= QC8W;
  const enum tp_type type = p->type == F16 ? TP_F16 : TP_F32;
  const struct tp_weights_source source = {
      .layer = {p->k, p->n, encodings[p->type], is_quantized ? tp_dynamic_input : tp_float_input,
                is_quantized ? TP_I8 : type, 0},
      .scales = {.type = is_quantized ? TP_BF16 : TP_NONE},
      .block_size = p->type == QB4W ? XNN_MIN_BLOCKSIZE : 0};
  const struct tp_method method = tp_choose_method(&source.layer, NULL);
  p->job = (struct tp_job){.m = p->m,
                           .n = p->n,
                           .c = tp_row_major(type, NULL, p->n),
                           .sum_type = (enum tp_type)method.family->sum_type,
                           .product_count = 1,
                           .batch.count = 1};
  p->job.products[0] =
      (struct tp_product){.a = tp_row_major(source.layer.input_type, NULL, p->k),
                          .is_packed = p->weights <= COLD,
                          .layout = tp_lay_out(&source, method),
                          .b = p->weights == PLAIN_NK ? tp_column_major(type, NULL, p->k)
                                                      : tp_row_major(type, NULL, p->n)};
}

static struct tp_choice choice_of(const struct tp_plan* plan) {
  const struct tp_product_plan* part = plan->products;
  return (struct tp_choice){plan->block_m,       plan->block_n,      part->block_k,
                            part->strip_columns, plan->threads,      plan->k_tasks > 1,
                            part->slice_k != 0,  part->stages_input, part->packs_weights};
}

static double doublings(size_t a, size_t b) { return fabs(log2((double)a / (double)b)); }

// 0 for the same plan. Differences count by how much they tend to change the time.
static double distance(const struct tp_plan* a, const struct tp_plan* b) {
  const struct tp_product_plan *p = a->products, *q = b->products;
  return doublings(a->block_m, b->block_m) + doublings(a->block_n, b->block_n) / 2 +
         doublings(p->block_k, q->block_k) + 4 * doublings(p->strip_columns, q->strip_columns) +
         12 * (a->threads != b->threads) + 6 * (p->packs_weights != q->packs_weights) +
         (p->slice_k != q->slice_k) + (p->stages_input != q->stages_input);
}

static const struct trial* nearest_trial(const struct problem* p, const struct tp_plan* plan) {
  const struct trial* nearest = p->trials;
  for (const struct trial* trial = p->trials; trial != p->trials + p->count; trial++) {
    nearest = distance(&trial->plan, plan) < distance(&nearest->plan, plan) ? trial : nearest;
  }
  return nearest;
}

static void add_trial(struct problem* p, const struct tp_choice* choice, double even, double odd) {
  struct trial trial = {.times = {even, odd}};
  if (p->count < MAX_PLANS && tp_complete_plan(&p->job, choice, &trial.plan) &&
      (p->count == 0 || distance(&nearest_trial(p, &trial.plan)->plan, &trial.plan) != 0)) {
    p->trials[p->count++] = trial;
  }
}

// ---- Measuring ----

static size_t below(size_t limit) { return (size_t)lrand48() % limit; }
static size_t log_uniform(size_t limit) { return (size_t)lround(pow((double)limit, drand48())); }

static void draw_problem(struct problem* p) {
  double multiply_adds;
  p->weights = below(KINDS);
  p->type = below(p->weights <= COLD ? TYPES : QC8W);
  p->threads = below(3) == 0 ? THREADS : 1;
  do {
    // Half of the layers are as large as a language model's, and have round sizes.
    const bool is_round = below(2) == 0;
    p->m = log_uniform(MAX_M);
    p->n = is_round ? 256 * log_uniform(MAX_N / 256) : log_uniform(MAX_N);
    p->k = is_round ? 256 * log_uniform(MAX_K / 256) : log_uniform(MAX_K);
    p->k = p->type == QB4W ? tp_align(p->k, XNN_MIN_BLOCKSIZE) : p->k;
    // Fetching a weight takes as long as several multiply-adds.
    multiply_adds = (double)((p->m + 16) * p->n * p->k);
  } while (multiply_adds < least_multiply_adds || multiply_adds > most_multiply_adds);
  describe_job(p);
}

// Half or twice the block, all of the size, or a power of two that is at least `least`.
static size_t other_block(size_t block, size_t size, size_t least) {
  const size_t options[] = {tp_divide_up(block, 2), 2 * block, size, least << below(6)};
  return options[below(TP_COUNT(options))];
}

static void change_choice(const struct problem* p, struct tp_choice* choice) {
  const size_t panel = p->job.products[0].layout.family->panel_columns;
  const size_t knob = below(11);
  choice->block_m = knob <= 1 ? other_block(choice->block_m, p->m, 12) : choice->block_m;
  choice->block_n = knob / 2 == 1 ? other_block(choice->block_n, p->n, 64) : choice->block_n;
  choice->block_k = knob / 2 == 2 ? other_block(choice->block_k, p->k, 32) : choice->block_k;
  choice->strip_columns = knob == 6 && p->m <= 4 ? panel << below(3) : choice->strip_columns;
  choice->slices ^= knob == 7 && p->m <= 64;
  choice->copies_input ^= knob == 8;
  choice->packs_weights ^= knob == 9;
  choice->threads = knob == 10 ? p->threads + 1 - choice->threads : choice->threads;
}

// The planner's own, and then plans that are further and further from it.
static void list_plans(struct problem* p) {
  struct tp_plan plan;
  tp_find_plan(&p->job, p->threads, &plan);
  p->count = 0;
  for (size_t attempt = 0; attempt < 80; attempt++) {
    struct tp_choice choice = choice_of(&plan);
    for (size_t changes = tp_divide_up(attempt, 25); changes != 0; changes--) {
      change_choice(p, &choice);
    }
    add_trial(p, &choice, INFINITY, INFINITY);
  }
}

static double time_plan(struct problem* p, const struct tp_plan* plan, size_t runs,
                        const char* weights, pthreadpool_t pool) {
  static size_t offset;
  struct tp_product* product = p->job.products;
  const size_t step = p->weights == COLD ? product->layout.bytes : 0;
  const uint64_t start = tp_os_nanoseconds();
  for (size_t run = 0; run < runs; run++) {
    offset = offset + step + product->layout.bytes <= weights_area ? offset + step : 0;
    product->b.data = product->packed = weights + offset;
    tp_open_finish(&product->finish, &product->layout, product->packed);
    require(!tp_run_job(&p->job, plan, p->threads > 1 ? pool : NULL), tp_last_error());
  }
  return (double)(tp_os_nanoseconds() - start) / (double)runs;
}

static void time_plans(struct problem* p, const char* weights, pthreadpool_t pool) {
  (void)time_plan(p, &p->trials[0].plan, 1, weights, pool);
  double best = time_plan(p, &p->trials[0].plan, 1, weights, pool);
  const size_t runs = (size_t)ceil(1e5 / best);
  // Long runs are steadier, and plans that are far behind need no more rounds.
  for (size_t round = 0; round < (best > 3e6 ? 2 : ROUNDS); round++) {
    for (struct trial* trial = p->trials; trial != p->trials + p->count; trial++) {
      if (round < 2 || fmin(trial->times[0], trial->times[1]) < 1.2 * best) {
        (void)time_plan(p, &trial->plan, runs > 1, weights, pool);
        const double time = time_plan(p, &trial->plan, runs, weights, pool);
        trial->times[round % 2] = fmin(trial->times[round % 2], time);
        best = fmin(best, time);
      }
    }
  }
}

static void print_problem(const struct problem* p) {
  printf("%zu %zu %zu %zu %zu %zu %zu\n", p->type, p->weights, p->threads, p->m, p->n, p->k,
         p->count);
  for (const struct trial* trial = p->trials; trial != p->trials + p->count; trial++) {
    const struct tp_choice c = choice_of(&trial->plan);
    printf("  %zu %zu %zu %zu %zu %d %d %d %d %.0f %.0f\n", c.block_m, c.block_n, c.block_k,
           c.strip_columns, c.threads, c.shares_k, c.slices, c.copies_input, c.packs_weights,
           trial->times[0], trial->times[1]);
  }
}

// The bytes are ordinary numbers of every type.
static void* allocate(size_t bytes) {
  void* memory = tp_allocate(bytes, "operands");
  require(memory != NULL, tp_last_error());
  return memset(memory, 0x33, bytes);
}

static void measure(double seconds, long seed) {
  static struct problem p;
  char* weights = allocate(weights_area);
  char* input = allocate((size_t)MAX_M * MAX_K * sizeof(float));
  char* output = allocate((size_t)MAX_M * MAX_N * sizeof(float));
  pthreadpool_t pool = pthreadpool_create(THREADS);
  srand48(seed);
  for (const uint64_t start = tp_os_nanoseconds();
       (double)(tp_os_nanoseconds() - start) < 1e9 * seconds;) {
    draw_problem(&p);
    p.job.products[0].a.data = input;
    p.job.products[0].quantization = p.type >= QC8W ? (const void*)input : NULL;
    p.job.c.data = output;
    list_plans(&p);
    time_plans(&p, weights, pool);
    print_problem(&p);
  }
  pthreadpool_destroy(pool);
  tp_free(output);
  tp_free(input);
  tp_free(weights);
}

// ---- Judging ----

// Fails at the end of the input.
static bool read_line(size_t* numbers, size_t count) {
  char line[256];
  char* next = fgets(line, sizeof(line), stdin);
  for (size_t i = 0; next != NULL && i < count; i++) {
    const char* start = next;
    numbers[i] = strtoul(start, &next, 10);
    require(next != start, "the input is not from `regret measure`");
  }
  return next != NULL;
}

static bool read_problem(struct problem* p) {
  size_t v[11];
  if (!read_line(v, 7)) {
    return false;
  }
  require(v[0] < TYPES && v[1] < KINDS, "the input has an unknown kind of weights");
  *p = (struct problem){
      .type = v[0], .weights = v[1], .threads = v[2], .m = v[3], .n = v[4], .k = v[5]};
  describe_job(p);
  for (size_t left = v[6]; left != 0; left--) {
    require(read_line(v, 11), "the input ends within a product");
    require(v[0] != 0 && v[1] != 0 && v[2] != 0, "the input has an empty block");
    add_trial(p, &(struct tp_choice){v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8]},
              (double)v[9], (double)v[10]);
  }
  require(p->count != 0, "the input has a product without a plan");
  return true;
}

// The logarithm of a plan's time over the best plan's, with each half of the rounds as the judge.
static double regret_of(const struct problem* p, const struct trial* chosen) {
  double regret = 0;
  for (size_t half = 0; half < 2; half++) {
    const struct trial* best = p->trials;
    for (size_t i = 1; i < p->count; i++) {
      best = p->trials[i].times[half] < best->times[half] ? &p->trials[i] : best;
    }
    regret += log(chosen->times[1 - half] / best->times[1 - half]) / 2;
  }
  return regret;
}

// Sums over products.
struct score {
  double products;
  double untimed;  // Plans for which the nearest timed one stands in.
  double regret;
  double error;  // Of the predicted time.
};

static void add_score(struct score* score, const struct problem* p) {
  struct tp_plan plan;
  tp_find_plan(&p->job, p->threads, &plan);
  const struct trial* trial = nearest_trial(p, &plan);
  const double predicted = tp_estimate(&p->job, &trial->plan, p->weights == COLD);
  score->products++;
  score->untimed += distance(&trial->plan, &plan) != 0;
  score->regret += regret_of(p, trial);
  score->error += fabs(log(predicted / fmin(trial->times[0], trial->times[1])));
}

static double mean_percent(double logarithms, double count) {
  return count != 0 ? 100 * expm1(logarithms / count) : 0;
}

static void print_score(const char* name, const struct score* score) {
  printf("%-14s %8.0f %8.0f %7.2f%% %7.1f%%\n", name, score->products, score->untimed,
         mean_percent(score->regret, score->products), mean_percent(score->error, score->products));
}

static void judge(void) {
  static struct problem p;
  struct score kinds[KINDS] = {{0}}, threaded = {0}, all = {0};
  while (read_problem(&p)) {
    add_score(p.threads > 1 ? &threaded : &kinds[p.weights], &p);
    add_score(&all, &p);
  }
  printf("weights        products  untimed   regret    error\n");
  for (size_t kind = 0; kind < KINDS; kind++) {
    print_score(kind_names[kind], &kinds[kind]);
  }
  print_score("two threads", &threaded);
  print_score("all", &all);
}

int main(int argc, char** argv) {
  require(!xnn_initialize(NULL), tp_last_error());
  if (argc == 4 && strcmp(argv[1], "measure") == 0) {
    measure(strtod(argv[2], NULL), strtol(argv[3], NULL, 10));
  } else if (argc == 2 && strcmp(argv[1], "judge") == 0) {
    judge();
  } else {
    (void)fprintf(stderr, "usage: regret measure SECONDS SEED > FILE, or regret judge < FILE\n");
    return 2;
  }
  return 0;
}
