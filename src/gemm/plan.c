#include "src/gemm/plan.h"

#include "src/base/scratch.h"
#include "src/gemm/costs.h"
#include "src/packing/input.h"

// Two slices fit in L1. A stream is fetched about as far ahead as memory delivers in its
// latency.
enum { SLICE_BYTES = TP_L1_BYTES / 2, STREAM_DISTANCE = 3 << 10 };

bool tp_can_read_weights_in_place(const struct tp_product* product) {
  const struct tp_family* family = product->layout.family;
  return product->b.type == family->weight_type && product->b.column_stride == 1 &&
         family->unit_bytes == tp_type_bytes(family->weight_type) &&
         (product->layout.k & (family->k_step - 1U)) == 0 && tp_input_offset(family) == 0;
}

// The least size that needs no more blocks than `limit` does, so that the last is not a sliver.
static size_t even_block(size_t size, size_t limit, size_t granule) {
  if (limit >= size) {
    return size;
  }
  const size_t blocks = tp_divide_up(size, tp_round_up(limit, granule));
  return tp_min(tp_round_up(tp_divide_up(size, blocks), granule), size);
}

static struct tp_product_plan plan_product(const struct tp_product* product,
                                           const struct tp_choice* choice) {
  const struct tp_layout* layout = &product->layout;
  const struct tp_family* family = layout->family;
  return (struct tp_product_plan){
      .block_k = family->is_thin ? layout->k
                                 : even_block(layout->k, choice->block_k,
                                              layout->block_k != 0 ? layout->block_k : 16),
      .strip_columns = tp_max(tp_min(choice->strip_columns, tp_costs.widest[family->id]),
                              family->vector_columns),
      .stages_input = choice->copies_input || !tp_reads_in_place(family, &product->a, layout->k),
      .packs_weights =
          !product->is_packed && (choice->packs_weights || !tp_can_read_weights_in_place(product)),
  };
}

static void plan_fetching(const struct tp_product* product, bool slices, size_t block_m,
                          struct tp_product_plan* part) {
  const struct tp_layout* layout = &product->layout;
  const struct tp_family* family = layout->family;
  const size_t bits = tp_type_bits(family->weight_type);
  const size_t bytes_per_k =
      product->is_packed ? family->panel_columns * bits / 8 : product->b.row_stride * bits / 8;
  const size_t tiles = tp_divide_up(
      tp_max(block_m, 1), tp_main_rows(family, tp_min(part->strip_columns, family->panel_columns)));
  const size_t strip_bytes = part->strip_columns * bits / 8;
  if (!product->is_packed && bytes_per_k > 2 * strip_bytes) {
    // Each row is its own stream.
    part->prefetch_distance = 2 * strip_bytes;
    part->prefetch_step = family->loop_k * bytes_per_k;
    return;
  }
  part->prefetch_step = tp_divide_up(family->loop_k * bytes_per_k, tiles);
  const size_t slice_k = tp_round_down(SLICE_BYTES / tp_max(bytes_per_k, 1),
                                       layout->block_k != 0 ? layout->block_k : 16);
  if (slices && tiles > 1 && slice_k != 0 && slice_k < part->block_k) {
    part->slice_k = slice_k;
    part->prefetch_distance = slice_k * bytes_per_k;
  } else if (tiles == 1 || !product->is_packed) {
    part->prefetch_distance = STREAM_DISTANCE;
  }
}

static size_t blocks_of(size_t size, size_t block) {
  return size > block ? tp_divide_up(size, block) : size != 0;
}

bool tp_complete_plan(const struct tp_job* job, const struct tp_choice* choice,
                      struct tp_plan* plan) {
  size_t column_granule = 1;
  plan->keeps_block_sums = job->product_count > 1;
  for (size_t p = 0; p < job->product_count; p++) {
    plan->products[p] = plan_product(&job->products[p], choice);
    plan->keeps_block_sums |= plan->products[p].block_k < job->products[p].layout.k;
    column_granule = tp_max(column_granule, plan->products[p].strip_columns);
  }
  const struct tp_family* family = job->products[0].layout.family;
  const size_t main_rows =
      tp_main_rows(family, tp_first_width(family, family->panel_columns, job->n));
  plan->block_m = even_block(job->m, choice->block_m, choice->block_m >= main_rows ? main_rows : 1);
  plan->block_n = even_block(job->n, choice->block_n, column_granule);
  plan->m_blocks = blocks_of(job->m, plan->block_m);
  plan->n_blocks = blocks_of(job->n, plan->block_n);
  plan->threads =
      tp_max(tp_min(choice->threads, job->batch.count * plan->m_blocks * plan->n_blocks), 1);

  size_t row_term_bytes = 0, input_stride = 0, weight_bytes = 0;
  bool needs_sums = plan->keeps_block_sums;
  for (size_t p = 0; p < job->product_count; p++) {
    const struct tp_product* product = &job->products[p];
    struct tp_product_plan* part = &plan->products[p];
    // Weights that fit in L2 with room to spare are not worth fetching early.
    const size_t all_weights = job->batch.count * product->layout.k * job->n *
                               tp_type_bits(product->layout.family->weight_type) / 8;
    const bool streams = all_weights > tp_cpu.l2_bytes / 4;
    part->has_cold_weights = all_weights > tp_cpu.l3_bytes / 4;
    if (streams && !part->packs_weights && !product->layout.family->is_thin) {
      plan_fetching(product, choice->slices, plan->block_m, part);
    }
    family = product->layout.family;
    const bool has_steps = product->before_count != 0 || job->after_count != 0;
    needs_sums |= has_steps || part->slice_k != 0;
    part->joins_strips =
        !part->packs_weights && !family->is_thin && !has_steps && part->slice_k == 0 &&
        part->strip_columns >= family->panel_columns &&
        (!streams || plan->block_m <= tp_main_rows(family, family->panel_columns)) &&
        (product->start.type == TP_NONE ||
         (product->start.type == job->tile_type && product->start.column_stride == 1));
    if (product->row_terms >= tp_quantized_rows) {
      row_term_bytes = sizeof(struct xnn_quantization_params);
    }
    if (part->stages_input) {
      input_stride = tp_max(input_stride, tp_max(tp_staged_stride(family, part->block_k), 1));
    }
    // Weights that are read in place still have their ragged edge packed.
    if (part->packs_weights ||
        (!product->is_packed && (job->n & (family->vector_columns - 1U)) != 0)) {
      weight_bytes =
          tp_max(weight_bytes,
                 tp_size_product(tp_weight_panels(family, NULL, part->block_k, 1).column_bytes,
                                 part->strip_columns) +
                     1);
    }
  }
  const size_t sums_columns =
      plan->keeps_block_sums ? plan->block_n : tp_min(plan->block_n, column_granule);
  plan->sums_stride = needs_sums
                          ? tp_align(sums_columns * tp_type_bytes(job->tile_type), TP_CACHE_LINE) |
                                (plan->keeps_block_sums ? TP_CACHE_LINE : 0)
                          : 0;
  plan->input_offset = tp_align(tp_size_product(plan->block_m, row_term_bytes), TP_CACHE_LINE);
  plan->sums_offset =
      plan->input_offset + tp_align(tp_size_product(plan->block_m, input_stride), TP_CACHE_LINE);
  plan->weights_offset = plan->sums_offset + tp_size_product(plan->block_m, plan->sums_stride);
  plan->work_offset = plan->weights_offset + tp_align(weight_bytes, TP_CACHE_LINE);
  plan->scratch_bytes = plan->work_offset + (weight_bytes != 0 ? TP_PACKING_BYTES : 0);
  return plan->scratch_bytes <= TP_SCRATCH_BYTES;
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
