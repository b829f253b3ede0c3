// The two ends of a tile, which all skeletons share: loading the sums that it starts from, and
// applying struct tp_finish to them in registers before they are stored.
#pragma once

#include "src/kernel/family.h"
#include "src/simd/integer.h"

// Where a tile lies in its strip.
struct place {
  size_t row;
  size_t column;
  size_t columns;  // Those in use.
};

TP_INLINE void start_sums(struct shape shape, tile_t sums, const struct tp_strip* strip,
                          struct place place) {
  if (strip->start.data == NULL) {
    FOR_TILE(m, v, shape) { sums[m][v] = (vu32){0}; }
    return;
  }
  const char* start = strip->start.data + place.row * strip->start.stride +
                      place.column * tp_type_bytes(family.sum_type);
  FOR_EACH(m, shape.rows) {
    FOR_EACH(v, shape.vectors) { sums[m][v] = v_load(start + v * SIMD_BYTES); }
    start += strip->start.stride;
  }
}

TP_INLINE bool has_quantized_weights(void) {
  return family.weight_type == TP_I8 || family.weight_type == TP_U4;
}

// Whatever type the instruction takes them in, the values are int8 with a zero point.
TP_INLINE bool has_quantized_input(void) {
  return has_quantized_weights() && family.input_type != TP_F32;
}

TP_INLINE bool can_store(tp_element type) { return (family.output_types & TP_TYPE_BIT(type)) != 0; }

// Without the barrier, gcc keeps a second copy of a float sum in the type that it had before.
TP_INLINE void set_sum(vu32* sum, vf32 value) {
  vu32 bits = (vu32)value;
  if (family.input_type == TP_F32) {
    KEEP_IN_ORDER(bits);
  }
  *sum = bits;
}

TP_INLINE vu32 per_column(const void* array, const struct tp_strip* strip, struct place place,
                          size_t vector) {
  return v_load((const char*)array + (strip->c.finish_column + place.column) * sizeof(float) +
                vector * SIMD_BYTES);
}

TP_INLINE void remove_zero_points(struct shape shape, tile_t sums, const struct tp_strip* strip,
                                  struct place place) {
  const struct tp_finish* finish = strip->c.finish;
  if (family.sum_type == TP_I32 && family.weight_type == TP_U4) {
    FOR_TILE(m, v, shape) { sums[m][v] = (vu32)((vi32)sums[m][v] >> TP_NIBBLE_SHIFT); }
  }
  if (family.sum_type == TP_I32 && finish->offset != NULL) {
    FOR_TILE(m, v, shape) { sums[m][v] += per_column(finish->offset, strip, place, v); }
    if (family.weight_type == TP_I8 && strip->a.offsets != NULL) {
      FOR_TILE(m, v, shape) { sums[m][v] += v_load_splat(&strip->a.offsets[place.row + m]); }
    }
  }
  if (strip->a.quantization == NULL) {
    return;
  }
  FOR_EACH(m, shape.rows) {
    const vu32 zero_point = v_load_splat(&strip->a.quantization[place.row + m].zero_point) +
                            (uint32_t)tp_input_offset(&family);
    FOR_EACH(v, shape.vectors) {
      const vu32 correction = per_column(finish->correction, strip, place, v);
      sums[m][v] = family.sum_type == TP_I32 ? sums[m][v] + zero_point * correction
                                             : (vu32)v_fma(v_to_float((vi32)zero_point),
                                                           (vf32)correction, (vf32)sums[m][v]);
    }
  }
}

// The column's scale goes first, since a row's may be near the end of the range.
TP_INLINE void scale_sums(struct shape shape, tile_t sums, const struct tp_strip* strip,
                          struct place place) {
  const struct tp_finish* finish = strip->c.finish;
  const struct xnn_quantization_params* rows = strip->a.quantization;
  FOR_TILE(m, v, shape) {
    const vf32 sum = family.sum_type == TP_I32 ? v_to_float((vi32)sums[m][v]) : (vf32)sums[m][v];
    set_sum(&sums[m][v], sum * (vf32)per_column(finish->scale, strip, place, v));
  }
  if (has_quantized_input() && finish->bias != NULL) {
    FOR_EACH(m, shape.rows) {
      const vf32 scale = v_splat(rows != NULL ? rows[place.row + m].scale : 1.0F);
      FOR_EACH(v, shape.vectors) {
        sums[m][v] =
            (vu32)v_fma((vf32)sums[m][v], scale, (vf32)per_column(finish->bias, strip, place, v));
      }
    }
  }
}

TP_INLINE void finish_sums(struct shape shape, tile_t sums, const struct tp_strip* strip,
                           struct place place) {
  const struct tp_finish* finish = strip->c.finish;
  if (has_quantized_input()) {
    remove_zero_points(shape, sums, strip, place);
  }
  if (has_quantized_weights() && finish->scale != NULL) {
    scale_sums(shape, sums, strip, place);
  }
  if (can_store(TP_F32) && finish->clamps) {
    const vf32 min = v_splat(finish->min), max = v_splat(finish->max);
    FOR_TILE(m, v, shape) { set_sum(&sums[m][v], v_clamp((vf32)sums[m][v], min, max)); }
  }
}

// Stores whole vectors, but only `last_lanes` of each row's last one.
TP_INLINE void store_rows(struct shape shape, tile_t sums, tp_element type, char* c, size_t stride,
                          size_t last_lanes) {
  FOR_EACH(m, shape.rows) {
    FOR_EACH(v, shape.vectors) {
      v_store_as(type, c + v * LANES * tp_type_bytes(type), sums[m][v],
                 v + 1 == shape.vectors ? last_lanes : LANES);
    }
    c += stride;
  }
}

// The sums are already clamped to the range of `type`, less the zero point.
TP_INLINE void store_bytes(struct shape shape, tile_t sums, int32_t zero_point, tp_element type,
                           char* c, size_t stride, size_t last_lanes) {
  if (SIMD_HAS_MASKS && shape.vectors == 4) {
    // A row's four vectors pack into one. The pack is signed, so u8 goes through it less 128.
    const uint32_t shift = type == TP_U8 ? 128 : 0;
    FOR_EACH(m, shape.rows) {
      FOR_EACH(v, 4) { sums[m][v] = (vu32)v_round((vf32)sums[m][v]) + (zero_point - shift); }
      vu32 packed;
      v_store_packed(TP_I8, (char*)&packed, sums[m]);
      v_store_bytes(c + m * stride, packed ^ (shift * 0x01010101U), 3 * (size_t)LANES + last_lanes);
    }
  } else {
    FOR_TILE(m, v, shape) { sums[m][v] = (vu32)v_round((vf32)sums[m][v]) + (uint32_t)zero_point; }
    store_rows(shape, sums, TP_I8, c, stride, last_lanes);
  }
}

TP_INLINE void finish_and_store(struct shape shape, tile_t sums, const struct tp_strip* strip,
                                struct place place) {
  const struct tp_output_view* c = &strip->c;
  if (c->finish != NULL) {
    finish_sums(shape, sums, strip, place);
  }

  // Without masks, a tile that sticks out of the output goes there by way of the stack.
  const size_t lanes = place.columns * (tp_type_bytes(family.sum_type) / sizeof(float));
  const bool detours = !SIMD_HAS_MASKS && lanes != shape.vectors * LANES;
  const size_t last_lanes = SIMD_HAS_MASKS ? lanes - (shape.vectors - 1) * LANES : LANES;
  vu32 detour[MAX_ROWS * MAX_VECTORS];
  char* const output = c->data + place.row * c->stride + place.column * tp_type_bytes(c->type);
  char* const to = detours ? (char*)detour : output;
  const size_t stride = detours ? shape.vectors * SIMD_BYTES : c->stride;

  if (can_store(TP_F16) && c->type == TP_F16) {
    store_rows(shape, sums, TP_F16, to, stride, last_lanes);
  } else if (can_store(TP_I8) && (c->type == TP_I8 || c->type == TP_U8)) {
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): 8-bit outputs always have a finish.
    store_bytes(shape, sums, c->finish->output_zero_point, c->type, to, stride, last_lanes);
  } else {
    store_rows(shape, sums, TP_I32, to, stride, last_lanes);
  }

#if !SIMD_HAS_MASKS
  if (detours) {
    v_copy_rows(output, c->stride, to, stride, shape.rows, place.columns * tp_type_bytes(c->type));
  }
#endif
}
