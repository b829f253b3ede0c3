#include "src/gemm/segments.h"

// Integer totals wrap, as the sums do.
union total {
  double real;
  uint32_t whole;
};

_Static_assert(sizeof(union total) == TP_TOTAL_BYTES, "the planner reserves this much");

void tp_add_segment(void* totals, const struct tp_tile* sums, bool is_first) {
  union total* total = totals;
  for (size_t row = 0; row < sums->rows; row++, total += sums->columns) {
    const void* from = sums->sums + row * sums->stride;
    for (size_t i = 0; i < sums->columns; i++) {
      if (sums->type == TP_I32) {
        total[i].whole = ((const uint32_t*)from)[i] + (is_first ? 0 : total[i].whole);
      } else {
        const double sum =
            sums->type == TP_F32 ? ((const float*)from)[i] : ((const double*)from)[i];
        total[i].real = is_first ? sum : total[i].real + sum;
      }
    }
  }
}

void tp_round_totals(const struct tp_tile* sums, const void* totals) {
  const union total* total = totals;
  for (size_t row = 0; row < sums->rows; row++, total += sums->columns) {
    void* to = sums->sums + row * sums->stride;
    for (size_t i = 0; i < sums->columns; i++) {
      if (sums->type == TP_I32) {
        ((uint32_t*)to)[i] = total[i].whole;
      } else if (sums->type == TP_F32) {
        ((float*)to)[i] = (float)total[i].real;
      } else {
        ((double*)to)[i] = total[i].real;
      }
    }
  }
}
