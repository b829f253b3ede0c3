// The operators of xnnpack.h, with their calls in any order and on each other's handles.
#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <vector>

#include "fuzz/input.h"
#include "test/support/layer.h"

namespace tilepack_test {
namespace {

// One operator, and the arguments of its latest reshape and setup.
class Subject {
 public:
  Subject() = default;
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;
  virtual ~Subject() {
    if (op != nullptr) xnn_delete_operator(op);
  }
  virtual xnn_status Reshape(Input& input, xnn_operator_t target) = 0;
  // Sets `input.oversized` if the operator must not be run.
  virtual xnn_status Setup(Input& input) = 0;
  virtual void CheckOutput() const {}

  xnn_operator_t op = nullptr;

 protected:
  const Array& Keep(const Array& buffer) { return buffers_.emplace_back(buffer); }

 private:
  std::vector<Array> buffers_;
};

class FullyConnected : public Subject {
 public:
  FullyConnected(Input& input, xnn_weights_cache_t cache) : layer_(ValidLayer(input)) {
    layer_.Randomize(input.random(), false);
    layer_.cache = input.Below(2) == 0 ? nullptr : cache;
    layer_.input_stride = input.Stride(layer_.k);
    layer_.output_stride = input.Stride(layer_.n);
    layer_.min = input.Float(-kInfinity);
    layer_.max = input.Float(kInfinity);
    layer_.input_scale = input.Float(layer_.input_scale);
    layer_.output_scale = input.Float(layer_.output_scale);
    if (input.Below(3) == 2) layer_.bias = Array();
    // The reference knows neither the fast flag nor that denormals are flushed.
    checked_ = (layer_.flags & TP_FLAG_FAST_F16) == 0 &&
               std::fpclassify(layer_.min) != FP_SUBNORMAL &&
               std::fpclassify(layer_.max) != FP_SUBNORMAL;
    if (input.Rarely()) Corrupt(input);
    Accepted(layer_.Create(&op));
  }

  xnn_status Reshape(Input& input, xnn_operator_t target) override {
    m_ = input.Mutated(input.Size());
    checked_batch_ = false;  // An empty batch runs without a new setup.
    return layer_.variant->reshape(target, m_, input.Pool());
  }

  xnn_status Setup(Input& input) override {
    const Variant& variant = *layer_.variant;
    batch_ = {m_, input.Buffer(variant.input, m_, layer_.k, layer_.input_stride),
              input.Buffer(variant.output, m_, layer_.n, layer_.output_stride),
              input.Buffer(TP_I32, m_, 2, 2)};
    input.oversized = input.oversized || !Affordable({m_, layer_.n, layer_.k});
    checked_batch_ = checked_ && !input.oversized && input.Below(2) == 0;
    if (checked_batch_) batch_ = layer_.RandomBatch(m_, input.random(), false);
    return variant.setup(op, batch_);
  }

  void CheckOutput() const override {
    if (checked_batch_) RequireNo(layer_.Mismatch(batch_, false));
  }

 private:
  static Layer ValidLayer(Input& input) {
    const Variant& variant = Variants()[input.Below(Variants().size())];
    const size_t k = variant.ValidK(std::max<size_t>(input.Size(), 1));
    const size_t n = std::clamp<size_t>(input.Size(), 1, 200000 / k);
    return {variant, k, n, input.Flags()};
  }

  void Corrupt(Input& input) {
    checked_ = false;
    layer_.kernel = input.Buffer(layer_.kernel.type(), 1, layer_.kernel.size(), 0);
    if (layer_.scales.size() != 0) layer_.scales.Set(0, input.Float(0));
    layer_.kernel_zero_point = static_cast<int>(input.Byte());
    if (input.Rarely()) layer_.block_size = input.Pick<size_t>({0, 33, SIZE_MAX - 31});
    size_t& size = input.Below(2) == 0 ? layer_.k : layer_.n;
    size = input.Pick<size_t>({size, size, 0, SIZE_MAX / 4 + 2, SIZE_MAX - 31});
    layer_.input_stride = layer_.k;
    layer_.output_stride = layer_.n;
  }

  Layer layer_;
  size_t m_ = 0;
  Batch batch_;
  bool checked_ = false;
  bool checked_batch_ = false;
};

// Dynamic fully connected, convert and softmax, which get all their sizes at reshape.
class RowOperator : public Subject {
 public:
  enum class Kind { kDynamic, kConvert, kSoftmax };

  RowOperator(Input& input, Kind kind)
      : kind_(kind), type_(input.Pick({TP_F32, TP_F16, kind == Kind::kSoftmax ? TP_U8 : TP_F32})) {
    const uint32_t flags = input.Flags();
    const float first = input.Float(type_ == TP_U8 ? 0.1F : -kInfinity);
    const float second = input.Float(type_ == TP_U8 ? 0x1p-8F : kInfinity);
    if (kind == Kind::kConvert) {
      Accepted(ConvertCalls{type_}.Create(&op));
    } else if (kind == Kind::kDynamic) {
      Accepted((half() ? xnn_create_dynamic_fully_connected_nc_f16
                       : xnn_create_dynamic_fully_connected_nc_f32)(first, second, flags, &op));
    } else if (type_ == TP_U8) {
      Accepted(xnn_create_softmax_nc_qu8(first, input.Rarely() ? 1 : 0, second, flags, &op));
    } else {
      Accepted((half() ? xnn_create_softmax_nc_f16 : xnn_create_softmax_nc_f32)(flags, &op));
    }
  }

  xnn_status Reshape(Input& input, xnn_operator_t target) override {
    m_ = input.Mutated(input.Size());
    k_ = input.Mutated(input.Size());
    n_ = kind_ == Kind::kDynamic ? input.Mutated(input.Size()) : k_;
    input_stride_ = input.Stride(k_);
    output_stride_ = input.Stride(n_);
    pthreadpool_t pool = input.Pool();
    if (kind_ == Kind::kConvert) {
      return ConvertCalls{type_}.Reshape(target, m_, k_, input_stride_, output_stride_, pool);
    }
    if (kind_ == Kind::kDynamic) {
      size_t workspace_size = 0;
      return (half() ? xnn_reshape_dynamic_fully_connected_nc_f16
                     : xnn_reshape_dynamic_fully_connected_nc_f32)(
          target, m_, k_, n_, input_stride_, output_stride_, &workspace_size, pool);
    }
    return (type_ == TP_U8 ? xnn_reshape_softmax_nc_qu8
            : half()
                ? xnn_reshape_softmax_nc_f16
                : xnn_reshape_softmax_nc_f32)(target, k_, input_stride_, output_stride_, m_, pool);
  }

  xnn_status Setup(Input& input) override {
    const Array x = Keep(input.Buffer(type_, m_, k_, input_stride_));
    const Array y =
        Keep(input.Buffer(kind_ == Kind::kConvert ? TP_I8 : type_, m_, n_, output_stride_));
    if (kind_ == Kind::kConvert) {
      const Batch batch = {m_, y, Array(), Keep(input.Buffer(TP_I32, m_, 2, 2))};
      return ConvertCalls{type_}.Setup(op, x, batch, Keep(input.Buffer(TP_F32, m_, 1, 1)));
    }
    if (kind_ == Kind::kDynamic) {
      float* kernel = Keep(input.Buffer(type_, n_, k_, k_)).as<float>();
      float* bias = Keep(input.Buffer(type_, 1, n_, 0)).as<float>();
      input.oversized = input.oversized || !Affordable({m_, n_, k_});
      return half() ? xnn_setup_dynamic_fully_connected_nc_f16(op, nullptr, x.data(), kernel, bias,
                                                               y.data())
                    : xnn_setup_dynamic_fully_connected_nc_f32(op, nullptr, x.as<float>(), kernel,
                                                               bias, y.as<float>());
    }
    if (type_ == TP_U8) return xnn_setup_softmax_nc_qu8(op, x.as<uint8_t>(), y.as<uint8_t>());
    return half() ? xnn_setup_softmax_nc_f16(op, x.data(), y.data())
                  : xnn_setup_softmax_nc_f32(op, x.as<float>(), y.as<float>());
  }

 private:
  bool half() const { return type_ == TP_F16; }

  Kind kind_;
  tp_type type_;
  size_t m_ = 0, k_ = 0, n_ = 0, input_stride_ = 0, output_stride_ = 0;
};

class BatchProduct : public Subject {
 public:
  explicit BatchProduct(Input& input)
      : type_(input.Pick({TP_F32, TP_F16})), constant_(input.Below(2) == 1) {
    const uint32_t flags = input.Flags();
    if (!constant_) {
      Accepted((type_ == TP_F16 ? xnn_create_batch_matrix_multiply_nc_f16
                                : xnn_create_batch_matrix_multiply_nc_f32)(flags, &op));
      return;
    }
    ChooseShape(input);
    const Array b = Matrices(input, dims_b_, k_, n_);
    if (input.oversized) return;
    const size_t count = Count(dims_b_);
    Accepted(type_ == TP_F16 ? xnn_create_batch_matrix_multiply_nc_f16_const_weights(
                                   count, k_, n_, b.data(), flags, &op)
                             : xnn_create_batch_matrix_multiply_nc_f32_const_weights(
                                   count, k_, n_, b.as<float>(), flags, &op));
  }

  xnn_status Reshape(Input& input, xnn_operator_t target) override {
    if (!constant_ || input.Rarely()) ChooseShape(input);
    m_ = input.Mutated(input.Size());
    size_t workspace_size = 0;
    return (type_ == TP_F16 ? xnn_reshape_batch_matrix_multiply_nc_f16
                            : xnn_reshape_batch_matrix_multiply_nc_f32)(
        target, dims_a_.size(), dims_a_.data(), dims_b_.data(), m_, k_, n_, &workspace_size,
        input.Pool());
  }

  xnn_status Setup(Input& input) override {
    std::vector<size_t> dims = dims_a_;
    for (size_t d = 0; d < dims.size(); d++) dims[d] = dims[d] == 1 ? dims_b_[d] : dims[d];
    float* a = Keep(Matrices(input, dims_a_, m_, k_)).as<float>();
    float* b = Keep(Matrices(input, dims_b_, k_, n_)).as<float>();
    float* output = Keep(Matrices(input, dims, m_, n_)).as<float>();
    input.oversized = input.oversized || !Affordable({Count(dims), m_, n_, k_});
    return type_ == TP_F16 ? xnn_setup_batch_matrix_multiply_nc_f16(op, nullptr, a, b, output)
                           : xnn_setup_batch_matrix_multiply_nc_f32(op, nullptr, a, b, output);
  }

 private:
  // Saturates instead of wrapping.
  static size_t Count(const std::vector<size_t>& dims, size_t count = 1) {
    for (const size_t dim : dims) {
      if (__builtin_mul_overflow(count, dim, &count)) count = SIZE_MAX;
    }
    return count;
  }

  Array Matrices(Input& input, const std::vector<size_t>& dims, size_t rows, size_t columns) const {
    return input.Buffer(type_, Count(dims, rows), columns, columns);
  }

  void ChooseShape(Input& input) {
    k_ = input.Mutated(input.Size());
    n_ = input.Mutated(input.Size());
    dims_a_.resize(input.Below(XNN_MAX_TENSOR_DIMS + 2));
    dims_b_.resize(dims_a_.size());
    for (size_t d = 0; d < dims_a_.size(); d++) {
      const size_t dim = input.Mutated(1 + input.Below(3));
      dims_a_[d] = input.Pick<size_t>({dim, 1, dim, 2});
      dims_b_[d] = input.Pick<size_t>({dim, 1});
    }
  }

  tp_type type_;
  bool constant_;
  std::vector<size_t> dims_a_, dims_b_;
  size_t m_ = 0, k_ = 0, n_ = 0;
};

std::unique_ptr<Subject> Create(Input& input, xnn_weights_cache_t cache) {
  const size_t kind = input.Below(8);
  if (kind < 4) return std::make_unique<FullyConnected>(input, cache);
  if (kind == 4) return std::make_unique<BatchProduct>(input);
  return std::make_unique<RowOperator>(input, static_cast<RowOperator::Kind>(kind - 5));
}

struct Slot {
  std::unique_ptr<Subject> subject;
  bool runnable = true;  // False while the operator may hold buffers that are too small.
};

void Act(Input& input, size_t action, Slot& slot, xnn_weights_cache_t cache) {
  input.oversized = false;
  if (action == 0 || slot.subject == nullptr) slot = {Create(input, cache)};
  Subject& subject = *slot.subject;
  if (action == 1) {
    Accepted(subject.Reshape(input, subject.op));
  } else if (action == 2) {
    Accepted(subject.Setup(input));
    slot.runnable = !input.oversized;
  } else if (action == 3 && slot.runnable) {
    if (Accepted(xnn_run_operator(subject.op, input.Pool()))) subject.CheckOutput();
  } else if (action == 4) {
    // Another operator's reshape may be accepted, so the sizes known here no longer hold.
    const std::unique_ptr<Subject> other = Create(input, nullptr);
    if (Accepted(other->Reshape(input, subject.op))) slot = {};
  } else if (action == 5) {
    Accepted(xnn_finalize_weights_cache(
        cache, static_cast<xnn_weights_cache_finalization_kind>(input.Below(2))));
  } else if (action == 6) {
    tp_plan_info plan;
    Accepted(tp_operator_plan(subject.op, &plan));
  }
}

}  // namespace

void FuzzOperators(Input& input) {
  xnn_weights_cache_t cache = nullptr;
  Accepted(xnn_create_weights_cache(&cache));
  {
    std::array<Slot, 2> slots;
    for (int call = 0; call < 8 && !input.Exhausted(); call++) {
      Slot& slot = slots[input.Below(slots.size())];
      const size_t action = input.Below(12);
      if (action < 7) Act(input, action, slot, cache);
      for (size_t step = 1; action >= 7 && step <= 3; step++) Act(input, step, slot, cache);
    }
  }
  Accepted(xnn_delete_weights_cache(cache));
}

}  // namespace tilepack_test
