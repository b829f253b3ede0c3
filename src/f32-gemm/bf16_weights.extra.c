// f32 input, and bf16 weights in pairs.
#define FAMILY f32_bf16w
#define NAME f32_bf16w
#define WEIGHT_TYPE TP_BF16
#define UNIT_BYTES 4
#define EVERY_HEIGHT
#define TALL_TILES

#include "src/kernel/f32_input.h"

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_strip* strip) {
  (void)strip;
  const vu32 pairs = v_load(w);
  if (part == 0) {
    return pairs << 16;
  }
  // With 16 registers, none is left for a mask.
  return SIMD_REGISTERS > 16 ? pairs & 0xFFFF0000U : v_pinned(pairs >> 16) << 16;
}

#include "src/kernel/family.h"
