// Exact products of small unsigned levels and signed 8-bit input. Each lane takes four of each.
//
// Where QUADS_AT_ONCE, one instruction does that:
//
//   v_dot_quads(sums, levels, input, lane)   NEON takes the input from a lane of its vector
//
// Elsewhere it is twice as fast to keep two 16-bit sums in each lane, if the levels leave room:
//
//   v_short_products(levels, input)   of bytes where PAIRS_AT_ONCE, and otherwise of 16-bit words
//   v_short_total(sums, factor)       the two sums of each lane added up, times a small factor
//
// Levels of 8 bits leave no room, so they are widened and take v_dot_words().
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

TP_INLINE vu16 v_short_products(vu32 levels, vu32 input) {
#if PAIRS_AT_ONCE
  return (vu16)X86_VECTORS(maddubs_epi16, levels, input);
#else
  return (vu16)levels * (vu16)input;
#endif
}

TP_INLINE vu32 v_short_total(vu32 sums, int factor) {
#ifdef X86_VECTORS
  return X86_VECTORS(madd_epi16, sums, v_splat_u32((uint16_t)factor * 0x10001U));
#elif defined(TP_SIMD_NEON)
  return (vu32)((vi32)vpaddlq_s16((int16x8_t)sums) * factor);
#elif defined(__SSE2__)
  return v_dot_i8((vu32){0}, sums, v_splat_u32((uint16_t)factor * 0x10001U));
#else
  return (vu32)((((vi32)(sums << 16) >> 16) + ((vi32)sums >> 16)) * factor);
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

// Winograd's identity: adds (input[0] + *second) . (input[1] + first). AMD's cores have more pipes
// to add than to multiply, so it serves words on AVX2 and bytes with AVX-512 VNNI. Of the two sums
// of bytes, the first is unsigned.
#define CROSSES_WORDS (PAIRS_AT_ONCE && SIMD_LANES == 8)
#define CROSSES_BYTES (QUADS_AT_ONCE && SIMD_LANES == 16)

TP_INLINE vu32 v_dot_crossed(vu32 sums, const vu32 input[2], vu32 first, const vu32* second) {
#if CROSSES_WORDS
  vu32 x, y;
  __asm__("vpaddw %3, %4, %1; vpaddw %5, %6, %2; vpmaddwd %1, %2, %1; vpaddd %1, %0, %0"
          : "+v"(sums), "=&v"(x), "=&v"(y)
          : "m"(*second), "v"(input[0]), "v"(first), "v"(input[1]));
#elif CROSSES_BYTES
  vu32 x, y;
  __asm__("vpaddb %3, %4, %1; vpaddb %5, %6, %2; vpdpbusd %2, %1, %0"
          : "+v"(sums), "=&v"(x), "=&v"(y)
          : "v"(*second), "v"(input[0]), "v"(first), "v"(input[1]));
#else
  (void)input, (void)first, (void)second;
#endif
  return sums;
}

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

#if !defined(X86_VECTORS) && !defined(TP_SIMD_NEON)
// A call, since each copy of this loop would be long.
TP_NOINLINE vu32 look_up_bytes(const int8_t* table, uint8_t zero, vu32 indices) {
  uint8_t bytes[SIMD_BYTES];
  v_store(bytes, indices);
  uint64_t words[SIMD_BYTES / 8] = {0};
  TP_UNROLL
  for (size_t i = 0; i < SIMD_BYTES; i++) {
    words[i / 8] |= (uint64_t)(uint8_t)table[bytes[i]] << i % 8 * 8;
  }
  return (vu32)((vu8)v_load(words) + zero);
}
#endif

// Replaces each byte, which is under 16, with that entry of the table plus `zero`.
TP_INLINE vu32 v_look_up(const int8_t* table, uint8_t zero, vu32 indices) {
#ifdef X86_VECTORS
  const vu32 words = {EACH_LANE(LANE_OF_TABLE, zero)};
  return X86_VECTORS(shuffle_epi8, words, indices);
#elif defined(TP_SIMD_NEON)
  return v_shuffle_bytes((vu32){EACH_LANE(LANE_OF_TABLE, zero)}, indices);
#else
  return look_up_bytes(table, zero, indices);
#endif
}
