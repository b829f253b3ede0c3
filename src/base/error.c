#include "src/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "tilepack.h"

enum { MESSAGE_BYTES = 512 };

static _Thread_local char last_message[MESSAGE_BYTES];

const char* tp_last_error(void) { return last_message; }

void tp_set_last_error(const char* message) { tp_set_error("%s", message != NULL ? message : ""); }

void tp_set_error(const char* format, ...) {
  char text[MESSAGE_BYTES];  // An argument may point into `last_message`.
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(text, sizeof(text), format, arguments);
  va_end(arguments);
  memcpy(last_message, text, strlen(text) + 1);
}

void tp_prefix_error(const char* format, ...) {
  char context[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(context, sizeof(context), format, arguments);
  va_end(arguments);
  tp_set_error("%s: %s", context, last_message);
}
