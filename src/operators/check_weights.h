// The checks on a layer's weights and scales, shared by every call that packs them.
#pragma once

#include "src/packing/weights.h"

enum {
  TP_PRODUCT_TYPES = TP_FLOAT_TYPES | TP_TYPE_BIT(TP_F64) | TP_TYPE_BIT(TP_I8) | TP_TYPE_BIT(TP_I32)
};

// What one of the product types can be multiplied by.
static inline unsigned tp_partner_types(enum tp_type type) {
  return tp_type_in(type, TP_FLOAT_TYPES) ? TP_FLOAT_TYPES : TP_TYPE_BIT(type);
}

// A k x n view of an [n][k] array, or with `is_k_by_n` of a [k][n] one. As in XNNPACK, each 4-bit
// row of an [n][k] array starts on a byte, but the nibbles of a [k][n] one run on from row to row.
static inline struct tp_values tp_dense_values(tp_element type, const void* data, size_t k,
                                               size_t n, bool is_k_by_n) {
  return is_k_by_n ? (struct tp_values){type, data, n, 1}
                   : (struct tp_values){type, data, 1, type == TP_U4 ? tp_align(k, 2) : k};
}

// The same for plain weights, whose address is not known yet.
static inline struct tp_matrix tp_dense_weights(enum tp_type type, size_t k, size_t n,
                                                bool is_k_by_n) {
  return is_k_by_n ? tp_row_major(type, NULL, n) : tp_column_major(type, NULL, k);
}

// A blocks x n view of [n][k / block_size] scales. The block size need not be checked yet.
static inline struct tp_matrix tp_block_scales(enum tp_type type, const void* data, size_t k,
                                               size_t block_size) {
  return tp_column_major(type, data, k / tp_max(block_size, 1));
}

enum xnn_status tp_check_block_size(size_t block_size, size_t k);

// Refuses impossible sizes before it reads anything. `name` is the values' argument.
enum xnn_status tp_check_weights(const struct tp_weights_source* source, const char* name);

// Refuses a NaN bound, and a minimum over the maximum.
enum xnn_status tp_check_bounds(float output_min, float output_max);
