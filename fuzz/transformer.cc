// Attention and the norms.
#include <algorithm>
#include <vector>

#include "fuzz/input.h"
#include "test/support/attention.h"

namespace tilepack_test {
namespace {

tp_type AnyType(Input& input) { return input.Type(input.Pick({TP_F32, TP_F16, TP_BF16})); }

// A new buffer, which `buffers` keeps, seen with any strides.
tp_tensor AnyTensor(Input& input, tp_type type, Place counts, size_t channels,
                    std::vector<Array>& buffers) {
  tp_tensor tensor =
      input.Below(2) == 0
          ? tp_by_head(type, nullptr, counts.head, counts.position, channels)
          : tp_by_position(type, nullptr, counts.position, counts.head * channels, channels);
  double span = static_cast<double>(channels);
  for (const auto& [count, stride] : {std::pair{counts.sequence, &tensor.batch_stride},
                                      {counts.head, &tensor.head_stride},
                                      {counts.position, &tensor.position_stride}}) {
    *stride = input.Mutated(*stride);
    span += (static_cast<double>(std::max<size_t>(count, 1)) - 1) * static_cast<double>(*stride);
  }
  const auto elements = static_cast<size_t>(std::min(span, 1e9));
  buffers.push_back(type == TP_I8_BLOCKS ? input.Buffer(TP_U8, 1, elements / 32 * 34, 0)
                                         : input.Buffer(type, 1, elements, 0));
  tensor.data = buffers.back().data();
  return tensor;
}

}  // namespace

void FuzzAnyAttention(Input& input) {
  tp_attention_problem p = {};
  const size_t batch_size = 1 + input.Below(3), kv_heads = 1 + input.Below(3);
  p.batch_size = input.Mutated(batch_size);
  p.heads = input.Mutated(kv_heads * (1 + input.Below(5)));
  p.kv_heads = input.Mutated(kv_heads);
  p.queries = input.Mutated(input.Size());
  p.keys = input.Mutated(input.Size());
  p.head_size = input.Mutated(input.Size());
  p.value_size = input.Mutated(input.Size());

  std::vector<Array> buffers;
  const Place rows = {p.batch_size, p.heads, p.queries};
  const Place keys = {p.batch_size, p.kv_heads != 0 ? p.kv_heads : p.heads, p.keys};
  const size_t value_size = p.value_size != 0 ? p.value_size : p.head_size;
  const auto cache_type = [&] { return input.Below(8) == 7 ? TP_I8_BLOCKS : AnyType(input); };
  p.q = AnyTensor(input, AnyType(input), rows, p.head_size, buffers);
  p.k = AnyTensor(input, cache_type(), keys, p.head_size, buffers);
  p.v = AnyTensor(input, cache_type(), keys, value_size, buffers);
  if (input.Below(2) == 1) {
    p.mask = AnyTensor(input, input.Below(4) == 3 ? TP_U8 : AnyType(input), rows, p.keys, buffers);
  }
  p.output = AnyTensor(input, AnyType(input), rows, value_size, buffers);
  if (value_size == p.head_size && input.Below(2) == 1) p.output = p.q;

  std::vector<size_t> lengths(batch_size);
  for (size_t& length : lengths) length = input.Mutated(std::min(input.Size(), p.keys));
  if (p.batch_size <= batch_size && input.Below(2) == 1) p.key_lengths = lengths.data();
  const Array sinks = input.Buffer(TP_F32, 1, p.heads, 0);
  if (input.Below(2) == 1) p.sinks = sinks.as<float>();
  p.window = input.Mutated(input.Below(2) * input.Size());
  p.scale = input.Float(0);
  p.softcap = input.Float(input.Pick({0.0F, 30.0F}));
  p.flags = input.Flags();

  const bool valid = Accepted(tp_attention_check(&p));
  if (valid && (input.oversized || !Affordable({p.batch_size, p.heads, p.queries, p.keys,
                                                p.head_size / 8 + value_size / 8}))) {
    return;
  }
  if (Accepted(tp_attention(&p, input.Pool())) != valid) {
    RequireNo("tp_attention and tp_attention_check disagree");
  }
}

void FuzzValidAttention(Input& input) {
  uint64_t seed = 0;
  for (int i = 0; i < 4; i++) seed = seed << 8 | input.Byte();
  Random random(seed);
  Attention attention = Attention::Any(random, 50, 270);
  attention.problem.flags |= XNN_FLAG_DONT_SPIN_WORKERS;
  if (!Accepted(tp_attention(&attention.problem, input.Pool()))) RequireNo("a valid call failed");
  RequireNo(attention.FindError());
}

void FuzzNorms(Input& input) {
  tp_norm_problem p = {};
  p.rows = input.Mutated(input.Size());
  p.channels = input.Mutated(input.Size());
  std::vector<Array> buffers;
  const auto matrix = [&](tp_type type, size_t stride) {
    buffers.push_back(input.Buffer(type, p.rows, p.channels, stride));
    return tp_row_major(type, buffers.back().data(), stride);
  };
  const auto like_input = [&] {
    return matrix(input.Type(p.input.type), input.Stride(p.channels));
  };
  const tp_type type = AnyType(input);
  p.input = matrix(type, input.Stride(p.channels));
  if (input.Below(2) == 1) {
    p.residual = like_input();
    p.sum = input.Pick({tp_matrix{}, p.residual, like_input()});
  }
  if (input.Below(2) == 1) p.weight = matrix(AnyType(input), 0);
  if (input.Below(2) == 1) p.bias = matrix(AnyType(input), 0);
  const tp_type output_type = AnyType(input);
  p.output = input.Pick({matrix(output_type, input.Stride(p.channels)), p.input, p.residual});
  p.epsilon = input.Float(1e-5F);
  p.flags = input.Flags();

  const bool valid = Accepted(tp_norm_check(&p));
  if (valid && (input.oversized || !Affordable({p.rows, p.channels}))) return;
  const auto norm = input.Pick({tp_layer_norm, tp_rms_norm});
  if (Accepted(norm(&p, input.Pool())) != valid) RequireNo("a norm and tp_norm_check disagree");
}

}  // namespace tilepack_test
