// The public struct tp_weights.
#include "src/base/error.h"
#include "src/base/memory.h"
#include "src/operators/check_weights.h"
#include "src/operators/library.h"
#include "src/operators/packed_weights.h"
#include "src/packing/quantize_weights.h"

static enum xnn_status create(const struct tp_weights_source* source, const char* name,
                              struct tp_weights** weights_out) {
  TP_TRY(tp_check_pointer(weights_out, "weights_out"));
  TP_TRY(tp_check_weights(source, name));
  struct tp_weights* weights = tp_allocate(sizeof(*weights), "tp_weights");
  if (weights == NULL) {
    return xnn_status_out_of_memory;
  }
  const enum xnn_status status = tp_store_weights(weights, source, NULL);
  if (status == xnn_status_success) {
    *weights_out = weights;
  } else {
    tp_free(weights);
  }
  return status;
}

enum xnn_status tp_pack_weights(size_t k, size_t n, struct tp_matrix b, enum tp_type input_type,
                                uint32_t flags, struct tp_weights** weights_out) {
  TP_TRY(tp_check_initialized());
  TP_TRY(tp_check_matrix(&b, k, n, TP_PRODUCT_TYPES, "b"));
  const struct tp_matrix input = {.type = input_type};
  TP_TRY(tp_check_matrix(&input, 0, 0, tp_partner_types(b.type), "input_type"));
  const struct tp_weights_source source = {.layer = tp_plain_layer(k, n, input_type, b.type, flags),
                                           .values = tp_values_of(&b),
                                           .groups = 1};
  return create(&source, "b", weights_out);
}

static enum xnn_status check_format(enum tp_quantization format, size_t k, size_t n,
                                    size_t block_size, const void* values, const void* scales) {
  TP_TRY(tp_check_initialized());
  if ((unsigned)format > TP_QB4W) {
    return TP_FAIL(invalid_parameter, "format %d is not a tp_quantization", (int)format);
  }
  if (k == 0 || n == 0) {
    return TP_FAIL(invalid_parameter, "%s is 0", k == 0 ? "k" : "n");
  }
  TP_TRY(tp_check_pointer(values, "values"));
  TP_TRY(tp_check_pointer(scales, "scales"));
  return format == TP_QB4W ? tp_check_block_size(block_size, k) : xnn_status_success;
}

enum xnn_status tp_quantize_weights(enum tp_quantization format, size_t k, size_t n,
                                    size_t block_size, struct tp_matrix b, void* values,
                                    void* scales) {
  TP_TRY(check_format(format, k, n, block_size, values, scales));
  TP_TRY(tp_check_matrix(&b, k, n, TP_FLOAT_TYPES, "b"));
  TP_TRY(tp_check_quantizer_buffers(format, k, n, block_size, &b, values, scales));
  return tp_quantize_columns(format, k, n, format == TP_QB4W ? block_size : k, &b, values, scales);
}

enum xnn_status tp_pack_quantized_weights(enum tp_quantization format, size_t k, size_t n,
                                          size_t block_size, const void* values, const void* scales,
                                          struct tp_weights** weights_out) {
  TP_TRY(check_format(format, k, n, block_size, values, scales));
  const enum tp_encoding encoding = format == TP_QC8W   ? tp_i8_weights
                                    : format == TP_QC4W ? tp_qc4w_weights
                                                        : tp_qb4w_weights;
  const struct tp_weights_source source = {
      .layer = {k, n, encoding, tp_quantized_input, TP_F32, 0},
      .values = tp_dense_values(format == TP_QC8W ? TP_I8 : TP_U4, values, k, n, false),
      .zero_point = format == TP_QC8W ? 0 : 8,
      .groups = 1,
      .scales = format == TP_QB4W ? tp_block_scales(TP_BF16, scales, k, block_size)
                                  : tp_per_column(TP_F32, scales),
      .block_size = format == TP_QB4W ? block_size : 0,
  };
  return create(&source, "values", weights_out);
}

size_t tp_weights_size(const struct tp_weights* weights) {
  return weights != NULL ? weights->layout.bytes : 0;
}

void tp_delete_weights(struct tp_weights* weights) {
  if (weights != NULL) {
    tp_free(weights->data);
    tp_free(weights);
  }
}
