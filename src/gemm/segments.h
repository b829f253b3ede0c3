// Keeps long sums from drifting. Each addition in f32 rounds to the size of the sum so far, so
// after millions of them the small terms are mostly lost. A long k is therefore cut into segments,
// each summed from zero, and those sums are added up in f64.
//
// The segments depend on the format and k alone, so they give the same bits under any plan. They
// also let threads share a product with few outputs.
#pragma once

#include "src/epilogue/epilogue.h"
#include "src/packing/layout.h"

// The k of a segment, which is all of k unless that is long.
static inline size_t tp_segment_k(const struct tp_layout* layout) {
  enum { SEGMENT_ADDITIONS = 4096, MAX_ADDITIONS = 2 * SEGMENT_ADDITIONS };
  // Other sums do not drift to speak of, so their segments are only for threads and can be longer.
  const struct tp_family* family = layout->family;
  const bool sums_blocks = layout->block_size != 0 && !family->splits_columns;
  const size_t k_per_addition = family->sum_type != TP_F32 ? 8
                                : sums_blocks              ? layout->block_size
                                                           : 1;
  return layout->k <= MAX_ADDITIONS * k_per_addition ? layout->k
                                                     : SEGMENT_ADDITIONS * k_per_addition;
}

// A total takes this much, whatever the type of the sums.
enum { TP_TOTAL_BYTES = 8 };

// Adds a segment's sums to the totals, which are as many and have no gaps between their rows.
void tp_add_segment(void* totals, const struct tp_tile* sums, bool is_first);

// Rounds the totals back to sums.
void tp_round_totals(const struct tp_tile* sums, const void* totals);
