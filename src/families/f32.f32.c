// f32 input and weights.
#include "src/families/f32_input.h"

#define FAMILY f32
#define TILES EVERY_HEIGHT_TILES

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)part, (void)b;
  return v_load(w);
}

DEFINE_FAMILY(F32_INPUT, .weight_type = TP_F32, .output_types = TP_TYPE_BIT(TP_F32),
              .unit_bytes = 4, .panel_columns = USUAL_PANEL, .k_step = 1, .loop_k = F32_LOOP_K);
