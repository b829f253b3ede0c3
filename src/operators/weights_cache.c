// The built-in weights cache. Each entry is an allocation of its own, and its offset is the address
// of its weights. There is no lock, so no caller waits for another and a fork can come at any time.
#include <stdatomic.h>
#include <string.h>

#include "src/base/error.h"
#include "src/base/hash.h"
#include "src/base/memory.h"
#include "src/operators/library.h"

enum { BRANCH_BITS = 2, BRANCHES = 1 << BRANCH_BITS };

// Stored entries form a tree, in which each level branches on the next bits of their hash. It only
// ever gains leaves, and needs no rebalancing. An entry's weights follow it, a cache line on.
struct entry {
  _Atomic(struct entry*) children[BRANCHES];
  size_t bytes;
  uint64_t hash;
};

_Static_assert(sizeof(struct entry) <= TP_CACHE_LINE, "an entry fits before its weights");

static char* weights_of(struct entry* entry) { return (char*)entry + TP_CACHE_LINE; }

// Holds an entry while a thread fills it. Emptied ones are used again, so there are only as many as
// there were threads at work at once.
struct reservation {
  struct reservation* next;
  _Atomic(struct entry*) entry;
};

enum state { OPEN, FINALIZED_SOFT, FINALIZED_HARD };

struct cache {
  struct xnn_weights_cache_provider provider;
  _Atomic(enum state) state;
  _Atomic(struct reservation*) reservations;
  _Atomic(struct entry*) root;
};

// Weights are matched by their packed bytes, never by a key.
static size_t look_up(void* context, const struct xnn_weights_cache_look_up_key* key) {
  (void)context, (void)key;
  return SIZE_MAX;
}

static bool add_reservation(struct cache* cache, struct entry* entry) {
  for (struct reservation* old = cache->reservations; old != NULL; old = old->next) {
    struct entry* none = NULL;
    if (atomic_compare_exchange_strong(&old->entry, &none, entry)) {
      return true;
    }
  }
  struct reservation* added = tp_allocate(sizeof(*added), "the weights cache");
  if (added == NULL) {
    return false;
  }
  atomic_init(&added->entry, entry);
  added->next = cache->reservations;
  while (!atomic_compare_exchange_weak(&cache->reservations, &added->next, added)) {
  }
  return true;
}

static void* reserve_space(void* context, size_t bytes) {
  struct cache* cache = context;
  if (cache->state == FINALIZED_HARD || bytes >= TP_TOO_LARGE) {
    return NULL;
  }
  struct entry* entry = tp_allocate(TP_CACHE_LINE + bytes, "the weights cache");
  if (entry == NULL || !add_reservation(cache, entry)) {
    tp_free(entry);
    return NULL;
  }
  return weights_of(entry);
}

// Returns NULL if `weights` did not come from reserve_space().
static struct entry* take_reserved(struct cache* cache, const void* weights) {
  for (struct reservation* held = cache->reservations; held != NULL; held = held->next) {
    struct entry* entry = held->entry;
    if (entry != NULL && weights_of(entry) == weights) {
      held->entry = NULL;
      return entry;
    }
  }
  return NULL;
}

static bool is_finalized(void* context) { return ((struct cache*)context)->state != OPEN; }

// Returns the entry that has these weights. If there is none, `candidate` becomes it, or is NULL.
static struct entry* find_or_add(struct cache* cache, const void* weights, size_t bytes,
                                 struct entry* candidate) {
  const uint64_t hash = tp_hash(0, weights, bytes);
  if (candidate != NULL) {
    *candidate = (struct entry){.bytes = bytes, .hash = hash};
  }
  _Atomic(struct entry*)* link = &cache->root;
  for (uint64_t path = hash;; path >>= BRANCH_BITS) {
    struct entry* entry = *link;
    if (entry == NULL &&
        (candidate == NULL || atomic_compare_exchange_strong(link, &entry, candidate))) {
      return candidate;
    }
    if (entry->hash == hash && entry->bytes == bytes &&
        memcmp(weights_of(entry), weights, bytes) == 0) {
      return entry;
    }
    link = &entry->children[path % BRANCHES];
  }
}

static size_t look_up_or_insert(void* context, const struct xnn_weights_cache_look_up_key* key,
                                void* weights, size_t bytes) {
  (void)key;
  struct entry* reserved = take_reserved(context, weights);
  struct entry* stored =
      find_or_add(context, weights, bytes, is_finalized(context) ? NULL : reserved);
  if (stored != reserved) {
    tp_free(reserved);
  }
  return stored != NULL ? (size_t)weights_of(stored) : SIZE_MAX;
}

static void* offset_to_addr(void* context, size_t offset) {
  (void)context;
  return (void*)offset;  // NOLINT(performance-no-int-to-ptr)
}

static void free_tree(struct entry* entry) {
  for (size_t i = 0; entry != NULL && i < BRANCHES; i++) {
    free_tree(entry->children[i]);
  }
  tp_free(entry);
}

static enum xnn_status delete_cache(void* context) {
  struct cache* cache = context;
  for (struct reservation *held = cache->reservations, *next = NULL; held != NULL; held = next) {
    next = held->next;
    tp_free(held->entry);
    tp_free(held);
  }
  free_tree(cache->root);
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
      .state = OPEN,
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
  const bool is_hard = finalization_kind == xnn_weights_cache_finalization_kind_hard;
  enum state open = OPEN;
  return atomic_compare_exchange_strong(&cache->state, &open,
                                        is_hard ? FINALIZED_HARD : FINALIZED_SOFT)
             ? xnn_status_success
             : TP_FAIL(invalid_state, "weights_cache is already finalized");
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
