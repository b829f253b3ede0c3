// Measures the figures of the cost model.
#pragma once

#include "src/gemm/costs.h"

// Measures each kernel of the families in `families` (NULL entries are skipped) into
// `kernels`, which needs TP_MAX_KERNELS entries per family, and the machine into `table`.
// Each figure is the median of `samples` timings, an odd number up to TP_MAX_SAMPLES.
enum { TP_MAX_SAMPLES = 31 };
enum xnn_status tp_measure_costs(const struct tp_family* const* families, size_t family_count,
                                 size_t samples, struct tp_kernel_cost* kernels,
                                 struct tp_cost_table* table);
