#include "src/base/cpu.h"

#include <cpuinfo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "src/base/error.h"
#include "tilepack.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

struct tp_cpu tp_cpu;

// cpuinfo cannot initialize without /sys, as in some containers. Each architecture
// then asks the processor or the kernel directly.
#if defined(__x86_64__)

static const char* const isa_names[] = {"portable", "avx",        "f16c",      "avx2",
                                        "avx512",   "avx512vnni", "avx512bf16"};

#define HAS(feature, builtin) \
  (have_cpuinfo ? cpuinfo_has_x86_##feature() : __builtin_cpu_supports(builtin))

static void detect_features(bool have_cpuinfo) {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  __builtin_cpu_init();

  bool* supports = tp_cpu.supports;
  supports[tp_isa_avx] = HAS(avx, "avx");
  supports[tp_isa_f16c] = supports[tp_isa_avx] && (ecx & bit_F16C) != 0;
  supports[tp_isa_avx2] = supports[tp_isa_f16c] && HAS(avx2, "avx2") && HAS(fma3, "fma");
  supports[tp_isa_avx512] = supports[tp_isa_avx2] && HAS(avx512f, "avx512f") &&
                            HAS(avx512bw, "avx512bw") && HAS(avx512dq, "avx512dq") &&
                            HAS(avx512vl, "avx512vl") && HAS(bmi2, "bmi2");
  supports[tp_isa_avx512vnni] = supports[tp_isa_avx512] && HAS(avx512vnni, "avx512vnni");
  supports[tp_isa_avx512bf16] = supports[tp_isa_avx512] && HAS(avx512bf16, "avx512bf16");

  // Older cpuinfo knows no recent core by name. AMD's differ by family, Intel's by model.
  const unsigned family = ((eax >> 8) & 0xF) + ((eax >> 20) & 0xFF);
  const unsigned model = ((eax >> 4) & 0xF) | ((eax >> 12) & 0xF0);
  if (__builtin_cpu_is("amd")) {
    (void)snprintf(tp_cpu.core, sizeof(tp_cpu.core), "amd-%x", family);
  } else {
    (void)snprintf(tp_cpu.core, sizeof(tp_cpu.core), "x86-%x-%x", family, model);
  }
}

#elif defined(__aarch64__)

static const char* const isa_names[] = {"portable", "neon",    "neonfp16arith",
                                        "neondot",  "neonfhm", "neoni8mm"};

static void detect_features(bool have_cpuinfo) {
  bool* supports = tp_cpu.supports;
  supports[tp_isa_neon] = true;
#ifdef __linux__
  // Older cpuinfo reports neither FHM nor i8mm, and no dot product on cores that it does not know.
  const unsigned long capabilities = getauxval(AT_HWCAP);
  supports[tp_isa_neonfp16arith] = (capabilities & HWCAP_ASIMDHP) != 0;
  supports[tp_isa_neondot] = (capabilities & HWCAP_ASIMDDP) != 0;
  supports[tp_isa_neonfhm] = (capabilities & HWCAP_ASIMDFHM) != 0;
  supports[tp_isa_neoni8mm] = (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
#endif
  if (have_cpuinfo) {
    // cpuinfo also knows the chips whose kernel reports f16 arithmetic that some cores lack.
    supports[tp_isa_neonfp16arith] = cpuinfo_has_arm_neon_fp16_arith() || supports[tp_isa_neondot];
    supports[tp_isa_neondot] |= cpuinfo_has_arm_neon_dot();
    const uint32_t midr = cpuinfo_get_core(0)->midr;
    (void)snprintf(tp_cpu.core, sizeof(tp_cpu.core), "arm-%x-%x", midr >> 24, (midr >> 4) & 0xFFF);
  }
}

#else

static const char* const isa_names[] = {"portable"};

static void detect_features(bool have_cpuinfo) { (void)have_cpuinfo; }

#endif

_Static_assert(TP_COUNT(isa_names) == TP_ISA_COUNT, "one name per instruction set");

const char* tp_isa_name(enum tp_isa isa) { return isa_names[isa]; }

static void detect_caches(bool have_cpuinfo) {
  const struct cpuinfo_processor* processor = have_cpuinfo ? cpuinfo_get_processor(0) : NULL;
  const struct cpuinfo_cache* l2 = processor != NULL ? processor->cache.l2 : NULL;
  const struct cpuinfo_cache* l3 = processor != NULL ? processor->cache.l3 : NULL;
  tp_cpu.l2_bytes = (size_t)512 << 10;
  if (l2 != NULL) {
    const size_t cores = l2->processor_count / tp_max(processor->core->processor_count, 1);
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
  const bool have_cpuinfo = cpuinfo_initialize();
  const long processors = sysconf(_SC_NPROCESSORS_CONF);
  tp_cpu.processors = processors > 0 ? (size_t)processors : 1;
  tp_cpu.supports[tp_isa_portable] = true;
  detect_features(have_cpuinfo);
  detect_caches(have_cpuinfo);
  return read_isa_cap();
}
