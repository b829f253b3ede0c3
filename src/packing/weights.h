// Turns a layer's weights, bias and scales into packed groups.
#pragma once

#include "src/packing/formats.h"

// With 8-bit operands, the largest k whose sum always fits in 32 bits.
enum { TP_MAX_QUANTIZED_K = 65536 };

struct tp_layout tp_lay_out(const struct tp_weights_source* source, struct tp_method method);

// Fills groups * layout->bytes bytes, padding included. `work` has TP_PACKING_BYTES.
void tp_pack(const struct tp_weights_source* source, const struct tp_layout* layout, char* packed,
             char* work);

// The factor that takes a static layer's sums to its output.
float tp_requantization_scale(const struct tp_weights_source* source, float kernel_scale);
