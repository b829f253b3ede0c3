// Every matrix-multiply kernel alone, on layers of real networks. As in a running network, the
// input is in cache while the weights and the output are not. Names are gemm/<kernel>/<layer>.
//
// A layer is rounded up to whole tiles, and FLOPS counts all that the kernel computes.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <string>
#include <vector>

#include "bench/compare/tensor.h"
#include "tilepack.h"

extern "C" {
#include "src/base/float_mode.h"
#include "src/registry/registry.h"
}

namespace {

using bench::Tensor;

struct Layer {
  const char* name;
  size_t m;
  size_t n;
  size_t k;
};

// Convolutions count as the products that im2col makes of them, at 224 x 224 pixels.
constexpr Layer kLayers[] = {
    {"mobilenet_v2_expand", 3136, 144, 24},
    {"mobilenet_v2_project", 196, 96, 576},
    {"mobilenet_v2_head", 49, 1280, 320},
    {"mobilenet_v2_classifier", 1, 1000, 1280},
    {"resnet50_stem", 12544, 64, 147},
    {"resnet50_3x3", 784, 128, 1152},
    {"resnet50_1x1", 49, 2048, 512},
    {"bert_base_attention", 128, 768, 768},
    {"bert_base_up", 128, 3072, 768},
    {"bert_base_down", 128, 768, 3072},
    {"llama_1b_decode_up", 1, 8192, 2048},
    {"llama_1b_decode_down", 1, 2048, 8192},
    {"llama_1b_prefill_attention", 128, 2048, 2048},
};

// Small floats, or any bits for an integer type.
Tensor random_bytes(tp_element type, size_t bytes) {
  bench::Contents contents{bench::kU8, bytes, 0, 256};
  if (type == TP_F16) contents = {bench::kF16, bytes / 2, -0.1, 0.1};
  if (type == TP_BF16) contents = {bench::kBF16, bytes / 2, -0.1, 0.1};
  if (type == TP_F32) contents = {bench::kF32, bytes / 4, -0.1, 0.1};
  if (type == TP_F64) contents = {bench::kF64, bytes / 8, -0.1, 0.1};
  return {contents, 1};
}

// An odd number of cache lines, so that rows do not share cache sets.
size_t spread_stride(size_t bytes) { return tp_align(bytes, TP_CACHE_LINE) | TP_CACHE_LINE; }

bool has_quantized_weights(const tp_family& family) {
  return family.weight_type == TP_I8 || family.weight_type == TP_U4;
}

// The sizes of a layer's operands, in the layout of struct tp_family.
struct Sizes {
  Sizes(const tp_family& family, const tp_kernel& kernel, const Layer& layer)
      : block_size(family.block_size != 0 ? family.block_size : XNN_MIN_BLOCKSIZE),
        m(tp_round_up(layer.m, kernel.rows)),
        n(tp_round_up(layer.n, kernel.columns)),
        k(tp_round_up(layer.k, family.scaling == tp_weight_scales ? block_size : family.k_step)),
        blocks(family.scaling == tp_no_blocks ? 0 : tp_divide_up(k, block_size)),
        panels(tp_divide_up(n, family.panel_columns)),
        output_type(has_quantized_weights(family) ? tp_element{TP_F32} : family.sum_type),
        input_bytes(tp_align(k * tp_type_bytes(family.input_type), sizeof(float))),
        input_stride(spread_stride(input_bytes + blocks * sizeof(float))),
        panel_bytes(k * family.panel_columns * tp_type_bits(family.weight_type) / 8),
        scales_panel_bytes(blocks * family.panel_columns * sizeof(uint16_t)),
        output_stride(n * tp_type_bytes(output_type)),
        copies(1 + tp_divide_up(2 * tp_cpu.l3_bytes, panels * panel_bytes + m * output_stride)) {}

  [[nodiscard]] size_t scales_bytes() const { return copies * panels * scales_panel_bytes; }

  size_t block_size, m, n, k, blocks, panels;
  tp_element output_type;
  size_t input_bytes, input_stride, panel_bytes, scales_panel_bytes, output_stride;
  size_t copies;  // Of the weights and the output: together, twice the last cache.
};

class KernelRun {
 public:
  KernelRun(const tp_family& family, const tp_kernel& kernel, const Sizes& sizes)
      : family_(family),
        kernel_(kernel),
        sizes_(sizes),
        input_(random_bytes(family.input_type, sizes.m * sizes.input_stride)),
        weights_(random_bytes(family.weight_type, sizes.copies * sizes.panels * sizes.panel_bytes)),
        scales_(random_bytes(TP_BF16, 3 * sizes.scales_bytes())),  // The terms follow them.
        output_(random_bytes(TP_U8, sizes.copies * sizes.m * sizes.output_stride)),
        bias_(random_bytes(family.sum_type, sizes.n * sizeof(double))),
        factors_(random_bytes(TP_F32, sizes.n * sizeof(float))),
        quantization_(sizes.m, {3, 0.02F}) {
    for (size_t row = 0; row < sizes.m; row++) {
      auto* scales =
          reinterpret_cast<float*>(at(input_, row * sizes.input_stride + sizes.input_bytes));
      std::fill_n(scales, sizes.blocks, 0.001F);
    }
    if (has_quantized_weights(family)) {
      finish_.correction = bias_.data();
      finish_.scale = finish_.bias = static_cast<const float*>(factors_.data());
    }
    finish_.clamps = sizes.output_type == TP_F32;
    finish_.max = 6;

    strip_.k = sizes.k;
    strip_.c.columns = kernel.columns;
    strip_.a.data = at(input_, 0);
    strip_.a.stride = sizes.input_stride;
    strip_.a.scales_offset = sizes.input_bytes;
    strip_.b.values.stride = size_t{family.panel_columns} * family.unit_bytes;
    strip_.b.values.panel_stride = sizes.panel_bytes;
    strip_.b.zero_point = 8;
    strip_.b.block_size = sizes.block_size;
    strip_.b.scales.stride = family.panel_columns * sizeof(uint16_t);
    strip_.b.scales.panel_stride = sizes.scales_panel_bytes;
    strip_.b.scales_type = TP_BF16;
    strip_.b.terms_offset = sizes.scales_bytes();
    strip_.c.stride = sizes.output_stride;
    strip_.c.type = sizes.output_type;
    strip_.c.finish = &finish_;
    strip_.a.quantization = quantization_.data();
  }

  // Blocks of rows that fit in half of L2 each meet all the weights.
  void multiply(size_t copy) {
    const size_t tiles = tp_max(1, tp_cpu.l2_bytes / 2 / sizes_.input_stride / kernel_.rows);
    for (size_t row = 0; row < sizes_.m; row += tiles * kernel_.rows) {
      const size_t end = tp_min(row + tiles * kernel_.rows, sizes_.m);
      // The tiles of a strip share the work of fetching the next panel.
      strip_.prefetch.step =
          tp_divide_up(sizes_.panel_bytes * family_.loop_k / sizes_.k, (end - row) / kernel_.rows);
      for (size_t column = 0; column < sizes_.n; column += kernel_.columns) {
        aim(copy, column);
        kernel_.run(&strip_, row, end);
      }
    }
  }

 private:
  static char* at(const Tensor& tensor, size_t offset) {
    return static_cast<char*>(tensor.data()) + offset;
  }

  void aim(size_t copy, size_t column) {
    const size_t panel = copy * sizes_.panels + column / family_.panel_columns;
    const size_t within = column % family_.panel_columns;
    strip_.c.finish_column = column;
    strip_.b.values.data = at(weights_, panel * sizes_.panel_bytes + within * family_.unit_bytes);
    strip_.b.scales.data =
        at(scales_, panel * sizes_.scales_panel_bytes + within * sizeof(uint16_t));
    strip_.prefetch.address =
        reinterpret_cast<uintptr_t>(strip_.b.values.data) + sizes_.panel_bytes;
    strip_.start.data =
        finish_.bias ? nullptr : at(bias_, column * tp_type_bytes(family_.sum_type));
    strip_.c.data = at(output_, copy * sizes_.m * sizes_.output_stride +
                                    column * tp_type_bytes(sizes_.output_type));
  }

  const tp_family& family_;
  const tp_kernel& kernel_;
  Sizes sizes_;
  Tensor input_, weights_, scales_, output_, bias_, factors_;
  std::vector<xnn_quantization_params> quantization_;
  tp_finish finish_{};
  tp_strip strip_{};
};

void time_kernel(benchmark::State& state, const tp_family* family, const tp_kernel* kernel,
                 const Layer* layer) {
  const Sizes sizes(*family, *kernel, *layer);
  KernelRun run(*family, *kernel, sizes);
  const tp_float_mode caller = tp_enter_kernel_float_mode();
  size_t copy = 0;
  for ([[maybe_unused]] auto iteration : state) run.multiply(copy++ % sizes.copies);
  tp_write_float_mode(caller);
  state.counters["FLOPS"] = {2.0 * sizes.m * sizes.n * sizes.k,
                             benchmark::Counter::kIsIterationInvariantRate};
}

void add_family(const tp_family* family) {
  if (family == nullptr || tp_reads_only_columns(family)) return;
  // Their scales depend on the format, so `compare` measures these.
  if (family->scaling == tp_quantized_blocks) return;
  for (size_t i = 0; i < family->kernel_count; i++) {
    for (const Layer& layer : kLayers) {
      const std::string name = std::string("gemm/") + family->kernels[i].name + "/" + layer.name;
      benchmark::RegisterBenchmark(name.c_str(), time_kernel, family, &family->kernels[i], &layer)
          ->Unit(benchmark::kMicrosecond);
    }
  }
}

[[maybe_unused]] const bool registered = [] {
  if (xnn_initialize(nullptr) != xnn_status_success) return false;
  for (int isa = 0; isa <= tp_cpu.max_isa && isa < TP_ISA_COUNT; isa++) {
    if (tp_built_kernels[isa] == nullptr || !tp_cpu.supports[isa]) continue;
    for (const tp_family* family : tp_built_kernels[isa]->families) add_family(family);
  }
  return true;
}();

}  // namespace
