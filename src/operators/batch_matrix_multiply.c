// Batch matrix multiply, with B given at setup or packed at create.
#include <math.h>

#include "src/base/error.h"
#include "src/gemm/plain_weights.h"
#include "src/operators/check_weights.h"
#include "src/operators/library.h"
#include "src/operators/product_operator.h"

static const struct tp_operator_class f16 = TP_PRODUCT_CLASS("batch_matrix_multiply_nc_f16", NULL);
static const struct tp_operator_class f32 = TP_PRODUCT_CLASS("batch_matrix_multiply_nc_f32", NULL);

struct shape {
  size_t dimensions;
  const size_t* batch_a;
  const size_t* batch_b;
  size_t m;
  size_t k;
  size_t n;
};

static bool is_k_by_n(uint32_t flags) { return (flags & XNN_FLAG_TRANSPOSE_B) == 0; }

static enum xnn_status check_size(size_t size, const char* name) {
  return size != 0 ? xnn_status_success : TP_FAIL(invalid_parameter, "%s is 0", name);
}

static enum xnn_status create(const struct tp_operator_class* kind, enum tp_type type,
                              const struct tp_weights_source* weights, uint32_t flags,
                              xnn_operator_t* op_out) {
  return tp_create_product_operator(
      kind, &(struct tp_product_settings){type, type, -INFINITY, INFINITY, flags, weights, NULL},
      op_out);
}

static enum xnn_status create_constant(const struct tp_operator_class* kind, enum tp_type type,
                                       size_t groups, size_t k, size_t n, const void* data,
                                       uint32_t flags, xnn_operator_t* op_out) {
  TP_TRY(tp_check_initialized());
  TP_TRY(check_size(groups, "batch_size_b"));
  TP_TRY(check_size(k, "k"));
  TP_TRY(check_size(n, "n"));
  const struct tp_weights_source source = {
      .layer = tp_plain_layer(k, n, type, type, flags),
      .values = tp_dense_values(type, data, k, n, is_k_by_n(flags)),
      .groups = groups,
      .group_stride = k * n};
  TP_TRY(tp_check_weights(&source, "data_b"));
  return create(kind, type, &source, flags, op_out);
}

// Rows of A that meet the same B are folded into one taller product, which reads B fewer times.
static enum xnn_status broadcast(struct tp_product_operator* op, const struct shape* shape,
                                 size_t b_bytes) {
  struct tp_job* job = &op->job;
  size_t dimensions = shape->dimensions;
  for (job->m = shape->m; dimensions != 0 && shape->batch_b[dimensions - 1] == 1; dimensions--) {
    job->m = tp_size_product(job->m, shape->batch_a[dimensions - 1]);
  }
  struct tp_batch* batch = &job->batch;
  *batch = (struct tp_batch){.count = 1, .dimensions = dimensions};
  const size_t a_bytes =
      tp_size_product(job->m, tp_size_product(shape->k, tp_type_bytes(job->c.type)));
  op->input_count = op->weights_count = 1;
  for (size_t i = dimensions; i-- != 0;) {
    const size_t a = shape->batch_a[i], b = shape->batch_b[i];
    if (a != b && a != 1 && b != 1) {
      return TP_FAIL(
          invalid_parameter,
          "batch_dims_a[%zu] is %zu and batch_dims_b[%zu] is %zu, which do not broadcast", i, a, i,
          b);
    }
    batch->sizes[i] = a == 1 ? b : a;
    batch->count = tp_size_product(batch->count, batch->sizes[i]);
    batch->a_strides[i] = a == 1 ? 0 : tp_size_product(op->input_count, a_bytes);
    batch->b_strides[i] = b == 1 ? 0 : tp_size_product(op->weights_count, b_bytes);
    op->input_count = tp_size_product(op->input_count, a);
    op->weights_count = tp_size_product(op->weights_count, b);
  }
  if (tp_size_product(op->weights_count, b_bytes) == TP_TOO_LARGE) {
    return TP_FAIL(invalid_parameter, "input_b is too large to address: %zu x %zu, %zu times",
                   shape->k, shape->n, op->weights_count);
  }
  return xnn_status_success;
}

static enum xnn_status check_shape(const struct shape* shape) {
  if (shape->dimensions > XNN_MAX_TENSOR_DIMS) {
    return TP_FAIL(unsupported_parameter, "num_batch_dims %zu is over the limit of %d",
                   shape->dimensions, XNN_MAX_TENSOR_DIMS);
  }
  if (shape->dimensions != 0) {
    TP_TRY(tp_check_pointer(shape->batch_a, "batch_dims_a"));
    TP_TRY(tp_check_pointer(shape->batch_b, "batch_dims_b"));
  }
  TP_TRY(check_size(shape->m, "m"));
  TP_TRY(check_size(shape->k, "k"));
  return check_size(shape->n, "n");
}

static enum xnn_status reshape(const struct tp_operator_class* kind, xnn_operator_t base,
                               struct shape shape, size_t* workspace_size, pthreadpool_t pool) {
  TP_TRY(tp_operator_begin_reshape(base, kind));
  TP_TRY(check_shape(&shape));
  struct tp_product_operator* op = tp_as_product(base);
  struct tp_product* product = &op->job.products[0];
  const struct tp_layout* layout = &product->layout;
  const enum tp_type type = product->a.type;
  TP_TRY(broadcast(op, &shape,
                   product->is_packed
                       ? layout->bytes
                       : tp_size_product(tp_size_product(shape.k, shape.n), tp_type_bytes(type))));
  if (product->is_packed &&
      (shape.k != layout->k || shape.n != layout->n || op->weights_count > op->groups)) {
    return TP_FAIL(
        invalid_parameter,
        "batch_dims_b, k and n give %zu x %zu x %zu, but B was created as %zu x %zu x %zu",
        op->weights_count, shape.k, shape.n, op->groups, layout->k, layout->n);
  }
  op->job.n = op->job.c.row_stride = shape.n;
  product->a.row_stride = shape.k;
  product->b = tp_dense_weights(type, shape.k, shape.n, is_k_by_n(base->flags));
  if (!product->is_packed) {
    tp_describe_plain_weights(&op->job, product, shape.k);
  }
  tp_report_workspace(workspace_size, product->is_packed ? 0 : TP_UNUSED_WORKSPACE_BYTES);
  return tp_plan_product_operator(op, pool);
}

static enum xnn_status setup(const struct tp_operator_class* kind, xnn_operator_t base,
                             const void* input_a, const void* input_b, void* output) {
  TP_TRY(tp_operator_begin_setup(base, kind));
  struct tp_product_operator* op = tp_as_product(base);
  if (op->job.m != 0 && op->job.batch.count != 0 && !op->job.products[0].is_packed) {
    TP_TRY(tp_check_pointer(input_b, "input_b"));
  }
  return tp_bind_product_operator(op, input_a, "input_a", input_b, output);
}

#define BATCH_CALLS(name, type, element_t)                                                    \
  enum xnn_status xnn_create_batch_matrix_multiply_nc_##name(uint32_t flags,                  \
                                                             xnn_operator_t* op_out) {        \
    return create(&(name), type, NULL, flags, op_out);                                        \
  }                                                                                           \
  enum xnn_status xnn_create_batch_matrix_multiply_nc_##name##_const_weights(                 \
      size_t batch_size_b, size_t k, size_t n, const element_t* data_b, uint32_t flags,       \
      xnn_operator_t* op_out) {                                                               \
    return create_constant(&(name), type, batch_size_b, k, n, data_b, flags, op_out);         \
  }                                                                                           \
  enum xnn_status xnn_reshape_batch_matrix_multiply_nc_##name(                                \
      xnn_operator_t op, size_t num_batch_dims, const size_t* batch_dims_a,                   \
      const size_t* batch_dims_b, size_t m, size_t k, size_t n, size_t* workspace_size,       \
      pthreadpool_t threadpool) {                                                             \
    return reshape(&(name), op,                                                               \
                   (struct shape){num_batch_dims, batch_dims_a, batch_dims_b, m, k, n},       \
                   workspace_size, threadpool);                                               \
  }                                                                                           \
  enum xnn_status xnn_setup_batch_matrix_multiply_nc_##name(                                  \
      xnn_operator_t op, void* workspace, const element_t* input_a, const element_t* input_b, \
      element_t* output) { /* NOLINT(bugprone-macro-parentheses) */                           \
    (void)workspace;                                                                          \
    return setup(&(name), op, input_a, input_b, output);                                      \
  }

BATCH_CALLS(f16, TP_F16, void)
BATCH_CALLS(f32, TP_F32, float)
