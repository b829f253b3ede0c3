// The part of a quantized kernel that all families share: it walks the strip, decodes the scales,
// and keeps the totals. The family's own loop is left with the levels.
#pragma once

#include "src/kernel/quantized_layout.h"
#include "src/simd/simd.h"

enum {
  PANEL_VECTORS = 4,
  PANEL_COLUMNS = PANEL_VECTORS * LANES,
  STREAMS = LANES == 16 ? 1 : PANEL_VECTORS,  // The panels of levels in it: see tp_values_panel().
  COLUMN_TERMS = 2 * TP_QUADS,                // They follow the most parts that a block can have.
  CHUNK_BLOCKS = TP_SUPERBLOCK_K / TP_BLOCK_K,
  CHUNK_SCALES = TP_SUPERBLOCK_K / 16,
};

// The levels that are fetched during each block, as many as it has.
struct tp_fetching {
  uintptr_t next;  // The first stream's share.
  size_t stride;   // Between streams.
  size_t step;     // Between blocks.
  uintptr_t end;   // From here on, addresses jump a gap to the next columns.
  size_t gap;
};

// What one call of a loop works on: up to a superblock of k, by up to a panel of columns.
struct tp_chunk {
  size_t rows;
  size_t blocks;
  const char* input;    // The first row's record.
  size_t input_stride;  // Between blocks.

  const char* levels;  // Of the first vector of columns.
  size_t word_stride;
  size_t stream_stride;
  struct tp_fetching ahead;

  // An entry for each scale_k values, and from CHUNK_SCALES on the same for the minimums.
  vf32 scales[2 * CHUNK_SCALES][PANEL_VECTORS];

  bool has_column_scales;  // See scales_whole_chunks().
  vf32 column_scales[PANEL_VECTORS];

  vf32 totals[TP_CHUNK_ROWS][PANEL_VECTORS];
  // The loop's own: the parts of one block, and what crossing them adds to each column.
  vu32 unpacked[COLUMN_TERMS + 1][PANEL_VECTORS];
};

// TP_QC8W has one scale for a whole column. Its blocks get scales of 1, which saves one of the
// three instructions that end a block, and each chunk's totals are scaled at its end.
TP_INLINE bool scales_whole_chunks(const struct tp_family* of, const struct tp_weights_view* b) {
  return tp_has_outliers(of) && b->scales_type == TP_F32;
}

struct tp_chunk_loop {
  void (*run)(struct tp_chunk* chunk);  // Adds the chunk's products to its totals.
  size_t vectors;                       // One, or a panel's.
  size_t pass_rows;                     // How many rows each pass over the chunk's levels takes.
};

// As struct tp_kernel's run().
#define RUN_QUANTIZED_STRIP TP_FOR_ISA(tp_run_quantized_strip)
void RUN_QUANTIZED_STRIP(const struct tp_family* family, struct tp_chunk_loop loop,
                         const struct tp_strip* strip, size_t first, size_t end);
