// How a job is cut into tasks and blocks. No plan changes a result's bits.
#pragma once

#include "src/gemm/job.h"

// What the planner is free to choose.
struct tp_choice {
  size_t block_m;  // A task is block_m x block_n of the output.
  size_t block_n;
  size_t block_k;
  size_t strip_columns;
  size_t threads;
  bool shares_k;       // Makes each segment of k a task, if the output is a single block.
  bool slices;         // Cuts strips into slices that fit in L1.
  bool copies_input;   // Even if kernels could read it in place.
  bool packs_weights;  // Likewise, for plain weights.
};

struct tp_product_plan {
  size_t segment_k;  // See segments.h.
  size_t block_k;
  size_t strip_columns;
  size_t packed_columns;  // Plain weights are packed this many at a time. A power of two.
  // Plain [k][n] weights are read in place up to here, even where a row ends within a vector. The
  // rest has a pass of its own. 0 if such ends are always packed.
  size_t ragged_k;
  size_t slice_k;  // 0 for whole strips.
  // As in struct tp_strip. With a step but no distance, kernels fetch the next strip.
  size_t prefetch_distance;
  size_t prefetch_step;
  bool joins_strips;  // Kernels take all whole strips in one call, which matters when k is small.
  bool stages_input;
  bool reuses_input;  // The first product has staged it.
  bool packs_weights;
  bool reads_columns;  // Of plain weights, in place.
  bool has_cold_weights;

  // Offsets in a task's scratch, which starts with what the input stager measures of each row. The
  // products share these places, unless they are gated.
  size_t input_offset;
  size_t sums_offset;
  size_t totals_offset;
};

// A choice, made legal for the job, and what follows from it.
struct tp_plan {
  size_t block_m;
  size_t block_n;
  size_t m_blocks;
  size_t n_blocks;
  size_t k_tasks;  // 1, unless each segment of k is a task.
  size_t threads;
  struct tp_product_plan products[TP_MAX_PRODUCTS];

  // Further offsets in a task's scratch.
  size_t weights_offset;
  size_t work_offset;
  size_t scratch_bytes;  // 0 if tasks need none.
  size_t sums_stride;
  size_t strip_columns;   // The widest of any product.
  size_t turn_columns;    // Steps apply to at most this many at once. A power of two.
  bool takes_turns;       // A pass goes turn by turn, and not only strip by strip.
  bool keeps_block_sums;  // Otherwise the sums of only one turn are kept.
  bool is_direct;         // One task and one pass, with packed weights and no steps.
};

static inline size_t tp_task_count(const struct tp_job* job, const struct tp_plan* plan) {
  return job->batch.count * plan->m_blocks * plan->n_blocks * plan->k_tasks;
}

// Whether weights outlast the other layers of their network in `room` bytes of cache. Networks of
// quantized blocks are too large for that, however small one layer is.
static inline bool tp_stay_cached(const struct tp_family* family, size_t bytes, size_t room) {
  return bytes <= room && family->scaling != tp_quantized_blocks;
}

// Fails if the plan does not fit in TP_SCRATCH_BYTES.
bool tp_complete_plan(const struct tp_job* job, const struct tp_choice* choice,
                      struct tp_plan* plan);

// Nanoseconds, for a job that is repeated, or with `is_cold` for one whose packed weights have left
// the caches.
float tp_estimate(const struct tp_job* job, const struct tp_plan* plan, bool is_cold);

// The plan with the lowest estimate that is worth the search. It reads no data pointer.
void tp_find_plan(const struct tp_job* job, size_t threads, struct tp_plan* plan);

void tp_describe_plan(const struct tp_job* job, const struct tp_plan* plan,
                      struct tp_plan_info* info);

// TILEPACK_VERBOSE. Set once.
extern bool tp_prints_plans;
