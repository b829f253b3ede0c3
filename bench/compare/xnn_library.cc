// Tilepack and XNNPACK, driven by the same code.
#include <map>

#include "bench/compare/library.h"
#include "bench/compare/xnn_calls.h"

namespace bench {
namespace {

// The calls that every operator shares.
struct Runtime {
  decltype(&xnn_initialize) initialize = xnn_initialize;
  decltype(&xnn_run_operator) run = xnn_run_operator;
  decltype(&xnn_delete_operator) destroy = xnn_delete_operator;
  decltype(&pthreadpool_create) create_pool = pthreadpool_create;
  decltype(&pthreadpool_destroy) destroy_pool = pthreadpool_destroy;
  bool ours = true;
  pthreadpool_t pool = nullptr;
};

// An operator's calls, at their addresses in one library.
struct BoundCalls {
  const OperatorCalls* calls;
  void* create;
  void* reshape;
  void* setup;
};

class XnnOperator : public Operator {
 public:
  XnnOperator(const Runtime& runtime, const BoundCalls& bound, const Arguments& arguments)
      : runtime_(runtime), bound_(bound), arguments_(arguments) {
    require(bound_.calls->create.invoke(bound_.create, arguments_), "create");
  }
  ~XnnOperator() override { runtime_.destroy(arguments_.op); }

  void prepare() override {
    arguments_.pool = runtime_.pool;
    require(bound_.calls->reshape.invoke(bound_.reshape, arguments_), "reshape");
    if (arguments_.workspace_size && !workspace_) {
      workspace_ = std::make_unique<Tensor>(Contents{kU8, arguments_.workspace_size}, 0);
      arguments_.workspace = {workspace_->data()};
    }
    require(bound_.calls->setup.invoke(bound_.setup, arguments_), "setup");
  }

  void run() override { require(runtime_.run(arguments_.op, runtime_.pool), "run"); }

  [[nodiscard]] tp_plan_info plan() const override {
    tp_plan_info info{};
    if (runtime_.ours) tp_operator_plan(arguments_.op, &info);
    return info;
  }

 private:
  void require(xnn_status status, const char* step) const {
    if (status != xnn_status_success) refuse(status, step);
  }
  [[noreturn]] __attribute__((noinline)) void refuse(xnn_status status, const char* step) const {
    if (runtime_.ours) throw Refusal(tp_last_error());
    throw Refusal(std::string(step) + " gave status " + std::to_string(status));
  }

  const Runtime& runtime_;
  const BoundCalls& bound_;
  Arguments arguments_;
  std::unique_ptr<Tensor> workspace_;
};

Arguments arguments_of(const Problem& problem, const Operands& operands, void* weights) {
  Arguments a;
  a.heads = problem.heads;
  a.m = problem.m;
  a.n = problem.n;
  a.k = problem.k;
  a.input_stride = problem.input_stride();
  a.output_stride = problem.output_stride();
  a.flags = problem.type.flags | (problem.transposed ? XNN_FLAG_TRANSPOSE_WEIGHTS : 0);
  a.scale = operands.scales ? static_cast<float>(operands.scales->at(0)) : 0;
  a.input = {data_of(operands.input)};
  a.output = {data_of(operands.output)};
  a.weights = {weights};
  a.bias = {data_of(operands.bias)};
  a.scales = {data_of(operands.scales)};
  a.rows = {operands.rows.data()};
  return a;
}

class XnnLibrary : public Library {
 public:
  explicit XnnLibrary(const Runtime& runtime) : runtime_(runtime) {
    if (runtime_.initialize(nullptr) == xnn_status_success) return;
    throw std::runtime_error(runtime_.ours ? tp_last_error() : "XNNPACK failed to initialize");
  }

  bool adapt(Problem& problem) override {
    const OperatorCalls* calls = find_calls(problem.type.calls);
    if (!calls) return runtime_.ours;
    const BoundCalls bound{calls, locate(calls->create), locate(calls->reshape),
                           locate(calls->setup)};
    bound_.emplace(problem.type.calls, bound);
    return bound.create && bound.reshape && bound.setup;
  }

  std::unique_ptr<Operator> create(const Problem& problem, const Operands& operands,
                                   void* weights) override {
    const auto bound = bound_.find(problem.type.calls);
    if (bound == bound_.end()) return create_fused(problem, operands, weights, runtime_.pool);
    return std::make_unique<XnnOperator>(runtime_, bound->second,
                                         arguments_of(problem, operands, weights));
  }

  void start_threads(size_t count) override {
    runtime_.pool = runtime_.create_pool(count);
    if (!runtime_.pool) throw std::bad_alloc();
  }

  void stop_threads() override {
    runtime_.destroy_pool(runtime_.pool);
    runtime_.pool = nullptr;
  }

 private:
  [[nodiscard]] virtual void* locate(const Call& call) const { return call.ours; }

  Runtime runtime_;
  std::map<std::string, BoundCalls> bound_;
};

class Xnnpack : public XnnLibrary {
 public:
  Xnnpack(const SharedObject& object, bool unsigned_input)
      : XnnLibrary({BENCH_IMPORT(object, xnn_initialize), BENCH_IMPORT(object, xnn_run_operator),
                    BENCH_IMPORT(object, xnn_delete_operator),
                    BENCH_IMPORT(object, pthreadpool_create),
                    BENCH_IMPORT(object, pthreadpool_destroy), false}),
        object_(object),
        unsigned_input_(unsigned_input) {
    // Versions from before 2024 have no reshape step, and other arguments under the same names.
    (void)object.require("xnn_reshape_fully_connected_nc_f32");
  }

  bool adapt(Problem& problem) override {
    Type& type = problem.type;
    if (type.calls == "qs8_qc4w" && problem.transposed) return false;  // It would crash.
    if (unsigned_input_) {
      if (!type.has_row_parameters()) return false;
      type.input = kU8;
    }
    type.flags = 0;
    problem.coarse = type.input == kF16 || type.output == kF16;
    return XnnLibrary::adapt(problem);
  }

 private:
  [[nodiscard]] void* locate(const Call& call) const override {
    std::string name = call.name;
    if (unsigned_input_) name.replace(name.find("qd8"), 3, "qdu8");
    return object_.find(name.c_str());
  }

  SharedObject object_;
  bool unsigned_input_;
};

}  // namespace

std::unique_ptr<Library> open_tilepack() { return std::make_unique<XnnLibrary>(Runtime{}); }

std::unique_ptr<Library> open_xnnpack(const std::string& path, bool unsigned_input) {
  return std::make_unique<Xnnpack>(SharedObject(path), unsigned_input);
}

}  // namespace bench
