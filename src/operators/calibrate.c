#include "src/gemm/calibrate.h"

#include "src/base/error.h"
#include "src/operators/library.h"
#include "src/registry/registry.h"

enum xnn_status tp_calibrate(void) {
  TP_TRY(tp_check_initialized());
  struct tp_kernel_cost kernels[TP_FAMILY_COUNT * TP_MAX_KERNELS];
  struct tp_cost_table table;
  TP_TRY(tp_measure_costs(tp_kernels.families, TP_FAMILY_COUNT, 5, kernels, &table));
  tp_use_costs(&table);
  return xnn_status_success;
}
