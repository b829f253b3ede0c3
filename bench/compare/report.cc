#include "bench/compare/report.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace bench {
namespace {

// Of the positive values, or 0 if there are none.
double geometric_mean(const std::vector<double>& values) {
  double logs = 0;
  double count = 0;
  for (const double value : values) {
    if (value <= 0) continue;
    logs += std::log(value);
    count++;
  }
  return count > 0 ? std::exp(logs / count) : 0;
}

template <typename Field>
double mean_of(const std::vector<Figures>& cases, Field field) {
  std::vector<double> values;
  values.reserve(cases.size());
  for (const Figures& figures : cases) values.push_back(field(figures));
  return geometric_mean(values);
}

double operations(const Problem& p) {
  return 2 * static_cast<double>(p.heads * p.m) * static_cast<double>(p.n * p.k);
}

// What a speed counts, in billions.
struct Work {
  double amount;
  const char* unit;
};

Work work_of(const Problem& p) {
  if (!p.type.is_product()) return {1e-9 * static_cast<double>(p.m * p.n), "Gelem/s"};
  const bool by_bytes = p.mode == kCreate || (p.mode == kCold && p.m == 1 && p.group != "sweep");
  if (by_bytes) return {1e-9 * static_cast<double>(p.weights_bytes()), "GB/s"};
  return {1e-9 * operations(p), "Gop/s"};
}

std::string label_of(const Problem& p) {
  std::string label = p.heads > 1 ? std::to_string(p.heads) + "*" : "";
  label += std::to_string(p.m) + "x" + std::to_string(p.n);
  if (p.k) label += "x" + std::to_string(p.k);
  return label + (p.transposed ? "t " : " ") + kModeNames[p.mode];
}

Figures::Rival rival_of(const Figures& figures, const std::string& name) {
  for (const Figures::Rival& rival : figures.rivals) {
    if (rival.name == name) return rival;
  }
  return {name, 0, 0};
}

// Ratios cover every case. Speeds and shares cover those in the unit of the first.
Figures summarize(const std::vector<Figures>& cases) {
  Figures mean;
  mean.unit = cases.front().unit;
  const auto counts = [&](const Figures& f) {
    return std::string_view(f.unit) == mean.unit ? 1.0 : 0.0;
  };
  mean.speed = mean_of(cases, [&](const Figures& f) { return f.speed * counts(f); });
  mean.share = mean_of(cases, [&](const Figures& f) { return f.share * counts(f); });
  mean.over_best = mean_of(cases, [](const Figures& f) { return f.over_best; });
  for (const Figures& figures : cases) {
    for (const Figures::Rival& rival : figures.rivals) {
      if (rival_of(mean, rival.name).ratio > 0) continue;
      mean.rivals.push_back(
          {rival.name,
           mean_of(cases,
                   [&](const Figures& f) { return rival_of(f, rival.name).speed * counts(f); }),
           mean_of(cases, [&](const Figures& f) { return rival_of(f, rival.name).ratio; })});
    }
  }
  return mean;
}

void print(const char* indent, const Figures& figures) {
  std::printf("%s%-*s %7.*f %-7s", indent, *indent ? 28 : 30, figures.label.c_str(),
              figures.speed < 20 ? 2 : 1, figures.speed, figures.unit);
  if (figures.share > 0) std::printf(" %3.0f%%", 100 * figures.share);
  for (const Figures::Rival& rival : figures.rivals) {
    std::printf(" | %s %6.*f %5.2fx", rival.name.c_str(), rival.speed < 20 ? 2 : 1, rival.speed,
                rival.ratio);
  }
  if (figures.over_best > 0 && figures.rivals.size() > 1)
    std::printf(" | best %5.2fx", figures.over_best);
}

template <typename Ratio>
void print_worst(const char* rival, const std::vector<Figures>& cases, double margin,
                 Ratio ratio_of) {
  std::multimap<double, const char*> ranked;
  for (const Figures& figures : cases) {
    if (ratio_of(figures) > 0) ranked.emplace(ratio_of(figures), figures.label.c_str());
  }
  if (ranked.empty()) return;
  std::printf("  %td of %zu are more than %.0f%% behind %s. Worst:",
              std::distance(ranked.begin(), ranked.lower_bound(1 - margin)), ranked.size(),
              100 * margin, rival);
  int shown = 0;
  for (const auto& [ratio, label] : ranked) {
    if (shown++ < 8) std::printf(" %s %.2fx;", label, ratio);
  }
  std::printf("\n");
}

void print_prediction_error(const std::vector<Figures>& cases) {
  std::vector<double> errors;
  for (const Figures& f : cases) {
    if (f.predicted_seconds > 0) errors.push_back(std::abs(f.predicted_seconds / f.seconds - 1));
  }
  if (errors.empty()) return;
  std::sort(errors.begin(), errors.end());
  std::printf("  Prediction error: median %.1f%%, 90th percentile %.1f%%\n",
              100 * errors[errors.size() / 2], 100 * errors[errors.size() * 9 / 10]);
}

void print_worst_inversion(const std::vector<Figures>& sweep) {
  double worst = 1;
  std::string where;
  for (size_t small = 0; small < sweep.size(); small++) {
    for (size_t large = small + 1; large < sweep.size(); large++) {
      if (sweep[small].seconds / sweep[large].seconds <= worst) continue;
      worst = sweep[small].seconds / sweep[large].seconds;
      where = " (" + sweep[small].label + " against " + sweep[large].label + ")";
    }
  }
  std::printf("  A batch takes at most %.1f%% longer than a larger one%s\n", 100 * (worst - 1),
              where.c_str());
}

// The listed types with default flags and ordinary weights, on their own groups.
bool counts_overall(const Type& type, const std::string& group) {
  const std::vector<std::string> groups = default_groups(type);
  return type.listed && type.name == type.calls &&
         std::count(groups.begin(), groups.end(), group) > 0;
}

}  // namespace

Report::Report(ReportOptions options) : options_(std::move(options)) {
  if (options_.csv_path.empty()) return;
  csv_.reset(std::fopen(options_.csv_path.c_str(), "w"));
  if (!csv_) throw std::runtime_error("cannot write " + options_.csv_path);
  std::fputs(
      "type,group,heads,m,n,k,transposed,mode,threads,library,is_peer,seconds,speed,unit,kernel,"
      "predicted_seconds\n",
      csv_.get());
}

double Report::peak(Peak which) {
  if (which == kNoPeak) return 0;
  if (peaks_.count(which) == 0) peaks_[which] = measure_peak(which, options_.threads);
  return peaks_[which];
}

void Report::measure_all_peaks() {
  for (const Peak which :
       {kPeakF64, kPeakF32, kPeakBF16, kPeakFastF16, kPeakI8, kPeakI32, kPeakMemory})
    peak(which);
}

// The limit is the multiply-add rate or, for cold weights, the memory's if that binds first.
double Report::share_of_limit(const Problem& problem, double seconds) {
  if (problem.mode == kCreate || peak(problem.type.peak) <= 0) return 0;
  double least_seconds = operations(problem) / peak(problem.type.peak);
  if (problem.mode == kCold) {
    auto bytes = static_cast<double>(problem.weights_bytes());
    const bool is_fast_f32 = problem.type.weights == kF32 && problem.type.peak == kPeakFastF16;
    if (problem.type.weights_exact_in || is_fast_f32) bytes /= 2;
    if (problem.type.scales == kPerBlock)
      bytes += 2 * static_cast<double>(problem.n * problem.k) / kBlockSize;
    least_seconds = std::max(least_seconds, bytes / peak(kPeakMemory));
  }
  return least_seconds / seconds;
}

void Report::note_failure(const Problem& problem, const Timing& timing) {
  correct_ = correct_ && timing.is_peer;
  const std::string subject = timing.name + " on " + problem.type.name;
  if (!timing.wrong && !refusals_.insert(subject).second) return;
  std::printf("  %s: %s %s: %s\n", timing.wrong ? "WRONG" : "refused", subject.c_str(),
              label_of(problem).c_str(), timing.failure.c_str());
}

void Report::write_csv(const Problem& p, const Timing& timing) {
  const Work work = work_of(p);
  std::fprintf(csv_.get(), "%s,%s,%zu,%zu,%zu,%zu,%d,%s,%zu,%s,%d,%.6g,%.6g,%s,%s,%.6g\n",
               p.type.name.c_str(), p.group.c_str(), p.heads, p.m, p.n, p.k, p.transposed,
               kModeNames[p.mode], p.threads, timing.name.c_str(), timing.is_peer, timing.seconds,
               work.amount / timing.seconds, work.unit,
               timing.plan.kernel ? timing.plan.kernel : "", timing.plan.predicted_seconds);
}

void Report::add_case(const Problem& problem, const std::vector<Timing>& timings) {
  // A limit measured at a busy moment must not flatter every later group.
  if (const auto known = peaks_.find(problem.type.peak); cases_.empty() && known != peaks_.end()) {
    known->second = std::max(known->second, measure_peak(known->first, options_.threads));
  }
  if (options_.cases && cases_.empty())
    std::printf("%s %s\n", problem.type.name.c_str(), problem.group.c_str());
  for (const Timing& timing : timings) {
    if (!timing.failure.empty()) {
      note_failure(problem, timing);
    } else if (csv_) {
      write_csv(problem, timing);
    }
  }
  const Timing& ours = timings.front();
  if (!ours.failure.empty()) return;

  const Work work = work_of(problem);
  Figures figures;
  figures.label = label_of(problem);
  figures.unit = work.unit;
  figures.speed = work.amount / ours.seconds;
  figures.share = share_of_limit(problem, ours.seconds);
  figures.seconds = ours.seconds;
  figures.predicted_seconds = problem.mode == kCreate ? 0 : ours.plan.predicted_seconds;
  for (const Timing& timing : timings) {
    if (&timing == &ours || !timing.failure.empty()) continue;
    const double ratio = timing.seconds / ours.seconds;
    figures.rivals.push_back({timing.name, work.amount / timing.seconds, ratio});
    if (timing.is_peer && (figures.over_best == 0 || ratio < figures.over_best))
      figures.over_best = ratio;
  }
  cases_.push_back(figures);
  if (!options_.cases) return;

  print("  ", figures);
  const tp_plan_info& plan = ours.plan;
  if (options_.plans && plan.kernel) {
    std::printf(" | %s blocks %zux%zux%zu threads %zu, %.4g us, predicted %.4g", plan.kernel,
                plan.block_m, plan.block_n, plan.block_k, plan.threads, 1e6 * ours.seconds,
                1e6 * plan.predicted_seconds);
  }
  std::printf("\n");
}

void Report::end_group(const Type& type, const std::string& group) {
  if (cases_.empty()) return;
  const auto over_xnnpack = [](const Figures& f) { return rival_of(f, "xnnpack").ratio; };
  Figures mean = summarize(cases_);
  mean.label = type.name + " " + group;
  print("", mean);
  std::printf("\n");
  if (group == "random") {
    print_worst("XNNPACK", cases_, 0.03, over_xnnpack);
    print_worst("the best peer", cases_, 0.1, [](const Figures& f) { return f.over_best; });
  }
  if (group == "random" || options_.plans) print_prediction_error(cases_);
  if (group == "sweep") print_worst_inversion(cases_);
  if (counts_overall(type, group) && over_xnnpack(mean) > 0) overall_.push_back(over_xnnpack(mean));
  groups_.push_back(mean);
  cases_.clear();
}

bool Report::finish() {
  if (options_.cases && groups_.size() > 1) {
    std::printf("\nGeometric means\n");
    for (const Figures& group : groups_) {
      print("", group);
      std::printf("\n");
    }
  }
  if (overall_.size() > 1) {
    std::printf("Over XNNPACK, across %zu groups with default flags: %.2fx\n", overall_.size(),
                geometric_mean(overall_));
  }
  std::printf("Instruction set %s, %zu thread(s)", tp_instruction_set(), options_.threads);
  for (const auto& [which, rate] : peaks_) {
    if (rate > 0)
      std::printf("; %s limit %.1f %s", kPeakNames[which], 1e-9 * rate,
                  which == kPeakMemory ? "GB/s" : "Gop/s");
  }
  std::printf("\n");
  if (csv_ && std::fclose(csv_.release()) != 0)
    throw std::runtime_error("cannot write " + options_.csv_path);
  return correct_;
}

}  // namespace bench
