// Blocks are kept in a table of slots. A call takes any slot that is free, so there are only as
// many blocks as there were calls in flight at once, however many threads took turns.
#include "src/base/scratch.h"

#include <stdatomic.h>

#include "src/base/error.h"
#include "src/base/os.h"

enum { SLOTS = 1024, MIN_BYTES = 64 << 10 };

// A large block is given up after this many calls in a row that need under a quarter of it.
enum { LARGE_BYTES = 4 << 20, SMALL_USES = 256 };

// Only the thread that set `is_taken` may change the rest.
struct tp_scratch_slot {
  _Alignas(TP_CACHE_LINE) atomic_bool is_taken;
  _Atomic(void*) user;  // Stands for the thread that took the slot last.
  _Atomic(char*) data;
  size_t bytes;
  size_t small_uses;
};

static struct tp_scratch_slot slots[SLOTS];

// The slot whose block is in this thread's cache. The variable's address stands for the thread.
static _Thread_local struct tp_scratch_slot* favourite;

static bool try_take(struct tp_scratch_slot* slot) {
  return !atomic_load_explicit(&slot->is_taken, memory_order_relaxed) &&
         !atomic_exchange_explicit(&slot->is_taken, true, memory_order_acquire);
}

static void put_back(struct tp_scratch_slot* slot) {
  atomic_store_explicit(&slot->is_taken, false, memory_order_release);
}

// Returns NULL if all are taken.
static struct tp_scratch_slot* take_slot(void) {
  if (favourite != NULL && try_take(favourite)) {
    return favourite;
  }
  tp_os_watch_thread((void*)&favourite);
  for (struct tp_scratch_slot* slot = slots; slot != slots + SLOTS; slot++) {
    if (try_take(slot)) {
      favourite = slot;
      return slot;
    }
  }
  return NULL;
}

// The slot forgets its block first, so a child that is forked meanwhile cannot unmap it again.
static void empty(struct tp_scratch_slot* slot) {
  char* data = atomic_exchange(&slot->data, NULL);
  if (data != NULL) {
    tp_os_unmap(data, slot->bytes);
  }
  slot->bytes = slot->small_uses = 0;
}

static void empty_unless_taken(struct tp_scratch_slot* slot) {
  if (slot->data != NULL && try_take(slot)) {
    empty(slot);
    put_back(slot);
  }
}

static bool should_keep_block(struct tp_scratch_slot* slot, size_t bytes) {
  const bool is_small_use = slot->bytes > LARGE_BYTES && bytes < slot->bytes / 4;
  slot->small_uses = is_small_use ? slot->small_uses + 1 : 0;
  return slot->data != NULL && bytes <= slot->bytes && slot->small_uses < SMALL_USES;
}

static enum xnn_status map_block(struct tp_scratch* scratch, size_t bytes) {
  // The spare quarter lets a growing size, such as a sequence length, go long without a new block.
  scratch->bytes = tp_align(tp_min(bytes, TP_TOO_LARGE) / 4 * 5 + 4, MIN_BYTES);
  scratch->data = tp_os_map(scratch->bytes);
  return scratch->data != NULL
             ? xnn_status_success
             : TP_FAIL(out_of_memory, "out of memory: %zu bytes for scratch", scratch->bytes);
}

enum xnn_status tp_scratch_acquire(struct tp_scratch* scratch, size_t bytes) {
  struct tp_scratch_slot* slot = take_slot();
  scratch->slot = slot;
  if (slot == NULL) {
    return map_block(scratch, bytes);
  }
  atomic_store_explicit(&slot->user, (void*)&favourite, memory_order_relaxed);
  if (should_keep_block(slot, bytes)) {
    scratch->data = slot->data;
    scratch->bytes = slot->bytes;
    return xnn_status_success;
  }
  empty(slot);
  const enum xnn_status status = map_block(scratch, bytes);
  if (status == xnn_status_success) {
    slot->bytes = scratch->bytes;
    slot->data = scratch->data;
  } else {
    put_back(slot);
  }
  return status;
}

void tp_scratch_release(const struct tp_scratch* scratch) {
  if (scratch->slot != NULL) {
    put_back(scratch->slot);
  } else {
    tp_os_unmap(scratch->data, scratch->bytes);
  }
}

void tp_scratch_trim(void) {
  for (struct tp_scratch_slot* slot = slots; slot != slots + SLOTS; slot++) {
    empty_unless_taken(slot);
  }
}

static void free_blocks_of_thread(void* user) {
  for (struct tp_scratch_slot* slot = slots; slot != slots + SLOTS; slot++) {
    if (slot->user == user) {
      empty_unless_taken(slot);
    }
  }
}

// The other threads do not exist in a forked child, so their calls will never end.
static void free_blocks_of_other_threads(void) {
  for (struct tp_scratch_slot* slot = slots; slot != slots + SLOTS; slot++) {
    if (slot->user != (void*)&favourite && (slot->is_taken || slot->data != NULL)) {
      empty(slot);
      put_back(slot);
    }
  }
}

__attribute__((constructor)) static void on_load(void) {
  tp_os_on_thread_exit(free_blocks_of_thread);
  tp_os_on_fork(free_blocks_of_other_threads);
}

// This also runs when the process exits, perhaps beside calls on other threads, which go on safely.
__attribute__((destructor)) static void on_unload(void) {
  tp_os_forget_threads();
  tp_scratch_trim();
}
