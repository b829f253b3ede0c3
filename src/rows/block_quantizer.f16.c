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
  GROUP_K = LANES * TP_BLOCK_K,
  SPAN_K = LANES <= 8 ? TP_SUPERBLOCK_K : GROUP_K,  // Whole groups, and whole superblocks.
};

#define LANE_MIDDLE_SWAPPED(lane, x) \
  ((lane) % 4 == 1 ? (lane) + 1 : (lane) % 4 == 2 ? (lane) - 1 : (lane))

struct group {
  char* records;
  size_t block_stride;
  const float* values;
  size_t blocks;
};

TP_INLINE vu32 load(const struct group* group, size_t block, size_t vector) {
  return v_load(group->values + block * TP_BLOCK_K + vector * LANES);
}

// The largest magnitude of one sign in each block, as bits. Positive floats come out on top of
// signed integers and negative ones of unsigned, with infinity and NaN above the rest.
TP_INLINE vu32 find_extremes(const struct group* group, bool is_positive) {
  const vu32 zero = v_splat_u32(is_positive ? 0 : 0x80000000U);
  vu32 keys[LANES];
  FOR_EACH(block, LANES) {
    keys[block] = zero;
    FOR_EACH(v, BLOCK_VECTORS) {
      const vu32 bits = load(group, tp_min(block, group->blocks - 1), v);
      keys[block] = v_max_integer(32, is_positive, keys[block], bits);
    }
  }
  v_transpose(keys);
  FOR_EACH(i, LANES - 1) { keys[0] = v_max_integer(32, is_positive, keys[0], keys[i + 1]); }
  return keys[0] ^ zero;
}

// The value of each block that becomes -128.
TP_INLINE vf32 find_lowest(const struct group* group, int highest_level) {
  const vu32 positive = find_extremes(group, true), negative = find_extremes(group, false);
  const vu32 larger = v_max_integer(32, true, positive, negative);
  const vf32 for_other_sign = (vf32)(positive ^ negative ^ larger) / ((float)highest_level / 128);
  const vu32 sign = (positive - negative) & 0x80000000U;
  return (vf32)(v_max_integer(32, true, larger, (vu32)for_other_sign) | sign);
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

// Lane by lane, with a vector for each block.
struct sums {
  vu32 levels[LANES];   // Those of a block's second half are 65536 times too large, to keep apart.
  vu32 crossed[LANES];  // Of the row's term of Winograd's identity.
};

TP_INLINE void quantize_block(tp_element type, const struct group* group, size_t block,
                              float multiplier, size_t crossed_k, struct sums* sums) {
  vu32 levels[BLOCK_VECTORS], halves[2] = {{0}, {0}}, crossed = {0};
  FOR_EACH(v, BLOCK_VECTORS) {
    levels[v] = (vu32)v_round((vf32)load(group, block, v) * multiplier);
    halves[2 * v / BLOCK_VECTORS] += levels[v];
  }
  sums->levels[block] = halves[0] + (halves[1] << 16);
  if (crossed_k != 0) {
    FOR_EACH(v, BLOCK_VECTORS / 2) {
      const vu32 is_crossed = (vu32)(v_lane_indices() + (int32_t)(v * LANES) < (int32_t)crossed_k);
      crossed +=
          (levels[v] + tp_crossing_offset(type)) * levels[BLOCK_VECTORS / 2 + v] & is_crossed;
    }
    sums->crossed[block] = crossed;
  }
  store_levels(type, group->records + block * group->block_stride, levels);
}

// The share of quantize_block()'s sums that belongs to one of a block's `halves`.
TP_INLINE vu32 sum_of_half(vu32 sums, size_t half, size_t halves) {
  const vu32 first = (vu32)((vi32)(sums << 16) >> 16), second = (vu32)((vi32)(sums - first) >> 16);
  return halves == 1 ? first + second : half == 0 ? first : second;
}

static void scatter(const struct group* group, size_t offset, vu32 terms) {
  char* to = group->records + offset;
  const size_t blocks = group->blocks, stride = group->block_stride;
  for (size_t block = 0; block < blocks; block++) {
    memcpy(to + block * stride, (const char*)&terms + block * sizeof(uint32_t), sizeof(uint32_t));
  }
}

TP_INLINE void store_terms(const struct group* group, const struct tp_family* family, vf32 scales,
                           struct sums* sums) {
  const struct tp_input_record record = tp_input_record_of(family);
  const size_t halves = family->levels.scale_k < TP_BLOCK_K ? 2 : 1;
  const uint32_t centre = tp_centre_of(family);
  scatter(group, record.scale, (vu32)scales);

  // A kernel's short sums take the first two levels of each quad, and the last two.
  vu32 pairs[2] = {{0}, {0}};
  v_transpose(sums->levels);
  FOR_EACH(i, LANES) { pairs[i % 4 / 2] += sums->levels[i]; }
  for (size_t half = 0; half < halves; half++) {
    const vu32 low = sum_of_half(pairs[0], half, halves),
               high = sum_of_half(pairs[1], half, halves);
    if (centre != 0) {
      scatter(group, record.starts + half * sizeof(uint32_t),
              family->levels.has_short_sums ? (low * centre & 0xFFFFU) | high * centre << 16
                                            : -(low + high) * centre);
    }
    if (family->levels.crossed_k != 0) {
      vu32 start = -(low + high) * centre;
      v_transpose(sums->crossed);
      FOR_EACH(i, LANES) { start -= sums->crossed[i]; }
      scatter(group, record.crossed_start, start);
    }
    if (family->levels.has_minimums) {
      scatter(group, record.sums + half * sizeof(float),
              (vu32)(v_to_float((vi32)(low + high)) * scales));
    }
  }
}

static void quantize_group(const struct group group, const struct tp_family* family) {
  const vf32 lowest = find_lowest(&group, family->levels.highest_input);
  // Under 2^-119 the scale would be flushed. The subtraction gives NaN for an infinity.
  const vf32 multipliers = v_select(v_abs(lowest) >= 0x1p-119F, -128 / lowest, (vf32){0});
  const vf32 scales = lowest * -0x1p-7F + (lowest - lowest);  // NOLINT(misc-redundant-expression)
  struct sums sums;
  for (size_t block = group.blocks; block < LANES; block++) {
    sums.levels[block] = sums.crossed[block] = (vu32){0};
  }
  const size_t crossed_k = family->levels.crossed_k;
  const bool widens = family->input_type == TP_I16;
  for (size_t block = 0; block < group.blocks; block++) {
    if (widens) {
      quantize_block(TP_I16, &group, block, multipliers[block], crossed_k, &sums);
    } else {
      quantize_block(TP_I8, &group, block, multipliers[block], crossed_k, &sums);
    }
  }
  store_terms(&group, family, scales, &sums);
}

// Fills whole blocks.
TP_INLINE void widen(tp_element type, float* to, const char* from, size_t count) {
  size_t i = 0;
  for (; i + LANES <= count; i += LANES) {
    v_store(to + i, v_load_as(type, from + i * tp_type_bytes(type), LANES));
  }
  for (; i < tp_align(count, TP_BLOCK_K); i += LANES) {
    v_store(to + i,
            i < count ? v_load_as(type, from + i * tp_type_bytes(type), count - i) : (vu32){0});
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
  key |= v_load_splat(value)[0] & 0x80000000U;
  memcpy(outlier, &key, sizeof(key));
  *value -= ((vf32)v_splat_u32(key & ~(uint32_t)TP_OUTLIER_PLACE))[0];
}

// `count` is at most SPAN_K.
static void quantize_span(char* records, size_t block_stride, const struct tp_family* family,
                          tp_element type, const char* from, size_t count) {
  float widened[SPAN_K];
  const float* values = (const float*)(const void*)from;
  if (type != TP_F32 || count % TP_BLOCK_K != 0 || tp_has_outliers(family)) {
    FOR_FLOAT_TYPE(widen, type, widened, from, count);
    values = widened;
  }
  for (size_t k = 0; tp_has_outliers(family) && k < count; k += TP_SUPERBLOCK_K) {
    set_aside(records + k / TP_BLOCK_K * block_stride + tp_input_record_of(family).outlier,
              widened + k, tp_min(count - k, TP_SUPERBLOCK_K));
  }
  for (size_t k = 0; k < count; k += GROUP_K) {
    quantize_group((struct group){records + k / TP_BLOCK_K * block_stride, block_stride, values + k,
                                  tp_divide_up(tp_min(count - k, GROUP_K), TP_BLOCK_K)},
                   family);
  }
}

// The rows are the inner loop, since their records lie side by side.
static void quantize(char* to, size_t block_stride, const struct tp_family* family,
                     const struct tp_rows* from) {
  const size_t record_bytes = tp_input_record_of(family).bytes, size = tp_type_bytes(from->type);
  for (size_t first = 0; first < from->columns; first += SPAN_K) {
    const size_t count = tp_min(from->columns - first, SPAN_K);
    for (size_t row = 0; row < from->rows; row++) {
      const char* values = from->data + row * from->stride + first * size;
      for (size_t i = 0; row + 1 < from->rows && i < count * size; i += TP_CACHE_LINE) {
        __builtin_prefetch(values + from->stride + i);
      }
      quantize_span(to + first / TP_BLOCK_K * block_stride + row * record_bytes, block_stride,
                    family, from->type, values, count);
    }
  }
}

const struct tp_block_quantizer TP_FOR_ISA(tp_block_quantizer) = {quantize};
