// f16 weights widened as they are loaded. The driver widens f16 input once per block.
#define FAMILY f32_f16w
#define NAME f16
#define WEIGHT_TYPE TP_F16
#define UNIT_BYTES 2
#define EVERY_HEIGHT
#define TALL_TILES
#define OUTPUT_TYPES (TP_TYPE_BIT(TP_F32) | TP_TYPE_BIT(TP_F16))

#include "src/kernel/f32_input.h"

#if !SIMD_HAS_F16
#define SHORT_TILES
#endif

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_strip* strip) {
  (void)part, (void)strip;
  return v_load_as(TP_F16, w, LANES);
}

#include "src/kernel/family.h"
