// The processors that have a table. docs/cost-model.md says how to add one.
#include "src/gemm/costs.h"

extern const struct tp_cost_table tp_costs_amd_1a;

const struct tp_cost_table* const tp_cost_tables[] = {
#ifdef __x86_64__
    &tp_costs_amd_1a,
#endif
    NULL,
};
