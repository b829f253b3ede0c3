// Heap memory, from the allocator given to xnn_initialize().
#pragma once

#include "xnnpack.h"

// Called once, before any allocation. NULL selects the built-in allocator.
void tp_set_allocator(const struct xnn_allocator* custom);

// Returns uninitialized memory, or NULL with a message that names `purpose`.
void* tp_allocate(size_t bytes, const char* purpose);

// Accepts NULL.
void tp_free(void* pointer);
