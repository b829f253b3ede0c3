// Attention for few rows, where reading the keys and values takes most of the time.
//
// A *reader* is a batch of one group's rows, which read each key together. The keys are cut into
// *segments*, those into *blocks*, and those into *runs*. Each block gives each row a mixture.
// Blocks are merged into their segment in order, and segments into the total. With few readers,
// tasks share out the segments and a second round merges them. The cuts depend only on the
// sequence's length, so the results are the same either way.
//
// Where a cache holds the heads of each position side by side, a task takes a *bundle* of
// neighbouring heads, and goes across them run by run, so that it reads memory in order.
#include <float.h>
#include <math.h>
#include <string.h>

#include "src/attention/attention.h"
#include "src/base/error.h"
#include "src/base/parallel.h"
#include "src/scores/dots.h"

enum {
  // A bundle's run stays in the first-level cache while all rows go over it.
  RUN_BYTES = 32 << 10,
  SHORTEST_RUN = 8,
  LONGEST_RUN = 32,
  LEAD_KEYS = 16,  // Fetching is at least this far ahead.
  BLOCK_KEYS = 128,
  LEAST_SEGMENT_KEYS = 2 * BLOCK_KEYS,
  MAX_SEGMENTS = 64,
  // Between rows of scores. The padding keeps them out of each other's cache sets.
  SCORES_STRIDE = BLOCK_KEYS + TP_MAX_LANES,
  // From this many tasks for each thread, the work is shared evenly enough.
  TASKS_PER_THREAD = 4,
};

struct plan {
  const struct tp_attention_job* job;
  size_t reader_rows;
  size_t group_readers;
  size_t bundle_readers;
  size_t run_keys;
  size_t key_size;  // Padded to what the loops read.
  size_t value_size;
  size_t mixture_bytes;
  size_t most_segments;
  size_t bundle_tasks;  // How many share the segments of one bundle.
  char*
      segments;  // The mixtures of every segment of every reader, if there are several such tasks.
};

struct reader {
  size_t index;
  struct tp_group group;
  struct tp_row_batch rows;
  // What it sees of the current block.
  struct tp_sight sight;
  struct tp_rows keys;
  struct tp_rows values;
  float* queries;
  float* scores;
  // A mixture for each row.
  char* block;
  char* segment;
  char* total;
};

// Its readers belong to one sequence, and so have the same keys.
struct bundle {
  struct reader* readers;
  struct reader* end;
  struct tp_span keys;
  size_t segment_keys;
  size_t segment_count;
  size_t fetched_block;  // The first key of the block whose first half is on its way.
  float* padded;         // A run of keys or values, if their size does not suit the loops.
};

static struct bundle carve_bundle(uintptr_t* next, const struct plan* plan) {
  struct bundle bundle = {.readers = tp_carve(next, plan->bundle_readers, sizeof(struct reader))};
  bundle.padded =
      tp_carve(next, plan->run_keys * tp_max(plan->key_size, plan->value_size), sizeof(float));
  for (size_t i = 0; i < plan->bundle_readers; i++) {
    struct reader unused;
    struct reader* reader = bundle.readers != NULL ? &bundle.readers[i] : &unused;
    reader->queries = tp_carve(next, plan->reader_rows * plan->key_size, sizeof(float));
    reader->scores = tp_carve(next, plan->reader_rows * SCORES_STRIDE, sizeof(float));
    reader->block = tp_carve(next, plan->reader_rows, plan->mixture_bytes);
    reader->segment = tp_carve(next, plan->reader_rows, plan->mixture_bytes);
    reader->total = tp_carve(next, plan->reader_rows, plan->mixture_bytes);
  }
  return bundle;
}

static struct bundle open_bundle(const struct plan* plan, size_t index, void* scratch) {
  const struct tp_attention_job* job = plan->job;
  struct bundle bundle = carve_bundle(&(uintptr_t){(uintptr_t)scratch}, plan);
  bundle.fetched_block = SIZE_MAX;
  bundle.end = bundle.readers + plan->bundle_readers;
  index *= plan->bundle_readers;
  for (struct reader* reader = bundle.readers; reader < bundle.end; reader++, index++) {
    reader->index = index;
    reader->group = tp_find_group(job, index / plan->group_readers);
    const struct tp_span rows =
        tp_span_from((struct tp_span){0, job->group_rows},
                     index % plan->group_readers * plan->reader_rows, plan->reader_rows);
    tp_find_rows(&reader->rows, job, &reader->group, rows, tp_span_size(rows));
    bundle.keys = reader->group.keys;
  }
  const size_t keys = tp_span_size(bundle.keys);
  bundle.segment_keys =
      tp_max(tp_align(tp_divide_up(keys, MAX_SEGMENTS), BLOCK_KEYS), LEAST_SEGMENT_KEYS);
  bundle.segment_count = tp_divide_up(keys, bundle.segment_keys);
  return bundle;
}

// ---- Mixtures ----

static struct tp_mixture* mixture_at(const struct plan* plan, char* mixtures, size_t row) {
  return (struct tp_mixture*)(void*)(mixtures + row * plan->mixture_bytes);
}

static void clear_mixtures(const struct plan* plan, char* mixtures, size_t rows) {
  memset(mixtures, 0, rows * plan->mixture_bytes);
  for (size_t row = 0; row < rows; row++) {
    mixture_at(plan, mixtures, row)->maximum = -FLT_MAX;
  }
}

static void merge_mixtures(const struct plan* plan, char* totals, char* segments, size_t rows) {
  for (size_t row = 0; row < rows; row++) {
    plan->job->kernels->dots->merge(mixture_at(plan, totals, row), mixture_at(plan, segments, row),
                                    plan->value_size);
  }
}

static void start_totals(const struct plan* plan, char* totals, const struct tp_row_batch* rows) {
  clear_mixtures(plan, totals, rows->count);
  for (size_t row = 0; row < rows->count; row++) {
    mixture_at(plan, totals, row)->maximum = rows->first_maxima[row];
    mixture_at(plan, totals, row)->sum = rows->first_sums[row];
  }
}

static void store_totals(const struct plan* plan, char* totals, const struct tp_row_batch* rows) {
  const struct tp_attention_job* job = plan->job;
  for (size_t row = 0; row < rows->count; row++) {
    struct tp_mixture* total = mixture_at(plan, totals, row);
    const struct tp_rows values = {(const char*)total->values, 0, 1, job->problem.value_size,
                                   TP_F32};
    job->kernels->logits->widen(total->values, 0, &values, total->sum != 0 ? 1 / total->sum : 0);
    job->kernels->converter->convert((char*)rows->outputs[row], 0, job->problem.output.type,
                                     &values);
  }
}

// ---- One block ----

// Some of `rows` from `first` on, with `size` channels.
TP_INLINE struct tp_rows run_of(const struct plan* plan, struct tp_rows rows, size_t first,
                                size_t count, size_t size, float* room) {
  rows.data += first * rows.stride;
  rows.rows = tp_min(rows.rows - first, count);
  if (rows.columns == size) {
    return rows;
  }
  memset(room, 0, rows.rows * size * sizeof(float));
  plan->job->kernels->logits->widen(room, size, &rows, 1);
  return (struct tp_rows){(const char*)room, size * sizeof(float), rows.rows, size, TP_F32};
}

static void hide_keys(const struct tp_attention_job* job, const struct tp_row_batch* rows,
                      size_t row, const struct tp_sight* sight, float* scores) {
  const size_t count = tp_span_size(sight->keys);
  const tp_element type = job->problem.mask.type;
  for (uint32_t left = sight->masked_chunks; left != 0; left &= left - 1) {
    const size_t first = (size_t)__builtin_ctz(left) * TP_MASK_CHUNK;
    const struct tp_rows chunk = {
        rows->masks[row] + (sight->keys.first + first) * tp_type_bytes(type), 0, 1,
        tp_min(count - first, TP_MASK_CHUNK), type};
    float mask[TP_MASK_CHUNK];
    job->kernels->logits->widen(mask, 0, &chunk, 1);
    job->kernels->logits->add_mask(scores + first, mask, chunk.columns);
  }
  const struct tp_span reach = tp_span_within(rows->keys[row], sight->keys);
  for (size_t key = 0; key < reach.first; key++) {
    scores[key] = -INFINITY;
  }
  for (size_t key = reach.end; key < count; key++) {
    scores[key] = -INFINITY;
  }
}

static void weigh_keys(const struct plan* plan, const struct reader* reader) {
  const struct tp_attention_job* job = plan->job;
  const size_t count = tp_span_size(reader->sight.keys);
  for (size_t row = 0; row < reader->rows.count; row++) {
    float* scores = reader->scores + row * SCORES_STRIDE;
    if (job->problem.softcap != 0) {
      job->kernels->logits->cap(scores, count, job->problem.softcap);
    }
    if (reader->sight.may_hide) {
      hide_keys(job, &reader->rows, row, &reader->sight, scores);
    }
    job->kernels->dots->weigh(mixture_at(plan, reader->block, row), plan->value_size, scores,
                              count);
  }
}

// A hidden value that is not finite spoils a row, as 0 * NaN. Such a row is mixed again without the
// values that have no weight.
static void repair_rows(const struct plan* plan, const struct reader* reader, float* room) {
  const struct tp_kernel_set* kernels = plan->job->kernels;
  for (size_t row = 0; row < reader->rows.count; row++) {
    float* totals = mixture_at(plan, reader->block, row)->values;
    if (kernels->logits->are_finite(totals, plan->value_size)) {
      continue;
    }
    memset(totals, 0, plan->value_size * sizeof(float));
    const float* weights = reader->scores + row * SCORES_STRIDE;
    for (size_t key = 0; key < reader->values.rows; key++) {
      if (weights[key] != 0) {
        const struct tp_rows value = run_of(plan, reader->values, key, 1, plan->value_size, room);
        kernels->dots->mix(totals, 0, weights + key, 0, 1, &value, &(struct tp_lookahead){0});
      }
    }
  }
}

// A bundle's keys or values, with all its heads in each row.
static struct tp_rows across_bundle(const struct plan* plan, struct tp_rows rows) {
  rows.columns *= plan->bundle_readers;
  return rows;
}

// Memory delivers two streams faster than one. So scoring fetches the second half of its keys and
// the first half of the values, and mixing the rest of the values and half of the next keys.
static struct tp_lookahead look_ahead(const struct plan* plan, const struct bundle* bundle,
                                      size_t keys_done, size_t values_done) {
  const struct tp_attention_problem* problem = &plan->job->problem;
  const struct reader* reader = bundle->readers;
  const struct tp_rows keys = across_bundle(plan, reader->keys);
  const struct tp_rows values = across_bundle(plan, reader->values);
  return (struct tp_lookahead){{tp_open_stream(&keys, keys_done + LEAD_KEYS),
                                tp_open_stream(&values, values_done + LEAD_KEYS)},
                               {tp_operand_bytes(keys.type, problem->head_size) / 2,
                                tp_operand_bytes(values.type, problem->value_size) / 2}};
}

// Adds a block to each reader's segment.
static void mix_block(const struct plan* plan, struct bundle* bundle, struct tp_span block) {
  const struct tp_attention_job* job = plan->job;
  const struct tp_dot_loops* loops = job->kernels->dots;
  size_t most = 0;
  for (struct reader* reader = bundle->readers; reader < bundle->end; reader++) {
    reader->sight = tp_look_at(job, &reader->rows, block, TP_MASK_CHUNK);
    reader->keys = tp_keys_of(job, &reader->group, reader->sight.keys);
    reader->values = tp_values_for(job, &reader->group, reader->sight.keys);
    most = tp_max(most, reader->keys.rows);
  }
  const bool has_head_start = block.first == bundle->fetched_block;
  struct tp_lookahead ahead = look_ahead(plan, bundle, has_head_start ? most / 2 : 0, 0);
  ahead.bytes_per_key[0] *= has_head_start ? 1 : 2;
  for (size_t key = 0; key < most; key += plan->run_keys) {
    for (const struct reader* reader = bundle->readers; reader < bundle->end; reader++) {
      if (key < reader->keys.rows) {
        const struct tp_rows run =
            run_of(plan, reader->keys, key, plan->run_keys, plan->key_size, bundle->padded);
        loops->score(reader->scores + key, SCORES_STRIDE, reader->queries, plan->key_size,
                     reader->rows.count, &run, &ahead);
      }
    }
  }
  for (const struct reader* reader = bundle->readers; reader < bundle->end; reader++) {
    if (reader->keys.rows != 0) {
      weigh_keys(plan, reader);
    }
  }
  ahead = look_ahead(plan, bundle, most, most / 2);
  bundle->fetched_block = block.first + most;
  for (size_t key = 0; key < most; key += plan->run_keys) {
    for (const struct reader* reader = bundle->readers; reader < bundle->end; reader++) {
      if (key < reader->values.rows) {
        const struct tp_rows run =
            run_of(plan, reader->values, key, plan->run_keys, plan->value_size, bundle->padded);
        loops->mix(mixture_at(plan, reader->block, 0)->values, plan->mixture_bytes / sizeof(float),
                   reader->scores + key, SCORES_STRIDE, reader->rows.count, &run, &ahead);
      }
    }
  }
  for (const struct reader* reader = bundle->readers; reader < bundle->end; reader++) {
    if (reader->sight.may_hide) {
      repair_rows(plan, reader, bundle->padded);
    }
    if (reader->keys.rows != 0) {
      merge_mixtures(plan, reader->segment, reader->block, reader->rows.count);
    }
  }
}

// ---- Tasks ----

static void load_queries(const struct plan* plan, const struct bundle* bundle) {
  const struct tp_attention_job* job = plan->job;
  for (const struct reader* reader = bundle->readers; reader < bundle->end; reader++) {
    memset(reader->queries, 0, reader->rows.count * plan->key_size * sizeof(float));
    for (size_t row = 0; row < reader->rows.count; row++) {
      const struct tp_rows query = {reader->rows.queries[row], 0, 1, job->problem.head_size,
                                    job->problem.q.type};
      job->kernels->logits->widen(reader->queries + row * plan->key_size, 0, &query,
                                  job->query_factor);
    }
  }
}

static void mix_segment(const struct plan* plan, struct bundle* bundle, size_t segment) {
  for (const struct reader* reader = bundle->readers; reader < bundle->end; reader++) {
    clear_mixtures(plan, reader->segment, reader->rows.count);
  }
  const struct tp_span keys = tp_span_from(
      bundle->keys, bundle->keys.first + segment * bundle->segment_keys, bundle->segment_keys);
  for (size_t key = keys.first; key < keys.end; key += BLOCK_KEYS) {
    mix_block(plan, bundle, tp_span_from(keys, key, BLOCK_KEYS));
  }
}

static void use_shared_segment(const struct plan* plan, const struct bundle* bundle,
                               size_t segment) {
  for (struct reader* reader = bundle->readers; reader < bundle->end; reader++) {
    reader->segment = plan->segments + (reader->index * plan->most_segments + segment) *
                                           plan->reader_rows * plan->mixture_bytes;
  }
}

static void run_segments(const void* context, size_t task, void* scratch) {
  const struct plan* plan = context;
  struct bundle bundle = open_bundle(plan, task / plan->bundle_tasks, scratch);
  const size_t share = task % plan->bundle_tasks;
  load_queries(plan, &bundle);
  for (size_t segment = bundle.segment_count * share / plan->bundle_tasks;
       segment < bundle.segment_count * (share + 1) / plan->bundle_tasks; segment++) {
    use_shared_segment(plan, &bundle, segment);
    mix_segment(plan, &bundle, segment);
  }
}

// Merges the segments, and mixes them first unless an earlier round has.
static void run_bundle(const void* context, size_t task, void* scratch) {
  const struct plan* plan = context;
  struct bundle bundle = open_bundle(plan, task, scratch);
  if (plan->segments == NULL) {
    load_queries(plan, &bundle);
  }
  for (const struct reader* reader = bundle.readers; reader < bundle.end; reader++) {
    start_totals(plan, reader->total, &reader->rows);
  }
  for (size_t segment = 0; segment < bundle.segment_count; segment++) {
    if (plan->segments != NULL) {
      use_shared_segment(plan, &bundle, segment);
    } else {
      mix_segment(plan, &bundle, segment);
    }
    for (const struct reader* reader = bundle.readers; reader < bundle.end; reader++) {
      merge_mixtures(plan, reader->total, reader->segment, reader->rows.count);
    }
  }
  for (const struct reader* reader = bundle.readers; reader < bundle.end; reader++) {
    store_totals(plan, reader->total, &reader->rows);
  }
}

// The most heads that divide those of a sequence, and still leave two tasks for each thread.
static size_t choose_bundle(const struct plan* plan, size_t threads) {
  const struct tp_attention_job* job = plan->job;
  const struct tp_tensor* k = &job->problem.k;
  const struct tp_tensor* v = &job->problem.v;
  if (k->head_stride != job->problem.head_size || v->head_stride != job->problem.value_size ||
      plan->group_readers != 1) {
    return 1;
  }
  size_t heads = tp_min(job->problem.kv_heads, TP_BATCHED_ROWS / plan->reader_rows);
  if (threads > 1) {
    heads = tp_min(heads, job->groups * plan->most_segments / (2 * threads));
  }
  while (heads > 1 && job->problem.kv_heads % heads != 0) {
    heads--;
  }
  return tp_max(heads, 1);
}

enum xnn_status tp_attend_by_dots(const struct tp_attention_job* job, size_t threads,
                                  pthreadpool_t pool) {
  const struct tp_attention_problem* problem = &job->problem;
  struct plan plan = {.job = job, .group_readers = tp_divide_up(job->group_rows, TP_BATCHED_ROWS)};
  plan.reader_rows = tp_divide_up(job->group_rows, plan.group_readers);
  plan.key_size = tp_align(problem->head_size, job->kernels->dots->channel_step);
  plan.value_size = tp_align(problem->value_size, job->kernels->dots->channel_step);
  plan.mixture_bytes =
      sizeof(struct tp_mixture) + tp_align(plan.value_size * sizeof(float), TP_CACHE_LINE);
  plan.most_segments = tp_min(tp_divide_up(problem->keys, LEAST_SEGMENT_KEYS), MAX_SEGMENTS);
  plan.bundle_readers = choose_bundle(&plan, threads);
  const size_t key_bytes =
      plan.bundle_readers * tp_operand_bytes(problem->k.type, problem->head_size);
  plan.run_keys = LONGEST_RUN;
  while (plan.run_keys > SHORTEST_RUN && plan.run_keys * key_bytes > RUN_BYTES) {
    plan.run_keys /= 2;
  }

  const size_t readers = job->groups * plan.group_readers, bundles = readers / plan.bundle_readers;
  plan.bundle_tasks =
      threads > 1 ? tp_min(tp_divide_up(TASKS_PER_THREAD * threads, bundles), plan.most_segments)
                  : 1;
  const bool splits = plan.bundle_tasks > 1;
  const size_t tasks = splits ? bundles * plan.bundle_tasks : bundles;
  uintptr_t task_bytes = 0;
  carve_bundle(&task_bytes, &plan);
  struct tp_team team;
  TP_TRY(tp_form_team(
      &team, pool, tp_min(threads, tasks), task_bytes,
      splits ? readers * plan.most_segments * plan.reader_rows * plan.mixture_bytes : 0));
  if (splits) {
    plan.segments = team.shared;
    tp_run_round(&team, run_segments, &plan, tasks, 0);
  }
  tp_run_round(&team, run_bundle, &plan, bundles, problem->flags);
  tp_release_team(&team);
  return xnn_status_success;
}
