// Refusing a call, with the reason in tp_last_error().
#pragma once

#include "tilepack.h"

// Sets tp_last_error() and returns `status`.
__attribute__((format(printf, 2, 3))) enum xnn_status tp_q_refuse(enum xnn_status status,
                                                                  const char* format, ...);
enum xnn_status tp_q_refuse_null(const char* argument);
enum xnn_status tp_q_refuse_allocation(void);
// For a queue, buffer or task that a forked child got from its parent.
enum xnn_status tp_q_refuse_inherited(const char* argument);

// Returns from the calling function unless `call` succeeds.
#define TP_Q_TRY(call)                    \
  do {                                    \
    const enum xnn_status tried = (call); \
    if (tried != xnn_status_success) {    \
      return tried;                       \
    }                                     \
  } while (0)
