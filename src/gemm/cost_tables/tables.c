// The processors that have a table. docs/cost-model.md says how to add one.
#include "src/gemm/costs.h"

extern const struct tp_cost_table tp_costs_amd_1a;
extern const struct tp_cost_table tp_costs_cortex_a55, tp_costs_cortex_a76, tp_costs_neoverse_n1,
    tp_costs_neoverse_v2;

const struct tp_cost_table* const tp_cost_tables[] = {
#ifdef __x86_64__
    &tp_costs_amd_1a,
#elif defined(__aarch64__)
    &tp_costs_cortex_a55,
    &tp_costs_cortex_a76,
    &tp_costs_neoverse_n1,
    &tp_costs_neoverse_v2,
#endif
    NULL,
};
