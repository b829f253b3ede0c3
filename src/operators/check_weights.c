#include "src/operators/check_weights.h"

#include <math.h>

#include "src/base/error.h"
#include "src/packing/copy.h"

enum xnn_status tp_check_bounds(float output_min, float output_max) {
  if (isnan(output_min) || isnan(output_max)) {
    return TP_FAIL(invalid_parameter, "%s is NaN", isnan(output_min) ? "output_min" : "output_max");
  }
  if (output_min > output_max) {
    return TP_FAIL(invalid_parameter, "output_min %g is greater than output_max %g",
                   (double)output_min, (double)output_max);
  }
  return xnn_status_success;
}

enum xnn_status tp_check_block_size(size_t block_size, size_t k) {
  if (block_size == 0 || block_size % XNN_MIN_BLOCKSIZE != 0 || k % block_size != 0) {
    return TP_FAIL(invalid_parameter,
                   "block_size %zu is not a multiple of %d that divides the %zu input channels",
                   block_size, XNN_MIN_BLOCKSIZE, k);
  }
  return xnn_status_success;
}

// Only the combined scale is used, so as in XNNPACK its factors may have either sign.
static enum xnn_status check_tensor_scales(const struct tp_weights_source* source) {
  if (!isfinite(source->input_scale)) {
    return TP_FAIL(invalid_parameter, "input_scale is %g, and must be finite",
                   (double)source->input_scale);
  }
  if (!isfinite(source->output_scale) || source->output_scale == 0) {
    return TP_FAIL(invalid_parameter, "output_scale is %g, and must be finite and not 0",
                   (double)source->output_scale);
  }
  return xnn_status_success;
}

static bool can_requantize(const struct tp_weights_source* source, float kernel_scale) {
  const float scale = tp_requantization_scale(source, kernel_scale);
  return isfinite(scale) && scale < 256;
}

static enum xnn_status refuse_scale(const struct tp_weights_source* source, size_t index,
                                    float scale) {
  if (isfinite(scale)) {
    return TP_FAIL(unsupported_parameter,
                   "input_scale * kernel_scale[%zu] / output_scale is %g, and must be finite and "
                   "under 256",
                   index, (double)tp_requantization_scale(source, scale));
  }
  return TP_FAIL(invalid_parameter, "kernel_scale[%zu] is %g, and must be finite", index,
                 (double)scale);
}

// A pruned channel or block has a scale of zero, and some quantizers choose a negative one to make
// use of the lowest level.
static enum xnn_status check_kernel_scales(const struct tp_weights_source* source) {
  TP_TRY(tp_check_pointer(source->scales.data, "kernel_scale"));
  const size_t count = source->scales.column_stride * (source->layer.n - 1) +
                       tp_max(source->scales.column_stride, 1);
  const struct tp_matrix all = tp_per_column(source->scales.type, source->scales.data);
  const bool is_static = source->layer.form == tp_static_input;
  float scales[512];
  for (size_t first = 0; first < count; first += TP_COUNT(scales)) {
    const size_t piece = tp_min(count - first, TP_COUNT(scales));
    const struct tp_matrix part = tp_submatrix(&all, 0, first);
    tp_gather(scales, 0, TP_F32, &part, 1, piece);
    for (size_t i = 0; i < piece; i++) {
      if (!isfinite(scales[i]) || (is_static && !can_requantize(source, scales[i]))) {
        return refuse_scale(source, first + i, scales[i]);
      }
    }
  }
  return xnn_status_success;
}

static enum xnn_status check_quantization(const struct tp_weights_source* source) {
  const bool has_integer_input = source->layer.form != tp_float_input;
  if (source->values.type == TP_U4 && has_integer_input && source->zero_point != 0 &&
      source->zero_point != 8) {
    return TP_FAIL(invalid_parameter, "kernel_zero_point is %d, and must be 0 or 8",
                   source->zero_point);
  }
  // Differences of two u8 are twice as large as int8 weights.
  const size_t limit =
      source->layer.encoding == tp_u8_weights ? TP_MAX_QUANTIZED_K / 2 : TP_MAX_QUANTIZED_K;
  if (has_integer_input && source->layer.k > limit) {
    return TP_FAIL(unsupported_parameter,
                   "input_channels %zu is over the limit of %zu, past which 32-bit sums could wrap",
                   source->layer.k, limit);
  }
  if (source->layer.form == tp_static_input) {
    TP_TRY(check_tensor_scales(source));
  }
  return source->layer.n != 0 ? check_kernel_scales(source) : xnn_status_success;
}

enum xnn_status tp_check_weights(const struct tp_weights_source* source, const char* name) {
  // Generous bounds on the padding and the side arrays.
  const size_t padded = tp_size_product(tp_min(source->layer.k, TP_TOO_LARGE) + 32,
                                        tp_min(source->layer.n, TP_TOO_LARGE) + 32);
  if (tp_size_product(tp_size_product(padded, source->groups), sizeof(double)) == TP_TOO_LARGE) {
    return TP_FAIL(
        invalid_parameter,
        "%s is too large to address: %zu input_channels by %zu output_channels, %zu times", name,
        source->layer.k, source->layer.n, source->groups);
  }
  if (source->layer.k != 0 && source->layer.n != 0) {
    TP_TRY(tp_check_pointer(source->values.data, name));
  }
  return source->scales.type != TP_NONE ? check_quantization(source) : xnn_status_success;
}
