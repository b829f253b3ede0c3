// The public calls that make and pack quantized weights, and read any weights back.
#include <stdatomic.h>

#include "src/base/memory.h"
#include "src/base/parallel.h"
#include "src/operators/check_overlap.h"
#include "src/operators/library.h"
#include "src/operators/packed_weights.h"
#include "src/packing/block_weights.h"
#include "src/packing/quantize_weights.h"
#include "src/packing/read_weights.h"
#include "src/packing/unpack_blocks.h"
#include "src/registry/registry.h"

// ---- Checks ----

static enum xnn_status check_sizes(size_t k, size_t n) {
  if (k == 0 || n == 0) {
    return TP_FAIL(invalid_parameter, "%s is 0", k == 0 ? "k" : "n");
  }
  // Generous bounds on the padding and the scales.
  const size_t padded = tp_size_product(tp_min(k, TP_TOO_LARGE) + TP_SUPERBLOCK_K,
                                        tp_min(n, TP_TOO_LARGE) + TP_MAX_STRIP_COLUMNS);
  if (tp_size_product(padded, 2) == TP_TOO_LARGE) {
    return TP_FAIL(invalid_parameter, "k %zu by n %zu is too large to address", k, n);
  }
  return xnn_status_success;
}

static enum xnn_status describe_own(struct tp_block_source* source, enum tp_quantization format,
                                    size_t k, size_t n, size_t block_size, const void* values,
                                    const void* scales) {
  TP_TRY(tp_check_initialized());
  if ((unsigned)format > TP_QB4W) {
    return TP_FAIL(invalid_parameter, "format %d is not a tp_quantization", (int)format);
  }
  TP_TRY(check_sizes(k, n));
  TP_TRY(tp_check_pointer(values, "values"));
  TP_TRY(tp_check_pointer(scales, "scales"));
  if (format == TP_QB4W && (block_size == 0 || block_size % TP_BLOCK_K != 0)) {
    return TP_FAIL(invalid_parameter, "block_size %zu is not a positive multiple of %d", block_size,
                   TP_BLOCK_K);
  }
  *source = (struct tp_block_source){
      tp_own_format(format), k, n, values, scales, format == TP_QB4W ? tp_min(block_size, k) : k};
  return xnn_status_success;
}

static enum xnn_status describe_gguf(struct tp_block_source* source, enum tp_gguf_type type,
                                     size_t k, size_t n, const void* blocks) {
  TP_TRY(tp_check_initialized());
  const struct tp_block_format* format = tp_gguf_format(type);
  if (format == NULL) {
    return TP_FAIL(unsupported_parameter, "type %d is not a tp_gguf_type", (int)type);
  }
  TP_TRY(check_sizes(k, n));
  if (k % format->block_k != 0) {
    return TP_FAIL(invalid_parameter, "k %zu is not a multiple of the %d values in a block of %s",
                   k, format->block_k, format->name);
  }
  *source = (struct tp_block_source){format, k, n, blocks, NULL, format->block_k};
  return xnn_status_success;
}

static struct tp_footprint footprint_of_blocks(const struct tp_block_source* source) {
  return tp_array_footprint(source->blocks, source->n * tp_block_column_bytes(source));
}

// ---- Packing ----

// A task takes whole panels, and enough of them to be worth a thread's waking.
enum { TASK_WEIGHTS = 1 << 18 };

struct packing {
  const struct tp_block_source* source;
  const struct tp_weights* weights;
  size_t task_columns;
  _Atomic size_t* bad_scale;  // The first, or SIZE_MAX.
};

static size_t end_of_task(const struct packing* packing, size_t task) {
  return tp_min((task + 1) * packing->task_columns, packing->source->n);
}

static void check_scales(const void* context, size_t task, void* scratch) {
  (void)scratch;
  const struct packing* packing = context;
  const size_t found =
      tp_find_bad_scale(packing->source, task * packing->task_columns, end_of_task(packing, task));
  size_t known = atomic_load(packing->bad_scale);
  while (found < known && !atomic_compare_exchange_weak(packing->bad_scale, &known, found)) {
  }
}

static void pack_columns(const void* context, size_t task, void* scratch) {
  (void)scratch;
  const struct packing* packing = context;
  tp_pack_blocks(packing->source, &packing->weights->layout, packing->weights->data,
                 task * packing->task_columns, end_of_task(packing, task));
}

static enum xnn_status check_and_pack(const struct tp_block_source* source,
                                      const struct tp_weights* weights, pthreadpool_t pool) {
  _Atomic size_t bad_scale = SIZE_MAX;
  const struct packing packing = {
      source, weights,
      tp_round_up(tp_divide_up(TASK_WEIGHTS, source->k), weights->layout.family->panel_columns),
      &bad_scale};
  const size_t count = tp_divide_up(source->n, packing.task_columns);
  struct tp_tasks tasks = {check_scales, &packing, count, tp_min(count, tp_pool_threads(pool)), 0};
  TP_TRY(tp_run_tasks(tasks, pool, 0));
  const size_t index = bad_scale, scales = tp_block_column_scales(source);
  if (index != SIZE_MAX) {
    return TP_FAIL(invalid_parameter,
                   "block %zu of row %zu of the %s weights has a scale that is not finite",
                   index % scales, index / scales, source->format->name);
  }
  tasks.run = pack_columns;
  return tp_run_tasks(tasks, pool, 0);
}

static struct tp_layout lay_out(const struct tp_block_source* source) {
  return tp_lay_out_blocks(source, tp_kernels.families[source->format->family]);
}

// `memory` is large enough, or NULL.
static enum xnn_status create(const struct tp_block_source* source, void* memory,
                              pthreadpool_t pool, struct tp_weights** weights_out) {
  TP_TRY(tp_check_pointer(weights_out, "weights_out"));
  struct tp_weights* weights = tp_allocate(sizeof(*weights), "tp_weights");
  if (weights == NULL) {
    return xnn_status_out_of_memory;
  }
  *weights = (struct tp_weights){
      .layout = lay_out(source), .form = tp_quantized_input, .is_in_host_memory = memory != NULL};
  weights->data = memory != NULL ? memory : tp_allocate(weights->layout.bytes, "packed weights");
  const enum xnn_status status =
      weights->data != NULL ? check_and_pack(source, weights, pool) : xnn_status_out_of_memory;
  if (status == xnn_status_success) {
    *weights_out = weights;
  } else {
    tp_delete_weights(weights);
  }
  return status;
}

// ---- The calls ----

enum xnn_status tp_quantize_weights(enum tp_quantization format, size_t k, size_t n,
                                    size_t block_size, struct tp_matrix b, void* values,
                                    void* scales) {
  struct tp_block_source to;
  TP_TRY(describe_own(&to, format, k, n, block_size, values, scales));
  TP_TRY(tp_check_matrix(&b, k, n, TP_FLOAT_TYPES, "b"));
  const struct tp_footprint read = tp_matrix_footprint(&b, k, n);
  const struct tp_footprint written_scales = tp_array_footprint(
      scales, n * tp_block_column_scales(&to) * tp_type_bytes(to.format->scales_type));
  TP_TRY(tp_check_apart(footprint_of_blocks(&to), "values", read, "b"));
  TP_TRY(tp_check_apart(written_scales, "scales", read, "b"));
  TP_TRY(tp_check_apart(written_scales, "scales", footprint_of_blocks(&to), "values"));
  return tp_quantize_columns(format, k, n, to.scale_k, &b, values, scales);
}

enum xnn_status tp_pack_quantized_weights(enum tp_quantization format, size_t k, size_t n,
                                          size_t block_size, const void* values, const void* scales,
                                          struct tp_weights** weights_out) {
  struct tp_block_source source;
  TP_TRY(describe_own(&source, format, k, n, block_size, values, scales));
  return create(&source, NULL, NULL, weights_out);
}

enum xnn_status tp_gguf_packed_size(enum tp_gguf_type type, size_t k, size_t n, size_t* bytes_out) {
  struct tp_block_source source;
  TP_TRY(describe_gguf(&source, type, k, n, NULL));
  TP_TRY(tp_check_pointer(bytes_out, "bytes_out"));
  *bytes_out = lay_out(&source).bytes;
  return xnn_status_success;
}

enum xnn_status tp_pack_gguf_weights(enum tp_gguf_type type, size_t k, size_t n, const void* blocks,
                                     void* memory, size_t memory_bytes, pthreadpool_t threadpool,
                                     struct tp_weights** weights_out) {
  struct tp_block_source source;
  TP_TRY(describe_gguf(&source, type, k, n, blocks));
  TP_TRY(tp_check_pointer(blocks, "blocks"));
  if (memory != NULL) {
    const size_t bytes = lay_out(&source).bytes;
    if (memory_bytes < bytes) {
      return TP_FAIL(invalid_parameter, "memory_bytes is %zu, and the packed weights take %zu",
                     memory_bytes, bytes);
    }
    TP_TRY(tp_check_apart(tp_array_footprint(memory, bytes), "memory", footprint_of_blocks(&source),
                          "blocks"));
  }
  return create(&source, memory, threadpool, weights_out);
}

enum xnn_status tp_read_weights_row(const struct tp_weights* weights, size_t row, float* values) {
  TP_TRY(tp_check_pointer(weights, "weights"));
  TP_TRY(tp_check_pointer(values, "values"));
  const struct tp_layout* layout = &weights->layout;
  const bool is_quantized = weights->form == tp_quantized_input;
  if (!is_quantized && layout->family->sum_type != TP_F32) {
    return TP_FAIL(unsupported_parameter, "the weights are f64 or integers");
  }
  if (row >= layout->n) {
    return TP_FAIL(invalid_parameter, "row is %zu, and the weights have %zu", row, layout->n);
  }
  TP_TRY(tp_check_apart(tp_array_footprint(values, layout->k * sizeof(float)), "values",
                        tp_array_footprint(weights->data, layout->bytes), "the packed weights"));
  const tp_float_mode caller = tp_enter_kernel_float_mode();
  (is_quantized ? tp_read_block_column : tp_read_float_column)(layout, weights->data, row, values);
  tp_write_float_mode(caller);
  return xnn_status_success;
}

enum xnn_status tp_unpack_gguf_weights(enum tp_gguf_type type, const struct tp_weights* weights,
                                       void* blocks) {
  TP_TRY(tp_check_pointer(weights, "weights"));
  TP_TRY(tp_check_pointer(blocks, "blocks"));
  const struct tp_layout* layout = &weights->layout;
  struct tp_block_source file;
  TP_TRY(describe_gguf(&file, type, layout->k, layout->n, blocks));
  const struct tp_layout expected = lay_out(&file);
  if (layout->family != expected.family || layout->has_factors != expected.has_factors ||
      layout->block_scales_type != expected.block_scales_type) {
    return TP_FAIL(invalid_parameter, "the weights were not packed from %s", file.format->name);
  }
  TP_TRY(tp_check_apart(footprint_of_blocks(&file), "blocks",
                        tp_array_footprint(weights->data, layout->bytes), "the packed weights"));
  tp_unpack_blocks(file.format, layout, weights->data, blocks);
  return xnn_status_success;
}
