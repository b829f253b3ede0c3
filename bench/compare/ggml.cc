// ggml's CPU back end, on GGUF's formats. As in llama.cpp, it repacks the weights where it can.
#include "bench/compare/library.h"

namespace bench {
namespace {

// All that ggml hands out is opaque here, so no header of it is needed.
using Handle = void*;

struct ContextParameters {
  size_t bytes;
  void* memory;
  bool holds_no_data;
};

constexpr int kF32Type = 0;

class Ggml : public Library {
 public:
  explicit Ggml(const std::string& path) : object_(path), backend_(call("ggml_backend_cpu_init")) {
    call<void>("ggml_backend_cpu_set_n_threads", backend_, 1);
    void (*ignore)(int, const char*, void*) = [](int, const char*, void*) {};
    call<void>("ggml_log_set", ignore, Handle{});
  }

  template <typename Result, typename... Arguments>
  [[nodiscard]] Result (*find(const char* name) const)(Arguments...) {
    return reinterpret_cast<Result (*)(Arguments...)>(object_.require(name));
  }

  template <typename Result = Handle, typename... Arguments>
  Result call(const char* name, Arguments... arguments) const {  // NOLINT(modernize-use-nodiscard)
    return find<Result, Arguments...>(name)(arguments...);
  }

  [[nodiscard]] Handle backend() const { return backend_; }

  // The kinds of buffer that weights may go in, the plain one last.
  [[nodiscard]] std::vector<Handle> buffer_types() const {
    const auto list = reinterpret_cast<Handle* (*)(Handle)>(
        call("ggml_backend_reg_get_proc_address", call("ggml_backend_cpu_reg"),
             "ggml_backend_dev_get_extra_bufts"));
    std::vector<Handle> types;
    for (Handle* type = list(call("ggml_backend_get_device", backend_)); *type; type++) {
      types.push_back(*type);
    }
    types.push_back(call("ggml_backend_cpu_buffer_type"));
    return types;
  }

  bool adapt(Problem& problem) override {
    return problem.type.gguf && !problem.type.fusion && !problem.type.padded;
  }

  std::unique_ptr<Operator> create(const Problem& problem, const Operands& operands,
                                   void* weights) override;

  void start_threads(size_t count) override {
    alignas(8) char parameters[4096];  // Several times what they take.
    call<void>("ggml_threadpool_params_init", &parameters[0], static_cast<int>(count));
    use_pool(call("ggml_threadpool_new", &parameters[0]), count);
  }

  void stop_threads() override {
    Handle pool = pool_;
    use_pool(nullptr, 1);
    call<void>("ggml_threadpool_free", pool);
    wait_for_resident_workers();
  }

 private:
  void use_pool(Handle pool, size_t threads) {
    pool_ = pool;
    call<void>("ggml_backend_cpu_set_threadpool", backend_, pool);
    call<void>("ggml_backend_cpu_set_n_threads", backend_, static_cast<int>(threads));
  }

  SharedObject object_;
  Handle backend_;
  Handle pool_ = nullptr;
};

class Product : public Operator {
 public:
  Product(const Ggml& ggml, const Problem& problem, const Operands& operands, void* blocks)
      : ggml_(ggml),
        context_(ggml.call("ggml_init", ContextParameters{size_t{16} << 10, nullptr, true})) {
    Handle input = matrix(kF32Type, problem.k, problem.m);
    place(input, *operands.input);
    Handle output = nullptr;
    for (Handle type : ggml.buffer_types()) {
      Handle weights = matrix(problem.type.gguf->type, problem.k, problem.n);
      Handle buffer =
          ggml.call("ggml_backend_buft_alloc_buffer", type,
                    ggml.call<size_t>("ggml_backend_buft_get_alloc_size", type, weights));
      if (!buffer) throw Refusal("ggml is out of memory");
      ggml.call<int>("ggml_backend_tensor_alloc", buffer, weights,
                     ggml.call("ggml_backend_buffer_get_base", buffer));
      output = ggml.call("ggml_mul_mat", context_, weights, input);
      if (ggml.call<bool>("ggml_backend_supports_op", ggml.backend(), output)) {
        ggml.call<void>("ggml_backend_tensor_set", weights, blocks, size_t{0},
                        problem.weights_bytes());
        buffers_.push_back(buffer);
        break;
      }
      ggml.call<void>("ggml_backend_buffer_free", buffer);
    }
    place(output, *operands.output);
    graph_ = ggml.call("ggml_new_graph_custom", context_, size_t{4}, false);
    ggml.call<void>("ggml_build_forward_expand", graph_, output);
  }

  ~Product() override {
    for (Handle buffer : buffers_) free_buffer_(buffer);
    free_context_(context_);
  }

  void run() override {
    if (compute_(ggml_.backend(), graph_) != 0) throw Refusal("ggml failed to compute");
  }

 private:
  [[nodiscard]] Handle matrix(int type, size_t columns, size_t rows) const {
    return ggml_.call("ggml_new_tensor_2d", context_, type, static_cast<int64_t>(columns),
                      static_cast<int64_t>(rows));
  }

  void place(Handle tensor, const Tensor& memory) {
    buffers_.push_back(
        ggml_.call("ggml_backend_cpu_buffer_from_ptr", memory.data(), memory.bytes()));
    ggml_.call<int>("ggml_backend_tensor_alloc", buffers_.back(), tensor, memory.data());
  }

  const Ggml& ggml_;
  // These are looked up ahead: one is timed, and the others must not throw.
  int (*compute_)(Handle, Handle) = ggml_.find<int, Handle, Handle>("ggml_backend_graph_compute");
  void (*free_buffer_)(Handle) = ggml_.find<void, Handle>("ggml_backend_buffer_free");
  void (*free_context_)(Handle) = ggml_.find<void, Handle>("ggml_free");
  Handle context_;
  Handle graph_ = nullptr;
  std::vector<Handle> buffers_;
};

std::unique_ptr<Operator> Ggml::create(const Problem& problem, const Operands& operands,
                                       void* weights) {
  return std::make_unique<Product>(*this, problem, operands, weights);
}

}  // namespace

std::unique_ptr<Library> open_ggml(const std::string& path) { return std::make_unique<Ggml>(path); }

}  // namespace bench
