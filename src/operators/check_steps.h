// The rules for tp_gemm()'s list of steps.
#pragma once

#include "tilepack.h"

// A refusal names the step. On success, `sum_type` is the type of the sums.
enum xnn_status tp_check_steps(size_t m, size_t n, const struct tp_step* steps, size_t count,
                               enum tp_type* sum_type);

// The product within a TP_MULTIPLY_PRODUCT `step`, as a TP_PRODUCT. `first` is the list's first.
struct tp_step tp_factor_product(const struct tp_step* first, const struct tp_step* step);
