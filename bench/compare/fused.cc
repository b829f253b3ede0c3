// The calls of tilepack.h.
#include "bench/compare/library.h"

namespace bench {
namespace {

void require(xnn_status status) {
  if (status != xnn_status_success) throw Refusal(tp_last_error());
}

tp_type tp_type_of(Element element) {
  static constexpr tp_type kTypes[] = {TP_NONE, TP_F16, TP_BF16, TP_F32, TP_F64,
                                       TP_I8,   TP_U8,  TP_I32,  TP_NONE};
  return kTypes[element];
}

tp_matrix like_output(const Problem& problem, const Tensor* tensor) {
  return tp_row_major(tp_type_of(problem.type.output), tensor->data(), problem.output_stride());
}

class Gemm : public Operator {
 public:
  Gemm(const Problem& problem, const Operands& operands, void* weights, const pthreadpool_t& pool)
      : problem_(problem), pool_(pool) {
    const Type& type = problem.type;
    const tp_matrix a =
        tp_row_major(tp_type_of(type.input), operands.input->data(), problem.input_stride());
    const auto layout = problem.transposed ? tp_row_major : tp_column_major;
    const tp_matrix b = layout(tp_type_of(type.weights), weights, problem.weights_stride());
    if (type.gguf) {
      require(tp_pack_gguf_weights(type.gguf->type, problem.k, problem.n, weights, nullptr, 0, pool,
                                   &packed_));
    } else if (type.scales) {
      const tp_quantization per_channel = type.weights == kI8 ? TP_QC8W : TP_QC4W;
      require(tp_pack_quantized_weights(type.scales == kPerBlock ? TP_QB4W : per_channel, problem.k,
                                        problem.n, kBlockSize, weights, operands.scales->data(),
                                        &packed_));
    } else if (type.packs_weights()) {
      require(tp_pack_weights(problem.k, problem.n, b, a.type, type.flags, &packed_));
    }

    if (type.bias)
      steps_.push_back(tp_start(tp_per_column(tp_type_of(type.bias), operands.bias->data())));
    steps_.push_back(packed_ ? tp_packed_product(a, packed_) : tp_product(a, b, problem.k));
    if (type.fusion == kGeluResidual) steps_.push_back(tp_activation(TP_GELU));
    if (type.fusion) steps_.push_back(tp_apply(TP_ADD, like_output(problem, operands.addend)));
    steps_.push_back(tp_store(like_output(problem, operands.output)));
  }
  ~Gemm() override { tp_delete_weights(packed_); }

  void run() override {
    require(tp_gemm(problem_.m, problem_.n, steps_.data(), steps_.size(), 0, pool_));
  }

  [[nodiscard]] tp_plan_info plan() const override {
    tp_plan_info info{};
    require(tp_gemm_plan(problem_.m, problem_.n, steps_.data(), steps_.size(), 0, pool_, &info));
    return info;
  }

 private:
  const Problem& problem_;
  const pthreadpool_t& pool_;
  tp_weights* packed_ = nullptr;
  std::vector<tp_step> steps_;
};

class Softmax : public Operator {
 public:
  Softmax(const Problem& problem, const Operands& operands, const pthreadpool_t& pool)
      : pool_(pool) {
    call_.rows = problem.m;
    call_.channels = problem.n;
    call_.type = tp_type_of(problem.type.input);
    call_.input = operands.input->data();
    call_.input_stride = problem.input_stride();
    call_.output = operands.output->data();
    call_.output_stride = problem.output_stride();
    if (problem.type.fusion == kScaleAndMask) {
      call_.scale = kSoftmaxScale;
      call_.mask = like_output(problem, operands.addend);
    } else if (problem.type.fusion == kCausal) {
      // The rows are the latest positions of a sequence.
      call_.flags = TP_SOFTMAX_CAUSAL;
      call_.causal_offset =
          static_cast<ptrdiff_t>(problem.n > problem.m ? problem.n - problem.m : 0);
    }
  }

  void run() override { require(tp_softmax(&call_, pool_)); }

 private:
  const pthreadpool_t& pool_;
  tp_softmax_problem call_{};
};

}  // namespace

std::unique_ptr<Operator> create_fused(const Problem& problem, const Operands& operands,
                                       void* weights, const pthreadpool_t& pool) {
  if (problem.type.is_product()) return std::make_unique<Gemm>(problem, operands, weights, pool);
  return std::make_unique<Softmax>(problem, operands, pool);
}

}  // namespace bench
