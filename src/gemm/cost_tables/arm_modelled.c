// Modelled, not measured. The cycles are llvm-mca's, as `./dev loops --costs` prints them. Clocks,
// bandwidths and the time around a tile's loop are assumptions; tp_calibrate() measures them all.
#include "src/gemm/costs.h"

#ifdef __aarch64__

// A kernel, its results, and its cycles per k on Cortex-A55, Neoverse N1 and Neoverse V2.
// Zero stands where a core lacks the instructions.
// clang-format off
#define KERNELS(X) \
  X(f32_f16w_gemm_1x32__neon, 32, 21, 16, 8.04) \
  X(f32_f16w_gemm_1x16__neon, 16, 11, 8.04, 4.04) \
  X(f32_f16w_gemm_2x16__neon, 32, 12.8, 8.53, 4.53) \
  X(f32_f16w_gemm_4x16__neon, 64, 24.3, 12.8, 7.04) \
  X(f32_f16w_gemm_1x8__neon, 8, 7.5, 4.04, 2.04) \
  X(f32_f16w_gemm_2x8__neon, 16, 8.01, 4.53, 2.53) \
  X(f32_f16w_gemm_3x8__neon, 24, 13.3, 6.03, 3.04) \
  X(f32_f16w_gemm_4x8__neon, 32, 13.5, 6.78, 3.54) \
  X(f32_f16w_gemm_6x8__neon, 48, 15.3, 8.53, 4.41) \
  X(f32_f16w_gemm_8x8__neon_unpacking, 64, 12.8, 8.03, 4.03) \
  X(f32_f16w_gemm_1x4__neon, 4, 6.25, 4.03, 2.04) \
  X(f32_f16w_gemm_4x4__neon, 16, 9.01, 4.04, 2.04) \
  X(f32_f16w_gemm_8x4__neon, 32, 11, 5.28, 2.91) \
  X(f32_bf16w_gemm_1x32__neon, 32, 23.5, 8.03, 4.04) \
  X(f32_bf16w_gemm_1x16__neon, 16, 12.8, 4.05, 2.04) \
  X(f32_bf16w_gemm_2x16__neon, 32, 14.8, 6.03, 3.03) \
  X(f32_bf16w_gemm_4x16__neon, 64, 18.8, 10, 5.03) \
  X(f32_bf16w_gemm_1x8__neon, 8, 7.75, 4.03, 2.03) \
  X(f32_bf16w_gemm_2x8__neon, 16, 8.51, 4.03, 2.03) \
  X(f32_bf16w_gemm_3x8__neon, 24, 9.01, 4.03, 2.04) \
  X(f32_bf16w_gemm_4x8__neon, 32, 10.3, 5.03, 2.53) \
  X(f32_bf16w_gemm_6x8__neon, 48, 12.8, 7.03, 3.53) \
  X(f32_bf16w_gemm_8x8__neon_unpacking, 64, 12.5, 8.03, 4.03) \
  X(f32_bf16w_gemm_1x4__neon, 4, 6, 4.03, 2.03) \
  X(f32_bf16w_gemm_4x4__neon, 16, 7.25, 4.03, 2.03) \
  X(f32_bf16w_gemm_8x4__neon, 32, 9.76, 4.53, 2.29) \
  X(f32_gemm_1x32__neon, 32, 16.3, 4.65, 3.11) \
  X(f32_gemm_1x16__neon, 16, 9.76, 4.03, 2.03) \
  X(f32_gemm_2x16__neon, 32, 10.8, 4.03, 2.03) \
  X(f32_gemm_3x16__neon, 48, 12.3, 6.03, 3.03) \
  X(f32_gemm_4x16__neon, 64, 13.5, 8.03, 4.03) \
  X(f32_gemm_5x16__neon, 80, 15.3, 10, 5.03) \
  X(f32_gemm_6x16__neon, 96, 17.5, 12, 6.03) \
  X(f32_gemm_1x8__neon, 8, 5.5, 4.02, 2.03) \
  X(f32_gemm_2x8__neon, 16, 6.25, 4.03, 2.03) \
  X(f32_gemm_4x8__neon, 32, 7.75, 4.03, 2.03) \
  X(f32_gemm_8x8__neon, 64, 12.5, 8.03, 4.03) \
  X(f32_gemm_1x4__neon, 4, 5.25, 4.02, 2.03) \
  X(f32_gemm_2x4__neon, 8, 5.5, 4.03, 2.03) \
  X(f32_gemm_4x4__neon, 16, 6, 4.03, 2.03) \
  X(f32_gemm_8x4__neon, 32, 8.01, 4.03, 2.04) \
  X(f32_qc8w_gemm_1x32__neon, 32, 69, 20, 10) \
  X(f32_qc8w_gemm_1x16__neon, 16, 36.5, 10, 5.04) \
  X(f32_qc8w_gemm_2x16__neon, 32, 36.8, 12, 6.21) \
  X(f32_qc8w_gemm_4x16__neon, 64, 40, 18, 8.04) \
  X(f32_qc8w_gemm_1x8__neon, 8, 20.3, 5.04, 2.54) \
  X(f32_qc8w_gemm_2x8__neon, 16, 20.5, 6.04, 3.12) \
  X(f32_qc8w_gemm_3x8__neon, 24, 21.5, 8.04, 3.54) \
  X(f32_qc8w_gemm_4x8__neon, 32, 21.5, 9.03, 4.04) \
  X(f32_qc8w_gemm_6x8__neon, 48, 23, 10.5, 5.35) \
  X(f32_qc8w_gemm_8x8__neon_unpacking, 64, 12.8, 8.03, 4.03) \
  X(f32_qc8w_gemm_1x4__neon, 4, 12.3, 4.04, 2.05) \
  X(f32_qc8w_gemm_4x4__neon, 16, 13, 4.04, 2.05) \
  X(f32_qc8w_gemm_8x4__neon, 32, 14.8, 6.53, 3.21) \
  X(f32_thin_gemm_1x4__neon, 4, 4.5, 1.02, 0.53) \
  X(f32_thin_gemm_2x4__neon, 8, 6.25, 1.03, 0.532) \
  X(f32_thin_gemm_4x4__neon, 16, 8.01, 2.03, 1.03) \
  X(f32_qc4w_gemm_1x32__neon, 32, 87.5, 24, 11.8) \
  X(f32_qc4w_gemm_1x16__neon, 16, 45, 12, 5.92) \
  X(f32_qc4w_gemm_2x16__neon, 32, 45, 13, 6.69) \
  X(f32_qc4w_gemm_4x16__neon, 64, 46.5, 18, 8.71) \
  X(f32_qc4w_gemm_1x8__neon, 8, 23.8, 6.12, 2.9) \
  X(f32_qc4w_gemm_2x8__neon, 16, 23.8, 6.54, 3.38) \
  X(f32_qc4w_gemm_3x8__neon, 24, 24.3, 7.62, 3.86) \
  X(f32_qc4w_gemm_4x8__neon, 32, 24.3, 8.91, 4.38) \
  X(f32_qc4w_gemm_6x8__neon, 48, 26, 10.5, 5.38) \
  X(f32_qc4w_gemm_8x8__neon_unpacking, 64, 12.5, 8.03, 4.03) \
  X(f32_qc4w_gemm_1x4__neon, 4, 13.3, 4.05, 2.05) \
  X(f32_qc4w_gemm_4x4__neon, 16, 13.8, 4.55, 2.19) \
  X(f32_qc4w_gemm_8x4__neon, 32, 15.5, 6.35, 3.24) \
  X(f64_gemm_1x16__neon, 16, 17.5, 4.8, 3.23) \
  X(f64_gemm_1x8__neon, 8, 11, 4.05, 2.06) \
  X(f64_gemm_2x8__neon, 16, 12, 4.06, 2.06) \
  X(f64_gemm_3x8__neon, 24, 14, 6.07, 3.06) \
  X(f64_gemm_4x8__neon, 32, 15.5, 8.06, 4.07) \
  X(f64_gemm_5x8__neon, 40, 17.5, 10.1, 5.07) \
  X(f64_gemm_6x8__neon, 48, 20, 12.1, 6.07) \
  X(f64_gemm_1x4__neon, 4, 7.01, 4.04, 2.06) \
  X(f64_gemm_2x4__neon, 8, 8.01, 4.05, 2.06) \
  X(f64_gemm_4x4__neon, 16, 10, 4.07, 2.06) \
  X(f64_gemm_8x4__neon, 32, 15.5, 8.06, 4.07) \
  X(f64_gemm_1x2__neon, 2, 6.51, 4.04, 2.06) \
  X(f64_gemm_2x2__neon, 4, 7.01, 4.05, 2.06) \
  X(f64_gemm_4x2__neon, 8, 8.01, 4.05, 2.06) \
  X(f64_gemm_8x2__neon, 16, 11, 4.07, 2.07) \
  X(i32_gemm_1x32__neon, 32, 19.5, 4.64, 4.03) \
  X(i32_gemm_1x16__neon, 16, 11, 2.4, 2.03) \
  X(i32_gemm_2x16__neon, 32, 14, 4.03, 4.03) \
  X(i32_gemm_3x16__neon, 48, 18, 6.03, 6.03) \
  X(i32_gemm_4x16__neon, 64, 22.3, 8.03, 8.03) \
  X(i32_gemm_5x16__neon, 80, 26.5, 10, 10) \
  X(i32_gemm_6x16__neon, 96, 30.8, 12, 12) \
  X(i32_gemm_1x8__neon, 8, 6.5, 2.02, 1.03) \
  X(i32_gemm_2x8__neon, 16, 7.75, 2.02, 2.03) \
  X(i32_gemm_4x8__neon, 32, 12, 4.03, 4.03) \
  X(i32_gemm_8x8__neon, 64, 21, 8.03, 8.03) \
  X(i32_gemm_1x4__neon, 4, 5.5, 2.02, 1.03) \
  X(i32_gemm_2x4__neon, 8, 5.75, 2.02, 1.03) \
  X(i32_gemm_4x4__neon, 16, 7, 2.03, 2.03) \
  X(i32_gemm_8x4__neon, 32, 12, 4.03, 4.03) \
  X(i8_qb4w_gemm_1x32__neondot, 32, 10.8, 2.51, 1.26) \
  X(i8_qb4w_gemm_1x16__neondot, 16, 5.44, 1.26, 0.633) \
  X(i8_qb4w_gemm_2x16__neondot, 32, 6.94, 2.01, 1.01) \
  X(i8_qb4w_gemm_4x16__neondot, 64, 10.1, 3.51, 1.76) \
  X(i8_qb4w_gemm_1x8__neondot, 8, 2.81, 0.636, 0.321) \
  X(i8_qb4w_gemm_2x8__neondot, 16, 3.5, 1.01, 0.507) \
  X(i8_qb4w_gemm_3x8__neondot, 24, 4.31, 1.38, 0.695) \
  X(i8_qb4w_gemm_4x8__neondot, 32, 5.13, 1.76, 0.882) \
  X(i8_qb4w_gemm_6x8__neondot, 48, 6.75, 2.51, 1.26) \
  X(i8_qb4w_gemm_8x8__neondot_unpacking, 64, 7.25, 3.01, 1.51) \
  X(i8_qb4w_gemm_1x4__neondot, 4, 1.75, 0.569, 0.289) \
  X(i8_qb4w_gemm_4x4__neondot, 16, 2.81, 0.881, 0.446) \
  X(i8_qb4w_gemm_8x4__neondot, 32, 4.56, 1.63, 0.821) \
  X(i8_qc4w_gemm_1x32__neondot, 32, 9.75, 2.01, 1.01) \
  X(i8_qc4w_gemm_1x16__neondot, 16, 4.94, 1.01, 0.508) \
  X(i8_qc4w_gemm_2x16__neondot, 32, 5.94, 1.51, 0.757) \
  X(i8_qc4w_gemm_4x16__neondot, 64, 8.06, 2.51, 1.26) \
  X(i8_qc4w_gemm_1x8__neondot, 8, 2.56, 0.511, 0.258) \
  X(i8_qc4w_gemm_2x8__neondot, 16, 3, 0.756, 0.382) \
  X(i8_qc4w_gemm_3x8__neondot, 24, 3.56, 1.01, 0.507) \
  X(i8_qc4w_gemm_4x8__neondot, 32, 4.13, 1.26, 0.632) \
  X(i8_qc4w_gemm_6x8__neondot, 48, 5.25, 1.76, 0.882) \
  X(i8_qc4w_gemm_8x8__neondot_unpacking, 64, 5.25, 2.01, 1.01) \
  X(i8_qc4w_gemm_1x4__neondot, 4, 1.63, 0.506, 0.258) \
  X(i8_qc4w_gemm_4x4__neondot, 16, 2.31, 0.631, 0.321) \
  X(i8_qc4w_gemm_8x4__neondot, 32, 3.56, 1.13, 0.571) \
  X(i8_gemm_1x32__neondot, 32, 4.88, 1.16, 0.777) \
  X(i8_gemm_1x16__neondot, 16, 2.75, 0.599, 0.403) \
  X(i8_gemm_2x16__neondot, 32, 3.5, 1.01, 0.507) \
  X(i8_gemm_3x16__neondot, 48, 4.5, 1.51, 0.757) \
  X(i8_gemm_4x16__neondot, 64, 5.56, 2.01, 1.01) \
  X(i8_gemm_5x16__neondot, 80, 6.63, 2.51, 1.26) \
  X(i8_gemm_6x16__neondot, 96, 7.69, 3.01, 1.51) \
  X(i8_gemm_1x8__neondot, 8, 1.63, 0.506, 0.257) \
  X(i8_gemm_2x8__neondot, 16, 1.94, 0.506, 0.258) \
  X(i8_gemm_4x8__neondot, 32, 3, 1.01, 0.507) \
  X(i8_gemm_8x8__neondot, 64, 5.25, 2.01, 1.01) \
  X(i8_gemm_1x4__neondot, 4, 1.38, 0.506, 0.257) \
  X(i8_gemm_2x4__neondot, 8, 1.44, 0.506, 0.257) \
  X(i8_gemm_4x4__neondot, 16, 1.75, 0.507, 0.258) \
  X(i8_gemm_8x4__neondot, 32, 3, 1.01, 0.507) \
  X(f16_gemm_1x16__neonfhm_ld32, 16, 0, 0, 2.06) \
  X(f16_gemm_4x16__neonfhm_ld32, 64, 0, 0, 4.07) \
  X(f16_gemm_1x32__neonfhm_ld64, 32, 0, 0, 2.94) \
  X(f16_gemm_1x16__neonfhm_ld64, 16, 0, 0, 2.03) \
  X(f16_gemm_2x16__neonfhm_ld64, 32, 0, 0, 2.03) \
  X(f16_gemm_3x16__neonfhm_ld64, 48, 0, 0, 3.03) \
  X(f16_gemm_4x16__neonfhm_ld64, 64, 0, 0, 4.03) \
  X(f16_gemm_5x16__neonfhm_ld64, 80, 0, 0, 5.03) \
  X(f16_gemm_6x16__neonfhm_ld64, 96, 0, 0, 6.03) \
  X(f16_gemm_1x8__neonfhm_ld64, 8, 0, 0, 2.03) \
  X(f16_gemm_2x8__neonfhm_ld64, 16, 0, 0, 2.03) \
  X(f16_gemm_4x8__neonfhm_ld64, 32, 0, 0, 2.03) \
  X(f16_gemm_8x8__neonfhm_ld64, 64, 0, 0, 4.03) \
  X(f16_gemm_1x4__neonfhm_ld64, 4, 0, 0, 2.03) \
  X(f16_gemm_2x4__neonfhm_ld64, 8, 0, 0, 2.03) \
  X(f16_gemm_4x4__neonfhm_ld64, 16, 0, 0, 2.03) \
  X(f16_gemm_8x4__neonfhm_ld64, 32, 0, 0, 2.04) \
  X(f16_fast_gemm_1x16__neonfp16arith_ld32, 16, 8.01, 4.04, 2.06) \
  X(f16_fast_gemm_4x16__neonfp16arith_ld32, 64, 10.5, 4.06, 2.06) \
  X(f16_fast_gemm_6x16__neonfp16arith_ld32, 96, 13, 6.06, 3.06) \
  X(f16_fast_gemm_1x32__neonfp16arith_ld64, 32, 10, 4.03, 2.03) \
  X(f16_fast_gemm_2x32__neonfp16arith_ld64, 64, 11, 4.03, 2.03) \
  X(f16_fast_gemm_1x16__neonfp16arith_ld64, 16, 6, 4.02, 2.03) \
  X(f16_fast_gemm_2x16__neonfp16arith_ld64, 32, 6.75, 4.03, 2.03) \
  X(f16_fast_gemm_4x16__neonfp16arith_ld64, 64, 8.26, 4.03, 2.03) \
  X(f16_fast_gemm_6x16__neonfp16arith_ld64, 96, 10.3, 6.03, 3.03) \
  X(f16_fast_gemm_8x16__neonfp16arith_ld64, 128, 12.8, 8.03, 4.03) \
  X(f16_fast_gemm_1x8__neonfp16arith_ld64, 8, 6.25, 4.02, 2.03) \
  X(f16_fast_gemm_4x8__neonfp16arith_ld64, 32, 7, 4.03, 2.03) \
  X(f16_fast_gemm_6x8__neonfp16arith_ld64, 48, 7.5, 4.03, 2.03) \
  X(f16_fast_gemm_8x8__neonfp16arith_ld64, 64, 8.75, 4.03, 2.04) \
  X(i8_qb4w_gemm_1x16__neoni8mm, 16, 0, 0, 0.633) \
  X(i8_qb4w_gemm_2x16__neoni8mm, 32, 0, 0, 0.758) \
  X(i8_qb4w_gemm_3x16__neoni8mm, 48, 0, 0, 1.13) \
  X(i8_qb4w_gemm_4x16__neoni8mm, 64, 0, 0, 1.26) \
  X(i8_qb4w_gemm_1x8__neoni8mm, 8, 0, 0, 0.321) \
  X(i8_qb4w_gemm_2x8__neoni8mm, 16, 0, 0, 0.383) \
  X(i8_qb4w_gemm_4x8__neoni8mm, 32, 0, 0, 0.633) \
  X(i8_qb4w_gemm_6x8__neoni8mm, 48, 0, 0, 0.882) \
  X(i8_qb4w_gemm_8x8__neoni8mm_unpacking, 64, 0, 0, 1.01) \
  X(i8_qb4w_gemm_1x4__neoni8mm, 4, 0, 0, 0.164) \
  X(i8_qb4w_gemm_2x4__neoni8mm, 8, 0, 0, 0.196) \
  X(i8_qb4w_gemm_8x4__neoni8mm, 32, 0, 0, 0.571) \
  X(i8_qc4w_gemm_1x16__neoni8mm, 16, 0, 0, 0.508) \
  X(i8_qc4w_gemm_2x16__neoni8mm, 32, 0, 0, 0.508) \
  X(i8_qc4w_gemm_3x16__neoni8mm, 48, 0, 0, 0.758) \
  X(i8_qc4w_gemm_4x16__neoni8mm, 64, 0, 0, 0.758) \
  X(i8_qc4w_gemm_1x8__neoni8mm, 8, 0, 0, 0.258) \
  X(i8_qc4w_gemm_2x8__neoni8mm, 16, 0, 0, 0.258) \
  X(i8_qc4w_gemm_4x8__neoni8mm, 32, 0, 0, 0.383) \
  X(i8_qc4w_gemm_6x8__neoni8mm, 48, 0, 0, 0.507) \
  X(i8_qc4w_gemm_8x8__neoni8mm_unpacking, 64, 0, 0, 0.508) \
  X(i8_qc4w_gemm_1x4__neoni8mm, 4, 0, 0, 0.133) \
  X(i8_qc4w_gemm_2x4__neoni8mm, 8, 0, 0, 0.133) \
  X(i8_qc4w_gemm_8x4__neoni8mm, 32, 0, 0, 0.321) \
  X(i8_gemm_1x16__neoni8mm, 16, 0, 0, 0.423) \
  X(i8_gemm_2x16__neoni8mm, 32, 0, 0, 0.423) \
  X(i8_gemm_3x16__neoni8mm, 48, 0, 0, 0.507) \
  X(i8_gemm_4x16__neoni8mm, 64, 0, 0, 0.507) \
  X(i8_gemm_5x16__neoni8mm, 80, 0, 0, 0.757) \
  X(i8_gemm_6x16__neoni8mm, 96, 0, 0, 0.758) \
  X(i8_gemm_1x8__neoni8mm, 8, 0, 0, 0.216) \
  X(i8_gemm_2x8__neoni8mm, 16, 0, 0, 0.216) \
  X(i8_gemm_8x8__neoni8mm, 64, 0, 0, 0.508) \
  X(i8_gemm_1x4__neoni8mm, 4, 0, 0, 0.133) \
  X(i8_gemm_2x4__neoni8mm, 8, 0, 0, 0.133) \
  X(i8_gemm_8x4__neoni8mm, 32, 0, 0, 0.258)

// clang-format on

// Starting, finishing and storing four results takes about four vector instructions.
#define COST(name, results, cycles, vector_pipes, gigahertz) \
  {name, (float)((cycles) / (gigahertz)),                    \
   (float)((20.0 + (double)(results) / (vector_pipes)) / (gigahertz))},
#define ON_A55(name, results, a55, n1, v2) COST(#name, results, a55, 1, 1.8)
#define ON_N1(name, results, a55, n1, v2) COST(#name, results, n1, 2, 2.5)
#define ON_V2(name, results, a55, n1, v2) COST(#name, results, v2, 4, 2.8)

static const struct tp_kernel_cost a55[] = {KERNELS(ON_A55)};
static const struct tp_kernel_cost n1[] = {KERNELS(ON_N1)};
static const struct tp_kernel_cost v2[] = {KERNELS(ON_V2)};

#define TABLE(id, costs, l3, memory, convert, pack, wake) \
  {.core = (id),                                          \
   .machine = {[tp_l3_rate] = (l3),                       \
               [tp_memory_rate] = (memory),               \
               [tp_convert_rate] = (convert),             \
               [tp_pack_rate] = (pack),                   \
               [tp_wake_time] = (wake)},                  \
   .kernels = (costs),                                    \
   .kernel_count = TP_COUNT(costs)}

const struct tp_cost_table tp_costs_cortex_a55 = TABLE("arm-41-d05", a55, 10, 6, 8, 4, 3000);
// Neoverse N1 is derived from Cortex-A76, and shares its vector pipelines.
const struct tp_cost_table tp_costs_cortex_a76 = TABLE("arm-41-d0b", n1, 30, 15, 25, 12, 1500);
const struct tp_cost_table tp_costs_neoverse_n1 = TABLE("arm-41-d0c", n1, 30, 15, 25, 12, 1500);
const struct tp_cost_table tp_costs_neoverse_v2 = TABLE("arm-41-d4f", v2, 50, 28, 55, 28, 1500);

#endif
