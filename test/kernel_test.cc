// Every registered matrix-multiply kernel against a plain reference. The data is whole numbers
// and powers of two, so the results must be exact, except with quantized blocks.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <vector>

#include "test/support/array.h"
#include "test/support/environment.h"
#include "test/support/gguf.h"

extern "C" {
#include "src/gemm/multiply.h"
#include "src/kernel/views.h"
#include "src/packing/block_weights.h"
#include "src/packing/weights.h"
#include "src/registry/registry.h"
}

namespace tilepack_test {
namespace {

constexpr size_t kMaxElements = 1 << 18;
constexpr double kUntouched = 77;

// Guarded memory, of which each trial uses the end.
Array Buffer(int which, tp_type type, size_t size) {
  static Array buffers[8][TP_I32 + 1];
  Array& buffer = buffers[which][type];
  if (buffer.data() == nullptr) buffer = Array(type, which == 0 ? 8 * kMaxElements : kMaxElements);
  return buffer.Tail(size);
}

tp_type TypeOf(tp_element element) { return static_cast<tp_type>(element); }

bool HasInt8Input(const tp_family& family) {
  return family.input_type != TP_F32 &&
         (family.weight_type == TP_I8 || family.weight_type == TP_U4);
}

// The family's first row in the table of formats, leaving aside those that only narrow f32.
const tp_format& FormatOf(const tp_family& family) {
  return *std::find_if(tp_formats, tp_formats + tp_format_count, [&](const tp_format& format) {
    const bool narrows = format.encoding == tp_f32_weights && family.weight_type != TP_F32;
    return format.family == family.id && !narrows;
  });
}

// One random layer that the family can compute.
struct Layer {
  Layer(const tp_family& family, size_t m, size_t n, size_t k, Random& random);

  double Weight(size_t i, size_t column) const;
  double Expected(size_t row, size_t column) const;

  tp_weights_source source = {};
  tp_finish finish = {};
  tp_type output_type;
  size_t a_stride;
  Array a, weights, bias, scales;
  std::vector<xnn_quantization_params> rows;
};

Layer::Layer(const tp_family& family, size_t m, size_t n, size_t k, Random& random)
    : output_type(TypeOf(family.sum_type)), a_stride(k + random.Size(0, 3)) {
  const tp_type input_type = HasInt8Input(family)          ? TP_I8
                             : family.input_type == TP_I16 ? TP_F16
                                                           : TypeOf(family.input_type);
  const bool nibbles = family.weight_type == TP_U4;
  const tp_element weight_type =
      family.weight_type == TP_I16 ? tp_element{TP_F16} : family.weight_type;
  tp_input_form form = family.sum_type == TP_I32 ? tp_integer_input : tp_float_input;
  if (HasInt8Input(family)) {
    form = family.scaling != tp_no_blocks ? tp_dynamic_input
           : nibbles                      ? random.Pick({tp_dynamic_input, tp_static_input})
                     : random.Pick({tp_integer_input, tp_dynamic_input, tp_static_input});
  }
  source.layer = {k, n, FormatOf(family).encoding, form, input_type, 0};
  source.groups = 1;

  const int range = HasInt8Input(family) ? 128 : family.id == tp_family_i32 ? 1 << 20 : 2;
  a = Buffer(1, input_type, Extent(m, k, a_stride)).FillIntegers(random, -range, range - 1);
  weights = nibbles ? Buffer(2, TP_U8, n * ((k + 1) / 2)).FillIntegers(random, 0, 255)
                    : Buffer(2, TypeOf(weight_type), n * k).FillIntegers(random, -range, range - 1);
  source.values = {weight_type, weights.data(), 1, nibbles ? k + k % 2 : k};
  source.zero_point = !nibbles               ? 0
                      : HasInt8Input(family) ? random.Pick({0, 8})
                                             : static_cast<int>(random.Integer(0, 15));

  const bool has_scales =
      HasInt8Input(family) ? form != tp_integer_input : nibbles || weight_type == TP_I8;
  if (has_scales) {
    source.block_size = family.id != tp_family_i8_qb4w ? 0 : k % 64 == 0 ? 64 : 32;
    const size_t blocks = source.block_size != 0 ? k / source.block_size : 1;
    scales =
        Buffer(3, source.block_size != 0 ? random.Pick({TP_BF16, TP_F16}) : TP_F32, n * blocks);
    for (size_t i = 0; i < scales.size(); i++) scales.Set(i, random.Pick({0x1p-8, 0x1p-9}));
    source.scales = tp_column_major(scales.type(), scales.data(), blocks);
    output_type = TP_F32;
  }
  if (output_type != TP_F32) return;

  if (!random.OneIn(4)) {
    bias = Buffer(4, form == tp_static_input ? TP_I32 : TP_F32, n).FillIntegers(random, -9, 9);
    source.bias = tp_per_column(bias.type(), bias.data());
  }
  finish.clamps = random.OneIn(2) || form == tp_static_input;
  finish.min = static_cast<float>(random.Integer(-100, -1));
  finish.max = static_cast<float>(random.Integer(1, 100));
  if (form == tp_static_input) {
    source.input_zero_point = static_cast<int>(random.Integer(-128, 127));
    source.input_scale = source.output_scale = 1;
    finish.output_zero_point = static_cast<int>(random.Integer(-20, 20));
    output_type = TP_I8;
  } else if (tp_type_in(TP_F16, family.output_types) && random.OneIn(2) && F16TiesRoundToEven()) {
    output_type = TP_F16;
  }
  for (size_t row = 0; form == tp_dynamic_input && row < m; row++) {
    rows.push_back({static_cast<int>(random.Integer(-128, 127)), random.Pick({0.5F, 2.0F})});
  }
}

double Layer::Weight(size_t i, size_t column) const {
  const size_t index = column * source.values.column_stride + i;
  double weight;
  if (source.values.type == TP_U4) {
    const int nibble = (static_cast<int>(weights[index / 2]) >> (index % 2 * 4)) & 15;
    const bool is_signed = source.layer.form != tp_float_input && source.zero_point == 0;
    weight = is_signed ? (nibble ^ 8) - 8 : nibble - source.zero_point;
  } else {
    weight = weights[index];
  }
  return source.block_size != 0 ? weight * scales[(column * source.layer.k + i) / source.block_size]
                                : weight;
}

double Layer::Expected(size_t row, size_t column) const {
  const double zero_point = rows.empty() ? source.input_zero_point : rows[row].zero_point;
  const double scale = scales.data() != nullptr && source.block_size == 0 ? scales[column] : 1;
  const double offset = bias.data() != nullptr ? bias[column] : 0;
  double sum = 0;
  for (size_t i = 0; i < source.layer.k; i++)
    sum += (a[row * a_stride + i] - zero_point) * Weight(i, column);
  if (output_type == TP_I32) return static_cast<int32_t>(static_cast<int64_t>(sum));
  sum = rows.empty() ? (sum + offset) * scale : sum * scale * rows[row].scale + offset;
  if (finish.clamps) sum = std::clamp<double>(sum, finish.min, finish.max);
  return RoundTo(output_type, sum) + finish.output_zero_point;
}

testing::AssertionResult Agrees(const tp_family& family, const tp_kernel& kernel, size_t n,
                                size_t k, Random& random) {
  const size_t m = kernel.rows * random.Size(1, family.pairs_rows && kernel.rows % 2 != 0 ? 1 : 2);
  Layer layer(family, m, n, k, random);
  const tp_layout layout = tp_lay_out(&layer.source, {&FormatOf(family), &family});
  char* group = Buffer(0, TP_U8, layout.bytes).as<char>();
  alignas(TP_CACHE_LINE) static char work[TP_PACKING_BYTES];
  tp_pack(&layer.source, &layout, group, work);
  tp_open_finish(&layer.finish, &layout, group);
  const tp_packed packed = tp_open_packed(&layout, group);

  const size_t c_stride = n + random.Size(0, 3);
  const Array c = Buffer(5, layer.output_type, Extent(m, n, c_stride)).Fill(kUntouched);
  tp_strip strip = {};
  strip.k = k;
  strip.a.quantization = layer.rows.empty() ? nullptr : layer.rows.data();
  strip.b = tp_view_packed(&layout, &packed, 0, 0);
  strip.start.data = static_cast<const char*>(tp_array_at(group, layout.start));
  strip.c = {c.as<char>(), c_stride * SizeOf(c.type()), n, c.type(), &layer.finish, 0};
  const tp_matrix a = tp_row_major(layer.a.type(), layer.a.data(), layer.a_stride);
  if (tp_reads_in_place(&family, &a, k) && !random.OneIn(3)) {
    tp_view_in_place(&strip.a, &a);
  } else {
    tp_stage_input(&strip.a, Buffer(6, TP_U8, m * tp_staged_stride(&family, k)).as<char>(), &family,
                   layout.format->stager, &a, m, k);
    strip.k = tp_align(k, family.k_step);
  }
  kernel.run(&strip, 0, m);

  for (size_t i = 0; i < c.size(); i++) {
    const bool is_gap = i % c_stride >= n;
    const double expected = is_gap ? kUntouched : layer.Expected(i / c_stride, i % c_stride);
    // Only the int16 path rounds its operands: by 2^-14 of products that reach 4.
    const double tolerance = family.weight_type == TP_I16 && !is_gap
                                 ? 0x1p-12 * static_cast<double>(k) + Ulp(c.type(), expected)
                                 : 0;
    if (!Close(c[i], expected, tolerance)) {
      return testing::AssertionFailure()
             << kernel.name << " m=" << m << " n=" << n << " k=" << k << " to " << NameOf(c.type())
             << ": " << c[i] << " instead of " << expected << " at row " << i / c_stride
             << ", column " << i % c_stride;
    }
  }
  return testing::AssertionSuccess();
}

// Each remainder of n and of k at least once, and one long k.
void TestKernel(const tp_family& family, const tp_kernel& kernel, Random& random) {
  const size_t trials = Light() && !family.has_lanes_along_k
                            ? 3
                            : std::max<size_t>(family.vector_columns, 2 * family.loop_k + 1);
  for (size_t trial = 0; trial <= trials; trial++) {
    const bool goes_along =
        trial == 0 && kernel.columns >= family.panel_columns && !family.has_lanes_along_k;
    const size_t n =
        goes_along ? 2 * size_t{kernel.columns} : kernel.columns - trial % family.vector_columns;
    size_t k = trial == 0 ? 2 * family.block_size + 11 * size_t{family.loop_k}
               : Light()  ? random.Size(1, 2 * size_t{family.loop_k})
                          : trial;
    if (family.id == tp_family_i8_qb4w) k = 32 * (1 + trial % (Light() ? 2 : 4));
    ASSERT_TRUE(Agrees(family, kernel, n, k, random));
  }
}

// ---- Families of quantized blocks ----

testing::AssertionResult Agrees(const tp_family& family, const tp_kernel& kernel,
                                const GgufMatrix& matrix, const Array& a, Random& random) {
  const size_t k = matrix.k, n = matrix.n, m = a.size() / k;
  const tp_block_source source = {
      tp_gguf_format(matrix.format.type), k,       n,
      matrix.blocks.as<uint8_t>(),        nullptr, matrix.format.block_k};
  const tp_layout layout = tp_lay_out_blocks(&source, &family);
  char* group = Buffer(0, TP_U8, layout.bytes).as<char>();
  tp_pack_blocks(&source, &layout, group, 0, n);
  const tp_packed packed = tp_open_packed(&layout, group);

  const size_t c_stride = n + random.Size(0, 3);
  const Array c = Buffer(5, random.Pick({TP_F32, TP_F16}), Extent(m, n, c_stride)).Fill(kUntouched);
  const Array start = Buffer(4, TP_F32, tp_align(n, family.vector_columns));
  tp_finish finish = {};
  finish.clamps = true;
  finish.min = random.Pick({-1.0F, -60000.0F});
  finish.max = 60000;
  tp_strip strip = {};
  strip.k = k;
  strip.b = tp_view_packed(&layout, &packed, 0, 0);
  strip.start.data = start.FillIntegers(random, -9, 9).as<char>();
  strip.c = {c.as<char>(), c_stride * SizeOf(c.type()), n, c.type(), &finish, 0};
  const tp_matrix rows = tp_row_major(a.type(), a.data(), k);
  tp_stage_input(&strip.a, Buffer(6, TP_U8, m * tp_staged_stride(&family, k)).as<char>(), &family,
                 layout.format->stager, &rows, m, k);
  kernel.run(&strip, 0, m);

  const Array wide = Buffer(7, TP_F32, m * k);
  for (size_t i = 0; i < m * k; i++) wide.Set(i, a[i]);
  std::vector<double> weights(k);
  for (size_t column = 0; column < std::min(c_stride, c.size()); column++) {
    for (size_t i = 0; column < n && i < k; i++) weights[i] = matrix.Weight(i, column);
    for (size_t row = 0; row * c_stride + column < c.size(); row++) {
      double sum = column < n ? start[column] : kUntouched, size = 9;
      for (size_t i = 0; column < n && i < k; i++) {
        sum += wide.as<float>()[row * k + i] * weights[i];
        size += std::fabs(wide.as<float>()[row * k + i] * weights[i]);
      }
      // The input is exact, which leaves the rounding of the totals.
      const double expected = std::clamp<double>(sum, finish.min, finish.max);
      if (!Close(c[row * c_stride + column], expected, 0x1p-20 * size + Ulp(c.type(), expected))) {
        return testing::AssertionFailure()
               << kernel.name << " " << matrix.format.name << " m=" << m << " n=" << n << " k=" << k
               << ": " << c[row * c_stride + column] << " instead of " << expected << " at row "
               << row << ", column " << column;
      }
    }
  }
  return testing::AssertionSuccess();
}

// Random data, and then the largest sums there are: equal inputs, and each column's bytes all
// alike.
void TestQuantizedKernel(const tp_family& family, const tp_kernel& kernel, Random& random) {
  for (const GgufFormat& format : kGgufFormats) {
    if (tp_gguf_format(format.type)->family != family.id) continue;
    const bool is_light = Light();
    for (size_t trial = 0; trial < (is_light && kernel.rows != 4 ? 1U : 2U); trial++) {
      const bool goes_along = !is_light && trial == 1 && kernel.columns == family.panel_columns;
      const size_t n = goes_along ? 2 * size_t{kernel.columns}
                                  : kernel.columns - random.Size(0, family.vector_columns - 1U);
      const size_t k = format.block_k * random.Size(1, is_light ? 1 : 512 / format.block_k);
      // With AVX-512 VNNI, up to 12 rows go by tiles, and more by blocks.
      const size_t more =
          (trial == 1 && family.vector_columns == 16 ? 8 : 0) + random.Size(1, is_light ? 1 : 7);
      const size_t m = kernel.rows + (kernel.rows < 4 ? 0 : more);
      const GgufMatrix matrix(format, k, n);
      matrix.Randomize(random);
      const Array a = Buffer(1, random.Pick({TP_F32, TP_F16, TP_BF16}), m * k).Fill(1);
      if (trial == 0) {
        FillWithExactBlocks(a, k, random);
      } else {
        constexpr uint8_t kBytes[] = {0x00, 0xFF, 0x80, 0x7F};
        for (size_t i = 0; i < matrix.block_count(); i++) {
          std::memset(matrix.Block(i), kBytes[i * format.block_k / k % 4], format.block_bytes);
        }
        matrix.RandomizeScales(random);
      }
      ASSERT_TRUE(Agrees(family, kernel, matrix, a, random));
    }
  }
}

// ---- The tests ----

TEST(GemmKernel, EveryRegisteredKernelMatchesTheReference) {
  Random random(1);
  for (const tp_kernel_set* set : tp_built_kernels) {
    for (size_t id = 0; set != nullptr && id < TP_FAMILY_COUNT; id++) {
      const tp_family* family = set->families[id];
      // plain_weights_test.cc has the kernels that take no packed weights.
      if (family == nullptr || tp_reads_only_columns(family)) continue;
      for (size_t i = 0; i < family->kernel_count; i++) {
        const bool runs = tp_cpu.supports[set->isa];
        const auto test = family->scaling == tp_quantized_blocks ? TestQuantizedKernel : TestKernel;
        if (runs) test(*family, family->kernels[i], random);
        std::printf("kernel %s: %s\n", runs ? "ran" : "skipped", family->kernels[i].name);
      }
    }
  }
}

// As attention uses it: plain matrices, with B padded to whole vectors, and no plan.
TEST(GemmKernel, MultiplyTakesAnyRowsAndColumnsInsideATask) {
  Random random(2);
  const tp_family* family = tp_kernels.families[tp_family_f32];
  for (size_t trial = 0; trial < Trials(200); trial++) {
    const size_t m = random.Size(1, 40), n = random.Size(1, 200), k = random.Size(0, 20);
    const size_t padded_n = tp_align(n, family->vector_columns);
    const Array a = Buffer(1, TP_F32, m * k).FillIntegers(random, -9, 9);
    const Array b = Buffer(2, TP_F32, k * padded_n).FillIntegers(random, -9, 9);
    const Array start = Buffer(3, TP_F32, m * padded_n).FillIntegers(random, -9, 9);
    const Array c = Buffer(4, TP_F32, m * n).Fill(kUntouched);
    tp_strip product = {};
    product.k = k;
    product.a.data = a.as<char>();
    product.a.stride = k * sizeof(float);
    product.b = tp_view_rows(family, b.data(), padded_n * sizeof(float));
    product.start = {start.as<char>(), padded_n * sizeof(float)};
    product.c = {c.as<char>(), n * sizeof(float), n, TP_F32, nullptr, 0};
    tp_multiply(family, product, m);
    for (size_t i = 0; i < m * n; i++) {
      double sum = start[i / n * padded_n + i % n];
      for (size_t j = 0; j < k; j++) sum += a[i / n * k + j] * b[j * padded_n + i % n];
      ASSERT_EQ(c[i], sum) << m << " x " << n << " x " << k << " at " << i;
    }
  }
}

// The schedules rely on this to cover any number of rows and columns.
TEST(GemmKernel, EveryWidthHasAKernelOfOneRow) {
  for (const tp_kernel_set* set : tp_built_kernels) {
    for (size_t id = 0; set != nullptr && id < TP_FAMILY_COUNT; id++) {
      const tp_family* family = set->families[id];
      if (family == nullptr) continue;
      unsigned widths = family->panel_columns, single_row_widths = 0;
      for (size_t i = 0; i < family->kernel_count; i++) {
        widths |= family->kernels[i].columns;
        single_row_widths |= family->kernels[i].rows == 1 ? family->kernels[i].columns : 0;
      }
      const unsigned steps = widths / family->vector_columns;
      EXPECT_TRUE(widths == single_row_widths && (steps & (steps + 1)) == 0 && steps < 16)
          << family->kernels[0].name;
    }
  }
}

}  // namespace
}  // namespace tilepack_test
