// A block's scale sends its value of largest magnitude to -128, whatever its sign. That uses every
// level, and a block whose only value is a power of two stays exact. The scale grows if a value of
// the other sign would pass the family's highest level.
//
// LANES blocks go together, so that a transposition finds the extremes of each, or their sums.
#include "src/rows/block_quantizer.h"

#include "src/base/for_each.h"
#include "src/simd/integer.h"
#include "src/simd/transpose.h"

enum {
  BLOCK_VECTORS = TP_BLOCK_K / LANES,
  BATCH_BLOCKS = LANES < 8 ? 32 : 4 * LANES,
  MAX_TERMS = 6,
  ROWS_AHEAD = 4,  // Of the prefetches.
};

static const uint32_t sign_bit = 0x80000000U;

#define LANE_MIDDLE_SWAPPED(lane, x) \
  ((lane) % 4 == 1 ? (lane) + 1 : (lane) % 4 == 2 ? (lane) - 1 : (lane))

struct block {
  const float* values;
  char* record;
};

struct group {
  const struct block* blocks;  // The last is repeated until there are LANES.
  size_t count;

  // These have a lane for each block.
  vu32 positive;  // The largest magnitude of each sign.
  vu32 negative;
  vf32 multipliers;
  vu32 terms[MAX_TERMS];  // What follows the levels in a record, from the scale on.

  // These have a vector for each block, whose lanes are still to be added up.
  vu32 level_sums[LANES];    // Those of a block's second half are 65536 times too large, to keep
                             // apart.
  vu32 crossed_sums[LANES];  // Of the row's term of Winograd's identity.
};

enum fold { SUM, SIGNED_MAXIMUM, UNSIGNED_MAXIMUM };

TP_INLINE vu32 combine(enum fold fold, vu32 a, vu32 b) {
  return fold == SUM ? a + b : v_max_integer(32, fold == SIGNED_MAXIMUM, a, b);
}

// Combines neighbouring blocks of `size` lanes: those of `a` into the even blocks, and of `b` the
// odd.
TP_INLINE vu32 fold_pair(enum fold fold, size_t size, vu32 a, vu32 b) {
  v_swap_blocks(size, &a, &b);
  return combine(fold, a, b);
}

// Transposes the vectors, and on the way combines their groups of four lanes. So lane i of the
// `fours` holds what is left of vector i.
TP_INLINE void fold_to_fours(enum fold fold, vu32 fours[4], const vu32 vectors[LANES]) {
  FOR_EACH(i, 4) {
    vu32 groups[4];
    FOR_EACH(j, 4) { groups[j] = vectors[(i + 4 * j) % LANES]; }
    if (LANES > 8) {
      groups[0] = fold_pair(fold, 8, groups[0], groups[2]);
      groups[1] = fold_pair(fold, 8, groups[1], groups[3]);
    }
    fours[i] = LANES > 4 ? fold_pair(fold, 4, groups[0], groups[1]) : groups[0];
  }
  v_transpose_fours(fours);
}

// Lane i of the result combines the lanes of vector i.
TP_INLINE vu32 fold_each(enum fold fold, const vu32 vectors[LANES]) {
  vu32 fours[4];
  fold_to_fours(fold, fours, vectors);
  return combine(fold, combine(fold, fours[0], fours[1]), combine(fold, fours[2], fours[3]));
}

// Positive floats come out on top of signed integers, and negative ones of unsigned, with infinity
// and NaN above the rest.
static void find_extremes(struct group* group) {
  vu32 above[LANES], below[LANES];
  FOR_EACH(block, LANES) {
    above[block] = (vu32){0};
    below[block] = v_splat_u32(sign_bit);
    FOR_EACH(v, BLOCK_VECTORS) {
      const vu32 bits = v_load(group->blocks[block].values + v * LANES);
      above[block] = v_max_integer(32, true, above[block], bits);
      below[block] = v_max_integer(32, false, below[block], bits);
    }
  }
  group->positive = fold_each(SIGNED_MAXIMUM, above);
  group->negative = fold_each(UNSIGNED_MAXIMUM, below) ^ sign_bit;
}

static void find_scales(struct group* group, int highest_level) {
  // A little under the true ratio, so that a value which just fits leaves the scale alone.
  const float room = 0x1.FFFFFCp6F / (float)highest_level;
  const vu32 larger = v_max_integer(32, true, group->positive, group->negative);
  const vf32 smaller = (vf32)(group->positive ^ group->negative ^ larger);
  const vu32 size = v_max_integer(32, true, larger, (vu32)(smaller * room));
  const vf32 lowest = (vf32)(size | ((group->positive - group->negative) & sign_bit));
  // Under 2^-119 the scale would be flushed. The subtraction gives NaN for an infinity.
  group->multipliers = v_select((vf32)size >= 0x1p-119F, -128 / lowest, (vf32){0});
  group->terms[0] =
      (vu32)(lowest * -0x1p-7F + (lowest - lowest));  // NOLINT(misc-redundant-expression)
}

TP_INLINE void store_levels(tp_element type, char* record, vu32* levels) {
  const size_t per_store = sizeof(uint32_t) / tp_type_bytes(type);
  if (type == TP_I16) {
    FOR_EACH(v, BLOCK_VECTORS) {
      levels[v] = __builtin_shufflevector(levels[v], levels[v], EACH_LANE(LANE_MIDDLE_SWAPPED, 0));
    }
  }
  const size_t stores = BLOCK_VECTORS / per_store;
  if (stores == 0) {  // The block is less than a vector of bytes.
    FOR_EACH(v, BLOCK_VECTORS) { v_store_as(type, record + v * LANES, levels[v], LANES); }
  } else {
    FOR_EACH(i, stores) { v_store_packed(type, record + i * SIMD_BYTES, levels + i * per_store); }
  }
}

TP_INLINE void find_levels_as(tp_element type, struct group* group, size_t crossed_k) {
  const struct block* blocks = group->blocks;
  const size_t count = group->count;
  for (size_t block = 0; block < count; block++) {
    const float* values = blocks[block].values;
    vu32 levels[BLOCK_VECTORS], halves[2] = {{0}, {0}}, crossed = {0};
    FOR_EACH(v, BLOCK_VECTORS) {
      levels[v] = (vu32)v_round((vf32)v_load(values + v * LANES) * group->multipliers[block]);
      halves[2 * v / BLOCK_VECTORS] += levels[v];
    }
    group->level_sums[block] = halves[0] + (halves[1] << 16);
    if (crossed_k != 0) {
      FOR_EACH(v, BLOCK_VECTORS / 2) {
        const vi32 is_crossed = v_lane_indices() + (int32_t)(v * LANES) < (int32_t)crossed_k;
        crossed += (levels[v] + tp_crossing_offset(type)) * levels[BLOCK_VECTORS / 2 + v] &
                   (vu32)is_crossed;
      }
      group->crossed_sums[block] = crossed;
    }
    store_levels(type, blocks[block].record, levels);
  }
  for (size_t block = count; block < LANES; block++) {
    group->level_sums[block] = group->crossed_sums[block] = (vu32){0};
  }
}

static void find_levels(struct group* group, const struct tp_family* family) {
  if (family->input_type == TP_I16) {
    find_levels_as(TP_I16, group, family->levels.crossed_k);
  } else {
    find_levels_as(TP_I8, group, family->levels.crossed_k);
  }
}

// The share of the levels' sums that belongs to one of a block's `halves`.
TP_INLINE vu32 sum_of_half(vu32 sums, size_t half, size_t halves) {
  const vu32 first = (vu32)((vi32)(sums << 16) >> 16), second = (vu32)((vi32)(sums - first) >> 16);
  return halves == 1 ? first + second : half == 0 ? first : second;
}

TP_INLINE vu32* term_at(struct group* group, const struct tp_input_record* record, size_t offset) {
  return &group->terms[(offset - record->scale) / sizeof(uint32_t)];
}

static void find_terms(struct group* group, const struct tp_family* family,
                       const struct tp_input_record* record) {
  const size_t halves = family->levels.scale_k < TP_BLOCK_K ? 2 : 1;
  const uint32_t centre = tp_centre_of(family);
  vu32 fours[4];  // A kernel's short sums take the first two levels of each quad, and the last two.
  fold_to_fours(SUM, fours, group->level_sums);
  for (size_t half = 0; half < halves; half++) {
    const vu32 low = sum_of_half(fours[0] + fours[1], half, halves),
               high = sum_of_half(fours[2] + fours[3], half, halves);
    if (centre != 0) {
      term_at(group, record, record->starts)[half] =
          family->levels.has_short_sums ? (low * centre & 0xFFFFU) | high * centre << 16
                                        : -(low + high) * centre;
    }
    if (family->levels.crossed_k != 0) {
      *term_at(group, record, record->crossed_term) =
          TP_SUM_BIAS + (low + high) * centre + fold_each(SUM, group->crossed_sums);
    }
    if (family->levels.has_minimums) {
      term_at(group, record, record->sums)[half] =
          (vu32)(v_to_float((vi32)(low + high)) * (vf32)group->terms[0]);
    }
  }
}

// A repeated block has terms of no use, so the lanes go backwards, and the true ones come last.
static void store_terms(const struct group* group, const struct tp_input_record* record) {
  const vu32* terms = group->terms;
  const struct block* blocks = group->blocks;
  const size_t end = record->outlier;
  for (size_t offset = record->scale; offset != end; offset += sizeof(uint32_t), terms++) {
    FOR_EACH(i, LANES) {
      const size_t lane = LANES - 1 - i;
      memcpy(blocks[lane].record + offset, (const uint32_t*)terms + lane, sizeof(uint32_t));
    }
  }
}

// Fills whole blocks.
TP_INLINE void widen(tp_element type, float* to, const char* from, size_t count) {
  size_t i = 0;
  while (i + TP_BLOCK_K <= count) {
    FOR_EACH(v, BLOCK_VECTORS) {
      v_store(to + i, v_load_as(type, from + i * tp_type_bytes(type), LANES));
      i += LANES;
    }
  }
  for (; i < tp_align(count, TP_BLOCK_K); i += LANES) {
    v_store(to + i, i < count
                        ? v_load_as(type, from + i * tp_type_bytes(type), tp_min(count - i, LANES))
                        : (vu32){0});
  }
}

// Takes the outlier out of up to a superblock of values. An infinity or a NaN leaves a NaN behind.
static void set_aside(char* outlier, float* values, size_t count) {
  vu32 keys = {0}, places = (vu32)v_lane_indices();
  for (size_t first = 0; first < count; first += TP_BLOCK_K) {
    FOR_EACH(v, BLOCK_VECTORS) {
      const vu32 size = v_load(values + first + v * LANES) & (INT32_MAX - TP_OUTLIER_PLACE);
      keys = v_max_integer(32, false, keys, size | places);
      places += LANES;
    }
  }
  uint32_t key = 0;
  FOR_EACH(lane, LANES) { key = keys[lane] > key ? keys[lane] : key; }
  float* value = values + (key & TP_OUTLIER_PLACE);
  key |= v_load_splat(value)[0] & sign_bit;
  memcpy(outlier, &key, sizeof(key));
  *value -= ((vf32)v_splat_u32(key & ~(uint32_t)TP_OUTLIER_PLACE))[0];
}

// Blocks that wait to be quantized. They may come from any rows, so short rows fill the lanes too.
struct batch {
  const struct tp_family* family;
  struct tp_input_record record;
  size_t count;
  struct block blocks[BATCH_BLOCKS];
  float widened[BATCH_BLOCKS * TP_BLOCK_K];
};

// Each stage ends in a long chain of results that wait for each other. So all groups go through it
// before any goes on, and their chains overlap.
static void finish_batch(struct batch* batch) {
  struct group groups[BATCH_BLOCKS / LANES];
  const size_t count = tp_divide_up(batch->count, LANES);
  for (size_t i = batch->count; i < count * LANES; i++) {
    batch->blocks[i] = batch->blocks[batch->count - 1];
  }
  for (size_t i = 0; i < count; i++) {
    groups[i].blocks = &batch->blocks[i * LANES];
    groups[i].count = tp_min(batch->count - i * LANES, LANES);
    find_extremes(&groups[i]);
  }
  for (size_t i = 0; i < count; i++) {
    find_scales(&groups[i], batch->family->levels.highest_input);
  }
  for (size_t i = 0; i < count; i++) {
    find_levels(&groups[i], batch->family);
  }
  for (size_t i = 0; i < count; i++) {
    find_terms(&groups[i], batch->family, &batch->record);
  }
  for (size_t i = 0; i < count; i++) {
    store_terms(&groups[i], &batch->record);
  }
  batch->count = 0;
}

// Takes `count` values, at most a superblock.
static void add_to_batch(struct batch* batch, char* records, size_t block_stride, tp_element type,
                         const char* from, size_t count) {
  const size_t blocks = tp_divide_up(count, TP_BLOCK_K);
  if (batch->count + blocks > BATCH_BLOCKS) {
    finish_batch(batch);
  }
  const bool has_outliers = tp_has_outliers(batch->family);
  const float* values = (const float*)(const void*)from;
  float* widened = batch->widened + batch->count * TP_BLOCK_K;
  if (type != TP_F32 || count % TP_BLOCK_K != 0 || has_outliers) {
    FOR_FLOAT_TYPE(widen, type, widened, from, count);
    values = widened;
  }
  if (has_outliers) {
    set_aside(records + batch->record.outlier, widened, count);
  }
  struct block* next = &batch->blocks[batch->count];
  batch->count += blocks;
  for (size_t i = 0; i < blocks; i++) {
    next[i] = (struct block){values + i * TP_BLOCK_K, records + i * block_stride};
  }
}

// The rows are the inner loop, since their records lie side by side.
static void quantize(char* to, size_t block_stride, const struct tp_family* family,
                     const struct tp_rows* from) {
  struct batch batch;
  batch.family = family;
  batch.record = tp_input_record_of(family);
  batch.count = 0;
  const size_t size = tp_type_bytes(from->type);
  for (size_t first = 0; first < from->columns; first += TP_SUPERBLOCK_K) {
    const size_t count = tp_min(from->columns - first, TP_SUPERBLOCK_K);
    for (size_t row = 0; row < from->rows; row++) {
      const char* values = from->data + row * from->stride + first * size;
      for (size_t i = 0; row + ROWS_AHEAD < from->rows && i < count * size; i += TP_CACHE_LINE) {
        __builtin_prefetch(values + ROWS_AHEAD * from->stride + i);
      }
      add_to_batch(&batch, to + first / TP_BLOCK_K * block_stride + row * batch.record.bytes,
                   block_stride, from->type, values, count);
    }
  }
  finish_batch(&batch);
}

const struct tp_block_quantizer TP_FOR_ISA(tp_block_quantizer) = {quantize};
