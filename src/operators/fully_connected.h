// The life cycle that every fully connected variant shares. A variant is a row of data and thin
// wrappers.
#pragma once

#include "src/operators/product_operator.h"

struct tp_fully_connected_variant {
  struct tp_operator_class kind;
  enum tp_input_form form;
  enum tp_type input_type;
  enum tp_encoding weights;
  enum tp_type bias_type;
  enum tp_type output_type;
};

// The arguments of any create call. Those that a variant lacks are zero.
struct tp_fully_connected_arguments {
  size_t input_channels;
  size_t output_channels;
  size_t input_stride;
  size_t output_stride;
  const void* kernel;
  const void* bias;
  float output_min;
  float output_max;
  uint32_t flags;
  xnn_weights_cache_t weights_cache;

  struct tp_matrix kernel_scale;
  size_t block_size;
  int32_t kernel_zero_point;
  int32_t input_zero_point;
  int32_t output_zero_point;
  float input_scale;
  float output_scale;
};

// From the parameters that every create call has, by their names in xnnpack.h.
#define TP_FULLY_CONNECTED_ARGUMENTS(...)                                           \
  (&(const struct tp_fully_connected_arguments){.input_channels = input_channels,   \
                                                .output_channels = output_channels, \
                                                .input_stride = input_stride,       \
                                                .output_stride = output_stride,     \
                                                .kernel = kernel,                   \
                                                .bias = bias,                       \
                                                .output_min = output_min,           \
                                                .output_max = output_max,           \
                                                .flags = flags,                     \
                                                .weights_cache = weights_cache,     \
                                                __VA_ARGS__})

#define TP_FULLY_CONNECTED_VARIANT(name, alias, form, input, weights, bias, output) \
  static const struct tp_fully_connected_variant name = {                           \
      TP_PRODUCT_CLASS("fully_connected_nc_" #name, alias),                         \
      form,                                                                         \
      input,                                                                        \
      tp_##weights##_weights,                                                       \
      bias,                                                                         \
      output};

// A variant's reshape and setup calls, where those take no workspace.
#define TP_FULLY_CONNECTED_CALLS(name, input_t, output_t)                                     \
  enum xnn_status xnn_reshape_fully_connected_nc_##name(xnn_operator_t op, size_t batch_size, \
                                                        pthreadpool_t threadpool) {           \
    return tp_reshape_fully_connected(&(name), op, batch_size, threadpool);                   \
  }                                                                                           \
  enum xnn_status xnn_setup_fully_connected_nc_##name(                                        \
      xnn_operator_t op, const input_t* input,                                                \
      output_t* output) { /* NOLINT(bugprone-macro-parentheses) */                            \
    return tp_setup_fully_connected(&(name), op, input, output, NULL);                        \
  }

enum xnn_status tp_create_fully_connected(const struct tp_fully_connected_variant* variant,
                                          const struct tp_fully_connected_arguments* arguments,
                                          xnn_operator_t* op_out);

enum xnn_status tp_reshape_fully_connected(const struct tp_fully_connected_variant* variant,
                                           xnn_operator_t op, size_t batch_size,
                                           pthreadpool_t pool);

// `row_params` is for dynamic input.
enum xnn_status tp_setup_fully_connected(const struct tp_fully_connected_variant* variant,
                                         xnn_operator_t op, const void* input, void* output,
                                         const struct xnn_quantization_params* row_params);
