// Prints results as they come, and sums them up by group.
#pragma once

#include <cstdio>
#include <map>
#include <set>

#include "bench/compare/measure.h"

namespace bench {

struct ReportOptions {
  size_t threads = 1;
  bool cases = true;   // A line for each case as well as for each group.
  bool plans = false;  // Our kernel, blocks and predicted time.
  std::string csv_path;
};

// One case, or the geometric mean of several.
struct Figures {
  struct Rival {
    std::string name;
    double speed;
    double ratio;  // Our speed over the rival's.
  };
  std::string label;
  const char* unit = "";
  double speed = 0;
  double share = 0;  // Of the machine's limit, or 0.
  std::vector<Rival> rivals;
  double over_best = 0;  // Among the peers, or 0.
  double seconds = 0;
  double predicted_seconds = 0;
};

class Report {
 public:
  explicit Report(ReportOptions options);

  void measure_all_peaks();
  // timings[0] is ours.
  void add_case(const Problem& problem, const std::vector<Timing>& timings);
  void end_group(const Type& type, const std::string& group);
  // Returns false if any of our results was wrong or refused.
  bool finish();

 private:
  double peak(Peak which);
  double share_of_limit(const Problem& problem, double seconds);
  void note_failure(const Problem& problem, const Timing& timing);
  void write_csv(const Problem& problem, const Timing& timing);

  ReportOptions options_;
  std::unique_ptr<FILE, int (*)(FILE*)> csv_{nullptr, std::fclose};
  std::map<Peak, double> peaks_;
  std::set<std::string> refusals_;
  std::vector<Figures> cases_;  // Of the current group.
  std::vector<Figures> groups_;
  std::vector<double> overall_;
  bool correct_ = true;
};

}  // namespace bench
