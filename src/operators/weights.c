// The public struct tp_weights.
#include "src/base/error.h"
#include "src/base/memory.h"
#include "src/operators/check_weights.h"
#include "src/operators/library.h"
#include "src/operators/packed_weights.h"

static enum xnn_status create(const struct tp_weights_source* source,
                              struct tp_weights** weights_out) {
  TP_TRY(tp_check_pointer(weights_out, "weights_out"));
  TP_TRY(tp_check_weights(source, "b"));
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
  return create(&source, weights_out);
}

size_t tp_weights_size(const struct tp_weights* weights) {
  return weights != NULL ? weights->layout.bytes : 0;
}

void tp_delete_weights(struct tp_weights* weights) {
  if (weights != NULL) {
    tp_free(weights->is_in_host_memory ? NULL : weights->data);
    tp_free(weights);
  }
}
