// f32 input, and f16 weights that are widened as they are loaded. It also serves f16 input, which
// the driver widens once for all strips.
#include "src/families/f32_input.h"

#define FAMILY f32_f16w
#if SIMD_HAS_F16
#define TILES WIDENING_TILES(EVERY_HEIGHT_TILES)
#else
#include "src/kernel/unpacking.h"
#define TILES(X) SHORT_TILES(X) X(4, V2, _unpacking)
#endif

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)part, (void)b;
  return v_load_as(TP_F16, w, LANES);
}

DEFINE_FAMILY(F32_INPUT, .weight_type = TP_F16, .output_types = TP_F32_OR_F16, .unit_bytes = 2,
              .panel_columns = WIDENING_PANEL, .k_step = 1,
              .loop_k = SIMD_HAS_F16 ? F32_LOOP_K : 1);
