// One matrix multiply with everything fused into it: what operators and tp_gemm() hand to the
// driver.
#pragma once

#include "src/packing/layout.h"

// Where a product's struct tp_strip gets its row_terms.
enum tp_row_terms {
  tp_no_row_terms,
  tp_given_row_terms,
  tp_quantized_rows,  // The input is float, and is quantized on the way.
  tp_summed_rows,     // Each row's sum, to undo the weights' zero point.
};

struct tp_product {
  struct tp_layout layout;  // Plain weights use only its family, k, n and block_k.
  bool is_packed;
  struct tp_matrix a;
  struct tp_matrix b;  // Of packed weights, only `data` is used.

  enum tp_row_terms row_terms;
  const struct xnn_quantization_params* given_row_terms;
  int32_t input_zero_point;  // tp_summed_rows

  // The sums start from the first of these that is present: the tile after the steps
  // `before` or an earlier product, the packed bias, `start`, zero.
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
  enum tp_type tile_type;  // Of the sums between steps.
  // The steps after the last product, ending with the store. If there are none, kernels store to
  // `c`.
  const struct tp_step* after;
  size_t after_count;
  size_t product_count;
  struct tp_product products[TP_MAX_PRODUCTS];
  struct tp_batch batch;
};
