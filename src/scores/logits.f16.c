#include "src/scores/logits.h"

#include "src/epilogue/activations.h"
#include "src/scores/load.h"

// Compares bits, which is quicker than widening. So -0 and a boolean above 1 count as mixed.
static enum tp_mask_effect survey_mask(tp_element type, const char* const* rows, size_t row_count,
                                       size_t first, size_t count) {
  const vu32 hiding = v_splat_u32(type == TP_F32    ? 0xFF800000U
                                  : type == TP_F16  ? 0xFC00FC00U
                                  : type == TP_BF16 ? 0xFF80FF80U
                                                    : 0);
  const vu32 neutral = v_splat_u32(type == TP_U8 ? 0x01010101U : 0);
  const size_t end = (first + count) * tp_type_bytes(type);
  vu32 shows = {0}, changes = {0};
  size_t i = first * tp_type_bytes(type);
  for (; i + SIMD_BYTES <= end; i += SIMD_BYTES) {
    for (size_t row = 0; row < row_count; row++) {
      const vu32 bits = v_load(rows[row] + i);
      shows |= bits ^ hiding;
      changes |= bits ^ neutral;
    }
  }
  if (i != end) {
    const vu32 last_hiding = v_load_bytes(&hiding, end - i);
    const vu32 last_neutral = v_load_bytes(&neutral, end - i);
    for (size_t row = 0; row < row_count; row++) {
      const vu32 bits = v_load_bytes(rows[row] + i, end - i);
      shows |= bits ^ last_hiding;
      changes |= bits ^ last_neutral;
    }
  }
  return !v_any(shows)    ? tp_mask_hides_all
         : v_any(changes) ? tp_mask_is_mixed
                          : tp_mask_changes_nothing;
}

TP_INLINE void widen_as(tp_element type, float* to, size_t to_stride, struct tp_rows from,
                        float factor) {
  for (size_t row = 0; row < from.rows; row++, to += to_stride, from.data += from.stride) {
    size_t i = 0;
    for (; i + LANES <= from.columns; i += LANES) {
      v_store_f32(to + i, load_operand(type, from.data, i, LANES) * factor);
    }
    if (type != TP_I8_BLOCKS && i != from.columns) {
      v_store_f32(to + i, load_operand(type, from.data, i, from.columns - i) * factor);
    }
  }
}

static void widen(float* to, size_t to_stride, const struct tp_rows* from, float factor) {
  FOR_OPERAND_TYPE(widen_as, from->type, to, to_stride, *from, factor);
}

static void cap(float* scores, size_t count, float limit) {
  for (size_t i = 0; i < count; i += LANES) {
    v_store_f32(scores + i, v_tanh(v_load_f32(scores + i)) * limit);
  }
}

static void add_mask(float* scores, const float* mask, size_t count) {
  for (size_t i = 0; i < count; i += LANES) {
    const vf32 term = v_load_f32(mask + i);
    v_store_f32(scores + i, v_select(term == -INFINITY, term, v_load_f32(scores + i) + term));
  }
}

static bool are_finite(const float* values, size_t count) {
  vu32 nan = {0};
  for (size_t i = 0; i < count; i += LANES) {
    const vf32 v = v_load_f32(values + i);
    nan |= (vu32)(v - v);
  }
  return !v_any(nan);
}

const struct tp_logit_loops TP_FOR_ISA(tp_logit_loops) = {survey_mask, widen, cap, add_mask,
                                                          are_finite};
