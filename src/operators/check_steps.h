// The rules for tp_gemm()'s list of steps.
#pragma once

#include "tilepack.h"

// A refusal names the step. On success, `sum_type` is the type of the sums.
enum xnn_status tp_check_steps(size_t m, size_t n, const struct tp_step* steps, size_t count,
                               enum tp_type* sum_type);
