// The tiles that suit a register file. A list calls X(rows, columns) for each of its tiles.
//
//   USUAL_TILES          fill the registers with sums
//   SHORT_TILES          leave registers for unpacking weights, or for a multiply in two steps
//   EVERY_HEIGHT_TILES   for the most used families: a narrow tile waits on latency, so covering
//                        its rows with two tiles would take twice as long as with one
//
// All go with panels of USUAL_PANEL columns.
#pragma once

#include "src/simd/simd.h"

// The columns of half a vector to eight vectors, as literals for the kernels' names.
#if SIMD_LANES == 4
#define V_HALF 2
#define V1 4
#define V2 8
#define V4 16
#define V8 32
#elif SIMD_LANES == 8
#define V_HALF 4
#define V1 8
#define V2 16
#define V4 32
#define V8 64
#else
#define V_HALF 8
#define V1 16
#define V2 32
#define V4 64
#define V8 128
#endif

// clang-format off
#if SIMD_REGISTERS == 32

#define USUAL_PANEL V4
#define ONE_PANEL_TILES_OF(X, W1, W2, W4)                       \
  X(1, W4) X(2, W4) X(3, W4) X(4, W4) X(5, W4) X(6, W4)         \
  X(1, W2) X(2, W2) X(4, W2) X(8, W2)                           \
  X(1, W1) X(2, W1) X(4, W1) X(8, W1)
#define SHORT_TILES(X)                                          \
  X(1, V4) X(2, V4) X(4, V4)                                    \
  X(1, V2) X(4, V2)                                             \
  X(1, V1) X(4, V1)

#if SIMD_LANES == 16
// With 512-bit vectors, one panel already takes all that L2 can deliver.
#define USUAL_TILES_OF(X, W1, W2, W4, W8) ONE_PANEL_TILES_OF(X, W1, W2, W4)
#define EVERY_HEIGHT_TILES(X)                                             \
  X(1, V4) X(2, V4) X(3, V4) X(4, V4) X(5, V4) X(6, V4)                   \
  X(1, V2) X(2, V2) X(3, V2) X(4, V2) X(5, V2) X(6, V2) X(7, V2) X(8, V2) \
  X(1, V1) X(2, V1) X(3, V1) X(4, V1) X(5, V1) X(6, V1) X(7, V1) X(8, V1)
#else
#define USUAL_TILES_OF(X, W1, W2, W4, W8) X(1, W8) ONE_PANEL_TILES_OF(X, W1, W2, W4)
#define EVERY_HEIGHT_TILES USUAL_TILES
#endif

#else

#define USUAL_PANEL V2
#define FOUR_ROW_TILES_OF(X, W1, W2, W4)                        \
  X(1, W4)                                                      \
  X(1, W2) X(2, W2) X(3, W2) X(4, W2)                           \
  X(1, W1) X(4, W1)
#define EVERY_HEIGHT_TILES USUAL_TILES

#ifdef __FMA__
#define USUAL_TILES_OF(X, W1, W2, W4, W8)                       \
  X(1, W8)                                                      \
  X(1, W4) X(2, W4)                                             \
  X(1, W2) X(2, W2) X(3, W2) X(4, W2) X(5, W2) X(6, W2)         \
  X(1, W1) X(2, W1) X(6, W1)
#else
#define USUAL_TILES_OF(X, W1, W2, W4, W8) FOUR_ROW_TILES_OF(X, W1, W2, W4)
#endif

#if SIMD_HAS_F16
#define SHORT_TILES(X) FOUR_ROW_TILES_OF(X, V1, V2, V4)
#else
// The oldest sets need several instructions, and their registers, to widen a weight.
#define SHORT_TILES(X) X(1, V2) X(3, V2) X(1, V1) X(3, V1)
#endif

#endif
// clang-format on

#define USUAL_TILES(X) USUAL_TILES_OF(X, V1, V2, V4, V8)
