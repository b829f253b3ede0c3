// One matrix multiply with everything fused into it: what operators and tp_gemm() hand to the
// driver.
#pragma once

#include "src/packing/formats.h"

struct tp_product {
  struct tp_matrix a;
  const struct xnn_quantization_params* quantization;  // Of each row of dynamic input, or NULL.

  bool is_packed;
  struct tp_layout layout;  // Of plain weights: only the format, family, k, n and block size.
  const char* packed;       // The first group of packed weights.
  struct tp_matrix b;       // Plain weights.

  // The sums start from the first of these that is present: what the steps `before` or an earlier
  // product have left, `start`, the packed bias, zero.
  const struct tp_step* before;
  size_t before_count;
  struct tp_matrix start;  // One repeated row, or whole vectors of the sum type.

  struct tp_finish finish;
};

// Independent problems of one shape. Outputs are consecutive, and a stride of 0 broadcasts.
struct tp_batch {
  size_t count;
  size_t dimensions;
  size_t sizes[XNN_MAX_TENSOR_DIMS];
  size_t a_strides[XNN_MAX_TENSOR_DIMS];  // Bytes.
  size_t b_strides[XNN_MAX_TENSOR_DIMS];
};

enum { TP_MAX_PRODUCTS = 2 };

struct tp_job {
  size_t m;
  size_t n;
  struct tp_matrix c;
  enum tp_type sum_type;  // What steps work in. Without steps, that of the product's family.
  // The steps after the last product, ending with the store. If there are none, kernels store to
  // `c`.
  const struct tp_step* after;
  size_t after_count;
  size_t product_count;
  struct tp_product products[TP_MAX_PRODUCTS];
  // The two products have the same input, and sums of their own. The second's steps `before` apply
  // to the first's sums, and the two are then multiplied.
  bool is_gated;
  struct tp_batch batch;
  uint32_t flags;  // XNN_FLAG_DONT_SPIN_WORKERS, XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC
};
