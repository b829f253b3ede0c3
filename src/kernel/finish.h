// The end of a tile: applies struct tp_finish to the sums in registers, and stores them.
#pragma once

#include "src/kernel/defaults.h"
#include "src/simd/integer.h"

#define HAS_INTEGER_INPUT \
  (INPUT_TYPE == TP_I8 || INPUT_TYPE == TP_U8 || (INPUT_TYPE == TP_I16 && WEIGHT_TYPE != TP_I16))
#define HAS_INTEGER_WEIGHTS (WEIGHT_TYPE == TP_I8 || WEIGHT_TYPE == TP_U4)

// Where a tile lies in its strip.
struct place {
  size_t row;
  size_t column;
  size_t columns;  // Those in use.
};

TP_INLINE vu32 per_column(const void* array, const struct tp_strip* strip, struct place place,
                          size_t vector) {
  return v_load((const char*)array + (strip->column + place.column) * sizeof(float) +
                vector * SIMD_BYTES);
}

TP_INLINE void remove_zero_points(size_t rows, size_t vectors, tile_t sums,
                                  const struct tp_strip* strip, struct place place) {
  const struct tp_finish* finish = strip->finish;
  if (SUM_TYPE == TP_I32 && WEIGHT_TYPE == TP_U4) {
    FOR_TILE(m, v) { sums[m][v] = (vu32)((vi32)sums[m][v] >> TP_NIBBLE_SHIFT); }
  }
  if (SUM_TYPE == TP_I32 && finish->offset != NULL) {
    FOR_TILE(m, v) { sums[m][v] += per_column(finish->offset, strip, place, v); }
  }
  if (strip->row_terms == NULL) {
    return;
  }
  FOR_EACH(m, rows) {
    const vu32 factor =
        v_load_splat(&strip->row_terms[place.row + m].zero_point) + (INPUT_TYPE == TP_U8 ? 128 : 0);
    FOR_EACH(v, vectors) {
      const vu32 correction = per_column(finish->correction, strip, place, v);
      sums[m][v] = SUM_TYPE == TP_I32
                       ? sums[m][v] + factor * correction
                       : (vu32)v_fma(v_to_float((vi32)factor), (vf32)correction, (vf32)sums[m][v]);
    }
  }
}

// The column's scale goes first: a row's may be near the end of the range.
TP_INLINE void scale_sums(size_t rows, size_t vectors, tile_t sums, const struct tp_strip* strip,
                          struct place place) {
  const struct tp_finish* finish = strip->finish;
  FOR_TILE(m, v) {
    const vf32 sum = SUM_TYPE == TP_I32 ? v_to_float((vi32)sums[m][v]) : (vf32)sums[m][v];
    set_sum(&sums[m][v], (vu32)(sum * (vf32)per_column(finish->scale, strip, place, v)));
  }
  if (HAS_INTEGER_INPUT && finish->bias != NULL) {
    FOR_EACH(m, rows) {
      const vf32 scale =
          v_splat(strip->row_terms != NULL ? strip->row_terms[place.row + m].scale : 1.0F);
      FOR_EACH(v, vectors) {
        sums[m][v] =
            (vu32)v_fma((vf32)sums[m][v], scale, (vf32)per_column(finish->bias, strip, place, v));
      }
    }
  }
}

TP_INLINE void finish_sums(size_t rows, size_t vectors, tile_t sums, const struct tp_strip* strip,
                           struct place place) {
  const struct tp_finish* finish = strip->finish;
  if (HAS_INTEGER_INPUT) {
    remove_zero_points(rows, vectors, sums, strip, place);
  }
  if (HAS_INTEGER_WEIGHTS && finish->scale != NULL) {
    scale_sums(rows, vectors, sums, strip, place);
  }
  if ((OUTPUT_TYPES & TP_TYPE_BIT(TP_F32)) != 0 && finish->clamps) {
    const vf32 min = v_splat(finish->min), max = v_splat(finish->max);
    FOR_TILE(m, v) { set_sum(&sums[m][v], (vu32)v_clamp((vf32)sums[m][v], min, max)); }
  }
}

// Stores whole vectors, but only `last_lanes` of each row's last one.
TP_INLINE void store_rows(size_t rows, size_t vectors, tile_t sums, enum tp_type type, char* c,
                          size_t stride, size_t last_lanes) {
  FOR_EACH(m, rows) {
    FOR_EACH(v, vectors) {
      v_store_as(type, c + v * LANES * tp_type_bytes(type), sums[m][v],
                 v + 1 == vectors ? last_lanes : LANES);
    }
    c += stride;
  }
}

// The sums are already clamped to the range of `type`, less the zero point.
TP_INLINE void store_bytes(size_t rows, size_t vectors, tile_t sums, int32_t zero_point,
                           enum tp_type type, char* c, size_t stride, size_t last_lanes) {
  if (SIMD_HAS_MASKS && vectors == 4) {
    const uint32_t shift = type == TP_U8 ? 128 : 0;
    FOR_EACH(m, rows) {
      FOR_EACH(v, vectors) { sums[m][v] = (vu32)v_round((vf32)sums[m][v]) + (zero_point - shift); }
      vu32 packed;
      v_store_packed(TP_I8, (char*)&packed, sums[m]);
      v_store_bytes(c + m * stride, packed ^ (shift * 0x01010101U), 3 * (size_t)LANES + last_lanes);
    }
  } else {
    FOR_TILE(m, v) { sums[m][v] = (vu32)v_round((vf32)sums[m][v]) + (uint32_t)zero_point; }
    store_rows(rows, vectors, sums, TP_I8, c, stride, last_lanes);
  }
}

TP_NOINLINE void copy_rows(char* to, size_t to_stride, const char* from, size_t from_stride,
                           size_t rows, size_t bytes) {
  for (size_t m = 0; m < rows; m++) {
    memcpy(to + m * to_stride, from + m * from_stride, bytes);
  }
}

TP_INLINE void finish_and_store(size_t rows, size_t vectors, tile_t sums,
                                const struct tp_strip* strip, struct place place) {
  if (strip->finish != NULL) {
    finish_sums(rows, vectors, sums, strip, place);
  }

  // Without masks, a tile that sticks out of the output goes there by way of the stack.
  const size_t lanes = place.columns * (tp_type_bytes(SUM_TYPE) / sizeof(float));
  const bool detours = !SIMD_HAS_MASKS && lanes != vectors * LANES;
  const size_t last_lanes = SIMD_HAS_MASKS ? lanes - (vectors - 1) * LANES : LANES;
  vu32 detour[MAX_ROWS * MAX_VECTORS];
  char* const output =
      strip->c + place.row * strip->c_stride + place.column * tp_type_bytes(strip->c_type);
  char* const c = detours ? (char*)detour : output;
  const size_t stride = detours ? vectors * SIMD_BYTES : strip->c_stride;

  if ((OUTPUT_TYPES & TP_TYPE_BIT(TP_F16)) != 0 && strip->c_type == TP_F16) {
    store_rows(rows, vectors, sums, TP_F16, c, stride, last_lanes);
  } else if ((OUTPUT_TYPES & TP_TYPE_BIT(TP_I8)) != 0 &&
             (strip->c_type == TP_I8 || strip->c_type == TP_U8)) {
    store_bytes(rows, vectors, sums, strip->finish->output_zero_point, strip->c_type, c, stride,
                last_lanes);
  } else {
    store_rows(rows, vectors, sums, TP_I32, c, stride, last_lanes);
  }

  if (detours) {
    copy_rows(output, strip->c_stride, c, stride, rows,
              place.columns * tp_type_bytes(strip->c_type));
  }
}
