// Measures the figures of the cost model.
#pragma once

#include "xnnpack.h"

// Times the kernels that are in use, the caches and the threads, and has the planner work from
// those figures. If it fails, no figure has changed.
enum xnn_status tp_calibrate_costs(void);
