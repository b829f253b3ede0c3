#include "bench/compare/peak.h"

#include <tilepack.h>

#include <algorithm>
#include <string_view>

#include "bench/compare/stopwatch.h"
#include "bench/compare/tensor.h"

namespace bench {
namespace {

constexpr int kWindows = 6;
constexpr size_t kIterations = 25000;

// A loop of independent multiply-adds on registers, in assembly so that no compiler changes it.
struct Probe {
  std::string_view instruction_set;  // The least that has these instructions.
  Peak peak;
  size_t products;  // Per accumulator and iteration.
  size_t accumulators;
  void (*loop)(const void* values);
};

// clang-format off
#if defined(__x86_64__)

constexpr std::string_view kInstructionSets[] = {"avx", "f16c", "avx2", "avxvnni", "avx512", "avx512vnni", "avx512bf16"};

// Register 13 is scratch, and 14 and 15 are the factors. Calls may change those above 15.
#define SUMS_ymm "0,1,2,3,4,5,6,7,8,9,10,11,12"
#define SUMS_zmm SUMS_ymm ",16,17,18,19,20,21,22,23,24,25,26"
#define COUNT_ymm 13
#define COUNT_zmm 24
#define LOOP(v, body)                                                                         \
  COUNT_##v, [](const void* values) {                                                         \
    size_t left = kIterations;                                                                \
    asm volatile(".irp i,13,14,15," SUMS_##v "\nvmovups 64*\\i(%1), %%" #v "\\i\n.endr\n"     \
                 ".p2align 6\n1:\n.irp i," SUMS_##v "\n" body "\n.endr\n"                     \
                 "dec %0\njnz 1b\nvzeroupper"                                                 \
                 : "+r"(left) : "r"(values)                                                   \
                 : "cc", "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6",    \
                   "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"); \
  }
#define FUSED(v, op) LOOP(v, op " %%" #v "14, %%" #v "15, %%" #v "\\i")
#define PAIR(v, multiply, add) \
  LOOP(v, multiply " %%" #v "14, %%" #v "15, %%" #v "13\n" add " %%" #v "13, %%" #v "\\i, %%" #v "\\i")

// Without VNNI, int8 products that cannot saturate go through int16.
constexpr Probe kProbes[] = {
    {"avx", kPeakF64, 4, PAIR(ymm, "vmulpd", "vaddpd")},
    {"avx", kPeakF32, 8, PAIR(ymm, "vmulps", "vaddps")},
    {"avx2", kPeakF64, 4, FUSED(ymm, "vfmadd231pd")},
    {"avx2", kPeakF32, 8, FUSED(ymm, "vfmadd231ps")},
    {"avx2", kPeakFastF16, 16, PAIR(ymm, "vpmaddwd", "vpaddd")},
    {"avx2", kPeakI8, 16, PAIR(ymm, "vpmaddwd", "vpaddd")},
    {"avx2", kPeakI32, 8, PAIR(ymm, "vpmulld", "vpaddd")},
    {"avxvnni", kPeakFastF16, 16, FUSED(ymm, "%{vex%} vpdpwssd")},
    {"avxvnni", kPeakI8, 32, FUSED(ymm, "%{vex%} vpdpbusd")},
    {"avx512", kPeakF64, 8, FUSED(zmm, "vfmadd231pd")},
    {"avx512", kPeakF32, 16, FUSED(zmm, "vfmadd231ps")},
    {"avx512", kPeakFastF16, 32, PAIR(zmm, "vpmaddwd", "vpaddd")},
    {"avx512", kPeakI8, 32, PAIR(zmm, "vpmaddwd", "vpaddd")},
    {"avx512", kPeakI32, 16, PAIR(zmm, "vpmulld", "vpaddd")},
    {"avx512vnni", kPeakFastF16, 32, FUSED(zmm, "vpdpwssd")},
    {"avx512vnni", kPeakI8, 64, FUSED(zmm, "vpdpbusd")},
    {"avx512bf16", kPeakBF16, 32, FUSED(zmm, "vdpbf16ps")},
};

#elif defined(__aarch64__)

constexpr std::string_view kInstructionSets[] = {"neon", "neonfp16arith", "neondot", "neonfhm",
                                                 "neoni8mm"};

// Registers 4 and 5 are the factors.
#define ACCUMULATORS "0,1,2,3,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
#define LOOP(op, sum, factor)                                                                 \
  20, [](const void* values) {                                                                \
    size_t left = kIterations;                                                                \
    asm volatile(".arch armv8.2-a+fp16+dotprod+i8mm\n"                                        \
                 ".irp i,4,5," ACCUMULATORS "\nldr q\\i, [%1, 16*\\i]\n.endr\n"               \
                 "1:\n.irp i," ACCUMULATORS "\n"                                              \
                 op " v\\i\\()." sum ", v4." factor ", v5." factor "\n.endr\n"                \
                 "subs %0, %0, 1\nb.ne 1b"                                                    \
                 : "+r"(left) : "r"(values)                                                   \
                 : "cc", "memory", "v0", "v1", "v2", "v3", "v4", "v5", "v16", "v17", "v18",   \
                   "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28",      \
                   "v29", "v30", "v31");                                                      \
  }

constexpr Probe kProbes[] = {
    {"neon", kPeakF64, 2, LOOP("fmla", "2d", "2d")},
    {"neon", kPeakF32, 4, LOOP("fmla", "4s", "4s")},
    {"neon", kPeakI8, 4, LOOP("smlal", "4s", "4h")},
    {"neon", kPeakI32, 4, LOOP("mla", "4s", "4s")},
    {"neonfp16arith", kPeakFastF16, 8, LOOP("fmla", "8h", "8h")},
    {"neondot", kPeakI8, 16, LOOP("sdot", "4s", "16b")},
    {"neoni8mm", kPeakI8, 32, LOOP("smmla", "4s", "16b")},
};

#else

constexpr std::string_view kInstructionSets[] = {""};
constexpr Probe kProbes[] = {{"", kNoPeak, 0, 0, nullptr}};

#endif
// clang-format on

const Probe* find_probe(Peak peak) {
  const Probe* best = nullptr;
  for (const std::string_view instruction_set : kInstructionSets) {
    for (const Probe& probe : kProbes) {
      if (probe.peak == peak && probe.instruction_set == instruction_set) best = &probe;
    }
    if (instruction_set != tp_instruction_set()) continue;
    return !best && (peak == kPeakBF16 || peak == kPeakFastF16) ? find_probe(kPeakF32) : best;
  }
  return nullptr;
}

// The best time for `threads` threads to call `work(thread)` once each.
template <typename Work>
double best_seconds(size_t threads, Work work) {
  pthreadpool_t pool = pthreadpool_create(threads);
  const auto task = [](void* context, size_t thread) { (*static_cast<Work*>(context))(thread); };
  double best = 1e9;
  for (int window = 0; window < kWindows; window++) {
    best = std::min(
        best, time_window([&] { pthreadpool_parallelize_1d(pool, task, &work, threads, 0); }));
  }
  pthreadpool_destroy(pool);
  return best;
}

// Touches each cache line, in one stream per thread and in several, and keeps the better.
double measure_memory(size_t threads) {
  constexpr size_t kBytes = size_t{256} << 20;
  const Tensor memory({kU8, kBytes, 0, 256}, 0);
  double best = 0;
  for (const size_t streams : {1, 4}) {
    const size_t length = kBytes / threads / streams;
    const double seconds = best_seconds(threads, [&](size_t thread) {
      const volatile char* begin = static_cast<char*>(memory.data()) + thread * streams * length;
      for (size_t i = 0; i + 256 <= length; i += 256) {
        for (size_t stream = 0; stream < streams; stream++) {
          const volatile char* lines = begin + stream * length + i;
          (void)(lines[0] + lines[64] + lines[128] + lines[192]);
        }
      }
    });
    best = std::max(best, kBytes / seconds);
  }
  return best;
}

}  // namespace

double measure_peak(Peak peak, size_t threads) {
  if (peak == kPeakMemory) return measure_memory(threads);
  const Probe* probe = find_probe(peak);
  if (!probe) return 0;
  // These bits are ordinary numbers in every floating-point type.
  const Tensor values({kBF16, 1024, 0.01, 0.02}, 0);
  const double seconds = best_seconds(threads, [&](size_t) { probe->loop(values.data()); });
  return static_cast<double>(2 * probe->products * probe->accumulators * kIterations * threads) /
         seconds;
}

}  // namespace bench
