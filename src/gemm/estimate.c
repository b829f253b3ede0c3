// The cost model: the time that a plan should take, in nanoseconds, as a sum of terms.
// docs/cost-model.md says what each term is worth.
#include <math.h>

#include "src/epilogue/epilogue.h"
#include "src/gemm/costs.h"
#include "src/gemm/plan.h"

// These do not call the C library, as fmaxf() and fminf() may.
static float larger(float a, float b) { return a > b ? a : b; }
static float smaller(float a, float b) { return a < b ? a : b; }

// ---- The machine ----

// Nanoseconds per byte, for one thread.
struct byte_times {
  float l3;
  float memory;
  float convert;
};

// Threads share L3 and memory. A processor with more cores also has more of both, but not in
// proportion, so from two threads on the total rate grows with the square root of their number.
static float rate_per_thread(float alone, float of_pair, size_t threads) {
  return threads > 1 ? of_pair / sqrtf(2 * (float)threads) : alone;
}

static struct byte_times byte_times_for(size_t threads) {
  const float l3 = TP_READ(tp_costs.machine[tp_l3_rate]);
  return (struct byte_times){
      .l3 = 1 / rate_per_thread(l3, 2 * l3, threads),
      .memory = 1 / rate_per_thread(TP_READ(tp_costs.machine[tp_memory_rate]),
                                    TP_READ(tp_costs.machine[tp_pair_memory_rate]), threads),
      .convert = 1 / TP_READ(tp_costs.machine[tp_convert_rate])};
}

// The share of a working set that is gone from a cache by the time it is used again. Data starts
// to fall out well before the cache is full.
static float miss_rate(float bytes, size_t cache_bytes) {
  const float usable_share = 0.6F;
  const float usable = usable_share * (float)cache_bytes;
  return smaller(larger(bytes - usable, 0) / usable, 1);
}

// The time to read a byte again after `distance` other bytes. Kernels hide the time of L2.
static float time_to_read_again(const struct byte_times* per_byte, float distance) {
  const float from_memory = miss_rate(distance, tp_cpu.l3_bytes);
  const float from_l3 = miss_rate(distance, tp_cpu.l2_bytes) - from_memory;
  return from_l3 * per_byte->l3 + from_memory * per_byte->memory;
}

// ---- One product under a plan ----

struct product {
  const struct tp_job* job;
  const struct tp_plan* plan;
  const struct tp_product* operands;
  const struct tp_product_plan* part;
  const struct tp_family* family;
  struct byte_times per_byte;  // Beside the other threads.
  struct byte_times per_byte_alone;

  float m, n, k;
  float block_m, block_n, block_k;
  float m_blocks, n_blocks, k_blocks;
  float strip_columns;
  float strips;  // Across n.
  float tiles;   // Down m.

  // Bytes of an element. A is the caller's, and the input is what kernels read.
  float a_size, input_size, weight_size, sum_size;
  float a_bytes, weight_bytes;  // Of the whole operands.
  float input_block_bytes;
  float strip_bytes;  // Of the weights that the tiles of a strip share.
};

static void describe(struct product* p, const struct tp_job* job, const struct tp_plan* plan,
                     size_t index) {
  p->job = job;
  p->plan = plan;
  p->operands = &job->products[index];
  p->part = &plan->products[index];
  p->family = p->operands->layout.family;
  const size_t k = p->operands->layout.k, block_k = p->part->block_k;
  p->m = (float)job->m;
  p->n = (float)job->n;
  p->k = (float)k;
  p->block_m = (float)plan->block_m;
  p->block_n = (float)plan->block_n;
  p->block_k = (float)block_k;
  p->m_blocks = (float)plan->m_blocks;
  p->n_blocks = (float)plan->n_blocks;
  p->k_blocks = block_k < k ? (float)tp_divide_up(k, block_k) : 1;
  p->strip_columns = smaller((float)p->part->strip_columns, p->n);
  p->strips = p->n / p->strip_columns;
  p->tiles = larger(p->m / (float)tp_main_rows(p->family, p->family->panel_columns), 1);
  p->a_size = (float)tp_type_bytes(p->operands->a.type);
  p->input_size = (float)tp_type_bytes(p->family->input_type);
  p->weight_size = (float)tp_type_bits(p->family->weight_type) / 8;
  p->sum_size = (float)tp_type_bytes(job->sum_type);
  p->a_bytes = p->m * p->k * p->a_size;
  p->weight_bytes = p->k * p->n * p->weight_size;
  p->input_block_bytes = p->block_m * p->block_k * p->input_size;
  p->strip_bytes = (p->part->slice_k != 0 ? (float)p->part->slice_k : p->block_k) *
                   p->strip_columns * p->weight_size;
}

static float refetch(const struct product* p, float distance) {
  return time_to_read_again(&p->per_byte, distance);
}

// ---- Computing: the terms during which the core is busy, or waits with nothing else to do ----

// The tiles that cover `rows` rows of a strip, each of which is started `starts` times.
static float rows_time(const struct tp_family* family, size_t columns, size_t rows, float k,
                       float starts) {
  const struct tp_schedule* schedule = tp_schedule_for(family, columns);
  const size_t main_rows = tp_main_rows(family, columns);
  const size_t tiles = tp_main_tiles(rows, main_rows);
  const size_t left = rows - tiles * main_rows;
  const float slope = (float)tiles * TP_READ(schedule->slope[0]) + TP_READ(schedule->slope[left]);
  const float intercept =
      (float)tiles * TP_READ(schedule->intercept[0]) + TP_READ(schedule->intercept[left]);
  return slope * k + intercept * starts;
}

// All strips of the main width, then the narrower ones that finish the columns.
static float kernels(const struct product* p) {
  const struct tp_plan* plan = p->plan;
  const size_t slices =
      p->part->slice_k != 0 ? tp_divide_up(p->part->block_k, p->part->slice_k) : 1;
  // A thin kernel's cost is for a whole vector of columns, and it skips those that are missing.
  const float used = p->family->has_lanes_along_k ? p->n / p->family->vector_columns : 1;
  const float k = p->k * used, starts = p->k_blocks * (float)slices * (0.3F + 0.7F * used);
  const size_t last_rows = p->job->m - (plan->m_blocks - 1) * plan->block_m;
  size_t left = tp_align(p->job->n, p->family->vector_columns);
  float time = 0;
  for (size_t columns = p->part->strip_columns; left != 0; columns /= 2) {
    const size_t strips = left >> __builtin_ctzll(columns);
    if (strips != 0) {
      const float full_block =
          plan->m_blocks > 1 ? rows_time(p->family, columns, plan->block_m, k, starts) : 0;
      time += (float)strips * ((p->m_blocks - 1) * full_block +
                               rows_time(p->family, columns, last_rows, k, starts));
      left -= strips * columns;
    }
  }
  return time;
}

// Each chunk of rows decodes quantized blocks anew.
static float decoding(const struct product* p, float kernel_time) {
  if (p->family->scaling != tp_quantized_blocks) {
    return 0;
  }
  const float rows_per_decoding = 1.3F;
  const float chunks = p->m_blocks * (float)tp_divide_up(p->plan->block_m, TP_CHUNK_ROWS);
  return (chunks - 1) * rows_per_decoding * kernel_time / p->m;
}

// The loops around the kernels set up each block, and each strip unless one call takes them all.
static float loop_overhead(const struct product* p) {
  const float setup_time = 9;
  const float calls = p->n_blocks + (p->part->joins_strips ? 0 : p->strips);
  return setup_time * p->m_blocks * p->k_blocks * calls;
}

// Each block of columns converts or quantizes the input anew.
static float staging(const struct product* p) {
  const float quantized_size = 12;  // Quantizing a value takes as long as converting these bytes.
  const float size = p->operands->layout.format->stager->quantizes ? quantized_size : p->input_size;
  const float row_start_time = 1;
  const float row_time = p->k * size * p->per_byte.convert + p->k_blocks * row_start_time;
  return p->part->stages_input ? p->n_blocks * p->m * row_time : 0;
}

// 512-bit stores outrun L2, so staging takes longer once its block leaves L1, and twice as long
// once it leaves L2.
static float staging_spills(const struct product* p) {
  const float share = 0.3F * miss_rate(p->input_block_bytes, 3 * TP_L1_BYTES / 2) +
                      0.7F * miss_rate(p->input_block_bytes, tp_cpu.l2_bytes / 2);
  return tp_has_512_bits(p->family) ? share * staging(p) : 0;
}

// VNNI kernels that read int8 in place add its offset themselves, and copy each row's ragged end.
static float offsetting(const struct product* p, float kernel_time) {
  if (p->part->stages_input || p->operands->a.type == p->family->input_type) {
    return 0;
  }
  const float slowdown = 0.03F, ragged_row_time = 0.5F;
  const bool is_ragged = (p->operands->layout.k & (p->family->k_step - 1U)) != 0;
  return slowdown * kernel_time + (is_ragged ? ragged_row_time * p->m * p->strips : 0);
}

// Per byte. A strip of plain [k][n] weights is a short piece of each of many rows. No prefetcher
// follows that, so a thread waits for latency, unless its share of the bandwidth is less still.
static float scattered_fetch(const struct product* p) {
  const float slowdown = 3;
  return larger(slowdown * time_to_read_again(&p->per_byte_alone, p->weight_bytes),
                refetch(p, p->weight_bytes));
}

// Each block of rows packs plain weights anew, and waits for them as it does.
static float packing(const struct product* p) {
  if (!p->part->packs_weights) {
    return 0;
  }
  // Strips that are packed together share the wait for each row.
  const float share = (float)p->part->strip_columns / (float)p->part->packed_columns;
  const float per_byte =
      p->operands->b.column_stride == 1
          ? p->per_byte.convert + larger(share * scattered_fetch(p), refetch(p, p->weight_bytes))
          : 1 / TP_READ(tp_costs.machine[tp_pack_rate]) + refetch(p, p->weight_bytes);
  return p->m_blocks * p->weight_bytes * per_byte;
}

// Plain [k][n] weights whose last vector is not full have it packed, a row at a time.
static float ragged_edge(const struct product* p) {
  const float row_size = 512;  // A row takes as long as converting these bytes.
  const bool has_edge = !p->operands->is_packed && p->operands->b.column_stride == 1 &&
                        (p->job->n & (p->family->vector_columns - 1U)) != 0;
  const float rows = p->k - (float)p->part->ragged_k;
  return has_edge ? p->m_blocks * rows * row_size * p->per_byte.convert : 0;
}

// The cache that a strip of plain weights takes up when it is read in place. Rows that lie far
// apart share cache sets, so each counts as its whole stride, up to a page.
static float strip_spread(const struct product* p) {
  const bool is_in_place = !p->operands->is_packed && !p->part->packs_weights;
  return is_in_place ? p->block_k * smaller((float)p->operands->b.row_stride * p->weight_size, 4096)
                     : 0;
}

// Kernels wait for such weights once a block has more rows than the prefetcher has streams.
static float scattered_weights(const struct product* p) {
  const size_t streams = 64;
  return p->weight_bytes * scattered_fetch(p) * miss_rate(strip_spread(p), streams * 4096);
}

// When k is short, a tile's first loads of weights from L2 queue behind the last tile's 512-bit
// stores.
static float contested_loads(const struct product* p) {
  if (!p->part->joins_strips || !tp_has_512_bits(p->family)) {
    return 0;
  }
  const float column_bytes = p->k * p->weight_size + 2 * p->sum_size;
  const float contested = p->n * smaller(p->k * p->weight_size + p->sum_size, 32);
  return (p->tiles - 1) * contested * miss_rate(p->block_n * column_bytes, TP_L1_BYTES) *
         p->per_byte.convert / 8;
}

// Sums are stored after one block of k and loaded for the next, which takes time unless a block of
// them fits in L1.
static float waiting_sums(const struct product* p) {
  return (p->k_blocks - 1) * 2 * p->m * p->n * p->sum_size * p->per_byte.convert *
         miss_rate(p->block_m * p->block_n * p->sum_size, TP_L1_BYTES);
}

// The fused steps, whose costs are in conversions of the sums.
static float steps_time(const struct product* p, const struct tp_step* steps, size_t count) {
  float passes = 0;
  for (size_t i = 0; i < count; i++) {
    passes += (float)tp_step_traits[steps[i].kind].cost;
  }
  return passes * p->m * p->n * p->sum_size * p->per_byte.convert;
}

// Cold weights come from memory while the first block of rows runs, and only it can hide that.
static float cold_weights(const struct product* p, float computing_time) {
  if (!p->operands->is_packed ||
      tp_stay_cached(p->family, (size_t)p->weight_bytes, tp_cpu.l2_bytes)) {
    return 0;
  }
  // Kernels that prefetch straight ahead miss the jump from each block of k to the next panel, and
  // memory could have delivered this much meanwhile.
  const float jump_bytes = 8192;
  const float jumps = p->k_blocks * larger(p->n / p->family->panel_columns, 1);
  const float lost = p->part->prefetch_distance != 0 ? jumps * jump_bytes : 0;
  return larger((p->weight_bytes + lost) * p->per_byte.memory - computing_time / p->m_blocks, 0);
}

static float computing(const struct product* p, bool is_cold) {
  const float kernel_time = kernels(p);
  const float time = kernel_time + offsetting(p, kernel_time) + decoding(p, kernel_time) +
                     loop_overhead(p) + staging(p) + staging_spills(p) + packing(p) +
                     ragged_edge(p) + scattered_weights(p) + contested_loads(p) + waiting_sums(p) +
                     steps_time(p, p->operands->before, p->operands->before_count);
  return time + (is_cold ? cold_weights(p, time) : 0);
}

// ---- Fetching: the terms that run beside computing. Each is some bytes, times how often they are
// read again, times refetch() of all that is touched in between. ----

// Everything is read once, after all the rest of the call before.
static float first_use(const struct product* p) {
  const float bytes =
      p->a_bytes + p->weight_bytes + p->m * p->n * (float)tp_type_bytes(p->job->c.type);
  return bytes * refetch(p, (float)p->job->batch.count * bytes);
}

static float weights_of_columns(const struct product* p) {
  return p->k * p->block_n * p->weight_size;
}

// Each block of columns reads all of A.
static float input_per_block(const struct product* p) {
  return (p->n_blocks - 1) * p->a_bytes * refetch(p, p->a_bytes + weights_of_columns(p));
}

// Each strip reads the block of input, which limits the rows of a block.
static float input_per_strip(const struct product* p) {
  return (p->strips - p->n_blocks) * p->m * p->k * p->input_size *
         refetch(p, p->input_block_bytes + 2 * p->strip_bytes);
}

// Each block of rows reads the weights.
static float weights_per_block(const struct product* p) {
  return (p->m_blocks - 1) * p->weight_bytes *
         refetch(p, weights_of_columns(p) + p->block_m * p->k * p->a_size);
}

// Each tile reads the strip, which limits the k of a block. Input in between adds about half.
static float weights_per_tile(const struct product* p) {
  return larger(p->tiles - p->m_blocks, 0) * p->weight_bytes * refetch(p, 1.5F * p->strip_bytes);
}

// The same for plain weights that are read in place, which take up more cache than their size.
static float spread_per_tile(const struct product* p) {
  return (p->tiles - 1) * p->weight_bytes * refetch(p, strip_spread(p));
}

static float fetching(const struct product* p) {
  return first_use(p) + input_per_block(p) + input_per_strip(p) + weights_per_block(p) +
         weights_per_tile(p) + spread_per_tile(p);
}

// ---- The whole job ----

// When two things happen at once, the longer hides all but this share of the shorter.
static const float exposed = 0.15F;

// The time of all tasks together, if `readers` threads share L3 and memory.
static float total_time(const struct tp_job* job, const struct tp_plan* plan, size_t readers,
                        bool is_cold) {
  struct product p;
  p.per_byte_alone = byte_times_for(1);
  p.per_byte = readers > 1 ? byte_times_for(readers) : p.per_byte_alone;
  float busy = 0, fetch = 0;
  for (size_t index = 0; index < job->product_count; index++) {
    describe(&p, job, plan, index);
    busy += computing(&p, is_cold);
    busy += index + 1 == job->product_count ? steps_time(&p, job->after, job->after_count) : 0;
    fetch += fetching(&p);
  }
  return (float)job->batch.count * (larger(busy, fetch) + exposed * smaller(busy, fetch));
}

// Waking the pool and waiting for it take twice the wake time for two threads, and longer for more.
static float waking(size_t threads) {
  return TP_READ(tp_costs.machine[tp_wake_time]) * (2 + (float)(threads - 2) / 8);
}

// The job waits for its busiest thread, or for the bandwidth that all of them share.
static float parallel_time(const struct tp_job* job, const struct tp_plan* plan, bool is_cold) {
  const float threads = (float)plan->threads;
  const float total = total_time(job, plan, 1, is_cold), fair_share = total / threads;
  const float task_time = total / (float)job->batch.count * (float)plan->block_m / (float)job->m *
                          (float)plan->block_n / (float)job->n / (float)plan->k_tasks;
  // Threads take whole tasks, so one does up to a task more than its share.
  const float rounds = (float)tp_divide_up(tp_task_count(job, plan), plan->threads);
  const float busiest = smaller(rounds * task_time, fair_share + task_time);
  // Those that end early leave their bandwidth to it, which hides most of its extra work.
  const float sharing =
      total_time(job, plan, plan->threads, is_cold) / threads + exposed * (busiest - fair_share);
  // Threads never keep exactly in step, which smaller tasks even out.
  const float drift = 0.03F;
  return waking(plan->threads) + larger(busiest, sharing) + drift * task_time;
}

float tp_estimate(const struct tp_job* job, const struct tp_plan* plan, bool is_cold) {
  const float call_time = 10;
  if (tp_task_count(job, plan) == 0) {
    return call_time;
  }
  return call_time + (plan->threads > 1 ? parallel_time(job, plan, is_cold)
                                        : total_time(job, plan, 1, is_cold));
}
