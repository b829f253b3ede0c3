// Tilepack's implementation of XNNPACK's operator API.
//
// An operator is created once, reshaped when its sizes change, set up when its
// buffers change, and then run any number of times. Strides count elements, and
// f16 and bf16 data is passed as void*. A call that fails leaves its reason in
// tp_last_error() (tilepack.h). Setup refuses an output that overlaps another buffer, unless the
// operator can give the right result all the same.
#ifndef TILEPACK_XNNPACK_H_
#define TILEPACK_XNNPACK_H_

#include <pthreadpool.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef TILEPACK_PREFIXED
#include "xnnpack_prefix.h"
#endif

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// Padding that XNNPACK asks of its callers. Tilepack needs neither.
#define XNN_EXTRA_BYTES 16
#define XNN_EXTRA_QUANTIZATION_PARAMS 15

#define XNN_MAX_TENSOR_DIMS 6
#define XNN_MIN_BLOCKSIZE 32

// Fully connected: the kernel is [K][N] instead of [N][K].
#define XNN_FLAG_TRANSPOSE_WEIGHTS 0x00000001
// Batch matrix multiply: B is [n][k] instead of [k][n].
#define XNN_FLAG_TRANSPOSE_B XNN_FLAG_TRANSPOSE_WEIGHTS
// An f16 operator is given its kernel and bias as f32.
#define XNN_FLAG_FP32_STATIC_WEIGHTS 0x00000008
// An f16 operator is given its bias as f32.
#define XNN_FLAG_FP32_STATIC_BIASES 0x00000080
// The pool's threads go to sleep after a run instead of spinning.
#define XNN_FLAG_DONT_SPIN_WORKERS 0x00000010
#define XNN_FLAG_YIELD_WORKERS 0x00000010
// Results have the same bits on every instruction set with a fused multiply-add.
#define XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC 0x00002000

enum xnn_status {
  xnn_status_success = 0,
  xnn_status_uninitialized = 1,
  xnn_status_invalid_parameter = 2,
  xnn_status_invalid_state = 3,
  xnn_status_unsupported_parameter = 4,
  xnn_status_unsupported_hardware = 5,
  xnn_status_out_of_memory = 6,
  xnn_status_reallocation_required = 7,
  xnn_status_deprecated = 8,
};

// How one row was quantized: real = scale * (q - zero_point).
struct xnn_quantization_params {
  int32_t zero_point;
  float scale;
};

// ---- Library ----

// Tilepack calls only the two aligned functions, for at most 64-byte alignment
// on x86 and 16-byte alignment elsewhere.
struct xnn_allocator {
  void* context;
  void* (*allocate)(void* context, size_t size);
  void* (*reallocate)(void* context, void* pointer, size_t size);
  void (*deallocate)(void* context, void* pointer);
  void* (*aligned_allocate)(void* context, size_t alignment, size_t size);
  void (*aligned_deallocate)(void* context, void* pointer);
};

// Must succeed before any other call. It may be repeated from any thread; the
// first allocator stays in force, and NULL selects the built-in one.
enum xnn_status xnn_initialize(const struct xnn_allocator* allocator);

// Gives idle scratch memory back to the system. Operators stay usable.
enum xnn_status xnn_deinitialize(void);

typedef struct xnn_operator* xnn_operator_t;

// The pool may be NULL, and need not be the one given to reshape.
enum xnn_status xnn_run_operator(xnn_operator_t op, pthreadpool_t threadpool);

enum xnn_status xnn_delete_operator(xnn_operator_t op);

// ---- Weights cache ----

// `seed` and `fingerprint_id` are two halves of a hash of the weights' contents
// and packed layout, so weights that changed in place get a new key.
struct xnn_weights_cache_look_up_key {
  uint32_t seed;
  const void* kernel;
  const void* bias;
  uint32_t fingerprint_id;
};

// A store for packed weights, addressed by offsets. SIZE_MAX means "none".
struct xnn_weights_cache_provider {
  void* context;
  size_t (*look_up)(void* context, const struct xnn_weights_cache_look_up_key* cache_key);
  // Returns room for `n` bytes, which create fills and passes to look_up_or_insert.
  void* (*reserve_space)(void* context, size_t n);
  size_t (*look_up_or_insert)(void* context, const struct xnn_weights_cache_look_up_key* cache_key,
                              void* ptr, size_t size);
  bool (*is_finalized)(void* context);
  // Called at setup, once the cache is finalized.
  void* (*offset_to_addr)(void* context, size_t offset);
  enum xnn_status (*delete_cache)(void* context);
  // Never called by Tilepack.
  enum xnn_status (*alias_data)(void* context, void* alias, void* original);
};

typedef struct xnn_weights_cache_provider* xnn_weights_cache_t;

enum xnn_weights_cache_finalization_kind {
  // No further operator can be created with the cache.
  xnn_weights_cache_finalization_kind_hard,
  // Operators can still be created for weights that the cache already holds.
  xnn_weights_cache_finalization_kind_soft,
};

// The built-in cache stores equal weights once. It grows without copying, so it has no use for
// `size`.
enum xnn_status xnn_create_weights_cache(xnn_weights_cache_t* weights_cache_out);
enum xnn_status xnn_create_weights_cache_with_size(size_t size,
                                                   xnn_weights_cache_t* weights_cache_out);

// Finalizes a built-in cache. Its operators can be set up only after this.
enum xnn_status xnn_finalize_weights_cache(
    xnn_weights_cache_t weights_cache, enum xnn_weights_cache_finalization_kind finalization_kind);
bool xnn_weights_cache_is_finalized(xnn_weights_cache_t cache);
enum xnn_status xnn_delete_weights_cache(xnn_weights_cache_t weights_cache);

// ---- Fully connected ----
//
// output[M][N] = clamp(input[M][K] * kernel + bias), with K input channels and N
// output channels. Create copies the kernel, bias and scales. The bias and the
// weights cache may be NULL.

// Sums are f32 unless TP_FLAG_FAST_F16 is set. The bounds are rounded to f16.
enum xnn_status xnn_create_fully_connected_nc_f16(size_t input_channels, size_t output_channels,
                                                  size_t input_stride, size_t output_stride,
                                                  const void* kernel, const void* bias,
                                                  float output_min, float output_max,
                                                  uint32_t flags, xnn_weights_cache_t weights_cache,
                                                  xnn_operator_t* op_out);
enum xnn_status xnn_reshape_fully_connected_nc_f16(xnn_operator_t op, size_t batch_size,
                                                   pthreadpool_t threadpool);
enum xnn_status xnn_setup_fully_connected_nc_f16(xnn_operator_t op, const void* input,
                                                 void* output);

enum xnn_status xnn_create_fully_connected_nc_f32(size_t input_channels, size_t output_channels,
                                                  size_t input_stride, size_t output_stride,
                                                  const float* kernel, const float* bias,
                                                  float output_min, float output_max,
                                                  uint32_t flags, xnn_weights_cache_t weights_cache,
                                                  xnn_operator_t* op_out);
enum xnn_status xnn_reshape_fully_connected_nc_f32(xnn_operator_t op, size_t batch_size,
                                                   pthreadpool_t threadpool);
enum xnn_status xnn_setup_fully_connected_nc_f32(xnn_operator_t op, const float* input,
                                                 float* output);

// f32 input and output, f16 kernel and bias. The f32 reshape and setup accept it too.
enum xnn_status xnn_create_fully_connected_nc_f32_f16(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    const void* kernel, const void* bias, float output_min, float output_max, uint32_t flags,
    xnn_weights_cache_t weights_cache, xnn_operator_t* op_out);
enum xnn_status xnn_reshape_fully_connected_nc_f32_f16(xnn_operator_t op, size_t batch_size,
                                                       pthreadpool_t threadpool);
enum xnn_status xnn_setup_fully_connected_nc_f32_f16(xnn_operator_t op, const float* input,
                                                     float* output);

// bf16 input and kernel, f32 bias and output.
enum xnn_status xnn_create_fully_connected_nc_bf16_f32(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    const void* kernel, const float* bias, float output_min, float output_max, uint32_t flags,
    xnn_weights_cache_t weights_cache, xnn_operator_t* op_out);
enum xnn_status xnn_reshape_fully_connected_nc_bf16_f32(xnn_operator_t op, size_t batch_size,
                                                        pthreadpool_t threadpool);
enum xnn_status xnn_setup_fully_connected_nc_bf16_f32(xnn_operator_t op, const void* input,
                                                      float* output);

// ---- Fully connected, quantized ----
//
// 4-bit kernels fill each byte from its low nibble. Each row starts on a new byte, unless the
// kernel is transposed: then the nibbles run on from row to row. Unless stated otherwise, their
// zero point is 8 (nibble - 8) or 0 (two's complement).

// output = (bias + sum(input * kernel)) * kernel_scale
enum xnn_status xnn_create_fully_connected_nc_f32_qc8w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    const float* kernel_scale, const int8_t* kernel, const float* bias, float output_min,
    float output_max, uint32_t flags, xnn_weights_cache_t weights_cache, xnn_operator_t* op_out);
enum xnn_status xnn_reshape_fully_connected_nc_f32_qc8w(xnn_operator_t op, size_t batch_size,
                                                        pthreadpool_t threadpool);
enum xnn_status xnn_setup_fully_connected_nc_f32_qc8w(xnn_operator_t op, const float* input,
                                                      float* output);

// As f32_qc8w, with weights of nibble - kernel_zero_point. It has no transposed form.
enum xnn_status xnn_create_fully_connected_nc_f32_qc4w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    uint8_t kernel_zero_point, const float* kernel_scale, const uint8_t* kernel, const float* bias,
    float output_min, float output_max, uint32_t flags, xnn_weights_cache_t weights_cache,
    xnn_operator_t* op_out);
enum xnn_status xnn_reshape_fully_connected_nc_f32_qc4w(xnn_operator_t op, size_t batch_size,
                                                        pthreadpool_t threadpool);
enum xnn_status xnn_setup_fully_connected_nc_f32_qc4w(xnn_operator_t op, const float* input,
                                                      float* output);

// qd8 input comes from a convert operator, with one parameter entry per row:
// output = scale * kernel_scale * sum((input - zero_point) * kernel) + bias.
// The workspace size is always 0.
enum xnn_status xnn_create_fully_connected_nc_qd8_f32_qc8w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    const float* kernel_scale, const int8_t* kernel, const float* bias, float output_min,
    float output_max, uint32_t flags, xnn_weights_cache_t weights_cache, xnn_operator_t* op_out);
enum xnn_status xnn_reshape_fully_connected_nc_qd8_f32_qc8w(xnn_operator_t op, size_t batch_size,
                                                            size_t* workspace_size,
                                                            pthreadpool_t threadpool);
enum xnn_status xnn_setup_fully_connected_nc_qd8_f32_qc8w(
    xnn_operator_t op, const int8_t* input, float* output, void* workspace,
    const struct xnn_quantization_params* quantization_params);

enum xnn_status xnn_create_fully_connected_nc_qd8_f16_qc8w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    const float* kernel_scale, const int8_t* kernel, const float* bias, float output_min,
    float output_max, uint32_t flags, xnn_weights_cache_t weights_cache, xnn_operator_t* op_out);
enum xnn_status xnn_reshape_fully_connected_nc_qd8_f16_qc8w(xnn_operator_t op, size_t batch_size,
                                                            size_t* workspace_size,
                                                            pthreadpool_t threadpool);
enum xnn_status xnn_setup_fully_connected_nc_qd8_f16_qc8w(
    xnn_operator_t op, const int8_t* input, void* output, void* workspace,
    const struct xnn_quantization_params* quantization_params);

enum xnn_status xnn_create_fully_connected_nc_qd8_f32_qc4w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    uint8_t kernel_zero_point, const float* kernel_scale, const void* kernel, const float* bias,
    float output_min, float output_max, uint32_t flags, xnn_weights_cache_t weights_cache,
    xnn_operator_t* op_out);
enum xnn_status xnn_reshape_fully_connected_nc_qd8_f32_qc4w(xnn_operator_t op, size_t batch_size,
                                                            size_t* workspace_size,
                                                            pthreadpool_t threadpool);
enum xnn_status xnn_setup_fully_connected_nc_qd8_f32_qc4w(
    xnn_operator_t op, const int8_t* input, float* output, void* workspace,
    const struct xnn_quantization_params* quantization_params);

enum xnn_status xnn_create_fully_connected_nc_qd8_f16_qc4w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    uint8_t kernel_zero_point, const float* kernel_scale, const void* kernel, const float* bias,
    float output_min, float output_max, uint32_t flags, xnn_weights_cache_t weights_cache,
    xnn_operator_t* op_out);
enum xnn_status xnn_reshape_fully_connected_nc_qd8_f16_qc4w(xnn_operator_t op, size_t batch_size,
                                                            size_t* workspace_size,
                                                            pthreadpool_t threadpool);
enum xnn_status xnn_setup_fully_connected_nc_qd8_f16_qc4w(
    xnn_operator_t op, const int8_t* input, void* output, void* workspace,
    const struct xnn_quantization_params* quantization_params);

// One bf16 scale per block of a row, [N][K / block_size]. The block size is a multiple of 32 that
// divides K.
enum xnn_status xnn_create_fully_connected_nc_qd8_f32_qb4w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    size_t block_size, uint8_t kernel_zero_point, const uint16_t* kernel_scale, const void* kernel,
    const float* bias, float output_min, float output_max, uint32_t flags,
    xnn_weights_cache_t weights_cache, xnn_operator_t* op_out);
enum xnn_status xnn_reshape_fully_connected_nc_qd8_f32_qb4w(xnn_operator_t op, size_t batch_size,
                                                            size_t* workspace_size,
                                                            pthreadpool_t threadpool);
enum xnn_status xnn_setup_fully_connected_nc_qd8_f32_qb4w(
    xnn_operator_t op, const int8_t* input, float* output, void* workspace,
    const struct xnn_quantization_params* quantization_params);

enum xnn_status xnn_create_fully_connected_nc_qd8_f16_qb4w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    size_t block_size, uint8_t kernel_zero_point, const uint16_t* kernel_scale, const void* kernel,
    const float* bias, float output_min, float output_max, uint32_t flags,
    xnn_weights_cache_t weights_cache, xnn_operator_t* op_out);
enum xnn_status xnn_create_fully_connected_nc_qd8_f16_qb4w_f16_scales(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    size_t block_size, uint8_t kernel_zero_point, const uint16_t* kernel_scale, const void* kernel,
    const float* bias, float output_min, float output_max, uint32_t flags,
    xnn_weights_cache_t weights_cache, xnn_operator_t* op_out);
enum xnn_status xnn_reshape_fully_connected_nc_qd8_f16_qb4w(xnn_operator_t op, size_t batch_size,
                                                            size_t* workspace_size,
                                                            pthreadpool_t threadpool);
enum xnn_status xnn_setup_fully_connected_nc_qd8_f16_qb4w(
    xnn_operator_t op, const int8_t* input, void* output, void* workspace,
    const struct xnn_quantization_params* quantization_params);

// output = round(clamp((bias + sum) * input_scale * kernel_scale / output_scale)) +
// output_zero_point, with ties to even. The combined scale must be under 256.
enum xnn_status xnn_create_fully_connected_nc_qs8(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    int8_t input_zero_point, float input_scale, float kernel_scale, const int8_t* kernel,
    const int32_t* bias, int8_t output_zero_point, float output_scale, int8_t output_min,
    int8_t output_max, uint32_t flags, xnn_weights_cache_t weights_cache, xnn_operator_t* op_out);
enum xnn_status xnn_reshape_fully_connected_nc_qs8(xnn_operator_t op, size_t batch_size,
                                                   pthreadpool_t threadpool);
enum xnn_status xnn_setup_fully_connected_nc_qs8(xnn_operator_t op, const int8_t* input,
                                                 int8_t* output);

enum xnn_status xnn_create_fully_connected_nc_qs8_qc8w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    int8_t input_zero_point, float input_scale, const float* kernel_scale, const int8_t* kernel,
    const int32_t* bias, int8_t output_zero_point, float output_scale, int8_t output_min,
    int8_t output_max, uint32_t flags, xnn_weights_cache_t weights_cache, xnn_operator_t* op_out);
enum xnn_status xnn_reshape_fully_connected_nc_qs8_qc8w(xnn_operator_t op, size_t batch_size,
                                                        pthreadpool_t threadpool);
enum xnn_status xnn_setup_fully_connected_nc_qs8_qc8w(xnn_operator_t op, const int8_t* input,
                                                      int8_t* output);

enum xnn_status xnn_create_fully_connected_nc_qs8_qc4w(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    int8_t input_zero_point, float input_scale, uint8_t kernel_zero_point,
    const float* kernel_scale, const void* kernel, const int32_t* bias, int8_t output_zero_point,
    float output_scale, int8_t output_min, int8_t output_max, uint32_t flags,
    xnn_weights_cache_t weights_cache, xnn_operator_t* op_out);
enum xnn_status xnn_reshape_fully_connected_nc_qs8_qc4w(xnn_operator_t op, size_t batch_size,
                                                        pthreadpool_t threadpool);
enum xnn_status xnn_setup_fully_connected_nc_qs8_qc4w(xnn_operator_t op, const int8_t* input,
                                                      int8_t* output);

enum xnn_status xnn_create_fully_connected_nc_qu8(
    size_t input_channels, size_t output_channels, size_t input_stride, size_t output_stride,
    uint8_t input_zero_point, float input_scale, uint8_t kernel_zero_point, float kernel_scale,
    const uint8_t* kernel, const int32_t* bias, uint8_t output_zero_point, float output_scale,
    uint8_t output_min, uint8_t output_max, uint32_t flags, xnn_weights_cache_t weights_cache,
    xnn_operator_t* op_out);
enum xnn_status xnn_reshape_fully_connected_nc_qu8(xnn_operator_t op, size_t batch_size,
                                                   pthreadpool_t threadpool);
enum xnn_status xnn_setup_fully_connected_nc_qu8(xnn_operator_t op, const uint8_t* input,
                                                 uint8_t* output);

// ---- Products whose weights arrive at setup ----
//
// The weights are read at each run, so they may change between runs. Tilepack
// never touches the workspace, and accepts NULL for it.

enum xnn_status xnn_create_dynamic_fully_connected_nc_f16(float output_min, float output_max,
                                                          uint32_t flags, xnn_operator_t* op_out);
enum xnn_status xnn_reshape_dynamic_fully_connected_nc_f16(
    xnn_operator_t op, size_t batch_size, size_t input_channels, size_t output_channels,
    size_t input_stride, size_t output_stride, size_t* workspace_size, pthreadpool_t threadpool);
enum xnn_status xnn_setup_dynamic_fully_connected_nc_f16(xnn_operator_t op, void* workspace,
                                                         const void* input, const void* kernel,
                                                         const void* bias, void* output);

enum xnn_status xnn_create_dynamic_fully_connected_nc_f32(float output_min, float output_max,
                                                          uint32_t flags, xnn_operator_t* op_out);
enum xnn_status xnn_reshape_dynamic_fully_connected_nc_f32(
    xnn_operator_t op, size_t batch_size, size_t input_channels, size_t output_channels,
    size_t input_stride, size_t output_stride, size_t* workspace_size, pthreadpool_t threadpool);
enum xnn_status xnn_setup_dynamic_fully_connected_nc_f32(xnn_operator_t op, void* workspace,
                                                         const float* input, const float* kernel,
                                                         const float* bias, float* output);

// output[...][m][n] = a[...][m][k] * b[...][k][n], where batch dimensions of 1 broadcast.
// The const_weights form copies B at create and ignores input_b.
enum xnn_status xnn_create_batch_matrix_multiply_nc_f16(uint32_t flags, xnn_operator_t* op_out);
enum xnn_status xnn_create_batch_matrix_multiply_nc_f16_const_weights(size_t batch_size_b, size_t k,
                                                                      size_t n, const void* data_b,
                                                                      uint32_t flags,
                                                                      xnn_operator_t* op_out);
enum xnn_status xnn_reshape_batch_matrix_multiply_nc_f16(xnn_operator_t op, size_t num_batch_dims,
                                                         const size_t* batch_dims_a,
                                                         const size_t* batch_dims_b, size_t m,
                                                         size_t k, size_t n, size_t* workspace_size,
                                                         pthreadpool_t threadpool);
enum xnn_status xnn_setup_batch_matrix_multiply_nc_f16(xnn_operator_t op, void* workspace,
                                                       const void* input_a, const void* input_b,
                                                       void* output);

enum xnn_status xnn_create_batch_matrix_multiply_nc_f32(uint32_t flags, xnn_operator_t* op_out);
enum xnn_status xnn_create_batch_matrix_multiply_nc_f32_const_weights(size_t batch_size_b, size_t k,
                                                                      size_t n, const float* data_b,
                                                                      uint32_t flags,
                                                                      xnn_operator_t* op_out);
enum xnn_status xnn_reshape_batch_matrix_multiply_nc_f32(xnn_operator_t op, size_t num_batch_dims,
                                                         const size_t* batch_dims_a,
                                                         const size_t* batch_dims_b, size_t m,
                                                         size_t k, size_t n, size_t* workspace_size,
                                                         pthreadpool_t threadpool);
enum xnn_status xnn_setup_batch_matrix_multiply_nc_f32(xnn_operator_t op, void* workspace,
                                                       const float* input_a, const float* input_b,
                                                       float* output);

// ---- Dynamic quantization ----

// Maps each row from [min(0, lowest), max(0, highest)] onto int8. row_sum may be NULL.
enum xnn_status xnn_create_convert_nc_f16_qd8(uint32_t flags, xnn_operator_t* op_out);
enum xnn_status xnn_reshape_convert_nc_f16_qd8(xnn_operator_t op, size_t batch_size,
                                               size_t channels, size_t input_stride,
                                               size_t output_stride, pthreadpool_t threadpool);
enum xnn_status xnn_setup_convert_nc_f16_qd8(xnn_operator_t op, const void* input, int8_t* output,
                                             float* row_sum,
                                             struct xnn_quantization_params* quantization_params);

enum xnn_status xnn_create_convert_nc_f32_qd8(uint32_t flags, xnn_operator_t* op_out);
enum xnn_status xnn_reshape_convert_nc_f32_qd8(xnn_operator_t op, size_t batch_size,
                                               size_t channels, size_t input_stride,
                                               size_t output_stride, pthreadpool_t threadpool);
enum xnn_status xnn_setup_convert_nc_f32_qd8(xnn_operator_t op, const float* input, int8_t* output,
                                             float* row_sum,
                                             struct xnn_quantization_params* quantization_params);

// ---- Softmax ----

// Normalizes each row. The output may overlap the input.
enum xnn_status xnn_create_softmax_nc_f16(uint32_t flags, xnn_operator_t* op_out);
enum xnn_status xnn_reshape_softmax_nc_f16(xnn_operator_t op, size_t channels, size_t input_stride,
                                           size_t output_stride, size_t batch_size,
                                           pthreadpool_t threadpool);
enum xnn_status xnn_setup_softmax_nc_f16(xnn_operator_t op, const void* input, void* output);

enum xnn_status xnn_create_softmax_nc_f32(uint32_t flags, xnn_operator_t* op_out);
enum xnn_status xnn_reshape_softmax_nc_f32(xnn_operator_t op, size_t channels, size_t input_stride,
                                           size_t output_stride, size_t batch_size,
                                           pthreadpool_t threadpool);
enum xnn_status xnn_setup_softmax_nc_f32(xnn_operator_t op, const float* input, float* output);

// The output scale must be 1/256 and its zero point 0.
enum xnn_status xnn_create_softmax_nc_qu8(float input_scale, uint8_t output_zero_point,
                                          float output_scale, uint32_t flags,
                                          xnn_operator_t* op_out);
enum xnn_status xnn_reshape_softmax_nc_qu8(xnn_operator_t op, size_t channels, size_t input_stride,
                                           size_t output_stride, size_t batch_size,
                                           pthreadpool_t threadpool);
enum xnn_status xnn_setup_softmax_nc_qu8(xnn_operator_t op, const uint8_t* input, uint8_t* output);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif  // TILEPACK_XNNPACK_H_
