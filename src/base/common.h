// Compiler hints and size arithmetic that every folder uses.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Constant arguments of such a function specialize its body.
#define TP_INLINE static inline __attribute__((always_inline))
#define TP_NOINLINE static __attribute__((noinline, unused))

// One variable index into an array of vectors moves the whole array to the stack.
#ifdef __clang__
#define TP_UNROLL _Pragma("clang loop unroll(full)")
#define TP_NO_UNROLL _Pragma("clang loop unroll(disable) vectorize(disable)")
#else
#define TP_UNROLL _Pragma("GCC unroll 32")
#define TP_NO_UNROLL _Pragma("GCC unroll 1")
#endif

#define TP_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define TP_PASTE_EXPANDED(a, b) a##b
#define TP_PASTE(a, b) TP_PASTE_EXPANDED(a, b)
#define TP_QUOTE_EXPANDED(text) #text
#define TP_QUOTE(text) TP_QUOTE_EXPANDED(text)

// In a source that is built once per instruction set: `name` with the set's name appended.
#define TP_FOR_ISA(name) TP_PASTE(TP_PASTE(name, _), TP_ISA)

#if defined(__x86_64__)
#define TP_ARCHITECTURE "x86_64"
#elif defined(__aarch64__)
#define TP_ARCHITECTURE "aarch64"
#else
#define TP_ARCHITECTURE "other"
#endif

enum { TP_CACHE_LINE = 64 };

enum { TP_MAX_LANES = 16 };  // Of 32 bits, in the widest vector.

TP_INLINE size_t tp_min(size_t a, size_t b) { return a < b ? a : b; }
TP_INLINE size_t tp_max(size_t a, size_t b) { return a > b ? a : b; }
TP_INLINE size_t tp_divide_up(size_t n, size_t step) { return (n + step - 1) / step; }
TP_INLINE size_t tp_round_up(size_t n, size_t step) { return tp_divide_up(n, step) * step; }
TP_INLINE size_t tp_round_down(size_t n, size_t step) { return n / step * step; }

// As tp_round_up, without the division, for a power of two.
TP_INLINE size_t tp_align(size_t n, size_t step) { return (n + step - 1) & ~(step - 1); }

// No buffer is this large, and sums of a few smaller sizes cannot wrap.
#define TP_TOO_LARGE (SIZE_MAX / 8)

// a * b, or TP_TOO_LARGE if it is at least that. Chain calls and test once.
TP_INLINE size_t tp_size_product(size_t a, size_t b) {
  size_t product;
  return __builtin_mul_overflow(a, b, &product) ? TP_TOO_LARGE : tp_min(product, TP_TOO_LARGE);
}
