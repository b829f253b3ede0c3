// The calls of tilepack.h.
#include <memory>
#include <vector>

#include "fuzz/input.h"
#include "test/support/gguf.h"
#include "test/support/steps.h"

namespace tilepack_test {
namespace {

tp_type FloatType(Input& input) { return input.Pick({TP_F32, TP_F16, TP_BF16}); }

// A type that suits an operand beside factors of type `factors`.
tp_type Beside(Input& input, tp_type factors) {
  if (factors == TP_F64) return input.Type(TP_F64);
  return input.Type(IsInteger(factors) ? input.Pick({TP_I32, TP_I8, TP_U8}) : FloatType(input));
}

// Random blocks, in the library's memory or in `memory`. NULL if they were refused.
tp_weights* PackGguf(Input& input, size_t k, size_t n, Array& memory) {
  const GgufFormat& format = kGgufFormats[input.Below(std::size(kGgufFormats))];
  const auto type = input.Rarely() ? static_cast<tp_gguf_type>(input.Below(64)) : format.type;
  size_t bytes = 0;
  if (!Accepted(tp_gguf_packed_size(type, k, n, &bytes))) return nullptr;
  const GgufMatrix matrix(FindGgufFormat(type), k, n);
  Random random(input.Byte());
  matrix.Randomize(random);
  if (input.Rarely()) matrix.blocks.FillIntegers(random, 0, 255);
  if (input.Below(2) == 0) memory = Array(TP_U8, bytes - (input.Rarely() ? 1 : 0));
  tp_weights* weights = nullptr;
  if (!Accepted(tp_pack_gguf_weights(type, k, n, matrix.blocks.data(), memory.data(), memory.size(),
                                     input.Pool(), &weights))) {
    return nullptr;
  }
  const Array row(TP_F32, k);
  Accepted(tp_read_weights_row(weights, input.Mutated(n - 1), row.as<float>()));
  return weights;
}

// Packs `b` as it is or quantized, or else other weights of its size. NULL if that was refused.
tp_weights* Pack(Input& input, size_t k, size_t n, const tp_matrix& b, tp_type input_type,
                 Array& memory) {
  tp_weights* weights = nullptr;
  if (input.oversized || !Affordable({k, n})) return nullptr;
  if (k % 32 == 0 && input.Below(2) == 0) return PackGguf(input, k, n, memory);
  if (input.Below(2) == 0) {
    Accepted(tp_pack_weights(k, n, b, input.Type(input_type), input.Flags(), &weights));
    return weights;
  }
  const auto format = static_cast<tp_quantization>(input.Below(4));
  const size_t block_size = input.Mutated(32 * (1 + input.Below(3)));
  const size_t row_bytes = format == TP_QC8W ? k : (k + 1) / 2;
  const size_t blocks =
      format == TP_QB4W && block_size != 0 ? k / block_size + (k % block_size != 0) : 1;
  const Array values = input.Buffer(TP_U8, n, row_bytes, row_bytes);
  const Array scales = input.Buffer(format == TP_QB4W ? TP_BF16 : TP_F32, n, blocks, blocks);
  if (input.oversized) return nullptr;
  Accepted(tp_quantize_weights(format, k, n, block_size, b, values.data(), scales.data()));
  Accepted(
      tp_pack_quantized_weights(format, k, n, block_size, values.data(), scales.data(), &weights));
  return weights;
}

}  // namespace

void FuzzAnySteps(Input& input) {
  const size_t m = input.Mutated(input.Size());
  const size_t n = input.Mutated(input.Size());
  const tp_type factors = input.Pick({TP_F32, TP_F16, TP_BF16, TP_F64, TP_I8, TP_I32});
  const tp_matrix output = input.Matrix(Beside(input, factors), m, n);
  const auto operand = [&] {
    const size_t source = input.Below(4);
    return source == 3 ? output
                       : input.Matrix(source == 0 ? TP_CONSTANT : Beside(input, factors), m, n);
  };

  const size_t count = input.Rarely() ? input.Below(TP_MAX_STEPS + 3) : 2 + input.Below(5);
  const size_t product_at = input.Below(2);
  std::vector<tp_step> steps;
  std::vector<Array> memories;
  std::vector<std::shared_ptr<tp_weights>> packed;
  bool affordable = true;
  size_t k = 0;  // Of the latest TP_PRODUCT.
  while (steps.size() < count) {
    auto kind = static_cast<tp_step_kind>(input.Below(TP_MULTIPLY_PRODUCT + 2));
    if (!input.Rarely() && steps.size() == product_at) kind = TP_PRODUCT;
    if (!input.Rarely() && steps.size() == count - 1) kind = TP_STORE;
    if (kind == TP_PRODUCT || kind == TP_MULTIPLY_PRODUCT) {
      if (kind == TP_PRODUCT) {
        k = input.Mutated(input.Rarely() ? 256 * input.Below(3) : input.Size());
      }
      const tp_matrix a = input.Matrix(input.Type(factors), m, k);
      const tp_type right = IsInteger(factors) ? input.Type(factors) : Beside(input, factors);
      const tp_matrix b = input.Matrix(right, k, n);
      packed.emplace_back(
          input.Below(2) == 0 ? nullptr : Pack(input, k, n, b, a.type, memories.emplace_back()),
          tp_delete_weights);
      steps.push_back(packed.back() ? tp_packed_product(a, packed.back().get())
                                    : tp_product(a, b, k));
      if (kind == TP_MULTIPLY_PRODUCT) {
        steps.back().kind = kind;
        steps.back().x = operand();
        if (!input.Rarely()) steps.back().x.row_stride = 0;
      }
      affordable = affordable && Affordable({m, n, k});
    } else if (kind == TP_REQUANTIZE) {
      const tp_matrix scale = input.Matrix(input.Type(input.Pick({TP_CONSTANT, TP_F32})), m, n);
      steps.push_back(tp_requantize(scale, static_cast<tp_rounding>(input.Below(4))));
    } else {
      steps.push_back(tp_apply(kind, kind == TP_STORE ? output : operand()));
      if (kind == TP_ADD_OUTER) steps.back().y = operand();
    }
  }

  const uint32_t flags = input.Flags();
  pthreadpool_t pool = input.Pool();
  tp_plan_info plan;
  const bool valid = Accepted(tp_gemm_check(m, n, steps.data(), count, flags));
  Accepted(tp_gemm_plan(m, n, steps.data(), count, flags, pool, &plan));
  if (valid && (input.oversized || !affordable)) return;
  if (Accepted(tp_gemm(m, n, steps.data(), count, flags, pool)) != valid) {
    RequireNo("tp_gemm and tp_gemm_check disagree");
  }
}

void FuzzValidSteps(Input& input) {
  const size_t m = input.Size() + 1;
  const size_t n = input.Size() + 1;
  const size_t k = input.Size();
  if (!Affordable({m, n, k + 16})) return;
  const tp_type sums = input.Pick({TP_F32, TP_F64, TP_I32});
  const size_t choices = input.Byte();
  Random random(choices << 8 | input.Byte());
  const StepList list(random, sums, m, n, k, choices % 2 == 0);
  RequireNo(list.Check(choices / 2 % 2 == 0, input.Pool()));
}

void FuzzSoftmax(Input& input) {
  tp_softmax_problem problem = {};
  problem.rows = input.Mutated(input.Size());
  problem.channels = input.Mutated(input.Size() * input.Pick<size_t>({1, 1, 1, 37}));
  problem.type = input.Type(FloatType(input));
  problem.input_stride = input.Stride(problem.channels);
  problem.output_stride = input.Stride(problem.channels);
  const Array x = input.Buffer(problem.type, problem.rows, problem.channels, problem.input_stride);
  const Array y = input.Buffer(problem.type, problem.rows, problem.channels, problem.output_stride);
  problem.input = x.data();
  problem.output =
      problem.input_stride == problem.output_stride && input.Below(2) == 1 ? x.data() : y.data();
  problem.scale = input.Float(input.Pick({0.0F, 0.125F, -3.0F}));
  if (input.Below(2) == 1) {
    problem.mask = input.Matrix(input.Type(FloatType(input)), problem.rows, problem.channels);
  }
  problem.causal_offset = static_cast<ptrdiff_t>(input.Mutated(input.Size() - 20));
  problem.flags = input.Flags();
  const bool valid = Accepted(tp_softmax_check(&problem));
  if (valid && (input.oversized || !Affordable({problem.rows, problem.channels}))) return;
  if (Accepted(tp_softmax(&problem, input.Pool())) != valid) {
    RequireNo("tp_softmax and tp_softmax_check disagree");
  }
}

}  // namespace tilepack_test
