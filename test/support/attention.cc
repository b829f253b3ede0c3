#include "test/support/attention.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "test/support/text.h"

namespace tilepack_test {
namespace {

constexpr size_t kBlock = 32, kBlockBytes = 34;
constexpr double kUnwritten = 12288;

size_t IndexOf(const tp_tensor& tensor, Place place, size_t channel) {
  return place.sequence * tensor.batch_stride + place.head * tensor.head_stride +
         place.position * tensor.position_stride + channel;
}

char* BlockOf(const tp_tensor& tensor, size_t index) {
  return static_cast<char*>(const_cast<void*>(tensor.data)) + index / kBlock * kBlockBytes;
}

template <typename Visit>
void ForEachPlace(Place counts, Visit visit) {
  for (size_t sequence = 0; sequence < counts.sequence; sequence++) {
    for (size_t head = 0; head < counts.head; head++) {
      for (size_t position = 0; position < counts.position; position++) {
        visit(Place{sequence, head, position});
      }
    }
  }
}

void FillGaussian(const tp_tensor& tensor, Place counts, size_t channels, Random& random) {
  ForEachPlace(counts, [&](Place place) {
    for (size_t c = 0; c < channels; c++) {
      const bool sets_scale = tensor.type == TP_I8_BLOCKS && c % kBlock == 0;
      SetElement(tensor, place, c, sets_scale ? random.Uniform(1, 2) : random.Gaussian());
    }
  });
}

bool IsInReach(const tp_attention_problem& p, size_t length, size_t query, size_t key) {
  const double distance =
      static_cast<double>(length + query) - static_cast<double>(p.queries + key);
  return ((p.flags & TP_ATTENTION_CAUSAL) == 0 || distance >= 0) &&
         (p.window == 0 || std::abs(distance) < static_cast<double>(p.window));
}

double MaskTerm(const tp_tensor& mask, Place place, size_t key) {
  if (mask.type == TP_NONE) return 0;
  const double element = ElementOf(mask, place, key);
  return mask.type != TP_U8 ? element : element != 0 ? 0 : -kInfinity;
}

}  // namespace

double ElementOf(const tp_tensor& tensor, Place place, size_t channel) {
  const size_t index = IndexOf(tensor, place, channel);
  if (tensor.type != TP_I8_BLOCKS) return Load(tensor.type, tensor.data, index);
  const char* block = BlockOf(tensor, index);
  return Load(TP_F16, block, 0) * Load(TP_I8, block + 2, index % kBlock);
}

void SetElement(const tp_tensor& tensor, Place place, size_t channel, double value) {
  const size_t index = IndexOf(tensor, place, channel);
  if (tensor.type != TP_I8_BLOCKS) {
    Store(tensor.type, const_cast<void*>(tensor.data), index, value);
    return;
  }
  char* block = BlockOf(tensor, index);
  if (index % kBlock == 0) Store(TP_F16, block, 0, value / 64);
  const double level = value / Load(TP_F16, block, 0);
  Store(TP_I8, block + 2, index % kBlock, std::isfinite(level) ? std::round(level) : 1);
}

void Attention::Allocate(tp_tensor& tensor, Place counts, size_t channels, Random& random,
                         bool any_layout) {
  const bool has_blocks = tensor.type == TP_I8_BLOCKS;
  const bool is_output = &tensor == &problem.output;
  struct Axis {
    size_t count;
    size_t* stride;
  } axes[] = {{counts.position, &tensor.position_stride},
              {counts.head, &tensor.head_stride},
              {counts.sequence, &tensor.batch_stride}};
  if (any_layout) std::swap(axes[0], axes[random.Size(0, 2)]);
  size_t span = channels;
  for (const Axis& axis : axes) {
    const size_t gap = any_layout && random.OneIn(3) ? (has_blocks ? kBlock : 3) : 0;
    const bool repeats =
        any_layout && !is_output && random.OneIn(&tensor == &problem.mask ? 2 : 12);
    *axis.stride = repeats ? 0 : span + gap;
    span = axis.count != 0 ? span + (axis.count - 1) * *axis.stride : 0;
  }
  const Guard guard = any_layout && random.OneIn(4) ? Guard::kBefore : Guard::kAfter;
  buffers_.push_back(has_blocks ? Array(TP_U8, span / kBlock * kBlockBytes, guard)
                                : Array(tensor.type, span, guard));
  tensor.data = buffers_.back().data();
}

Attention::Attention(const tp_attention_problem& shape, Random& random)
    : Attention(shape, random, false) {}

Attention::Attention(const tp_attention_problem& shape, Random& random, bool any_layout)
    : problem(shape) {
  tp_attention_problem& p = problem;
  const Place rows = {p.batch_size, p.heads, p.queries};
  const Place keys = {p.batch_size, p.kv_heads, p.keys};
  Allocate(p.output, rows, p.value_size, random, any_layout);
  buffers_.back().Fill(kUnwritten);
  Allocate(p.q, rows, p.head_size, random, any_layout);
  Allocate(p.k, keys, p.head_size, random, any_layout);
  Allocate(p.v, keys, p.value_size, random, any_layout);
  FillGaussian(p.q, rows, p.head_size, random);
  FillGaussian(p.k, keys, p.head_size, random);
  FillGaussian(p.v, keys, p.value_size, random);
  if (p.mask.type != TP_NONE) {
    Allocate(p.mask, rows, p.keys, random, any_layout);
    buffers_.back().Fill(p.mask.type == TP_U8 ? 1 : 0);
  }
}

// Runs of hidden keys, as from padding or a host's own causal mask, then perhaps noise.
void Attention::RandomizeMask(Random& random) {
  const tp_attention_problem& p = problem;
  const size_t first = random.OneIn(2) ? 0 : random.Size(0, p.keys), slope = random.Size(0, 1);
  const size_t end = random.Size(first, p.keys), hole = random.Size(0, p.keys);
  const bool is_noisy = random.OneIn(2), is_boolean = p.mask.type == TP_U8;
  ForEachPlace({p.batch_size, p.heads, p.queries}, [&](Place place) {
    for (size_t key = 0; key < p.keys; key++) {
      const bool hides = key < first || key >= end + slope * place.position || key - hole < 70 ||
                         (is_noisy && random.OneIn(5));
      const double noise = is_noisy ? random.Uniform(0, 3) : 0;
      SetElement(p.mask, place, key,
                 is_boolean ? (hides ? 0 : 1 + noise) : (hides ? -kInfinity : 0 - noise));
    }
  });
}

Attention Attention::Any(Random& random, size_t most_queries, size_t most_keys) {
  const auto any_float = [&] { return random.Pick({TP_F32, TP_F16, TP_BF16}); };
  const auto any_cache = [&] { return random.OneIn(5) ? TP_I8_BLOCKS : any_float(); };
  const auto any_size = [&](tp_type type) {
    return type == TP_I8_BLOCKS || random.OneIn(3)
               ? kBlock * random.Size(1, random.OneIn(6) ? 5 : 2)
               : random.Size(1, 40);
  };
  tp_attention_problem p = {};
  p.batch_size = random.Size(1, 2);
  p.kv_heads = random.Size(1, 2);
  p.queries = random.Size(1, random.Pick<size_t>({1, 4, 20, most_queries}));
  p.heads = p.kv_heads * random.Size(1, p.queries > 4 ? 2 : random.OneIn(8) ? 70 : 7);
  p.keys = random.Size(0, random.Pick<size_t>({5, 70, most_keys}));
  p.q.type = any_float();
  p.k.type = any_cache();
  p.v.type = any_cache();
  p.output.type = random.OneIn(2) ? TP_F32 : any_float();
  p.mask.type = random.OneIn(2) ? TP_NONE : random.OneIn(4) ? TP_U8 : any_float();
  p.head_size = any_size(p.k.type);
  p.value_size = any_size(p.v.type);
  p.window = random.OneIn(4) ? random.Size(1, p.keys + 2) : 0;
  p.scale = random.Pick({0.0F, 0.0F, 0.5F, -0.125F});
  p.softcap = random.Pick({0.0F, 0.0F, 0.0F, 1.5F, 30.0F});
  p.flags = random.Pick<uint32_t>(
      {0, 0, 0, TP_FLAG_FAST_F16, TP_FLAG_FAST_F32, XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC});
  p.flags |= random.OneIn(2) ? TP_ATTENTION_CAUSAL : 0;

  Attention attention(p, random, true);
  if (p.mask.type != TP_NONE) attention.RandomizeMask(random);
  if (random.OneIn(4)) {
    std::vector<float> sinks(p.heads);
    for (float& sink : sinks) sink = random.Pick({-kInfinity, -1.0F, 2.5F, 200.0F});
    attention.SetSinks(sinks);
  }
  if (random.OneIn(3)) {
    std::vector<size_t> lengths(p.batch_size);
    for (size_t& length : lengths) length = random.Size(0, p.keys);
    attention.SetLengths(lengths);
    const auto is_distinct = [](const tp_tensor& t) { return t.batch_stride && t.position_stride; };
    ForEachPlace({p.batch_size, p.kv_heads, p.keys}, [&](Place place) {
      if (place.position < lengths[place.sequence]) return;
      if (is_distinct(attention.problem.k)) attention.SetKey(place, kNaN);
      if (is_distinct(attention.problem.v)) attention.SetValue(place, kNaN);
    });
  }
  return attention;
}

void Attention::SetLengths(const std::vector<size_t>& lengths) {
  lengths_ = lengths;
  problem.key_lengths = lengths_.data();
}

void Attention::SetSinks(const std::vector<float>& sinks) {
  sinks_ = sinks;
  problem.sinks = sinks_.data();
}

void Attention::SetKey(Place place, double value) const {
  for (size_t c = 0; c < problem.head_size; c++) SetElement(problem.k, place, c, value);
}

void Attention::SetValue(Place place, double value) const {
  for (size_t c = 0; c < problem.value_size; c++) SetElement(problem.v, place, c, value);
}

std::vector<double> Attention::Results() const {
  std::vector<double> results;
  ForEachPlace({problem.batch_size, problem.heads, problem.queries}, [&](Place place) {
    for (size_t c = 0; c < problem.value_size; c++) {
      results.push_back(ElementOf(problem.output, place, c));
    }
  });
  return results;
}

std::string Attention::FindErrorInRow(Place place) const {
  const tp_attention_problem& p = problem;
  const size_t length = p.key_lengths != nullptr ? p.key_lengths[place.sequence] : p.keys;
  const double scale = p.scale != 0 ? p.scale : 1 / std::sqrt(static_cast<double>(p.head_size));
  const double sink = p.sinks != nullptr ? p.sinks[place.head] : -kInfinity;
  const auto place_of = [&](size_t key) {
    return Place{place.sequence, place.head / (p.heads / p.kv_heads), key};
  };
  std::vector<double> query(p.head_size), logits(length, -kInfinity), mixed(p.value_size);
  double query_squares = 0;
  for (size_t c = 0; c < p.head_size; c++) {
    query[c] = ElementOf(p.q, place, c);
    query_squares += query[c] * query[c];
  }

  double maximum = sink, reach = 0;
  for (size_t key = 0; key < length; key++) {
    const double term = MaskTerm(p.mask, place, key);
    if (!IsInReach(p, length, place.position, key) || term == -kInfinity) continue;
    double score = 0, squares = 0;
    for (size_t c = 0; c < p.head_size; c++) {
      const double element = ElementOf(p.k, place_of(key), c);
      score += scale * query[c] * element;
      squares += element * element;
    }
    logits[key] = (p.softcap != 0 ? p.softcap * std::tanh(score / p.softcap) : score) + term;
    maximum = std::max(maximum, logits[key]);
    reach = std::max(reach, std::abs(scale) * std::sqrt(query_squares * squares) + std::abs(term));
  }

  double sum = sink != -kInfinity ? std::exp(sink - maximum) : 0, largest = 0;
  for (size_t key = 0; key < length; key++) {
    if (logits[key] == -kInfinity) continue;
    const double weight = std::exp(logits[key] - maximum);
    sum += weight;
    for (size_t c = 0; c < p.value_size; c++) {
      const double value = ElementOf(p.v, place_of(key), c);
      mixed[c] += weight * value;
      largest = std::max(largest, std::abs(value));
    }
  }

  const bool is_fast = (p.flags & (TP_FLAG_FAST_F16 | TP_FLAG_FAST_F32)) != 0;
  const double error = is_fast ? (5e-4 + 1e-4 * reach) * largest : (4e-6 + 2e-7 * reach) * largest;
  for (size_t c = 0; c < p.value_size; c++) {
    const double expected = sum != 0 ? mixed[c] / sum : 0, actual = ElementOf(p.output, place, c);
    if (!Close(actual, expected, largest != 0 ? error + Ulp(p.output.type, expected) : 0)) {
      return Text(
          "output[%zu][%zu][%zu][%zu] is %.9g, not %.9g: %zu heads on %zu, %zu x %zu, sizes %zu "
          "and "
          "%zu, window %zu, mask type %d, flags %#x",
          place.sequence, place.head, place.position, c, actual, expected, p.heads, p.kv_heads,
          p.queries, length, p.head_size, p.value_size, p.window, p.mask.type, p.flags);
    }
  }
  return "";
}

std::string Attention::FindError() const {
  const tp_attention_problem& p = problem;
  std::string error;
  ForEachPlace({p.batch_size, p.heads, p.queries}, [&](Place place) {
    if (error.empty()) error = FindErrorInRow(place);
  });
  size_t written = 0;
  for (size_t i = 0; i < buffers_[0].size(); i++) written += buffers_[0][i] != kUnwritten;
  const bool strays = written > p.batch_size * p.heads * p.queries * p.value_size;
  return error.empty() && strays ? "an element between the output's rows was written" : error;
}

}  // namespace tilepack_test
