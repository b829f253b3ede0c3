#include "src/base/cores.h"

#include <stdatomic.h>

#include "src/base/os.h"
#include "src/base/quota.h"
#include "tilepack.h"

// Both can change while a program runs. Asking takes a system call for the affinity, and some
// dozens for the quota.
enum { AFFINITY_LASTS_MS = 50, QUOTA_LASTS_MS = 1000 };

static size_t count_cores(const struct tp_core_set* cores) {
  size_t count = 0;
  for (size_t i = 0; i < TP_COUNT(cores->words); i++) {
    count += (size_t)__builtin_popcountll(cores->words[i]);
  }
  return count;
}

struct census {
  struct tp_core_set own;
  struct tp_core_set all;
  size_t confined;  // Threads that can run only on the caller's cores, the caller among them.
};

static void count_thread(void* context, const struct tp_core_set* cores) {
  struct census* census = context;
  uint64_t elsewhere = 0;
  for (size_t i = 0; i < TP_COUNT(cores->words); i++) {
    census->all.words[i] |= cores->words[i];
    elsewhere |= cores->words[i] & ~census->own.words[i];
  }
  census->confined += elsewhere == 0;
}

// A pinned caller may have its workers on other cores, but a pool does not say which threads are
// its own. So the other cores count only if the caller's are not already overfull: the threads
// that crowd there could be the pool.
static size_t cores_by_affinity(size_t wanted) {
  struct census census = {0};
  tp_os_own_cores(&census.own);
  const size_t own = count_cores(&census.own);
  if (own >= wanted) {
    return own;
  }
  census.all = census.own;
  tp_os_visit_threads(count_thread, &census);
  return census.confined > own ? own : count_cores(&census.all);
}

// Threads that find it out of date at the same moment all read it, so that none waits.
static size_t cores_by_quota(void) {
  static atomic_size_t cores;
  static _Atomic(uint64_t) expiry;
  const uint64_t now = tp_os_rough_milliseconds();
  if (now >= expiry) {
    cores = tp_read_quota("/proc/self");
    expiry = now + QUOTA_LASTS_MS;
  }
  return cores;
}

size_t tp_find_usable_cores(size_t wanted) {
  wanted = tp_min(wanted, cores_by_quota());
  return tp_min(wanted, cores_by_affinity(wanted));
}

size_t tp_available_cores(void) {
  struct tp_core_set own = {0};
  tp_os_own_cores(&own);
  return tp_min(count_cores(&own), cores_by_quota());
}

static atomic_size_t assumed_cores;

static _Thread_local struct {
  uint64_t expiry;
  size_t wanted;
  size_t cores;
} answer;

size_t tp_usable_cores(size_t wanted) {
  const size_t assumed = assumed_cores;
  if (assumed != 0) {
    return tp_min(wanted, assumed);
  }
  const uint64_t now = tp_os_rough_milliseconds();
  if (now >= answer.expiry || wanted > answer.wanted) {
    answer.expiry = now + AFFINITY_LASTS_MS;
    answer.wanted = wanted;
    answer.cores = tp_find_usable_cores(wanted);
  }
  return tp_min(wanted, answer.cores);
}

size_t tp_last_usable_cores(void) { return answer.cores; }

void tp_assume_cores(size_t cores) {
  assumed_cores = cores;
  answer.expiry = answer.cores = 0;
}
