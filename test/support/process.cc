#include "test/support/process.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "tilepack.h"

namespace tilepack_test {
namespace {

[[noreturn]] void RunAndExit(const std::function<void()>& body) {
  constexpr unsigned kSecondsOfAHang = 300;
  alarm(kSecondsOfAHang);
  body();
  const testing::TestResult& result =
      *testing::UnitTest::GetInstance()->current_test_info()->result();
  for (int i = 0; i < result.total_part_count(); i++) {
    const testing::TestPartResult& part = result.GetTestPartResult(i);
    (void)std::fprintf(stderr, "line %d: %s\n", part.line_number(), part.message());
  }
  _exit(result.Failed() ? 1 : 0);
}

}  // namespace

void InFreshProcess(void (*body)(), const char* pattern) {
  if (tp_instruction_set() != nullptr) GTEST_SKIP() << "must run before every other test";
  EXPECT_EXIT(RunAndExit(body), testing::ExitedWithCode(0), pattern);
}

void InForkedChild(const std::function<void()>& body) {
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) RunAndExit(body);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace tilepack_test
