// On NEON, widening a vector of weights takes the place of one to four multiply-adds. So the
// tallest tile of a family with narrow weights has them widened beforehand, a piece of k at a time
// and once for many rows. The values, and the order in which they are added, stay the same.
#pragma once

#include "src/kernel/tile.h"

enum {
  PANEL_COLUMNS = PANEL_VECTORS * VECTOR_COLUMNS,
  PART_VECTORS = PANEL_VECTORS * TIED_ROWS,
  PIECE_VECTORS = 512,  // With the partial sums, 16 KiB of stack.
  PIECE_K = PIECE_VECTORS / PART_VECTORS * PART_K,
  SHARING_ROWS = 256,
};

TP_INLINE void unpack_piece(vu32* to, const struct tp_strip* strip, size_t panel, size_t first_k,
                            size_t k) {
  const struct tp_strip constants = *strip;  // Which the stores cannot change.
  const char* w = strip->w + panel * strip->w_panel_stride + first_k / ROW_K * strip->w_stride;
  TP_NO_UNROLL
  for (size_t i = 0; i < k; i += ROW_K, w += constants.w_stride) {
    vu32 row[2 * PART_VECTORS];
    FOR_EACH(index, PARTS_PER_ROW * PART_VECTORS) {
      row[index] =
          load_weights(w + index % PART_VECTORS * PACKED_BYTES, index / PART_VECTORS, &constants);
    }
    FOR_EACH(index, PARTS_PER_ROW * PART_VECTORS) { *to++ = row[index]; }
  }
}

// Computes `rows` rows of one panel, with the sums waiting on the stack between pieces.
TP_INLINE void run_on_pieces(struct tp_strip* strip, size_t row, size_t rows, size_t column) {
  vu32 weights[PIECE_VECTORS], sums[SHARING_ROWS][PANEL_VECTORS];
  struct tp_strip piece = *strip;
  piece.a += row * strip->a_stride;
  piece.w = (const char*)weights;
  piece.w_stride = PARTS_PER_ROW * PART_VECTORS * SIMD_BYTES;
  piece.start = strip->start != NULL
                    ? strip->start + row * strip->start_stride + column * tp_type_bytes(SUM_TYPE)
                    : NULL;
  piece.column += column;
  if (SCALING >= tp_weight_scales) {
    piece.w_scales += column / PANEL_COLUMNS * strip->w_scales_panel_stride;
  }
  piece.row_terms = strip->row_terms != NULL ? strip->row_terms + row : NULL;
  const size_t blocks = SCALING != tp_no_blocks ? PIECE_K / strip->block_k : 0;
  const size_t piece_k = SCALING != tp_no_blocks ? blocks * strip->block_k : PIECE_K;
  for (size_t first_k = 0;; first_k += piece_k) {
    piece.k = tp_min(strip->k - first_k, piece_k);
    const bool is_last = first_k + piece.k == strip->k;
    piece.columns = is_last ? tp_min(strip->columns, PANEL_COLUMNS) : PANEL_COLUMNS;
    piece.c = is_last ? strip->c + row * strip->c_stride + column * tp_type_bytes(strip->c_type)
                      : (char*)sums;
    piece.c_stride = is_last ? strip->c_stride : sizeof(sums[0]);
    piece.c_type = is_last ? strip->c_type : SUM_TYPE;
    piece.finish = is_last ? strip->finish : NULL;
    unpack_piece(weights, strip, column / PANEL_COLUMNS, first_k, piece.k);
    run_tiles(MAX_ROWS, PANEL_VECTORS, LOOP_K, &piece, 0, rows);
    if (is_last) {
      break;
    }
    piece.a += piece_k * tp_type_bytes(INPUT_TYPE);
    if (SCALING != tp_no_blocks) {
      piece.w_scales += blocks * strip->w_scales_stride;
    }
    piece.start = (const char*)sums;
    piece.start_stride = sizeof(sums[0]);
  }
  strip->prefetch = piece.prefetch;
}

TP_INLINE void run_kernel(size_t rows, size_t vectors, size_t loop_k, struct tp_strip* strip,
                          size_t first, size_t end) {
  if (!takes_unpacked_weights(rows, vectors)) {
    run_tiles(rows, vectors, loop_k, strip, first, end);
  } else if (SCALING != tp_no_blocks && strip->block_k > PIECE_K) {
    // A block cannot be cut, so a shorter tile unpacks it as it goes.
    run_tiles(rows / 2, vectors, loop_k, strip, first, end);
  } else {
    for (size_t row = first; row < end; row += SHARING_ROWS) {
      for (size_t column = 0; column < strip->columns; column += PANEL_COLUMNS) {
        run_on_pieces(strip, row, tp_min(end - row, SHARING_ROWS), column);
      }
    }
  }
}
