// The one loop nest:
//
//   tasks      block_m x block_n of the output, spread over threads
//   products
//   k blocks   the block of input stays in L2
//   strips     the strip of weights stays in L1 or L2, while the next is prefetched
//   slices     for a few rows only: parts of a strip that stay in L1
//   tiles      the sums stay in registers
#include "src/gemm/run.h"

#include <string.h>

#include "src/base/parallel.h"
#include "src/epilogue/epilogue.h"
#include "src/gemm/costs.h"
#include "src/packing/column_sums.h"
#include "src/packing/copy.h"
#include "src/packing/input.h"
#include "src/registry/registry.h"

struct run {
  const struct tp_job* job;
  const struct tp_plan* plan;
};

struct task {
  const struct tp_job* job;
  const struct tp_plan* plan;
  size_t row;
  size_t rows;
  size_t column;
  size_t end_column;
  size_t a_offset;  // Bytes to this problem of the batch.
  size_t b_offset;
  size_t c_offset;
  char* scratch;
};

// What a strip needs that is not in scratch.
struct strip_buffers {
  _Alignas(TP_CACHE_LINE) char start[TP_MAX_STRIP_COLUMNS * sizeof(float)];
  int32_t offsets[TP_MAX_STRIP_COLUMNS];
  struct tp_finish finish;
};

// One product of a task, at one block of k.
struct pass {
  const struct tp_product* product;
  const struct tp_product_plan* plan;
  const struct tp_family* family;
  struct tp_packed packed;
  size_t first_k;
  size_t k;
  bool is_first_product;
  bool is_last_product;
  bool is_last_block;
  struct tp_strip strip;
  struct strip_buffers buffers;
};

TP_INLINE void run_kernels(const struct tp_family* family, size_t columns, struct tp_strip* strip,
                           size_t rows) {
  const struct tp_schedule* schedule = tp_schedule_for(family, columns);
  size_t row = 0;
  if (rows > TP_SCHEDULED_ROWS) {
    const struct tp_kernel* kernel = &family->kernels[TP_READ(schedule->first[0])];
    row = tp_main_tiles(rows, kernel->rows) * kernel->rows;
    kernel->run(strip, 0, row);
  }
  while (row < rows) {
    const struct tp_kernel* kernel = &family->kernels[TP_READ(schedule->first[rows - row])];
    kernel->run(strip, row, row + kernel->rows);
    row += kernel->rows;
  }
}

static const struct xnn_quantization_params* find_row_terms(const struct task* task,
                                                            const struct tp_product* product) {
  if (product->row_terms == tp_given_row_terms) {
    return product->given_row_terms + task->row;
  }
  struct xnn_quantization_params* terms = (void*)task->scratch;
  const struct tp_matrix a = tp_submatrix(&product->a, task->row, 0);
  const size_t k = product->layout.k;
  if (product->row_terms == tp_quantized_rows) {
    tp_choose_row_params(terms, &a, task->rows, k);
    return terms;
  }
  const int32_t excess =
      (int32_t)k * product->input_zero_point + tp_input_offset(product->layout.family);
  for (size_t row = 0; row < task->rows; row++) {
    const int32_t sum = tp_kernels.converter->sum(tp_submatrix(&a, row, 0).data, a.type, k);
    terms[row] = (struct xnn_quantization_params){sum - excess, 1};
  }
  return terms;
}

TP_INLINE void aim_at_input(const struct task* task, struct pass* pass) {
  struct tp_matrix a = tp_submatrix(&pass->product->a, task->row, pass->first_k);
  a.data = (const char*)a.data + task->a_offset;
  if (pass->plan->stages_input) {
    tp_stage_input(&pass->strip, task->scratch + task->plan->input_offset, pass->family, &a,
                   task->rows, pass->k, pass->strip.row_terms);
  } else {
    tp_aim_in_place(&pass->strip, &a, pass->k);
  }
}

// Has the kernels fetch the strip that comes after this one, a share with each tile.
static void prefetch_next_strip(const struct task* task, struct pass* pass, size_t column) {
  const struct tp_panels* panels = &pass->packed.weights;
  size_t next_k = pass->first_k, next_column = column + panels->panel_columns;
  if (next_column >= task->end_column) {
    next_k = pass->is_last_block ? 0 : next_k + pass->k;
    next_column =
        pass->is_last_block && task->row + task->rows == task->job->m ? next_column : task->column;
  }
  if (next_column < panels->columns) {
    pass->strip.prefetch = (uintptr_t)tp_panel_at(panels, next_k, next_column).data;
  }
}

TP_INLINE void aim_prefetch(const struct task* task, struct pass* pass, size_t column) {
  pass->strip.prefetch = (uintptr_t)pass->strip.w + pass->plan->prefetch_distance;
  pass->strip.prefetch_step = pass->plan->prefetch_step;
  if (pass->plan->prefetch_distance == 0 && pass->plan->prefetch_step != 0) {
    prefetch_next_strip(task, pass, column);
  }
}

// Runs all rows over one slice of k after another, so that only the first tile waits for L2.
static void run_slices(const struct pass* pass, size_t width, const struct tp_tile* tile) {
  const struct tp_family* family = pass->family;
  const struct tp_strip* whole = &pass->strip;
  const size_t k = pass->plan->slice_k;
  const size_t a_bytes = k * tp_type_bytes(family->input_type);
  const size_t w_bytes =
      k * tp_type_bits(family->weight_type) / 8 / family->unit_bytes * whole->w_stride;
  const size_t blocks = family->scaling >= tp_weight_scales ? k / whole->block_k : 0;

  struct tp_strip slice = *whole;
  slice.k = k;
  slice.columns = width;
  slice.c = tile->sums;
  slice.c_stride = tile->stride;
  slice.c_type = tile->type;
  slice.finish = NULL;
  size_t left = whole->k;
  for (; left > k; left -= k) {
    slice.prefetch = (uintptr_t)slice.w + pass->plan->prefetch_distance;
    run_kernels(family, width, &slice, tile->rows);
    slice.start = tile->sums;
    slice.start_stride = tile->stride;
    slice.a += a_bytes;
    slice.w += w_bytes;
    if (blocks != 0) {
      slice.w_scales += blocks * slice.w_scales_stride;
      slice.a_scales_offset += blocks * sizeof(float) - a_bytes;
    }
  }
  slice.k = left;
  slice.columns = whole->columns;
  slice.c = whole->c;
  slice.c_stride = whole->c_stride;
  slice.c_type = whole->c_type;
  slice.finish = whole->finish;
  slice.prefetch = (uintptr_t)slice.w + pass->plan->prefetch_distance;
  run_kernels(family, width, &slice, tile->rows);
}

static void aim_at_plain_weights(const struct task* task, struct pass* pass, size_t column) {
  const struct tp_family* family = pass->family;
  struct tp_strip* strip = &pass->strip;
  struct tp_matrix b = tp_submatrix(&pass->product->b, pass->first_k, column);
  b.data = (const char*)b.data + task->b_offset;
  strip->block_k = family->block_k;
  if (!pass->plan->packs_weights && (strip->columns & (family->vector_columns - 1U)) == 0) {
    strip->w = b.data;
    strip->w_stride = b.row_stride * family->unit_bytes;
    strip->w_panel_stride = (size_t)family->panel_columns * family->unit_bytes;
  } else {
    char* work = task->scratch + task->plan->work_offset;
    const struct tp_packed packed = {
        .weights = tp_weight_panels(family, task->scratch + task->plan->weights_offset, pass->k,
                                    strip->columns)};
    tp_pack_panels(&packed.weights, &b, pass->k, strip->columns, pass->plan->has_cold_weights,
                   work);
    tp_aim_at_panels(strip, &packed.weights, 0, 0);
    if (tp_input_offset(family) != 0) {
      // The sums wrap, so each block can undo its own part of the input's offset.
      tp_column_sums(&pass->product->layout, &packed, pass->k, strip->columns,
                     pass->buffers.offsets, work);
      for (size_t i = 0; i < strip->columns; i++) {
        pass->buffers.offsets[i] =
            (int32_t)((uint32_t)pass->buffers.offsets[i] * (uint32_t)-tp_input_offset(family));
      }
      pass->buffers.finish = (struct tp_finish){.offset = pass->buffers.offsets};
      strip->finish = &pass->buffers.finish;
      strip->column = 0;
    }
  }
}

TP_INLINE void aim_at_start(const struct task* task, struct pass* pass, const struct tp_tile* tile,
                            size_t column) {
  const struct tp_product* product = pass->product;
  struct tp_strip* strip = &pass->strip;
  strip->start = NULL;
  strip->start_stride = 0;
  if (pass->first_k != 0 || !pass->is_first_product || product->before_count != 0) {
    if (pass->first_k == 0 && product->before_count != 0) {
      for (size_t row = 0;
           pass->is_first_product && product->before[0].kind != TP_START && row < tile->rows;
           row++) {
        memset(tile->sums + row * tile->stride, 0, tile->columns * tp_type_bytes(tile->type));
      }
      tp_apply_steps(tile, product->before, product->before_count, task->row, column);
    }
    strip->start = tile->sums;
    strip->start_stride = tile->stride;
  } else if (product->layout.start != 0) {
    strip->start = (const char*)product->b.data + product->layout.start + column * sizeof(float);
  } else if (product->start.type != TP_NONE) {
    const struct tp_matrix start = tp_submatrix(&product->start, task->row, column);
    if (start.type == tile->type && start.column_stride == 1 &&
        (tile->columns & (pass->family->vector_columns - 1U)) == 0) {
      strip->start = start.data;
      strip->start_stride = start.row_stride * tp_type_bytes(start.type);
    } else {
      tp_gather(pass->buffers.start, 0, tile->type, &start, 1, tile->columns);
      strip->start = pass->buffers.start;
    }
  }
}

TP_INLINE void run_strip(const struct task* task, struct pass* pass, size_t column, size_t span,
                         size_t width) {
  const struct tp_job* job = task->job;
  const struct tp_plan* plan = task->plan;
  const struct tp_product* product = pass->product;
  struct tp_strip* strip = &pass->strip;

  strip->columns = tp_min(span, task->end_column - column);
  strip->column = column;
  strip->finish = pass->is_last_block ? &product->finish : NULL;
  if (product->is_packed) {
    tp_aim_at_packed(strip, &product->layout, &pass->packed, pass->first_k, column);
  } else {
    aim_at_plain_weights(task, pass, column);
  }
  aim_prefetch(task, pass, column);

  const size_t kept_columns = plan->keeps_block_sums ? column - task->column : 0;
  char* sums = task->scratch + plan->sums_offset + kept_columns * tp_type_bytes(job->tile_type);
  const struct tp_tile tile = {sums, plan->sums_stride, job->tile_type, task->rows, strip->columns};
  aim_at_start(task, pass, &tile, column);

  const bool completes = pass->is_last_block && pass->is_last_product;
  if (completes && job->after_count == 0) {
    strip->c = (char*)tp_submatrix(&job->c, task->row, column).data + task->c_offset;
    strip->c_stride = job->c.row_stride * tp_type_bytes(job->c.type);
    strip->c_type = job->c.type;
  } else {
    strip->c = tile.sums;
    strip->c_stride = tile.stride;
    strip->c_type = tile.type;
    strip->columns = span;
  }
  if (pass->plan->slice_k != 0) {
    run_slices(pass, width, &tile);
  } else {
    run_kernels(pass->family, width, strip, task->rows);
  }
  if (completes && job->after_count != 0) {
    tp_apply_steps(&tile, job->after, job->after_count, task->row, column);
  }
}

TP_INLINE void run_product(const struct task* task, size_t index) {
  const struct tp_product* product = &task->job->products[index];
  struct pass pass;
  pass.product = product;
  pass.plan = &task->plan->products[index];
  pass.family = product->layout.family;
  pass.is_first_product = index == 0;
  pass.is_last_product = index + 1 == task->job->product_count;
  pass.packed = tp_open_packed(&product->layout, (const char*)product->b.data + task->b_offset);
  pass.strip.row_terms =
      product->row_terms != tp_no_row_terms ? find_row_terms(task, product) : NULL;

  const size_t end = tp_align(task->end_column, pass.family->vector_columns);
  pass.first_k = 0;
  do {
    pass.k = tp_min(pass.plan->block_k, product->layout.k - pass.first_k);
    pass.is_last_block = pass.first_k + pass.k == product->layout.k;
    aim_at_input(task, &pass);
    size_t width = pass.plan->strip_columns;
    for (size_t column = task->column, span = 0; column < end; column += span) {
      while (column + width > end) {
        width /= 2;
      }
      const bool joins = pass.plan->joins_strips && width == pass.plan->strip_columns;
      span = tp_max(joins ? (task->end_column - column) & -width : 0, width);
      run_strip(task, &pass, column, span, width);
    }
    pass.first_k += pass.k;
  } while (!pass.is_last_block);
}

static void find_problem(struct task* task, size_t problem) {
  const struct tp_job* job = task->job;
  task->c_offset = problem * job->m * job->c.row_stride * tp_type_bytes(job->c.type);
  for (size_t dimension = job->batch.dimensions; dimension-- != 0;) {
    const size_t index = problem % job->batch.sizes[dimension];
    problem /= job->batch.sizes[dimension];
    task->a_offset += index * job->batch.a_strides[dimension];
    task->b_offset += index * job->batch.b_strides[dimension];
  }
}

// Consecutive tasks go down the rows, and so share their weights.
static void run_task(const void* context, size_t index, void* scratch) {
  const struct run* run = context;
  const struct tp_plan* plan = run->plan;
  struct task task = {.job = run->job, .plan = plan, .scratch = scratch};
  if (index != 0) {
    task.row = index % plan->m_blocks * plan->block_m;
    task.column = index / plan->m_blocks % plan->n_blocks * plan->block_n;
    find_problem(&task, index / plan->m_blocks / plan->n_blocks);
  }
  task.rows = tp_min(plan->block_m, task.job->m - task.row);
  task.end_column = tp_min(task.column + plan->block_n, task.job->n);
  for (size_t product = 0; product < task.job->product_count; product++) {
    run_product(&task, product);
  }
}

enum xnn_status tp_run_job(const struct tp_job* job, const struct tp_plan* plan, pthreadpool_t pool,
                           uint32_t flags) {
  const struct run run = {job, plan};
  const size_t count = job->batch.count * plan->m_blocks * plan->n_blocks;
  return tp_run_tasks((struct tp_tasks){run_task, &run, count, plan->threads, plan->scratch_bytes},
                      pool, flags);
}
