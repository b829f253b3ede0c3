#include "src/packing/quantizer.h"

#include "src/simd/simd.h"

// Calls an inline function whose first parameter is a float type, with that type as a constant.
#define FOR_FLOAT_TYPE(function, type, ...)           \
  ((type) == TP_F32   ? function(TP_F32, __VA_ARGS__) \
   : (type) == TP_F16 ? function(TP_F16, __VA_ARGS__) \
                      : function(TP_BF16, __VA_ARGS__))

TP_INLINE vf32 load(enum tp_type type, const char* row, size_t index, size_t count) {
  return (vf32)v_load_as(type, row + index * tp_type_bytes(type), count);
}

struct lane_ranges {
  vf32 lowest;
  vf32 highest;
  vu32 nan_unless_finite;
};

TP_INLINE void include(struct lane_ranges* ranges, vf32 a, vf32 b) {
  ranges->lowest = v_min(ranges->lowest, v_min(a, b));
  ranges->highest = v_max(ranges->highest, v_max(a, b));
  ranges->nan_unless_finite |= (vu32)v_fma(a, v_splat(0), b * 0.0F);
}

TP_INLINE void widen_range_as(enum tp_type type, struct tp_range* range, const char* row,
                              size_t count) {
  struct lane_ranges ranges = {v_splat(range->lowest), v_splat(range->highest), {0}};
  size_t i = 0;
  for (; i + 2 * (size_t)LANES <= count; i += 2 * (size_t)LANES) {
    include(&ranges, load(type, row, i, LANES), load(type, row, i + LANES, LANES));
  }
  for (; i < count; i += LANES) {
    include(&ranges, load(type, row, i, tp_min(count - i, LANES)), v_splat(0));
  }
  range->lowest = v_reduce(V_MIN, ranges.lowest)[0];
  range->highest = v_reduce(V_MAX, ranges.highest)[0];
  range->is_finite &= !v_any(ranges.nan_unless_finite << 1);
}

static void widen_range(struct tp_range* range, const void* row, enum tp_type type, size_t count) {
  FOR_FLOAT_TYPE(widen_range_as, type, range, row, count);
}

// Stores round(clamp(row * multiplier, lowest, highest)) + offset. NaN gives an arbitrary integer.
struct mapping {
  vf32 multiplier;
  vf32 lowest;
  vf32 highest;
  vu32 offset;
};

TP_INLINE void map_vector(enum tp_type type, char* to, enum tp_type to_type, const char* row,
                          size_t index, size_t count, const struct mapping* mapping) {
  const vf32 scaled = v_clamp(load(type, row, index, count) * mapping->multiplier, mapping->lowest,
                              mapping->highest);
  v_store_as(to_type, to + index * tp_type_bytes(to_type), (vu32)v_round(scaled) + mapping->offset,
             count);
}

TP_INLINE void map_row(enum tp_type type, char* to, enum tp_type to_type, const char* row,
                       size_t count, const struct mapping* mapping) {
  size_t i = 0;
  for (; i + LANES <= count; i += LANES) {
    map_vector(type, to, to_type, row, i, LANES, mapping);
  }
  if (i != count) {
    map_vector(type, to, to_type, row, i, count - i, mapping);
  }
}

static void to_qd8(void* to, enum tp_type to_type, const void* row, enum tp_type type, size_t count,
                   struct xnn_quantization_params params) {
  const struct mapping mapping = {
      .multiplier = v_splat(1.0F / params.scale),
      .lowest = v_splat((float)(INT8_MIN - params.zero_point)),
      .highest = v_splat((float)(INT8_MAX - params.zero_point)),
      .offset = v_splat_u32((uint32_t)params.zero_point + (to_type == TP_U8 ? 128 : 0)),
  };
  if (to_type == TP_I16) {
    FOR_FLOAT_TYPE(map_row, type, to, TP_I16, row, count, &mapping);
  } else {
    FOR_FLOAT_TYPE(map_row, type, to, TP_I8, row, count, &mapping);
  }
}

// The least scale that brings a block's 2-norm to 46300 and its largest value to
// 32767. Rounding adds under 6 to the norm, and 46306^2 < 2^31, so by Cauchy-Schwarz
// the dot product of two such blocks cannot overflow.
TP_INLINE float block_scale(float largest, float squares) {
  if (isnan(squares) || isinf(largest)) {
    return NAN;
  }
  // The squares of extreme f32 values leave the range; sqrt(128) * largest also bounds the norm.
  const bool is_extreme = largest < 0x1p-50F || largest > 0x1p50F;
  const float by_norm = is_extreme ? largest * (11.32F / 46300) : sqrtf(squares) * (1.0F / 46300);
  const float by_largest = largest * (1.0F / 32767);
  const float scale = by_norm > by_largest ? by_norm : by_largest;
  return tp_round_up_to_bf16(scale > FLT_MIN ? scale : FLT_MIN);
}

TP_INLINE float measure_block(enum tp_type type, const char* block, size_t count) {
  vf32 largest = {0}, squares = {0};
  for (size_t i = 0; i < count; i += LANES) {
    const vf32 v =
        i + LANES <= count ? load(type, block, i, LANES) : load(type, block, i, count - i);
    largest = v_max(largest, v_abs(v));
    squares = v_fma(v, v, squares);
  }
  return block_scale(v_reduce(V_MAX, largest)[0], v_reduce(V_SUM, squares)[0]);
}

// Two loops, so that one block's long wait for its scale overlaps the next block's.
TP_INLINE void to_i16_blocks_as(enum tp_type type, int16_t* to, float* scales, const char* row,
                                size_t count) {
  for (size_t i = 0; i < count; i += TP_I16_BLOCK) {
    scales[i / TP_I16_BLOCK] =
        measure_block(type, row + i * tp_type_bytes(type), tp_min(count - i, TP_I16_BLOCK));
  }
  for (size_t i = 0; i < count; i += TP_I16_BLOCK) {
    const struct mapping mapping = {
        v_splat(1.0F / scales[i / TP_I16_BLOCK]), v_splat(-INT16_MAX), v_splat(INT16_MAX), {0}};
    map_row(type, (char*)(to + i), TP_I16, row + i * tp_type_bytes(type),
            tp_min(count - i, TP_I16_BLOCK), &mapping);
  }
}

static void to_i16_blocks(int16_t* to, float* scales, const void* row, enum tp_type type,
                          size_t count) {
  FOR_FLOAT_TYPE(to_i16_blocks_as, type, to, scales, row, count);
}

const struct tp_row_quantizer TP_FOR_ISA(tp_quantizer) = {"quantize__" TP_QUOTE(TP_ISA),
                                                          widen_range, to_qd8, to_i16_blocks};
