// How each fully connected and convert variant's calls take a Layer and a Batch.
#include <stdexcept>

#include "test/support/layer.h"

namespace tilepack_test {
namespace {

// An array's data, as whichever pointer type a parameter has.
struct Data {
  const Array& array;
  template <typename T>
  operator T*() const {  // NOLINT(google-explicit-constructor)
    return array.as<T>();
  }
};

// Every create call starts with the sizes and ends with the flags, the cache and the result.
template <typename Function, typename... Middle>
xnn_status Create(Function create, const Layer& l, xnn_operator_t* op, Middle... middle) {
  return create(l.k, l.n, l.input_stride, l.output_stride, middle..., l.flags, l.cache, op);
}

uint8_t U8(double value) { return static_cast<uint8_t>(RoundTo(TP_U8, value)); }
int8_t I8(double value) { return static_cast<int8_t>(RoundTo(TP_I8, value)); }

template <auto kCreate>
xnn_status Plain(const Layer& l, xnn_operator_t* op) {
  return Create(kCreate, l, op, Data{l.kernel}, Data{l.bias}, l.min, l.max);
}

template <auto kCreate>
xnn_status Qc8w(const Layer& l, xnn_operator_t* op) {
  return Create(kCreate, l, op, Data{l.scales}, Data{l.kernel}, Data{l.bias}, l.min, l.max);
}

template <auto kCreate>
xnn_status Qc4w(const Layer& l, xnn_operator_t* op) {
  return Create(kCreate, l, op, U8(l.kernel_zero_point), Data{l.scales}, Data{l.kernel},
                Data{l.bias}, l.min, l.max);
}

template <auto kCreate>
xnn_status Qb4w(const Layer& l, xnn_operator_t* op) {
  return Create(kCreate, l, op, l.block_size, U8(l.kernel_zero_point), Data{l.scales},
                Data{l.kernel}, Data{l.bias}, l.min, l.max);
}

template <typename Function, typename... Scales>
xnn_status Signed(Function create, const Layer& l, xnn_operator_t* op, Scales... scales) {
  return Create(create, l, op, I8(l.input_zero_point), l.input_scale, scales..., Data{l.kernel},
                Data{l.bias}, I8(l.output_zero_point), l.output_scale, I8(l.min), I8(l.max));
}

xnn_status Qs8(const Layer& l, xnn_operator_t* op) {
  return Signed(xnn_create_fully_connected_nc_qs8, l, op, *l.scales.as<float>());
}

xnn_status Qs8Qc8w(const Layer& l, xnn_operator_t* op) {
  return Signed(xnn_create_fully_connected_nc_qs8_qc8w, l, op, Data{l.scales});
}

xnn_status Qs8Qc4w(const Layer& l, xnn_operator_t* op) {
  return Signed(xnn_create_fully_connected_nc_qs8_qc4w, l, op, U8(l.kernel_zero_point),
                Data{l.scales});
}

xnn_status Qu8(const Layer& l, xnn_operator_t* op) {
  return Create(xnn_create_fully_connected_nc_qu8, l, op, U8(l.input_zero_point), l.input_scale,
                U8(l.kernel_zero_point), *l.scales.as<float>(), Data{l.kernel}, Data{l.bias},
                U8(l.output_zero_point), l.output_scale, U8(l.min), U8(l.max));
}

template <auto kSetup>
xnn_status Setup(xnn_operator_t op, const Batch& batch) {
  return kSetup(op, Data{batch.input}, Data{batch.output});
}

// No workspace is given at setup, so one that is asked for counts as a failure.
template <auto kReshape>
xnn_status ReshapeQd8(xnn_operator_t op, size_t m, pthreadpool_t pool) {
  size_t workspace_size = 1;
  const xnn_status status = kReshape(op, m, &workspace_size, pool);
  return status == xnn_status_success && workspace_size != 0 ? xnn_status_reallocation_required
                                                             : status;
}

template <auto kSetup>
xnn_status SetupQd8(xnn_operator_t op, const Batch& batch) {
  return kSetup(op, Data{batch.input}, Data{batch.output}, nullptr, Data{batch.parameters});
}

}  // namespace

#define CREATE(type) xnn_create_fully_connected_nc_##type
#define CALLS(type) \
  xnn_reshape_fully_connected_nc_##type, Setup<xnn_setup_fully_connected_nc_##type>
#define QD8_CALLS(type) \
  ReshapeQd8<xnn_reshape_fully_connected_nc_##type>, SetupQd8<xnn_setup_fully_connected_nc_##type>

const std::vector<Variant>& Variants() {
  // The types are those of the input, kernel, bias, scales and output.
  static const std::vector<Variant> variants = {
      {"f16", Family::kFloat, Format::kPlain, TP_F16, TP_F16, TP_F16, TP_NONE, TP_F16, 0,
       Plain<CREATE(f16)>, CALLS(f16)},
      {"f16_f32_weights", Family::kFloat, Format::kPlain, TP_F16, TP_F32, TP_F32, TP_NONE, TP_F16,
       XNN_FLAG_FP32_STATIC_WEIGHTS, Plain<CREATE(f16)>, CALLS(f16)},
      {"f16_f32_bias", Family::kFloat, Format::kPlain, TP_F16, TP_F16, TP_F32, TP_NONE, TP_F16,
       XNN_FLAG_FP32_STATIC_BIASES, Plain<CREATE(f16)>, CALLS(f16)},
      {"f32", Family::kFloat, Format::kPlain, TP_F32, TP_F32, TP_F32, TP_NONE, TP_F32, 0,
       Plain<CREATE(f32)>, CALLS(f32)},
      {"f32_f16", Family::kFloat, Format::kPlain, TP_F32, TP_F16, TP_F16, TP_NONE, TP_F32, 0,
       Plain<CREATE(f32_f16)>, CALLS(f32_f16)},
      {"f32_f16_f32_bias", Family::kFloat, Format::kPlain, TP_F32, TP_F16, TP_F32, TP_NONE, TP_F32,
       XNN_FLAG_FP32_STATIC_BIASES, Plain<CREATE(f32_f16)>, CALLS(f32)},
      {"bf16_f32", Family::kFloat, Format::kPlain, TP_BF16, TP_BF16, TP_F32, TP_NONE, TP_F32, 0,
       Plain<CREATE(bf16_f32)>, CALLS(bf16_f32)},
      {"f32_qc8w", Family::kScaledFloat, Format::kPerChannel, TP_F32, TP_I8, TP_F32, TP_F32, TP_F32,
       0, Qc8w<CREATE(f32_qc8w)>, CALLS(f32_qc8w)},
      {"f32_qc4w", Family::kScaledFloat, Format::kNibbles, TP_F32, TP_U8, TP_F32, TP_F32, TP_F32, 0,
       Qc4w<CREATE(f32_qc4w)>, CALLS(f32_qc4w)},
      {"qd8_f32_qc8w", Family::kDynamicInput, Format::kPerChannel, TP_I8, TP_I8, TP_F32, TP_F32,
       TP_F32, 0, Qc8w<CREATE(qd8_f32_qc8w)>, QD8_CALLS(qd8_f32_qc8w)},
      {"qd8_f16_qc8w", Family::kDynamicInput, Format::kPerChannel, TP_I8, TP_I8, TP_F32, TP_F32,
       TP_F16, 0, Qc8w<CREATE(qd8_f16_qc8w)>, QD8_CALLS(qd8_f16_qc8w)},
      {"qd8_f32_qc4w", Family::kDynamicInput, Format::kNibbles, TP_I8, TP_U8, TP_F32, TP_F32,
       TP_F32, 0, Qc4w<CREATE(qd8_f32_qc4w)>, QD8_CALLS(qd8_f32_qc4w)},
      {"qd8_f16_qc4w", Family::kDynamicInput, Format::kNibbles, TP_I8, TP_U8, TP_F32, TP_F32,
       TP_F16, 0, Qc4w<CREATE(qd8_f16_qc4w)>, QD8_CALLS(qd8_f16_qc4w)},
      {"qd8_f32_qb4w", Family::kDynamicInput, Format::kNibbleBlocks, TP_I8, TP_U8, TP_F32, TP_BF16,
       TP_F32, 0, Qb4w<CREATE(qd8_f32_qb4w)>, QD8_CALLS(qd8_f32_qb4w)},
      {"qd8_f16_qb4w", Family::kDynamicInput, Format::kNibbleBlocks, TP_I8, TP_U8, TP_F32, TP_BF16,
       TP_F16, 0, Qb4w<CREATE(qd8_f16_qb4w)>, QD8_CALLS(qd8_f16_qb4w)},
      {"qd8_f16_qb4w_f16_scales", Family::kDynamicInput, Format::kNibbleBlocks, TP_I8, TP_U8,
       TP_F32, TP_F16, TP_F16, 0, Qb4w<CREATE(qd8_f16_qb4w_f16_scales)>, QD8_CALLS(qd8_f16_qb4w)},
      {"qs8", Family::kStaticInput, Format::kPlain, TP_I8, TP_I8, TP_I32, TP_F32, TP_I8, 0, Qs8,
       CALLS(qs8)},
      {"qs8_qc8w", Family::kStaticInput, Format::kPerChannel, TP_I8, TP_I8, TP_I32, TP_F32, TP_I8,
       0, Qs8Qc8w, CALLS(qs8_qc8w)},
      {"qs8_qc4w", Family::kStaticInput, Format::kNibbles, TP_I8, TP_U8, TP_I32, TP_F32, TP_I8, 0,
       Qs8Qc4w, CALLS(qs8_qc4w)},
      {"qu8", Family::kStaticInput, Format::kPlain, TP_U8, TP_U8, TP_I32, TP_F32, TP_U8, 0, Qu8,
       CALLS(qu8)},
  };
  return variants;
}

const Variant& FindVariant(const std::string& name) {
  for (const Variant& variant : Variants()) {
    if (name == variant.name) return variant;
  }
  throw std::invalid_argument("no variant " + name);
}

xnn_status ConvertCalls::Create(xnn_operator_t* op_out, uint32_t flags) const {
  return (type == TP_F16 ? xnn_create_convert_nc_f16_qd8 : xnn_create_convert_nc_f32_qd8)(flags,
                                                                                          op_out);
}

xnn_status ConvertCalls::Reshape(xnn_operator_t op, size_t m, size_t channels, size_t input_stride,
                                 size_t output_stride, pthreadpool_t pool) const {
  return (type == TP_F16 ? xnn_reshape_convert_nc_f16_qd8 : xnn_reshape_convert_nc_f32_qd8)(
      op, m, channels, input_stride, output_stride, pool);
}

xnn_status ConvertCalls::Setup(xnn_operator_t op, const Array& input, const Batch& batch,
                               const Array& row_sums) const {
  const auto call = [&](auto setup) {
    return setup(op, Data{input}, Data{batch.input}, Data{row_sums}, Data{batch.parameters});
  };
  return type == TP_F16 ? call(xnn_setup_convert_nc_f16_qd8) : call(xnn_setup_convert_nc_f32_qd8);
}

xnn_status ConvertCalls::RunOnce(const Array& input, const Batch& batch) const {
  const size_t channels = input.size() / batch.m;
  xnn_operator_t op = nullptr;
  xnn_status status = Create(&op);
  if (status != xnn_status_success) return status;
  status = Reshape(op, batch.m, channels, channels, channels);
  if (status == xnn_status_success) status = Setup(op, input, batch);
  if (status == xnn_status_success) status = xnn_run_operator(op, nullptr);
  xnn_delete_operator(op);
  return status;
}

}  // namespace tilepack_test
