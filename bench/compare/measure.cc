#include "bench/compare/measure.h"

#include <malloc.h>

#include <algorithm>
#include <cstring>

#include "bench/compare/stopwatch.h"

namespace bench {
namespace {

// Keeps a library's threads alive for one turn.
class Turn {
 public:
  explicit Turn(const Entrant& entrant)
      : library_(entrant.problem.threads > 1 ? entrant.library : nullptr) {
    if (library_) library_->start_threads(entrant.problem.threads);
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    if (library_) library_->stop_threads();
  }

 private:
  Library* library_;
};

class Contender {
 public:
  Contender(const Entrant& entrant, TensorStore& store)
      : entrant_(entrant), operands_(entrant.problem, store) {
    timing_.name = entrant.name;
    timing_.is_peer = entrant.is_peer;
    try {
      const Turn turn(entrant_);
      create_and_check();
    } catch (const Refusal& refusal) {
      timing_.failure = refusal.what();
    }
  }

  void take_turn() {
    if (!timing_.failure.empty()) return;
    const Turn turn(entrant_);
    const double seconds = time_calls();
    timing_.seconds = timing_.seconds > 0 ? std::min(timing_.seconds, seconds) : seconds;
  }

  [[nodiscard]] const Timing& timing() const { return timing_; }

 private:
  Operator& add_operator(size_t weights_offset = 0) {
    char* weights = static_cast<char*>(data_of(operands_.weights)) + weights_offset;
    operators_.push_back(entrant_.library->create(entrant_.problem, operands_, weights));
    return *operators_.back();
  }

  void create_and_check() {
    const Problem& problem = entrant_.problem;
    Operator& first = add_operator();
    first.prepare();
    timing_.plan = first.plan();
    // The output is shared, so it may hold another contender's answer.
    std::memset(operands_.output->data(), 0x7F, operands_.output->bytes());
    first.run();
    timing_.failure = find_error(problem, operands_);
    timing_.wrong = !timing_.failure.empty();
    for (size_t copy = 1; copy < problem.copies(); copy++) {
      add_operator(problem.type.packs_weights() ? 0 : copy * problem.weights_bytes()).prepare();
    }
  }

  double time_calls() {
    const Mode mode = entrant_.problem.mode;
    if (mode == kCreate) return time_window([&] { add_operator(); });
    const auto call = [&] {
      Operator& op = *operators_[next_];
      if (++next_ == operators_.size()) next_ = 0;
      if (mode == kCall) op.prepare();
      op.run();
    };
    // The previous contender had the caches. A call that outlasts a window hardly notices.
    if (timing_.seconds > 0 && timing_.seconds < kWindowSeconds) call();
    return time_window(call);
  }

  const Entrant& entrant_;
  Operands operands_;
  std::vector<std::unique_ptr<Operator>> operators_;
  size_t next_ = 0;
  Timing timing_;
};

}  // namespace

std::vector<Timing> measure(std::vector<Entrant> entrants, size_t rounds) {
  // Otherwise memory that earlier cases freed would spare create its page faults, and one library's
  // request for huge pages would pass on to the next owner of the same addresses.
  mallopt(M_MMAP_THRESHOLD, 2 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  if (entrants.front().problem.mode == kCreate) malloc_trim(0);
  TensorStore store;
  std::list<Contender> contenders;
  for (Entrant& entrant : entrants) {
    if (entrant.library->adapt(entrant.problem)) contenders.emplace_back(entrant, store);
  }
  for (size_t round = 0; round < rounds; round++) {
    for (Contender& contender : contenders) contender.take_turn();
  }
  std::vector<Timing> timings;
  timings.reserve(contenders.size());
  for (const Contender& contender : contenders) timings.push_back(contender.timing());
  return timings;
}

}  // namespace bench
