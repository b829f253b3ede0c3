// Turns the costs of a family's kernels into schedules, and keeps the figures that are in use.
#include "src/gemm/costs.h"

#include <math.h>

#include "src/registry/registry.h"

#define WRITE(figure, value) atomic_store_explicit(&(figure), value, memory_order_relaxed)

struct tp_costs tp_costs;

// Kernels are compared at a k that is typical of a block. Of two that tie, the later one wins.
static float typical(struct tp_kernel_cost cost) { return cost.slope * 256 + cost.intercept; }

static void write_entry(struct tp_schedule* schedule, size_t entry, size_t kernel,
                        struct tp_kernel_cost cost) {
  WRITE(schedule->first[entry], (uint8_t)kernel);
  WRITE(schedule->slope[entry], cost.slope);
  WRITE(schedule->intercept[entry], cost.intercept);
}

static bool must_be_last(const struct tp_family* family, const struct tp_kernel* kernel) {
  return family->pairs_rows && kernel->rows % 2 != 0;
}

// The cheapest cover of some rows is one tile, and then the cheapest cover of the rest. A single
// tile wins a close call, since it meets cold weights evenly as they arrive.
static void schedule_last_rows(struct tp_schedule* schedule, const struct tp_family* family,
                               const struct tp_kernel_cost* costs, size_t columns) {
  struct tp_kernel_cost best[TP_SCHEDULED_ROWS + 1] = {{0, 0}};
  for (size_t rows = 1; rows <= TP_SCHEDULED_ROWS; rows++) {
    size_t first = 0;
    float lowest = INFINITY;
    for (size_t i = 0; i < family->kernel_count; i++) {
      const struct tp_kernel* kernel = &family->kernels[i];
      if (kernel->columns != columns || kernel->rows > rows ||
          (kernel->rows < rows && must_be_last(family, kernel))) {
        continue;
      }
      const struct tp_kernel_cost rest = best[rows - kernel->rows];
      const struct tp_kernel_cost total = {costs[i].slope + rest.slope,
                                           costs[i].intercept + rest.intercept};
      const float time = typical(total) * (kernel->rows == rows ? 0.95F : 1);
      if (time <= lowest) {
        lowest = time;
        best[rows] = total;
        first = i;
      }
    }
    write_entry(schedule, rows, first, best[rows]);
  }
}

static void schedule_main_tile(struct tp_schedule* schedule, const struct tp_family* family,
                               const struct tp_kernel_cost* costs, size_t columns) {
  size_t main = 0;
  float lowest = INFINITY;
  for (size_t i = 0; i < family->kernel_count; i++) {
    // Of tiles that tie in L1, the tallest asks least of the other caches.
    const float per_row = typical(costs[i]) / (float)family->kernels[i].rows *
                          (1 + 0.5F / (float)family->kernels[i].rows);
    if (family->kernels[i].columns == columns && per_row <= lowest &&
        !must_be_last(family, &family->kernels[i])) {
      lowest = per_row;
      main = i;
    }
  }
  write_entry(schedule, 0, main, costs[main]);
}

void tp_use_kernel_costs(const struct tp_family* family, const struct tp_kernel_cost* costs) {
  for (size_t columns = family->vector_columns; columns <= tp_widest_tile(family); columns *= 2) {
    struct tp_schedule* schedule = (struct tp_schedule*)tp_schedule_for(family, columns);
    schedule_last_rows(schedule, family, costs, columns);
    schedule_main_tile(schedule, family, costs, columns);
  }
}

void tp_use_machine(const float figures[TP_MACHINE_FIGURES]) {
  for (size_t figure = 0; figure < TP_MACHINE_FIGURES; figure++) {
    WRITE(tp_costs.machine[figure], figures[figure]);
  }
  atomic_fetch_add_explicit(&tp_costs.version, 1, memory_order_relaxed);
}

// NULL unless this processor may run it.
static const struct tp_family* usable_family(size_t isa, size_t id) {
  const struct tp_kernel_set* set = tp_built_kernels[isa];
  return set != NULL && tp_cpu.supports[isa] ? set->families[id] : NULL;
}

static void load_family(const struct tp_core* core, const struct tp_family* family) {
  struct tp_kernel_cost costs[TP_MAX_KERNELS];
  for (size_t i = 0; i < family->kernel_count; i++) {
    costs[i] = tp_derive_cost(core, family, &family->kernels[i]);
    tp_costs.widest[family->isa][family->id] =
        (uint8_t)tp_max(tp_widest_tile(family), family->kernels[i].columns);
  }
  tp_use_kernel_costs(family, costs);
}

void tp_load_costs(void) {
  const struct tp_core* core = tp_find_core(tp_cpu.core);
  for (size_t isa = 0; isa < TP_ISA_COUNT; isa++) {
    for (size_t id = 0; id < TP_FAMILY_COUNT; id++) {
      if (usable_family(isa, id) != NULL) {
        load_family(core, usable_family(isa, id));
      }
    }
  }
  tp_use_machine(core->machine);
}
