// The built-in weights cache. Each entry is an allocation of its own, and its offset is its
// address.
#include <pthread.h>
#include <string.h>

#include "src/base/error.h"
#include "src/base/hash.h"
#include "src/base/memory.h"
#include "src/operators/library.h"

enum { BUCKETS = 256 };

struct entry {
  struct entry* next;
  char* data;
  size_t bytes;
  uint64_t hash;
};

struct cache {
  struct xnn_weights_cache_provider provider;
  pthread_mutex_t mutex;
  bool is_finalized;
  bool is_closed;          // Finalized hard.
  struct entry* reserved;  // Being filled, perhaps by several threads.
  struct entry* stored[BUCKETS];
};

static void free_entries(struct entry* entry) {
  while (entry != NULL) {
    struct entry* next = entry->next;
    tp_free(entry->data);
    tp_free(entry);
    entry = next;
  }
}

// Weights are matched by their packed bytes, never by a key.
static size_t look_up(void* context, const struct xnn_weights_cache_look_up_key* key) {
  (void)context, (void)key;
  return SIZE_MAX;
}

static void* reserve_space(void* context, size_t bytes) {
  struct cache* cache = context;
  char* data = NULL;
  pthread_mutex_lock(&cache->mutex);
  struct entry* entry = cache->is_closed ? NULL : tp_allocate(sizeof(*entry), "the weights cache");
  if (entry != NULL) {
    data = tp_allocate(bytes, "the weights cache");
  }
  if (data != NULL) {
    *entry = (struct entry){.next = cache->reserved, .data = data};
    cache->reserved = entry;
  } else {
    tp_free(entry);
  }
  pthread_mutex_unlock(&cache->mutex);
  return data;
}

static struct entry* take_reserved(struct cache* cache, const void* data) {
  struct entry** link = &cache->reserved;
  while (*link != NULL && (*link)->data != data) {
    link = &(*link)->next;
  }
  struct entry* entry = *link;
  if (entry != NULL) {
    *link = entry->next;
    entry->next = NULL;
  }
  return entry;
}

static size_t look_up_or_insert(void* context, const struct xnn_weights_cache_look_up_key* key,
                                void* data, size_t bytes) {
  (void)key;
  struct cache* cache = context;
  const uint64_t hash = tp_hash(0, data, bytes);
  pthread_mutex_lock(&cache->mutex);
  struct entry* candidate = take_reserved(cache, data);
  struct entry** link = &cache->stored[hash % BUCKETS];
  while (*link != NULL && ((*link)->hash != hash || (*link)->bytes != bytes ||
                           memcmp((*link)->data, data, bytes) != 0)) {
    link = &(*link)->next;
  }
  if (*link == NULL && candidate != NULL && !cache->is_finalized) {
    *candidate = (struct entry){NULL, data, bytes, hash};
    *link = candidate;
    candidate = NULL;
  }
  const size_t offset = *link != NULL ? (size_t)(*link)->data : SIZE_MAX;
  pthread_mutex_unlock(&cache->mutex);
  free_entries(candidate);
  return offset;
}

static bool is_finalized(void* context) {
  struct cache* cache = context;
  pthread_mutex_lock(&cache->mutex);
  const bool answer = cache->is_finalized;
  pthread_mutex_unlock(&cache->mutex);
  return answer;
}

static void* offset_to_addr(void* context, size_t offset) {
  (void)context;
  return (void*)offset;  // NOLINT(performance-no-int-to-ptr)
}

static enum xnn_status delete_cache(void* context) {
  struct cache* cache = context;
  free_entries(cache->reserved);
  for (size_t bucket = 0; bucket < BUCKETS; bucket++) {
    free_entries(cache->stored[bucket]);
  }
  pthread_mutex_destroy(&cache->mutex);
  tp_free(cache);
  return xnn_status_success;
}

enum xnn_status xnn_create_weights_cache(xnn_weights_cache_t* weights_cache_out) {
  TP_TRY(tp_check_initialized());
  TP_TRY(tp_check_pointer(weights_cache_out, "weights_cache_out"));
  struct cache* cache = tp_allocate(sizeof(*cache), "the weights cache");
  if (cache == NULL) {
    return xnn_status_out_of_memory;
  }
  *cache = (struct cache){
      .provider = {cache, look_up, reserve_space, look_up_or_insert, is_finalized, offset_to_addr,
                   delete_cache, NULL},
      .mutex = PTHREAD_MUTEX_INITIALIZER,
  };
  *weights_cache_out = &cache->provider;
  return xnn_status_success;
}

enum xnn_status xnn_create_weights_cache_with_size(size_t size,
                                                   xnn_weights_cache_t* weights_cache_out) {
  (void)size;
  return xnn_create_weights_cache(weights_cache_out);
}

enum xnn_status xnn_finalize_weights_cache(
    xnn_weights_cache_t weights_cache, enum xnn_weights_cache_finalization_kind finalization_kind) {
  TP_TRY(tp_check_pointer(weights_cache, "weights_cache"));
  if (weights_cache->delete_cache != delete_cache) {
    return TP_FAIL(
        invalid_parameter,
        "weights_cache is not from xnn_create_weights_cache(); its own provider must finalize it");
  }
  if ((unsigned)finalization_kind > xnn_weights_cache_finalization_kind_soft) {
    return TP_FAIL(invalid_parameter, "finalization_kind %d is neither hard nor soft",
                   (int)finalization_kind);
  }
  struct cache* cache = weights_cache->context;
  pthread_mutex_lock(&cache->mutex);
  const bool was_finalized = cache->is_finalized;
  cache->is_closed |=
      !was_finalized && finalization_kind == xnn_weights_cache_finalization_kind_hard;
  cache->is_finalized = true;
  pthread_mutex_unlock(&cache->mutex);
  return was_finalized ? TP_FAIL(invalid_state, "weights_cache is already finalized")
                       : xnn_status_success;
}

bool xnn_weights_cache_is_finalized(xnn_weights_cache_t cache) {
  return cache != NULL && cache->is_finalized != NULL && cache->is_finalized(cache->context);
}

enum xnn_status xnn_delete_weights_cache(xnn_weights_cache_t weights_cache) {
  if (weights_cache == NULL || weights_cache->delete_cache == NULL) {
    return xnn_status_success;
  }
  return weights_cache->delete_cache(weights_cache->context);
}
