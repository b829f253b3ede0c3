// Everything that the core library asks of the operating system.
#pragma once

#include "src/base/common.h"

// Returns zeroed pages that cost memory only once they are touched, or NULL.
void* tp_os_map(size_t bytes);
void tp_os_unmap(void* pages, size_t bytes);

// Nanoseconds on a clock that never steps back.
uint64_t tp_os_nanoseconds(void);

// Sets the library's one handler for threads that end. It is called with `value` on each thread
// that has called tp_os_watch_thread(value), until tp_os_forget_threads().
void tp_os_on_thread_exit(void (*handler)(void* value));
void tp_os_watch_thread(void* value);
void tp_os_forget_threads(void);

// Has `handler` called in the child of each fork.
void tp_os_on_fork(void (*handler)(void));
