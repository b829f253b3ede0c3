#include "src/attention/job.h"

#include <float.h>
#include <math.h>

// One sequence of a tensor, in bytes. As integers, since an absent or empty tensor has no data.
struct rows_of {
  uintptr_t data;
  size_t head_stride;
  size_t position_stride;
};

TP_INLINE struct rows_of rows_of(const struct tp_tensor* tensor, size_t sequence) {
  return (struct rows_of){
      (uintptr_t)tensor->data + tp_operand_bytes(tensor->type, sequence * tensor->batch_stride),
      tp_operand_bytes(tensor->type, tensor->head_stride),
      tp_operand_bytes(tensor->type, tensor->position_stride)};
}

TP_INLINE const char* row_at(struct rows_of rows, size_t head, size_t position) {
  return (const char*)(rows.data + head * rows.head_stride + position * rows.position_stride);
}

struct tp_group tp_find_group(const struct tp_attention_job* job, size_t index) {
  const struct tp_attention_problem* problem = &job->problem;
  const size_t sequence = index / problem->kv_heads;
  const size_t length =
      problem->key_lengths != NULL ? problem->key_lengths[sequence] : problem->keys;
  return (struct tp_group){sequence,
                           index % problem->kv_heads,
                           length,
                           {tp_keys_seen_by(problem, length, 0).first, length}};
}

static struct tp_rows cached_rows(const struct tp_tensor* cache, size_t size,
                                  const struct tp_group* group, struct tp_span keys) {
  const struct rows_of rows = rows_of(cache, group->sequence);
  return (struct tp_rows){row_at(rows, group->kv_head, keys.first), rows.position_stride,
                          tp_span_size(keys), size, cache->type};
}

struct tp_rows tp_keys_of(const struct tp_attention_job* job, const struct tp_group* group,
                          struct tp_span keys) {
  return cached_rows(&job->problem.k, job->problem.head_size, group, keys);
}

struct tp_rows tp_values_for(const struct tp_attention_job* job, const struct tp_group* group,
                             struct tp_span keys) {
  return cached_rows(&job->problem.v, job->problem.value_size, group, keys);
}

// A finite maximum gives hidden keys a weight of 0 even if there are no others.
TP_INLINE void start_softmax(struct tp_row_batch* batch, size_t row, float sink) {
  batch->first_maxima[row] = sink > FLT_MAX ? FLT_MAX : sink > -FLT_MAX ? sink : -FLT_MAX;
  batch->first_sums[row] = sink == -INFINITY ? 0 : isnan(sink) ? sink : 1;
}

void tp_find_rows(struct tp_row_batch* restrict batch, const struct tp_attention_job* job,
                  const struct tp_group* group, struct tp_span rows, size_t padded_count) {
  const struct tp_attention_problem* problem = &job->problem;
  const bool has_mask = problem->mask.type != TP_NONE;
  const struct rows_of queries = rows_of(&problem->q, group->sequence),
                       outputs = rows_of(&problem->output, group->sequence),
                       masks = rows_of(&problem->mask, group->sequence);
  size_t query = rows.first / job->group_heads, member = rows.first % job->group_heads;
  size_t first_head = group->kv_head * job->group_heads, distinct = 0;
  batch->count = tp_span_size(rows);
  for (size_t row = 0; row < padded_count; row++) {
    const size_t head = first_head + member;
    batch->queries[row] = row_at(queries, head, query);
    batch->outputs[row] = row_at(outputs, head, query);
    batch->keys[row] = tp_keys_seen_by(problem, group->length, query);
    start_softmax(batch, row, problem->sinks != NULL ? problem->sinks[head] : -INFINITY);
    if (has_mask) {
      batch->masks[row] = row_at(masks, head, query);
      if (row == 0 || batch->masks[row] != batch->masks[row - 1]) {
        batch->distinct_masks[distinct++] = batch->masks[row];
      }
    }
    if (row + 1 < batch->count && ++member == job->group_heads) {
      member = 0;
      query = query + 1 < problem->queries ? query + 1 : 0;
      first_head += query == 0 ? job->group_heads : 0;
    }
  }
  batch->distinct_mask_count = distinct;
}

TP_INLINE enum tp_mask_effect survey(const struct tp_attention_job* job,
                                     const struct tp_row_batch* batch, size_t first, size_t count) {
  return job->kernels->logits->survey_mask(job->problem.mask.type, batch->distinct_masks,
                                           batch->distinct_mask_count, first, count);
}

struct tp_sight tp_look_at(const struct tp_attention_job* job, const struct tp_row_batch* batch,
                           struct tp_span block, size_t alignment) {
  const struct tp_span earliest = batch->keys[0], latest = batch->keys[batch->count - 1];
  struct tp_span seen = tp_span_within((struct tp_span){earliest.first, latest.end}, block);
  uint32_t masked = 0;
  if (job->problem.mask.type != TP_NONE && seen.first < seen.end) {
    const struct tp_span reach = {seen.first & -alignment, seen.end};
    seen = (struct tp_span){reach.end, 0};
    for (size_t first = reach.first; first < reach.end; first += TP_MASK_CHUNK) {
      const struct tp_span chunk = tp_span_from(reach, first, TP_MASK_CHUNK);
      const enum tp_mask_effect effect =
          survey(job, batch, block.first + first, tp_span_size(chunk));
      masked |= (uint32_t)(effect != tp_mask_changes_nothing) << first / TP_MASK_CHUNK;
      if (effect != tp_mask_hides_all) {
        seen = (struct tp_span){tp_min(seen.first, first), chunk.end};
      }
    }
    // A causal mask ends within a chunk, so the last one is searched more finely.
    for (size_t count = TP_MASK_CHUNK / 2; masked != 0 && count >= TP_MASK_CHUNK / 4; count /= 2) {
      if (seen.end > seen.first + count &&
          survey(job, batch, block.first + seen.end - count, count) == tp_mask_hides_all) {
        seen.end -= count;
      }
    }
  }
  if (seen.first >= seen.end) {
    return (struct tp_sight){{0, 0}, 0, false};
  }
  seen.first &= -alignment;
  masked &= UINT32_MAX >> (31 - (seen.end - 1) / TP_MASK_CHUNK);
  masked >>= seen.first / TP_MASK_CHUNK;
  const struct tp_span keys = {block.first + seen.first, block.first + seen.end};
  return (struct tp_sight){keys, masked,
                           masked != 0 || latest.first > keys.first || earliest.end < keys.end};
}

static void apply_mask(const struct tp_attention_job* job, const struct tp_row_batch* rows,
                       const struct tp_sight* sight, const struct tp_columns* scores, float* mask) {
  for (uint32_t left = sight->masked_chunks; left != 0; left &= left - 1) {
    const size_t first = (size_t)__builtin_ctz(left) * TP_MASK_CHUNK;
    const size_t count = tp_min(scores->rows - first, TP_MASK_CHUNK);
    job->kernels->columns->rows_to_columns(
        mask, scores->width,
        &(struct tp_scattered_rows){rows->masks, scores->width, job->problem.mask.type,
                                    sight->keys.first + first, count},
        1);
    job->kernels->logits->add_mask(scores->data + first * scores->width, mask,
                                   count * scores->width);
  }
}

// Only the keys at either end can be out of a row's reach.
static void hide_unreached(const struct tp_column_loops* loops, const struct tp_row_batch* rows,
                           struct tp_span keys, const struct tp_columns* scores) {
  int32_t firsts[TP_BATCHED_ROWS], ends[TP_BATCHED_ROWS];
  for (size_t row = 0; row < scores->width; row++) {
    const struct tp_span reach = tp_span_within(rows->keys[row], keys);
    firsts[row] = (int32_t)reach.first;
    ends[row] = (int32_t)reach.end;
  }
  loops->hide(scores, 0, tp_span_within(rows->keys[rows->count - 1], keys).first, firsts, ends);
  loops->hide(scores, tp_span_within(rows->keys[0], keys).end, scores->rows, firsts, ends);
}

void tp_finish_scores(const struct tp_attention_job* job, const struct tp_row_batch* rows,
                      const struct tp_sight* sight, const struct tp_columns* scores, float* room) {
  if (job->problem.softcap != 0) {
    job->kernels->logits->cap(scores->data, scores->rows * scores->width, job->problem.softcap);
  }
  if (sight->may_hide) {
    apply_mask(job, rows, sight, scores, room);
    hide_unreached(job->kernels->columns, rows, sight->keys, scores);
  }
}
