// f32 input and weights, for layers of a few vectors of columns. There a row has too few sums to
// keep the multipliers busy, since each multiply-add waits for the one before. So each column gets
// several lanes, which take consecutive values of k, and a vector holds only four columns.
#include "src/kernel/broadcast.h"

#define FAMILY f32_split
#define SPLIT (LANES / 4)

#if SIMD_LANES == 16
#define TILES(X) X(1, V2) X(2, V2) X(1, V1) X(2, V1) X(3, V1) X(4, V1) X(5, V1) X(6, V1)
#else
#define TILES(X) X(1, V4) X(1, V2) X(2, V2) X(1, V1) X(2, V1) X(3, V1) X(4, V1) X(5, V1) X(6, V1)
#endif

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)part, (void)b;
  return v_load(w);
}

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  (void)lane;
  return v_add_product(TP_F32, sums, weights, input);
}

// A column's lanes are added up after each block, so k may be cut between blocks.
DEFINE_FAMILY(.input_type = TP_F32, .weight_type = TP_F32, .sum_type = TP_F32,
              .output_types = TP_TYPE_BIT(TP_F32), .scaling = tp_unscaled_blocks,
              .block_size = 1024, .splits_columns = true, .unit_bytes = 4 * SPLIT,
              .vector_columns = V1, .panel_columns = V1, .k_step = SPLIT, .part_k = SPLIT,
              .loop_k = 4);
