#include "src/gemm/costs.h"

#include <math.h>
#include <string.h>

#include "src/registry/registry.h"

#define WRITE(figure, value) atomic_store_explicit(&(figure), value, memory_order_relaxed)

struct tp_costs tp_costs;

const struct tp_cost_table tp_default_costs = {
    .machine = {[tp_l3_rate] = 50,
                [tp_memory_rate] = 25,
                [tp_convert_rate] = 80,
                [tp_pack_rate] = 30,
                [tp_wake_time] = 1500},
};

struct line {
  float slope;
  float intercept;
};

// A 3 GHz core that starts two multiply-adds of latency 4, or two loads, each cycle.
static struct line cost_from_shape(const struct tp_family* family, const struct tp_kernel* kernel) {
  const float rows = kernel->rows;
  const float vectors =
      (float)kernel->columns / (family->has_lanes_along_k ? 1.0F : (float)family->vector_columns);
  const float cycles = fmaxf(fmaxf(rows * vectors, rows + vectors) / 2, 4) + (rows + vectors) / 32;
  return (struct line){cycles / (float)family->part_k / 3, (20 + 2 * rows * vectors) / 3};
}

// Tables list a family's kernels in order, so the search resumes where the last one ended.
static struct line cost_of(const struct tp_cost_table* table, size_t* cursor,
                           const struct tp_family* family, const struct tp_kernel* kernel) {
  for (size_t tried = 0; tried < table->kernel_count; tried++) {
    const struct tp_kernel_cost* entry = &table->kernels[*cursor];
    *cursor = *cursor + 1 < table->kernel_count ? *cursor + 1 : 0;
    if (strcmp(entry->kernel, kernel->name) == 0) {
      return (struct line){entry->slope, entry->intercept};
    }
  }
  return cost_from_shape(family, kernel);
}

// Schedules are compared at a k that is typical of a block.
static float typical(struct line line) { return line.slope * 256 + line.intercept; }

static void write_entry(struct tp_schedule* schedule, size_t entry, size_t kernel,
                        struct line line) {
  WRITE(schedule->first[entry], (uint8_t)kernel);
  WRITE(schedule->slope[entry], line.slope);
  WRITE(schedule->intercept[entry], line.intercept);
}

static bool must_be_last(const struct tp_family* family, const struct tp_kernel* kernel) {
  return family->pairs_rows && kernel->rows % 2 != 0;
}

static void build_schedule(struct tp_schedule* schedule, const struct tp_family* family,
                           const struct line* costs, size_t columns) {
  struct line best[TP_SCHEDULED_ROWS + 1] = {{0, 0}};
  for (size_t rows = 1; rows <= TP_SCHEDULED_ROWS; rows++) {
    size_t first = 0;
    best[rows].slope = INFINITY;
    for (size_t i = 0; i < family->kernel_count; i++) {
      const struct tp_kernel* kernel = &family->kernels[i];
      if (kernel->columns != columns || kernel->rows > rows ||
          (kernel->rows < rows && must_be_last(family, kernel))) {
        continue;
      }
      const struct line rest = best[rows - kernel->rows];
      const struct line total = {costs[i].slope + rest.slope, costs[i].intercept + rest.intercept};
      if (typical(total) <= typical(best[rows])) {
        best[rows] = total;
        first = i;
      }
    }
    write_entry(schedule, rows, first, best[rows]);
  }

  size_t main = 0;
  float lowest = INFINITY;
  for (size_t i = 0; i < family->kernel_count; i++) {
    // Of tiles that tie in L1, the tallest asks least of the other caches.
    const float per_row = typical(costs[i]) / (float)family->kernels[i].rows *
                          (1 + 0.5F / (float)family->kernels[i].rows);
    if (family->kernels[i].columns == columns && per_row < lowest &&
        !must_be_last(family, &family->kernels[i])) {
      lowest = per_row;
      main = i;
    }
  }
  write_entry(schedule, 0, main, costs[main]);
}

// NULL unless this processor may run it.
static const struct tp_family* usable_family(size_t isa, size_t id) {
  const struct tp_kernel_set* set = tp_built_kernels[isa];
  return set != NULL && tp_cpu.supports[isa] ? set->families[id] : NULL;
}

static void build_schedules(const struct tp_family* family, const struct tp_cost_table* table,
                            size_t* cursor) {
  struct line costs[TP_MAX_KERNELS] = {{0, 0}};
  for (size_t i = 0; i < family->kernel_count; i++) {
    costs[i] = cost_of(table, cursor, family, &family->kernels[i]);
    // Two streams of weights leave L2 more slowly than one.
    costs[i].slope *= family->kernels[i].columns > family->panel_columns ? 1.1F : 1;
  }
  for (size_t columns = family->vector_columns; columns <= tp_widest_tile(family); columns *= 2) {
    build_schedule((struct tp_schedule*)tp_schedule_for(family, columns), family, costs, columns);
  }
}

void tp_use_costs(const struct tp_cost_table* table) {
  for (size_t figure = 0; figure < TP_MACHINE_FIGURES; figure++) {
    WRITE(tp_costs.machine[figure], table->machine[figure]);
  }
  size_t cursor = 0;
  for (size_t isa = 0; isa < TP_ISA_COUNT; isa++) {
    for (size_t id = 0; id < TP_FAMILY_COUNT; id++) {
      if (usable_family(isa, id) != NULL) {
        build_schedules(usable_family(isa, id), table, &cursor);
      }
    }
  }
  atomic_fetch_add_explicit(&tp_costs.version, 1, memory_order_relaxed);
}

void tp_load_costs(void) {
  for (size_t isa = 0; isa < TP_ISA_COUNT; isa++) {
    for (size_t id = 0; id < TP_FAMILY_COUNT; id++) {
      const struct tp_family* family = usable_family(isa, id);
      for (size_t i = 0; family != NULL && i < family->kernel_count; i++) {
        tp_costs.widest[isa][id] =
            (uint8_t)tp_max(tp_widest_tile(family), family->kernels[i].columns);
      }
    }
  }
  const struct tp_cost_table* const* table = tp_cost_tables;
  while (*table != NULL && strcmp((*table)->core, tp_cpu.core) != 0) {
    table++;
  }
  tp_use_costs(*table != NULL ? *table : &tp_default_costs);
}
