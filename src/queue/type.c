#include "src/queue/internal.h"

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
