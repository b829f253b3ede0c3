// printf into a string, which compiles much faster than a chain of <<.
#ifndef TILEPACK_TEST_SUPPORT_TEXT_H_
#define TILEPACK_TEST_SUPPORT_TEXT_H_

#include <cstdarg>
#include <cstdio>
#include <string>

namespace tilepack_test {

__attribute__((format(printf, 1, 2))) inline std::string Text(const char* format, ...) {
  char text[512];
  va_list arguments;
  va_start(arguments, format);
  (void)std::vsnprintf(text, sizeof(text), format, arguments);
  va_end(arguments);
  return text;
}

}  // namespace tilepack_test

#endif  // TILEPACK_TEST_SUPPORT_TEXT_H_
