// f32 input, and plain f32 weights that are [n][k]. It gives the same bits as the f32 family.
#include "src/kernel/transposing.h"

#define FAMILY f32_transposing

// Without FMA each product takes a register, and wide tiles of more rows would spill.
#if SIMD_HAS_FMA
#define TILES(X) X(1, V2) X(2, V2) X(3, V2) X(4, V2) X(1, V1) X(2, V1) X(4, V1)
#else
#define TILES(X) X(1, V2) X(2, V2) X(1, V1) X(2, V1) X(4, V1)
#endif

// Four values of k from every fourth column, beginning with column `part`.
TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  return v_load_fours(w + part * b->values.panel_stride, QUAD_K * b->values.panel_stride);
}

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  (void)lane;
  return v_add_product(TP_F32, sums, weights, input);
}

DEFINE_FAMILY(.input_type = TP_F32, .weight_type = TP_F32, .sum_type = TP_F32,
              .output_types = TP_TYPE_BIT(TP_F32), .unit_bytes = 4, .vector_columns = V1,
              .panel_columns = V2, .k_step = 1, .part_k = 1, .loop_k = 1);
