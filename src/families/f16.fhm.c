// f16 input and weights, summed in f32 by FMLAL.
#include "src/kernel/by_lane.h"

#define FAMILY f16
// clang-format off
#define TILES(X)                                                                                  \
  X(1, 16, _ld32) X(4, 16, _ld32) X(1, 32, _ld64)                                                 \
  X(1, 16, _ld64) X(2, 16, _ld64) X(3, 16, _ld64) X(4, 16, _ld64) X(5, 16, _ld64) X(6, 16, _ld64) \
  X(1, 8, _ld64) X(2, 8, _ld64) X(4, 8, _ld64) X(8, 8, _ld64)                                     \
  X(1, 4, _ld64) X(2, 4, _ld64) X(4, 4, _ld64) X(8, 4, _ld64)
// clang-format on

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)part, (void)b;
  return v_load_bytes(w, SIMD_BYTES / 2);
}

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  MULTIPLY_ADD_LANE("fmlal %0.4s, %1.4h, %2.h", sums, weights, "x", input, lane)
  return sums;
}

DEFINE_FAMILY(.input_type = TP_F16, .weight_type = TP_F16, .sum_type = TP_F32,
              .output_types = TP_F32_OR_F16, .unit_bytes = 2, .vector_columns = 4,
              .panel_columns = 16, .k_step = 1, .part_k = 1, .loop_k = 4);
