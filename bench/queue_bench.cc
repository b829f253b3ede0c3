// Times the queue beside its rivals: a direct tp_gemm call, CLBlast, and a plain OpenCL kernel.
//
//   queue_bench [all|tiles|overhead|clblast|plain|variants] [SIZE]
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <tilepack_queue.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <random>
#include <string>
#include <vector>

namespace {

void Require(bool condition, const char* what) {
  if (!condition) {
    std::fprintf(stderr, "queue_bench: %s\n", what);
    std::exit(EXIT_FAILURE);
  }
}

void Check(xnn_status status) { Require(status == xnn_status_success, tp_last_error()); }

void CheckCl(cl_int code) { Require(code == CL_SUCCESS, "a rival's OpenCL call failed"); }

// The best time of each contender, over rounds in which they take turns for at least 0.1 s.
std::vector<double> Race(const std::vector<std::function<void()>>& contenders, int rounds = 4) {
  std::vector<double> best(contenders.size(), 1e9);
  for (int round = 0; round < rounds; round++) {
    for (size_t i = 0; i < contenders.size(); i++) {
      for (double total = 0; total < 0.1;) {
        const auto start = std::chrono::steady_clock::now();
        contenders[i]();
        const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
        best[i] = std::min(best[i], taken.count());
        total += taken.count();
      }
    }
  }
  return best;
}

// A square product with A and B resident. Its random values are whole, so every sum is exact.
struct Product {
  Product(const tp_device& device, tp_type input, size_t n) : type(input), size(n) {
    std::mt19937 random(1);
    for (std::vector<int32_t>* values : {&a, &b}) {
      for (size_t i = 0; i < n * n; i++) values->push_back(static_cast<int32_t>(random() % 8) + 1);
    }
    c.resize(n * n);
    const tp_queue_options options = {TP_DEVICE_ANY, &device, 0, 0};
    Check(tp_queue_create(&options, &queue));
    Check(tp_buffer_create(queue, type, Encode(a, a_data), n * n, TP_BUFFER_RESIDENT, &buffers[0]));
    Check(tp_buffer_create(queue, type, Encode(b, b_data), n * n, TP_BUFFER_RESIDENT, &buffers[1]));
    Check(tp_buffer_create(queue, sum_type(), c.data(), n * n, 0, &buffers[2]));
  }
  Product(const Product&) = delete;
  Product& operator=(const Product&) = delete;
  ~Product() {
    for (tp_buffer_t buffer : buffers) tp_buffer_release(buffer);
    tp_queue_destroy(queue);
  }

  tp_type sum_type() const { return type == TP_I32 ? TP_I32 : TP_F32; }
  size_t element_size() const { return type == TP_F16 ? 2 : 4; }
  double Gops(double seconds) const { return 2e-9 * size * size * size / seconds; }

  const void* Encode(const std::vector<int32_t>& values, std::vector<char>& data) const {
    static constexpr uint16_t kHalves[] = {0,      0x3C00, 0x4000, 0x4200, 0x4400,
                                           0x4500, 0x4600, 0x4700, 0x4800};
    data.resize(values.size() * element_size());
    for (size_t i = 0; i < values.size(); i++) {
      const float single = static_cast<float>(values[i]);
      const void* from = type == TP_F16   ? static_cast<const void*>(&kHalves[values[i]])
                         : type == TP_F32 ? static_cast<const void*>(&single)
                                          : &values[i];
      std::copy_n(static_cast<const char*>(from), element_size(), &data[i * element_size()]);
    }
    return data.data();
  }

  tp_matrix A(size_t row) const {
    return tp_row_major(type, &a_data[row * size * element_size()], size);
  }
  tp_matrix B() const {
    return (transposed ? tp_column_major : tp_row_major)(type, b_data.data(), size);
  }
  tp_step Store(size_t row) const {
    return tp_store(tp_row_major(sum_type(), &c[row * size], size));
  }

  void RunTiles(size_t tile_rows) const {
    for (size_t row = 0; row < size; row += tile_rows) {
      const tp_step steps[] = {tp_product(A(row), B(), size), Store(row)};
      Check(tp_queue_gemm(queue, std::min(tile_rows, size - row), size, steps, 2, 0, nullptr, 0,
                          nullptr));
    }
    Check(tp_queue_wait_all(queue));
  }

  // Checks a sample of C, and clears it.
  void Verify() {
    for (size_t at = 0; at < c.size(); at += 997) {
      int32_t sum = 0;
      for (size_t k = 0, j = at % size; k < size; k++) {
        sum += a[at - j + k] * b[transposed ? j * size + k : k * size + j];
      }
      Require(Load(at) == sum, "WRONG result");
    }
    std::fill(c.begin(), c.end(), 0);
  }

  double Load(size_t at) const {
    float single = 0;
    std::copy_n(reinterpret_cast<const char*>(&c[at]), 4, reinterpret_cast<char*>(&single));
    return type == TP_I32 ? c[at] : static_cast<double>(single);
  }

  tp_type type;
  size_t size;
  bool transposed = false;
  std::vector<int32_t> a, b, c;
  std::vector<char> a_data, b_data;
  tp_queue_t queue = nullptr;
  tp_buffer_t buffers[3] = {};
};

// Times the queue beside `rival`, after which `fetch` must leave the rival's result in C.
void Compare(const char* title, Product& product, size_t tile_rows, const char* rival_name,
             const std::function<void()>& rival, const std::function<void()>& fetch, int rounds) {
  product.RunTiles(tile_rows);
  product.Verify();
  const std::vector<double> best = Race({rival, [&] { product.RunTiles(tile_rows); }}, rounds);
  product.Verify();
  fetch();
  product.Verify();
  std::printf("  %s, %zu^3: %.1f Gop/s | %s %.1f Gop/s, ratio %.2f\n", title, product.size,
              product.Gops(best[1]), rival_name, product.Gops(best[0]), best[0] / best[1]);
}

void Tiles(const tp_device& device, size_t size) {
  for (const tp_type type : {TP_F32, TP_F16, TP_I32}) {
    Product product(device, type, size);
    pthreadpool_t pool = pthreadpool_create(device.compute_units);
    tp_weights* weights = nullptr;
    Check(tp_pack_weights(size, size, product.B(), type, 0, &weights));
    const auto direct = [&] {
      const tp_step steps[] = {tp_packed_product(product.A(0), weights), product.Store(0)};
      Check(tp_gemm(size, size, steps, 2, XNN_FLAG_DONT_SPIN_WORKERS, pool));
    };
    const std::string name = type == TP_F32 ? "f32" : type == TP_F16 ? "f16" : "i32";
    Compare((name + " tiles of 64 rows").c_str(), product, 64, "tp_gemm on packed weights", direct,
            direct, 5);
    tp_delete_weights(weights);
    pthreadpool_destroy(pool);
  }
}

// The whole time of a 1 x 1 x 1 task, when tasks write many places or all the same one.
void Overhead(const tp_device& device) {
  const size_t tasks = device.opencl_id == nullptr ? 50000 : 1000;
  Product product(device, TP_F32, 256);
  const auto submit = [&](size_t places, bool wait) {
    for (size_t i = 0; i < tasks; i++) {
      const tp_step steps[] = {tp_product(product.A(0), product.B(), 1),
                               tp_store(tp_row_major(TP_F32, &product.c[i % places], 1))};
      Check(tp_queue_gemm(product.queue, 1, 1, steps, 2, 0, nullptr, 0, nullptr));
      if (wait && i % 10 == 0) Check(tp_queue_wait_all(product.queue));
    }
    Check(tp_queue_wait_all(product.queue));
  };
  const std::vector<double> best = Race(
      {[&] { submit(tasks, false); }, [&] { submit(1, false); }, [&] { submit(tasks, true); }});
  std::printf("  a task: %.2f us if independent, %.2f us in a chain, %.2f us waiting on each ten\n",
              1e6 * best[0] / tasks, 1e6 * best[1] / tasks, 1e6 * best[2] / tasks);
}

// A rival's own copies of the matrices. Unlike the queue, it is timed without fetching C.
struct RivalMemory {
  RivalMemory(const tp_device& device, Product& p) : product(p) {
    auto* id = static_cast<cl_device_id>(device.opencl_id);
    context = clCreateContext(nullptr, 1, &id, nullptr, nullptr, nullptr);
    commands = clCreateCommandQueue(context, id, 0, nullptr);
    void* data[] = {p.a_data.data(), p.b_data.data(), p.c.data()};
    for (int i = 0; i < 3; i++) {
      matrices[i] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, p.c.size() * 4, data[i], nullptr);
    }
  }
  RivalMemory(const RivalMemory&) = delete;
  RivalMemory& operator=(const RivalMemory&) = delete;
  ~RivalMemory() {
    for (cl_mem matrix : matrices) clReleaseMemObject(matrix);
    clReleaseCommandQueue(commands);
    clReleaseContext(context);
  }

  void Fetch() const {
    CheckCl(clEnqueueReadBuffer(commands, matrices[2], CL_TRUE, 0, product.c.size() * 4,
                                product.c.data(), 0, nullptr, nullptr));
  }

  Product& product;
  cl_context context;
  cl_command_queue commands;
  cl_mem matrices[3];
};

void BesideClblast(const tp_device& device, size_t n) {
  void* library = dlopen("libclblast.so.1", RTLD_NOW);
  if (library == nullptr) {
    std::printf("  CLBlast is not installed\n");
    return;
  }
  constexpr int kRowMajor = 101, kNoTranspose = 111;
  const auto sgemm = reinterpret_cast<int (*)(
      int, int, int, size_t, size_t, size_t, float, cl_mem, size_t, size_t, cl_mem, size_t, size_t,
      float, cl_mem, size_t, size_t, cl_command_queue*, cl_event*)>(dlsym(library, "CLBlastSgemm"));
  Product product(device, TP_F32, n);
  RivalMemory rival(device, product);
  const auto run = [&] {
    CheckCl(sgemm(kRowMajor, kNoTranspose, kNoTranspose, n, n, n, 1, rival.matrices[0], 0, n,
                  rival.matrices[1], 0, n, 0, rival.matrices[2], 0, n, &rival.commands, nullptr));
    CheckCl(clFinish(rival.commands));
  };
  Compare("f32", product, n, "CLBlast", run, [&] { rival.Fetch(); }, 5);
}

void BesidePlainKernel(const tp_device& device, size_t n) {
  const char* source = R"(
      kernel void plain(global const int* a, global const int* b, global int* c) {
        const size_t j = get_global_id(0), i = get_global_id(1), n = get_global_size(0);
        int sum = 0;
        for (size_t k = 0; k < n; k++) sum += a[i * n + k] * b[k * n + j];
        c[i * n + j] = sum;
      })";
  Product product(device, TP_I32, n);
  RivalMemory rival(device, product);
  cl_program program = clCreateProgramWithSource(rival.context, 1, &source, nullptr, nullptr);
  CheckCl(clBuildProgram(program, 0, nullptr, "", nullptr, nullptr));
  cl_kernel kernel = clCreateKernel(program, "plain", nullptr);
  for (cl_uint i = 0; i < 3; i++) {
    CheckCl(clSetKernelArg(kernel, i, sizeof(cl_mem), &rival.matrices[i]));
  }
  const auto run = [&] {
    const size_t items[] = {n, n};
    CheckCl(clEnqueueNDRangeKernel(rival.commands, kernel, 2, nullptr, items, nullptr, 0, nullptr,
                                   nullptr));
    CheckCl(clFinish(rival.commands));
  };
  Compare("i32", product, n, "one work item per output", run, [&] { rival.Fetch(); }, 3);
  clReleaseKernel(kernel);
  clReleaseProgram(program);
}

void Variants(const tp_device& device, size_t n) {
  for (const tp_type type : {TP_F32, TP_F16}) {
    Product product(device, type, n);
    const auto speed = [&](size_t tile_rows, bool transposed) {
      product.transposed = transposed;
      const double seconds = Race({[&] { product.RunTiles(tile_rows); }}, 2)[0];
      product.Verify();
      return product.Gops(seconds);
    };
    std::printf("  %s, %zu^3: %.1f Gop/s whole, %.1f in tiles of 64 rows, %.1f with B as [n][k]\n",
                type == TP_F32 ? "f32" : "f16", n, speed(n, false), speed(64, false),
                speed(n, true));
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string part = argc > 1 ? argv[1] : "all";
  const size_t size = argc > 2 ? std::strtoul(argv[2], nullptr, 10) : 0;
  bool known = false;
  const auto wanted = [&](const char* name) {
    known |= part == "all" || part == name;
    return part == "all" || part == name;
  };
  Check(xnn_initialize(nullptr));
  std::vector<tp_device> devices(tp_list_devices(nullptr, 0));
  tp_list_devices(devices.data(), devices.size());
  for (const tp_device& device : devices) {
    const bool native = device.device_class == TP_DEVICE_NATIVE;
    const size_t usual = native ? 2048 : device.device_class == TP_DEVICE_OPENCL_CPU ? 1024 : 4096;
    const size_t n = size != 0 ? size : usual;
    std::printf("%s\n", device.name);
    if (wanted("tiles") && native) Tiles(device, n);
    if (wanted("overhead")) Overhead(device);
    if (wanted("clblast") && !native) BesideClblast(device, n);
    if (wanted("plain") && !native) BesidePlainKernel(device, n);
    if (wanted("variants") && !native) Variants(device, n);
    Require(known, "usage: queue_bench [all|tiles|overhead|clblast|plain|variants] [SIZE]");
  }
  return EXIT_SUCCESS;
}
