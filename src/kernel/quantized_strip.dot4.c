#include "src/kernel/quantized_strip.h"

#include "src/base/for_each.h"
#include "src/simd/levels.h"

// How far ahead of their use the scales are fetched, in bytes. They are a stream of their own, too
// slow for the processor's prefetcher to follow.
enum { SCALES_DISTANCE = 1024 };

// ---- Scales ----

struct scales_cursor {
  const struct tp_level_form* form;
  const struct tp_weights_view* b;
  const char* record;  // That of the first vector of columns.
  size_t vector_stride;
  size_t used_k;  // How much of the record's k earlier chunks have taken.
};

// The field that starts `offset` bytes into a record.
TP_INLINE vf32 load_field(tp_element type, const char* record, size_t offset) {
  const vu32 field = v_load_as(type, record + offset * LANES, LANES);
  if (type == TP_U8) {
    return (vf32)((field - (vu32) - (field != 0)) << 23);  // The two least powers are subnormal.
  }
  return type == TP_I8 ? v_to_float((vi32)field) : (vf32)field;
}

TP_INLINE void next_record(struct scales_cursor* at, size_t bytes) {
  for (size_t line = 0; line < bytes; line += TP_CACHE_LINE) {
    __builtin_prefetch(at->record + SCALES_DISTANCE + line);
  }
  at->record += at->b->scales.stride;
  at->used_k = 0;
}

TP_INLINE void decode_plain_scales(tp_element type, bool has_minimums, size_t vectors,
                                   struct tp_chunk* chunk, struct scales_cursor* at) {
  const size_t stride = (tp_type_bytes(type) + (has_minimums ? sizeof(uint16_t) : 0)) * LANES;
  const size_t blocks = chunk->blocks, block_size = at->b->block_size;
  for (size_t block = 0; block < blocks; block++) {
    FOR_EACH(v, vectors) {
      chunk->scales[block][v] = load_field(type, at->record + v * stride, 0);
      if (has_minimums) {
        chunk->minimums[block][v] = load_field(TP_F16, at->record + v * stride, sizeof(uint16_t));
      }
    }
    at->used_k += TP_BLOCK_K;
    if (at->used_k == block_size) {
      next_record(at, vectors * stride);
    }
  }
}

// Each product has at most 18 significant bits, and so is exact.
TP_INLINE void decode_superblock(struct tp_level_form form, size_t vectors, struct tp_chunk* chunk,
                                 struct scales_cursor* at) {
  const size_t count = TP_SUPERBLOCK_K / form.scale_k, factors = tp_factors_offset(&form, TP_F16);
  for (size_t v = 0; v < vectors; v++) {
    const char* record = at->record + v * at->vector_stride;
    const vf32 scale = load_field(TP_F16, record, 0);
    const vf32 minimum = form.has_minimums ? load_field(TP_F16, record, sizeof(uint16_t)) : scale;
    _Pragma("GCC unroll 4") for (size_t i = 0; i < count; i++) {
      if (tp_shares_factor_bytes(&form)) {
        const vi32 both = (vi32)v_load_as(TP_U8, record + (factors + i) * LANES, LANES);
        chunk->scales[i][v] = scale * v_to_float(both & 15);
        chunk->minimums[i][v] = minimum * v_to_float(both >> 4);
        continue;
      }
      chunk->scales[i][v] = scale * load_field(TP_I8, record, factors + i);
      if (form.has_minimums) {
        chunk->minimums[i][v] = minimum * load_field(TP_I8, record, factors + count + i);
      }
    }
  }
  next_record(at, vectors * at->vector_stride);
}

// Picks a copy of the loops above in which the record's shape is a constant.
TP_INLINE void decode_scales(size_t vectors, struct tp_chunk* chunk, struct scales_cursor* at) {
  const struct tp_level_form* form = at->form;
  const tp_element type = at->b->scales_type;
  if (at->b->has_factors && form->has_minimums && form->scale_k == 16) {
    decode_superblock((struct tp_level_form){.scale_k = 16, .has_minimums = true}, vectors, chunk,
                      at);
  } else if (at->b->has_factors && form->has_minimums) {
    decode_superblock((struct tp_level_form){.scale_k = 32, .has_minimums = true}, vectors, chunk,
                      at);
  } else if (at->b->has_factors) {
    decode_superblock((struct tp_level_form){.scale_k = form->scale_k}, vectors, chunk, at);
  } else if (form->has_minimums) {
    decode_plain_scales(TP_F16, true, vectors, chunk, at);
  } else if (type == TP_F16) {
    decode_plain_scales(TP_F16, false, vectors, chunk, at);
  } else if (type == TP_BF16) {
    decode_plain_scales(TP_BF16, false, vectors, chunk, at);
  } else if (type == TP_F32) {
    decode_plain_scales(TP_F32, false, vectors, chunk, at);
  } else {
    decode_plain_scales(TP_U8, false, vectors, chunk, at);
  }
}

// ---- Totals ----

typedef vf32 total_row[PANEL_VECTORS];

TP_INLINE void start_totals(size_t vectors, total_row* totals, size_t rows,
                            const struct tp_start_view* start, size_t row, size_t column) {
  static const total_row zeros;
  const size_t stride = start->data != NULL ? start->stride : 0;
  const char* from = start->data != NULL ? start->data + row * stride + column * sizeof(float)
                                         : (const char*)zeros;
  for (size_t m = 0; m < rows; m++, from += stride) {
    FOR_EACH(v, vectors) { totals[m][v] = (vf32)v_load(from + v * SIMD_BYTES); }
  }
}

// Adds each row's outlier, times the weights that it meets. Given the columns' `scales`, it then
// empties the totals into the `results`.
TP_INLINE void end_chunk(size_t vectors, const struct tp_family* family, struct tp_chunk* chunk,
                         const vf32* scales, total_row* results) {
  const struct tp_input_record record = tp_input_record_of(family);
  const size_t rows = chunk->rows, stride = chunk->levels_stride;
  const char *outlier = chunk->input + record.outlier, *levels = chunk->levels;
  for (size_t m = 0; m < rows; m++, outlier += record.bytes) {
    const vu32 bits = v_load_splat(outlier), shift = bits % 4 * 8;
    const vf32 value = (vf32)(bits & ~(uint32_t)TP_OUTLIER_PLACE);
    const size_t place = (uint8_t)*outlier;
    FOR_EACH(v, vectors) {
      const vu32 quad = v_load(levels + v * stride + place / 4 * SIMD_BYTES) >> shift;
      const vf32 level = v_to_float(BYTE_LEVEL_ZERO != 0 ? (vi32)(quad & 255) - BYTE_LEVEL_ZERO
                                                         : (vi32)(quad << 24) >> 24);
      vf32* total = &chunk->totals[m][v];
      if (scales != NULL) {
        results[m][v] = v_fma(v_fma(level, value, *total), scales[v], results[m][v]);
        *total = (vf32){0};
      } else {
        *total = v_fma(level * chunk->scales[place / TP_BLOCK_K][v], value, *total);
      }
    }
  }
}

TP_INLINE void store_totals_as(tp_element type, size_t vectors, total_row* totals, size_t rows,
                               const struct tp_output_view* c, size_t row, size_t column) {
  const size_t stride = c->stride, columns = c->columns - column;
  const bool clamps = c->finish != NULL && c->finish->clamps;
  const vf32 min = v_splat(clamps ? c->finish->min : 0), max = v_splat(clamps ? c->finish->max : 0);
  char* to = c->data + row * stride + column * tp_type_bytes(type);
  for (size_t m = 0; m < rows; m++, to += stride) {
    FOR_EACH(v, vectors) {
      const vf32 total = clamps ? v_clamp(totals[m][v], min, max) : totals[m][v];
      char* place = to + v * LANES * tp_type_bytes(type);
      if ((v + 1) * LANES <= columns) {
        v_store_as(type, place, (vu32)total, LANES);
      } else {
        v_store_as(type, place, (vu32)total, columns - v * LANES);
      }
    }
  }
}

// ---- The walk ----

// Each vector's levels are a stream, and memory delivers several streams faster than one. But short
// ones end before the processor has picked them up, so then the next columns are fetched in order.
TP_INLINE struct tp_fetching plan_fetching(size_t vectors, const struct tp_chunk* chunk,
                                           size_t block_bytes, size_t stream_bytes) {
  enum { LEVELS_DISTANCE = 1024, SHORT_STREAM = 3584 };
  const uintptr_t first = (uintptr_t)chunk->levels;
  const size_t stride = chunk->levels_stride;
  if (stride <= SHORT_STREAM && stream_bytes == stride) {
    return (struct tp_fetching){first + vectors * stride, block_bytes, vectors * block_bytes, 0, 0};
  }
  return (struct tp_fetching){first + LEVELS_DISTANCE, stride, block_bytes, first + stream_bytes,
                              vectors * stride - stream_bytes};
}

// Takes the chunk's rows, and `vectors` of columns, through all of k.
TP_INLINE void run_columns(size_t vectors, const struct tp_family* family,
                           struct tp_chunk_loop loop, struct tp_chunk* chunk, total_row* results,
                           const struct tp_strip* strip, size_t row, size_t column) {
  const struct tp_weights_view* b = &strip->b;
  const size_t panel = column / PANEL_COLUMNS, in_panel = column % PANEL_COLUMNS;
  const size_t record_bytes = tp_scale_record_bytes(family, b->scales_type, b->has_factors);
  const size_t block_bytes = (size_t)LANES * family->unit_bytes;
  struct scales_cursor scales = {
      &family->levels, b, b->scales.data + panel * b->scales.panel_stride + in_panel * record_bytes,
      LANES * record_bytes, 0};
  chunk->input = strip->a.data + row * strip->a.stride;
  chunk->levels = b->values.data + column / LANES * chunk->levels_stride;
  chunk->ahead = plan_fetching(vectors, chunk, block_bytes, strip->k / TP_BLOCK_K * block_bytes);

  start_totals(vectors, results, chunk->rows, &strip->start, row, column);
  for (size_t left = strip->k / TP_BLOCK_K; left != 0; left -= chunk->blocks) {
    chunk->blocks = tp_min(left, TP_SUPERBLOCK_K / TP_BLOCK_K);
    if (results == chunk->totals) {
      decode_scales(vectors, chunk, &scales);
    }
    loop.run(chunk);
    if (results != chunk->totals) {
      vf32 column_scales[PANEL_VECTORS];
      FOR_EACH(v, vectors) { column_scales[v] = (vf32)v_load(scales.record + v * SIMD_BYTES); }
      end_chunk(vectors, family, chunk, column_scales, results);
    } else if (tp_has_outliers(family)) {
      end_chunk(vectors, family, chunk, NULL, NULL);
    }
    chunk->input += chunk->blocks * chunk->input_stride;
    chunk->levels += chunk->blocks * block_bytes;
  }
  if (strip->c.type == TP_F16) {
    store_totals_as(TP_F16, vectors, results, chunk->rows, &strip->c, row, column);
  } else {
    store_totals_as(TP_F32, vectors, results, chunk->rows, &strip->c, row, column);
  }
}

void RUN_QUANTIZED_STRIP(const struct tp_family* family, struct tp_chunk_loop loop,
                         const struct tp_strip* strip, size_t first, size_t end) {
  struct tp_chunk chunk;
  chunk.input_stride = strip->a.block_stride;
  chunk.levels_stride = strip->b.values.panel_stride;
  // The results are the loop's own totals, unless those have to be scaled into others.
  total_row scaled[TP_CHUNK_ROWS];
  total_row* results = chunk.totals;
  if (scales_whole_chunks(family, &strip->b)) {
    results = scaled;
    start_totals(PANEL_VECTORS, chunk.totals, tp_min(end - first, TP_CHUNK_ROWS),
                 &(struct tp_start_view){0}, 0, 0);
    for (size_t i = 0; i < TP_SUPERBLOCK_K / TP_BLOCK_K; i++) {
      FOR_EACH(v, PANEL_VECTORS) { chunk.scales[i][v] = v_splat(1); }
    }
  }
  for (size_t column = 0; column < strip->c.columns; column += loop.vectors * LANES) {
    for (size_t row = first; row < end; row += TP_CHUNK_ROWS) {
      chunk.rows = tp_min(end - row, TP_CHUNK_ROWS);
      if (loop.vectors == 1) {
        run_columns(1, family, loop, &chunk, results, strip, row, column);
      } else {
        run_columns(PANEL_VECTORS, family, loop, &chunk, results, strip, row, column);
      }
    }
  }
}
