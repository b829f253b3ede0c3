// Finds a good plan: a first guess from the cache size, improved one knob at a time.
// The layers of a network push each other out of cache, so plans are made for cold weights.
#include <stdio.h>

#include "src/gemm/costs.h"
#include "src/gemm/plain_weights.h"
#include "src/gemm/plan.h"
#include "src/gemm/segments.h"

bool tp_prints_plans;

// A job earns one more estimate for each time it is predicted to take this many nanoseconds.
static const float job_time_per_estimate = 6000;

enum {
  FEW_ROWS = 32,  // Up to here, fetching the weights can take longer than using them.
  SHORT_ROW_BYTES = 512,
};

struct candidate {
  struct tp_choice choice;
  struct tp_plan plan;
  float time;
};

// Tiles wider than a panel exist for a few rows only. Several would each read the weights anew.
static size_t best_strip_columns(const struct tp_family* family, size_t rows) {
  size_t best = family->panel_columns;
  for (size_t columns = 2 * best; rows <= TP_SCHEDULED_ROWS && columns <= tp_widest_tile(family);
       columns *= 2) {
    if (tp_count_tiles(family, columns, rows) == 1 &&
        TP_READ(tp_schedule_for(family, columns)->slope[rows]) * (float)best <
            TP_READ(tp_schedule_for(family, best)->slope[rows]) * (float)columns) {
      best = columns;
    }
  }
  return best;
}

// A tile that reads weights from L2 holds up the prefetches from memory, to about two thirds of
// their rate. Slices avoid that, for a little more work. Quantized blocks are read only once.
static bool wants_slices(const struct tp_layout* layout, size_t rows) {
  const struct tp_family* family = layout->family;
  if (rows > FEW_ROWS || family->scaling == tp_quantized_blocks ||
      layout->k * layout->n / 8 * tp_type_bits(family->weight_type) <= tp_cpu.l2_bytes) {
    return false;
  }
  const float bytes_per_k = (float)(family->panel_columns * tp_type_bits(family->weight_type)) / 8;
  const float time_per_k =
      TP_READ(tp_schedule_for(family, family->panel_columns)->slope[TP_SCHEDULED_ROWS]) *
      (float)rows / (float)TP_SCHEDULED_ROWS;
  return bytes_per_k / time_per_k > 0.6F * TP_READ(tp_costs.machine[tp_memory_rate]);
}

// Plain [k][n] weights that do not stay in L2, unless short rows make them one stream for a few
// tiles. Their speed depends on prefetchers and cache sets, which the estimate follows too loosely
// to improve on the first guess for packing and for k.
static bool has_far_rows(const struct tp_job* job) {
  const struct tp_product* product = &job->products[0];
  if (product->is_packed || !tp_reads_rows_in_place(product)) {
    return false;
  }
  const size_t row_bytes = job->n * tp_type_bytes(product->b.type);
  return product->layout.k * row_bytes > tp_cpu.l2_bytes / 4 &&
         (row_bytes > SHORT_ROW_BYTES || job->m > 2 * (size_t)FEW_ROWS);
}

// In place, each row of a block is a stream. The less of it that a strip takes, the fewer streams
// can be followed, and the sooner packing repays itself.
static void guess_for_far_rows(const struct tp_job* job, size_t longest_k,
                               struct tp_choice* choice) {
  const struct tp_product* product = &job->products[0];
  const size_t stride = product->b.row_stride * tp_type_bytes(product->b.type);
  const size_t bytes = product->layout.k * job->n * tp_type_bytes(product->b.type);
  const bool has_wide_strips = tp_has_512_bits(product->layout.family);
  const bool shares_sets = stride % 2048 == 0;
  const bool fits_l2 = bytes <= tp_cpu.l2_bytes && !shares_sets;
  choice->packs_weights |= !has_wide_strips && job->m > (fits_l2 ? 16 : 6);
  if (choice->packs_weights) {
    // Short blocks pack long pieces of each row, which memory delivers faster. Long blocks leave
    // fewer sums waiting, which matters more with every row of input.
    const size_t k_per_row = bytes > tp_cpu.l3_bytes / 4 ? 8 : 32;
    choice->block_k = tp_min(tp_min(tp_max(job->m * k_per_row, 128), longest_k), choice->block_k);
    choice->block_n = tp_cpu.l2_bytes / 1024;
  } else {
    // Memory is fastest with about 8 streams, and L1 has room for 8 that share its sets.
    const bool needs_few = bytes > tp_cpu.l3_bytes / 2 || shares_sets;
    choice->block_k = has_wide_strips ? 32 : fits_l2 ? 64 : needs_few ? 8 : 16;
  }
}

static struct tp_choice first_guess(const struct tp_job* job) {
  const struct tp_product* product = &job->products[0];
  const struct tp_family* family = product->layout.family;
  const size_t k = tp_max(tp_segment_k(&product->layout),
                          job->product_count > 1 ? tp_segment_k(&job->products[1].layout) : 1);
  const size_t panel = family->panel_columns;
  const size_t main_rows = tp_main_rows(family, tp_first_width(family, panel, job->n));
  const size_t input_size = tp_type_bytes(family->input_type);
  const size_t weight_bits = tp_type_bits(family->weight_type);
  const size_t strip_bytes_per_k = panel * weight_bits / 8;
  const bool stages = !tp_reads_in_place(family, &product->a, product->layout.k);
  struct tp_choice choice = {
      .block_m = job->m,
      .block_n = job->n,
      .block_k = k,
      .strip_columns = best_strip_columns(family, job->m),
      .threads = 1,
      .slices = wants_slices(&product->layout, job->m),
      .copies_input = (k & (family->k_step - 1U)) != 0 && job->m > 2 && job->n > 4 * panel,
      .packs_weights = job->m > 2 * (size_t)FEW_ROWS,
  };

  const bool is_packed_here = !product->is_packed && !tp_reads_columns_in_place(product);
  const bool shares_strips = is_packed_here || (job->m > main_rows && !choice.slices);
  const size_t shared_k = tp_cpu.l2_bytes / 8 / strip_bytes_per_k;  // Such a strip stays in L2.
  if (has_far_rows(job)) {
    guess_for_far_rows(job, shared_k, &choice);
  } else if (shares_strips && k * strip_bytes_per_k > tp_cpu.l2_bytes / 4 &&
             !family->has_lanes_along_k) {
    choice.block_k = shared_k;
    choice.block_n = tp_cpu.l2_bytes / 1024;
  } else if (tp_has_512_bits(family) && job->m > FEW_ROWS && job->n > 4 * panel &&
             4 * k * strip_bytes_per_k <= TP_L1_BYTES) {
    // Short tiles are mostly stores, which need all that L2 can take. So weights stay in L1.
    choice.block_n = tp_max(TP_L1_BYTES / 2 / (k * weight_bits / 8 + 8), 4 * panel);
  }

  // Input that is staged for a single strip should not leave L1 in between.
  const size_t room =
      stages && job->m > FEW_ROWS && job->n <= panel / (family->has_lanes_along_k ? 1 : 2)
          ? TP_L1_BYTES * 3 / 4
          : tp_cpu.l2_bytes / 2;
  const size_t row_bytes = choice.block_k * input_size + (room < TP_L1_BYTES ? 0 : 256);
  if (tp_size_product(job->m, row_bytes) > room) {
    const size_t step = family->scaling == tp_quantized_blocks ? TP_CHUNK_ROWS : main_rows;
    choice.block_m = tp_max(tp_round_down(room / row_bytes, step), step);
  }
  return choice;
}

// Halves one size, so that the plan needs less scratch.
static void shrink(struct tp_choice* choice, const struct tp_plan* plan) {
  if (choice->block_k > 8192) {
    choice->block_k /= 2;
  } else if (plan->keeps_block_sums &&
             plan->block_n > tp_max(plan->block_m, TP_MAX_STRIP_COLUMNS)) {
    choice->block_n = tp_min(choice->block_n, plan->block_n) / 2;
  } else if (plan->block_m > 1) {
    choice->block_m = tp_min(choice->block_m, plan->block_m) / 2;
  } else {
    choice->block_k = tp_divide_up(choice->block_k, 2);
  }
}

enum move {
  fewer_k,
  more_k,
  fewer_m,
  more_m,
  fewer_n,
  more_n,
  toggle_packing,
  toggle_copying,
  MOVES,
};

// The block size for about half or twice as many blocks. Returns whether it is a new one.
static bool resize(size_t* choice, size_t block, size_t size, bool grows, size_t least) {
  *choice = grows ? tp_min(2 * block, size) : tp_divide_up(block, 2);
  return *choice != block && (grows || *choice >= least);
}

static bool apply_move(const struct tp_job* job, const struct tp_plan* plan, enum move move,
                       struct tp_choice* choice) {
  const struct tp_product* product = &job->products[0];
  switch (move) {
    case fewer_k:
    case more_k:
      return !has_far_rows(job) && resize(&choice->block_k, plan->products[0].block_k,
                                          plan->products[0].segment_k, move == more_k, 16);
    case fewer_m:
    case more_m:
      return resize(&choice->block_m, plan->block_m, job->m, move == more_m, 6);
    case fewer_n:
      // While a further task stages its input and starts its streams, memory stands idle.
      if (job->m <= FEW_ROWS && plan->threads > 1) {
        return false;
      }
      __attribute__((fallthrough));
    case more_n:
      return resize(&choice->block_n, plan->block_n, job->n, move == more_n, choice->strip_columns);
    case toggle_packing:
      choice->packs_weights = !choice->packs_weights;
      return !product->is_packed && !has_far_rows(job);
    default:
      choice->copies_input = !choice->copies_input;
      return tp_reads_in_place(product->layout.family, &product->a, product->layout.k);
  }
}

static bool try_choice(const struct tp_job* job, const struct tp_choice* choice,
                       struct candidate* best) {
  struct candidate tried;
  if (!tp_complete_plan(job, choice, &tried.plan)) {
    return false;
  }
  tried.time = tp_estimate(job, &tried.plan, true);
  if (tried.time >= 0.998F * best->time) {
    return false;
  }
  tried.choice = *choice;
  *best = tried;
  return true;
}

static void descend(const struct tp_job* job, struct candidate* best) {
  // One row reads packed weights once, so blocks could save it nothing.
  float budget = job->m > 1 || !job->products[0].is_packed ? best->time : 0;
  int move = 0;
  for (int failures = 0; failures < MOVES && budget > job_time_per_estimate;) {
    struct tp_choice choice = best->choice;
    const bool is_new = apply_move(job, &best->plan, (enum move)move, &choice);
    budget -= is_new ? job_time_per_estimate : 0;
    if (is_new && try_choice(job, &choice, best)) {
      failures = 0;
    } else {
      failures++;
      move = (move + 1) % MOVES;
    }
  }
}

// Tries sharing k, and the ways of cutting the output into a multiple of `threads` tasks.
static void try_threads(const struct tp_job* job, const struct candidate* serial, size_t threads,
                        struct candidate* best) {
  if (serial->plan.products[0].segment_k < job->products[0].layout.k) {
    struct tp_choice choice = serial->choice;
    choice.threads = threads;
    choice.block_m = job->m;
    choice.block_n = job->n;
    choice.shares_k = true;
    try_choice(job, &choice, best);
  }
  for (size_t m_parts = 1; m_parts <= threads;
       m_parts = m_parts < threads ? tp_min(2 * m_parts, threads) : threads + 1) {
    struct tp_choice choice = serial->choice;
    choice.threads = threads;
    if (m_parts == 1 &&
        job->batch.count * serial->plan.m_blocks * serial->plan.n_blocks >= threads) {
      try_choice(job, &choice, best);
    }
    choice.block_m = tp_divide_up(job->m, tp_round_up(serial->plan.m_blocks, m_parts));
    choice.block_n =
        tp_divide_up(job->n, tp_round_up(serial->plan.n_blocks, tp_divide_up(threads, m_parts)));
    try_choice(job, &choice, best);
    // Each block of rows packs plain weights anew, which costs more when threads share memory.
    if (serial->plan.products[0].packs_weights && serial->plan.m_blocks > m_parts) {
      choice.block_m = tp_divide_up(job->m, m_parts);
      try_choice(job, &choice, best);
    }
  }
}

// Such a job sits in cache, and is over before a search could repay itself.
static bool is_tiny(const struct tp_job* job) {
  const size_t k =
      job->products[0].layout.k + (job->product_count > 1 ? job->products[1].layout.k : 0);
  return tp_size_product(tp_size_product(job->batch.count, job->m + 4),
                         tp_size_product(job->n + 16, k + 16)) <= 200000;
}

static void print_plan(const struct tp_job* job, const struct tp_plan* plan) {
  struct tp_plan_info info;
  tp_describe_plan(job, plan, &info);
  (void)fprintf(
      stderr,
      "tilepack: %zu x m=%zu n=%zu k=%zu: %s, blocks %zux%zux%zu, %zu threads, predicted %.3f us\n",
      job->batch.count, job->m, job->n, job->products[0].layout.k, info.kernel, info.block_m,
      info.block_n, info.block_k, info.threads, info.predicted_seconds * 1e6);
}

void tp_find_plan(const struct tp_job* job, size_t threads, struct tp_plan* plan) {
  struct tp_choice choice = first_guess(job);
  while (!tp_complete_plan(job, &choice, plan)) {
    shrink(&choice, plan);
  }
  if (!is_tiny(job) && plan->m_blocks * plan->n_blocks != 0) {
    struct candidate best = {choice, *plan, tp_estimate(job, plan, true)};
    descend(job, &best);
    const struct candidate serial = best;
    const bool may_share = serial.time > 2 * TP_READ(tp_costs.machine[tp_wake_time]);
    for (size_t tried = threads; may_share && tried > 1; tried /= 2) {
      try_threads(job, &serial, tried, &best);
    }
    if (best.plan.threads > 1) {
      descend(job, &best);
    }
    *plan = best.plan;
  }
  if (tp_prints_plans) {
    print_plan(job, plan);
  }
}
