// f32 input, and 4-bit weights with any zero point and a scale per column.
#include "src/families/f32_input.h"

#define FAMILY f32_qc4w
#if SIMD_REGISTERS == 32
#define TILES WIDENING_TILES(USUAL_TILES)
#else
#define TILES SHORT_TILES
#endif

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  const vu32 bytes = v_load_as(TP_U8, w, LANES);
  return (vu32)(v_to_float((vi32)(part == 0 ? bytes & 15U : bytes >> 4)) - b->zero_point);
}

DEFINE_FAMILY(F32_INPUT, .weight_type = TP_U4, .output_types = TP_TYPE_BIT(TP_F32), .unit_bytes = 1,
              .panel_columns = WIDENING_PANEL, .k_step = 2, .loop_k = F32_PAIR_LOOP_K);
