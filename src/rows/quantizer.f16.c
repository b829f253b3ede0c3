#include "src/rows/quantizer.h"

#include "src/simd/integer.h"

enum { LEAD_BYTES = 8192 };

TP_INLINE vf32 load(tp_element type, const char* row, size_t index, size_t count) {
  return (vf32)v_load_as(type, row + index * tp_type_bytes(type), count);
}

// Read as signed integers, positive floats sort by size; as unsigned ones, negative
// floats sort by magnitude above those. Either way infinity and NaN come out on top.
struct extremes {
  vu32 positive;
  vu32 negative;
};

TP_INLINE void include(size_t bits, struct extremes* extremes, vu32 a, vu32 b) {
  extremes->positive =
      v_max_integer(bits, true, extremes->positive, v_max_integer(bits, true, a, b));
  extremes->negative =
      v_max_integer(bits, false, extremes->negative, v_max_integer(bits, false, a, b));
}

TP_INLINE vu32 larger(vu32 a, vu32 b) { return v_max_integer(32, false, a, b); }

TP_INLINE void widen_range_as(tp_element type, struct tp_range* range, const char* row,
                              size_t count) {
  const size_t bits = tp_type_bits(type), bytes = count * bits / 8;
  const vu32 signs = v_splat_u32(bits == 16 ? 0x80008000U : 0x80000000U);
  struct extremes extremes = {{0}, signs};
  size_t i = 0;
  for (; i + 2 * (size_t)SIMD_BYTES <= bytes; i += 2 * (size_t)SIMD_BYTES) {
    include(bits, &extremes, v_load(row + i), v_load(row + i + SIMD_BYTES));
  }
  for (; i < bytes; i += SIMD_BYTES) {
    const vu32 last = v_load_bytes(row + i, tp_min(bytes - i, SIMD_BYTES));
    include(bits, &extremes, last, last);
  }
  // Both magnitudes are reduced at once: the positive one in even lanes, the negative in odd.
  const vu32 magnitudes = extremes.negative ^ signs;
  vu32 v = v_max_integer(bits, false, v_zip_low(extremes.positive, magnitudes),
                         v_zip_high(extremes.positive, magnitudes));
  v = bits == 16 ? larger(v << 16, v & 0xFFFF0000U) : v;
  v = LANES > 8 ? larger(v, __builtin_shufflevector(v, v, EACH_LANE(LANE_ACROSS, 8))) : v;
  v = LANES > 4 ? larger(v, __builtin_shufflevector(v, v, EACH_LANE(LANE_ACROSS, 4))) : v;
  v = larger(v, __builtin_shufflevector(v, v, EACH_LANE(LANE_ACROSS, 2)));
  const vf32 found = type == TP_F16 ? v_widen_f16(v_narrow_u16(v >> 16)) : (vf32)v;
  range->highest = found[0] > range->highest ? found[0] : range->highest;
  range->lowest = -found[1] < range->lowest ? -found[1] : range->lowest;
  range->is_finite &= found[0] <= FLT_MAX && found[1] <= FLT_MAX;
}

TP_INLINE void widen_ranges_as(tp_element type, struct tp_range* ranges, struct tp_rows from) {
  for (size_t row = 0; row < from.rows; row++) {
    widen_range_as(type, &ranges[row], from.data + row * from.stride, from.columns);
  }
}

static void widen_ranges(struct tp_range* ranges, const struct tp_rows* from) {
  FOR_FLOAT_TYPE(widen_ranges_as, from->type, ranges, *from);
}

// Stores round(row * multiplier + offset), saturated to TP_I8 or TP_I16, with the `flip` bits
// flipped. NaN gives an arbitrary integer. This pass finds its row in L1, and so has time to fetch
// what lies `ahead` of it.
TP_INLINE void map_row(tp_element type, char* to, tp_element to_type, const char* row, size_t count,
                       float multiplier, int32_t offset, uint32_t flip, size_t ahead) {
  const size_t size = tp_type_bytes(to_type);
  const vf32 multipliers = v_splat(multiplier), offsets = v_splat((float)offset);
  size_t i = 0;
  for (; i + SIMD_BYTES / size <= count; i += SIMD_BYTES / size) {
    vu32 levels[4];
    TP_UNROLL
    for (size_t v = 0; v < 4 / size; v++) {
      levels[v] = (vu32)v_round(v_fma(load(type, row, i + v * LANES, LANES), multipliers, offsets));
      if (v * LANES * tp_type_bytes(type) % TP_CACHE_LINE == 0) {
        __builtin_prefetch(
            (const void*)((uintptr_t)row + ahead + (i + v * LANES) * tp_type_bytes(type)));
      }
    }
    vu32 packed;
    v_store_packed(to_type, (char*)&packed, levels);
    v_store(to + i * size, packed ^ flip);
  }
  const int32_t highest = to_type == TP_I16 ? INT16_MAX : INT8_MAX;
  for (; i < count; i += LANES) {
    const size_t lanes = tp_min(count - i, LANES);
    const vu32 levels = (vu32)v_round(v_fma(load(type, row, i, lanes), multipliers, offsets));
    v_store_as(to_type, to + i * size, v_clamp_i32(levels, ~highest, highest) ^ flip, lanes);
  }
}

TP_INLINE void to_qd8_as(tp_element type, char* to, size_t to_stride, uint32_t flip,
                         struct tp_rows from, const struct xnn_quantization_params* params) {
  for (size_t row = 0; row < from.rows; row++) {
    map_row(type, to + row * to_stride, TP_I8, from.data + row * from.stride, from.columns,
            1.0F / params[row].scale, params[row].zero_point, flip,
            tp_max(from.columns * tp_type_bytes(type), LEAD_BYTES));
  }
}

static void to_qd8(void* to, size_t to_stride, tp_element to_type, const struct tp_rows* from,
                   const struct xnn_quantization_params* params) {
  FOR_FLOAT_TYPE(to_qd8_as, from->type, to, to_stride, to_type == TP_U8 ? 0x80808080U : 0, *from,
                 params);
}

// The least step that keeps a block within i16_limits.h, or NaN if a value is not finite. The step
// is 0 if the squares left the range of f32, or if there are only zeros.
TP_INLINE float measure_block(tp_element type, const char* block, size_t count, float max_level) {
  vf32 sizes = {0}, squares = {0};
  for (size_t i = 0; i < count; i += LANES) {
    const vf32 v =
        i + LANES <= count ? load(type, block, i, LANES) : load(type, block, i, count - i);
    sizes = v_max(sizes, v_abs(v));
    squares = v_fma(v, v, squares);
  }
  const float largest = v_reduce(V_MAX, sizes)[0], norm = sqrtf(v_reduce(V_SUM, squares)[0]);
  if (isnan(norm) || isinf(largest)) {
    return NAN;
  }
  if (largest < 0x1p-40F || largest > 0x1p56F) {
    return 0;
  }
  const float by_norm = norm * (1 / TP_I16_MAX_NORM), by_largest = largest * (1 / max_level);
  return tp_round_up_to_bf16(by_norm > by_largest ? by_norm : by_largest);
}

// Quantizes a copy of the block that a power of two has brought nearer to 1. Returns the scale.
TP_NOINLINE float quantize_extreme_block(int16_t* to, const char* block, tp_element type,
                                         size_t count, struct tp_i16_form form) {
  vf32 copy[TP_I16_BLOCK / LANES], sizes = {0};
  for (size_t i = 0; i < count; i += LANES) {
    copy[i / LANES] = FOR_FLOAT_TYPE(load, type, block, i, tp_min(count - i, LANES));
    sizes = v_max(sizes, v_abs(copy[i / LANES]));
  }
  const float shift = v_reduce(V_MAX, sizes)[0] > 1 ? 0x1p-88F : 0x1p88F;
  for (size_t i = 0; i < count; i += LANES) {
    copy[i / LANES] *= shift;
  }
  // A scale under FLT_MIN would be flushed to zero.
  const float least_step = FLT_MIN * fmaxf(shift / form.scale_factor, 1);
  const float step =
      fmaxf(measure_block(TP_F32, (const char*)copy, count, form.max_level), least_step);
  map_row(TP_F32, (char*)to, TP_I16, (const char*)copy, count, 1.0F / step, 0, 0, 0);
  return step * (form.scale_factor / shift);
}

// Two loops, so that one block's long wait for its step overlaps the next block's.
TP_INLINE void row_to_i16_blocks(tp_element type, int16_t* to, float* scales, const char* row,
                                 size_t count, struct tp_i16_form form, size_t ahead) {
  for (size_t i = 0; i < count; i += TP_I16_BLOCK) {
    scales[i / TP_I16_BLOCK] = measure_block(type, row + i * tp_type_bytes(type),
                                             tp_min(count - i, TP_I16_BLOCK), form.max_level);
  }
  for (size_t i = 0; i < count; i += TP_I16_BLOCK, scales++) {
    const char* block = row + i * tp_type_bytes(type);
    const size_t size = tp_min(count - i, TP_I16_BLOCK);
    if (*scales == 0) {
      *scales = quantize_extreme_block(to + i, block, type, size, form);
    } else {
      map_row(type, (char*)(to + i), TP_I16, block, size, 1.0F / *scales, 0, 0, ahead);
      *scales *= form.scale_factor;
    }
  }
}

TP_INLINE void to_i16_blocks_as(tp_element type, struct tp_i16_rows to, struct tp_rows from,
                                struct tp_i16_form form) {
  const size_t ahead = tp_divide_up(LEAD_BYTES, from.columns * tp_type_bytes(type)) * from.stride;
  for (size_t row = 0; row < from.rows; row++) {
    row_to_i16_blocks(type, (int16_t*)(void*)(to.levels + row * to.levels_stride),
                      (float*)(void*)(to.scales + row * to.scales_stride),
                      from.data + row * from.stride, from.columns, form, ahead);
  }
}

static void to_i16_blocks(const struct tp_i16_rows* to, const struct tp_rows* from,
                          struct tp_i16_form form) {
  FOR_FLOAT_TYPE(to_i16_blocks_as, from->type, *to, *from, form);
}

const struct tp_row_quantizer TP_FOR_ISA(tp_quantizer) = {"quantize__" TP_QUOTE(TP_ISA),
                                                          widen_ranges, to_qd8, to_i16_blocks};
