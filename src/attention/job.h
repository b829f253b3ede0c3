// What the two ways of computing attention share: where the operands lie, and who sees which key.
//
// The heads that use one KV head of one sequence form a *group*. Each query of each of those heads
// is a *row* of the group, numbered by query and then by head, so that neighbouring rows see nearly
// the same keys.
#pragma once

#include "src/registry/registry.h"
#include "src/scores/columns.h"
#include "src/scores/logits.h"

enum { TP_MASK_CHUNK = 32 };  // A mask is skipped or applied this many keys at a time.

struct tp_attention_job {
  struct tp_attention_problem problem;  // With its defaults filled in.
  const struct tp_kernel_set* kernels;
  size_t groups;
  size_t group_heads;
  size_t group_rows;
  float query_factor;  // The scale, divided by the soft cap if there is one.
};

struct tp_span {
  size_t first;
  size_t end;
};

TP_INLINE size_t tp_span_size(struct tp_span span) { return span.end - span.first; }

// The part of `span` from `first` on, up to `size` long.
TP_INLINE struct tp_span tp_span_from(struct tp_span span, size_t first, size_t size) {
  return (struct tp_span){first, tp_min(first + size, span.end)};
}

// The part of `span` within `bounds`, counted from their start.
TP_INLINE struct tp_span tp_span_within(struct tp_span span, struct tp_span bounds) {
  return (struct tp_span){tp_min(tp_max(span.first, bounds.first), bounds.end) - bounds.first,
                          tp_min(tp_max(span.end, bounds.first), bounds.end) - bounds.first};
}

// The keys that the length, causality and the window leave to a query. Both ends rise with the
// query.
TP_INLINE struct tp_span tp_keys_seen_by(const struct tp_attention_problem* problem, size_t length,
                                         size_t query) {
  // This is negative for the first queries, if there are more queries than keys.
  const ptrdiff_t position = (ptrdiff_t)(length + query - problem->queries);
  const ptrdiff_t window = (ptrdiff_t)problem->window;
  const ptrdiff_t first = position + 1 - window;
  const ptrdiff_t end = position + ((problem->flags & TP_ATTENTION_CAUSAL) != 0 ? 1 : window);
  return (struct tp_span){first > 0 ? (size_t)first : 0, end > 0 ? tp_min((size_t)end, length) : 0};
}

struct tp_group {
  size_t sequence;
  size_t kv_head;
  size_t length;
  struct tp_span keys;  // Those that any row may see. No others are read.
};

struct tp_group tp_find_group(const struct tp_attention_job* job, size_t index);

// Some of a group's keys, or their values.
struct tp_rows tp_keys_of(const struct tp_attention_job* job, const struct tp_group* group,
                          struct tp_span keys);
struct tp_rows tp_values_for(const struct tp_attention_job* job, const struct tp_group* group,
                             struct tp_span keys);

// Neighbouring rows of a group, or all those of neighbouring groups of one sequence.
struct tp_row_batch {
  size_t count;
  const char* queries[TP_BATCHED_ROWS];
  const char* outputs[TP_BATCHED_ROWS];
  const char* masks[TP_BATCHED_ROWS];
  struct tp_span keys[TP_BATCHED_ROWS];
  // The softmax before any key: just the sink, if there is one.
  float first_maxima[TP_BATCHED_ROWS];
  float first_sums[TP_BATCHED_ROWS];
  // The masks without repeats, since heads and queries often share theirs.
  size_t distinct_mask_count;
  const char* distinct_masks[TP_BATCHED_ROWS];
};

// The last row is repeated up to `padded_count`.
void tp_find_rows(struct tp_row_batch* batch, const struct tp_attention_job* job,
                  const struct tp_group* group, struct tp_span rows, size_t padded_count);

// What a batch of rows sees of a block of keys.
struct tp_sight {
  struct tp_span keys;     // Empty if it sees nothing.
  uint32_t masked_chunks;  // A bit for each chunk of those keys that needs the mask applied.
  bool may_hide;           // Whether any of them may be hidden from any row.
};

// The block has at most 32 chunks. The keys in sight start a multiple of `alignment` into it, which
// is a chunk times a power of two.
struct tp_sight tp_look_at(const struct tp_attention_job* job, const struct tp_row_batch* batch,
                           struct tp_span block, size_t alignment);

// Caps the scores of the keys in sight, adds the mask, and hides those that are out of a row's
// reach. `room` takes a chunk of the mask.
void tp_finish_scores(const struct tp_attention_job* job, const struct tp_row_batch* rows,
                      const struct tp_sight* sight, const struct tp_columns* scores, float* room);

// Hands out a task's scratch in pieces of whole cache lines, from the address `*next` on. Carving
// from 0 measures how much a task needs.
TP_INLINE void* tp_carve(uintptr_t* next, size_t count, size_t size) {
  void* piece = (void*)*next;
  *next += tp_align(count * size, TP_CACHE_LINE);
  return piece;
}
