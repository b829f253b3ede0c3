// Shapes: from the case file, the command line or a seed.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <fstream>
#include <stdexcept>

#include "bench/compare/problem.h"

namespace bench {
namespace {

constexpr size_t kColdBytes = size_t{256} << 20;
constexpr size_t kMostCopies = 16384;
constexpr size_t kLargestCount = size_t{1} << 20;  // Keeps every size in bytes from overflowing.

// A cache line's worth of elements.
size_t padding(const Type& type, Element element) {
  return type.padded ? 512 / bits_of(element) : 0;
}

// `words` holds two or three sizes and then the options.
Case parse_words(const std::string& group, const std::vector<std::string>& words) {
  if (words.size() < 2) throw std::runtime_error("a shape needs two or three sizes");
  Case shape{group, parse_count(words[0]), parse_count(words[1])};
  for (size_t i = 2; i < words.size(); i++) {
    const std::string& word = words[i];
    if (i == 2 && std::isdigit(static_cast<unsigned char>(word[0]))) {
      shape.k = parse_count(word);
    } else if (word.rfind("heads=", 0) == 0) {
      shape.heads = parse_count(word.substr(6));
    } else if (word == "transposed") {
      shape.transposed = true;
    } else {
      shape.mode = parse_mode(word);
    }
  }
  if (shape.heads * shape.m > kLargestCount) throw std::runtime_error("a shape has too many rows");
  return shape;
}

}  // namespace

Problem::Problem(const Type& problem_type, const Case& shape, size_t thread_count)
    : Case(shape), type(problem_type), threads(problem_type.serial ? 1 : thread_count) {
  transposed = transposed || type.transposed;
  if (type.operation != kBatchMultiply) heads = 1;
  if (type.weights == kU4) {
    size_t& width = transposed ? n : k;
    width += width % 2;  // XNNPACK takes the spare nibble of an odd row for a weight.
  }
  const size_t block_k = type.gguf ? type.gguf->block_k : kBlockSize;
  if (type.scales == kPerBlock || type.gguf) k = (k + block_k - 1) / block_k * block_k;
  if (type.is_product() && type.fusion) type.bias = type.output;
}

size_t Problem::input_stride() const { return (k ? k : n) + padding(type, type.input); }

size_t Problem::output_stride() const { return n + padding(type, type.output); }

size_t Problem::weights_stride() const {
  if (type.gguf) return k / type.gguf->block_k * type.gguf->block_bytes;
  const size_t width = transposed ? n : k;
  return width + (type.operation == kPlainGemm ? padding(type, type.weights) : 0);
}

size_t Problem::copies() const {
  if (mode != kCold || weights_bytes() == 0) return 1;
  return std::min((kColdBytes + weights_bytes() - 1) / weights_bytes(), kMostCopies);
}

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find(separator, begin), text.size());
    if (end > begin) parts.push_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return parts;
}

Mode parse_mode(const std::string& text) {
  for (const Mode mode : {kHot, kCold, kCreate, kCall}) {
    if (text == kModeNames[mode]) return mode;
  }
  throw std::runtime_error("'" + text + "' is not hot, cold, create or call");
}

size_t parse_count(const std::string& text) {
  size_t count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count == 0 || count > kLargestCount) {
    throw std::runtime_error("'" + text + "' is not a number from 1 to " +
                             std::to_string(kLargestCount));
  }
  return count;
}

Case parse_shape(const std::string& group, const std::string& text) {
  std::string words = text;
  std::replace(words.begin(), words.end(), 'x', ',');
  try {
    return parse_words(group, split(words, ','));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error("shape " + text + ": " + error.what());
  }
}

std::vector<Case> read_cases(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path + "; name it with --cases");
  std::vector<Case> cases;
  std::string line;
  for (int number = 1; std::getline(file, line); number++) {
    std::replace_if(line.begin(), line.end(), [](char c) { return c == '\t' || c == '\r'; }, ' ');
    const std::vector<std::string> words = split(line.substr(0, line.find('#')), ' ');
    if (words.empty()) continue;
    try {
      cases.push_back(parse_words(words[0], {words.begin() + 1, words.end()}));
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(path + ":" + std::to_string(number) + ": " + error.what());
    }
  }
  return cases;
}

std::vector<Case> random_cases(size_t count, size_t seed) {
  unsigned short state[] = {0x330E, static_cast<unsigned short>(seed),
                            static_cast<unsigned short>(seed >> 16)};
  const auto log_uniform = [&](double largest) {
    return static_cast<size_t>(std::pow(largest + 1, erand48(state)));
  };
  std::vector<Case> cases;
  cases.reserve(count);
  while (cases.size() < count) {
    cases.push_back({"random", log_uniform(1024), log_uniform(8192), log_uniform(8192)});
  }
  return cases;
}

std::vector<Case> sweep_cases(const std::string& text) {
  std::vector<Case> cases(64, parse_shape("sweep", "1x" + text));
  for (size_t i = 0; i < cases.size(); i++) cases[i].m = i + 1;
  return cases;
}

}  // namespace bench
