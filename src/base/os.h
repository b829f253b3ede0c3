// Everything that the core library asks of the operating system. A port starts and ends in os.c.
// No function here is a point at which a thread can be cancelled.
#pragma once

#include "src/base/common.h"

// ---- Memory ----

enum { TP_HUGE_PAGE = 2 << 20 };

// Returns zeroed pages that cost memory only once they are touched, or NULL.
void* tp_os_map(size_t bytes);

// The same, with huge pages for the first `huge_bytes` if the system has them.
void* tp_os_map_huge(size_t bytes, size_t huge_bytes);

void tp_os_unmap(void* pages, size_t bytes);

// A hint that all of this memory is about to be written. It leaves no mark on the pages.
void tp_os_prefault(void* memory, size_t bytes);

// ---- Time ----

// A clock that never steps back.
uint64_t tp_os_nanoseconds(void);

// Another such clock, which is several times cheaper to read and ticks only every few milliseconds.
uint64_t tp_os_rough_milliseconds(void);

// ---- Threads ----

// The library's one lock, for start-up. A fork waits until it is free.
void tp_os_lock(void);
void tp_os_unlock(void);

// Sets the library's one handler for threads that end. It is called with `value` on each thread
// that has called tp_os_watch_thread(value), until tp_os_forget_threads().
void tp_os_on_thread_exit(void (*handler)(void* value));
void tp_os_watch_thread(void* value);
void tp_os_forget_threads(void);

// Has `handler` called in the child of each fork.
void tp_os_on_fork(void (*handler)(void));

// ---- Processors ----

// One bit for each logical processor.
struct tp_core_set {
  uint64_t words[64];
};

// Where this thread may run. If the system does not say, that is everywhere.
void tp_os_own_cores(struct tp_core_set* cores);

// Tells `visit` where each thread of the process may run, on systems that list them.
void tp_os_visit_threads(void (*visit)(void* context, const struct tp_core_set* cores),
                         void* context);

// AArch64 has no instruction with which a program can ask for these.
struct tp_arm_extensions {
  bool fp16arith;
  bool dot;
  bool fhm;
  bool i8mm;
};

struct tp_arm_extensions tp_os_arm_extensions(void);

// ---- Files ----

enum { TP_MAX_LINE = 1024 };

// Gives `visit` each line of one of Linux's system files, without the newline, and allocates
// nothing. It skips lines that are too long, and a file that cannot be read has none.
void tp_os_visit_lines(const char* path, void (*visit)(void* context, const char* line),
                       void* context);
