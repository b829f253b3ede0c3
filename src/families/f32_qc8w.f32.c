// f32 input, and int8 weights with a scale per column.
#include "src/families/f32_input.h"

#define FAMILY f32_qc8w
#if SIMD_HAS_FMA
#define TILES WIDENING_TILES(USUAL_TILES)
#else
#define TILES SHORT_TILES
#endif

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)part, (void)b;
  return (vu32)v_to_float((vi32)v_load_as(TP_I8, w, LANES));
}

DEFINE_FAMILY(F32_INPUT, .weight_type = TP_I8, .output_types = TP_TYPE_BIT(TP_F32), .unit_bytes = 1,
              .panel_columns = WIDENING_PANEL, .k_step = 1, .loop_k = F32_LOOP_K);
