// All that a family's source must provide. It includes the skeleton for its way of multiplying:
//
//   broadcast.h   a value of the input is copied to every lane, as on x86; winograd.h adds to it
//   by_lane.h     the instruction picks its value from a lane of the input, as on NEON
//   paired.h      the instruction multiplies two rows by two columns, as Arm's SMMLA does
//   thin.h        lanes run along k, for less than a vector of columns
//   transposing.h plain [n][k] weights are transposed in registers, for a few rows
//   short_sums.h  sums start with 16 bits, for 4-bit weights on x86 without VNNI
//   quantized.h   for blocks of levels; it defines both of the functions below
//
// Then it defines these four, in any order:
//
//   FAMILY           its name in family_list.h
//   TILES            a list of tiles, such as one of tile_lists.h
//   load_weights()   see below
//   multiply_add()   see below
//
// It ends with DEFINE_FAMILY(), which takes the arithmetic, layout and loop of struct tp_family.
#pragma once

// gcc guesses that each loop of an inline function runs nine times, and keeps that guess when it
// learns better. The loops that it unrolls then outweigh the one over k so far that registers are
// handed out blindly. So it may guess only in the kernels, once everything is inlined.
#ifndef __clang__
#pragma GCC optimize("no-guess-branch-probability")
#endif

#include "src/base/for_each.h"
#include "src/kernel/tile_lists.h"
#include "src/kernel/views.h"
#include "src/simd/simd.h"

// Turns the units of one vector's columns, which lie at `w`, into what multiply_add() takes. Where
// a unit holds several parts, `part` says which is wanted.
TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b);

// Adds one part's products to the sums. In by_lane.h, `lane` says where in `input` that part is.
TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane);

// The skeletons read the family's description from here. It is a constant, so the compiler keeps
// only the branches that apply.
static const struct tp_family family;

// Makes a kernel of each tile, named <FAMILY>_gemm_<rows>x<columns>__<set>, and the family's entry
// for the registry. A tile X(rows, columns) runs the skeleton's run_tiles(), and a tile
// X(rows, columns, _variant) runs run_tiles_variant(), has that suffix in its name, and adds
// KERNEL_TRAITS_variant to its struct tp_kernel.
#define DEFINE_FAMILY(...)                                                               \
  static const struct tp_family family = {__VA_ARGS__};                                  \
  TILES(DEFINE_KERNEL)                                                                   \
  static const struct tp_kernel kernels[] = {TILES(LIST_KERNEL)};                        \
  _Static_assert(TP_COUNT(kernels) <= TP_MAX_KERNELS, "too many tiles");                 \
  const struct tp_family TP_FOR_ISA(TP_PASTE(tp_, FAMILY)) = {                           \
      __VA_ARGS__,        .id = TP_PASTE(tp_family_, FAMILY), .isa = TP_FOR_ISA(tp_isa), \
      .kernels = kernels, .kernel_count = TP_COUNT(kernels),  SKELETON_TRAITS}

// ---- The rest serves the skeletons. ----

// What sets one kernel of a family apart. Every member is a constant.
struct shape {
  size_t rows;
  size_t vectors;  // Of sums in each row.
  size_t loop_k;
  bool has_unpacked_weights;  // See unpacking.h.
};

enum { MAX_ROWS = 8, MAX_VECTORS = 8 };

// A tile's sums. The compiler keeps those in use in registers, since every index is a constant.
typedef vu32 tile_t[MAX_ROWS][MAX_VECTORS];

#define FOR_TILE(m, v, shape) FOR_EACH(m, (shape).rows) FOR_EACH(v, (shape).vectors)

// Fixes the point at which a vector must be ready. Compilers that reorder a loop's instructions
// run out of registers.
#if defined(__x86_64__)
#define KEEP_IN_ORDER(vector) __asm__ volatile("" : "+v"(vector))
#elif defined(__aarch64__)
#define KEEP_IN_ORDER(vector) __asm__ volatile("" : "+w"(vector))
#else
#define KEEP_IN_ORDER(vector) (void)(vector)
#endif

// A multiply_add() of whole vectors, in its place in the loop. gcc would gladly put the result in
// the register of an operand that is done with and then copy it back, so both are kept a moment.
TP_INLINE void accumulate(vu32* sums, vu32 weights, vu32 input) {
  *sums = multiply_add(*sums, weights, input, 0);
  KEEP_IN_ORDER(*sums);
#if defined(__x86_64__) && defined(__FMA__)
  __asm__ volatile("" : : "v"(weights), "v"(input));
#endif
}

// Hides where a pointer came from, so that the compiler loads through it again, and does not keep
// what it has read in registers that the sums need.
#define FORGET(pointer) __asm__ volatile("" : "+r"(pointer))

// By default gcc also lets the code around a loop decide which of the loop's values get registers,
// and its passes that propagate copies leave two copies of a sum alive.
#if defined(__clang__)
#define LOOPS_FIRST
#elif defined(__x86_64__)
#define LOOPS_FIRST \
  __attribute__((   \
      optimize("guess-branch-probability", "ira-region=all", "no-gcse", "no-forward-propagate")))
#else
#define LOOPS_FIRST __attribute__((optimize("guess-branch-probability")))
#endif

#define TILE_NAME(rows, columns) _gemm_##rows##x##columns##__
#define KERNEL_NAME(rows, columns, variant) \
  TP_PASTE(TP_PASTE(FAMILY, TILE_NAME(rows, columns)), TP_PASTE(TP_ISA, variant))

#define DEFINE_KERNEL(rows, columns, ...)                                                     \
  LOOPS_FIRST static void KERNEL_NAME(rows, columns, __VA_ARGS__)(struct tp_strip * strip,    \
                                                                  size_t first, size_t end) { \
    run_tiles##__VA_ARGS__(                                                                   \
        (struct shape){rows, (columns) / tp_columns_in_loop(&family), family.loop_k, false},  \
        strip, first, end);                                                                   \
  }

#define KERNEL_TRAITS

#define LIST_KERNEL(height, width, ...)                       \
  {.name = TP_QUOTE(KERNEL_NAME(height, width, __VA_ARGS__)), \
   .run = KERNEL_NAME(height, width, __VA_ARGS__),            \
   .rows = (height),                                          \
   .columns = (width),                                        \
   KERNEL_TRAITS##__VA_ARGS__},
