#include "src/operators/packed_weights.h"

#include <string.h>

#include "src/base/error.h"
#include "src/base/hash.h"
#include "src/base/memory.h"
#include "src/base/scratch.h"
#include "src/packing/panels.h"

// Changes whenever packed bytes change meaning, since a caller's cache may outlive the library.
enum { LAYOUT_VERSION = 3 };

static uint64_t hash_text(uint64_t hash, const char* text) {
  return tp_hash(hash, text, strlen(text));
}

// Operators give dense arrays, which end with their last element.
static uint64_t hash_dense(uint64_t hash, struct tp_values array, size_t rows, size_t columns) {
  if (array.type == TP_NONE) {
    return hash;
  }
  const size_t count = (rows - 1) * array.k_stride + (columns - 1) * array.column_stride + 1;
  hash = tp_hash(hash, (const uint64_t[]){array.type, array.k_stride, array.column_stride},
                 3 * sizeof(uint64_t));
  return tp_hash(hash, array.data, (count * tp_type_bits(array.type) + 7) / 8);
}

// Who packs: the release, the architecture, and by a kernel's name the family and instruction set.
// Numbers would not do for those, since they mean something else in another build.
static uint64_t hash_packer(const struct tp_layout* layout) {
  const struct tp_family* family = layout->family;
  const uint64_t shape[] = {family->input_type,    family->weight_type, family->unit_bytes,
                            family->panel_columns, family->k_step,      layout->block_size,
                            layout->bytes};
  const uint64_t hash = tp_hash(LAYOUT_VERSION, shape, sizeof(shape));
  return hash_text(hash_text(hash, TP_VERSION " " TP_ARCHITECTURE), family->kernels[0].name);
}

// Covers all that the packed bytes depend on, so no cache can serve stale ones.
static struct xnn_weights_cache_look_up_key cache_key(const struct tp_weights_source* source,
                                                      const struct tp_layout* layout) {
  const struct tp_layer* layer = &source->layer;
  const uint64_t settings[] = {layer->k,
                               layer->n,
                               layer->encoding,
                               layer->form,
                               layer->input_type,
                               (uint64_t)source->zero_point,
                               (uint64_t)source->input_zero_point};
  const size_t scale_rows = source->block_size != 0 ? layer->k / source->block_size : 1;
  uint64_t hash = tp_hash(hash_packer(layout), settings, sizeof(settings));
  hash =
      tp_hash(hash, (const float[]){source->input_scale, source->output_scale}, 2 * sizeof(float));
  hash = hash_dense(hash, source->values, layer->k, layer->n);
  hash = hash_dense(hash, tp_values_of(&source->bias), 1, layer->n);
  hash = hash_dense(hash, tp_values_of(&source->scales), scale_rows, layer->n);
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
  *weights =
      (struct tp_weights){.layout = tp_lay_out(source, tp_choose_method(&source->layer, source)),
                          .form = source->layer.form,
                          .input_type = source->layer.input_type,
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
  product->packed = data;
  tp_open_finish(&product->finish, &weights->layout, data);
  return xnn_status_success;
}
