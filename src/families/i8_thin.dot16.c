// int8 input and weights, for less than a vector of columns.
#include "src/kernel/thin.h"
#include "src/simd/dot.h"

#define FAMILY i8_thin
#define TILES THIN_TILES

enum { VECTOR_K = DOT_K * LANES };

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)part, (void)b;
  return v_dot_weights(w);
}

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  (void)lane;
  return v_dot_i8(sums, weights, input);
}

DEFINE_FAMILY(.input_type = DOT_INPUT_TYPE, .weight_type = TP_I8, .sum_type = TP_I32,
              .output_types = TP_INTEGER_TYPES | TP_F32_OR_F16, .unit_bytes = VECTOR_K,
              .vector_columns = V1, .panel_columns = V1, .k_step = VECTOR_K, .part_k = VECTOR_K,
              .loop_k = VECTOR_K);
