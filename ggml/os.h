// The back end's calls to the operating system.
#pragma once

#include <stddef.h>

// Zeroed memory that takes no room until it is written, and then in huge pages. NULL on failure.
void* map_memory(size_t bytes);
void unmap_memory(void* memory, size_t bytes);

// For mapped memory of which only scattered parts will be written.
void use_small_pages(void* memory, size_t bytes);

// If these bytes lie in a read-only map of a file, gives up their pages, and those of the same map
// within `margin`. They come back when they are next read.
void release_file_pages(const void* data, size_t bytes, size_t margin);

void yield_core(void);

// As tp_threads.parallel_for, on new threads. The caller does the work of any that cannot start.
enum { MAX_NEW_THREADS = 8 };
void run_on_new_threads(void* context, size_t count, void (*work)(void* argument, size_t index),
                        void* argument);
