// Measures every kernel that this processor can run, and prints the source of its cost table.
#include "src/gemm/calibrate.h"

#include <stdio.h>
#include <string.h>

#include "src/registry/registry.h"

enum { MAX_FAMILIES = TP_ISA_COUNT * TP_FAMILY_COUNT };

static void print_table(const struct tp_cost_table* table) {
  static const char* const figures[TP_MACHINE_FIGURES] = {
      "tp_l3_rate", "tp_memory_rate", "tp_convert_rate", "tp_pack_rate", "tp_wake_time"};
  char name[sizeof(tp_cpu.core)];
  (void)snprintf(name, sizeof(name), "%s", table->core);
  for (char* dash = strchr(name, '-'); dash != NULL; dash = strchr(dash, '-')) {
    *dash = '_';
  }
  printf("// Measured by `./dev calibrate`.\n#include \"src/gemm/costs.h\"\n\n");
  printf("static const struct tp_kernel_cost kernels[] = {\n");
  for (size_t i = 0; i < table->kernel_count; i++) {
    const struct tp_kernel_cost* cost = &table->kernels[i];
    printf("    {\"%s\", %#.4gF, %.1fF},\n", cost->kernel, (double)cost->slope,
           (double)cost->intercept);
  }
  printf("};\n\nconst struct tp_cost_table tp_costs_%s = {\n    .core = \"%s\",\n", name,
         table->core);
  for (size_t i = 0; i < TP_MACHINE_FIGURES; i++) {
    printf("    .machine[%s] = %.0f,\n", figures[i], (double)table->machine[i]);
  }
  printf("    .kernels = kernels,\n    .kernel_count = TP_COUNT(kernels),\n};\n");
}

int main(void) {
  static const struct tp_family* families[MAX_FAMILIES];
  static struct tp_kernel_cost kernels[MAX_FAMILIES * TP_MAX_KERNELS];
  struct tp_cost_table table;
  enum xnn_status status = xnn_initialize(NULL);
  for (size_t i = 0; i < MAX_FAMILIES; i++) {
    const struct tp_kernel_set* set = tp_built_kernels[i / TP_FAMILY_COUNT];
    families[i] =
        set != NULL && tp_cpu.supports[set->isa] ? set->families[i % TP_FAMILY_COUNT] : NULL;
  }
  if (status == xnn_status_success) {
    status = tp_measure_costs(families, MAX_FAMILIES, TP_MAX_SAMPLES, kernels, &table);
  }
  if (status != xnn_status_success) {
    (void)fprintf(stderr, "calibrate: %s\n", tp_last_error());
    return 1;
  }
  print_table(&table);
  return 0;
}
