// Attention for many rows. Everything is transposed, so that each row is a column of both products:
//
//   scores[key][row]      = keys[key][channel]   * queries[channel][row]
//   outputs[channel][row] = values[channel][key] * weights[key][row]
//
// The right-hand sides are then one panel wide, a *strip* of rows, and the softmax between the two
// runs down the lanes. A task takes some strips of one group through its keys, a *block* at a time.
// It stages each block once for all its strips. Strips and blocks are cut alike on any number of
// threads, so the results are the same.
#include <string.h>

#include "src/attention/attention.h"
#include "src/base/parallel.h"
#include "src/gemm/multiply.h"
#include "src/kernel/views.h"
#include "src/packing/input.h"
#include "src/scores/columns.h"

enum {
  // A strip's scores for one block stay in the first-level cache, so wide strips take half a block.
  BLOCK_KEYS = 256,
  WIDE_STRIP = 64,
  // The queries and outputs of one task. More would share the staging better, but leave the cache.
  TASK_FLOATS = 1 << 17,
  // Causal tasks differ in length, so each thread gets several, but none so small that staging
  // takes much of its time.
  TASKS_PER_THREAD = 4,
  SMALL_TASK_ROWS = 128,
  // Quantized values share scales with their neighbours, so a hidden one that is much larger would
  // drown the visible ones. Past this ratio, a block with hidden keys is mixed in f32.
  MOST_UNEVENNESS = 16,
};

struct plan {
  const struct tp_attention_job* job;
  const struct tp_family* family;
  bool quantizes;  // The family takes int16.
  size_t round;    // Of that family's kernel for Winograd's identity, or 0 if it has none.
  size_t lanes;    // A strip's width is a multiple of this.
  size_t strip_rows;
  size_t block_keys;
  size_t key_stride;  // In floats, between staged keys; also the padded rows of a strip's queries.
  size_t value_stride;  // In floats, between the channels of staged values.
  size_t output_rows;   // The value size, padded.
  size_t task_strips;
  size_t group_tasks;
  size_t task_bytes;
};

// Each sequence takes the form that suits its own length.
struct plans {
  struct plan exact;
  struct plan fast;    // All zeros unless it is asked for, and built.
  size_t group_tasks;  // The larger count of the two.
  size_t threads;
};

struct strip {
  struct tp_row_batch rows;
  struct tp_weights_view queries;
  struct tp_columns outputs;  // Not yet divided by the sums.
  bool has_outputs;           // Until then its queries have not been read either.
  bool is_closed;
  float maxima[TP_BATCHED_ROWS];
  float sums[TP_BATCHED_ROWS];
};

// The memory that a right-hand side may need.
struct panel {
  float* floats;
  int16_t* pairs;
  uint16_t* scales;
};

struct workspace {
  struct strip* strips;
  struct panel queries;  // Of all strips, one after another.
  float* outputs;        // Likewise.
  struct panel scores;
  float* product;
  float* mask;
  float* keys;
  float* values;
  char* quantized_keys;
  char* quantized_values;
};

// A block's keys and values, as left-hand sides.
struct block {
  struct tp_span span;
  bool is_staged;
  struct tp_input_view keys;
  struct tp_input_view values;
  struct tp_input_view float_values;
  bool is_uneven;
};

// ---- Memory ----

static struct panel carve_panel(uintptr_t* next, const struct plan* plan, size_t floats) {
  struct panel panel;
  panel.floats = tp_carve(next, floats, sizeof(float));
  panel.pairs = tp_carve(next, plan->quantizes ? floats : 0, sizeof(int16_t));
  panel.scales =
      tp_carve(next, plan->quantizes ? TP_SCALE_ROWS * floats / TP_MAX_LANES : 0, sizeof(uint16_t));
  return panel;
}

// The part of `panel` from a multiple of TP_MAX_LANES floats on.
static struct panel panel_from(const struct plan* plan, struct panel panel, size_t floats) {
  const size_t pairs = plan->quantizes ? floats : 0;
  return (struct panel){panel.floats + floats, panel.pairs + pairs,
                        panel.scales + TP_SCALE_ROWS * pairs / TP_MAX_LANES};
}

static struct workspace carve_workspace(uintptr_t* next, const struct plan* plan) {
  const struct tp_attention_problem* problem = &plan->job->problem;
  const size_t task_rows = plan->task_strips * plan->strip_rows;
  struct workspace work;
  work.strips = tp_carve(next, plan->task_strips, sizeof(struct strip));
  work.queries = carve_panel(next, plan, plan->key_stride * task_rows);
  work.outputs = tp_carve(next, plan->output_rows * task_rows, sizeof(float));
  work.scores = carve_panel(next, plan, plan->block_keys * plan->strip_rows);
  work.product = tp_carve(next, plan->output_rows * plan->strip_rows, sizeof(float));
  work.mask = tp_carve(next, TP_MASK_CHUNK * plan->strip_rows, sizeof(float));
  work.keys = tp_carve(next, plan->block_keys * plan->key_stride, sizeof(float));
  work.values = tp_carve(next, plan->output_rows * plan->value_stride, sizeof(float));
  work.quantized_keys = tp_carve(next, plan->quantizes ? plan->block_keys : 0,
                                 tp_staged_stride(plan->family, problem->head_size));
  work.quantized_values = tp_carve(next, plan->quantizes ? problem->value_size : 0,
                                   tp_staged_stride(plan->family, plan->block_keys));
  return work;
}

// ---- The products ----

static struct tp_input_view as_left_side(const struct plan* plan, const struct tp_matrix* floats,
                                         size_t rows, size_t k, char* quantized) {
  struct tp_input_view view = {0};
  if (plan->quantizes) {
    tp_stage_input(&view, quantized, plan->family, &tp_i16_stager, floats, rows, k);
  } else {
    tp_view_in_place(&view, floats);
  }
  return view;
}

static struct tp_weights_view as_right_side(const struct plan* plan, const struct tp_family* family,
                                            const struct panel* panel, size_t k, size_t width) {
  if (family->weight_type == TP_F32) {
    return tp_view_rows(family, panel->floats, width * family->unit_bytes);
  }
  plan->job->kernels->columns->quantize(panel->pairs, panel->scales,
                                        &(struct tp_columns){panel->floats, k, width}, plan->round);
  struct tp_weights_view view = tp_view_rows(family, panel->pairs, width * family->unit_bytes);
  view.scales =
      (struct tp_panel_view){(const char*)panel->scales, TP_SCALE_ROWS * width * sizeof(uint16_t),
                             family->panel_columns * sizeof(uint16_t)};
  view.scales_type = TP_BF16;
  view.terms_offset = plan->round != 0 ? width * sizeof(uint16_t) : 0;
  return view;
}

// product = left * right, leaving out the first `skipped` of the left side's k.
TP_INLINE void multiply(const struct tp_family* family, const struct tp_columns* product,
                        struct tp_input_view left, size_t skipped, struct tp_weights_view right,
                        size_t k) {
  const size_t skipped_bytes = skipped * tp_type_bytes(family->input_type);
  left.data += skipped_bytes;
  left.scales_offset += skipped / TP_I16_BLOCK * sizeof(float) - skipped_bytes;
  const struct tp_strip strip = {
      .k = tp_align(k, family->k_step),
      .a = left,
      .b = right,
      .c = {(char*)product->data, product->width * sizeof(float), product->width, TP_F32, NULL, 0},
      .prefetch = {(uintptr_t)right.values.data, 0}};
  tp_multiply(family, strip, product->rows);
}

static void stage_block(const struct plan* plan, const struct workspace* work,
                        const struct tp_group* group, struct block* block) {
  const struct tp_attention_job* job = plan->job;
  const size_t count = tp_span_size(block->span);

  const struct tp_rows keys = tp_keys_of(job, group, block->span);
  struct tp_matrix floats = tp_row_major(TP_F32, keys.data, keys.columns);
  // Keys that lie far apart would compete for a few sets of the cache.
  if (keys.type != TP_F32 || keys.stride != keys.columns * sizeof(float)) {
    job->kernels->logits->widen(work->keys, plan->key_stride, &keys, 1);
    floats = tp_row_major(TP_F32, work->keys, plan->key_stride);
  }
  block->keys = as_left_side(plan, &floats, count, keys.columns, work->quantized_keys);

  const struct tp_rows values = tp_values_for(job, group, block->span);
  const size_t padded = tp_align(count, plan->lanes);
  const char* rows[BLOCK_KEYS];
  for (size_t key = 0; key < padded; key++) {
    rows[key] = values.data + tp_min(key, count - 1) * values.stride;
  }
  job->kernels->columns->rows_to_columns(
      work->values, plan->value_stride,
      &(struct tp_scattered_rows){rows, padded, values.type, 0, values.columns}, 1);
  floats = tp_row_major(TP_F32, work->values, plan->value_stride);
  block->values = as_left_side(plan, &floats, values.columns, count, work->quantized_values);
  tp_view_in_place(&block->float_values, &floats);
  const struct tp_columns by_key = {work->values, values.columns, padded};
  block->is_uneven = plan->quantizes && !(job->kernels->columns->unevenness(
                                              &by_key, plan->value_stride) <= MOST_UNEVENNESS);
  block->is_staged = true;
}

// ---- One strip ----

static void open_strip(const struct plan* plan, const struct workspace* work, size_t index,
                       const struct tp_group* group, struct tp_span rows) {
  const struct tp_attention_job* job = plan->job;
  const size_t width = tp_align(tp_span_size(rows), plan->lanes);
  struct strip* strip = &work->strips[index];
  tp_find_rows(&strip->rows, job, group, rows, width);
  strip->outputs = (struct tp_columns){work->outputs + index * plan->output_rows * plan->strip_rows,
                                       job->problem.value_size, width};
  strip->has_outputs = strip->is_closed = false;
  memcpy(strip->maxima, strip->rows.first_maxima, width * sizeof(float));
  memcpy(strip->sums, strip->rows.first_sums, width * sizeof(float));
}

static void load_queries(const struct plan* plan, const struct workspace* work,
                         struct strip* strip) {
  const struct tp_attention_job* job = plan->job;
  const struct tp_attention_problem* problem = &job->problem;
  const size_t index = (size_t)(strip - work->strips), width = strip->outputs.width;
  const struct panel queries =
      panel_from(plan, work->queries, index * plan->key_stride * plan->strip_rows);
  job->kernels->columns->rows_to_columns(
      queries.floats, width,
      &(struct tp_scattered_rows){strip->rows.queries, width, problem->q.type, 0,
                                  problem->head_size},
      job->query_factor);
  strip->queries = as_right_side(plan, plan->family, &queries, problem->head_size, width);
}

static void attend(const struct plan* plan, const struct workspace* work, struct strip* strip,
                   const struct block* block, const struct tp_sight* sight,
                   const struct tp_errand* errands) {
  const struct tp_attention_job* job = plan->job;
  const struct tp_column_loops* loops = job->kernels->columns;
  const size_t skipped = sight->keys.first - block->span.first, width = strip->outputs.width;

  const struct tp_columns scores = {work->scores.floats, tp_span_size(sight->keys), width};
  struct tp_input_view keys = block->keys;
  keys.data += skipped * keys.stride;
  multiply(plan->family, &scores, keys, 0, strip->queries, job->problem.head_size);
  tp_finish_scores(job, &strip->rows, sight, &scores, work->mask);
  float decays[TP_BATCHED_ROWS];
  loops->weigh(&scores, strip->maxima, strip->sums, decays, errands);

  // Each block is summed apart and then added, which keeps long sums from drifting.
  struct tp_columns product = strip->outputs;
  product.data = strip->has_outputs ? work->product : product.data;
  const bool needs_floats =
      block->is_uneven && (sight->may_hide || scores.rows != tp_span_size(block->span));
  const struct tp_family* family =
      needs_floats ? job->kernels->families[tp_family_f32] : plan->family;
  struct tp_weights_view weights = as_right_side(plan, family, &work->scores, scores.rows, width);
  if (sight->keys.end != block->span.end && scores.rows % TP_I16_BLOCK != 0) {
    weights.terms_offset = 0;  // The values' terms include keys that are out of sight.
  }
  multiply(family, &product, needs_floats ? block->float_values : block->values, skipped, weights,
           scores.rows);
  // A hidden value that is not finite spoils the product, as 0 * NaN.
  if (sight->may_hide && !job->kernels->logits->are_finite(product.data, product.rows * width)) {
    loops->mix_visible(&product, work->values + skipped, plan->value_stride, &scores);
  }
  if (strip->has_outputs) {
    loops->merge(&strip->outputs, decays, product.data);
  }
  strip->has_outputs = true;
}

static void close_strip(const struct tp_attention_job* job, struct strip* strip) {
  strip->is_closed = true;
  const struct tp_columns* outputs = &strip->outputs;
  if (!strip->has_outputs) {
    memset(outputs->data, 0, outputs->rows * outputs->width * sizeof(float));
  }
  job->kernels->columns->columns_to_rows(
      &(struct tp_scattered_rows){strip->rows.outputs, strip->rows.count, job->problem.output.type,
                                  0, outputs->rows},
      outputs, strip->sums);
}

// ---- Tasks ----

TP_INLINE size_t end_of_keys(const struct strip* strip) {
  return strip->rows.keys[strip->rows.count - 1].end;
}

// Takes the strips through one block. Between them they fetch the `next` keys of `next_group`.
static void run_block(const struct plan* plan, const struct workspace* work, size_t strips,
                      const struct tp_group* group, struct tp_span keys,
                      const struct tp_group* next_group, struct tp_span next) {
  const struct tp_attention_job* job = plan->job;
  const struct tp_attention_problem* problem = &job->problem;
  struct block block = {.span = keys};
  const size_t share = tp_divide_up(tp_span_size(next), tp_max(strips, 1));
  for (size_t i = 0; i < strips; i++) {
    struct strip* strip = &work->strips[i];
    const struct tp_sight sight =
        tp_look_at(job, &strip->rows, keys, plan->quantizes ? TP_I16_BLOCK : TP_MASK_CHUNK);
    if (tp_span_size(sight.keys) == 0) {
      continue;
    }
    if (!block.is_staged) {
      stage_block(plan, work, group, &block);
    }
    if (!strip->has_outputs) {
      load_queries(plan, work, strip);
    }
    const bool opens_next = i + 1 < strips && !strip[1].has_outputs;
    const bool closes = end_of_keys(strip) <= keys.end;
    const struct tp_span part = tp_span_from(next, tp_min(next.first + i * share, next.end), share);
    const struct tp_errand errands[TP_ERRANDS] = {
        {strip[opens_next].rows.queries,
         {NULL, 0, opens_next ? strip[1].rows.count : 0, problem->head_size, problem->q.type}},
        {strip->rows.outputs,
         {NULL, 0, closes ? strip->rows.count : 0, problem->value_size, problem->output.type}},
        {NULL, tp_keys_of(job, next_group, part)},
        {NULL, tp_values_for(job, next_group, part)}};
    attend(plan, work, strip, &block, &sight, errands);
    if (closes) {
      close_strip(job, strip);
    }
  }
}

// Whether int16 products save more than it takes to quantize for them. The costs are fitted to
// AVX2 and to AVX-512 VNNI, and count multiply-adds of f32 for each element.
static bool repays_quantizing(const struct plan* fast, const struct tp_group* group) {
  const struct tp_attention_job* job = fast->job;
  const bool has_vnni = fast->round != 0 && fast->lanes == 16;
  const struct tp_attention_problem* problem = &job->problem;
  const struct tp_span seen = tp_keys_seen_by(problem, group->length, problem->queries / 2);
  const double rows = (double)job->group_rows, scores = rows * (double)tp_span_size(seen);
  const double size = (double)(problem->head_size + problem->value_size);
  // With narrow strips, a moving window wastes the keys that round its start down to a block.
  const double row_cost = !has_vnni && seen.first > group->keys.first ? 45 : 9;
  return (has_vnni ? 0.52 : 0.38) * scores * size >
         19 * scores + 18 * (double)tp_span_size(group->keys) * size + row_cost * rows * size;
}

static void run_task(const void* context, size_t task, void* scratch) {
  const struct plans* plans = context;
  const struct tp_attention_job* job = plans->exact.job;
  const struct tp_group group = tp_find_group(job, task / plans->group_tasks);
  const struct plan* plan = plans->fast.quantizes && repays_quantizing(&plans->fast, &group)
                                ? &plans->fast
                                : &plans->exact;
  // Later rows see more keys, so they go first, and the threads end on short tasks.
  const size_t task_rows = plan->task_strips * plan->strip_rows;
  const size_t first_row = (plans->group_tasks - 1 - task % plans->group_tasks) * task_rows;
  if (first_row >= job->group_rows) {
    return;
  }
  const struct workspace work = carve_workspace(&(uintptr_t){(uintptr_t)scratch}, plan);
  const struct tp_span rows = {first_row, tp_min(first_row + task_rows, job->group_rows)};

  const size_t strips = tp_divide_up(tp_span_size(rows), plan->strip_rows);
  for (size_t i = 0; i < strips; i++) {
    open_strip(plan, &work, i, &group,
               tp_span_from(rows, rows.first + i * plan->strip_rows, plan->strip_rows));
  }
  // The threads take tasks in turn, so this is probably the next one's group.
  const struct tp_group later =
      tp_find_group(job, tp_min((task + plans->threads) / plans->group_tasks, job->groups - 1));
  const size_t end = end_of_keys(&work.strips[strips - 1]), size = plan->block_keys;
  const size_t unseen = work.strips[0].rows.keys[0].first - group.keys.first;
  for (size_t key = group.keys.first + tp_round_down(unseen, size); key < end; key += size) {
    const struct tp_group* next = key + size < end ? &group : &later;
    run_block(plan, &work, strips, &group, tp_span_from(group.keys, key, size), next,
              tp_span_from(next->keys, next == &group ? key + size : later.keys.first, size));
  }
  for (size_t i = 0; i < strips; i++) {
    if (!work.strips[i].is_closed) {
      close_strip(job, &work.strips[i]);
    }
  }
}

// ---- Plans ----

static void divide_rows(struct plan* plan, size_t threads) {
  const struct tp_attention_job* job = plan->job;
  const size_t strips = tp_divide_up(job->group_rows, plan->strip_rows);
  const size_t fitting_rows = TASK_FLOATS / (plan->key_stride + plan->output_rows);
  size_t tasks = tp_divide_up(job->group_rows, tp_max(fitting_rows, SMALL_TASK_ROWS));
  if (threads > 1) {
    const size_t for_balance = tp_min(tp_divide_up(TASKS_PER_THREAD * threads, job->groups),
                                      job->group_rows / SMALL_TASK_ROWS);
    tasks = tp_max(tasks, tp_max(for_balance, tp_divide_up(threads, job->groups)));
  }
  plan->task_strips = tp_divide_up(strips, tasks);
  plan->group_tasks = tp_divide_up(strips, plan->task_strips);
}

static struct plan plan_for(const struct tp_attention_job* job, const struct tp_family* family,
                            size_t threads) {
  struct plan plan = {.job = job, .family = family};
  plan.quantizes = plan.family->input_type == TP_I16;
  for (size_t i = 0; i < plan.family->kernel_count; i++) {
    plan.round = tp_max(plan.round, plan.family->kernels[i].identity_parts);
  }
  plan.lanes = tp_max(job->kernels->columns->lanes, plan.family->vector_columns);
  plan.strip_rows = tp_min(tp_max(plan.family->panel_columns, plan.lanes), TP_BATCHED_ROWS);
  plan.block_keys = plan.strip_rows >= WIDE_STRIP ? BLOCK_KEYS / 2 : BLOCK_KEYS;
  plan.key_stride = tp_align(job->problem.head_size, TP_MAX_LANES);
  plan.value_stride =
      tp_staged_stride(job->kernels->families[tp_family_f32], plan.block_keys) / sizeof(float);
  plan.output_rows = tp_align(job->problem.value_size, TP_MAX_LANES);
  divide_rows(&plan, threads);
  uintptr_t end = 0;
  carve_workspace(&end, &plan);
  plan.task_bytes = end;
  return plan;
}

enum xnn_status tp_attend_by_products(const struct tp_attention_job* job, size_t threads,
                                      pthreadpool_t pool) {
  const struct tp_kernel_set* kernels = job->kernels;
  const uint32_t flags = job->problem.flags;
  struct plans plans = {.exact = plan_for(job, kernels->families[tp_family_f32], threads),
                        .threads = threads};
  const bool allows_fast = (flags & (TP_FLAG_FAST_F16 | TP_FLAG_FAST_F32)) != 0 &&
                           (flags & XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC) == 0;
  if (allows_fast && kernels->families[tp_family_i16] != NULL &&
      kernels->columns->quantize != NULL) {
    plans.fast = plan_for(job, kernels->families[tp_family_i16], threads);
  }
  plans.group_tasks = tp_max(plans.exact.group_tasks, plans.fast.group_tasks);
  return tp_run_tasks_in_team(
      &(struct tp_tasks){run_task, &plans, job->groups * plans.group_tasks, threads,
                         tp_max(plans.exact.task_bytes, plans.fast.task_bytes)},
      pool, flags);
}
