// The cost model: the time that a plan should take. docs/cost-model.md explains its terms.
#include "src/epilogue/epilogue.h"
#include "src/gemm/costs.h"
#include "src/gemm/plan.h"

// Fixed costs in nanoseconds, too small to be worth measuring per processor.
static const float call_time = 10;
static const float block_time = 9;
static const float strip_time = 7;
static const float kernel_call_time = 2;
static const float staged_row_time = 1;
static const float ragged_row_time = 0.5F;

// Of kernels that offset their input themselves.
static const float flip_cost = 1.03F;

// Of reads that no prefetcher follows.
static const float unaided_slowdown = 3;

// What memory could have delivered while a new stream gets going.
static const float stream_start_bytes = 8192;

// The share of a cache that data can fill before it starts to fall out.
static const float usable_share = 0.6F;
// The share of the shorter of computing and fetching that the longer does not hide.
static const float exposed = 0.15F;

static float larger(float a, float b) { return a > b ? a : b; }
static float smaller(float a, float b) { return a < b ? a : b; }

// The share of a working set that is gone from a cache by the time it is used again.
static float miss_rate(float bytes, size_t cache_bytes) {
  const float usable = usable_share * (float)cache_bytes;
  return smaller(larger(bytes - usable, 0) / usable, 1);
}

// Nanoseconds per byte read again after `distance` other bytes.
static float refetch_time(float distance) {
  const float from_memory = miss_rate(distance, tp_cpu.l3_bytes);
  const float from_l3 = miss_rate(distance, tp_cpu.l2_bytes) - from_memory;
  return from_l3 / TP_READ(tp_costs.machine[tp_l3_rate]) +
         from_memory / TP_READ(tp_costs.machine[tp_memory_rate]);
}

struct kernel_work {
  float k;
  float k_blocks;
};

static float rows_time(const struct tp_family* family, size_t columns, size_t rows,
                       struct kernel_work work) {
  const struct tp_schedule* schedule = tp_schedule_for(family, columns);
  const size_t main_rows = family->kernels[TP_READ(schedule->first[0])].rows;
  const size_t tiles = tp_main_tiles(rows, main_rows);
  const size_t left = rows - tiles * main_rows;
  const float slope = (float)tiles * TP_READ(schedule->slope[0]) + TP_READ(schedule->slope[left]);
  const float intercept =
      (float)tiles * TP_READ(schedule->intercept[0]) + TP_READ(schedule->intercept[left]);
  return slope * work.k + (intercept + kernel_call_time) * work.k_blocks;
}

// All strips of the main width, then the narrower ones that finish the columns.
static float kernel_time(const struct tp_job* job, const struct tp_plan* plan,
                         const struct tp_family* family, size_t strip_columns,
                         struct kernel_work work) {
  const size_t last_rows = job->m - (plan->m_blocks - 1) * plan->block_m;
  size_t left = tp_align(job->n, family->vector_columns);
  float time = 0;
  for (size_t columns = strip_columns; left != 0; columns /= 2) {
    const size_t strips = left >> __builtin_ctzll(columns);
    if (strips != 0) {
      const float full_blocks =
          plan->m_blocks > 1
              ? (float)(plan->m_blocks - 1) * rows_time(family, columns, plan->block_m, work)
              : 0;
      time += (float)strips * (full_blocks + rows_time(family, columns, last_rows, work));
      left -= strips * columns;
    }
  }
  return time;
}

// In passes over a tile that cost as much as a conversion.
static float step_passes(const struct tp_step* steps, size_t count) {
  float passes = 0;
  for (size_t i = 0; i < count; i++) {
    passes += (float)tp_step_traits[steps[i].kind].cost;
  }
  return passes;
}

struct times {
  float computing;
  float fetching;
};

static struct times product_times(const struct tp_job* job, const struct tp_plan* plan, size_t p,
                                  bool is_cold) {
  const struct tp_product* product = &job->products[p];
  const struct tp_product_plan* part = &plan->products[p];
  const struct tp_family* family = product->layout.family;
  const float m = (float)job->m, n = (float)job->n, k = (float)product->layout.k;
  const float block_m = (float)plan->block_m, block_n = (float)plan->block_n,
              block_k = (float)part->block_k;
  const float m_blocks = (float)plan->m_blocks, n_blocks = (float)plan->n_blocks;
  const float k_blocks =
      part->block_k < product->layout.k ? (float)tp_divide_up(product->layout.k, part->block_k) : 1;
  const float strip_columns = smaller((float)part->strip_columns, n);
  const float input_size = (float)tp_type_bytes(family->input_type);
  const float weight_size = (float)tp_type_bits(family->weight_type) / 8;
  const float sum_size = (float)tp_type_bytes(job->sum_type);
  const float a_block = block_m * block_k * input_size;
  const float convert_time = 1 / TP_READ(tp_costs.machine[tp_convert_rate]);

  const float used = family->has_lanes_along_k ? (float)job->n / (float)family->vector_columns : 1;
  const float calls =
      part->slice_k != 0 ? k_blocks * (float)tp_divide_up(part->block_k, part->slice_k) : k_blocks;
  float computing = kernel_time(job, plan, family, part->strip_columns,
                                (struct kernel_work){k * used, calls * (0.3F + 0.7F * used)}) +
                    block_time * m_blocks * n_blocks * k_blocks;
  computing += part->joins_strips ? -kernel_call_time * m_blocks * (n / strip_columns - n_blocks)
                                  : strip_time * m_blocks * k_blocks * n / strip_columns;
  if (!part->stages_input && product->a.type != family->input_type) {
    computing *= flip_cost;
    computing += (product->layout.k & (family->k_step - 1U)) != 0
                     ? ragged_row_time * m * n / strip_columns
                     : 0;
  }
  if (part->stages_input) {
    const bool quantizes = product->layout.format->stager->quantizes;
    // A block that leaves L1 as it is written takes longer.
    const float slowdown = 1 + 0.3F * miss_rate(a_block, 3 * TP_L1_BYTES / 2) +
                           0.7F * miss_rate(a_block, tp_cpu.l2_bytes / 2);
    computing +=
        n_blocks * m *
        (k * (quantizes ? 12 : input_size) * convert_time * slowdown + k_blocks * staged_row_time);
  }
  if (part->packs_weights) {
    computing += m_blocks * k * n * weight_size *
                 (product->b.column_stride == 1 ? convert_time
                                                : 1 / TP_READ(tp_costs.machine[tp_pack_rate]));
  }
  computing +=
      step_passes(product->before, product->before_count) * m * n * sum_size * convert_time;

  // Each operand is fetched once per use, from whichever cache still holds it.
  const float a_size = (float)tp_type_bytes(product->a.type);
  const float a_bytes = m * k * a_size;
  const float w_bytes = k * n * weight_size;
  const float c_bytes = m * n * (float)tp_type_bytes(job->c.type);

  const float w_strip =
      (part->slice_k != 0 ? (float)part->slice_k : block_k) * strip_columns * weight_size;
  const float tiles = larger(m / (float)tp_main_rows(family, family->panel_columns), 1);
  float fetching = (a_bytes + w_bytes + c_bytes) *
                   refetch_time((float)job->batch.count * (a_bytes + w_bytes + c_bytes));
  fetching += (n_blocks - 1) * a_bytes * refetch_time(a_bytes + k * block_n * weight_size);
  fetching +=
      (m_blocks - 1) * w_bytes * refetch_time(k * block_n * weight_size + block_m * k * a_size);
  fetching +=
      (k_blocks - 1) * 2 * m * n * sum_size *
      refetch_time(block_m * block_n * sum_size + block_k * block_n * weight_size + a_block);
  fetching +=
      (n / strip_columns - n_blocks) * m * k * input_size * refetch_time(a_block + 2 * w_strip);
  // Each jump within the weights restarts the processor's prefetcher.
  fetching += m_blocks * k_blocks * n / strip_columns * stream_start_bytes * refetch_time(w_bytes);
  fetching += larger(tiles - m_blocks, 0) * w_bytes * refetch_time(1.5F * w_strip);
  if (part->joins_strips) {
    // The first few rows of weights that a tile reads from L2 compete with the last tile's stores.
    const float contested = n * smaller(k * weight_size + sum_size, 32);
    computing += (tiles - 1) * contested *
                 miss_rate(k * block_n * weight_size + 8 * block_n, TP_L1_BYTES) * convert_time / 8;
  }
  if (!product->is_packed && !part->packs_weights) {
    // Rows of plain weights lie far apart: they share cache sets, and no prefetcher follows them.
    const float spread = block_k * smaller((float)product->b.row_stride * weight_size, 4096);
    fetching += (tiles - 1) * w_bytes * refetch_time(spread);
    computing += unaided_slowdown * w_bytes * refetch_time(w_bytes) * miss_rate(spread, 256 << 10);
  }
  if (part->packs_weights) {
    // Packing waits for its source, with no arithmetic to hide behind.
    computing += (product->b.column_stride == 1 ? unaided_slowdown : 1) * m_blocks * w_bytes *
                 refetch_time(w_bytes);
  }
  if (is_cold && product->is_packed && w_bytes > (float)tp_cpu.l2_bytes) {
    // Only the first block of rows can hide the wait for memory.
    const float jumps = part->prefetch_distance != 0 ? k_blocks * n / strip_columns : 0;
    const float waiting =
        (w_bytes + jumps * stream_start_bytes) / TP_READ(tp_costs.machine[tp_memory_rate]);
    computing += larger(waiting - computing / m_blocks, 0);
  }
  return (struct times){computing, fetching};
}

float tp_estimate(const struct tp_job* job, const struct tp_plan* plan, bool is_cold) {
  const size_t tasks = tp_task_count(job, plan);
  if (tasks == 0) {
    return call_time;
  }
  const float tile_bytes = (float)job->m * (float)job->n * (float)tp_type_bytes(job->sum_type);
  struct times total = {step_passes(job->after, job->after_count) * tile_bytes /
                            TP_READ(tp_costs.machine[tp_convert_rate]),
                        0};
  for (size_t p = 0; p < job->product_count; p++) {
    const struct times times = product_times(job, plan, p, is_cold);
    total.computing += times.computing;
    total.fetching += times.fetching;
  }
  const float serial =
      (float)job->batch.count * (larger(total.computing, total.fetching) +
                                 exposed * smaller(total.computing, total.fetching));
  if (plan->threads == 1) {
    return call_time + serial;
  }
  // The slowest thread gets whole tasks, and threads never keep exactly in step.
  const float task_time = serial / (float)job->batch.count * (float)plan->block_m / (float)job->m *
                          (float)plan->block_n / (float)job->n / (float)plan->k_tasks;
  const float rounds = (float)tp_divide_up(tasks, plan->threads);
  const float busiest =
      smaller(rounds * task_time, serial / (float)plan->threads + task_time) + 0.03F * task_time;
  return call_time + busiest +
         TP_READ(tp_costs.machine[tp_wake_time]) * (1.75F + 0.125F * (float)plan->threads);
}
