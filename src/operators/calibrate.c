#include "src/gemm/calibrate.h"

#include "src/base/error.h"
#include "src/operators/library.h"
#include "tilepack.h"

enum xnn_status tp_calibrate(void) {
  TP_TRY(tp_check_initialized());
  return tp_calibrate_costs();
}
