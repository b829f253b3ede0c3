// Weights that a product takes as the caller has them.
#pragma once

#include "src/gemm/job.h"

// Chooses the format and family, from the product's operands and the job's sizes.
void tp_describe_plain_weights(const struct tp_job* job, struct tp_product* product, size_t k);

// Whether kernels can take the rows of [k][n] weights for packed rows.
static inline bool tp_reads_rows_in_place(const struct tp_product* product) {
  const struct tp_family* family = product->layout.family;
  return product->b.type == family->weight_type && product->b.column_stride == 1 &&
         family->unit_bytes == tp_type_bytes(family->weight_type) &&
         (product->layout.k & (family->k_step - 1U)) == 0 && tp_input_offset(family) == 0;
}

// Whether kernels read the columns of [n][k] weights where they lie, which always beats packing.
static inline bool tp_reads_columns_in_place(const struct tp_product* product) {
  const struct tp_family* family = product->layout.family;
  return !product->is_packed && family->reads_columns && product->b.type == family->weight_type &&
         product->b.row_stride == 1 && tp_input_offset(family) == 0;
}
