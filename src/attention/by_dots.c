// Attention for few rows, where reading the keys and values takes most of the time.
//
// A *bundle* is a batch of rows: those of a few neighbouring groups, or some of one large group.
// The keys are cut into *segments*, and those into *blocks*. Each block gives a mixture. Blocks are
// merged into their segment in order, and segments into the total. With few bundles, tasks share
// out the segments and a second round merges them. The cuts depend only on the sequence's length,
// so the results are the same either way.
//
// A block is read in *runs*, whose few keys are spread evenly over it. The next run takes the next
// head if the heads lie side by side, and otherwise the keys that follow. Memory is then read as a
// few long streams, which it delivers much faster than it does neighbouring rows in turns.
#include <float.h>
#include <string.h>

#include "src/attention/attention.h"
#include "src/base/error.h"
#include "src/base/parallel.h"
#include "src/scores/dots.h"

enum {
  // How far ahead each stream is fetched, for each row that a loop takes. With one row the loops
  // wait for memory anyway, and on a Zen 3 a long lead gets in the way of its own prefetcher.
  ROW_LEAD_BYTES = 384,
  WIDE_LEAD_BYTES = 2048,  // With 512 bits, for any number of rows.
  BLOCK_KEYS = 256,
  MAX_SEGMENTS = 64,
  // From this many tasks for each thread, the work is shared evenly enough.
  TASKS_PER_THREAD = 4,
};

struct plan {
  const struct tp_attention_job* job;
  size_t bundle_groups;
  size_t group_bundles;  // One of these two is 1.
  size_t bundle_rows;
  size_t lead_bytes;
  size_t key_size;  // Padded to what the loops read.
  size_t value_size;
  size_t mixture_bytes;
  size_t most_segments;
  size_t bundle_tasks;  // How many share the segments of one bundle.
  char* segments;  // A mixture for each segment of each bundle, if there are several such tasks.
};

struct bundle {
  struct tp_group group;  // The first. They all have the same keys.
  struct tp_row_batch rows;
  size_t segment_keys;
  size_t segment_count;
  float* queries;
  struct tp_columns scores;
  float* mask;
  float* widened;  // A run of each head's keys or values, if they are not read where they lie.
  struct tp_mixture *block, *segment, *total;
};

static void carve_bundle(struct bundle* bundle, uintptr_t* next, const struct plan* plan) {
  const size_t width = tp_align(plan->bundle_rows, TP_MAX_LANES);
  bundle->queries = tp_carve(next, plan->bundle_rows * plan->key_size, sizeof(float));
  bundle->scores.data = tp_carve(next, BLOCK_KEYS * width, sizeof(float));
  bundle->mask = tp_carve(next, TP_MASK_CHUNK * width, sizeof(float));
  bundle->block = tp_carve(next, 1, plan->mixture_bytes);
  bundle->segment = tp_carve(next, 1, plan->mixture_bytes);
  bundle->total = tp_carve(next, 1, plan->mixture_bytes);
  bundle->widened = tp_carve(next, plan->bundle_groups * plan->job->kernels->dots->run_keys,
                             tp_max(plan->key_size, plan->value_size) * sizeof(float));
}

static void open_bundle(struct bundle* bundle, const struct plan* plan, size_t index,
                        void* scratch) {
  const struct tp_attention_job* job = plan->job;
  carve_bundle(bundle, &(uintptr_t){(uintptr_t)scratch}, plan);
  bundle->group = tp_find_group(job, index / plan->group_bundles * plan->bundle_groups);
  const struct tp_span rows =
      tp_span_from((struct tp_span){0, plan->bundle_groups * job->group_rows},
                   index % plan->group_bundles * plan->bundle_rows, plan->bundle_rows);
  bundle->scores.width = tp_align(tp_span_size(rows), job->kernels->columns->lanes);
  tp_find_rows(&bundle->rows, job, &bundle->group, rows, bundle->scores.width);
  const size_t keys = tp_span_size(bundle->group.keys);
  bundle->segment_keys = tp_align(tp_divide_up(tp_max(keys, 1), MAX_SEGMENTS), BLOCK_KEYS);
  bundle->segment_count = tp_divide_up(keys, bundle->segment_keys);
}

// ---- Mixtures ----

// Merging leaves a mixture like this again.
static struct tp_mixture* empty(const struct plan* plan, struct tp_mixture* mixture) {
  memset(mixture, 0, plan->mixture_bytes);
  for (size_t row = 0; row < TP_BATCHED_ROWS; row++) {
    mixture->maxima[row] = -FLT_MAX;
  }
  return mixture;
}

static struct tp_mixture* shared_segment(const struct plan* plan, size_t bundle, size_t segment) {
  return (void*)(plan->segments + (bundle * plan->most_segments + segment) * plan->mixture_bytes);
}

static void store_total(const struct plan* plan, const struct bundle* bundle) {
  const struct tp_attention_job* job = plan->job;
  for (size_t row = 0; row < bundle->rows.count; row++) {
    float* totals = bundle->total->values + row * plan->value_size;
    const float sum = bundle->total->sums[row];
    const struct tp_rows values = {(const char*)totals, 0, 1, job->problem.value_size, TP_F32};
    job->kernels->logits->widen(totals, 0, &values, sum != 0 ? 1 / sum : 0);
    job->kernels->converter->convert((char*)bundle->rows.outputs[row], 0, job->problem.output.type,
                                     &values);
  }
}

// ---- One block ----

// What a loop is to do with the keys or the values that are in sight.
struct reading {
  tp_dot_loop loop;
  float* by_row;
  size_t size;  // Of each of those rows, and of the padded keys or values.
  const struct tp_tensor* cache;
  struct tp_rows rows;  // Of the first head.
  size_t spacing;       // Between a run's keys.
  size_t skipped;       // The block's keys before those in sight.
};

// It is odd, so that the streams use different cache sets.
static size_t spacing_for(const struct plan* plan, struct tp_span keys) {
  return tp_divide_up(tp_span_size(keys), plan->job->kernels->dots->run_keys) | 1;
}

// The loops take only whole vectors, and convert a key again for every few rows.
static bool needs_widening(const struct plan* plan, const struct reading* reading) {
  const struct tp_attention_job* job = plan->job;
  const bool converts_slowly = !job->kernels->converter->has_f16_instructions &&
                               (reading->rows.type == TP_F16 || reading->rows.type == TP_I8_BLOCKS);
  return reading->rows.columns != reading->size ||
         (converts_slowly && job->group_rows > TP_DOT_ROWS);
}

static void widen_runs(const struct plan* plan, struct tp_runs* runs, size_t size, float* room) {
  const size_t floats = runs->rows.rows * size;
  for (size_t i = 0; i < runs->heads; i++, runs->rows.data += runs->head_step) {
    plan->job->kernels->logits->widen(room + i * floats, size, &runs->rows, 1);
  }
  runs->rows =
      (struct tp_rows){(const char*)room, size * sizeof(float), runs->rows.rows, size, TP_F32};
  runs->head_step = floats * sizeof(float);
}

// Reads `heads` from `head` on. A call of the loop takes runs that are alike in their size and in
// what they fetch. The runs are those of the whole block, so that hidden keys do not change the
// order of the others.
static void read_heads(const struct plan* plan, const struct bundle* bundle,
                       const struct reading* reading, size_t head, size_t heads) {
  const struct tp_rows* all = &reading->rows;
  const size_t spacing = reading->spacing, width = bundle->scores.width;
  const size_t queries = bundle->rows.count / plan->bundle_groups;
  const size_t head_stride = tp_operand_bytes(all->type, reading->cache->head_stride);
  const size_t shortest = all->rows / spacing, longer_runs = all->rows % spacing;
  const bool widens = needs_widening(plan, reading);
  // Enough runs of heads side by side to repay a call, and few enough to stay in cache meanwhile.
  const size_t most_runs = widens ? 1 : heads == 1 ? spacing : TP_BATCHED_ROWS / bundle->rows.count;

  // In its last few runs, a stream jumps to fetching its start in the next heads or the next block.
  const size_t bytes = heads * tp_operand_bytes(all->type, all->columns);
  const size_t last_runs = tp_divide_up(plan->lead_bytes, bytes);
  const size_t ahead = bytes == all->stride ? plan->lead_bytes : last_runs * all->stride;
  const size_t next = head + heads < plan->bundle_groups
                          ? heads * head_stride
                          : BLOCK_KEYS * all->stride - head * head_stride;

  size_t first = (spacing - reading->skipped % spacing) % spacing;  // The run's first key.
  for (size_t left = spacing; left != 0;) {
    const size_t alike = tp_min(left > last_runs ? left - last_runs : left,
                                (first < longer_runs ? longer_runs : spacing) - first);
    struct tp_runs runs = {
        .rows = {all->data + head * head_stride + first * all->stride, spacing * all->stride,
                 shortest + (first < longer_runs), all->columns, all->type},
        .queries = queries,
        .heads = heads,
        .head_step = head_stride,
        .count = tp_min(alike, most_runs),
        .data_step = all->stride,
        .score_step = width,
        .ahead = left > last_runs ? ahead : ahead + next - spacing * all->stride};
    if (widens) {
      widen_runs(plan, &runs, reading->size, bundle->widened);
    }
    if (runs.rows.rows != 0) {
      reading->loop(bundle->scores.data + first * width + head * queries, spacing * width,
                    reading->by_row + head * queries * reading->size, &runs);
    }
    first = first + runs.count < spacing ? first + runs.count : 0;
    left -= runs.count;
  }
}

static void read_block(const struct plan* plan, const struct bundle* bundle,
                       const struct reading* reading) {
  const bool is_by_position = reading->cache->head_stride < reading->cache->position_stride;
  const size_t together = is_by_position ? plan->bundle_groups : 1;
  for (size_t head = 0; head < plan->bundle_groups; head += together) {
    read_heads(plan, bundle, reading, head, together);
  }
}

static void mix_block(const struct plan* plan, struct bundle* bundle, struct tp_span block,
                      const struct tp_sight* sight) {
  const struct tp_attention_job* job = plan->job;
  const struct tp_kernel_set* kernels = job->kernels;
  struct tp_mixture* mixture = bundle->block;
  bundle->scores.rows = tp_span_size(sight->keys);
  read_block(plan, bundle,
             &(struct reading){kernels->dots->score, bundle->queries, plan->key_size,
                               &job->problem.k, tp_keys_of(job, &bundle->group, sight->keys),
                               spacing_for(plan, sight->keys), 0});
  tp_finish_scores(job, &bundle->rows, sight, &bundle->scores, bundle->mask);
  float unused[TP_BATCHED_ROWS];
  kernels->columns->weigh(&bundle->scores, mixture->maxima, mixture->sums, unused, NULL);

  struct reading values = {kernels->dots->mix,
                           mixture->values,
                           plan->value_size,
                           &job->problem.v,
                           tp_values_for(job, &bundle->group, sight->keys),
                           spacing_for(plan, block),
                           sight->keys.first - block.first};
  read_block(plan, bundle, &values);
  // A hidden value that is not finite spoils the mixture, as 0 * NaN.
  const size_t floats = bundle->rows.count * plan->value_size;
  if (!kernels->logits->are_finite(mixture->values, floats)) {
    memset(mixture->values, 0, floats * sizeof(float));
    values.loop = kernels->dots->mix_visible;
    read_block(plan, bundle, &values);
  }
}

// ---- Tasks ----

static void prepare_mixing(const struct plan* plan, const struct bundle* bundle) {
  const struct tp_attention_job* job = plan->job;
  empty(plan, bundle->block);
  memset(bundle->queries, 0, bundle->rows.count * plan->key_size * sizeof(float));
  for (size_t row = 0; row < bundle->rows.count; row++) {
    const struct tp_rows query = {bundle->rows.queries[row], 0, 1, job->problem.head_size,
                                  job->problem.q.type};
    job->kernels->logits->widen(bundle->queries + row * plan->key_size, 0, &query,
                                job->query_factor);
  }
}

// Fills an empty mixture.
static struct tp_mixture* mix_segment(const struct plan* plan, struct bundle* bundle,
                                      size_t segment, struct tp_mixture* mixture) {
  const struct tp_span all = bundle->group.keys;
  const struct tp_span keys =
      tp_span_from(all, all.first + segment * bundle->segment_keys, bundle->segment_keys);
  for (size_t key = keys.first; key < keys.end; key += BLOCK_KEYS) {
    const struct tp_span block = tp_span_from(keys, key, BLOCK_KEYS);
    const struct tp_sight sight = tp_look_at(plan->job, &bundle->rows, block, TP_MASK_CHUNK);
    if (tp_span_size(sight.keys) != 0) {
      mix_block(plan, bundle, block, &sight);
      plan->job->kernels->dots->merge(mixture, bundle->block, bundle->rows.count, plan->value_size);
    }
  }
  return mixture;
}

static void run_segments(const void* context, size_t task, void* scratch) {
  const struct plan* plan = context;
  const size_t index = task / plan->bundle_tasks, share = task % plan->bundle_tasks;
  struct bundle bundle;
  open_bundle(&bundle, plan, index, scratch);
  prepare_mixing(plan, &bundle);
  for (size_t segment = bundle.segment_count * share / plan->bundle_tasks;
       segment < bundle.segment_count * (share + 1) / plan->bundle_tasks; segment++) {
    mix_segment(plan, &bundle, segment, empty(plan, shared_segment(plan, index, segment)));
  }
}

// Merges the segments, and mixes them first unless an earlier round has.
static void run_bundle(const void* context, size_t index, void* scratch) {
  const struct plan* plan = context;
  struct bundle bundle;
  open_bundle(&bundle, plan, index, scratch);
  if (plan->segments == NULL) {
    prepare_mixing(plan, &bundle);
    empty(plan, bundle.segment);
  }
  empty(plan, bundle.total);
  memcpy(bundle.total->maxima, bundle.rows.first_maxima, bundle.rows.count * sizeof(float));
  memcpy(bundle.total->sums, bundle.rows.first_sums, bundle.rows.count * sizeof(float));
  for (size_t segment = 0; segment < bundle.segment_count; segment++) {
    struct tp_mixture* part = plan->segments != NULL
                                  ? shared_segment(plan, index, segment)
                                  : mix_segment(plan, &bundle, segment, bundle.segment);
    plan->job->kernels->dots->merge(bundle.total, part, bundle.rows.count, plan->value_size);
  }
  store_total(plan, &bundle);
}

// The most groups that divide those of a sequence, and still leave two tasks for each thread.
static size_t choose_bundle(const struct plan* plan, size_t threads) {
  const struct tp_attention_job* job = plan->job;
  size_t groups = tp_min(job->problem.kv_heads, TP_BATCHED_ROWS / job->group_rows);
  if (threads > 1) {
    groups = tp_min(groups, job->groups * plan->most_segments / (2 * threads));
  }
  while (groups > 1 && job->problem.kv_heads % groups != 0) {
    groups--;
  }
  return tp_max(groups, 1);
}

enum xnn_status tp_attend_by_dots(const struct tp_attention_job* job, size_t threads,
                                  pthreadpool_t pool) {
  const struct tp_attention_problem* problem = &job->problem;
  struct plan plan = {.job = job, .group_bundles = tp_divide_up(job->group_rows, TP_BATCHED_ROWS)};
  plan.most_segments = tp_min(tp_divide_up(problem->keys, BLOCK_KEYS), MAX_SEGMENTS);
  plan.bundle_groups = choose_bundle(&plan, threads);
  plan.bundle_rows = plan.bundle_groups * tp_divide_up(job->group_rows, plan.group_bundles);
  plan.lead_bytes = job->kernels->columns->lanes == 16
                        ? WIDE_LEAD_BYTES
                        : tp_min(job->group_rows, TP_DOT_ROWS) * ROW_LEAD_BYTES;
  plan.key_size = tp_align(problem->head_size, job->kernels->columns->lanes);
  plan.value_size = tp_align(problem->value_size, job->kernels->columns->lanes);
  plan.mixture_bytes = sizeof(struct tp_mixture) +
                       tp_align(plan.bundle_rows * plan.value_size * sizeof(float), TP_CACHE_LINE);

  const size_t bundles = job->groups / plan.bundle_groups * plan.group_bundles;
  plan.bundle_tasks =
      threads > 1 ? tp_min(tp_divide_up(TASKS_PER_THREAD * threads, bundles), plan.most_segments)
                  : 1;
  const bool splits = plan.bundle_tasks > 1;
  const size_t tasks = splits ? bundles * plan.bundle_tasks : bundles;
  uintptr_t task_bytes = 0;
  carve_bundle(&(struct bundle){0}, &task_bytes, &plan);
  struct tp_team team;
  TP_TRY(tp_form_team(&team, pool, tp_min(threads, tasks), task_bytes,
                      splits ? bundles * plan.most_segments * plan.mixture_bytes : 0));
  if (splits) {
    plan.segments = team.shared;
    tp_run_round(&team, run_segments, &plan, tasks, 0);
  }
  tp_run_round(&team, run_bundle, &plan, bundles, problem->flags);
  tp_release_team(&team);
  return xnn_status_success;
}
