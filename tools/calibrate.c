// Prints the figures that the planner assumes for this processor beside those that tp_calibrate()
// measures, from which a row of src/gemm/costs_of_cores.c can be filled in.
#include <stdio.h>

#include "src/gemm/costs.h"
#include "src/registry/registry.h"
#include "tilepack.h"

static void print_machine(const struct tp_core* core) {
  static const char* const names[TP_MACHINE_FIGURES] = {
      [tp_l3_rate] = "L3, GB/s",
      [tp_memory_rate] = "memory, GB/s",
      [tp_pair_memory_rate] = "memory for a pair of threads, GB/s",
      [tp_convert_rate] = "converting, GB/s",
      [tp_pack_rate] = "packing, GB/s",
      [tp_wake_time] = "waking a pool, ns"};
  for (size_t i = 0; i < TP_MACHINE_FIGURES; i++) {
    printf("%-48s %8.0f %8.0f\n", names[i], (double)core->machine[i],
           (double)TP_READ(tp_costs.machine[i]));
  }
}

static void print_main_tile(const struct tp_core* core, const struct tp_family* family) {
  const struct tp_schedule* schedule = tp_schedule_for(family, family->panel_columns);
  const struct tp_kernel* kernel = &family->kernels[TP_READ(schedule->first[0])];
  const double operations = 2.0 * kernel->rows * kernel->columns;
  printf("%-41s Gop/s  %8.0f %8.0f\n", kernel->name,
         operations / (double)tp_derive_cost(core, family, kernel).slope,
         operations / (double)TP_READ(schedule->slope[0]));
}

int main(void) {
  if (xnn_initialize(NULL) != xnn_status_success || tp_calibrate() != xnn_status_success) {
    (void)fprintf(stderr, "calibrate: %s\n", tp_last_error());
    return 1;
  }
  const struct tp_core* core = tp_find_core(tp_cpu.core);
  printf("This core is \"%s\", and has the figures of \"%s\".\n%57s %8s\n", tp_cpu.core, core->name,
         "assumed", "measured");
  print_machine(core);
  for (size_t id = 0; id < TP_FAMILY_COUNT; id++) {
    if (tp_kernels.families[id] != NULL) {
      print_main_tile(core, tp_kernels.families[id]);
    }
  }
  return 0;
}
