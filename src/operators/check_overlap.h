// Refuses an output that would overwrite something that a call has still to read or write.
#pragma once

#include "src/base/error.h"
#include "src/base/overlap.h"

TP_INLINE enum xnn_status tp_check_apart(struct tp_footprint output, const char* output_name,
                                         struct tp_footprint other, const char* other_name) {
  return tp_overlap(output, other)
             ? TP_FAIL(invalid_parameter, "%s overlaps %s", output_name, other_name)
             : xnn_status_success;
}
