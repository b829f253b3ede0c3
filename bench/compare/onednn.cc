// oneDNN 3: matmul on weights that are reordered once, and softmax.
#include "bench/compare/library.h"

#if __has_include(<oneapi/dnnl/dnnl.h>)
#include <oneapi/dnnl/dnnl.h>
#endif

#if defined(DNNL_VERSION_MAJOR) && DNNL_VERSION_MAJOR == 3

#include <cstring>

namespace bench {
namespace {

#define DNNL(function, ...) require(BENCH_IMPORT(object_, function)(__VA_ARGS__), #function)
// Calls dnnl_KIND_destroy on `handle` when the operator goes.
#define OWN(kind, handle) owned_.emplace_back(handle, BENCH_IMPORT(object_, dnnl_##kind##_destroy))

void require(dnnl_status_t status, const char* function) {
  if (status == dnnl_success) return;
  if (status == dnnl_unimplemented) throw Refusal("it has no code for these types here");
  throw Refusal(std::string(function) + " gave status " + std::to_string(status));
}

dnnl_data_type_t data_type_of(Element element) {
  static constexpr dnnl_data_type_t kTypes[] = {
      dnnl_data_type_undef, dnnl_f16, dnnl_bf16, dnnl_f32, dnnl_f64, dnnl_s8, dnnl_u8, dnnl_s32,
      dnnl_data_type_undef};
  return kTypes[element];
}

class Primitive : public Operator {
 public:
  Primitive(const SharedObject& object, dnnl_engine_t engine, dnnl_stream_t stream,
            const Problem& problem, const Operands& operands, void* weights)
      : object_(object), engine_(engine), stream_(stream) {
    const Type& type = problem.type;
    auto* source = describe(type.input, problem.m, problem.k ? problem.k : problem.n,
                            problem.input_stride(), 1);
    auto* destination = describe(type.output, problem.m, problem.n, problem.output_stride(), 1);
    bind(DNNL_ARG_SRC, source, operands.input->data());
    bind(DNNL_ARG_DST, destination, operands.output->data());
    if (type.is_product()) {
      create_matmul(problem, operands, weights, source, destination);
      return;
    }
    dnnl_primitive_desc_t softmax = nullptr;
    DNNL(dnnl_softmax_forward_primitive_desc_create, &softmax, engine_, dnnl_forward_inference,
         dnnl_softmax_accurate, source, destination, 1, nullptr);
    primitive_ = instantiate(softmax);
    refuse_reference_code(softmax);
  }

  void run() override {
    require(execute_(primitive_, stream_, static_cast<int>(arguments_.size()), arguments_.data()),
            "run");
  }

 private:
  // Strides of 0 leave the layout to oneDNN.
  dnnl_memory_desc_t describe(Element element, size_t rows, size_t columns, size_t row_stride,
                              size_t column_stride) {
    const dnnl_dims_t sizes = {static_cast<dnnl_dim_t>(rows), static_cast<dnnl_dim_t>(columns)};
    const dnnl_dims_t strides = {static_cast<dnnl_dim_t>(row_stride),
                                 static_cast<dnnl_dim_t>(column_stride)};
    dnnl_memory_desc_t layout = nullptr;
    if (row_stride) {
      DNNL(dnnl_memory_desc_create_with_strides, &layout, 2, sizes, data_type_of(element), strides);
    } else {
      DNNL(dnnl_memory_desc_create_with_tag, &layout, 2, sizes, data_type_of(element),
           dnnl_format_tag_any);
    }
    OWN(memory_desc, layout);
    return layout;
  }

  dnnl_memory_t wrap(const_dnnl_memory_desc_t layout, void* data) {
    dnnl_memory_t memory = nullptr;
    DNNL(dnnl_memory_create, &memory, layout, engine_, data);
    OWN(memory, memory);
    return memory;
  }

  void bind(int role, const_dnnl_memory_desc_t layout, void* data) {
    arguments_.push_back({role, wrap(layout, data)});
  }

  dnnl_primitive_t instantiate(dnnl_primitive_desc_t description) {
    OWN(primitive_desc, description);
    dnnl_primitive_t primitive = nullptr;
    DNNL(dnnl_primitive_create, &primitive, description);
    OWN(primitive, primitive);
    return primitive;
  }

  // Its fallback would take minutes on a large shape.
  void refuse_reference_code(dnnl_primitive_desc_t description) {
    const char* name = nullptr;
    DNNL(dnnl_primitive_desc_query, description, dnnl_query_impl_info_str, 0,
         static_cast<void*>(&name));
    if (std::strstr(name, "ref")) throw Refusal("it has only reference code");
  }

  dnnl_primitive_attr_t create_attributes(const Problem& problem, const Operands& operands,
                                          dnnl_memory_desc_t destination) {
    dnnl_primitive_attr_t attributes = nullptr;
    DNNL(dnnl_primitive_attr_create, &attributes);
    OWN(primitive_attr, attributes);
    if (operands.scales) {
      const bool per_channel = problem.type.scales == kPerChannel;
      const size_t count = per_channel ? problem.n : 1;
      DNNL(dnnl_primitive_attr_set_scales_mask, attributes, DNNL_ARG_WEIGHTS, per_channel ? 2 : 0);
      bind(DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, describe(kF32, 1, count, count, 1),
           operands.scales->data());
    }
    if (problem.type.fusion) {
      const bool gelu = problem.type.fusion == kGeluResidual;
      dnnl_post_ops_t steps = nullptr;
      DNNL(dnnl_post_ops_create, &steps);
      OWN(post_ops, steps);
      if (gelu) DNNL(dnnl_post_ops_append_eltwise, steps, dnnl_eltwise_gelu_erf, 0, 0);
      DNNL(dnnl_post_ops_append_binary, steps, dnnl_binary_add, destination);
      DNNL(dnnl_primitive_attr_set_post_ops, attributes, steps);
      bind(DNNL_ARG_ATTR_MULTIPLE_POST_OP(gelu ? 1 : 0) | DNNL_ARG_SRC_1, destination,
           operands.addend->data());
    }
    return attributes;
  }

  void create_matmul(const Problem& problem, const Operands& operands, void* weights,
                     dnnl_memory_desc_t source, dnnl_memory_desc_t destination) {
    const Type& type = problem.type;
    const size_t stride = problem.weights_stride();
    auto* plain = describe(type.weights, problem.k, problem.n, problem.transposed ? stride : 1,
                           problem.transposed ? 1 : stride);
    auto* bias = type.bias ? describe(type.bias, 1, problem.n, problem.n, 1) : nullptr;
    if (bias) bind(DNNL_ARG_BIAS, bias, operands.bias->data());
    dnnl_primitive_desc_t matmul = nullptr;
    DNNL(dnnl_matmul_primitive_desc_create, &matmul, engine_, source,
         type.packs_weights() ? describe(type.weights, problem.k, problem.n, 0, 0) : plain, bias,
         destination, create_attributes(problem, operands, destination));
    primitive_ = instantiate(matmul);
    refuse_reference_code(matmul);
    if (!type.packs_weights()) {
      bind(DNNL_ARG_WEIGHTS, plain, weights);
      return;
    }

    const auto* packed =
        BENCH_IMPORT(object_, dnnl_primitive_desc_query_md)(matmul, dnnl_query_weights_md, 0);
    bind(DNNL_ARG_WEIGHTS, packed, DNNL_MEMORY_ALLOCATE);
    dnnl_primitive_desc_t reorder = nullptr;
    DNNL(dnnl_reorder_primitive_desc_create, &reorder, plain, engine_, packed, engine_, nullptr);
    const dnnl_exec_arg_t ends[] = {{DNNL_ARG_FROM, wrap(plain, weights)},
                                    {DNNL_ARG_TO, arguments_.back().memory}};
    require(execute_(instantiate(reorder), stream_, 2, ends), "reorder");
  }

  const SharedObject& object_;
  dnnl_engine_t engine_;
  dnnl_stream_t stream_;
  decltype(&dnnl_primitive_execute) execute_ = BENCH_IMPORT(object_, dnnl_primitive_execute);
  std::vector<std::shared_ptr<void>> owned_;
  std::vector<dnnl_exec_arg_t> arguments_;
  dnnl_primitive_t primitive_ = nullptr;
};

class Onednn : public Library {
 public:
  explicit Onednn(const std::string& path) : object_(path) {
    const dnnl_version_t* version = BENCH_IMPORT(object_, dnnl_version)();
    if (version->major != DNNL_VERSION_MAJOR || version->minor != DNNL_VERSION_MINOR) {
      throw std::runtime_error(path +
                               " is not the version of oneDNN whose headers the build found");
    }
    DNNL(dnnl_engine_create, &engine_, dnnl_cpu, 0);
    OWN(engine, engine_);
    DNNL(dnnl_stream_create, &stream_, engine_, dnnl_stream_in_order);
    OWN(stream, stream_);
  }

  // Quantized layers get oneDNN's fastest form: u8 input with no zero point and no row scales.
  bool adapt(Problem& problem) override {
    Type& type = problem.type;
    if (problem.mode == kCreate || problem.heads > 1) return false;
    if (!type.is_product())
      return type.operation != kConvert && is_float(type.input) && !type.fusion;
    if (type.weights == kU4 || type.weights == kU8 || (type.scales && is_float(type.input)))
      return false;
    if (type.input == kI8) type.input = kU8;
    if (type.operation == kFullyConnected) type.operation = kPackedGemm;
    if (type.scales) type.bias = kF32;
    type.flags = 0;
    return true;
  }

  std::unique_ptr<Operator> create(const Problem& problem, const Operands& operands,
                                   void* weights) override {
    return std::make_unique<Primitive>(object_, engine_, stream_, problem, operands, weights);
  }

  void stop_threads() override { wait_for_resident_workers(); }

 private:
  SharedObject object_;
  std::vector<std::shared_ptr<void>> owned_;
  dnnl_engine_t engine_ = nullptr;
  dnnl_stream_t stream_ = nullptr;
};

}  // namespace

std::unique_ptr<Library> open_onednn(const std::string& path) {
  return std::make_unique<Onednn>(path);
}

}  // namespace bench

#else

std::unique_ptr<bench::Library> bench::open_onednn(const std::string& /*path*/) {
  throw std::runtime_error(
      "--onednn needs the headers of oneDNN 3 at build time: set ONEDNN_ROOT to its prefix and "
      "configure again");
}

#endif
