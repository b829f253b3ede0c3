// Errors on the call, which go to tp_last_error(), and errors on a task's handle.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/queue/internal.h"

enum xnn_status tp_q_refuse(enum xnn_status status, const char* format, ...) {
  char message[512];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof(message), format, arguments);
  va_end(arguments);
  tp_set_last_error(message);
  return status;
}

enum xnn_status tp_q_refuse_null(const char* argument) {
  return tp_q_refuse(xnn_status_invalid_parameter, "%s is NULL", argument);
}

enum xnn_status tp_q_refuse_allocation(void) {
  return tp_q_refuse(xnn_status_out_of_memory, "the host is out of memory");
}

void tp_q_fail(struct tp_task* task, enum xnn_status status, const char* format, ...) {
  if (task->status != xnn_status_success) {
    return;
  }
  task->status = status;
  va_list arguments;
  va_start(arguments, format);
  if (vasprintf(&task->error, format, arguments) < 0) {
    task->error = NULL;
  }
  va_end(arguments);
}

void tp_q_fail_after(struct tp_task* task, const struct tp_task* predecessor) {
  // Every task down a chain names the first cause, once.
  static const char prefix[] = "a task it depends on failed: ";
  const char* cause = tp_q_failure(predecessor);
  const bool has_prefix = strncmp(cause, prefix, strlen(prefix)) == 0;
  tp_q_fail(task, xnn_status_invalid_state, "%s%.256s", has_prefix ? "" : prefix, cause);
}

const char* tp_q_failure(const struct tp_task* task) {
  if (task->status == xnn_status_success) {
    return "";
  }
  return task->error != NULL ? task->error : "the host ran out of memory for this message";
}
