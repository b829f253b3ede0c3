// f32 input, and bf16 weights in pairs.
#define FAMILY f32_bf16w
#define NAME f32_bf16w
#define WEIGHT_TYPE TP_BF16
#define UNIT_BYTES 4

#include "src/kernel/f32_input.h"

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_strip* strip) {
  (void)strip;
  return part == 0 ? v_load(w) << 16 : v_load(w) & 0xFFFF0000U;
}

#include "src/kernel/family.h"
