// f64 input and weights, for less than a vector of columns.
#include "src/kernel/thin.h"

#define FAMILY f64_thin
#define TILES(X) THIN_TILES_OF(X, V_HALF)

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)part, (void)b;
  return v_load(w);
}

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  (void)lane;
  return v_add_product(TP_F64, sums, weights, input);
}

DEFINE_FAMILY(.input_type = TP_F64, .weight_type = TP_F64, .sum_type = TP_F64,
              .output_types = TP_TYPE_BIT(TP_F64), .unit_bytes = SIMD_BYTES,
              .vector_columns = V_HALF, .panel_columns = V_HALF, .k_step = V_HALF, .part_k = V_HALF,
              .loop_k = V_HALF);
