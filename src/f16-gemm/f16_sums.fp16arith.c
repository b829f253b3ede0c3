// TP_FLAG_FAST_F16 on Arm: each block of k is summed in f16, and then folded into f32.
#define FAMILY f16_fast
#define VECTOR_COLUMNS 8
#define SCALING tp_unscaled_blocks
#define BLOCK_K 256
#define WIDEN_BLOCK_SUM widen_half

// clang-format off
#define PANEL_VECTORS 2
#define TILES(X)                                \
  X(1, 32) X(2, 32)                             \
  X(1, 16) X(2, 16) X(4, 16) X(6, 16) X(8, 16)  \
  X(1, 8) X(4, 8) X(6, 8) X(8, 8)
#define LD32_TILES(X) X(1, 16) X(4, 16) X(6, 16)
// clang-format on

#include "src/f16-gemm/f16_input.h"

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t part) {
  MULTIPLY_ADD_LANE("fmla %0.8h, %1.8h, %2.h", sums, weights, "x", input, part)
  return sums;
}

TP_INLINE vf32 widen_half(vu32 sums, size_t half) {
  return half == 0 ? v_widen_f16(sums) : (vf32)vcvt_high_f32_f16((float16x8_t)sums);
}

#include "src/kernel/family.h"
