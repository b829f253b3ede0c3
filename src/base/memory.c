#include "src/base/memory.h"

#include <stdlib.h>

#include "src/base/common.h"
#include "src/base/error.h"
#include "src/base/os.h"

// ONNX Runtime's allocator refuses to align further.
#if defined(__x86_64__) || defined(__i386__)
enum { ALIGNMENT = 64 };
#else
enum { ALIGNMENT = 16 };
#endif

// From this size, mapping pages in one call costs less than a fault on each.
enum { MANY_PAGES = 64 << 10 };

// Lies just before each block of the built-in allocator.
struct origin {
  void* start;
  size_t mapped_bytes;  // 0 if `start` came from malloc().
};

// Large blocks are packed weights, and packing is mostly page faults. So a block takes huge pages
// as far as it all but fills them, and is never charged for much that it does not use. Such a block
// is a mapping of its own: in the host's heap, the request for huge pages would outlive it.
static void* allocate_builtin(void* context, size_t alignment, size_t bytes) {
  (void)context, (void)alignment;
  if (bytes >= TP_TOO_LARGE) {
    return NULL;
  }
  const size_t padded = sizeof(struct origin) + TP_CACHE_LINE + bytes;
  const size_t huge_bytes =
      tp_round_down(padded + tp_min(padded / 32, TP_HUGE_PAGE - 1), TP_HUGE_PAGE);
  const size_t mapped_bytes = huge_bytes != 0 ? tp_max(padded, huge_bytes) : 0;
  char* start = huge_bytes != 0 ? tp_os_map_huge(mapped_bytes, huge_bytes) : malloc(padded);
  if (start == NULL) {
    return NULL;
  }
  if (padded >= huge_bytes + MANY_PAGES) {
    tp_os_prefault(start + huge_bytes, padded - huge_bytes);
  }
  char* block = start + sizeof(struct origin);
  block += -(uintptr_t)block % TP_CACHE_LINE;
  ((struct origin*)block)[-1] = (struct origin){start, mapped_bytes};
  return block;
}

static void free_builtin(void* context, void* block) {
  (void)context;
  const struct origin origin = ((const struct origin*)block)[-1];
  if (origin.mapped_bytes != 0) {
    tp_os_unmap(origin.start, origin.mapped_bytes);
  } else {
    free(origin.start);
  }
}

static struct xnn_allocator allocator = {.aligned_allocate = allocate_builtin,
                                         .aligned_deallocate = free_builtin};

void tp_set_allocator(const struct xnn_allocator* custom) {
  if (custom != NULL) {
    allocator = *custom;
  }
}

void* tp_allocate(size_t bytes, const char* purpose) {
  void* pointer = allocator.aligned_allocate(allocator.context, ALIGNMENT, bytes);
  if (pointer == NULL) {
    tp_set_error("out of memory: %zu bytes for %s", bytes, purpose);
  }
  return pointer;
}

void tp_free(void* pointer) {
  if (pointer != NULL) {
    allocator.aligned_deallocate(allocator.context, pointer);
  }
}
