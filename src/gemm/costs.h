// The costs that are in use: the machine's figures, and the schedules of each family's kernels.
#pragma once

#include <stdatomic.h>

#include "src/gemm/costs_figures.h"

enum { TP_WIDTHS = 4, TP_SCHEDULED_ROWS = 16 };

// The cheapest way to cover rows with the kernels of one width: the main kernel until at
// most TP_SCHEDULED_ROWS are left, then first[left], and so on. Entry 0 is the main kernel's.
//
// Calibration may rewrite entries while others read them. Any mix of old and new
// ones is still a correct schedule, so relaxed atomics are all that is needed.
struct tp_schedule {
  _Atomic uint8_t first[TP_SCHEDULED_ROWS + 1];
  _Atomic float slope[TP_SCHEDULED_ROWS + 1];
  _Atomic float intercept[TP_SCHEDULED_ROWS + 1];
};

// For the families of every set that the processor has. Width w is vector_columns << w.
struct tp_costs {
  _Atomic float machine[TP_MACHINE_FIGURES];
  _Atomic unsigned version;  // Grows when the figures change, so that old plans are made anew.
  struct tp_schedule schedules[TP_ISA_COUNT][TP_FAMILY_COUNT][TP_WIDTHS];
  uint8_t widest[TP_ISA_COUNT][TP_FAMILY_COUNT];  // Columns.
};

extern struct tp_costs tp_costs;

#define TP_READ(figure) atomic_load_explicit(&(figure), memory_order_relaxed)

static inline const struct tp_schedule* tp_schedule_for(const struct tp_family* family,
                                                        size_t columns) {
  return &tp_costs.schedules[family->isa][family->id]
                            [__builtin_ctzll(columns) - __builtin_ctz(family->vector_columns)];
}

static inline size_t tp_widest_tile(const struct tp_family* family) {
  return tp_costs.widest[family->isa][family->id];
}

// The width of the first strip of `n` columns, if it may be up to `widest`.
static inline size_t tp_first_width(const struct tp_family* family, size_t widest, size_t n) {
  while (widest > tp_align(tp_max(n, 1), family->vector_columns)) {
    widest /= 2;
  }
  return widest;
}

static inline size_t tp_main_rows(const struct tp_family* family, size_t columns) {
  return family->kernels[TP_READ(tp_schedule_for(family, columns)->first[0])].rows;
}

// How many of `rows` the main kernel takes, in tiles.
static inline size_t tp_main_tiles(size_t rows, size_t main_rows) {
  return rows > TP_SCHEDULED_ROWS ? tp_divide_up(rows - TP_SCHEDULED_ROWS, main_rows) : 0;
}

// How many tiles of any kernel cover `rows`.
static inline size_t tp_count_tiles(const struct tp_family* family, size_t columns, size_t rows) {
  const struct tp_schedule* schedule = tp_schedule_for(family, columns);
  const size_t main_rows = tp_main_rows(family, columns);
  size_t tiles = tp_main_tiles(rows, main_rows);
  for (size_t left = rows - tiles * main_rows; left != 0; tiles++) {
    left -= family->kernels[TP_READ(schedule->first[left])].rows;
  }
  return tiles;
}
