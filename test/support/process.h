// Runs part of a test in a process of its own.
#ifndef TILEPACK_TEST_SUPPORT_PROCESS_H_
#define TILEPACK_TEST_SUPPORT_PROCESS_H_

#include <functional>

namespace tilepack_test {

// Runs `body` in a child process in which the library has never been initialized.
// What it writes to stderr must match `pattern`. Only for the suite FreshProcessDeathTest.
void InFreshProcess(void (*body)(), const char* pattern = "");

// Forks whatever other threads are doing, and runs `body` in the child. A hang fails the test.
void InForkedChild(const std::function<void()>& body);

}  // namespace tilepack_test

#endif  // TILEPACK_TEST_SUPPORT_PROCESS_H_
