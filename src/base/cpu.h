// What the processor offers.
#pragma once

#include "src/base/common.h"
#include "xnnpack.h"

// This architecture's instruction sets, from least to most preferred.
enum tp_isa {
  tp_isa_portable,
#if defined(__x86_64__)
  tp_isa_avx,
  tp_isa_f16c,
  tp_isa_avx2,
  tp_isa_avxvnni,
  tp_isa_avx512,
  tp_isa_avx512vnni,
  tp_isa_avx512bf16,
#elif defined(__aarch64__)
  tp_isa_neon,
  tp_isa_neonfp16arith,
  tp_isa_neondot,
  tp_isa_neonfhm,
  tp_isa_neoni8mm,
#endif
  TP_ISA_COUNT,
};

// What every processor of interest has at least, for data.
enum { TP_L1_BYTES = 32 << 10 };

struct tp_cpu {
  bool supports[TP_ISA_COUNT];
  bool has_fast_bf16_pairs;  // Whether vdpbf16ps beats the two multiply-adds that it replaces.
  enum tp_isa max_isa;       // TILEPACK_MAX_ISA
  size_t l2_bytes;           // One core's share.
  size_t l3_bytes;           // The last level, whole.
  char core[32];             // Names the microarchitecture, such as "amd-1a" or "arm-41-d0c".
};

// Valid once tp_cpu_detect() has succeeded.
extern struct tp_cpu tp_cpu;

// Fails if TILEPACK_MAX_ISA names no instruction set.
enum xnn_status tp_cpu_detect(void);

const char* tp_isa_name(enum tp_isa isa);
