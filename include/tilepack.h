// What Tilepack offers beyond XNNPACK's API: a fused matrix multiply, a fused
// softmax, attention, norms, weight quantization, and a view of the planner's decisions.
//
// Call xnn_initialize() first. Any call here may be made from several threads
// at once. Strides count elements.
#ifndef TILEPACK_H_
#define TILEPACK_H_

#include <pthreadpool.h>
#include <stddef.h>
#include <stdint.h>

#include "xnnpack.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define TP_VERSION "0.1.0"

// Trades some accuracy of f16 products for about twice the speed: block-scaled
// int16 on x86, f16 sums on Arm. See docs/accuracy.md.
#define TP_FLAG_FAST_F16 0x40000000

// The same for f32 and bf16 weights, which it keeps as block-scaled int16 on x86. The relative
// error is about 1e-4.
#define TP_FLAG_FAST_F32 0x20000000

// ---- Errors ----

// Why this thread's latest failed call failed, or "" if none has.
const char* tp_last_error(void);

// Lets a library built on Tilepack report through tp_last_error(). The text is copied.
void tp_set_last_error(const char* message);

// ---- Matrices ----

enum tp_type {
  TP_NONE,      // An absent operand.
  TP_CONSTANT,  // Every element is tp_matrix.value.
  TP_F16,
  TP_BF16,
  TP_F32,
  TP_F64,
  TP_I8,
  TP_U8,
  TP_I32,
  // GGUF's Q8_0: each 32 values are an f16 scale and 32 int8. Only for attention's keys and values.
  TP_I8_BLOCKS,
};

// Element (i, j) is data[i * row_stride + j * column_stride]. A stride of 0
// repeats a row or a column. The sizes come from the call that uses the matrix.
struct tp_matrix {
  enum tp_type type;
  const void* data;
  size_t row_stride;
  size_t column_stride;
  double value;
};

static inline struct tp_matrix tp_strided(enum tp_type type, const void* data, size_t row_stride,
                                          size_t column_stride) {
  const struct tp_matrix matrix = {type, data, row_stride, column_stride, 0.0};
  return matrix;
}

static inline struct tp_matrix tp_row_major(enum tp_type type, const void* data,
                                            size_t row_stride) {
  return tp_strided(type, data, row_stride, 1);
}

// The transpose of a row-major array, such as [n][k] weights.
static inline struct tp_matrix tp_column_major(enum tp_type type, const void* data,
                                               size_t column_stride) {
  return tp_strided(type, data, 1, column_stride);
}

static inline struct tp_matrix tp_per_row(enum tp_type type, const void* data) {
  return tp_strided(type, data, 1, 0);
}

static inline struct tp_matrix tp_per_column(enum tp_type type, const void* data) {
  return tp_strided(type, data, 0, 1);
}

static inline struct tp_matrix tp_constant(double value) {
  const struct tp_matrix matrix = {TP_CONSTANT, NULL, 0, 0, value};
  return matrix;
}

// ---- Packed weights ----

// The right-hand side of a product in the kernels' own layout. It never
// changes, so any number of threads may use it at once.
struct tp_weights;

// Copies the k x n matrix `b`, for products whose left-hand side has `input_type`. TP_F32 also
// serves f16 and bf16, though some processors have faster kernels for those.
// flags: TP_FLAG_FAST_F16, TP_FLAG_FAST_F32, XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC.
enum xnn_status tp_pack_weights(size_t k, size_t n, struct tp_matrix b, enum tp_type input_type,
                                uint32_t flags, struct tp_weights** weights_out);

// The bytes that the packed copy takes.
size_t tp_weights_size(const struct tp_weights* weights);

// Accepts NULL.
void tp_delete_weights(struct tp_weights* weights);

// ---- Quantized weights ----
//
// A product with these takes f16, bf16 or f32 input, quantizes each 32 values of a row to int8 on
// the way, and gives f32 sums. See docs/quantized.md.

// Symmetric formats, laid out as the qd8 operators take them: values are [n][k],
// and 4-bit rows take (k + 1) / 2 bytes with zero point 8.
enum tp_quantization {
  TP_QC8W,  // 8 bits, with f32 scales [n].
  TP_QC4W,  // 4 bits, with f32 scales [n].
  TP_QB4W,  // 4 bits, with bf16 scales [n][k / block_size, rounded up].
};

// Quantizes the k x n matrix `b` (f16, bf16 or f32; finite) into `values` and
// `scales`. Only TP_QB4W reads block_size, a multiple of 32.
enum xnn_status tp_quantize_weights(enum tp_quantization format, size_t k, size_t n,
                                    size_t block_size, struct tp_matrix b, void* values,
                                    void* scales);

// Copies quantized weights.
enum xnn_status tp_pack_quantized_weights(enum tp_quantization format, size_t k, size_t n,
                                          size_t block_size, const void* values, const void* scales,
                                          struct tp_weights** weights_out);

// The block formats of GGUF files, by the numbers that those files and ggml give them.
enum tp_gguf_type {
  TP_GGUF_Q4_0 = 2,
  TP_GGUF_Q4_1 = 3,
  TP_GGUF_Q5_0 = 6,
  TP_GGUF_Q5_1 = 7,
  TP_GGUF_Q8_0 = 8,
  TP_GGUF_Q2_K = 10,
  TP_GGUF_Q3_K = 11,
  TP_GGUF_Q4_K = 12,
  TP_GGUF_Q5_K = 13,
  TP_GGUF_Q6_K = 14,
  TP_GGUF_IQ4_NL = 20,
  TP_GGUF_IQ4_XS = 23,
  TP_GGUF_MXFP4 = 39,
};

// The bytes that tp_pack_gguf_weights() needs, or why it would refuse this type or these sizes.
enum xnn_status tp_gguf_packed_size(enum tp_gguf_type type, size_t k, size_t n, size_t* bytes_out);

// Copies n rows of k weights, whose blocks lie as in the file. Every weight keeps its value.
// The copy goes to `memory`, which must outlive the weights, or if that is NULL to an allocation.
// Its bytes are for this process only, and are not a format to store.
enum xnn_status tp_pack_gguf_weights(enum tp_gguf_type type, size_t k, size_t n, const void* blocks,
                                     void* memory, size_t memory_bytes, pthreadpool_t threadpool,
                                     struct tp_weights** weights_out);

// Gives the k values of one of the n rows that weights were packed from, as an embedding that is
// tied to them needs. It takes f16, bf16 and f32 weights too, as rounded by a fast flag if any.
enum xnn_status tp_read_weights_row(const struct tp_weights* weights, size_t row, float* values);

// Gives back, byte for byte, the blocks of this type that tp_pack_gguf_weights() was given.
enum xnn_status tp_unpack_gguf_weights(enum tp_gguf_type type, const struct tp_weights* weights,
                                       void* blocks);

// ---- Fused matrix multiply ----
//
// tp_gemm() applies a list of steps to an m x n matrix of sums `s`, one tile at a
// time, while the tile is in cache. `s` starts at zero. A list holds one or two
// products and ends with its only store.
//
//   operands of the products      s     other operands     stores
//   f16, bf16, f32 in any mix     f32   f16, bf16, f32     f16, bf16, f32
//   f64                           f64   f64                f64
//   i32 x i32, i8 x i8            i32   i8, u8, i32        i8, u8 (saturating), i32
//
// Integer arithmetic wraps. TP_CONSTANT suits every operand but those of a
// product and a store. The output may share memory with an elementwise operand
// that has the same type and layout, and with nothing else.

#define TP_MAX_STEPS 32

enum tp_step_kind {
  TP_START = 1,      // s = x: a bias, or the existing output. Only as the first step.
  TP_PRODUCT,        // s += x[m][k] * y[k][n], or x * weights.
  TP_ADD,            // s += x
  TP_SUBTRACT,       // s -= x
  TP_SUBTRACT_FROM,  // s = x - s
  TP_MULTIPLY,       // s *= x
  TP_MIN,            // s = min(s, x), or NaN if either is.
  TP_MAX,            // s = max(s, x), or NaN if either is.
  TP_ADD_OUTER,      // s += x * y by element, typically per row times per column.
  TP_LEAKY_RELU,     // Floats: s = s < 0 ? s * x : s
  TP_GELU,           // Floats: the erf form.
  TP_GELU_TANH,      // Floats: the tanh form.
  TP_SILU,           // Floats.
  TP_SIGMOID,        // Floats.
  TP_TANH,           // Floats.
  TP_SHIFT_LEFT,     // Integers: s <<= x, a constant from 0 to 31.
  TP_SHIFT_RIGHT,    // Integers: s >>= x, likewise, rounding down.
  TP_REQUANTIZE,  // Integers: s = round(s * x) exactly, saturating; x is f32, or a constant rounded
                  // to f32.
  TP_STORE,       // x = s, converted to the type of x.
  TP_MULTIPLY_PRODUCT,  // s *= x + a * y, or x + a * weights, where a is the first product's x.
};

enum tp_rounding { TP_TIES_TO_EVEN, TP_TIES_AWAY, TP_TIES_UP };

struct tp_step {
  enum tp_step_kind kind;
  enum tp_rounding rounding;  // TP_REQUANTIZE
  struct tp_matrix x;
  struct tp_matrix y;
  size_t k;                          // TP_PRODUCT with y; may be 0.
  const struct tp_weights* weights;  // Either product, in place of y and k.
};

// Any step that takes one operand, such as tp_apply(TP_ADD, residual).
static inline struct tp_step tp_apply(enum tp_step_kind kind, struct tp_matrix x) {
  const struct tp_step step = {kind, TP_TIES_TO_EVEN, x, {TP_NONE, NULL, 0, 0, 0.0}, 0, NULL};
  return step;
}

// Any step that takes no operand, such as tp_activation(TP_GELU).
static inline struct tp_step tp_activation(enum tp_step_kind kind) {
  return tp_apply(kind, tp_strided(TP_NONE, NULL, 0, 0));
}

static inline struct tp_step tp_start(struct tp_matrix x) { return tp_apply(TP_START, x); }

static inline struct tp_step tp_product(struct tp_matrix a, struct tp_matrix b, size_t k) {
  struct tp_step step = tp_apply(TP_PRODUCT, a);
  step.y = b;
  step.k = k;
  return step;
}

static inline struct tp_step tp_packed_product(struct tp_matrix a,
                                               const struct tp_weights* weights) {
  struct tp_step step = tp_apply(TP_PRODUCT, a);
  step.weights = weights;
  return step;
}

// The second half of a gated layer, act(a * W1) * (a * W2), with the first product's a and k.
// `bias` is per column or a constant.
static inline struct tp_step tp_times_product(struct tp_matrix b, struct tp_matrix bias) {
  struct tp_step step = tp_apply(TP_MULTIPLY_PRODUCT, bias);
  step.y = b;
  return step;
}

static inline struct tp_step tp_times_packed_product(const struct tp_weights* weights,
                                                     struct tp_matrix bias) {
  struct tp_step step = tp_apply(TP_MULTIPLY_PRODUCT, bias);
  step.weights = weights;
  return step;
}

static inline struct tp_step tp_add_outer(struct tp_matrix x, struct tp_matrix y) {
  struct tp_step step = tp_apply(TP_ADD_OUTER, x);
  step.y = y;
  return step;
}

static inline struct tp_step tp_requantize(struct tp_matrix scale, enum tp_rounding rounding) {
  struct tp_step step = tp_apply(TP_REQUANTIZE, scale);
  step.rounding = rounding;
  return step;
}

static inline struct tp_step tp_store(struct tp_matrix output) {
  return tp_apply(TP_STORE, output);
}

// Runs the steps, or refuses them before writing anything. A repeated call allocates nothing.
// flags: XNN_FLAG_DONT_SPIN_WORKERS; XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC; TP_FLAG_FAST_F16, for
// plain f16 weights on Arm. Packed weights follow the flags that they were packed with.
enum xnn_status tp_gemm(size_t m, size_t n, const struct tp_step* steps, size_t step_count,
                        uint32_t flags, pthreadpool_t threadpool);

// Returns what tp_gemm() would, without touching any matrix.
enum xnn_status tp_gemm_check(size_t m, size_t n, const struct tp_step* steps, size_t step_count,
                              uint32_t flags);

// ---- Fused softmax ----

// Row i sees only channels 0 to i + causal_offset; the others count as -infinity and are not read.
#define TP_SOFTMAX_CAUSAL 0x1
// Gives the logarithm of the result.
#define TP_SOFTMAX_LOG 0x2
// A row that is all -infinity gives zeros (-infinity with TP_SOFTMAX_LOG) instead of NaN.
// A NaN in a row still spreads.
#define TP_SOFTMAX_ZERO_MASKED_ROWS 0x4

// output = softmax(scale * input + mask) along each row. The output may be the input, with
// the same stride, but not the mask.
struct tp_softmax_problem {
  size_t rows;
  size_t channels;
  enum tp_type type;  // Of input and output: f16, bf16 or f32.
  const void* input;
  size_t input_stride;
  void* output;
  size_t output_stride;
  float scale;            // 1 / temperature, a normal number. 0 stands for 1.
  struct tp_matrix mask;  // f16, bf16 or f32, or TP_NONE.
  ptrdiff_t causal_offset;
  uint32_t flags;  // TP_SOFTMAX_*, XNN_FLAG_DONT_SPIN_WORKERS, XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC
};

enum xnn_status tp_softmax(const struct tp_softmax_problem* problem, pthreadpool_t threadpool);

// Returns what tp_softmax() would, without touching any matrix.
enum xnn_status tp_softmax_check(const struct tp_softmax_problem* problem);

// ---- Attention ----

// Element (b, h, p, c) is data[b * batch_stride + h * head_stride + p * position_stride + c]. A
// stride of 0 repeats. For TP_I8_BLOCKS, strides and sizes are multiples of 32.
struct tp_tensor {
  enum tp_type type;
  const void* data;
  size_t batch_stride;
  size_t head_stride;
  size_t position_stride;
};

// A dense [batch][heads][positions][size] array.
static inline struct tp_tensor tp_by_head(enum tp_type type, const void* data, size_t heads,
                                          size_t positions, size_t size) {
  const struct tp_tensor tensor = {type, data, heads * positions * size, positions * size, size};
  return tensor;
}

// A [batch][positions][row_stride] array with the heads side by side, as in a projection's output.
static inline struct tp_tensor tp_by_position(enum tp_type type, const void* data, size_t positions,
                                              size_t row_stride, size_t size) {
  const struct tp_tensor tensor = {type, data, positions * row_stride, size, row_stride};
  return tensor;
}

// A query sees no key after its own position. The last query is at the position of the last key.
#define TP_ATTENTION_CAUSAL 0x1

// output = softmax(scale * q * k^T + mask) * v, for each head of each sequence. A query that sees
// no key gives zeros. The output may be the same tensor as q. See docs/attention.md.
struct tp_attention_problem {
  size_t batch_size;
  size_t heads;
  size_t kv_heads;  // Each serves heads / kv_heads heads in a row. 0 stands for `heads`.
  size_t queries;
  size_t keys;
  size_t head_size;
  size_t value_size;        // 0 stands for head_size.
  struct tp_tensor q;       // [batch_size][heads][queries][head_size]: f16, bf16 or f32.
  struct tp_tensor k;       // [batch_size][kv_heads][keys][head_size]: those, or TP_I8_BLOCKS.
  struct tp_tensor v;       // [batch_size][kv_heads][keys][value_size]: likewise.
  struct tp_tensor output;  // [batch_size][heads][queries][value_size]: f16, bf16 or f32.
  // [batch_size][heads][queries][keys], or TP_NONE. Floats are added, and -infinity hides a key.
  // In TP_U8, 0 hides a key and any other value leaves it.
  struct tp_tensor mask;
  const size_t* key_lengths;  // How many of the keys each sequence has, or NULL for all.
  size_t window;              // Unless 0, hides the keys this far or farther from the query.
  float scale;                // 0 stands for 1 / sqrt(head_size).
  float softcap;              // Unless 0, a score s becomes softcap * tanh(s / softcap).
  const float* sinks;         // For each head, the logit of a key whose value is 0; or NULL.
  // TP_ATTENTION_CAUSAL, TP_FLAG_FAST_F16, TP_FLAG_FAST_F32, XNN_FLAG_DONT_SPIN_WORKERS,
  // XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC
  uint32_t flags;
};

enum xnn_status tp_attention(const struct tp_attention_problem* problem, pthreadpool_t threadpool);

// Returns what tp_attention() would. Of the arrays, it reads only key_lengths.
enum xnn_status tp_attention_check(const struct tp_attention_problem* problem);

// ---- Norms ----

// Each row of x = input + residual is normalized, multiplied by `weight` and added to `bias`.
// Matrices are f16, bf16 or f32, with a column stride of 1. `output` and `sum` may each be the same
// matrix as `input` or `residual`.
struct tp_norm_problem {
  size_t rows;
  size_t channels;
  struct tp_matrix input;
  struct tp_matrix residual;  // Of the input's type, or TP_NONE.
  struct tp_matrix sum;       // Receives x, in the input's type; or TP_NONE. Needs a residual.
  struct tp_matrix weight;    // tp_per_column(), or TP_NONE.
  struct tp_matrix bias;      // Likewise.
  struct tp_matrix output;
  float epsilon;   // May be 0: a row without any spread then normalizes to zeros.
  uint32_t flags;  // XNN_FLAG_DONT_SPIN_WORKERS
};

// Normalizes to (x - mean(x)) / sqrt(variance(x) + epsilon).
enum xnn_status tp_layer_norm(const struct tp_norm_problem* problem, pthreadpool_t threadpool);

// Normalizes to x / sqrt(mean(x * x) + epsilon).
enum xnn_status tp_rms_norm(const struct tp_norm_problem* problem, pthreadpool_t threadpool);

// Returns what either norm would, without touching any matrix.
enum xnn_status tp_norm_check(const struct tp_norm_problem* problem);

// ---- Threads ----

// How many cores this thread, and threads that it starts, may use: those of its affinity, within
// the process's cgroup quota. It is the size that a pool should have.
size_t tp_available_cores(void);

// Threads that a program already has, such as an OpenMP team. See docs/hosting.md.
struct tp_threads {
  // How many can work at once, the calling thread included if it takes part.
  size_t count;
  // Calls work(argument, index) once for each index below `count`, which is never above the count
  // of threads, and returns when all are done. They may run on any threads, in any order.
  void (*parallel_for)(void* context, size_t count, void (*work)(void* argument, size_t index),
                       void* argument);
  void* context;
};

// Returns a handle that Tilepack's calls take in place of a pool, and that pthreadpool's own calls
// do not. It only points to `threads`, and is never destroyed. If `threads` or its parallel_for is
// NULL, so is the handle.
pthreadpool_t tp_lend_threads(const struct tp_threads* threads);

// ---- Kernels and plans ----

// The best instruction set in use, as TILEPACK_MAX_ISA would name it; NULL before xnn_initialize().
const char* tp_instruction_set(void);

// How a call is carried out. TILEPACK_VERBOSE=1 prints the same for each product planned.
struct tp_plan_info {
  const char* kernel;  // Valid for the life of the process.
  size_t block_m;
  size_t block_n;
  size_t block_k;
  size_t threads;
  double predicted_seconds;
};

// For an operator that has been reshaped.
enum xnn_status tp_operator_plan(xnn_operator_t op, struct tp_plan_info* info_out);

// The kernel of tp_operator_plan(), or NULL where that call fails.
const char* tp_operator_kernel(xnn_operator_t op);

// For the first product of a list of steps.
enum xnn_status tp_gemm_plan(size_t m, size_t n, const struct tp_step* steps, size_t step_count,
                             uint32_t flags, pthreadpool_t threadpool,
                             struct tp_plan_info* info_out);

// Refits the cost model to this machine in under half a second. Operators may
// run meanwhile, and pick up the new figures at their next reshape. No result changes.
enum xnn_status tp_calibrate(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif  // TILEPACK_H_
