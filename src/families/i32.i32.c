// i32 input and weights, with sums that wrap.
#ifdef TP_SIMD_NEON
#include "src/kernel/by_lane.h"
#else
#include "src/kernel/broadcast.h"
#endif

#define FAMILY i32

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)part, (void)b;
  return v_load(w);
}

#ifdef TP_SIMD_NEON

#define TILES USUAL_TILES
enum { LOOP_K = 4 };

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  MULTIPLY_ADD_LANE("mla %0.4s, %1.4s, %2.s", sums, weights, "w", input, lane)
  return sums;
}

#else

// The product takes a register of its own before it is added.
#define TILES SHORT_TILES
enum { LOOP_K = 1 };

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  (void)lane;
  return v_add_product(TP_I32, sums, weights, input);
}

#endif

DEFINE_FAMILY(.input_type = TP_I32, .weight_type = TP_I32, .sum_type = TP_I32,
              .output_types = TP_TYPE_BIT(TP_I32), .unit_bytes = 4, .vector_columns = V1,
              .panel_columns = USUAL_PANEL, .k_step = 1, .part_k = 1, .loop_k = LOOP_K);
