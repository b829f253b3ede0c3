#include "src/epilogue/steps.h"

#define ROW(kind, ...) [kind] = {#kind, __VA_ARGS__},

// clang-format off
const struct tp_step_traits tp_step_traits[] = {
    ROW(TP_PRODUCT,          TP_ALL_SUMS, 0, tp_like_sums, 0)
    ROW(TP_MULTIPLY_PRODUCT, TP_ALL_SUMS, 1, tp_like_sums, 1)
    ROW(TP_STORE,            TP_ALL_SUMS, 0, tp_like_sums, 1)
    TP_ELEMENTWISE_STEPS(ROW)
};
// clang-format on

bool tp_is_step_kind(enum tp_step_kind kind) {
  return (size_t)kind < TP_COUNT(tp_step_traits) && tp_step_traits[kind].name != NULL;
}
