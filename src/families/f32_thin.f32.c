// Any float input and weights, as f32, for less than a vector of columns.
#include "src/kernel/thin.h"

#define FAMILY f32_thin
#define TILES THIN_TILES

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)part, (void)b;
  return v_load(w);
}

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  (void)lane;
  return v_add_product(TP_F32, sums, weights, input);
}

DEFINE_FAMILY(.input_type = TP_F32, .weight_type = TP_F32, .sum_type = TP_F32,
              .output_types = TP_F32_OR_F16, .unit_bytes = SIMD_BYTES, .vector_columns = V1,
              .panel_columns = V1, .k_step = LANES, .part_k = LANES, .loop_k = LANES);
