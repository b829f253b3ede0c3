#include "test/support/environment.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>
#include <unordered_map>

namespace tilepack_test {
namespace {

#if defined(__x86_64__)
constexpr size_t kMaxAlignment = 64;
#else
constexpr size_t kMaxAlignment = 16;
#endif
constexpr size_t kMaxThreads = 8;
// A larger request fails here, where a sanitizer's allocator would abort.
constexpr size_t kMaxAllocation = size_t{1} << 32;

struct Heap {
  struct Block {
    void* base;
    size_t size;
  };
  std::mutex mutex;
  std::unordered_map<void*, Block> blocks;
  size_t live_bytes = 0;
  size_t calls = 0;
  size_t failing_call = 0;
};

Heap& TheHeap() {
  static Heap heap;
  return heap;
}

// Blocks have the alignment asked for and no more, and start out dirty.
void* Allocate(void* /*context*/, size_t alignment, size_t size) {
  EXPECT_LE(alignment, kMaxAlignment);
  Heap& heap = TheHeap();
  const std::lock_guard<std::mutex> lock(heap.mutex);
  void* base = nullptr;
  if (++heap.calls == heap.failing_call || size > kMaxAllocation ||
      posix_memalign(&base, std::max(2 * alignment, sizeof(void*)), alignment + size) != 0) {
    return nullptr;
  }
  const int dirt = heap.calls % 3 == 0 ? 0x7F : 0xFF;
  void* block = std::memset(static_cast<char*>(base) + alignment, dirt, size);
  heap.blocks[block] = {base, size};
  heap.live_bytes += size;
  return block;
}

void Deallocate(void* /*context*/, void* pointer) {
  if (pointer == nullptr) return;
  Heap& heap = TheHeap();
  const std::lock_guard<std::mutex> lock(heap.mutex);
  const auto block = heap.blocks.find(pointer);
  ASSERT_TRUE(block != heap.blocks.end()) << "freed a block that is not live";
  heap.live_bytes -= block->second.size;
  std::free(block->second.base);
  heap.blocks.erase(block);
}

// googletest runs death tests first, so those of one suite can fork an untouched process.
class Initializer : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& test) override {
    if (std::strcmp(test.test_suite_name(), "FreshProcessDeathTest") == 0) return;
    const xnn_allocator allocator = {nullptr, nullptr, nullptr, nullptr, Allocate, Deallocate};
    ASSERT_OK(xnn_initialize(&allocator));
    // The run would only repeat that under a lower cap.
    static const char* const cap = std::getenv("TILEPACK_MAX_ISA");
    if (cap != nullptr && std::strcmp(cap, tp_instruction_set()) != 0) {
      GTEST_SKIP() << "this processor lacks " << cap;
    }
  }
};

const bool kInitializerAdded = [] {
  testing::UnitTest::GetInstance()->listeners().Append(new Initializer);
  return true;
}();

}  // namespace

bool Light() {
  static const char* const setting = std::getenv("TILEPACK_TEST_LIGHT");
  return setting != nullptr && std::strcmp(setting, "1") == 0;
}

size_t Trials(size_t trials) { return Light() ? (trials + 19) / 20 : trials; }

pthreadpool_t Pool(size_t threads) {
  static pthreadpool_t pools[kMaxThreads + 1];
  static std::mutex mutex;
  const std::lock_guard<std::mutex> lock(mutex);
  if (threads != 0 && pools[threads] == nullptr) pools[threads] = pthreadpool_create(threads);
  return pools[threads];
}

bool InstructionSetIsOneOf(std::initializer_list<const char*> names) {
  return std::any_of(names.begin(), names.end(),
                     [](const char* name) { return std::strcmp(name, tp_instruction_set()) == 0; });
}

Allocations CountAllocations() {
  Heap& heap = TheHeap();
  const std::lock_guard<std::mutex> lock(heap.mutex);
  return {heap.calls, heap.blocks.size(), heap.live_bytes};
}

void FailAllocation(size_t n) {
  Heap& heap = TheHeap();
  const std::lock_guard<std::mutex> lock(heap.mutex);
  heap.failing_call = heap.calls + n;
}

testing::AssertionResult Succeeded(xnn_status status) {
  if (status == xnn_status_success) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "status " << status << ": " << tp_last_error();
}

testing::AssertionResult Refused(xnn_status status, xnn_status expected,
                                 std::initializer_list<const char*> words) {
  const std::string message = tp_last_error();
  tp_set_last_error("");
  if (status != expected || message.empty()) {
    return testing::AssertionFailure()
           << "status " << status << " for " << expected << ", with message '" << message << "'";
  }
  for (const char* word : words) {
    if (message.find(word) == std::string::npos) {
      return testing::AssertionFailure() << "'" << message << "' lacks '" << word << "'";
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace tilepack_test
