// Every family of kernels, under the group of instruction_sets.bzl that builds it. The family NAME
// of GROUP is defined in src/families/NAME.GROUP.c. A name gives the type of the input, then that
// of the weights where it differs.
#pragma once

#define TP_F32_FAMILIES(X) \
  X(f32) X(f32_thin) X(f32_transposing) X(f32_bf16w) X(f32_qc8w) X(f32_qc4w) X(f64) X(f64_thin)
#define TP_WIDE_FAMILIES(X) X(f32_split)
#define TP_F16_FAMILIES(X) X(f32_f16w)
#define TP_I32_FAMILIES(X) X(i32)
#define TP_DOT8_FAMILIES(X) X(i8) X(i8_qc4w) X(i8_qb4w)
// These take input that is quantized in blocks, and are named for the levels of their weights.
#define TP_DOT4_FAMILIES(X) \
  X(q2_min) X(q3) X(q4) X(q4_min) X(q5) X(q5_min) X(q6) X(q8) X(iq4) X(fp4)
#define TP_DOT16_FAMILIES(X) X(i16) X(i8_thin)
#define TP_DOTBF16_FAMILIES(X) X(bf16)
#define TP_FHM_FAMILIES(X) X(f16)
#define TP_FP16ARITH_FAMILIES(X) X(f16_fast)

// clang-format off
#define TP_FAMILIES(X)                                                              \
  TP_F32_FAMILIES(X) TP_F16_FAMILIES(X) TP_I32_FAMILIES(X) TP_DOT8_FAMILIES(X)      \
  TP_DOT16_FAMILIES(X) TP_DOTBF16_FAMILIES(X) TP_FHM_FAMILIES(X) TP_FP16ARITH_FAMILIES(X) \
  TP_DOT4_FAMILIES(X) TP_WIDE_FAMILIES(X)
// clang-format on

#define TP_FAMILY_ID(name) tp_family_##name,
enum tp_family_id { TP_FAMILIES(TP_FAMILY_ID) TP_FAMILY_COUNT };
