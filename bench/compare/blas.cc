// OpenBLAS and MKL, through CBLAS with 32-bit sizes. They are spared the bias.
#include "bench/compare/library.h"

namespace bench {
namespace {

constexpr int kRowMajor = 101;
constexpr int kNoTranspose = 111;
constexpr int kTranspose = 112;

template <typename T>
class BlasProduct : public Operator {
 public:
  BlasProduct(void* gemm, void* gemv, const Problem& problem, const Operands& operands,
              void* weights)
      : gemm_(reinterpret_cast<Gemm*>(gemm)),
        gemv_(reinterpret_cast<Gemv*>(gemv)),
        transposed_(problem.transposed),
        m_(static_cast<int>(problem.m)),
        n_(static_cast<int>(problem.n)),
        k_(static_cast<int>(problem.k)),
        lda_(static_cast<int>(problem.input_stride())),
        ldb_(static_cast<int>(problem.weights_stride())),
        ldc_(static_cast<int>(problem.output_stride())),
        a_(static_cast<T*>(operands.input->data())),
        b_(static_cast<T*>(weights)),
        c_(static_cast<T*>(operands.output->data())) {}

  void run() override {
    if (m_ > 1) {
      gemm_(kRowMajor, kNoTranspose, transposed_ ? kNoTranspose : kTranspose, m_, n_, k_, 1, a_,
            lda_, b_, ldb_, 0, c_, ldc_);
    } else if (transposed_) {
      gemv_(kRowMajor, kTranspose, k_, n_, 1, b_, ldb_, a_, 1, 0, c_, 1);
    } else {
      gemv_(kRowMajor, kNoTranspose, n_, k_, 1, b_, ldb_, a_, 1, 0, c_, 1);
    }
  }

 private:
  using Gemm = void(int, int, int, int, int, int, T, const T*, int, const T*, int, T, T*, int);
  using Gemv = void(int, int, int, int, T, const T*, int, const T*, int, T, T*, int);

  Gemm* gemm_;
  Gemv* gemv_;
  bool transposed_;
  int m_, n_, k_, lda_, ldb_, ldc_;
  const T* a_;
  const T* b_;
  T* c_;
};

class Blas : public Library {
 public:
  explicit Blas(const SharedObject& object)
      : sgemm_(object.require("cblas_sgemm")),
        sgemv_(object.require("cblas_sgemv")),
        dgemm_(object.require("cblas_dgemm")),
        dgemv_(object.require("cblas_dgemv")) {}

  bool adapt(Problem& problem) override {
    Type& type = problem.type;
    type.operation = kPlainGemm;
    type.bias = kAbsent;
    return (type.weights == kF32 || type.weights == kF64) && !type.fusion && problem.heads == 1 &&
           problem.mode != kCreate;
  }

  std::unique_ptr<Operator> create(const Problem& problem, const Operands& operands,
                                   void* weights) override {
    if (problem.type.weights == kF32) {
      return std::make_unique<BlasProduct<float>>(sgemm_, sgemv_, problem, operands, weights);
    }
    return std::make_unique<BlasProduct<double>>(dgemm_, dgemv_, problem, operands, weights);
  }

  void stop_threads() override { wait_for_resident_workers(); }

 private:
  void* sgemm_;
  void* sgemv_;
  void* dgemm_;
  void* dgemv_;
};

}  // namespace

std::unique_ptr<Library> open_blas(const std::string& path) {
  return std::make_unique<Blas>(SharedObject(path));
}

}  // namespace bench
