// Vector f16 conversions for instruction sets that lack them. They stay exact while
// f32 denormals are flushed. Include simd.h instead.
#pragma once

#define SIMD_HAS_F16 0

TP_INLINE vf32 v_widen_f16(vu32 bytes) {
  const vu32 shifted = (vu32)((vi32)(v_widen_u16(bytes) << 16) >> 3);
  // With 224 added, the largest f16 exponent becomes the largest f32 one and survives the scaling.
  const vf32 normal = (vf32)(shifted | (224U << 23)) * 0x1p-112F;
  // A subnormal has gained a leading 1 and lost half its worth. Undoing that shrinks no other
  // value.
  const vf32 magnitude = v_abs(normal);
  const vf32 least = v_min(magnitude, magnitude + magnitude - 0x1p-14F);
  return (vf32)((vu32)least | ((vu32)normal ^ (vu32)magnitude));
}

TP_INLINE vu32 v_narrow_f16(vf32 v) {
  const vf32 magnitude = v_abs(v);
  const vu32 bits = (vu32)magnitude;
  const vu32 normal = (bits - (112U << 23) + 0xFFFU + ((bits >> 13) & 1U)) >> 13;
  // The last place of 0.5 is worth 2^-24, as in a subnormal f16.
  const vu32 subnormal = (vu32)(magnitude + 0.5F) & 0x7FFU;
  vu32 half = v_select_bits(magnitude < 0x1p-14F, subnormal, normal);
  half = v_select_bits(magnitude < 65536.0F, half, v_splat_u32(0x7E00));
  half = v_select_bits(magnitude >= 65536.0F, v_splat_u32(0x7C00), half);
  return v_narrow_u16(half | (((vu32)v >> 16) & 0x8000U));
}
