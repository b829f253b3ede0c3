#include "ggml/team.h"

#include <stdio.h>
#include <string.h>

#include "ggml/os.h"

enum { COUNT_BITS = 16, SPINS_BEFORE_YIELDING = 1 << 12 };

// With more threads than cores, the one that is awaited may need this core.
static void wait_a_little(unsigned* spins) {
  if (++*spins > SPINS_BEFORE_YIELDING) {
    yield_core();
  }
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

// A round without workers dismisses the team.
static void start_round(struct team* team, size_t workers) {
  const uint64_t number = atomic_load_explicit(&team->round, memory_order_relaxed) >> COUNT_BITS;
  atomic_store_explicit(&team->round, (number + 1) << COUNT_BITS | workers, memory_order_release);
}

static void parallel_for(void* context, size_t count, void (*work)(void* argument, size_t index),
                         void* argument) {
  struct team* team = context;
  if (count > 1) {
    team->work = work;
    team->argument = argument;
    atomic_store_explicit(&team->unfinished, count - 1, memory_order_relaxed);
    start_round(team, count);
  }
  if (count > 0) {
    work(argument, 0);
  }
  for (unsigned spins = 0; atomic_load_explicit(&team->unfinished, memory_order_acquire) != 0;) {
    wait_a_little(&spins);
  }
}

static void follow(struct team* team, size_t index) {
  for (uint64_t done = 0, round;; done = round) {
    for (unsigned spins = 0;
         (round = atomic_load_explicit(&team->round, memory_order_acquire)) == done;) {
      wait_a_little(&spins);
    }
    const size_t workers = round % (1 << COUNT_BITS);
    if (workers == 0) {
      return;
    }
    if (index < workers) {
      team->work(team->argument, index);
      atomic_fetch_sub_explicit(&team->unfinished, 1, memory_order_release);
    }
  }
}

static void join(struct ggml_tensor* node, int index, int count, void* argument) {
  (void)node;
  struct team* team = argument;
  if (index != 0) {
    follow(team, (size_t)index);
    return;
  }
  team->threads = (struct tp_threads){(size_t)count, parallel_for, team};
  team->lead(team);
  start_round(team, 0);
}

void prepare_team(struct team* team, void (*lead)(struct team* team), void* context) {
  *team = (struct team){
      .node = {.op = GGML_OP_CUSTOM, .ne = {1, 1, 1, 1}, .flags = GGML_TENSOR_FLAG_COMPUTE},
      .lead = lead,
      .context = context};
  const struct custom_parameters parameters = {join, GGML_N_TASKS_MAX, team};
  memcpy(team->node.op_params, &parameters, sizeof(parameters));
}

// ---- Items ----

struct items {
  size_t count;
  enum xnn_status (*run)(const void* context, size_t item, size_t worker);
  const void* context;
  atomic_size_t next;
  _Atomic enum xnn_status status;
  char error[256];  // Of the first failure, since each thread has its own tp_last_error().
};

// Each worker starts with the item of its own number.
static void take_items(void* argument, size_t worker) {
  struct items* items = argument;
  for (size_t item = worker; item < items->count; item = items->next++) {
    const enum xnn_status status = items->run(items->context, item, worker);
    enum xnn_status none = xnn_status_success;
    if (status != none && atomic_compare_exchange_strong(&items->status, &none, status)) {
      (void)snprintf(items->error, sizeof(items->error), "%s", tp_last_error());
    }
  }
}

enum xnn_status share_items(struct team* team, size_t count,
                            enum xnn_status (*run)(const void* context, size_t item, size_t worker),
                            const void* context) {
  const size_t workers = count < team->threads.count ? count : team->threads.count;
  struct items items = {count, run, context, workers, xnn_status_success, ""};
  parallel_for(team, workers, take_items, &items);
  if (items.status != xnn_status_success) {
    tp_set_last_error(items.error);
  }
  return items.status;
}
