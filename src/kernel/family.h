// Turns a source's hooks (see tile.h) into a kernel per tile, named
// <NAME>_gemm_<rows>x<columns>__<set><NAME_SUFFIX>, and the table tp_<FAMILY>_family_<set>.
#pragma once

#include "src/kernel/tile.h"
#include "src/kernel/unpack_once.h"

#define KERNEL_SHAPE(rows, columns) _gemm_##rows##x##columns##__
#define KERNEL(rows, columns, suffix) \
  TP_PASTE(TP_PASTE(NAME, KERNEL_SHAPE(rows, columns)), TP_PASTE(TP_ISA, suffix))

// By default gcc lets the code around a loop decide which of the loop's values get registers.
#if defined(__x86_64__) && !defined(__clang__)
#define LOOPS_FIRST __attribute__((optimize("ira-region=all", "ira-loop-pressure")))
#else
#define LOOPS_FIRST
#endif

#define DEFINE(rows, columns, loop_k, name)                                        \
  LOOPS_FIRST static void name(struct tp_strip* strip, size_t first, size_t end) { \
    run_kernel(rows, (columns) / VECTOR_COLUMNS, loop_k, strip, first, end);       \
  }
#define DEFINE_KERNEL(rows, columns) \
  DEFINE(rows, columns, LOOP_K, KERNEL(rows, columns, NAME_SUFFIX))
#define DEFINE_LD32_KERNEL(rows, columns) \
  DEFINE(rows, columns, 4 / tp_type_bytes(INPUT_TYPE), KERNEL(rows, columns, _ld32))
LD32_TILES(DEFINE_LD32_KERNEL)
TILES(DEFINE_KERNEL)

#define LIST(rows, columns, name) {TP_QUOTE(name), name, rows, columns},
#define LIST_KERNEL(rows, columns) LIST(rows, columns, KERNEL(rows, columns, NAME_SUFFIX))
#define LIST_LD32_KERNEL(rows, columns) LIST(rows, columns, KERNEL(rows, columns, _ld32))
static const struct tp_kernel kernels[] = {LD32_TILES(LIST_LD32_KERNEL) TILES(LIST_KERNEL)};
_Static_assert(TP_COUNT(kernels) <= TP_MAX_KERNELS, "too many tiles");

const struct tp_family TP_FOR_ISA(TP_PASTE(TP_PASTE(tp_, FAMILY), _family)) = {
    .id = TP_PASTE(tp_family_, FAMILY),
    .isa = TP_FOR_ISA(tp_isa),
    .input_type = INPUT_TYPE,
    .weight_type = WEIGHT_TYPE,
    .sum_type = SUM_TYPE,
    .output_types = OUTPUT_TYPES,
    .unit_bytes = UNIT_BYTES,
    .k_step = K_STEP,
    .part_k = PART_K,
    .loop_k = LOOP_K,
    .vector_columns = IS_THIN ? LANES : VECTOR_COLUMNS,
    .panel_columns = IS_THIN ? LANES : PANEL_VECTORS * VECTOR_COLUMNS,
    .pairs_rows = TIED_ROWS == 2,
    .is_thin = IS_THIN,
    .scaling = SCALING,
    .block_k = BLOCK_K,
    .kernels = kernels,
    .kernel_count = TP_COUNT(kernels),
};
