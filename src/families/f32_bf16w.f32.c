// f32 input, and bf16 weights in pairs, which a shift and a mask widen.
#include "src/families/f32_input.h"

#define FAMILY f32_bf16w
#define TILES WIDENING_TILES(EVERY_HEIGHT_TILES)

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)b;
  const vu32 pairs = v_load(w);
  if (part == 0) {
    return pairs << 16;
  }
  // AVX2's tallest tile leaves no register for the mask.
  return SIMD_REGISTERS == 16 && SIMD_HAS_FMA ? v_pinned(pairs >> 16) << 16 : pairs & 0xFFFF0000U;
}

DEFINE_FAMILY(F32_INPUT, .weight_type = TP_BF16, .output_types = TP_TYPE_BIT(TP_F32),
              .unit_bytes = 4, .panel_columns = WIDENING_PANEL, .k_step = 1,
              .loop_k = F32_PAIR_LOOP_K);
