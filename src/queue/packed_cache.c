#include "src/queue/packed_cache.h"

#include <stdlib.h>

enum {
  // A cache holds at most this many times its buffer's elements, so that memory stays bounded
  // when every task takes another matrix from the buffer.
  MAX_COPIES = 4,
  // A smaller matrix is charged this much, for its padding and bookkeeping.
  MIN_CHARGED_ELEMENTS = 1024,
};

struct entry {
  struct tp_q_node elements;
  size_t k, n, row_stride, column_stride;
  enum tp_type input_type;
  uint32_t flags;
  struct tp_weights* weights;
};

struct tp_q_packed_cache {
  pthread_mutex_t lock;  // Held while packing, so that a second worker waits for the same copy.
  struct tp_q_node* entries;
  size_t free_elements;
};

static size_t charge_for(const struct entry* entry) {
  size_t elements = 0;
  if (__builtin_mul_overflow(entry->k, entry->n, &elements)) {
    return SIZE_MAX;
  }
  return elements > MIN_CHARGED_ELEMENTS ? elements : MIN_CHARGED_ELEMENTS;
}

static void drop(struct tp_q_packed_cache* cache, struct entry* entry) {
  tp_q_remove(&cache->entries, &entry->elements);
  cache->free_elements += charge_for(entry);
  tp_delete_weights(entry->weights);
  free(entry);
}

struct tp_q_packed_cache* tp_q_new_packed_cache(size_t buffer_elements) {
  struct tp_q_packed_cache* cache = calloc(1, sizeof(*cache));
  if (cache != NULL) {
    pthread_mutex_init(&cache->lock, NULL);
    cache->free_elements = MAX_COPIES * (buffer_elements + MIN_CHARGED_ELEMENTS);
  }
  return cache;
}

void tp_q_delete_packed_cache(struct tp_q_packed_cache* cache) {
  while (cache->entries != NULL) {
    drop(cache, (struct entry*)cache->entries);
  }
  pthread_mutex_destroy(&cache->lock);
  free(cache);
}

static bool is_same(const struct entry* a, const struct entry* b) {
  return a->elements.region.start == b->elements.region.start && a->k == b->k && a->n == b->n &&
         a->row_stride == b->row_stride && a->column_stride == b->column_stride &&
         a->input_type == b->input_type && a->flags == b->flags;
}

static const struct tp_weights* find(struct tp_q_packed_cache* cache, const struct entry* wanted) {
  const struct tp_q_node* node = tp_q_find(cache->entries, &wanted->elements.region);
  while (node != NULL && !is_same((const struct entry*)node, wanted)) {
    node = node->next_found;
  }
  return node != NULL ? ((const struct entry*)node)->weights : NULL;
}

static const struct tp_weights* pack(struct tp_q_packed_cache* cache, const struct entry* wanted,
                                     struct tp_matrix source) {
  struct entry* entry = charge_for(wanted) <= cache->free_elements ? malloc(sizeof(*entry)) : NULL;
  if (entry == NULL) {
    return NULL;
  }
  *entry = *wanted;
  if (tp_pack_weights(entry->k, entry->n, source, entry->input_type, entry->flags,
                      &entry->weights) != xnn_status_success) {
    free(entry);
    return NULL;
  }
  tp_q_insert(&cache->entries, &entry->elements);
  cache->free_elements -= charge_for(entry);
  return entry->weights;
}

const struct tp_weights* tp_q_find_or_pack(struct tp_q_packed_cache* cache,
                                           const struct tp_q_gemm* gemm,
                                           const struct tp_step* product,
                                           const struct tp_q_region* region,
                                           atomic_uint_least64_t* packings) {
  // Every flag but the one about threads may change how weights are packed.
  const struct entry wanted = {.elements.region = *region,
                               .k = product->k,
                               .n = gemm->n,
                               .row_stride = product->y.row_stride,
                               .column_stride = product->y.column_stride,
                               .input_type = product->x.type,
                               .flags = gemm->flags & ~(uint32_t)XNN_FLAG_DONT_SPIN_WORKERS};
  pthread_mutex_lock(&cache->lock);
  const struct tp_weights* weights = find(cache, &wanted);
  if (weights == NULL) {
    weights = pack(cache, &wanted, product->y);
    *packings += weights != NULL;
  }
  pthread_mutex_unlock(&cache->lock);
  return weights;
}

void tp_q_drop_packed(struct tp_q_packed_cache* cache, const struct tp_q_region* region) {
  pthread_mutex_lock(&cache->lock);
  for (struct tp_q_node* next = tp_q_find(cache->entries, region); next != NULL;) {
    struct entry* entry = (struct entry*)next;
    next = next->next_found;
    drop(cache, entry);
  }
  pthread_mutex_unlock(&cache->lock);
}
