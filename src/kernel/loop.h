// A tile's loop over k, with its prefetches and the values left over at the end.
#pragma once

#include "src/kernel/iteration.h"

// Tied rows share their vectors of sums: one for the first two columns of both rows, and one for
// the others. Doing this twice undoes it.
TP_INLINE void pair_up(size_t rows, size_t vectors, tile_t sums) {
  FOR_TILE(m, v) {
    if (TIED_ROWS == 2 && m % 2 == 0) {
      const vf64 a = (vf64)sums[m][v], b = (vf64)sums[m + 1][v];
      sums[m][v] = (vu32)(vf64){a[0], b[0]};
      sums[m + 1][v] = (vu32)(vf64){a[1], b[1]};
    }
  }
}

// A short tile may be alone on its strip, and so fetches as much as it reads. Tall ones share the
// work.
TP_INLINE void prefetch(size_t rows, size_t vectors, size_t loop_k, struct cursor* at,
                        const struct tp_strip* strip) {
  const size_t bytes = loop_k / ROW_K * PANEL_VECTORS * VECTOR_COLUMNS * UNIT_BYTES;
  const size_t lines =
      tp_divide_up(bytes, rows <= 4 && LANES > 4 ? TP_CACHE_LINE : 2 * TP_CACHE_LINE);
  FOR_EACH(p, panels_of(vectors)) {
    FOR_EACH(line, lines) {
      const uintptr_t address = at->prefetch + p * strip->w_panel_stride + line * TP_CACHE_LINE;
      __builtin_prefetch((const void*)address);  // NOLINT(performance-no-int-to-ptr)
    }
  }
  at->prefetch += at->prefetch_step;
}

TP_INLINE void multiply(size_t rows, size_t vectors, size_t loop_k, tile_t tile, struct cursor* at,
                        size_t k, const struct tp_strip* strip) {
  const size_t loop_bytes = loop_k * tp_type_bytes(INPUT_TYPE);
  const size_t end = at->a_offset + k / loop_k * loop_bytes;
  const size_t tied_rows = rows + rows % TIED_ROWS;
  FOR_EACH(v, vectors * (tied_rows - rows)) { tile[rows][v] = (vu32){0}; }
  pair_up(rows, vectors, tile);
  accumulators_t sums;
  FOR_EACH(m, tied_rows) {
    FOR_EACH(v, vectors) {
      sums[m][v] = (ACCUMULATOR)tile[m][v];
      KEEP_IN_ORDER(sums[m][v]);
    }
  }
  TP_NO_UNROLL
  for (; at->a_offset != end; at->a_offset += loop_bytes) {
    multiply_parts(rows, vectors, sums, at, loop_k, strip);
    if (vectors >= PANEL_VECTORS && PREFETCHES) {
      prefetch(rows, vectors, loop_k, at, strip);
    }
  }
  // What is left takes half an iteration, a quarter, or both, so nothing is read past k.
  _Static_assert(LOOP_K <= 4 * K_STEP, "at most two pieces are left over");
  FOR_EACH(halvings, 2) {
    const size_t piece = loop_k / 2 >> halvings;
    if (piece >= K_STEP && (k & piece) != 0) {
      multiply_parts(rows, vectors, sums, at, piece, strip);
      at->a_offset += piece * tp_type_bytes(INPUT_TYPE);
    }
  }
  FOR_EACH(m, tied_rows) {
    FOR_EACH(v, vectors) {
      KEEP_IN_ORDER(sums[m][v]);
      set_sum(&tile[m][v], (vu32)sums[m][v]);
    }
  }
  pair_up(rows, vectors, tile);
}

// With so few sums, each multiply-add would wait for the one before. Integers may be added in any
// order, so four sets of sums take turns.
TP_INLINE void multiply_in_turns(size_t rows, size_t vectors, size_t loop_k, tile_t sums,
                                 struct cursor* at, size_t k, const struct tp_strip* strip) {
  enum { TURNS = 4 };
  if (SUM_TYPE == TP_I32 && LANES == 16 && rows * vectors <= 2 && !IS_THIN &&
      k >= 2 * loop_k * TURNS) {
    tile_t turns[TURNS];
    FOR_EACH(turn, TURNS) {
      FOR_TILE(m, v) { turns[turn][m][v] = (vu32){0}; }
    }
    TP_NO_UNROLL
    for (; k >= loop_k * TURNS; k -= loop_k * TURNS) {
      FOR_EACH(turn, TURNS) { multiply(rows, vectors, loop_k, turns[turn], at, loop_k, strip); }
    }
    FOR_EACH(turn, TURNS) {
      FOR_TILE(m, v) { sums[m][v] += turns[turn][m][v]; }
    }
  }
  multiply(rows, vectors, loop_k, sums, at, k, strip);
}

// Takes any k, for rows that are not padded: their last values go through zeroed vectors.
TP_INLINE void multiply_ragged(size_t rows, size_t vectors, size_t loop_k, tile_t sums,
                               struct cursor* at, const struct tp_strip* strip) {
  const size_t left = strip->k % LOOP_K;
  multiply_in_turns(rows, vectors, loop_k, sums, at, strip->k - left, strip);
  if (left != 0) {
    vu32 tails[MAX_ROWS];
    struct cursor tail = *at;
    FOR_EACH(m, rows) {
      tails[m] = v_load_bytes(at->a[m] + at->a_offset, left * tp_type_bytes(INPUT_TYPE));
      tail.a[m] = (const char*)&tails[m];
    }
    tail.a_offset = 0;
    multiply(rows, vectors, loop_k, sums, &tail, LOOP_K, strip);
  }
}
