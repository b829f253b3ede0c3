// A batch is the commands that one task has enqueued and not yet waited for.
#pragma once

#include "src/queue/backend.h"
#include "src/queue/opencl/driver.h"

enum { TP_CL_MAX_EVENTS = 16 };

struct tp_cl_batch {
  struct tp_task* task;  // Fails if one of the commands does.
  struct tp_q_device* device;
  cl_context context;
  cl_command_queue commands;
  size_t count;
  cl_event events[TP_CL_MAX_EVENTS];
  const char* actions[TP_CL_MAX_EVENTS];  // What each command does, for an error message.
};

// Where the next clEnqueue call is to leave its event.
static inline cl_event* tp_cl_next_event(struct tp_cl_batch* batch) {
  return &batch->events[batch->count];
}

// Takes the result of that call, and returns whether the task can go on.
bool tp_cl_enqueued(struct tp_cl_batch* batch, const char* action, cl_int code);

// Returns whether the task can go on. It waits for every command even after a failure, since
// commands use the caller's memory.
bool tp_cl_wait(struct tp_cl_batch* batch);
