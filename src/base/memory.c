#include "src/base/memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "src/base/common.h"
#include "src/base/error.h"

// ONNX Runtime's allocator refuses to align further.
#if defined(__x86_64__) || defined(__i386__)
enum { ALIGNMENT = 64 };
#else
enum { ALIGNMENT = 16 };
#endif

enum { HUGE_PAGE = 2 << 20, MANY_PAGES = 64 << 10 };

// Large blocks are packed weights, and packing is mostly page faults. So a block takes huge pages
// as far as it all but fills them, and is never charged for much that it does not use.
static void* allocate_builtin(void* context, size_t alignment, size_t bytes) {
  (void)context;
  const size_t huge_bytes = tp_round_down(bytes + tp_min(bytes / 32, HUGE_PAGE - 1), HUGE_PAGE);
  void* pointer = NULL;
  if (posix_memalign(&pointer, huge_bytes != 0 ? HUGE_PAGE : tp_max(alignment, TP_CACHE_LINE),
                     tp_max(bytes, huge_bytes)) != 0) {
    return NULL;
  }
#ifdef MADV_HUGEPAGE
  if (huge_bytes != 0) {
    (void)madvise(pointer, huge_bytes, MADV_HUGEPAGE);
  }
#endif
#ifdef MADV_POPULATE_WRITE
  // For the rest, one call costs less than a fault on each small page.
  if (bytes >= huge_bytes + MANY_PAGES) {
    char* rest = (char*)pointer + huge_bytes;
    const size_t lead = (uintptr_t)rest % (size_t)sysconf(_SC_PAGESIZE);
    (void)madvise(rest - lead, lead + bytes - huge_bytes, MADV_POPULATE_WRITE);
  }
#endif
  return pointer;
}

static void free_builtin(void* context, void* pointer) {
  (void)context;
  free(pointer);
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
