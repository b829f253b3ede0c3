// f32 input, and int8 weights with a scale per column.
#define FAMILY f32_i8w
#define NAME f32_qc8w
#define WEIGHT_TYPE TP_I8
#define UNIT_BYTES 1
#define TALL_TILES

#include "src/kernel/f32_input.h"

#if !SIMD_HAS_F16
#define SHORT_TILES
#endif

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_strip* strip) {
  (void)part, (void)strip;
  return (vu32)v_to_float((vi32)v_load_as(TP_I8, w, LANES));
}

#include "src/kernel/family.h"
