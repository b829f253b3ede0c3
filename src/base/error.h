// The message behind tp_last_error().
#pragma once

#include "xnnpack.h"

// Records this thread's message.
void tp_set_error(const char* format, ...) __attribute__((cold, format(printf, 1, 2)));

// Puts "<context>: " before this thread's message.
void tp_prefix_error(const char* format, ...) __attribute__((cold, format(printf, 1, 2)));

// Records a message and yields the status xnn_status_<status>.
#define TP_FAIL(status, ...) (tp_set_error(__VA_ARGS__), xnn_status_##status)

// Returns from the calling function if `call` fails.
#define TP_TRY(call)                             \
  do {                                           \
    const enum xnn_status tried_status = (call); \
    if (tried_status != xnn_status_success) {    \
      return tried_status;                       \
    }                                            \
  } while (0)

static inline enum xnn_status tp_check_pointer(const void* pointer, const char* name) {
  return pointer != NULL ? xnn_status_success : TP_FAIL(invalid_parameter, "%s is NULL", name);
}
