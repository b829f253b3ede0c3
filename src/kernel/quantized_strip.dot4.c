#include "src/kernel/quantized_strip.h"

#include "src/base/for_each.h"
#include "src/kernel/views.h"
#include "src/simd/levels.h"

// How far ahead of their use each stream of levels is fetched, in bytes. The scales are a stream of
// their own, too slow for the processor's prefetcher to follow.
enum { LEVELS_DISTANCE = 4096 / STREAMS, SCALES_DISTANCE = 4096 / STREAMS };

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
        chunk->scales[CHUNK_SCALES + block][v] =
            load_field(TP_F16, at->record + v * stride, sizeof(uint16_t));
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
        chunk->scales[CHUNK_SCALES + i][v] = minimum * v_to_float(both >> 4);
        continue;
      }
      chunk->scales[i][v] = scale * load_field(TP_I8, record, factors + i);
      if (form.has_minimums) {
        chunk->scales[CHUNK_SCALES + i][v] =
            minimum * load_field(TP_I8, record, factors + count + i);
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
                            const struct tp_start_view* start) {
  static const total_row zeros;
  const size_t stride = start->data != NULL ? start->stride : 0;
  const char* from = start->data != NULL ? start->data : (const char*)zeros;
  for (size_t m = 0; m < rows; m++, from += stride) {
    FOR_EACH(v, vectors) { totals[m][v] = (vf32)v_load(from + v * SIMD_BYTES); }
  }
}

TP_INLINE void store_totals_as(tp_element type, size_t vectors, total_row* totals, size_t rows,
                               const struct tp_output_view* c) {
  const size_t stride = c->stride, columns = c->columns;
  const bool clamps = c->finish != NULL && c->finish->clamps;
  const vf32 min = v_splat(clamps ? c->finish->min : 0), max = v_splat(clamps ? c->finish->max : 0);
  char* to = c->data;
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

// Short streams end before the processor has picked them up, so if there are several of those, the
// next columns are fetched in order.
TP_INLINE struct tp_fetching plan_fetching(size_t streams, const struct tp_chunk* chunk,
                                           size_t block_bytes, size_t stream_bytes) {
  enum { SHORT_STREAM = 3584 };
  const uintptr_t first = (uintptr_t)chunk->levels;
  const size_t stride = chunk->stream_stride;
  if (STREAMS > 1 && stride <= SHORT_STREAM && stream_bytes == stride) {
    return (struct tp_fetching){first + streams * stride, block_bytes, streams * block_bytes, 0, 0};
  }
  // Levels that have to be unpacked leave gaps in the fetching, which a longer lead bridges.
  const bool unpacks = STREAMS == 1 && block_bytes < (size_t)TP_BLOCK_K * PANEL_COLUMNS;
  return (struct tp_fetching){first + (unpacks ? 2 * LEVELS_DISTANCE : LEVELS_DISTANCE), stride,
                              block_bytes, first + stream_bytes, streams * stride - stream_bytes};
}

// Takes the chunk's rows, and `vectors` of columns, through all of k.
TP_INLINE void run_columns(size_t vectors, const struct tp_family* family,
                           struct tp_chunk_loop loop, struct tp_chunk* chunk,
                           const struct tp_strip* whole, size_t row, size_t column) {
  struct tp_strip rest = *whole;
  const struct tp_strip* strip = &rest;
  tp_skip_columns(family, &rest, column);
  tp_skip_rows(&rest, row);
  const struct tp_weights_view* b = &strip->b;
  struct scales_cursor scales = {
      &family->levels, b, b->scales.data,
      LANES * tp_scale_record_bytes(family, b->scales_type, b->has_factors), 0};
  chunk->input = strip->a.data;
  chunk->levels = b->values.data;
  if (chunk->has_column_scales) {
    FOR_EACH(v, vectors) { chunk->column_scales[v] = (vf32)v_load(scales.record + v * SIMD_BYTES); }
  }
  const size_t block_bytes = tp_type_bits(family->weight_type) * chunk->word_stride;
  chunk->ahead = plan_fetching(tp_min(vectors, STREAMS), chunk, block_bytes,
                               strip->k / TP_BLOCK_K * block_bytes);
  // The passes over a chunk share its fetching, so the first reads further than it fetches.
  const size_t chunk_step = CHUNK_BLOCKS * chunk->ahead.step;
  chunk->ahead.step /= tp_divide_up(chunk->rows, loop.pass_rows);
  uintptr_t fetched = chunk->ahead.next + chunk_step - CHUNK_BLOCKS * chunk->ahead.step;

  start_totals(vectors, chunk->totals, chunk->rows, &strip->start);
  for (size_t left = strip->k / TP_BLOCK_K; left != 0; left -= chunk->blocks) {
    chunk->blocks = tp_min(left, CHUNK_BLOCKS);
    if (!chunk->has_column_scales) {
      decode_scales(vectors, chunk, &scales);
    }
    chunk->ahead.next = fetched;
    loop.run(chunk);
    fetched += chunk_step;
    chunk->input += chunk->blocks * chunk->input_stride;
    chunk->levels += chunk->blocks * block_bytes;
  }
  if (strip->c.type == TP_F16) {
    store_totals_as(TP_F16, vectors, chunk->totals, chunk->rows, &strip->c);
  } else {
    store_totals_as(TP_F32, vectors, chunk->totals, chunk->rows, &strip->c);
  }
}

void RUN_QUANTIZED_STRIP(const struct tp_family* family, struct tp_chunk_loop loop,
                         const struct tp_strip* strip, size_t first, size_t end) {
  struct tp_chunk chunk;
  chunk.input_stride = strip->a.block_stride;
  chunk.word_stride = strip->b.values.stride;
  chunk.stream_stride = strip->b.values.panel_stride;
  chunk.has_column_scales = scales_whole_chunks(family, &strip->b);
  for (size_t i = 0; chunk.has_column_scales && i < CHUNK_BLOCKS; i++) {
    FOR_EACH(v, PANEL_VECTORS) { chunk.scales[i][v] = v_splat(1); }
  }
  for (size_t column = 0; column < strip->c.columns; column += loop.vectors * LANES) {
    for (size_t row = first; row < end; row += TP_CHUNK_ROWS) {
      chunk.rows = tp_min(end - row, TP_CHUNK_ROWS);
      if (loop.vectors == 1) {
        run_columns(1, family, loop, &chunk, strip, row, column);
      } else {
        run_columns(PANEL_VECTORS, family, loop, &chunk, strip, row, column);
      }
    }
  }
}
