// Turns a layer's weights, bias and scales into packed groups.
#pragma once

#include "src/packing/layout.h"

// With 8-bit operands, the largest k whose sum always fits in 32 bits.
enum { TP_MAX_QUANTIZED_K = 65536 };

enum tp_input_form {
  tp_plain_input,    // Floats, or integers whose sums are the result.
  tp_dynamic_input,  // int8 with a zero point and a scale per row.
  tp_static_input,   // 8 bits with one zero point and scale, and 8-bit output.
};

struct tp_weights_source {
  size_t k;
  size_t n;
  struct tp_matrix values;  // k x n
  enum tp_type type;        // What the values count as: f32 ones may stand for f16.
  int32_t zero_point;       // Of u8 and 4-bit values.
  size_t groups;
  size_t group_stride;  // Elements. Bias and scales are for a single group.

  struct tp_matrix bias;    // 1 x n, or TP_NONE.
  struct tp_matrix scales;  // 1 x n, or blocks x n, or TP_NONE.
  size_t block_k;           // 0 for a scale per column.

  enum tp_input_form form;
  enum tp_type input_type;
  int32_t input_zero_point;  // These three are for static input.
  float input_scale;
  float output_scale;
  uint32_t flags;  // TP_FLAG_FAST_F16
};

// The family for these types and sizes, whatever the values.
const struct tp_family* tp_family_for(enum tp_type input_type, enum tp_type weight_type, size_t k,
                                      size_t n, uint32_t flags);

// Also looks at the values: f32 weights that lose nothing in 16 bits are stored so.
const struct tp_family* tp_choose_family(const struct tp_weights_source* source);

struct tp_layout tp_lay_out(const struct tp_weights_source* source, const struct tp_family* family);

// Fills groups * layout->bytes bytes, padding included. `work` has TP_PACKING_BYTES.
void tp_pack(const struct tp_weights_source* source, const struct tp_layout* layout, char* packed,
             char* work);

// The factor that takes a static layer's sums to its output.
static inline float tp_requantization_scale(const struct tp_weights_source* source,
                                            float kernel_scale) {
  return source->input_scale * kernel_scale / source->output_scale;
}
