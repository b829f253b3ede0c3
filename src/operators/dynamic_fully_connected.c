// Fully connected with a kernel and bias that arrive at setup.
#include "src/base/error.h"
#include "src/gemm/plain_weights.h"
#include "src/operators/check_weights.h"
#include "src/operators/product_operator.h"

static const struct tp_operator_class f16 =
    TP_PRODUCT_CLASS("dynamic_fully_connected_nc_f16", NULL);
static const struct tp_operator_class f32 =
    TP_PRODUCT_CLASS("dynamic_fully_connected_nc_f32", NULL);

struct shape {
  size_t batch_size;
  size_t input_channels;
  size_t output_channels;
  size_t input_stride;
  size_t output_stride;
};

static enum xnn_status reshape(const struct tp_operator_class* kind, xnn_operator_t op,
                               struct shape shape, size_t* workspace_size, pthreadpool_t pool) {
  TP_TRY(tp_operator_begin_reshape(op, kind));
  TP_TRY(tp_check_channels(shape.input_channels, shape.input_stride, "input"));
  TP_TRY(tp_check_channels(shape.output_channels, shape.output_stride, "output"));
  struct tp_job* job = &tp_as_product(op)->job;
  struct tp_product* product = &job->products[0];
  job->m = shape.batch_size;
  job->n = shape.output_channels;
  job->c.row_stride = shape.output_stride;

  product->a.row_stride = shape.input_stride;
  product->b = tp_dense_weights(product->a.type, shape.input_channels, shape.output_channels,
                                (op->flags & XNN_FLAG_TRANSPOSE_WEIGHTS) != 0);
  product->start = tp_per_column(product->a.type, NULL);  // The plan must suit a bias.
  tp_describe_plain_weights(job, product, shape.input_channels);
  tp_report_workspace(workspace_size, TP_UNUSED_WORKSPACE_BYTES);
  return tp_plan_product_operator(tp_as_product(op), pool);
}

static enum xnn_status setup(const struct tp_operator_class* kind, xnn_operator_t op,
                             const void* input, const void* kernel, const void* bias,
                             void* output) {
  TP_TRY(tp_operator_begin_setup(op, kind));
  struct tp_product* product = &tp_as_product(op)->job.products[0];
  product->start = tp_per_column(bias != NULL ? product->a.type : TP_NONE, bias);
  return tp_bind_product_operator(tp_as_product(op), input, "input", kernel, output);
}

#define DYNAMIC_CALLS(name, type, element_t)                                                      \
  enum xnn_status xnn_create_dynamic_fully_connected_nc_##name(                                   \
      float output_min, float output_max, uint32_t flags, xnn_operator_t* op_out) {               \
    return tp_create_product_operator(                                                            \
        &(name),                                                                                  \
        &(struct tp_product_settings){type, type, output_min, output_max, flags, NULL, NULL},     \
        op_out);                                                                                  \
  }                                                                                               \
  enum xnn_status xnn_reshape_dynamic_fully_connected_nc_##name(                                  \
      xnn_operator_t op, size_t batch_size, size_t input_channels, size_t output_channels,        \
      size_t input_stride, size_t output_stride, size_t* workspace_size,                          \
      pthreadpool_t threadpool) {                                                                 \
    return reshape(                                                                               \
        &(name), op,                                                                              \
        (struct shape){batch_size, input_channels, output_channels, input_stride, output_stride}, \
        workspace_size, threadpool);                                                              \
  }                                                                                               \
  enum xnn_status xnn_setup_dynamic_fully_connected_nc_##name(                                    \
      xnn_operator_t op, void* workspace, const element_t* input, const element_t* kernel,        \
      const element_t* bias, element_t* output) { /* NOLINT(bugprone-macro-parentheses) */        \
    (void)workspace;                                                                              \
    return setup(&(name), op, input, kernel, bias, output);                                       \
  }

DYNAMIC_CALLS(f16, TP_F16, void)
DYNAMIC_CALLS(f32, TP_F32, float)
