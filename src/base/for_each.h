// A loop that is unrolled in full, so that its index is a constant in each copy.
#pragma once

#include "src/base/common.h"

#define FOR_EACH(index, count) \
  TP_UNROLL for (size_t index = 0, index##_end = (count); index < index##_end; index++)
