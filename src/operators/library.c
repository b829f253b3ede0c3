#include "src/operators/library.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/cpu.h"
#include "src/base/error.h"
#include "src/base/memory.h"
#include "src/base/os.h"
#include "src/base/scratch.h"
#include "src/gemm/costs.h"
#include "src/gemm/plan.h"
#include "src/registry/registry.h"
#include "tilepack.h"

static atomic_bool initialized;

static enum xnn_status initialize(const struct xnn_allocator* allocator) {
  if (allocator != NULL &&
      (allocator->aligned_allocate == NULL || allocator->aligned_deallocate == NULL)) {
    return TP_FAIL(invalid_parameter,
                   "the allocator's aligned_allocate or aligned_deallocate is NULL");
  }
  TP_TRY(tp_cpu_detect());
  tp_set_allocator(allocator);
  tp_select_kernels();
  tp_load_costs();
  const char* verbose = getenv("TILEPACK_VERBOSE");
  tp_prints_plans = verbose != NULL && strcmp(verbose, "1") == 0;
  atomic_store(&initialized, true);
  return xnn_status_success;
}

enum xnn_status xnn_initialize(const struct xnn_allocator* allocator) {
  if (initialized) {
    return xnn_status_success;
  }
  tp_os_lock();
  const enum xnn_status status = initialized ? xnn_status_success : initialize(allocator);
  tp_os_unlock();
  return status;
}

enum xnn_status xnn_deinitialize(void) {
  tp_scratch_trim();
  return xnn_status_success;
}

enum xnn_status tp_check_initialized(void) {
  return initialized ? xnn_status_success
                     : TP_FAIL(uninitialized, "xnn_initialize() has not been called");
}

const char* tp_instruction_set(void) { return initialized ? tp_isa_name(tp_kernels.isa) : NULL; }
