#include "src/epilogue/epilogue.h"

#include "src/epilogue/activations.h"
#include "src/epilogue/requantize.h"

// `a op b` in the arithmetic of `type`. Integer sums wrap.
#define IN_TYPE(type, a, op, b)                      \
  ((type) == TP_F32   ? (vu32)((vf32)(a)op(vf32)(b)) \
   : (type) == TP_F64 ? (vu32)((vf64)(a)op(vf64)(b)) \
                      : (vu32)((a)op(b)))

TP_INLINE vi32 is_less(enum tp_type type, vu32 a, vu32 b) {
  return type == TP_I32 ? (vi32)a < (vi32)b : (vi32)IN_TYPE(type, a, <, b);
}

TP_INLINE vi32 is_nan(enum tp_type type, vu32 v) { return (vi32)IN_TYPE(type, v, !=, v); }

TP_INLINE vu32 activate(enum tp_type type, enum tp_step_kind kind, vu32 s, vu32 begun) {
  if (type == TP_F32) {
    return (vu32)v_end_activation(kind, (vf32)s, (vf32)begun);
  }
  vf64 values = (vf64)s;
  TP_NO_UNROLL
  for (size_t lane = 0; lane < LANES / 2; lane++) {
    values[lane] = activate_f64(kind, values[lane]);
  }
  return (vu32)values;
}

TP_INLINE vu32 compute(enum tp_type type, enum tp_step_kind kind, enum tp_rounding rounding, vu32 s,
                       vu32 x, vu32 y) {
  switch (kind) {
    case TP_START:
      return x;
    case TP_ADD:
      return IN_TYPE(type, s, +, x);
    case TP_SUBTRACT:
      return IN_TYPE(type, s, -, x);
    case TP_SUBTRACT_FROM:
      return IN_TYPE(type, x, -, s);
    case TP_MULTIPLY:
      return IN_TYPE(type, s, *, x);
    case TP_MIN:
      return v_select_bits(is_less(type, x, s) | is_nan(type, x), x, s);
    case TP_MAX:
      return v_select_bits(is_less(type, s, x) | is_nan(type, x), x, s);
    case TP_ADD_OUTER:
      return IN_TYPE(type, s, +, IN_TYPE(type, x, *, y));
    case TP_LEAKY_RELU:
      return v_select_bits(is_less(type, s, (vu32){0}), IN_TYPE(type, s, *, x), s);
    case TP_SHIFT_LEFT:
      return s << x[0];
    case TP_SHIFT_RIGHT:
      return (vu32)((vi32)s >> (int32_t)x[0]);
    case TP_REQUANTIZE:
      return (vu32)v_requantize((vi32)s, (vf32)x, rounding);
    default:
      return activate(type, kind, s, x);
  }
}

// A splat is read from `copy` with a step of 0, so one loop serves every kind of operand.
struct cursor {
  const char* at;
  size_t step;
};

TP_INLINE struct cursor open_row(enum tp_type type, struct tp_operand operand, size_t row,
                                 vu32* copy) {
  const char* values = operand.data + row * operand.stride;
  if (!operand.is_splat) {
    return (struct cursor){values, SIMD_BYTES};
  }
  *copy = v_load_splat(values);
  if (type == TP_F64) {
    *copy = v_zip_low(*copy, v_load_splat(values + 4));
  }
  return (struct cursor){(const char*)copy, 0};
}

// Leaves the first half of an activation in `begun`, as the operand of the second.
TP_INLINE struct tp_operand begin_activation(enum tp_step_kind kind, struct tp_tile tile,
                                             vf32* begun) {
  const size_t vectors = tp_divide_up(tile.columns, LANES);
  const struct tp_operand operand = {(const char*)begun, vectors * SIMD_BYTES, false};
  for (size_t row = 0; row < tile.rows; row++, tile.sums += tile.stride) {
    TP_NO_UNROLL
    for (size_t i = 0; i < vectors; i++) {
      *begun++ = v_begin_activation(kind, (vf32)v_load(tile.sums + i * SIMD_BYTES));
    }
  }
  return operand;
}

// The tile and the operands are copied, or the compiler would read them again after each store, in
// case that had changed them.
TP_INLINE void sweep(enum tp_type type, enum tp_step_kind kind, size_t count,
                     enum tp_rounding rounding, struct tp_tile tile,
                     const struct tp_operand* operands, char* to, size_t to_stride) {
  const size_t bytes = tile.columns * tp_type_bytes(type);
  const bool has_halves = count == 0 && type == TP_F32;
  vf32 begun[TP_MAX_BAND_BYTES / SIMD_BYTES];
  const struct tp_operand first = has_halves ? begin_activation(kind, tile, begun) : operands[0];
  const struct tp_operand second = operands[1];
  for (size_t row = 0; row < tile.rows; row++, tile.sums += tile.stride, to += to_stride) {
    vu32 copies[2];
    struct cursor x = count > 0 || has_halves ? open_row(type, first, row, &copies[0])
                                              : (struct cursor){tile.sums, 0};
    struct cursor y = count > 1 ? open_row(type, second, row, &copies[1]) : x;
    TP_NO_UNROLL
    for (size_t i = 0; i < bytes; i += SIMD_BYTES, x.at += x.step, y.at += y.step) {
      v_store(to + i,
              compute(type, kind, rounding, v_load(tile.sums + i), v_load(x.at), v_load(y.at)));
    }
  }
}

// Each kind of step gets a loop of its own for each type of sums that it applies to.
#define SWEEP_CASE(kind, sums, count, rule, cost)                               \
  case kind:                                                                    \
    if (tp_type_in(type, sums)) {                                               \
      sweep(type, kind, count, step->rounding, *tile, operands, to, to_stride); \
    }                                                                           \
    return;

TP_INLINE void apply_as(enum tp_type type, const struct tp_tile* tile, const struct tp_step* step,
                        const struct tp_operand* operands, char* to, size_t to_stride) {
  switch (step->kind) {
    TP_ELEMENTWISE_STEPS(SWEEP_CASE)
    default:
      return;
  }
}

static void apply(const struct tp_tile* tile, const struct tp_step* step,
                  const struct tp_operand operands[2], char* to, size_t to_stride) {
  if (tile->type == TP_F32) {
    apply_as(TP_F32, tile, step, operands, to, to_stride);
  } else if (tile->type == TP_F64) {
    apply_as(TP_F64, tile, step, operands, to, to_stride);
  } else {
    apply_as(TP_I32, tile, step, operands, to, to_stride);
  }
}

const struct tp_epilogue TP_FOR_ISA(tp_epilogue) = {SIMD_BYTES, apply};
