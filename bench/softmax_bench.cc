// Each softmax pass alone and the whole operator, per type and instruction set, beside a plain libm
// loop. Names are softmax/<what>/<type>/<instruction set>/<rows>/<channels>.
#include <benchmark/benchmark.h>
#include <fp16.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "tilepack.h"

extern "C" {
#include "src/registry/registry.h"
#include "src/softmax/softmax.h"
}

namespace {

constexpr float kLogitScale = 0.125F;

// Starts on a cache line, as a framework's tensors do.
class Buffer {
 public:
  explicit Buffer(size_t bytes) : lines_(bytes / sizeof(Line) + 1) {}
  char* data() { return lines_.front().bytes; }

 private:
  struct alignas(TP_CACHE_LINE) Line {
    char bytes[TP_CACHE_LINE];
  };
  std::vector<Line> lines_;
};

float read(tp_type type, const char* data, size_t index) {
  if (type == TP_U8) return static_cast<uint8_t>(data[index]) * kLogitScale;
  if (type == TP_F32) return reinterpret_cast<const float*>(data)[index];
  const uint16_t bits = reinterpret_cast<const uint16_t*>(data)[index];
  return type == TP_F16 ? fp16_ieee_to_fp32_value(bits) : fp32_from_bits(uint32_t{bits} << 16);
}

// u8 counts 256ths.
void write(tp_type type, char* data, size_t index, float value) {
  if (type == TP_U8) {
    data[index] = static_cast<char>(std::min(std::lrint(value * 256), 255L));
  } else if (type == TP_F32) {
    reinterpret_cast<float*>(data)[index] = value;
  } else {
    reinterpret_cast<uint16_t*>(data)[index] =
        type == TP_F16 ? fp16_ieee_from_fp32_value(value) : fp32_to_bits(value) >> 16;
  }
}

// Random operands of the shape in the benchmark's arguments.
struct Operands {
  tp_type type;
  size_t rows, channels;
  Buffer input, mask, output, staged;

  Operands(const benchmark::State& state, tp_type element_type)
      : type(element_type),
        rows(state.range(0)),
        channels(state.range(1)),
        input(rows * channels * tp_type_bytes(type)),
        mask(channels * tp_type_bytes(type)),
        output(rows * channels * tp_type_bytes(type)),
        staged(tp_align(channels, TP_MIN_STAGED) * sizeof(float)) {
    std::minstd_rand random(1);
    std::uniform_real_distribution<float> uniform(type == TP_U8 ? 0 : -8, type == TP_U8 ? 1 : 8);
    for (size_t i = 0; i < rows * channels; i++) write(type, input.data(), i, uniform(random));
    for (size_t i = 0; i < channels; i++) write(type, mask.data(), i, uniform(random));
  }

  void report(benchmark::State& state) const {
    state.counters["elements"] = {static_cast<double>(rows * channels),
                                  benchmark::Counter::kIsIterationInvariantRate};
  }
};

enum class Pass { kMax, kExp, kExpAndScale, kExpStaged, kScale, kSubtract };

void time_pass(benchmark::State& state, const tp_softmax_kernels* kernels, tp_type type,
               Pass pass) {
  Operands operands(state, type);
  const auto& reader = *kernels->readers[type][type == TP_U8 ? tp_logits_scaled : tp_logits_plain];
  const auto& writer = *kernels->writers[type];
  tp_softmax_block block{};
  block.rows = 1;
  block.channels = block.output_channels = operands.channels;
  block.input = operands.input.data();
  block.scale = kLogitScale;
  block.staged = operands.staged.data();
  block.output = operands.output.data();
  float sum, maximum;
  reader.exp(&block, &sum, nullptr);
  if (pass == Pass::kExpStaged || pass == Pass::kSubtract) reader.max(&block, &maximum);
  const float logarithm = 1;
  for ([[maybe_unused]] auto iteration : state) {
    switch (pass) {
      case Pass::kMax:
        reader.max(&block, &maximum);
        break;
      case Pass::kExp:
      case Pass::kExpAndScale:
        reader.exp(&block, &sum, pass == Pass::kExp ? nullptr : block.output);
        break;
      case Pass::kExpStaged:
        kernels->exp_staged(reinterpret_cast<float*>(block.staged), block.channels, maximum, 0,
                            false);
        break;
      case Pass::kScale:
        writer.scale(&block, &sum);
        break;
      case Pass::kSubtract:
        writer.subtract(&block, &maximum, &logarithm);
        break;
    }
  }
  operands.report(state);
}

// The operator and the fused forms.
struct Form {
  const char* name;
  float scale;
  bool masked;  // By one row of the input's type.
  uint32_t flags;
  size_t threads;
};

void time_whole(benchmark::State& state, const tp_softmax_kernels* kernels, tp_type type,
                Form form) {
  Operands operands(state, type);
  tp_softmax_problem problem{};
  problem.rows = operands.rows;
  problem.channels = problem.input_stride = problem.output_stride = operands.channels;
  problem.type = type;
  problem.input = operands.input.data();
  problem.output = operands.output.data();
  problem.scale = type == TP_U8 ? kLogitScale : form.scale;
  if (form.masked) problem.mask = tp_per_column(type, operands.mask.data());
  problem.flags = form.flags;
  pthreadpool_t pool = form.threads > 1 ? pthreadpool_create(form.threads) : nullptr;
  for ([[maybe_unused]] auto iteration : state) tp_softmax_run(kernels, &problem, pool);
  pthreadpool_destroy(pool);
  operands.report(state);
}

void time_libm(benchmark::State& state, tp_type type) {
  Operands operands(state, type);
  const size_t channels = operands.channels;
  std::vector<float> row(channels);
  for ([[maybe_unused]] auto iteration : state) {
    for (size_t first = 0; first < operands.rows * channels; first += channels) {
      for (size_t j = 0; j < channels; j++) row[j] = read(type, operands.input.data(), first + j);
      const float maximum = *std::max_element(row.begin(), row.end());
      float sum = 0;
      for (float& value : row) sum += value = std::exp(value - maximum);
      for (size_t j = 0; j < channels; j++)
        write(type, operands.output.data(), first + j, row[j] / sum);
    }
    benchmark::ClobberMemory();
  }
  operands.report(state);
}

using Shapes = std::vector<std::vector<int64_t>>;

const Shapes kOneRow = {{1, 1536}};
const Shapes kSquares = {{128, 128}, {256, 256}, {512, 512}, {1024, 1024}};
const Shapes kNetworks = {{4096, 2}, {4096, 10}, {2048, 49}, {1536, 128}, {384, 384}, {1, 1000},
                          {1, 1536}, {64, 4096}, {1, 32000}, {1, 128256}, {8, 128256}};

template <typename Function, typename... Arguments>
void add(const char* what, tp_type type, const char* isa, const Shapes& shapes, Function function,
         Arguments... arguments) {
  const std::string name = std::string("softmax/") + what + "/" + tp_type_name(type) + "/" + isa;
  auto* added = benchmark::RegisterBenchmark(name.c_str(), function, arguments...)->UseRealTime();
  for (const auto& shape : shapes) added->Args(shape);
}

void add_instruction_set(const tp_softmax_kernels* kernels, const char* isa, tp_type type) {
  const auto pass = [&](const char* name, Pass which) {
    add(name, type, isa, kOneRow, time_pass, kernels, type, which);
  };
  const auto whole = [&](const Shapes& shapes, Form form) {
    add(form.name, type, isa, shapes, time_whole, kernels, type, form);
  };
  pass("max", Pass::kMax);
  pass("exp", Pass::kExp);
  pass("scale", Pass::kScale);
  whole(kNetworks, {"whole", 1, false, 0, 1});
  if (type == TP_U8) return;
  if (kernels->readers[type][tp_logits_plain]->writes_earlier_block)
    pass("exp_and_scale", Pass::kExpAndScale);
  if (type == TP_F32) pass("exp_staged", Pass::kExpStaged);
  pass("subtract", Pass::kSubtract);
  whole({{1, 128256}, {384, 384}}, {"two_threads", 1, false, 0, 2});
  whole(kSquares, {"plain", 1, false, 0, 1});
  whole(kSquares, {"masked", kLogitScale, true, 0, 1});
  whole(kSquares, {"causal", 1, false, TP_SOFTMAX_CAUSAL, 1});
  whole(kSquares, {"log", 1, false, TP_SOFTMAX_LOG, 1});
  whole(kSquares, {"out_of_range", 100, false, 0, 1});
}

[[maybe_unused]] const bool registered = [] {
  if (xnn_initialize(nullptr) != xnn_status_success) return false;
  for (const tp_type type : {TP_F16, TP_BF16, TP_F32, TP_U8}) {
    add("whole", type, "libm", kNetworks, time_libm, type);
    for (int isa = 0; isa < TP_ISA_COUNT; isa++) {
      const tp_kernel_set* set = tp_built_kernels[isa];
      if (set != nullptr && set->softmax != nullptr && tp_cpu.supports[isa]) {
        add_instruction_set(set->softmax, tp_isa_name(static_cast<tp_isa>(isa)), type);
      }
    }
  }
  return true;
}();

}  // namespace
