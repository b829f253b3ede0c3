// f64 input and weights. A vector holds half as many columns as in the other families.
#ifdef TP_SIMD_NEON
#include "src/kernel/by_lane.h"
#else
#include "src/kernel/broadcast.h"
#endif

#define FAMILY f64
#define TILES(X) USUAL_TILES_OF(X, V_HALF, V1, V2, V4)

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)part, (void)b;
  return v_load(w);
}

#ifdef TP_SIMD_NEON

enum { LOOP_K = 2 };

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  if (lane == 0) {
    MULTIPLY_ADD("fmla %0.2d, %1.2d, %2.d[0]", sums, weights, "w", input);
  } else {
    MULTIPLY_ADD("fmla %0.2d, %1.2d, %2.d[1]", sums, weights, "w", input);
  }
  return sums;
}

#else

enum { LOOP_K = 1 };

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  (void)lane;
  return v_add_product(TP_F64, sums, weights, input);
}

#endif

DEFINE_FAMILY(.input_type = TP_F64, .weight_type = TP_F64, .sum_type = TP_F64,
              .output_types = TP_TYPE_BIT(TP_F64), .unit_bytes = 8, .vector_columns = V_HALF,
              .panel_columns = USUAL_PANEL / 2, .k_step = 1, .part_k = 1, .loop_k = LOOP_K);
