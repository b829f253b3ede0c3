// Times attention and the norms, as shares of this processor's limits.
#include <tilepack.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <sstream>
#include <string>
#include <vector>

#include "bench/compare/peak.h"
#include "bench/compare/stopwatch.h"
#include "bench/compare/tensor.h"

namespace bench {
namespace {

constexpr char kUsage[] = R"(Usage: attention_bench [--threads=N] [--seconds=S] [CASE...]

  HEADSxQUERIESxKEYSxSIZE[,OPTION...]   attention; HEADS may be 32/8, for 32 heads on 8
      f16, bf16, q8   the type of keys and values
      causal          by the flag
      mask            causal by an f16 mask, as llama.cpp does it
      interleaved     heads side by side in each position
      fast            also with TP_FLAG_FAST_F32, and the difference that makes
  ROWSxCHANNELS[,OPTION...]             layer norm, with weight and bias
      f16, bf16       the type
      rms             RMS norm, with a weight
)";

constexpr const char* kCases[] = {"12x512x512x64,fast",
                                  "12x1500x1500x64,fast",
                                  "32x2048x2048x128,causal,fast",
                                  "384x128x128x32",
                                  "32/8x512x512x128,f16,mask,interleaved,fast",
                                  "32/8x1x8192x128,f16",
                                  "32/8x1x8192x128,f16,interleaved",
                                  "32/8x1x4096x64,f16,mask,interleaved",
                                  "32x1x4096x128,f16,interleaved",
                                  "32/8x1x8192x128,q8",
                                  "8/1x1x32768x128,f16",
                                  "12x1x1024x64",
                                  "128x384",
                                  "512x768",
                                  "4096x128,rms",
                                  "16384x1024",
                                  "4096x4096,rms",
                                  "8192x4096,rms,bf16"};

// One query takes its turn on caches of this size in all, as in a model with many layers.
constexpr size_t kColdBytes = size_t{256} << 20;

struct Settings {
  size_t threads = 1;
  double seconds = 0.3;
  pthreadpool_t pool = nullptr;
  double f32_limit = 0;
  double memory_limit = 0;  // Measured only for a single query.
};

[[noreturn]] void fail(const char* message) {
  (void)std::fprintf(stderr, "%s\n", message);
  std::exit(1);
}

void require(xnn_status status) {
  if (status != xnn_status_success) fail(tp_last_error());
}

class Case {
 public:
  explicit Case(const std::string& text) : text_(text + ",") {
    const std::string shape = text.substr(0, text.find(','));
    std::istringstream parts(shape);
    for (std::string part; std::getline(parts, part, 'x');) {
      char* end = nullptr;
      sizes.push_back(std::strtoull(part.c_str(), &end, 10));
      if (sizes.size() == 1) kv_heads = *end == '/' ? std::strtoull(end + 1, &end, 10) : sizes[0];
      if (*end != '\0' || sizes.back() == 0 || kv_heads == 0) fail(kUsage);
    }
    if (sizes.size() != 2 && sizes.size() != 4) fail(kUsage);
    std::istringstream options(text_.substr(shape.size() + 1));
    for (std::string option; std::getline(options, option, ',');) {
      const std::string known = " f16 bf16 q8 causal mask interleaved fast rms ";
      if (known.find(" " + option + " ") == std::string::npos) fail(kUsage);
    }
  }

  [[nodiscard]] bool has(const std::string& option) const {
    return text_.find("," + option + ",") != std::string::npos;
  }
  [[nodiscard]] tp_type type() const {
    return has("q8") ? TP_I8_BLOCKS : has("f16") ? TP_F16 : has("bf16") ? TP_BF16 : TP_F32;
  }
  [[nodiscard]] size_t bytes(size_t count) const {
    return has("q8") ? count / 32 * 34 : count * (type() == TP_F32 ? 4 : 2);
  }
  // Blocks are filled as f16, which makes their scales ordinary numbers.
  [[nodiscard]] Tensor tensor(size_t count, unsigned short seed) const {
    const Element element = type() == TP_F32 ? kF32 : type() == TP_BF16 ? kBF16 : kF16;
    const double range = has("q8") ? 0.02 : std::sqrt(3.0);
    return {{element, bytes(count) * 8 / bits_of(element), -range, range}, seed};
  }

  std::vector<size_t> sizes;
  size_t kv_heads = 0;

 private:
  std::string text_;
};

// The best time of each, taking turns so that all meet the same state of the machine.
std::vector<double> best_seconds(const Settings& settings,
                                 const std::vector<std::function<void()>>& works) {
  std::vector<double> best(works.size(), 1e9);
  double spent = 0;
  for (int round = 0; round < 2 || spent < settings.seconds; round++) {
    for (size_t i = 0; i < works.size(); i++) {
      const double seconds = time_window(works[i]);
      best[i] = std::min(best[i], seconds);
      spent += std::max(seconds, kWindowSeconds);
    }
  }
  return best;
}

double relative_rms_difference(const Tensor& a, const Tensor& b, size_t count) {
  double differences = 0, squares = 0;
  for (size_t i = 0; i < count; i++) {
    differences += std::pow(a.at(i) - b.at(i), 2);
    squares += std::pow(a.at(i), 2);
  }
  return std::sqrt(differences / squares);
}

void time_attention(const Case& c, const Settings& settings) {
  const size_t heads = c.sizes[0], queries = c.sizes[1], keys = c.sizes[2], size = c.sizes[3];
  const size_t outputs = heads * queries * size, cached = c.kv_heads * keys * size;
  const size_t layers = queries == 1 ? kColdBytes / c.bytes(2 * cached) + 1 : 1;
  const Tensor q({kF32, outputs, -std::sqrt(3.0), std::sqrt(3.0)}, 1);
  const Tensor exact({kF32, outputs, 0, 1}, 2), fast({kF32, outputs, 0, 1}, 2);
  const Tensor caches = c.tensor(layers * 2 * cached, 3);

  std::vector<uint16_t> mask(c.has("mask") ? queries * keys : 0);
  double visible = 0;
  for (size_t query = 0; query < queries; query++) {
    const size_t later = c.has("causal") || c.has("mask") ? queries - 1 - query : 0;
    const size_t seen = keys - std::min(later, keys);
    visible += static_cast<double>(seen);
    if (!mask.empty()) std::fill_n(mask.data() + query * keys + seen, keys - seen, 0xFC00);
  }

  const auto tensor = [&](tp_type type, const void* data, size_t count, size_t positions) {
    return c.has("interleaved") ? tp_by_position(type, data, positions, count * size, size)
                                : tp_by_head(type, data, count, positions, size);
  };
  size_t calls = 0;
  const auto attend = [&](const Tensor& output, uint32_t flags) {
    const char* cache = static_cast<char*>(caches.data()) + calls++ % layers * c.bytes(2 * cached);
    tp_attention_problem p = {};
    p.batch_size = 1;
    p.heads = heads;
    p.kv_heads = c.kv_heads;
    p.queries = queries;
    p.keys = keys;
    p.head_size = size;
    p.q = tensor(TP_F32, q.data(), heads, queries);
    p.k = tensor(c.type(), cache, c.kv_heads, keys);
    p.v = tensor(c.type(), cache + c.bytes(cached), c.kv_heads, keys);
    p.output = tensor(TP_F32, output.data(), heads, queries);
    if (!mask.empty()) p.mask = {TP_F16, mask.data(), 0, 0, keys};
    p.flags = flags | (c.has("causal") ? TP_ATTENTION_CAUSAL : 0);
    require(tp_attention(&p, settings.pool));
  };
  std::vector<std::function<void()>> works = {[&] { attend(exact, 0); }};
  if (c.has("fast")) works.emplace_back([&] { attend(fast, TP_FLAG_FAST_F32); });
  const std::vector<double> seconds = best_seconds(settings, works);

  const double operations = 4 * visible * static_cast<double>(heads * size);
  std::printf("%10.1f us  %3.0f%% of f32", seconds[0] * 1e6,
              100 * operations / seconds[0] / settings.f32_limit);
  if (queries == 1) {
    const double rate = static_cast<double>(c.bytes(2 * cached)) / seconds[0];
    std::printf("  %3.0f%% of memory's %.1f GB/s", 100 * rate / settings.memory_limit,
                settings.memory_limit / 1e9);
  }
  if (c.has("fast")) {
    std::printf("  fast: %.2f times, RMS difference %.1e", seconds[0] / seconds[1],
                relative_rms_difference(exact, fast, outputs));
  }
}

void time_norm(const Case& c, const Settings& settings) {
  const size_t rows = c.sizes[0], channels = c.sizes[1];
  const Tensor input = c.tensor(rows * channels, 1), output = c.tensor(rows * channels, 2);
  const Tensor weight = c.tensor(channels, 3), bias = c.tensor(channels, 4);
  tp_norm_problem p = {};
  p.rows = rows;
  p.channels = channels;
  p.input = tp_row_major(c.type(), input.data(), channels);
  p.output = tp_row_major(c.type(), output.data(), channels);
  p.weight = tp_per_column(c.type(), weight.data());
  if (!c.has("rms")) p.bias = tp_per_column(c.type(), bias.data());
  p.epsilon = 1e-5F;
  const auto norm = c.has("rms") ? tp_rms_norm : tp_layer_norm;

  // Row by row, since one huge memcpy bypasses the cache, where a norm's result is wanted next.
  const size_t row_bytes = c.bytes(channels);
  std::function<void(size_t)> copy_share = [&](size_t thread) {
    for (size_t row = rows * thread / settings.threads;
         row < rows * (thread + 1) / settings.threads; row++) {
      std::memcpy(static_cast<char*>(output.data()) + row * row_bytes,
                  static_cast<char*>(input.data()) + row * row_bytes, row_bytes);
    }
  };
  const auto copy = [&] {
    pthreadpool_parallelize_1d(
        settings.pool,
        [](void* share, size_t thread) { (*static_cast<decltype(copy_share)*>(share))(thread); },
        &copy_share, settings.threads, 0);
  };
  const std::vector<double> seconds =
      best_seconds(settings, {[&] { require(norm(&p, settings.pool)); }, copy});
  std::printf("%10.1f us  %3.0f%% of a copy", seconds[0] * 1e6, 100 * seconds[1] / seconds[0]);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  using namespace bench;
  Settings settings;
  std::vector<std::string> cases;
  for (int i = 1; i < argc; i++) {
    const std::string argument = argv[i];
    if (argument.rfind("--threads=", 0) == 0) {
      settings.threads = std::clamp<size_t>(std::strtoull(argv[i] + 10, nullptr, 10), 1, 1024);
    } else if (argument.rfind("--seconds=", 0) == 0) {
      settings.seconds = std::strtod(argv[i] + 10, nullptr);
    } else {
      cases.push_back(argument);
    }
  }
  if (cases.empty()) cases.assign(std::begin(kCases), std::end(kCases));
  const std::vector<Case> parsed(cases.begin(), cases.end());
  require(xnn_initialize(nullptr));
  std::printf("%s, threads: %zu\n", tp_instruction_set(), settings.threads);
  for (size_t i = 0; i < cases.size(); i++) {
    const bool is_attention = parsed[i].sizes.size() == 4;
    // The limits vary with what else the machine does, so each case measures them afresh. They
    // have a pool of their own, which ours must not spin beside.
    settings.f32_limit = measure_peak(kPeakF32, settings.threads);
    if (is_attention && parsed[i].sizes[1] == 1) {
      settings.memory_limit = measure_peak(kPeakMemory, settings.threads);
    }
    settings.pool = settings.threads > 1 ? pthreadpool_create(settings.threads) : nullptr;
    std::printf("%-44s", cases[i].c_str());
    (is_attention ? time_attention : time_norm)(parsed[i], settings);
    std::printf("\n");
    (void)std::fflush(stdout);
    pthreadpool_destroy(settings.pool);
  }
  return 0;
}
