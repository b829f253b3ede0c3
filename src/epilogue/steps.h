// What is true of each kind of step. Nothing depends on the order of enum tp_step_kind.
#pragma once

#include "src/base/matrix.h"

// The types of sums that a step applies to.
enum {
  TP_FLOAT_SUMS = TP_TYPE_BIT(TP_F32) | TP_TYPE_BIT(TP_F64),
  TP_INTEGER_SUMS = TP_TYPE_BIT(TP_I32),
  TP_ALL_SUMS = TP_FLOAT_SUMS | TP_INTEGER_SUMS,
};

// What a step's operands may be.
enum tp_operand_rule {
  tp_like_sums,  // Any matrix or constant of the sums' kind of number.
  tp_bit_count,  // A constant from 0 to 31.
  tp_f32_scale,  // An f32 matrix, or a finite constant.
};

// Every step but the products and the store works element by element, and has a row here. Its
// arithmetic is in epilogue.f32.c, or in activations.h if it has no operands. `cost` counts passes
// over a tile that take as long as converting it.
// clang-format off
#define TP_ELEMENTWISE_STEPS(X)                                     \
  /* kind            sums             operands  rule        cost */ \
  X(TP_START,         TP_ALL_SUMS,     1,     tp_like_sums,  1)     \
  X(TP_ADD,           TP_ALL_SUMS,     1,     tp_like_sums,  1)     \
  X(TP_SUBTRACT,      TP_ALL_SUMS,     1,     tp_like_sums,  1)     \
  X(TP_SUBTRACT_FROM, TP_ALL_SUMS,     1,     tp_like_sums,  1)     \
  X(TP_MULTIPLY,      TP_ALL_SUMS,     1,     tp_like_sums,  1)     \
  X(TP_MIN,           TP_ALL_SUMS,     1,     tp_like_sums,  1)     \
  X(TP_MAX,           TP_ALL_SUMS,     1,     tp_like_sums,  1)     \
  X(TP_ADD_OUTER,     TP_ALL_SUMS,     2,     tp_like_sums,  1)     \
  X(TP_LEAKY_RELU,    TP_FLOAT_SUMS,   1,     tp_like_sums,  1)     \
  X(TP_GELU,          TP_FLOAT_SUMS,   0,     tp_like_sums,  6)     \
  X(TP_GELU_TANH,     TP_FLOAT_SUMS,   0,     tp_like_sums,  6)     \
  X(TP_SILU,          TP_FLOAT_SUMS,   0,     tp_like_sums,  6)     \
  X(TP_SIGMOID,       TP_FLOAT_SUMS,   0,     tp_like_sums,  6)     \
  X(TP_TANH,          TP_FLOAT_SUMS,   0,     tp_like_sums,  6)     \
  X(TP_SHIFT_LEFT,    TP_INTEGER_SUMS, 1,     tp_bit_count,  1)     \
  X(TP_SHIFT_RIGHT,   TP_INTEGER_SUMS, 1,     tp_bit_count,  1)     \
  X(TP_REQUANTIZE,    TP_INTEGER_SUMS, 1,     tp_f32_scale,  6)
// clang-format on

struct tp_step_traits {
  const char* name;
  unsigned sums;
  uint8_t operands;  // Elementwise ones: x, then y.
  enum tp_operand_rule rule;
  uint8_t cost;
};

// By kind. A value that is no kind of step has no name.
extern const struct tp_step_traits tp_step_traits[];

bool tp_is_step_kind(enum tp_step_kind kind);
