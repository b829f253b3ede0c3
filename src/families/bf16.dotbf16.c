// bf16 input and weights, multiplied a pair at a time.
#include "src/kernel/broadcast.h"

#define FAMILY bf16
#define TILES USUAL_TILES

TP_INLINE vu32 load_weights(const char* w, size_t part, const struct tp_weights_view* b) {
  (void)part, (void)b;
  return v_load(w);
}

TP_INLINE vu32 multiply_add(vu32 sums, vu32 weights, vu32 input, size_t lane) {
  (void)lane;
  // The intrinsic makes gcc copy the sums between registers.
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(input));
  return sums;
}

DEFINE_FAMILY(.input_type = TP_BF16, .weight_type = TP_BF16, .sum_type = TP_F32,
              .output_types = TP_TYPE_BIT(TP_F32), .unit_bytes = 4, .vector_columns = V1,
              .panel_columns = USUAL_PANEL, .k_step = 2, .part_k = 2, .loop_k = 2);
