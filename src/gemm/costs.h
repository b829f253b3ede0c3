// The figures that the planner works from. Times are nanoseconds, and rates bytes per nanosecond.
#pragma once

#include <stdatomic.h>

#include "src/kernel/kernel.h"

// One tile takes slope * k + intercept.
struct tp_kernel_cost {
  char kernel[40];
  float slope;
  float intercept;
};

enum tp_machine_figure {
  tp_l3_rate,
  tp_memory_rate,
  tp_convert_rate,  // Of staged input, in cache.
  tp_pack_rate,     // Of weights transposed on the way, in cache.
  tp_wake_time,     // Of a spinning pool.
  TP_MACHINE_FIGURES,
};

// As tools/calibrate.c prints it. Kernels that it leaves out get a cost from their shape.
struct tp_cost_table {
  const char* core;  // As in struct tp_cpu.
  float machine[TP_MACHINE_FIGURES];
  const struct tp_kernel_cost* kernels;
  size_t kernel_count;
};

// Ends with NULL.
extern const struct tp_cost_table* const tp_cost_tables[];

enum { TP_WIDTHS = 4, TP_SCHEDULED_ROWS = 16 };

// The cheapest way to cover rows with the kernels of one width: the main kernel until at
// most TP_SCHEDULED_ROWS are left, then first[left], and so on. Entry 0 is the main kernel's.
//
// tp_use_costs() may rewrite entries while others read them. Any mix of old and new
// ones is still a correct schedule, so relaxed atomics are all that is needed.
struct tp_schedule {
  _Atomic uint8_t first[TP_SCHEDULED_ROWS + 1];
  _Atomic float slope[TP_SCHEDULED_ROWS + 1];
  _Atomic float intercept[TP_SCHEDULED_ROWS + 1];
};

// For the families of every set that the processor has. Width w is vector_columns << w.
struct tp_costs {
  _Atomic float machine[TP_MACHINE_FIGURES];
  _Atomic unsigned version;  // Counts the calls of tp_use_costs().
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

// Called once: takes the table for this processor, or else defaults.
void tp_load_costs(void);

void tp_use_costs(const struct tp_cost_table* table);

// What a processor without a table is assumed to be.
extern const struct tp_cost_table tp_default_costs;
