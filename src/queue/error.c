#include "src/queue/error.h"

#include <stdarg.h>
#include <stdio.h>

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

enum xnn_status tp_q_refuse_inherited(const char* argument) {
  return tp_q_refuse(xnn_status_invalid_state,
                     "%s was made before fork(), and works only in the parent", argument);
}
