// The figures that costs follow from. Times are nanoseconds, and rates bytes per nanosecond.
#pragma once

#include "src/kernel/kernel.h"

enum tp_machine_figure {
  tp_l3_rate,           // Of one thread.
  tp_memory_rate,       // Likewise.
  tp_pair_memory_rate,  // Of two threads together.
  tp_convert_rate,      // Of staged input, in cache.
  tp_pack_rate,         // Of weights transposed on the way, in cache.
  tp_wake_time,         // Of a spinning pool.
  TP_MACHINE_FIGURES,
};

// A kind of processor core. The cost of every kernel follows from these few figures.
struct tp_core {
  const char* name;  // As in struct tp_cpu.
  float gigahertz;
  // The vector instructions that can start in a cycle. Multipliers can also add, so `adders` counts
  // only the further pipes, which add, shift and convert but do not multiply.
  uint8_t multipliers;
  uint8_t adders;
  uint8_t loaders;
  // The cycles until the next multiply-add can use a sum.
  uint8_t float_latency;
  uint8_t integer_latency;
  bool halves_512_bits;  // Such an instruction takes its pipe for two cycles.
  float machine[TP_MACHINE_FIGURES];
};

// The figures for a name from struct tp_cpu. An unknown core gets those of a typical one.
const struct tp_core* tp_find_core(const char* name);

// Each such vector is a whole cache line, so stores can outrun L2.
static inline bool tp_has_512_bits(const struct tp_family* family) {
  return family->vector_columns * tp_type_bytes(family->sum_type) == 64;
}

// One tile takes slope * k + intercept.
struct tp_kernel_cost {
  float slope;
  float intercept;
};

struct tp_kernel_cost tp_derive_cost(const struct tp_core* core, const struct tp_family* family,
                                     const struct tp_kernel* kernel);

// Makes all figures and schedules those that follow from this processor's core. It comes before any
// planning.
void tp_load_costs(void);

// Rebuilds a family's schedules from a cost for each of its kernels.
void tp_use_kernel_costs(const struct tp_family* family, const struct tp_kernel_cost* costs);

// Replaces the machine's figures. This comes last, because it also makes all plans out of date.
void tp_use_machine(const float figures[TP_MACHINE_FIGURES]);
