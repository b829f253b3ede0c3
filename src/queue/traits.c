#include "src/queue/traits.h"

static const struct {
  const char* name;
  size_t size;
} types[] = {
    [TP_NONE] = {"none", 0}, [TP_CONSTANT] = {"constant", 0},
    [TP_F16] = {"f16", 2},   [TP_BF16] = {"bf16", 2},
    [TP_F32] = {"f32", 4},   [TP_F64] = {"f64", 8},
    [TP_I8] = {"i8", 1},     [TP_U8] = {"u8", 1},
    [TP_I32] = {"i32", 4},
};

static bool is_known(enum tp_type type) { return (size_t)type < sizeof(types) / sizeof(types[0]); }

size_t tp_q_type_size(enum tp_type type) { return is_known(type) ? types[type].size : 0; }

const char* tp_q_type_name(enum tp_type type) {
  return is_known(type) ? types[type].name : "unknown";
}

#define STEP(kind, operands, runs_on_opencl) [kind] = {#kind, operands, runs_on_opencl}

static const struct tp_q_step_traits steps[] = {
    STEP(TP_START, 1, true),      STEP(TP_PRODUCT, 2, true),       STEP(TP_ADD, 1, true),
    STEP(TP_SUBTRACT, 1, true),   STEP(TP_SUBTRACT_FROM, 1, true), STEP(TP_MULTIPLY, 1, true),
    STEP(TP_MIN, 1, true),        STEP(TP_MAX, 1, true),           STEP(TP_ADD_OUTER, 2, true),
    STEP(TP_LEAKY_RELU, 1, true), STEP(TP_GELU, 0, true),          STEP(TP_GELU_TANH, 0, true),
    STEP(TP_SILU, 0, true),       STEP(TP_SIGMOID, 0, true),       STEP(TP_TANH, 0, true),
    STEP(TP_SHIFT_LEFT, 1, true), STEP(TP_SHIFT_RIGHT, 1, true),   STEP(TP_REQUANTIZE, 1, false),
    STEP(TP_STORE, 1, true),
};

const size_t tp_q_step_kind_limit = sizeof(steps) / sizeof(steps[0]);

struct tp_q_step_traits tp_q_traits_of(enum tp_step_kind kind) {
  return (size_t)kind < tp_q_step_kind_limit ? steps[kind] : (struct tp_q_step_traits){0};
}
