// Three parts: Windows, any POSIX system, and what only Linux can tell.
#include "src/base/os.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <windows.h>
#else
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#endif

#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#ifdef _WIN32

void* tp_os_map(size_t bytes) {
  return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void tp_os_unmap(void* pages, size_t bytes) {
  (void)bytes;
  (void)VirtualFree(pages, 0, MEM_RELEASE);
}

uint64_t tp_os_nanoseconds(void) {
  LARGE_INTEGER ticks, rate;
  (void)QueryPerformanceCounter(&ticks);
  (void)QueryPerformanceFrequency(&rate);
  return (uint64_t)((double)ticks.QuadPart * 1e9 / (double)rate.QuadPart);
}

uint64_t tp_os_rough_milliseconds(void) { return GetTickCount64(); }

static SRWLOCK lock = SRWLOCK_INIT;

void tp_os_lock(void) { AcquireSRWLockExclusive(&lock); }
void tp_os_unlock(void) { ReleaseSRWLockExclusive(&lock); }

static _Atomic(DWORD) thread_key = FLS_OUT_OF_INDEXES;

void tp_os_on_thread_exit(void (*handler)(void* value)) { thread_key = FlsAlloc(handler); }

void tp_os_watch_thread(void* value) { (void)FlsSetValue(thread_key, value); }

void tp_os_forget_threads(void) { (void)FlsFree(atomic_exchange(&thread_key, FLS_OUT_OF_INDEXES)); }

void tp_os_on_fork(void (*handler)(void)) { (void)handler; }

static size_t online_cores(void) { return GetActiveProcessorCount(ALL_PROCESSOR_GROUPS); }

#else  // POSIX

void* tp_os_map(size_t bytes) {
  void* pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages != MAP_FAILED ? pages : NULL;
}

void tp_os_unmap(void* pages, size_t bytes) { (void)munmap(pages, bytes); }

static uint64_t read_clock(clockid_t clock) {
  struct timespec now = {0};
  (void)clock_gettime(clock, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t tp_os_nanoseconds(void) { return read_clock(CLOCK_MONOTONIC); }

uint64_t tp_os_rough_milliseconds(void) {
#ifdef CLOCK_MONOTONIC_COARSE
  return read_clock(CLOCK_MONOTONIC_COARSE) / 1000000;
#else
  return read_clock(CLOCK_MONOTONIC) / 1000000;
#endif
}

// Returns the state to restore. A thread that was cancelled would keep its lock or its open file.
static int forbid_cancellation(void) {
  int state = PTHREAD_CANCEL_ENABLE;
  (void)pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
  return state;
}

static void restore_cancellation(int state) { (void)pthread_setcancelstate(state, &state); }

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int holders_cancellation;

void tp_os_lock(void) {
  (void)pthread_mutex_lock(&lock);
  holders_cancellation = forbid_cancellation();
}

void tp_os_unlock(void) {
  restore_cancellation(holders_cancellation);
  (void)pthread_mutex_unlock(&lock);
}

// The C library drops fork handlers when the code that registered them is unloaded.
__attribute__((constructor)) static void hold_lock_across_forks(void) {
  (void)pthread_atfork(tp_os_lock, tp_os_unlock, tp_os_unlock);
}

static pthread_key_t thread_key;
static atomic_bool has_thread_key;

void tp_os_on_thread_exit(void (*handler)(void* value)) {
  has_thread_key = pthread_key_create(&thread_key, handler) == 0;
}

void tp_os_watch_thread(void* value) {
  if (has_thread_key) {
    (void)pthread_setspecific(thread_key, value);
  }
}

void tp_os_forget_threads(void) {
  if (atomic_exchange(&has_thread_key, false)) {
    (void)pthread_key_delete(thread_key);
  }
}

void tp_os_on_fork(void (*handler)(void)) { (void)pthread_atfork(NULL, NULL, handler); }

static size_t online_cores(void) {
  const long count = sysconf(_SC_NPROCESSORS_ONLN);
  return count > 0 ? (size_t)count : SIZE_MAX;
}

#endif

static void fill_with_online_cores(struct tp_core_set* cores) {
  *cores = (struct tp_core_set){{0}};
  const size_t count = tp_min(online_cores(), 8 * sizeof(*cores));
  for (size_t core = 0; core < count; core++) {
    cores->words[core / 64] |= (uint64_t)1 << core % 64;
  }
}

#ifdef __linux__

static size_t page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

// A huge page must be aligned to its size, so this maps more and cuts off both ends.
void* tp_os_map_huge(size_t bytes, size_t huge_bytes) {
  bytes = tp_align(bytes, page_bytes());
  char* wide = tp_os_map(bytes + TP_HUGE_PAGE);
  if (wide == NULL) {
    return NULL;
  }
  const size_t lead = -(uintptr_t)wide % TP_HUGE_PAGE;
  if (lead != 0) {
    tp_os_unmap(wide, lead);
  }
  tp_os_unmap(wide + lead + bytes, TP_HUGE_PAGE - lead);
  (void)madvise(wide + lead, huge_bytes, MADV_HUGEPAGE);
  return wide + lead;
}

void tp_os_prefault(void* memory, size_t bytes) {
  enum { POPULATE_WRITE = 23 };  // Linux 5.14's MADV_POPULATE_WRITE, which older headers lack.
  const size_t lead = (uintptr_t)memory % page_bytes();
  (void)madvise((char*)memory - lead, lead + bytes, POPULATE_WRITE);
}

// Thread 0 is the calling one.
static bool read_affinity(long thread, struct tp_core_set* cores) {
  *cores = (struct tp_core_set){{0}};
  return syscall(SYS_sched_getaffinity, thread, sizeof(*cores), cores) > 0;
}

void tp_os_own_cores(struct tp_core_set* cores) {
  if (!read_affinity(0, cores)) {
    fill_with_online_cores(cores);
  }
}

// Reads the folder through getdents64, because opendir() would allocate.
void tp_os_visit_threads(void (*visit)(void* context, const struct tp_core_set* cores),
                         void* context) {
  enum { LENGTH_OFFSET = 16, NAME_OFFSET = 19 };  // In struct linux_dirent64.
  const int cancellation = forbid_cancellation();
  const int folder = open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder >= 0) {
    _Alignas(uint64_t) char entries[2048];
    for (long bytes; (bytes = syscall(SYS_getdents64, folder, entries, sizeof(entries))) > 0;) {
      uint16_t length = 0;
      for (const char* entry = entries; entry < entries + bytes; entry += length) {
        memcpy(&length, entry + LENGTH_OFFSET, sizeof(length));
        const long thread = strtol(entry + NAME_OFFSET, NULL, 10);
        struct tp_core_set cores;
        if (thread > 0 && read_affinity(thread, &cores)) {
          visit(context, &cores);
        }
      }
    }
    (void)close(folder);
  }
  restore_cancellation(cancellation);
}

void tp_os_visit_lines(const char* path, void (*visit)(void* context, const char* line),
                       void* context) {
  const int cancellation = forbid_cancellation();
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file >= 0) {
    char piece[1024], line[TP_MAX_LINE];
    size_t length = 0;
    for (ssize_t bytes; (bytes = read(file, piece, sizeof(piece))) > 0;) {
      for (ssize_t i = 0; i < bytes; i++) {
        const bool fits = length < sizeof(line), ends = piece[i] == '\n';
        if (fits) {
          line[length++] = (char)(ends ? '\0' : piece[i]);
        }
        if (fits && ends) {
          visit(context, line);
        }
        length = ends ? 0 : length;
      }
    }
    (void)close(file);
  }
  restore_cancellation(cancellation);
}

#else

void* tp_os_map_huge(size_t bytes, size_t huge_bytes) {
  (void)huge_bytes;
  return tp_os_map(bytes);
}

void tp_os_prefault(void* memory, size_t bytes) { (void)memory, (void)bytes; }

void tp_os_own_cores(struct tp_core_set* cores) { fill_with_online_cores(cores); }

void tp_os_visit_threads(void (*visit)(void* context, const struct tp_core_set* cores),
                         void* context) {
  (void)visit, (void)context;
}

void tp_os_visit_lines(const char* path, void (*visit)(void* context, const char* line),
                       void* context) {
  (void)path, (void)visit, (void)context;
}

#endif

#if defined(__aarch64__) && defined(__linux__)

// The bits are those of the kernel's asm/hwcap.h. Older C libraries do not name them all.
struct tp_arm_extensions tp_os_arm_extensions(void) {
  enum { ASIMDHP = 1 << 10, ASIMDDP = 1 << 20, ASIMDFHM = 1 << 23, SECOND_I8MM = 1 << 13 };
  const unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
  return (struct tp_arm_extensions){.fp16arith = (first & ASIMDHP) != 0,
                                    .dot = (first & ASIMDDP) != 0,
                                    .fhm = (first & ASIMDFHM) != 0,
                                    .i8mm = (second & SECOND_I8MM) != 0};
}

#elif defined(__aarch64__) && defined(__APPLE__)

static bool has_feature(const char* name) {
  int value = 0;
  size_t bytes = sizeof(value);
  return sysctlbyname(name, &value, &bytes, NULL, 0) == 0 && value != 0;
}

struct tp_arm_extensions tp_os_arm_extensions(void) {
  return (struct tp_arm_extensions){.fp16arith = has_feature("hw.optional.arm.FEAT_FP16"),
                                    .dot = has_feature("hw.optional.arm.FEAT_DotProd"),
                                    .fhm = has_feature("hw.optional.arm.FEAT_FHM"),
                                    .i8mm = has_feature("hw.optional.arm.FEAT_I8MM")};
}

#else

struct tp_arm_extensions tp_os_arm_extensions(void) { return (struct tp_arm_extensions){0}; }

#endif
