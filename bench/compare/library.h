// What the comparison needs of a library, ours or a peer.
#pragma once

#include <tilepack.h>

#include <stdexcept>

#include "bench/compare/operands.h"

namespace bench {

// The library turned a problem down.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Operator {
 public:
  Operator() = default;
  Operator(const Operator&) = delete;
  Operator& operator=(const Operator&) = delete;
  virtual ~Operator() = default;

  // Reshape and setup.
  virtual void prepare() {}
  virtual void run() = 0;
  [[nodiscard]] virtual tp_plan_info plan() const { return {}; }
};

class Library {
 public:
  Library() = default;
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  virtual ~Library() = default;

  // Turns the problem into the nearest one that this library solves, or returns false.
  virtual bool adapt(Problem& problem) = 0;
  // The problem and the operands outlive the operator.
  virtual std::unique_ptr<Operator> create(const Problem& problem, const Operands& operands,
                                           void* weights) = 0;
  // These surround every turn, so that no library's workers spin during another's.
  virtual void start_threads(size_t /*count*/) {}
  virtual void stop_threads() = 0;
};

// A peer's shared library. Its own symbols come before ours, many of which have the same names.
class SharedObject {
 public:
  explicit SharedObject(const std::string& path);
  [[nodiscard]] void* find(const char* name) const;  // Null if absent.
  [[nodiscard]] void* require(const char* name) const;

 private:
  std::string path_;
  void* handle_;
};

#define BENCH_IMPORT(object, function) \
  reinterpret_cast<decltype(&(function))>((object).require(#function))

// OpenMP and OpenBLAS keep their workers. This sets their number, before a peer is opened, and
// makes them fall asleep within the time that wait_for_resident_workers() takes.
void configure_resident_workers(size_t threads);
void wait_for_resident_workers();

std::unique_ptr<Library> open_tilepack();
// With `unsigned_input`, XNNPACK's internal qdu8 operators stand in for its qd8 ones.
std::unique_ptr<Library> open_xnnpack(const std::string& path, bool unsigned_input);
std::unique_ptr<Library> open_onednn(const std::string& path);
std::unique_ptr<Library> open_blas(const std::string& path);
std::unique_ptr<Library> open_ggml(const std::string& path);

// tp_gemm() or tp_softmax(), on whichever pool `pool` names at the time of a run.
std::unique_ptr<Operator> create_fused(const Problem& problem, const Operands& operands,
                                       void* weights, const pthreadpool_t& pool);

}  // namespace bench
