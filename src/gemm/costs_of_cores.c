// The cores whose figures are known. docs/cost-model.md says how to add one.
#include <string.h>

#include "src/gemm/costs_figures.h"

// The AMD cores' clocks and rates are measured. The Arm cores' pipes and latencies are those of
// llvm-mca's models, and their clocks and rates are assumed.
// clang-format off
static const struct tp_core cores[] = {
    //                    pipes to      latency of  halves    rates of                       wake
    // name        GHz    mul add load  float int   512 bits  L3  memory pair convert pack   time
    {"amd-19",     3.2F,  2,  2,  2,    4,    4,    true,    {51,  18,   32,  50,     31,    1000}},  // Zen 3, 4
    {"amd-1a",     4.53F, 2,  2,  2,    4,    4,    false,   {112, 44,   62,  136,    70,    1000}},  // Zen 5
    {"arm-41-d05", 1.8F,  1,  0,  1,    4,    2,    false,   {10,  6,    9,   8,      4,     3000}},  // Cortex-A55
    {"arm-41-d0b", 2.5F,  2,  0,  2,    4,    2,    false,   {30,  15,   22,  25,     12,    1500}},  // Cortex-A76
    {"arm-41-d0c", 2.5F,  2,  0,  2,    4,    2,    false,   {30,  15,   28,  25,     12,    1500}},  // Neoverse N1
    {"arm-41-d4f", 2.8F,  4,  0,  3,    2,    1,    false,   {50,  28,   52,  55,     28,    1500}},  // Neoverse V2
};

static const struct tp_core typical_core =
    {"unknown",    3.0F,  2,  0,  2,    4,    4,    false,   {50,  25,   40,  80,     30,    1500}};
// clang-format on

const struct tp_core* tp_find_core(const char* name) {
  for (size_t i = 0; i < TP_COUNT(cores); i++) {
    if (strcmp(cores[i].name, name) == 0) {
      return &cores[i];
    }
  }
  return &typical_core;
}
