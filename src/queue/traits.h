// What the queue knows about each type of element and each kind of step.
#pragma once

#include <stdbool.h>

#include "tilepack.h"

// 0 for a type that has no elements in memory.
size_t tp_q_type_size(enum tp_type type);
const char* tp_q_type_name(enum tp_type type);

struct tp_q_step_traits {
  const char* name;     // As the header spells it.
  int operands;         // 0, 1 for x, or 2 for x and y.
  bool runs_on_opencl;  // Whether opencl/kernels.cl has a case for it.
};

// Every kind that the queue knows is below this number.
extern const size_t tp_q_step_kind_limit;

// A kind that the queue does not know has no name and no operands.
struct tp_q_step_traits tp_q_traits_of(enum tp_step_kind kind);
