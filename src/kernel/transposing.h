// The skeleton for plain [n][k] weights of 32 bits, read where they lie. Packing them does not pay
// for a few rows, and dot products would add in another order than a larger batch does. So this
// transposes four values of k at a time in registers, and multiplies as broadcast.h does.
//
// B is a view from tp_view_columns(), of weights with at least a vector of columns and a k of four.
// Kernels step back from the ends of those, into earlier strips and blocks if need be, so A too
// must be read in place.
#pragma once

#include "src/kernel/finish.h"
#include "src/simd/transpose.h"

#define SKELETON_TRAITS .reads_columns = true

enum { QUAD_K = 4, QUAD_BYTES = QUAD_K * sizeof(float) };

struct columns {
  const char* a[MAX_ROWS];
  const char* w[MAX_VECTORS];  // The first column of each vector.
  size_t stride;
  uintptr_t fetched;  // Or 0.
};

// Multiplies the four values of k from `offset` bytes on, less the first `skipped`, for one vector.
TP_INLINE void multiply_quad(struct shape shape, tile_t sums, const struct columns* at, size_t v,
                             size_t offset, size_t skipped) {
  const char* first = at->w[v] + offset;
  FORGET(first);
  vu32 quad[QUAD_K];
  const struct tp_weights_view columns = {.values.panel_stride = at->stride};
  FOR_EACH(i, QUAD_K) { quad[i] = load_weights(first, i, &columns); }
  v_transpose_fours(quad);
  FOR_EACH(i, QUAD_K) {
    if (i >= skipped) {
      FOR_EACH(m, shape.rows) {
        accumulate(&sums[m][v], quad[i], v_load_splat(at->a[m] + offset + i * sizeof(float)));
      }
    }
  }
}

// Takes one vector from `offset` to `end`. The last quad steps back, so that it ends there.
TP_INLINE void multiply_alone(struct shape shape, tile_t sums, const struct columns* at, size_t v,
                              size_t offset, size_t end) {
  TP_NO_UNROLL
  for (; offset < end; offset += QUAD_BYTES) {
    const size_t back = offset + QUAD_BYTES - tp_min(offset + QUAD_BYTES, end);
    multiply_quad(shape, sums, at, v, offset - back, back / sizeof(float));
  }
}

// Takes all vectors up to `end`, each `lead` bytes ahead of the one before. With `fetches`, it also
// fetches as many bytes as it reads, in the order of their addresses.
TP_INLINE void multiply_together(struct shape shape, bool fetches, tile_t sums,
                                 const struct columns* at, size_t lead, size_t end) {
  const size_t width = shape.vectors * LANES;
  TP_NO_UNROLL
  for (size_t offset = 0; offset != end; offset += QUAD_BYTES) {
    FOR_EACH(v, shape.vectors) { multiply_quad(shape, sums, at, v, offset + v * lead, 0); }
    FOR_EACH(line, fetches ? width * QUAD_BYTES / TP_CACHE_LINE : 0) {
      __builtin_prefetch((const void*)(at->fetched + offset * width + line * TP_CACHE_LINE));
    }
  }
}

// Takes a vector's worth of each column through a copy, so that it is read only once.
TP_INLINE void multiply_copy(struct shape shape, tile_t sums, const struct columns* at,
                             size_t offset) {
  vu32 copy[2 * LANES];
  struct columns copied = {.stride = SIMD_BYTES};
  FOR_EACH(m, shape.rows) { copied.a[m] = at->a[m] + offset; }
  FOR_EACH(v, shape.vectors) {
    copied.w[v] = (const char*)&copy[v * LANES];
    const char* from = at->w[v] + offset;
    FOR_EACH(column, LANES) {
      copy[v * LANES + column] = v_load(from);
      from += at->stride;
      FORGET(from);
    }
  }
  copied.fetched =
      at->fetched != 0 ? at->fetched + offset * shape.vectors * LANES : (uintptr_t)copy;
  multiply_together(shape, true, sums, &copied, 0, SIMD_BYTES);
}

// The vectors take turns, so that their multiply-adds overlap. Columns whose stride is a large
// power of two share a set of L1, which cannot hold them all. Each vector then runs a cache line
// ahead of the one before, in a set of its own. Where even one vector is too much, they are copied.
TP_INLINE void multiply(struct shape shape, tile_t sums, const struct columns* at, size_t k) {
  const size_t bytes = k * sizeof(float);
  if (LANES == 16 && at->stride % 4096 == 0 && bytes % SIMD_BYTES == 0) {
    TP_NO_UNROLL
    for (size_t offset = 0; offset != bytes; offset += SIMD_BYTES) {
      multiply_copy(shape, sums, at, offset);
    }
    return;
  }
  const bool share_sets = at->stride % 1024 == 0 && bytes >= MAX_VECTORS * TP_CACHE_LINE;
  const size_t lead = share_sets ? TP_CACHE_LINE : 0;
  const size_t together = tp_round_down(bytes - (shape.vectors - 1) * lead, QUAD_BYTES);
  FOR_EACH(v, shape.vectors) { multiply_alone(shape, sums, at, v, 0, v * lead); }
  if (at->fetched != 0) {
    multiply_together(shape, true, sums, at, lead, together);
  } else {
    multiply_together(shape, false, sums, at, lead, together);
  }
  FOR_EACH(v, shape.vectors) { multiply_alone(shape, sums, at, v, together + v * lead, bytes); }
}

// Moves each row's last vector of sums by `lanes` lanes, up if that is positive.
TP_INLINE void shift_last_vector(struct shape shape, tile_t sums, ptrdiff_t lanes) {
  FOR_EACH(m, shape.rows) {
    const vu32 padded[3] = {{0}, sums[m][shape.vectors - 1], {0}};
    sums[m][shape.vectors - 1] = v_load((const char*)&padded[1] - lanes * (ptrdiff_t)sizeof(float));
  }
}

TP_INLINE void run_tiles(struct shape shape, struct tp_strip* strip, size_t first, size_t end) {
  const size_t width = shape.vectors * LANES;
  for (size_t column = 0; column < strip->c.columns; column += width) {
    for (size_t row = first; row < end; row += shape.rows) {
      const struct place place = {row, column, tp_min(strip->c.columns, width)};
      struct columns at = {.stride = strip->b.values.panel_stride};
      at.fetched = strip->prefetch.step != 0 ? strip->prefetch.address + column * at.stride : 0;
      FOR_EACH(m, shape.rows) { at.a[m] = strip->a.data + (row + m) * strip->a.stride; }
      FOR_EACH(v, shape.vectors) {
        at.w[v] = strip->b.values.data + (column + v * LANES) * at.stride;
      }
      tile_t sums;
      start_sums(shape, sums, strip, place);
      // A last vector that is not full steps back too, over columns that it then ignores.
      const size_t back = width - place.columns;
      if (back != 0) {
        at.w[shape.vectors - 1] -= back * at.stride;
        shift_last_vector(shape, sums, (ptrdiff_t)back);
      }
      multiply(shape, sums, &at, strip->k);
      if (back != 0) {
        shift_last_vector(shape, sums, -(ptrdiff_t)back);
      }
      finish_and_store(shape, sums, strip, place);
    }
  }
}
