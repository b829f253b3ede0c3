// Instruction sets are learnt from the processor or the system, and only the caches and the kind of
// core from cpuinfo. Its cpuinfo_has_*() read a struct whose layout changes between its versions,
// and the copy in the program may not be the one that this file was compiled against.
#include "src/base/cpu.h"

#include <cpuinfo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/cores.h"
#include "src/base/error.h"
#include "src/base/os.h"
#include "tilepack.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

struct tp_cpu tp_cpu;

#if defined(__x86_64__)

static const char* const isa_names[] = {"portable", "avx",    "f16c",       "avx2",
                                        "avxvnni",  "avx512", "avx512vnni", "avx512bf16"};

struct cpuid {
  unsigned eax, ebx, ecx, edx;
};

// A leaf that the processor lacks reads as zeros.
static struct cpuid read_cpuid(unsigned leaf, unsigned subleaf) {
  struct cpuid id = {0};
  (void)__get_cpuid_count(leaf, subleaf, &id.eax, &id.ebx, &id.ecx, &id.edx);
  return id;
}

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// The registers that the system saves for each thread (XCR0). No others may be used.
enum { YMM_STATE = 0x06, ZMM_STATE = 0xE6 };

static unsigned saved_registers(struct cpuid basic) {
  unsigned low = 0, high = 0;
  if (has_all(basic.ecx, bit_OSXSAVE)) {
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  }
  return low;
}

static void detect_features(bool have_cpuinfo) {
  (void)have_cpuinfo;
  const struct cpuid basic = read_cpuid(1, 0), extended = read_cpuid(7, 0);
  const struct cpuid further = extended.eax >= 1 ? read_cpuid(7, 1) : (struct cpuid){0};
  const unsigned saved = saved_registers(basic);

  bool* supports = tp_cpu.supports;
  supports[tp_isa_avx] = has_all(saved, YMM_STATE) && has_all(basic.ecx, bit_AVX);
  supports[tp_isa_f16c] = supports[tp_isa_avx] && has_all(basic.ecx, bit_F16C);
  supports[tp_isa_avx2] =
      supports[tp_isa_f16c] && has_all(basic.ecx, bit_FMA) && has_all(extended.ebx, bit_AVX2);
  supports[tp_isa_avxvnni] = supports[tp_isa_avx2] && has_all(further.eax, bit_AVXVNNI);
  supports[tp_isa_avx512] =
      supports[tp_isa_avx2] && has_all(saved, ZMM_STATE) &&
      has_all(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL | bit_BMI2);
  supports[tp_isa_avx512vnni] = supports[tp_isa_avx512] && has_all(extended.ecx, bit_AVX512VNNI);
  supports[tp_isa_avx512bf16] = supports[tp_isa_avx512] && has_all(further.eax, bit_AVX512BF16);

  // AMD's cores differ by family, and Intel's by model.
  const unsigned family = ((basic.eax >> 8) & 0xF) + ((basic.eax >> 20) & 0xFF);
  const unsigned model = ((basic.eax >> 4) & 0xF) | ((basic.eax >> 12) & 0xF0);
  const bool is_amd = read_cpuid(0, 0).ebx == signature_AMD_ebx;
  // In LLVM's model of Sapphire Rapids a vdpbf16ps takes two cycles, and two multiply-adds one.
  tp_cpu.has_fast_bf16_pairs = is_amd;
  if (is_amd) {
    (void)snprintf(tp_cpu.core, sizeof(tp_cpu.core), "amd-%x", family);
  } else {
    (void)snprintf(tp_cpu.core, sizeof(tp_cpu.core), "x86-%x-%x", family, model);
  }
}

#elif defined(__aarch64__)

static const char* const isa_names[] = {"portable", "neon",    "neonfp16arith",
                                        "neondot",  "neonfhm", "neoni8mm"};

static void detect_features(bool have_cpuinfo) {
  if (have_cpuinfo) {
    const uint32_t midr = cpuinfo_get_core(0)->midr;
    (void)snprintf(tp_cpu.core, sizeof(tp_cpu.core), "arm-%x-%x", midr >> 24, (midr >> 4) & 0xFFF);
  }
  // On Exynos 9810, Linux reports the little cores' extensions, which the big M3 cores lack.
  const bool is_exynos_m3 = strcmp(tp_cpu.core, "arm-53-2") == 0;
  const struct tp_arm_extensions has =
      is_exynos_m3 ? (struct tp_arm_extensions){0} : tp_os_arm_extensions();
  bool* supports = tp_cpu.supports;
  supports[tp_isa_neon] = true;
  supports[tp_isa_neonfp16arith] = has.fp16arith;
  supports[tp_isa_neondot] = has.dot;
  supports[tp_isa_neonfhm] = has.fhm;
  supports[tp_isa_neoni8mm] = has.i8mm && has.dot;
}

#else

static const char* const isa_names[] = {"portable"};

static void detect_features(bool have_cpuinfo) { (void)have_cpuinfo; }

#endif

_Static_assert(TP_COUNT(isa_names) == TP_ISA_COUNT, "one name per instruction set");

const char* tp_isa_name(enum tp_isa isa) { return isa_names[isa]; }

static void detect_caches(bool have_cpuinfo) {
  const struct cpuinfo_cache* l2 = have_cpuinfo ? cpuinfo_get_l2_cache(0) : NULL;
  const struct cpuinfo_cache* l3 = have_cpuinfo ? cpuinfo_get_l3_cache(0) : NULL;
  tp_cpu.l2_bytes = (size_t)512 << 10;
  if (l2 != NULL) {
    const size_t cores = l2->processor_count / tp_max(cpuinfo_get_core(0)->processor_count, 1);
    tp_cpu.l2_bytes = tp_max(l2->size / tp_max(cores, 1), (size_t)128 << 10);
  }
  tp_cpu.l3_bytes = tp_max(l3 != NULL ? l3->size : 0, tp_cpu.l2_bytes);
}

static enum xnn_status read_isa_cap(void) {
  const char* cap = getenv("TILEPACK_MAX_ISA");
  tp_cpu.max_isa = (enum tp_isa)(TP_ISA_COUNT - 1);
  if (cap == NULL || cap[0] == '\0') {
    return xnn_status_success;
  }
  for (int isa = 0; isa < TP_ISA_COUNT; isa++) {
    if (strcmp(cap, isa_names[isa]) == 0) {
      tp_cpu.max_isa = (enum tp_isa)isa;
      return xnn_status_success;
    }
  }
  tp_set_error("TILEPACK_MAX_ISA is \"%.40s\", not one of:", cap);
  for (int isa = 0; isa < TP_ISA_COUNT; isa++) {
    tp_set_error("%s %s", tp_last_error(), isa_names[isa]);
  }
  return xnn_status_invalid_parameter;
}

enum xnn_status tp_cpu_detect(void) {
  const bool have_cpuinfo = cpuinfo_initialize();  // Fails without /sys, as in some containers.
  tp_cpu.supports[tp_isa_portable] = true;
  detect_features(have_cpuinfo);
  detect_caches(have_cpuinfo);
  return read_isa_cap();
}
