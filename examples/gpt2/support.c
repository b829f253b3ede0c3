#include "support.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilepack.h>
#include <unistd.h>

bool fail(const char* format, ...) {
  char message[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  tp_set_last_error(message);
  return false;
}

void* allocate(size_t count, size_t size) {
  size_t bytes;
  void* memory;
  if (__builtin_mul_overflow(count, size, &bytes) || posix_memalign(&memory, 64, bytes) != 0) {
    fail("out of memory for %zu items of %zu bytes", count, size);
    return NULL;
  }
  return memory;
}

int open_in(const char* folder, const char* name) {
  char path[PATH_MAX + 1];  // open() refuses a path that had to be cut to fit.
  snprintf(path, sizeof path, "%s/%s", folder, name);
  const int file = open(path, O_RDONLY);
  if (file < 0) fail("cannot open %s: %s", name, strerror(errno));
  return file;
}

json_t* read_json(const char* folder, const char* name) {
  const int file = open_in(folder, name);
  if (file < 0) return NULL;
  json_error_t error;
  json_t* json = json_loadfd(file, 0, &error);
  close(file);
  if (json == NULL) fail("%s is not valid JSON: %s, on line %d", name, error.text, error.line);
  return json;
}
