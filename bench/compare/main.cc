// Measures Tilepack's public calls beside other libraries.
#include <getopt.h>

#include <algorithm>

#include "bench/compare/report.h"

namespace bench {
namespace {

constexpr const char* kUsage = R"(usage: compare [OPTION]... [SHAPE]...

Each line gives our speed and its share of the machine's measured limit, then each rival's speed
and our ratio to it. Every result is checked against float64; a wrong one of ours gives status 1.

Peers, as paths of shared libraries:
  --xnnpack=PATH  --onednn=PATH  --openblas=PATH  --mkl=PATH  --ggml=PATH (libggml-cpu)
  --peers=LIST    use only these of them; qdu8 names XNNPACK's internal operators

Types:
  --types=LIST    names or wildcards, each with any modifiers (default: those marked * below)
  --versus=LIST   also run Tilepack as these types or with these modifiers, as a rival
    :transposed   weights are [K][N]
    :padded       rows are one cache line further apart
    :serial       one thread, whatever --threads says
    :residual     gemm_*: add a bias and a residual
    :gelu         gemm_*: bias, GELU and residual
    :mask         fused_softmax_*: scale and mask
    :causal       fused_softmax_*: causal mask

Shapes (default: each type's own groups of the case file):
  SHAPE           MxNxK[,MODE][,heads=H][,transposed] or ROWSxCHANNELS
  --groups=LIST   groups of the case file
  --cases=FILE    the case file (default: bench/cases.txt)
  --random=COUNT  log-uniform shapes with M up to 1024, and N and K up to 8192
  --seed=NUMBER   for --random (default: 1)
  --sweep=NxK[,MODE]  batches 1 to 64
  --mode=MODE     hot, cold, create or call (reshape, setup and run) for every shape

Method and output:
  --threads=COUNT (default: 1)
  --rounds=COUNT  windows of 4 ms or more per library, of which the best counts (default: 5)
  --brief         print groups only
  --plans         print our kernel, blocks and predicted time
  --limits        measure the machine's limits and stop
  --csv=FILE      write a row for each case and library

)";

void print_usage() {
  std::fputs(kUsage, stdout);
  std::string line = "Type names:";
  for (const Type& type : all_types()) {
    if (line.size() + type.name.size() > 96) {
      std::puts(line.c_str());
      line = " ";
    }
    line += (type.listed ? " *" : " ") + type.name;
  }
  std::puts(line.c_str());
}

bool contains(const std::vector<std::string>& list, const std::string& item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

class CommandLine {
 public:
  CommandLine(int argc, char** argv) {
    std::vector<option> known;
    for (const char* name :
         {"xnnpack", "onednn", "openblas", "mkl", "ggml", "peers", "types", "versus", "groups",
          "cases", "random", "seed", "sweep", "mode", "threads", "rounds", "csv"}) {
      known.push_back({name, required_argument, nullptr, 0});
    }
    for (const char* name : {"brief", "plans", "limits", "help"})
      known.push_back({name, no_argument, nullptr, 0});
    known.push_back({});
    for (int index = 0, found = 0;
         (found = getopt_long(argc, argv, "", known.data(), &index)) != -1;) {
      if (found != 0) throw std::runtime_error("see --help");
      values_[known[index].name] = optarg ? optarg : "";
    }
    shapes_.assign(argv + optind, argv + argc);
  }

  [[nodiscard]] bool has(const char* name) const { return values_.count(name) > 0; }
  [[nodiscard]] std::string text(const char* name, const char* fallback = "") const {
    return has(name) ? values_.at(name) : fallback;
  }
  [[nodiscard]] size_t count(const char* name, const char* fallback) const {
    return parse_count(text(name, fallback));
  }
  [[nodiscard]] std::vector<std::string> list(const char* name) const {
    return split(text(name), ',');
  }
  [[nodiscard]] const std::vector<std::string>& shapes() const { return shapes_; }

 private:
  std::map<std::string, std::string> values_;
  std::vector<std::string> shapes_;
};

struct Peer {
  std::string name;
  std::unique_ptr<Library> library;
};

std::vector<Peer> open_peers(const CommandLine& line) {
  // oneDNN comes before XNNPACK because it may bring a newer libstdc++ than XNNPACK would load.
  const std::vector<std::string> names = split("mkl openblas onednn ggml qdu8 xnnpack", ' ');
  for (const std::string& name : line.list("peers")) {
    if (!contains(names, name)) throw std::runtime_error("there is no peer '" + name + "'");
  }
  std::vector<Peer> peers;
  for (const std::string& name : names) {
    const bool xnnpack = name == "xnnpack" || name == "qdu8";
    const std::string path = line.text(xnnpack ? "xnnpack" : name.c_str());
    if (path.empty() || (line.has("peers") && !contains(line.list("peers"), name))) continue;
    const auto open = name == "onednn" ? open_onednn : name == "ggml" ? open_ggml : open_blas;
    peers.insert(peers.begin(), {name, xnnpack ? open_xnnpack(path, name == "qdu8") : open(path)});
  }
  return peers;
}

std::vector<Type> choose_types(const CommandLine& line) {
  std::vector<Type> types;
  for (const std::string& pattern : line.list("types")) {
    for (const Type& type : find_types(pattern)) types.push_back(type);
  }
  for (const Type& type : all_types()) {
    if (type.listed && !line.has("types")) types.push_back(type);
  }
  return types;
}

// The cases to choose from, and the groups that the user asked for.
struct Selection {
  std::vector<Case> cases;
  std::vector<std::string> groups;
};

Selection choose_cases(const CommandLine& line) {
  Selection chosen;
  const auto add = [&](const std::vector<Case>& cases) {
    chosen.cases.insert(chosen.cases.end(), cases.begin(), cases.end());
  };
  for (const std::string& shape : line.shapes())
    chosen.cases.push_back(parse_shape("shapes", shape));
  if (line.has("random")) add(random_cases(line.count("random", ""), line.count("seed", "1")));
  if (line.has("sweep")) add(sweep_cases(line.text("sweep")));
  for (const Case& shape : chosen.cases) {
    if (!contains(chosen.groups, shape.group)) chosen.groups.push_back(shape.group);
  }
  if (chosen.cases.empty() || line.has("groups"))
    add(read_cases(line.text("cases", TILEPACK_BENCH_CASES)));
  for (const std::string& group : line.list("groups")) {
    if (std::none_of(chosen.cases.begin(), chosen.cases.end(),
                     [&](const Case& shape) { return shape.group == group; })) {
      throw std::runtime_error("the case file has no group '" + group + "'");
    }
    chosen.groups.push_back(group);
  }
  if (line.has("mode")) {
    for (Case& shape : chosen.cases) shape.mode = parse_mode(line.text("mode"));
  }
  return chosen;
}

// Our library's other ways of running a type, each under the name to report. A fused type always
// meets its unfused form.
std::vector<Type> variants_of(const Type& type, const CommandLine& line) {
  std::vector<Type> variants;
  if (type.fusion) {
    variants.push_back(type);
    variants.back().fusion = kUnfused;
    variants.back().name = "unfused";
  }
  for (const std::string& name : line.list("versus")) {
    if (name[0] == ':') {
      variants.push_back(modified(type, name));
      variants.back().name = name;
      continue;
    }
    for (const Type& other : find_types(name)) {
      if (other.is_product() == type.is_product()) variants.push_back(other);
    }
  }
  return variants;
}

bool suits(const Type& type, const Case& shape) {
  const bool goi_only =
      type.calls == "f32_qc4w" || type.gguf || (type.operation == kPackedGemm && type.scales);
  if (goi_only && (type.transposed || shape.transposed)) return false;
  return type.is_product() == (shape.k > 0) && (shape.mode != kCreate || type.packs_weights());
}

int run(const CommandLine& line) {
  if (line.has("help")) {
    print_usage();
    return 0;
  }
  const size_t threads = line.count("threads", "1");
  const size_t rounds = line.count("rounds", "5");
  const std::unique_ptr<Library> ours = open_tilepack();
  const ReportOptions options{threads, !line.has("brief"), line.has("plans"), line.text("csv")};
  if (line.has("limits")) {
    Report report(options);
    report.measure_all_peaks();
    return report.finish() ? 0 : 1;
  }
  const std::vector<Type> types = choose_types(line);
  const Selection selection = choose_cases(line);
  configure_resident_workers(threads);
  const std::vector<Peer> peers = open_peers(line);

  Report report(options);
  bool measured = false;
  for (const Type& type : types) {
    const std::vector<Type> variants = variants_of(type, line);
    for (const std::string& group :
         selection.groups.empty() ? default_groups(type) : selection.groups) {
      for (const Case& shape : selection.cases) {
        if (shape.group != group || !suits(type, shape)) continue;
        const Problem problem(type, shape, threads);
        std::vector<Entrant> entrants{{"tilepack", ours.get(), problem, false}};
        for (const Peer& peer : peers)
          entrants.push_back({peer.name, peer.library.get(), problem, true});
        for (const Type& variant : variants) {
          entrants.push_back({variant.name, ours.get(), Problem(variant, shape, threads), false});
        }
        report.add_case(problem, measure(entrants, rounds));
        measured = true;
      }
      report.end_group(type, group);
    }
  }
  if (!measured)
    throw std::runtime_error("none of the chosen shapes suits any of the chosen types");
  return report.finish() ? 0 : 1;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    return bench::run(bench::CommandLine(argc, argv));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "compare: %s\n", error.what());
    return 2;
  }
}
