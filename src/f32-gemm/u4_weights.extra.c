// f32 input, and 4-bit weights with any zero point and a scale per column.
#define FAMILY f32_u4w
#define NAME f32_qc4w
#define WEIGHT_TYPE TP_U4
#define UNIT_BYTES 1
#define K_STEP 2
#define TALL_TILES

#include "src/kernel/f32_input.h"

#if SIMD_REGISTERS == 16
#define SHORT_TILES
#endif

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_strip* strip) {
  const vu32 bytes = v_load_as(TP_U8, w, LANES);
  return (vu32)(v_to_float((vi32)(part == 0 ? bytes & 15U : bytes >> 4)) - strip->w_zero_point);
}

#include "src/kernel/family.h"
