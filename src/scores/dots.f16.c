#include "src/scores/dots.h"

#include <float.h>

#include "src/base/for_each.h"
#include "src/scores/load.h"
#include "src/simd/exp.h"
#include "src/simd/transpose.h"

enum {
  // A tile is a run of keys by some queries. Its sums, or its weights, leave registers for a vector
  // of each key and of one query.
  TILE_ROWS = TP_DOT_ROWS,
  TILE_KEYS = SIMD_REGISTERS >= 32 ? 4 : 3,
  STEP = 4 * LANES,  // The channels of floats that a loop takes at a time.
};

// The sums stay in this order, since gcc would load all operands first and run out of registers.
TP_INLINE void add_product(vu32* sum, vu32 a, vu32 b) {
  *sum = v_add_product(TP_F32, *sum, a, b);
#ifdef __x86_64__
  __asm__ volatile("" : "+v"(*sum) : "v"(a), "v"(b));
#endif
}

// ---- Walking along a tile ----

// These are constants wherever a loop is compiled.
struct tile {
  tp_element type;
  size_t keys;
  size_t rows;
};

// Where a tile has got to in each of its keys and its rows.
struct cursor {
  const char* keys[TILE_KEYS];
  float* rows[TILE_ROWS];
  size_t ahead;
};

// A short run fills its tile by repeating its last key.
TP_INLINE size_t key_in_run(size_t i, const struct tp_runs* runs) {
  return tp_min(i, runs->rows.rows - 1);
}

TP_INLINE struct cursor cursor_at(struct tile tile, float* by_query, const struct tp_runs* runs) {
  struct cursor at = {.ahead = runs->ahead};
  FOR_EACH(i, tile.keys) { at.keys[i] = runs->rows.data + key_in_run(i, runs) * runs->rows.stride; }
  FOR_EACH(row, tile.rows) { at.rows[row] = by_query + row * runs->rows.columns; }
  return at;
}

// The processor's own prefetcher does not run far enough ahead of a busy loop. The vectors of a
// step share out its fetches, since a burst would stall.
TP_INLINE void fetch(struct tile tile, const struct cursor* at, size_t channels, size_t vector) {
  const size_t lines = tp_divide_up(tp_operand_bytes(tile.type, channels), TP_CACHE_LINE);
  FOR_EACH(i, tile.keys * lines) {
    if (i % (channels / LANES) == vector) {
      __builtin_prefetch((const void*)((uintptr_t)at->keys[i % tile.keys] + at->ahead +
                                       i / tile.keys * TP_CACHE_LINE));
    }
  }
}

// The pointers are hidden from gcc, which would trade them for more offsets than it has registers.
TP_INLINE void advance(struct tile tile, struct cursor* at, size_t channels) {
  FOR_EACH(i, tile.keys) {
    at->keys[i] += tp_operand_bytes(tile.type, channels);
    __asm__("" : "+r"(at->keys[i]));
  }
  FOR_EACH(row, tile.rows) {
    at->rows[row] += channels;
    __asm__("" : "+r"(at->rows[row]));
  }
}

// ---- Scores ----

TP_INLINE void score_step(struct tile tile, struct cursor* at, size_t channels,
                          vu32 sums[TILE_KEYS][TILE_ROWS]) {
  const bool has_scales = tile.type == TP_I8_BLOCKS;
  vf32 scales[TILE_KEYS];
  FOR_EACH(i, has_scales ? tile.keys : 0) { scales[i] = load_scale(at->keys[i]); }
  FOR_EACH(v, channels / LANES) {
    fetch(tile, at, channels, v);
    if (has_scales && (tile.rows + 2) * tile.keys >= SIMD_REGISTERS) {
      __asm__ volatile("" : "+m"(scales));  // Or else some sums would go to memory.
    }
    vu32 parts[TILE_KEYS];
    FOR_EACH(i, tile.keys) {
      const vf32 part = load_unscaled(tile.type, at->keys[i], v * LANES);
      parts[i] = (vu32)(has_scales ? part * scales[i] : part);
    }
    FOR_EACH(row, tile.rows) {
      const vu32 part = v_load(at->rows[row] + v * LANES);
      FOR_EACH(i, tile.keys) { add_product(&sums[i][row], part, parts[i]); }
    }
  }
  advance(tile, at, channels);
}

TP_INLINE void score_tile(struct tile tile, float* scores, size_t width, float* queries,
                          const struct tp_runs* runs) {
  struct cursor at = cursor_at(tile, queries, runs);
  vu32 sums[TILE_KEYS][TILE_ROWS];
  FOR_EACH(i, tile.keys) {
    FOR_EACH(row, tile.rows) { sums[i][row] = (vu32){0}; }
  }
  const size_t step = tile.type == TP_I8_BLOCKS ? TP_I8_BLOCK : STEP;
  size_t left = runs->rows.columns;
  for (; left >= step; left -= step) {
    score_step(tile, &at, step, sums);
  }
  if (tile.type != TP_I8_BLOCKS) {
    TP_NO_UNROLL
    for (; left != 0; left -= LANES) {
      score_step(tile, &at, LANES, sums);
    }
  }
  FOR_EACH(i, tile.keys) {
    const vu32 totals = v_add_lanes(TP_F32, tile.rows, sums[i]);
    memcpy(scores + key_in_run(i, runs) * width, &totals, tile.rows * sizeof(float));
  }
}

// ---- Values ----

TP_INLINE void mix_step(struct tile tile, struct cursor* at, size_t channels,
                        vu32 factors[TILE_KEYS][TILE_ROWS]) {
  FOR_EACH(v, channels / LANES) {
    fetch(tile, at, channels, v);
    vu32 parts[TILE_KEYS];
    FOR_EACH(i, tile.keys) { parts[i] = (vu32)load_unscaled(tile.type, at->keys[i], v * LANES); }
    FOR_EACH(row, tile.rows) {
      vu32 sum = v_load(at->rows[row] + v * LANES);
      FOR_EACH(i, tile.keys) { add_product(&sum, factors[i][row], parts[i]); }
      v_store(at->rows[row] + v * LANES, sum);
    }
  }
  advance(tile, at, channels);
}

// The weights, times the scales of the blocks at the cursor if there are any.
TP_INLINE void load_factors(struct tile tile, const struct cursor* at, const float* const* weights,
                            vu32 factors[TILE_KEYS][TILE_ROWS]) {
  FOR_EACH(i, tile.keys) {
    FOR_EACH(row, tile.rows) {
      const vf32 weight = (vf32)v_load_splat(weights[i] + row);
      factors[i][row] =
          (vu32)(tile.type == TP_I8_BLOCKS ? weight * load_scale(at->keys[i]) : weight);
    }
  }
}

TP_INLINE void mix_tile(struct tile tile, const float* scores, size_t width, float* totals,
                        const struct tp_runs* runs) {
  static const float zeros[TILE_ROWS];
  const float* weights[TILE_KEYS];
  FOR_EACH(i, tile.keys) {
    weights[i] = i == key_in_run(i, runs) ? scores + i * width : zeros;
    __asm__("" : "+r"(weights[i]));  // Or else gcc branches, and broadcasts from registers.
  }
  struct cursor at = cursor_at(tile, totals, runs);
  vu32 factors[TILE_KEYS][TILE_ROWS];
  size_t left = runs->rows.columns;
  if (tile.type == TP_I8_BLOCKS) {
    for (; left != 0; left -= TP_I8_BLOCK) {
      load_factors(tile, &at, weights, factors);
      mix_step(tile, &at, TP_I8_BLOCK, factors);
    }
    return;
  }
  load_factors(tile, &at, weights, factors);
  for (; left >= STEP; left -= STEP) {
    mix_step(tile, &at, STEP, factors);
  }
  TP_NO_UNROLL
  for (; left != 0; left -= LANES) {
    mix_step(tile, &at, LANES, factors);
  }
}

// ---- Runs ----

enum step { SCORE, MIX };

TP_INLINE void run_tiles(enum step step, struct tile tile, float* scores, size_t width,
                         float* by_query, struct tp_runs runs) {
  // As one loop, which costs the least when there is a single head.
  const char* first_key = runs.rows.data;
  float *first_scores = scores, *first_query = by_query;
  for (size_t heads = runs.heads;;) {
    if (step == SCORE) {
      score_tile(tile, scores, width, by_query, &runs);
    } else {
      mix_tile(tile, scores, width, by_query, &runs);
    }
    if (--heads != 0) {
      runs.rows.data += runs.head_step;
      scores += runs.queries;
      by_query += runs.queries * runs.rows.columns;
    } else if (--runs.count != 0) {
      heads = runs.heads;
      runs.rows.data = first_key += runs.data_step;
      scores = first_scores += runs.score_step;
      by_query = first_query;
    } else {
      return;
    }
  }
}

// Takes `height` of each head's queries. Inlined into one function, the loops would spill.
#define DEFINE_LOOP(step, type, height)                                                      \
  static void step##_##type##_##height(float* scores, size_t width, float* by_query,         \
                                       const struct tp_runs* runs) {                         \
    run_tiles(step, (struct tile){type, TILE_KEYS, height}, scores, width, by_query, *runs); \
  }
#define LIST_LOOP(step, type, height) [type][(height) - 1] = step##_##type##_##height,
#define EACH_HEIGHT(X, step, type) \
  X(step, type, 1) X(step, type, 2) X(step, type, 3) X(step, type, 4)
#define EACH_LOOP(X, step)     \
  EACH_HEIGHT(X, step, TP_F16) \
  EACH_HEIGHT(X, step, TP_BF16) EACH_HEIGHT(X, step, TP_F32) EACH_HEIGHT(X, step, TP_I8_BLOCKS)

EACH_LOOP(DEFINE_LOOP, SCORE)
EACH_LOOP(DEFINE_LOOP, MIX)

// Tiles are of nearly equal heights, since low ones are slow.
TP_INLINE void run_loops(const tp_dot_loop loops[][TILE_ROWS], float* scores, size_t width,
                         float* by_query, const struct tp_runs* runs) {
  for (size_t row = 0, height; row < runs->queries; row += height) {
    const size_t left = runs->queries - row;
    height = tp_min(left, left % TILE_ROWS == 0 ? TILE_ROWS : TILE_ROWS - 1);
    loops[runs->rows.type][height - 1](scores + row, width, by_query + row * runs->rows.columns,
                                       runs);
  }
}

static void score(float* scores, size_t width, float* queries, const struct tp_runs* keys) {
  static const tp_dot_loop loops[][TILE_ROWS] = {EACH_LOOP(LIST_LOOP, SCORE)};
  run_loops(loops, scores, width, queries, keys);
}

static void mix(float* weights, size_t width, float* totals, const struct tp_runs* values) {
  static const tp_dot_loop loops[][TILE_ROWS] = {EACH_LOOP(LIST_LOOP, MIX)};
  run_loops(loops, weights, width, totals, values);
}

TP_INLINE void mix_one(tp_element type, const float* weight, float* totals,
                       const struct tp_runs* value) {
  mix_tile((struct tile){type, 1, 1}, weight, 0, totals, value);
}

static void mix_visible(float* weights, size_t width, float* totals, const struct tp_runs* values) {
  struct tp_runs one = {.rows = values->rows};
  for (size_t run = 0; run < values->count; run++) {
    for (size_t key = 0; key < values->rows.rows; key++) {
      const char* first = values->rows.data + run * values->data_step + key * one.rows.stride;
      for (size_t query = 0; query < values->heads * values->queries; query++) {
        const float* weight = weights + run * values->score_step + key * width + query;
        one.rows.data = first + query / values->queries * values->head_step;
        if (*weight != 0) {
          FOR_CACHE_TYPE(mix_one, one.rows.type, weight, totals + query * one.rows.columns, &one);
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

const struct tp_dot_loops TP_FOR_ISA(tp_dot_loops) = {TILE_KEYS, score, mix, mix_visible, merge};
