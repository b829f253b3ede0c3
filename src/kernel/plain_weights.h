// The weights hook of families that multiply the packed bits as they are.
#pragma once

#include "src/kernel/kernel.h"
#include "src/simd/simd.h"

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_strip* strip) {
  (void)part, (void)strip;
  return v_load(w);
}
