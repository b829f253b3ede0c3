// The inner half of the loop nest. A pass takes one task's rows and columns through one block of a
// product's k, strip by strip.
//
// run.c is the only user. This is all inline, because the smallest products notice every call.
#pragma once

#include <string.h>

#include "src/gemm/apply_steps.h"
#include "src/gemm/plan.h"
#include "src/gemm/tiles.h"
#include "src/kernel/views.h"
#include "src/packing/column_sums.h"
#include "src/packing/copy.h"

// One block of the output, which one thread computes.
struct tp_task {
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

// A task's work on one product.
struct tp_work {
  const struct tp_task* task;
  const struct tp_product* product;
  const struct tp_product_plan* plan;
  bool is_first_product;
  bool is_last_product;
  char* sums;                  // Where sums wait between passes and for steps.
  const struct tp_work* gate;  // The first product's work, if this one's result is to multiply it.
  struct tp_packed packed;
  struct tp_strip strip;  // Each pass sets its k and input, and each strip the rest.
};

// Where the sums of a pass come from.
enum tp_origin {
  tp_from_start,  // As struct tp_product says.
  tp_from_zero,
  tp_from_waiting_sums,
};

struct tp_pass {
  size_t first_k;
  size_t k;
  enum tp_origin origin;
  bool ends_product;  // Otherwise the sums are left waiting, unfinished.
};

// What a strip needs that is not in scratch.
struct strip_buffers {
  _Alignas(TP_CACHE_LINE) char start[TP_MAX_STRIP_COLUMNS * sizeof(float)];
  int32_t offsets[TP_MAX_STRIP_COLUMNS];
  struct tp_finish finish;
};

// Gives the strip `k` values of each row of `a`: where they lie, or staged in the task's scratch.
TP_INLINE void take_input(struct tp_strip* strip, const struct tp_layout* layout,
                          const struct tp_product_plan* plan, char* scratch,
                          const struct tp_matrix* a, size_t rows, size_t k) {
  strip->k = k;
  if (!plan->stages_input) {
    tp_view_in_place(&strip->a, a);
    return;
  }
  tp_stage_input(&strip->a, scratch + plan->input_offset, layout->family, layout->format->stager, a,
                 rows, k);
  if (!plan->reads_columns) {  // Both operands are padded.
    strip->k = tp_align(k, layout->family->k_step);
  }
}

TP_INLINE void view_input(struct tp_work* work, const struct tp_pass* pass) {
  const struct tp_task* task = work->task;
  struct tp_strip* strip = &work->strip;
  if (work->plan->reuses_input) {
    strip->k = work->gate->strip.k;
    strip->a = work->gate->strip.a;
    return;
  }
  struct tp_matrix a = tp_submatrix(&work->product->a, task->row, pass->first_k);
  a.data = (const char*)a.data + task->a_offset;
  take_input(strip, &work->product->layout, work->plan, task->scratch, &a, task->rows, pass->k);
}

// Packed weights bring what cancels the input's offset, but for plain ones it is found here.
// Integer sums wrap, so each block of k can cancel its own share.
static void cancel_input_offset(struct tp_strip* strip, const struct tp_layout* layout,
                                const struct tp_packed* packed, size_t k, size_t columns,
                                struct strip_buffers* buffers, char* work) {
  tp_column_sums(layout, packed, k, columns, buffers->offsets, work);
  for (size_t i = 0; i < columns; i++) {
    buffers->offsets[i] =
        (int32_t)((uint32_t)buffers->offsets[i] * (uint32_t)-tp_input_offset(layout->family));
  }
  buffers->finish = (struct tp_finish){.offset = buffers->offsets};
  strip->c.finish = &buffers->finish;
  strip->c.finish_column = 0;
}

// Reads them in place if it can, and otherwise from scratch, where some strips are packed at a
// time.
static void view_plain_weights(struct tp_strip* strip, const struct tp_work* work,
                               const struct tp_pass* pass, size_t column, size_t columns,
                               struct strip_buffers* buffers) {
  const struct tp_task* task = work->task;
  const struct tp_layout* layout = &work->product->layout;
  const struct tp_family* family = layout->family;
  struct tp_matrix b = tp_submatrix(&work->product->b, pass->first_k, column);
  b.data = (const char*)b.data + task->b_offset;
  if (work->plan->reads_columns) {
    strip->b = tp_view_columns(family, b.data, b.column_stride * tp_type_bytes(b.type));
    return;
  }
  const bool has_whole_vectors = (columns & (family->vector_columns - 1U)) == 0;
  if (!work->plan->packs_weights && (has_whole_vectors || pass->first_k < work->plan->ragged_k)) {
    strip->b = tp_view_rows(family, b.data, b.row_stride * family->unit_bytes);
    return;
  }
  char* memory = task->scratch + task->plan->work_offset;
  const size_t most = work->plan->packed_columns;
  const bool packs_ahead = most > work->plan->strip_columns;
  const size_t done = packs_ahead ? (column - task->column) & (most - 1) : 0;
  const size_t count = packs_ahead ? tp_min(task->end_column - (column - done), most) : columns;
  const struct tp_packed packed = {
      .family = family,
      .weights =
          tp_weight_panels(family, task->scratch + task->plan->weights_offset, pass->k, count)};
  if (done == 0) {
    const struct tp_values values = tp_values_of(&b);
    tp_pack_panels(&packed.weights, &values, pass->k, count, work->plan->has_cold_weights, memory);
  }
  strip->b = tp_view_packed(layout, &packed, 0, done);
  if (tp_input_offset(family) != 0) {
    cancel_input_offset(strip, layout, &packed, pass->k, columns, buffers, memory);
  }
}

// Where the strip after this one begins, or else `otherwise`.
static uintptr_t next_strip(const struct tp_work* work, const struct tp_pass* pass, size_t column,
                            uintptr_t otherwise) {
  const struct tp_task* task = work->task;
  const struct tp_panels* panels = &work->packed.weights;
  size_t k = pass->first_k;
  column += panels->panel_columns;
  if (column >= task->end_column) {
    // The next task is the one below this, or after the last rows the one to the right.
    const bool is_last_block = k + pass->k == work->product->layout.k;
    k = is_last_block ? 0 : k + pass->k;
    column = is_last_block && task->row + task->rows == task->job->m ? column : task->column;
  }
  return column < panels->columns ? (uintptr_t)tp_panel_at(panels, k, column).data : otherwise;
}

TP_INLINE struct tp_prefetch find_prefetch(const struct tp_work* work, const struct tp_pass* pass,
                                           size_t column, const char* weights) {
  const struct tp_product_plan* plan = work->plan;
  const uintptr_t ahead = (uintptr_t)weights + plan->prefetch_distance;
  const bool fetches_next_strip = plan->prefetch_distance == 0 && plan->prefetch_step != 0;
  return (struct tp_prefetch){fetches_next_strip ? next_strip(work, pass, column, ahead) : ahead,
                              plan->prefetch_step};
}

static void apply_steps_before(const struct tp_work* work, const struct tp_tile* tile,
                               size_t column) {
  const struct tp_product* product = work->product;
  if (work->is_first_product && product->before[0].kind != TP_START) {
    for (size_t row = 0; row < tile->rows; row++) {
      memset(tile->sums + row * tile->stride, 0, tile->columns * tp_type_bytes(tile->type));
    }
  }
  tp_apply_steps(tile, product->before, product->before_count, work->task->row, column,
                 work->task->job->flags);
}

// The bias that is packed with the weights, or else zeros.
TP_INLINE struct tp_start_view packed_start(const struct tp_product* product, size_t column) {
  const size_t offset = product->layout.start;
  return (struct tp_start_view){
      offset != 0 ? product->packed + offset + column * sizeof(float) : NULL, 0};
}

TP_INLINE struct tp_start_view find_start(const struct tp_work* work, const struct tp_pass* pass,
                                          const struct tp_tile* tile, size_t column,
                                          struct strip_buffers* buffers) {
  const struct tp_product* product = work->product;
  const struct tp_start_view waiting = {tile->sums, tile->stride}, zero = {NULL, 0};
  if (pass->origin != tp_from_start) {
    return pass->origin == tp_from_zero ? zero : waiting;
  }
  if (work->gate == NULL && product->before_count != 0) {
    apply_steps_before(work, tile, column);
    return waiting;
  }
  if (work->gate == NULL && !work->is_first_product) {
    return waiting;
  }
  if (product->start.type == TP_NONE) {
    return packed_start(product, column);
  }
  const struct tp_matrix start = tp_submatrix(&product->start, work->task->row, column);
  if (start.type == tile->type && start.column_stride == 1 &&
      (tile->columns & (product->layout.family->vector_columns - 1U)) == 0) {
    return (struct tp_start_view){start.data, start.row_stride * tp_type_bytes(start.type)};
  }
  tp_gather(buffers->start, 0, tile->type, &start, 1, tile->columns);
  return (struct tp_start_view){buffers->start, 0};
}

// Runs all rows over one slice of k after another, so that only the first tile waits for L2.
static void run_slices(const struct tp_work* work, size_t width, const struct tp_tile* tile) {
  struct tp_strip rest = work->strip;
  const struct tp_family* family = work->product->layout.family;
  const struct tp_output_view waiting = {tile->sums,       tile->stride, width,
                                         family->sum_type, NULL,         0};
  do {
    struct tp_strip slice = tp_take_slice(family, &rest, work->plan->slice_k, &waiting);
    slice.prefetch.address = (uintptr_t)slice.b.values.data + work->plan->prefetch_distance;
    tp_multiply_strip(family, width, &slice, tile->rows);
  } while (rest.k != 0);
}

// The sums of a work that wait for `columns` columns from `column` on.
TP_INLINE struct tp_tile waiting_tile(const struct tp_work* work, size_t column, size_t columns) {
  const struct tp_task* task = work->task;
  const struct tp_plan* plan = task->plan;
  const enum tp_type type = task->job->sum_type;
  const size_t in_block = column - task->column;
  const size_t place = plan->keeps_block_sums ? in_block : in_block & (plan->turn_columns - 1);
  return (struct tp_tile){work->sums + place * tp_type_bytes(type), plan->sums_stride, type,
                          task->rows, columns};
}

static void apply_gate(const struct tp_work* work, const struct tp_tile* tile, size_t column) {
  const struct tp_product* product = work->product;
  const struct tp_tile gate = waiting_tile(work->gate, column, tile->columns);
  if (product->before_count != 0) {
    tp_apply_steps(&gate, product->before, product->before_count, work->task->row, column,
                   work->task->job->flags);
  }
  tp_multiply_tiles(tile, &gate);
}

// The strip is `span` columns wide with its padding, and its tiles are `width` wide.
TP_INLINE void run_strip(struct tp_work* work, const struct tp_pass* pass, size_t column,
                         size_t span, size_t width) {
  const struct tp_task* task = work->task;
  const struct tp_job* job = task->job;
  const struct tp_product* product = work->product;
  const struct tp_family* family = product->layout.family;
  const size_t columns = tp_min(span, task->end_column - column);
  const struct tp_tile tile = waiting_tile(work, column, columns);
  const bool ends_job = pass->ends_product && work->is_last_product;

  struct strip_buffers buffers;
  struct tp_strip* strip = &work->strip;
  strip->start = find_start(work, pass, &tile, column, &buffers);
  strip->c.finish = pass->ends_product ? &product->finish : NULL;
  strip->c.finish_column = column;
  if (ends_job && job->after_count == 0) {
    strip->c.data = (char*)tp_submatrix(&job->c, task->row, column).data + task->c_offset;
    strip->c.stride = job->c.row_stride * tp_type_bytes(job->c.type);
    strip->c.columns = columns;
    strip->c.type = job->c.type;
  } else {
    strip->c.data = tile.sums;
    strip->c.stride = tile.stride;
    // Whole vectors are quicker to store, but a family that reads columns has none to spare.
    strip->c.columns = family->reads_columns ? columns : span;
    strip->c.type = pass->ends_product ? tile.type : family->sum_type;
  }
  if (product->is_packed) {
    strip->b = tp_view_packed(&product->layout, &work->packed, pass->first_k, column);
  } else {
    view_plain_weights(strip, work, pass, column, columns, &buffers);
  }
  strip->prefetch = find_prefetch(work, pass, column, strip->b.values.data);

  if (work->plan->slice_k != 0) {
    run_slices(work, width, &tile);
  } else {
    tp_multiply_strip(family, width, strip, task->rows);
  }
  if (ends_job && job->after_count != 0) {
    if (work->gate != NULL) {
      apply_gate(work, &tile, column);
    }
    tp_apply_steps(&tile, job->after, job->after_count, task->row, column, job->flags);
  }
}

// Strips get narrower towards `end`, which is the task's own or a whole number of strips away.
TP_INLINE void run_strips(struct tp_work* work, const struct tp_pass* pass, size_t first,
                          size_t end) {
  const size_t padded_end = tp_align(end, work->product->layout.family->vector_columns);
  size_t width = work->plan->strip_columns;
  for (size_t column = first, span = 0; column < padded_end; column += span) {
    while (column + width > padded_end) {
      width /= 2;
    }
    const bool joins = work->plan->joins_strips && width == work->plan->strip_columns;
    span = tp_max(joins ? (end - column) & -width : 0, width);
    run_strip(work, pass, column, span, width);
  }
}

// `count` is 1, or 2 for gated products. Those take turns, so that the gate's sums stay in cache.
TP_INLINE void tp_run_pass(struct tp_work* works, size_t count, const struct tp_pass* pass) {
  const struct tp_task* task = works->task;
  for (size_t i = 0; i < count; i++) {
    view_input(&works[i], pass);
  }
  const size_t turn = task->plan->takes_turns ? task->plan->turn_columns : task->plan->block_n;
  for (size_t column = task->column; column < task->end_column; column += turn) {
    for (size_t i = 0; i < count; i++) {
      run_strips(&works[i], pass, column, tp_min(column + turn, task->end_column));
    }
  }
}
