// Floats as int16, for the fast flags on x86. Both operands are scaled per block, so that no sum
// can overflow.
#include "src/kernel/broadcast.h"
#include "src/simd/dot.h"

#define FAMILY i16

// AMD's cores gain from the identity. AVX-VNNI and AVX-512 without VNNI are the best of only
// Intel's.
#if SIMD_LANES == 16 && SIMD_HAS_VNNI
#define TILES(X) USUAL_TILES(X) X(8, V4, _winograd)
#elif SIMD_LANES == 16
#define TILES SHORT_TILES
#elif SIMD_HAS_VNNI
#define TILES USUAL_TILES
#else
#define TILES(X) USUAL_TILES(X) X(4, V2, _winograd)
#endif

#if (SIMD_LANES == 16) == SIMD_HAS_VNNI
#include "src/kernel/winograd.h"
#define FIND_TERMS find_terms
#else
#define FIND_TERMS NULL
#endif

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)part, (void)b;
  return v_load(w);
}

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  (void)lane;
  return v_dot_i16(sums, weights, input);
}

DEFINE_FAMILY(.input_type = TP_I16, .weight_type = TP_I16, .sum_type = TP_F32,
              .output_types = TP_F32_OR_F16, .scaling = tp_weight_and_input_scales,
              .block_size = TP_I16_BLOCK, .find_terms = FIND_TERMS, .unit_bytes = 4,
              .vector_columns = V1, .panel_columns = USUAL_PANEL, .k_step = 2, .part_k = 2,
              .loop_k = 2);
