// The tiles that suit a register file: TILES(X) calls X(rows, columns) for each.
// A family may define TILES and PANEL_VECTORS itself, or SHORT_TILES if it needs spare registers.
// The most used families set EVERY_HEIGHT: a narrow tile waits on latency, so two cost twice one.
// TALL_TILES says that its weights take work to unpack, which NEON should spread over more rows.
#pragma once

// The columns of 1, 2, 4 and 8 vectors, as literals for the kernels' names.
#if VECTOR_COLUMNS == 2
#define V1 2
#define V2 4
#define V4 8
#define V8 16
#elif VECTOR_COLUMNS == 4
#define V1 4
#define V2 8
#define V4 16
#define V8 32
#elif VECTOR_COLUMNS == 8
#define V1 8
#define V2 16
#define V4 32
#define V8 64
#else
#define V1 16
#define V2 32
#define V4 64
#define V8 128
#endif

// With 512-bit vectors, one panel already takes all that L2 can deliver.
#if SIMD_LANES == 16
#define TWO_PANELS(X)
#else
#define TWO_PANELS(X) X(1, V8)
#endif

// clang-format off
#if defined(TILES)
#elif HOLDS_INPUT && defined(TALL_TILES)
#define PANEL_VECTORS 2
#define TILES(X)                                              \
  X(1, V8)                                                    \
  X(1, V4) X(2, V4) X(4, V4)                                  \
  X(1, V2) X(2, V2) X(3, V2) X(4, V2) X(6, V2) X(8, V2)       \
  X(1, V1) X(4, V1) X(8, V1)
#elif SIMD_LANES == 16 && defined(EVERY_HEIGHT)
#define PANEL_VECTORS 4
#define TILES(X)                                                          \
  X(1, V4) X(2, V4) X(3, V4) X(4, V4) X(5, V4) X(6, V4)                   \
  X(1, V2) X(2, V2) X(3, V2) X(4, V2) X(5, V2) X(6, V2) X(7, V2) X(8, V2) \
  X(1, V1) X(2, V1) X(3, V1) X(4, V1) X(5, V1) X(6, V1) X(7, V1) X(8, V1)
#elif SIMD_REGISTERS == 32 && defined(SHORT_TILES)
#define PANEL_VECTORS 4
#define TILES(X)                                              \
  X(1, V4) X(2, V4) X(4, V4)                                  \
  X(1, V2) X(4, V2)                                           \
  X(1, V1) X(4, V1)
#elif SIMD_REGISTERS == 32
#define PANEL_VECTORS 4
#define TILES(X)                                              \
  TWO_PANELS(X)                                               \
  X(1, V4) X(2, V4) X(3, V4) X(4, V4) X(5, V4) X(6, V4)       \
  X(1, V2) X(2, V2) X(4, V2) X(8, V2)                         \
  X(1, V1) X(2, V1) X(4, V1) X(8, V1)
#elif defined(SHORT_TILES) && !SIMD_HAS_F16  // The oldest sets emulate much, in many registers.
#define PANEL_VECTORS 2
#define TILES(X) X(1, V2) X(3, V2) X(1, V1) X(3, V1)
#elif defined(SHORT_TILES) || !defined(__FMA__)
#define PANEL_VECTORS 2
#define TILES(X)                                              \
  X(1, V4)                                                    \
  X(1, V2) X(2, V2) X(3, V2) X(4, V2)                         \
  X(1, V1) X(4, V1)
#else
#define PANEL_VECTORS 2
#define TILES(X)                                              \
  X(1, V8)                                                    \
  X(1, V4) X(2, V4)                                           \
  X(1, V2) X(2, V2) X(3, V2) X(4, V2) X(5, V2) X(6, V2)       \
  X(1, V1) X(2, V1) X(6, V1)
#endif
// clang-format on
