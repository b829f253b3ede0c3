// Exact products of small unsigned levels and signed 8-bit input. Each lane takes four of each.
//
// Where QUADS_AT_ONCE, one instruction does that:
//
//   v_dot_quads(sums, levels, input, lane)   NEON takes the input from a lane of its vector
//
// Elsewhere it is twice as fast to keep two 16-bit sums in each lane, if the levels leave room:
//
//   v_subtract_pairs(sums, levels, input)    where PAIRS_AT_ONCE; both operands are bytes
//   v_subtract_words(sums, levels, input)    both operands have been widened to 16 bits
//   v_total_of_negated(sums)                 the 32-bit sum that either of those stands for
//
// They subtract because the largest sum, of lowest levels times lowest inputs, is 32768. Levels of
// 8 bits leave no room, so they are widened and take v_dot_words().
#pragma once

#include "src/simd/dot.h"

#if SIMD_HAS_VNNI || defined(TP_SIMD_NEONDOT)
#define QUADS_AT_ONCE 1
#define PAIRS_AT_ONCE 0
#elif defined(X86_VECTORS)
#define QUADS_AT_ONCE 0
#define PAIRS_AT_ONCE 1
#else
#define QUADS_AT_ONCE 0
#define PAIRS_AT_ONCE 0
#endif

// What is added to a signed 8-bit level before it is multiplied. Only sdot takes it as it is.
#ifdef TP_SIMD_NEONDOT
#define BYTE_LEVEL_ZERO 0
#else
#define BYTE_LEVEL_ZERO 128
#endif

#if QUADS_AT_ONCE

TP_INLINE vu32 v_dot_quads(vu32 sums, vu32 levels, vu32 input, size_t lane) {
#if SIMD_HAS_VNNI
  (void)lane;
  return v_dot_i8(sums, input, levels);  // Its last operand is the unsigned one.
#else
  MULTIPLY_ADD_LANE("sdot %0.4s, %1.16b, %2.4b", sums, levels, "w", input, lane)
  return sums;
#endif
}

#else

#if PAIRS_AT_ONCE
TP_INLINE vu32 v_subtract_pairs(vu32 sums, vu32 levels, vu32 input) {
  return (vu32)((vu16)sums - (vu16)X86_VECTORS(maddubs_epi16, levels, input));
}
#endif

TP_INLINE vu32 v_subtract_words(vu32 sums, vu32 levels, vu32 input) {
  return (vu32)((vu16)sums - (vu16)levels * (vu16)input);
}

TP_INLINE vu32 v_total_of_negated(vu32 sums) {
#ifdef X86_VECTORS
  return X86_VECTORS(madd_epi16, sums, v_splat_u32(UINT32_MAX));
#elif defined(TP_SIMD_NEON)
  return -(vu32)vpaddlq_s16((int16x8_t)sums);
#else
  return -(vu32)(((vi32)(sums << 16) >> 16) + ((vi32)sums >> 16));
#endif
}

TP_INLINE vu32 v_dot_words(vu32 sums, vu32 levels, vu32 input) {
#ifdef TP_SIMD_NEON
  return (vu32)vpadalq_s16((int32x4_t)sums, (int16x8_t)levels * (int16x8_t)input);
#else
  return v_dot_i8(sums, levels, input);
#endif
}

#endif

// The four entries of a table that a lane holds, if each 16 bytes of a vector hold all of it.
TP_INLINE uint32_t table_word(const int8_t* table, uint8_t zero, size_t lane) {
  uint32_t word = 0;
  TP_UNROLL
  for (size_t i = 0; i < 4; i++) {
    word |= (uint32_t)(uint8_t)(table[lane % 4 * 4 + i] + zero) << 8 * i;
  }
  return word;
}
#define LANE_OF_TABLE(lane, zero) table_word(table, zero, lane)

// Replaces each byte, which is under 16, with that entry of the table plus `zero`.
TP_INLINE vu32 v_look_up(const int8_t* table, uint8_t zero, vu32 indices) {
#ifdef X86_VECTORS
  const vu32 words = {EACH_LANE(LANE_OF_TABLE, zero)};
  return X86_VECTORS(shuffle_epi8, words, indices);
#elif defined(TP_SIMD_NEON)
  return v_shuffle_bytes((vu32){EACH_LANE(LANE_OF_TABLE, zero)}, indices);
#else
  vu8 bytes = (vu8)indices;
  TP_NO_UNROLL
  for (size_t i = 0; i < SIMD_BYTES; i++) {
    bytes[i] = (uint8_t)(table[bytes[i]] + zero);
  }
  return (vu32)bytes;
#endif
}
