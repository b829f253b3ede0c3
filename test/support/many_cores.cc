// The library leaves a pool unused if it has more threads than there are cores. Linking this in has
// it assume enough cores for every Pool(), so that tests run in parallel on a small machine too.
#include <gtest/gtest.h>

extern "C" {
#include "src/base/cores.h"
}

namespace tilepack_test {
namespace {

class ManyCores : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override { tp_assume_cores(64); }
};

const bool kListenerAdded = [] {
  testing::UnitTest::GetInstance()->listeners().Append(new ManyCores);
  return true;
}();

}  // namespace
}  // namespace tilepack_test
