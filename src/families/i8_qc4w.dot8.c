// int8 input, and 4-bit weights with a scale per column.
#include "src/kernel/family.h"
#include "src/simd/levels.h"

#define FAMILY i8_qc4w

#if PAIRS_AT_ONCE
// The layout is VNNI's, with its offset input. Blocks cannot use this: their sums are f32, which
// the offset would round otherwise than on Arm, and AVX2's bits are the consistent ones.
#include "src/kernel/short_sums.h"

#define TILES SHORT_TILES
#define I4_WEIGHTS                                                                  \
  .input_type = TP_U8, .weight_type = TP_U4, .unit_bytes = 4, .vector_columns = V1, \
  .panel_columns = USUAL_PANEL, .k_step = 8, .part_k = 4, .loop_k = 4 * MAX_PARTS

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)b;
  static const int8_t signed_nibbles[] = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1};
  static const vu32 low_nibbles = {EACH_LANE(LANE_SAME, 0x0F0F0F0FU)};
  const vu32* mask = &low_nibbles;
  FORGET(mask);  // The tallest tile has no register for it.
  return v_look_up(signed_nibbles, 0, (v_load(w) >> 4 * part) & *mask);
}

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  (void)lane;
  return (vu32)((vu16)sums + v_short_products(input, weights));  // The first is the unsigned one.
}
#else
#include "src/families/i8_input.h"
#define TILES I4_TILES
#endif

DEFINE_FAMILY(I4_WEIGHTS, .sum_type = TP_I32, .output_types = TP_TYPE_BIT(TP_I8) | TP_F32_OR_F16);
