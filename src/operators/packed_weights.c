#include "src/operators/packed_weights.h"

#include "src/base/error.h"
#include "src/base/hash.h"
#include "src/base/memory.h"
#include "src/base/scratch.h"
#include "src/packing/panels.h"

// Changes whenever packed bytes change meaning, since a caller's cache may outlive the library.
enum { LAYOUT_VERSION = 1 };

// Operators give dense arrays, which end with their last element.
static uint64_t hash_dense(uint64_t hash, const struct tp_matrix* matrix, size_t rows,
                           size_t columns) {
  if (matrix->type == TP_NONE) {
    return hash;
  }
  const size_t count = (rows - 1) * matrix->row_stride + (columns - 1) * matrix->column_stride + 1;
  return tp_hash(hash, matrix->data, (count * tp_type_bits(matrix->type) + 7) / 8);
}

// Covers all that the packed bytes depend on, so no cache can serve stale ones.
static struct xnn_weights_cache_look_up_key cache_key(const struct tp_weights_source* source,
                                                      const struct tp_layout* layout) {
  const uint64_t settings[] = {
      layout->family->id,
      layout->family->isa,
      layout->bytes,
      source->k,
      source->n,
      source->block_k,
      source->form,
      source->input_type,
      source->values.type,
      source->values.row_stride,
      source->bias.type,
      source->scales.type,
      source->scales.column_stride,
      (uint64_t)source->zero_point,
      (uint64_t)source->input_zero_point,
  };
  uint64_t hash = tp_hash(LAYOUT_VERSION, settings, sizeof(settings));
  hash =
      tp_hash(hash, (const float[]){source->input_scale, source->output_scale}, 2 * sizeof(float));
  hash = hash_dense(hash, &source->values, source->k, source->n);
  hash = hash_dense(hash, &source->bias, 1, source->n);
  hash = hash_dense(hash, &source->scales, source->block_k != 0 ? source->k / source->block_k : 1,
                    source->n);
  return (struct xnn_weights_cache_look_up_key){(uint32_t)hash, source->values.data,
                                                source->bias.data, (uint32_t)(hash >> 32)};
}

static enum xnn_status store_in_cache(struct tp_weights* weights,
                                      const struct tp_weights_source* source) {
  xnn_weights_cache_t cache = weights->cache;
  if (cache->look_up == NULL || cache->reserve_space == NULL || cache->look_up_or_insert == NULL ||
      cache->is_finalized == NULL || cache->offset_to_addr == NULL) {
    return TP_FAIL(invalid_parameter, "weights_cache has a NULL function");
  }
  const struct xnn_weights_cache_look_up_key key = cache_key(source, &weights->layout);
  weights->cache_offset = cache->look_up(cache->context, &key);
  if (weights->cache_offset != SIZE_MAX) {
    return xnn_status_success;
  }
  const size_t bytes = weights->layout.bytes;
  // This comes first, because a cache may stay locked from reserve_space to look_up_or_insert.
  struct tp_scratch work;
  TP_TRY(tp_scratch_acquire(&work, TP_PACKING_BYTES));
  char* space = cache->reserve_space(cache->context, bytes);
  if (space != NULL) {
    tp_pack(source, &weights->layout, space, work.data);
    weights->cache_offset = cache->look_up_or_insert(cache->context, &key, space, bytes);
  }
  tp_scratch_release(&work);
  if (weights->cache_offset != SIZE_MAX) {
    return xnn_status_success;
  }
  if (cache->is_finalized(cache->context)) {
    return TP_FAIL(invalid_state, "weights_cache is finalized, and cannot take these weights");
  }
  return TP_FAIL(out_of_memory, "out of memory: weights_cache has no room for %zu bytes", bytes);
}

enum xnn_status tp_store_weights(struct tp_weights* weights, const struct tp_weights_source* source,
                                 xnn_weights_cache_t cache) {
  *weights = (struct tp_weights){.layout = tp_lay_out(source, tp_choose_family(source)),
                                 .form = source->form,
                                 .input_type = source->input_type,
                                 .cache = cache};
  if (cache != NULL) {
    return store_in_cache(weights, source);
  }
  struct tp_scratch work;
  TP_TRY(tp_scratch_acquire(&work, TP_PACKING_BYTES));
  weights->data = tp_allocate(source->groups * weights->layout.bytes, "packed weights");
  if (weights->data != NULL) {
    tp_pack(source, &weights->layout, weights->data, work.data);
  }
  tp_scratch_release(&work);
  return weights->data != NULL ? xnn_status_success : xnn_status_out_of_memory;
}

void tp_describe_weights(struct tp_product* product, const struct tp_weights* weights) {
  product->layout = weights->layout;
  product->is_packed = true;
}

void tp_describe_plain_weights(struct tp_product* product, size_t k, size_t n, uint32_t flags) {
  const struct tp_family* family = tp_family_for(product->a.type, product->b.type, k, n, flags);
  product->layout =
      (struct tp_layout){.family = family, .k = k, .n = n, .block_k = family->block_k};
}

enum xnn_status tp_locate_weights(struct tp_product* product, const struct tp_weights* weights) {
  xnn_weights_cache_t cache = weights->cache;
  const char* data = weights->data;
  if (cache != NULL) {
    if (!cache->is_finalized(cache->context)) {
      return TP_FAIL(invalid_state, "weights_cache is not finalized");
    }
    data = cache->offset_to_addr(cache->context, weights->cache_offset);
    if (data == NULL) {
      return TP_FAIL(invalid_state, "weights_cache has no address for offset %zu",
                     weights->cache_offset);
    }
  }
  product->b.data = data;
  tp_open_finish(&product->finish, &weights->layout, data);
  return xnn_status_success;
}
