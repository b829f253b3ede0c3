#include "src/scores/dots.h"

#include <float.h>

#include "src/base/for_each.h"
#include "src/scores/load.h"
#include "src/simd/exp.h"
#include "src/simd/transpose.h"

// A tile is up to TILE_ROWS queries, by up to TILE_KEYS keys or by two vectors of a value.
enum { TILE_ROWS = 4, TILE_KEYS = SIMD_REGISTERS / 8, CHANNEL_STEP = 2 * LANES };

// The sums stay in this order, since gcc would load all operands first and run out of registers.
TP_INLINE void add_product(vu32* sum, vf32 a, vf32 b) {
  *sum = v_add_product(TP_F32, *sum, (vu32)a, (vu32)b);
#ifdef __x86_64__
  __asm__ volatile("" : "+v"(*sum) : "v"(a), "v"(b));
#endif
}

// The processor's own prefetcher does not run far enough ahead of a busy loop.
TP_INLINE void fetch(const char* read, size_t ahead) {
  __builtin_prefetch((const void*)((uintptr_t)read + ahead));
}

// ---- Scores ----

TP_INLINE void score_tiles(tp_element type, size_t rows, float* scores, size_t width,
                           const float* queries, struct tp_rows keys, size_t ahead) {
  // A whole block in each iteration lets its vectors share the scale.
  const size_t step = type == TP_I8_BLOCKS ? TP_I8_BLOCK : CHANNEL_STEP;
  for (size_t left = keys.rows, taken; left != 0; left -= taken) {
    // The last few keys each fill a tile with copies.
    taken = left >= TILE_KEYS ? TILE_KEYS : 1;
    const size_t key_stride = taken > 1 ? keys.stride : 0, scores_stride = taken > 1 ? width : 0;
    vu32 sums[TILE_KEYS][TILE_ROWS];
    FOR_EACH(i, TILE_KEYS) {
      FOR_EACH(row, rows) { sums[i][row] = (vu32){0}; }
    }
    const char* key = keys.data;
    const float* query = queries;
    do {
      FOR_EACH(i, TILE_KEYS) { fetch(key + i * key_stride, ahead); }
      FOR_EACH(v, step / LANES) {
        vf32 parts[TILE_KEYS];
        FOR_EACH(i, TILE_KEYS) {
          parts[i] = load_in_block(type, key + i * key_stride, v * LANES, LANES);
        }
        FOR_EACH(row, rows) {
          const vf32 part = v_load_f32(query + row * keys.columns + v * LANES);
          FOR_EACH(i, TILE_KEYS) { add_product(&sums[i][row], part, parts[i]); }
        }
      }
      key += tp_operand_bytes(type, step);
      query += step;
    } while (query != queries + keys.columns);
    FOR_EACH(i, TILE_KEYS) {
      const vu32 totals = v_add_lanes(TP_F32, rows, sums[i]);
      memcpy(scores + i * scores_stride, &totals, rows * sizeof(float));
    }
    keys.data += taken * keys.stride;
    scores += taken * width;
  }
}

// ---- Values ----

TP_INLINE void mix_tiles(tp_element type, size_t rows, const float* weights, size_t width,
                         float* totals, struct tp_rows values, size_t ahead) {
  const float* end = weights + values.rows * width;
  for (size_t channel = 0; channel < values.columns; channel += CHANNEL_STEP) {
    vu32 sums[TILE_ROWS][2];
    FOR_EACH(row, rows) {
      FOR_EACH(v, 2) { sums[row][v] = v_load(totals + row * values.columns + channel + v * LANES); }
    }
    // Both vectors lie in one block, if the type has those.
    const size_t within = type == TP_I8_BLOCKS ? channel % TP_I8_BLOCK : 0;
    const char* value = values.data + tp_operand_bytes(type, channel - within);
    const float* weight = weights;
    do {
      const vf32 pair[] = {load_in_block(type, value, within, LANES),
                           load_in_block(type, value, within + LANES, LANES)};
      fetch(value, ahead);
      FOR_EACH(row, rows) {
        const vf32 factor = (vf32)v_load_splat(weight + row);
        FOR_EACH(v, 2) { add_product(&sums[row][v], factor, pair[v]); }
      }
      weight += width;
      value += values.stride;
    } while (weight != end);
    FOR_EACH(row, rows) {
      FOR_EACH(v, 2) { v_store(totals + row * values.columns + channel + v * LANES, sums[row][v]); }
    }
  }
}

// ---- Runs ----

// Takes `height` of each run's queries. Inlined into one function, the loops would spill.
#define DEFINE_LOOP(step, type, height)                                              \
  static void step##_##type##_##height(float* scores, size_t width, float* by_query, \
                                       const struct tp_runs* runs) {                 \
    struct tp_rows rows = runs->rows;                                                \
    for (size_t left = runs->count; left != 0; left--) {                             \
      step##_tiles(type, height, scores, width, by_query, rows, runs->ahead);        \
      rows.data += runs->data_step;                                                  \
      scores += runs->score_step;                                                    \
      by_query += runs->query_step * rows.columns;                                   \
    }                                                                                \
  }
#define LIST_LOOP(step, type, height) [type][(height) - 1] = step##_##type##_##height,
#define EACH_HEIGHT(X, step, type) \
  X(step, type, 1) X(step, type, 2) X(step, type, 3) X(step, type, 4)
#define EACH_LOOP(X, step)     \
  EACH_HEIGHT(X, step, TP_F16) \
  EACH_HEIGHT(X, step, TP_BF16) EACH_HEIGHT(X, step, TP_F32) EACH_HEIGHT(X, step, TP_I8_BLOCKS)

EACH_LOOP(DEFINE_LOOP, score)
EACH_LOOP(DEFINE_LOOP, mix)

TP_INLINE void run_loops(const tp_dot_loop loops[][TILE_ROWS], float* scores, size_t width,
                         float* by_query, const struct tp_runs* runs) {
  for (size_t row = 0; row < runs->queries; row += TILE_ROWS) {
    loops[runs->rows.type][tp_min(runs->queries - row, TILE_ROWS) - 1](
        scores + row, width, by_query + row * runs->rows.columns, runs);
  }
}

static void score(float* scores, size_t width, float* queries, const struct tp_runs* keys) {
  static const tp_dot_loop loops[][TILE_ROWS] = {EACH_LOOP(LIST_LOOP, score)};
  run_loops(loops, scores, width, queries, keys);
}

static void mix(float* weights, size_t width, float* totals, const struct tp_runs* values) {
  static const tp_dot_loop loops[][TILE_ROWS] = {EACH_LOOP(LIST_LOOP, mix)};
  run_loops(loops, weights, width, totals, values);
}

static void mix_visible(float* weights, size_t width, float* totals, const struct tp_runs* values) {
  struct tp_runs one = {.rows = values->rows, .queries = 1, .count = 1};
  one.rows.rows = 1;
  for (size_t run = 0; run < values->count; run++) {
    for (size_t key = 0; key < values->rows.rows; key++) {
      one.rows.data = values->rows.data + run * values->data_step + key * one.rows.stride;
      for (size_t query = 0; query < values->queries; query++) {
        float* weight = weights + run * values->score_step + key * width + query;
        if (*weight != 0) {
          mix(weight, width, totals + (run * values->query_step + query) * one.rows.columns, &one);
        }
      }
    }
  }
}

// ---- Mixtures ----

static void merge(struct tp_mixture* total, struct tp_mixture* part, size_t queries, size_t size) {
  float decays[2][TP_BATCHED_ROWS];
  for (size_t i = 0; i < queries; i += LANES) {
    const vf32 a = v_load_f32(total->maxima + i), b = v_load_f32(part->maxima + i);
    const vf32 maximum = v_max(a, b), of_a = v_exp(a - maximum), of_b = v_exp(b - maximum);
    v_store_f32(decays[0] + i, of_a);
    v_store_f32(decays[1] + i, of_b);
    v_store_f32(total->maxima + i, maximum);
    v_store_f32(total->sums + i,
                v_load_f32(total->sums + i) * of_a + v_load_f32(part->sums + i) * of_b);
    v_store_f32(part->maxima + i, v_splat(-FLT_MAX));
    v_store_f32(part->sums + i, v_splat(0));
  }
  for (size_t query = 0, i = 0; query < queries; query++) {
    const vf32 of_total = v_splat(decays[0][query]), of_part = v_splat(decays[1][query]);
    for (const size_t end = i + size; i < end; i += LANES) {
      v_store_f32(total->values + i, v_fma(v_load_f32(total->values + i), of_total,
                                           v_load_f32(part->values + i) * of_part));
      v_store_f32(part->values + i, v_splat(0));
    }
  }
}

const struct tp_dot_loops TP_FOR_ISA(tp_dot_loops) = {CHANNEL_STEP, score, mix, mix_visible, merge};
