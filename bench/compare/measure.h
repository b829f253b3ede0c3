// Times several libraries on one case.
#pragma once

#include "bench/compare/library.h"

namespace bench {

struct Entrant {
  std::string name;
  Library* library;
  Problem problem;
  bool is_peer;  // Otherwise it is our library, perhaps on a variant of the problem.
};

struct Timing {
  std::string name;
  bool is_peer = false;
  double seconds = 0;  // Per call, or 0 if there is a failure.
  std::string failure;
  bool wrong = false;  // The failure is a wrong result, not a refusal.
  tp_plan_info plan{};
};

// Entrants take turns, one window each per round, and each keeps its best window. A library that
// has no such operator is left out.
std::vector<Timing> measure(std::vector<Entrant> entrants, size_t rounds);

}  // namespace bench
