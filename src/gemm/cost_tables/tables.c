// The processors that have a table. docs/cost-model.md says how to add one.
#include "src/gemm/costs.h"

const struct tp_cost_table* const tp_cost_tables[] = {
    NULL,
};
