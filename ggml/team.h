// Lends ggml's threads to Tilepack. ggml's CPU back end calls a custom node on all its threads at
// once: the first then runs our code, and the others wait for the rounds of work that it hands out.
#pragma once

#include <stdatomic.h>
#include <tilepack.h>

#include "ggml/interface.h"

struct team {
  struct ggml_tensor node;  // Put this in a graph.
  void (*lead)(struct team* team);
  void* context;
  struct tp_threads threads;  // Valid while `lead` runs.

  // The round's number and its count of workers lie in one word, since the threads that are left
  // out may look at any time.
  _Alignas(64) _Atomic uint64_t round;
  void (*work)(void* argument, size_t index);
  void* argument;
  _Alignas(64) atomic_size_t unfinished;
};

// Makes a node that calls `lead` once. To run it again, first set `round` to 0.
void prepare_team(struct team* team, void (*lead)(struct team* team), void* context);

static inline pthreadpool_t pool_of(const struct team* team) {
  return tp_lend_threads(&team->threads);
}

// Calls `run` for each item below `count`, on whichever thread is free. `worker` names that thread.
// Returns a failure if there was one.
enum xnn_status share_items(struct team* team, size_t count,
                            enum xnn_status (*run)(const void* context, size_t item, size_t worker),
                            const void* context);
