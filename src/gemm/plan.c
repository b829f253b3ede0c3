#include "src/gemm/plan.h"

#include "src/base/overlap.h"
#include "src/base/scratch.h"
#include "src/gemm/apply_steps.h"
#include "src/gemm/costs.h"
#include "src/gemm/plain_weights.h"
#include "src/gemm/segments.h"

// Two slices fit in L1. Between them, a tile's streams are fetched about as far ahead as memory
// delivers in its latency.
enum { SLICE_BYTES = TP_L1_BYTES / 2, STREAM_DISTANCE = 3 << 10 };

enum { MAX_PACKED_COLUMNS = 512 };

// The least size that needs no more blocks than `limit` does, so that the last is not a sliver.
static size_t even_block(size_t size, size_t limit, size_t granule) {
  if (limit >= size) {
    return size;
  }
  const size_t blocks = tp_divide_up(size, tp_round_up(limit, granule));
  return tp_min(tp_round_up(tp_divide_up(size, blocks), granule), size);
}

// Where a product's k may be cut.
struct k_cuts {
  size_t segment_k;
  size_t granule;  // Of blocks, or 0 if a segment must be one block.
};

static struct k_cuts cuts_of(const struct tp_layout* layout) {
  const size_t granule = tp_k_granule(layout);
  return (struct k_cuts){tp_segment_k(layout), layout->family->has_lanes_along_k ? 0 : granule};
}

static size_t least_common_multiple(size_t a, size_t b) {
  return a / tp_greatest_common_divisor(a, b) * b;
}

// Gated products go through k together, so their cuts must suit both.
static struct k_cuts common_cuts(const struct tp_layout* a, const struct tp_layout* b) {
  const struct k_cuts of_a = cuts_of(a), of_b = cuts_of(b);
  const size_t granule = least_common_multiple(tp_max(of_a.granule, 1), tp_max(of_b.granule, 1));
  const size_t segment_k = tp_round_up(tp_min(of_a.segment_k, of_b.segment_k), granule);
  return (struct k_cuts){tp_min(segment_k, a->k),
                         of_a.granule != 0 && of_b.granule != 0 ? granule : 0};
}

// A strip of [k][n] weights is a short piece of each of many rows, and memory delivers long pieces
// much faster. Gated products take turns at one place, and an input offset is cancelled by strip.
static size_t count_packed_columns(const struct tp_job* job, const struct tp_product* product,
                                   const struct tp_product_plan* part) {
  const struct tp_family* family = product->layout.family;
  size_t columns = part->strip_columns;
  if (part->packs_weights && product->b.column_stride == 1 && !job->is_gated &&
      tp_input_offset(family) == 0 && !family->has_lanes_along_k) {
    const size_t column_bytes = part->block_k * tp_type_bytes(family->weight_type);
    // With hundreds of rows, the input leaves L2 whatever the weights take.
    const size_t room = tp_cpu.l2_bytes / (job->m > 256 ? 2 : 4);
    while (columns < job->n && columns < MAX_PACKED_COLUMNS && 2 * columns * column_bytes <= room) {
      columns *= 2;
    }
  }
  return columns;
}

// If rows follow each other without a gap, the idle lanes of a row's last vector can take the start
// of the next row. That saves packing, but the last rows then need a pass over all the sums.
static size_t count_ragged_k(const struct tp_job* job, const struct tp_product* product,
                             const struct tp_product_plan* part) {
  const struct tp_layout* layout = &product->layout;
  const size_t padding = -job->n & (layout->family->vector_columns - 1U);
  const bool is_in_place = !product->is_packed && !part->reads_columns && !part->packs_weights;
  if (!is_in_place || padding == 0 || product->b.row_stride != job->n || job->is_gated ||
      layout->k < 32 + job->m * job->n / 16) {
    return 0;
  }
  return tp_round_down(layout->k - tp_divide_up(padding, job->n), tp_k_granule(layout));
}

static void plan_product(const struct tp_job* job, size_t index, const struct tp_choice* choice,
                         struct tp_product_plan* part) {
  const struct tp_product* product = &job->products[index];
  const struct tp_layout *layout = &product->layout, *first = &job->products[0].layout;
  const struct tp_family* family = layout->family;
  const struct k_cuts cuts =
      job->is_gated ? common_cuts(first, &job->products[1].layout) : cuts_of(layout);
  part->segment_k = cuts.segment_k;
  part->block_k = cuts.granule != 0 ? even_block(cuts.segment_k, choice->block_k, cuts.granule)
                                    : cuts.segment_k;
  part->strip_columns =
      tp_max(tp_min(choice->strip_columns, tp_widest_tile(family)), family->vector_columns);
  part->reads_columns = tp_reads_columns_in_place(product);
  part->packs_weights = !product->is_packed && !part->reads_columns &&
                        (choice->packs_weights || !tp_reads_rows_in_place(product));
  part->packed_columns = count_packed_columns(job, product, part);
  part->ragged_k = count_ragged_k(job, product, part);
  const bool needs_staging = (choice->copies_input && !part->reads_columns) ||
                             !tp_reads_in_place(family, &product->a, layout->k);
  part->reuses_input = job->is_gated && index == 1 && tp_stage_alike(first, layout) &&
                       part->reads_columns == tp_reads_columns_in_place(&job->products[0]);
  part->stages_input = needs_staging && !part->reuses_input;
  part->slice_k = part->prefetch_distance = part->prefetch_step = 0;
  part->joins_strips = false;
}

static void plan_fetching(const struct tp_product* product, bool slices, size_t block_m,
                          struct tp_product_plan* part) {
  const struct tp_layout* layout = &product->layout;
  const struct tp_family* family = layout->family;
  const size_t bits = tp_type_bits(family->weight_type);
  const size_t bytes_per_k =
      product->is_packed ? family->panel_columns * bits / 8 : product->b.row_stride * bits / 8;
  const size_t tiles = tp_count_tiles(family, part->strip_columns, tp_max(block_m, 1));
  const size_t strip_bytes = part->strip_columns * bits / 8;
  if (!product->is_packed && bytes_per_k > 2 * strip_bytes) {
    // Each row is its own stream.
    part->prefetch_distance = 2 * strip_bytes;
    part->prefetch_step = family->loop_k * bytes_per_k;
    return;
  }
  part->prefetch_step = tp_divide_up(family->loop_k * bytes_per_k, tiles);
  const size_t slice_k = tp_round_down(SLICE_BYTES / tp_max(bytes_per_k, 1), tp_k_granule(layout));
  if (slices && tiles > 1 && slice_k != 0 && slice_k < part->block_k) {
    part->slice_k = slice_k;
    part->prefetch_distance = slice_k * bytes_per_k;
  } else if (tiles == 1 || !product->is_packed) {
    part->prefetch_distance =
        STREAM_DISTANCE / tp_divide_up(part->strip_columns, family->panel_columns);
  }
}

// Columns that are read in place end before a prefetcher has picked them up. If they have no gaps,
// the next strip is fetched in order meanwhile.
static void plan_fetching_columns(const struct tp_product* product, struct tp_product_plan* part) {
  const size_t bytes_per_k = part->strip_columns * tp_type_bytes(product->b.type);
  if (product->b.column_stride == part->block_k &&
      bytes_per_k * part->block_k <= tp_cpu.l2_bytes / 4) {
    part->prefetch_distance = bytes_per_k * part->block_k;
    part->prefetch_step = bytes_per_k;
  }
}

static size_t blocks_of(size_t size, size_t block) {
  return size > block ? tp_divide_up(size, block) : size != 0;
}

static bool has_steps(const struct tp_job* job, const struct tp_product* product) {
  return product->before_count != 0 || job->after_count != 0;
}

// A strip of a few rows is too little work for each call of the steps, so their turns are wider.
static void plan_turns(const struct tp_job* job, struct tp_plan* plan) {
  enum { FEW_ROWS = 4 };
  const bool widens = plan->block_m <= FEW_ROWS && has_steps(job, job->products);
  plan->turn_columns =
      widens ? TP_MAX_STEP_ROW_BYTES / tp_type_bytes(job->sum_type) : plan->strip_columns;
  plan->takes_turns = widens || job->is_gated;
}

// Decides how the kernels meet a product's weights, now that the blocks are known.
static void plan_strips(const struct tp_job* job, size_t index, bool slices, struct tp_plan* plan) {
  const struct tp_product* product = &job->products[index];
  const struct tp_family* family = product->layout.family;
  struct tp_product_plan* part = &plan->products[index];
  const size_t block_m = plan->block_m;
  const size_t weight_bytes =
      job->batch.count * product->layout.k * job->n * tp_type_bits(family->weight_type) / 8;
  part->has_cold_weights = weight_bytes > tp_cpu.l3_bytes / 4;
  if (part->packs_weights || family->has_lanes_along_k) {
    return;
  }
  // Weights that fit in L2 with room to spare are not worth fetching early.
  const bool streams = !tp_stay_cached(family, weight_bytes, tp_cpu.l2_bytes / 4);
  if (streams && !part->reads_columns) {
    plan_fetching(product, slices, block_m, part);
  } else if (weight_bytes > tp_cpu.l2_bytes) {
    plan_fetching_columns(product, part);
  }
  const bool reads_start_in_place =
      product->start.type == TP_NONE ||
      (product->start.type == job->sum_type && product->start.column_stride == 1);
  part->joins_strips = (plan->takes_turns || !has_steps(job, product)) && reads_start_in_place &&
                       part->slice_k == 0 && part->strip_columns >= family->panel_columns &&
                       (!streams || tp_count_tiles(family, part->strip_columns, block_m) <= 1);
}

// The most that any product needs of each part of a task's scratch.
struct needs {
  size_t term_bytes;    // For each row.
  size_t input_stride;  // Of staged rows.
  size_t weight_bytes;
  bool sums;
  bool totals;
};

static void add_needs(struct needs* needs, const struct tp_job* job,
                      const struct tp_product* product, const struct tp_product_plan* part) {
  const struct tp_family* family = product->layout.family;
  needs->term_bytes = tp_max(needs->term_bytes, product->layout.format->stager->term_bytes);
  needs->sums |= has_steps(job, product) || part->slice_k != 0;
  needs->totals |= part->segment_k < product->layout.k;
  if (part->stages_input) {
    needs->input_stride = tp_max(needs->input_stride, tp_staged_stride(family, part->block_k));
  }
  // Rows that are read in place still have their ragged edge packed.
  const bool has_ragged_edge = (job->n & (family->vector_columns - 1U)) != 0;
  if (part->packs_weights || (!product->is_packed && !part->reads_columns && has_ragged_edge)) {
    const size_t column_bytes = tp_weight_panels(family, NULL, part->block_k, 1).column_bytes;
    needs->weight_bytes =
        tp_max(needs->weight_bytes, tp_size_product(column_bytes, part->packed_columns) + 1);
  }
}

static void lay_out_scratch(const struct tp_job* job, const struct needs* needs,
                            struct tp_plan* plan) {
  const size_t rows = plan->block_m;
  const size_t columns =
      plan->keeps_block_sums ? plan->block_n : tp_min(plan->block_n, plan->turn_columns);
  const size_t row_bytes = tp_align(columns * tp_type_bytes(job->sum_type), TP_CACHE_LINE);
  // An odd number of cache lines spreads long rows over all cache sets.
  plan->sums_stride = plan->keeps_block_sums ? row_bytes | TP_CACHE_LINE
                      : needs->sums          ? row_bytes
                                             : 0;
  const size_t totals_bytes = needs->totals ? tp_size_product(rows, columns * TP_TOTAL_BYTES) : 0;

  size_t end = tp_align(tp_size_product(rows, needs->term_bytes), TP_CACHE_LINE);
  for (size_t p = 0; p < job->product_count; p++) {
    struct tp_product_plan* part = &plan->products[p];
    part->input_offset = p == 0 || job->is_gated ? end : plan->products[0].input_offset;
    const size_t input_stride = part->reuses_input ? 0 : needs->input_stride;
    part->sums_offset =
        part->input_offset + tp_align(tp_size_product(rows, input_stride), TP_CACHE_LINE);
    part->totals_offset = part->sums_offset + tp_size_product(rows, plan->sums_stride);
    end = part->totals_offset + tp_align(totals_bytes, TP_CACHE_LINE);
  }
  plan->weights_offset = end;
  plan->work_offset = plan->weights_offset + tp_align(needs->weight_bytes, TP_CACHE_LINE);
  plan->scratch_bytes = plan->work_offset + (needs->weight_bytes != 0 ? TP_PACKING_BYTES : 0);
}

// Tasks can share k if no product follows, and the input needs no measuring of whole rows.
static size_t count_k_tasks(const struct tp_job* job, const struct tp_plan* plan) {
  const struct tp_layout* layout = &job->products[0].layout;
  const bool is_one_task = job->batch.count == 1 && plan->m_blocks == 1 && plan->n_blocks == 1;
  const bool can_share = is_one_task && job->product_count == 1 && layout->k != 0 &&
                         layout->format->stager->measure == NULL;
  return can_share ? tp_divide_up(layout->k, plan->products[0].segment_k) : 1;
}

bool tp_complete_plan(const struct tp_job* job, const struct tp_choice* choice,
                      struct tp_plan* plan) {
  plan->strip_columns = 1;
  plan->keeps_block_sums = job->product_count > 1 && !job->is_gated;
  for (size_t p = 0; p < job->product_count; p++) {
    plan_product(job, p, choice, &plan->products[p]);
    plan->keeps_block_sums |=
        plan->products[p].block_k < job->products[p].layout.k || plan->products[p].ragged_k != 0;
    plan->strip_columns = tp_max(plan->strip_columns, plan->products[p].strip_columns);
  }
  const struct tp_family* family = job->products[0].layout.family;
  const size_t main_rows =
      tp_main_rows(family, tp_first_width(family, family->panel_columns, job->n));
  plan->block_m = even_block(job->m, choice->block_m, choice->block_m >= main_rows ? main_rows : 1);
  plan->block_n = even_block(job->n, choice->block_n, plan->strip_columns);
  plan->m_blocks = blocks_of(job->m, plan->block_m);
  plan->n_blocks = blocks_of(job->n, plan->block_n);
  plan->k_tasks = choice->shares_k ? count_k_tasks(job, plan) : 1;
  plan->threads = tp_max(tp_min(choice->threads, tp_task_count(job, plan)), 1);

  plan_turns(job, plan);
  struct needs needs = {0};
  for (size_t p = 0; p < job->product_count; p++) {
    plan_strips(job, p, choice->slices, plan);
    add_needs(&needs, job, &job->products[p], &plan->products[p]);
  }
  lay_out_scratch(job, &needs, plan);
  const struct tp_product_plan* first = plan->products;
  plan->is_direct = tp_task_count(job, plan) == 1 && plan->sums_stride == 0 &&
                    (first->joins_strips || family->has_lanes_along_k) && needs.term_bytes == 0 &&
                    first->prefetch_step == 0 && job->products[0].is_packed &&
                    job->products[0].start.type == TP_NONE;
  const size_t shared_bytes =
      plan->k_tasks > 1
          ? tp_size_product(plan->k_tasks, tp_size_product(plan->block_m, plan->sums_stride))
          : 0;
  return plan->scratch_bytes <= TP_SCRATCH_BYTES && shared_bytes <= TP_SCRATCH_BYTES;
}

void tp_describe_plan(const struct tp_job* job, const struct tp_plan* plan,
                      struct tp_plan_info* info) {
  const struct tp_family* family = job->products[0].layout.family;
  const size_t columns = tp_first_width(family, plan->products[0].strip_columns, job->n);
  const size_t entry = plan->block_m > TP_SCHEDULED_ROWS ? 0 : plan->block_m;
  *info = (struct tp_plan_info){
      .kernel = family->kernels[TP_READ(tp_schedule_for(family, columns)->first[entry])].name,
      .block_m = plan->block_m,
      .block_n = plan->block_n,
      .block_k = plan->products[0].block_k,
      .threads = plan->threads,
      .predicted_seconds = 1e-9 * (double)tp_estimate(job, plan, false),
  };
}
