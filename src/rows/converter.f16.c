#include "src/rows/converter.h"

#include <float.h>

#include "src/simd/integer.h"

// The elements that convert_vector() takes at a time.
TP_INLINE size_t step_of(tp_element to, tp_element from) {
  if (to == TP_I16 || from == TP_U4) {
    return (size_t)2 * LANES;
  }
  return tp_type_bytes(to) == 1 && tp_type_bytes(from) == 1 ? SIMD_BYTES : LANES;
}

TP_INLINE void convert_vector(char* out, tp_element to, const char* in, tp_element from,
                              size_t count) {
  if (from == TP_U4) {
    const vu32 bytes = v_load_as(TP_U8, in, (count + 1) / 2);
    v_store_bytes(out, v_narrow_u16((bytes | bytes << 4) & 0x0F0FU), count);
  } else if (tp_type_bytes(from) == 1 && to != TP_I32) {
    const vu32 bytes =
        v_load_bytes(in, count) ^ ((from == TP_U8) != (to == TP_U8) ? 0x80808080U : 0);
    v_store_bytes(out, to == TP_I16 ? v_widen_i8_to_i16(bytes) : bytes, count * tp_type_bytes(to));
  } else {
    vu32 v = v_load_as(from, in, count);
    if (from == TP_I32) {
      v = to == TP_I8 ? v_clamp_i32(v, INT8_MIN, INT8_MAX) : v_clamp_i32(v, 0, UINT8_MAX);
    }
    v_store_as(to, out, v, count);
  }
}

TP_INLINE void convert_rows(char* out, size_t out_stride, tp_element to, tp_element from,
                            struct tp_rows in) {
  const size_t step = step_of(to, from);
  for (size_t row = 0; row < in.rows; row++, out += out_stride, in.data += in.stride) {
    size_t i = 0;
    for (; i + step <= in.columns; i += step) {
      convert_vector(out + i * tp_type_bytes(to), to, in.data + i * tp_type_bits(from) / 8, from,
                     step);
    }
    if (i != in.columns) {
      convert_vector(out + i * tp_type_bytes(to), to, in.data + i * tp_type_bits(from) / 8, from,
                     in.columns - i);
    }
  }
}

TP_INLINE void copy_bytes(char* out, size_t out_stride, struct tp_rows in) {
#if !SIMD_HAS_MASKS  // The ends of all rows go together, which takes no partial vectors.
  const size_t end_bytes = in.columns % SIMD_BYTES;
  in.columns -= end_bytes;
  if (end_bytes != 0) {
    v_copy_rows(out + in.columns, out_stride, in.data + in.columns, in.stride, in.rows, end_bytes);
  }
#endif
  convert_rows(out, out_stride, TP_I8, TP_I8, in);
}

// clang-format off
#define CONVERSIONS(X)                                                          \
  X(TP_F32, TP_F16) X(TP_F32, TP_BF16) X(TP_F16, TP_F32) X(TP_BF16, TP_F32)     \
  X(TP_I32, TP_I8) X(TP_I32, TP_U8) X(TP_I8, TP_I32) X(TP_U8, TP_I32)           \
  X(TP_U8, TP_I8) X(TP_I8, TP_U8) X(TP_I16, TP_I8) X(TP_I16, TP_U8) X(TP_U8, TP_U4)
// clang-format on
#define PAIR(to, from) ((to) * 32U + (from))
#define CONVERSION_CASE(to, from)                  \
  case PAIR(to, from):                             \
    convert_rows(out, out_stride, to, from, rows); \
    break;

static void convert(void* out, size_t out_stride, tp_element to, const struct tp_rows* in) {
  struct tp_rows rows = *in;
  if (rows.stride * 8 == rows.columns * tp_type_bits(rows.type) &&
      out_stride == rows.columns * tp_type_bytes(to)) {
    rows.columns *= rows.rows;
    rows.rows = 1;
  }
  switch (PAIR(to, rows.type)) {
    CONVERSIONS(CONVERSION_CASE)
    default:
      rows.columns *= tp_type_bytes(to);
      copy_bytes(out, out_stride, rows);
  }
}

// Any bit that is set shows a value that lacks the property.
TP_INLINE vu32 evidence_against(enum tp_property property, vf32 v) {
  const vf32 size = v_abs(v);
  switch (property) {
    case TP_EXACT_IN_BF16:
      return (vu32)v << 16;
    case TP_EXACT_IN_F16:
      return (vu32)v ^ (vu32)v_widen_f16(v_narrow_f16(v));
    case TP_FINITE_IN_F16:
      return (vu32) ~(size < 65520.0F);
    default:
      return (vu32)(~(size <= 0x1p100F) | ((size >= FLT_MIN) & (size < 0x1p-100F)));
  }
}

TP_INLINE bool all_have_as(tp_element type, enum tp_property property, const char* values,
                           size_t count) {
  enum { VALUES_PER_LOOK = 512 };
  for (size_t i = 0; i < count;) {
    vu32 evidence = {0};
    for (const size_t end = tp_min(count, i + VALUES_PER_LOOK); i < end; i += LANES) {
      const char* p = values + i * tp_type_bytes(type);
      const vu32 v = i + LANES <= count ? v_load_as(type, p, LANES) : v_load_as(type, p, count - i);
      evidence |= evidence_against(property, (vf32)v);
    }
    if (v_any(evidence)) {
      return false;
    }
  }
  return true;
}

static bool all_have(enum tp_property property, const void* values, tp_element type, size_t count) {
  return FOR_FLOAT_TYPE(all_have_as, type, property, values, count);
}

static int32_t sum(const void* values, tp_element type, size_t count) {
  const uint32_t bias = type == TP_I8 ? 128 : 0;
  vu32 lanes = {0};
  size_t i = 0;
  for (; i < count; i += SIMD_BYTES) {
    const vu32 bytes =
        v_load_bytes((const char*)values + i, tp_min(count - i, SIMD_BYTES)) ^ (bias * 0x01010101U);
    const vu32 pairs = (bytes & 0x00FF00FFU) + ((bytes >> 8) & 0x00FF00FFU);
    lanes += (pairs & 0xFFFFU) + (pairs >> 16);
  }
  return (int32_t)(((vu32)v_reduce(V_SUM_U32, (vf32)lanes))[0] - bias * (uint32_t)i);
}

const struct tp_converter TP_FOR_ISA(tp_converter) = {SIMD_HAS_F16, convert, all_have, sum};
