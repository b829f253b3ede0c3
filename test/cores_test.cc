// How many cores the library thinks that it may use.
#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "test/support/gate.h"
#include "test/support/process.h"

extern "C" {
#include "src/base/cores.h"
#include "src/base/pool.h"
#include "src/base/quota.h"
}

namespace tilepack_test {
namespace {

// A folder that stands in for /proc/self and for the cgroup file systems.
class Quota : public testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(mkdtemp(folder_.data()) != nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  void Write(const std::string& name, const std::string& line) const {
    const std::filesystem::path path = folder_ + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path, std::ios::app) << line << '\n';
  }
  void Mount(const std::string& root, const std::string& name, const std::string& kind) const {
    Write("mountinfo",
          "37 36 0:33 " + root + " " + folder_ + "/" + name + " rw shared:9 - " + kind);
  }
  size_t Cores() const { return tp_read_quota(folder_.c_str()); }

 private:
  std::string folder_ = testing::TempDir() + "quotaXXXXXX";
};

TEST_F(Quota, IsAbsentWithoutFilesOrLimits) {
  EXPECT_EQ(Cores(), SIZE_MAX);
  Write("cgroup", "1:cpu:/\nnonsense\n0::/");
  Mount("/", "one", "cgroup cgroup rw,cpu");
  Mount("/", "two", "cgroup2 cgroup2 rw");
  Write("mountinfo", " - cgroup");
  Write("one/cpu.cfs_quota_us", "-1");
  Write("one/cpu.cfs_period_us", "100000");
  Write("two/cpu.max", "max 100000");
  EXPECT_EQ(Cores(), SIZE_MAX);
}

TEST_F(Quota, IsTheTightestOnTheWayUpInWholeCores) {
  Write("cgroup", "0::/pod/box");
  Write("mountinfo", std::string(5000, 'x'));
  Mount("/", "two", "cgroup2 cgroup2 rw");
  Write("cpu.max", "100000 100000");
  Write("two/other/cpu.max", "100000 100000");
  Write("two/pod/box/cpu.max", "800000 100000");
  EXPECT_EQ(Cores(), 8U);
  Write("two/pod/cpu.max", "190000 50000");
  EXPECT_EQ(Cores(), 3U);
  Write("two/cpu.max", "20000 100000");
  EXPECT_EQ(Cores(), 1U);
}

TEST_F(Quota, IsFoundInVersionOneUnderAContainersOwnRoot) {
  Write("cgroup", "4:cpuacct,cpu:/docker/abc/job\n3:cpuset:/elsewhere");
  Mount("/docker/abc", "set", "cgroup cgroup rw,cpuset");
  Mount("/docker/abc", "one", "cgroup cgroup rw,cpu,cpuacct");
  for (const char* group : {"set", "one", "one/job"}) {
    Write(group + std::string("/cpu.cfs_period_us"), "100000");
  }
  Write("set/cpu.cfs_quota_us", "100000");
  Write("one/cpu.cfs_quota_us", "600000");
  EXPECT_EQ(Cores(), 6U);
  Write("one/job/cpu.cfs_quota_us", "200000");
  EXPECT_EQ(Cores(), 2U);
}

std::vector<int> OwnCores() {
  cpu_set_t set;
  EXPECT_EQ(sched_getaffinity(0, sizeof(set), &set), 0);
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; core++) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

void PinTo(std::initializer_list<int> cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  ASSERT_EQ(sched_setaffinity(0, sizeof(set), &set), 0);
}

bool HasTwoCores() { return OwnCores().size() >= 2 && tp_read_quota("/proc/self") >= 2; }

TEST(FreshProcessDeathTest, APinnedCallerCountsOtherCoresUnlessThreadsCrowdItsOwn) {
  if (!HasTwoCores()) GTEST_SKIP() << "needs two cores";
  InFreshProcess([] {
    const std::vector<int> cores = OwnCores();
    EXPECT_EQ(tp_find_usable_cores(2), 2U);
    EXPECT_EQ(tp_available_cores(), std::min(cores.size(), tp_read_quota("/proc/self")));
    Gate gate;
    gate.Hold(
        1,
        [&] {
          PinTo({cores[1]});
          gate.Wait();
        },
        [&] {
          PinTo({cores[0]});
          EXPECT_EQ(tp_available_cores(), 1U);
          EXPECT_EQ(tp_find_usable_cores(2), 2U);
          // A new thread inherits the pin, as the workers of a new pool would.
          RunConcurrently(1, [](size_t) { EXPECT_EQ(tp_find_usable_cores(2), 1U); });
        });
  });
}

TEST(FreshProcessDeathTest, APoolFollowsChangesOfAffinityAfterInitialize) {
  if (!HasTwoCores()) GTEST_SKIP() << "needs two cores";
  InFreshProcess([] {
    const std::vector<int> cores = OwnCores();
    tp_assume_cores(0);
    ASSERT_OK(xnn_initialize(nullptr));
    PinTo({cores[0]});
    pthreadpool_t pool = pthreadpool_create(2);
    EXPECT_EQ(tp_pool_threads(pool), 1U);
    PinTo({cores[0], cores[1]});
    while (tp_pool_threads(pool) != 2) usleep(1000);
    PinTo({cores[0]});
    while (!tp_room_in_pool(pool).is_crowded) usleep(1000);
    EXPECT_EQ(tp_pool_threads(pool), 1U);
    pthreadpool_destroy(pool);
  });
}

}  // namespace
}  // namespace tilepack_test
