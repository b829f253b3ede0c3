#include "src/attention/job.h"

#include <float.h>
#include <math.h>

// As an integer, since an absent or empty tensor has no data.
TP_INLINE const char* row_at(const struct tp_tensor* tensor, size_t sequence, size_t head,
                             size_t position) {
  const size_t element = sequence * tensor->batch_stride + head * tensor->head_stride +
                         position * tensor->position_stride;
  return (const char*)((uintptr_t)tensor->data + tp_operand_bytes(tensor->type, element));
}

// Both ends of the span rise with the query.
TP_INLINE struct tp_span keys_seen_by(const struct tp_attention_problem* problem, size_t length,
                                      size_t query) {
  // This is negative for the first queries, if there are more queries than keys.
  const ptrdiff_t position = (ptrdiff_t)(length + query - problem->queries);
  const ptrdiff_t window = (ptrdiff_t)problem->window;
  const ptrdiff_t first = position + 1 - window;
  const ptrdiff_t end = position + ((problem->flags & TP_ATTENTION_CAUSAL) != 0 ? 1 : window);
  return (struct tp_span){first > 0 ? (size_t)first : 0, end > 0 ? tp_min((size_t)end, length) : 0};
}

struct tp_group tp_find_group(const struct tp_attention_job* job, size_t index) {
  const struct tp_attention_problem* problem = &job->problem;
  const size_t sequence = index / problem->kv_heads;
  const size_t length =
      problem->key_lengths != NULL ? problem->key_lengths[sequence] : problem->keys;
  return (struct tp_group){sequence,
                           index % problem->kv_heads,
                           length,
                           {keys_seen_by(problem, length, 0).first, length}};
}

static struct tp_rows cached_rows(const struct tp_tensor* cache, size_t size,
                                  const struct tp_group* group, struct tp_span keys) {
  return (struct tp_rows){row_at(cache, group->sequence, group->kv_head, keys.first),
                          tp_operand_bytes(cache->type, cache->position_stride), tp_span_size(keys),
                          size, cache->type};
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
  size_t query = rows.first / job->group_heads, member = rows.first % job->group_heads;
  size_t distinct = 0;
  batch->count = tp_span_size(rows);
  for (size_t row = 0; row < padded_count; row++) {
    const size_t head = group->kv_head * job->group_heads + member;
    batch->queries[row] = row_at(&problem->q, group->sequence, head, query);
    batch->outputs[row] = row_at(&problem->output, group->sequence, head, query);
    batch->keys[row] = keys_seen_by(problem, group->length, query);
    start_softmax(batch, row, problem->sinks != NULL ? problem->sinks[head] : -INFINITY);
    if (problem->mask.type != TP_NONE) {
      batch->masks[row] = row_at(&problem->mask, group->sequence, head, query);
      if (row == 0 || batch->masks[row] != batch->masks[row - 1]) {
        batch->distinct_masks[distinct++] = batch->masks[row];
      }
    }
    if (row + 1 < batch->count && ++member == job->group_heads) {
      member = 0;
      query++;
    }
  }
  batch->distinct_mask_count = distinct;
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
      const enum tp_mask_effect effect = job->kernels->logits->survey_mask(
          job->problem.mask.type, batch->distinct_masks, batch->distinct_mask_count,
          block.first + first, tp_span_size(chunk));
      masked |= (uint32_t)(effect != tp_mask_changes_nothing) << first / TP_MASK_CHUNK;
      if (effect != tp_mask_hides_all) {
        seen = (struct tp_span){tp_min(seen.first, first), chunk.end};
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
