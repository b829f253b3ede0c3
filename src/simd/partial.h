// Access to part of a vector, for instruction sets without masks. Include simd.h instead.
#pragma once

// Copies from `piece` to twice that many bytes of each row, as two pieces that may overlap.
TP_INLINE void copy_ends(size_t piece, char* to, size_t to_stride, const char* from,
                         size_t from_stride, size_t rows, size_t n) {
  TP_NO_UNROLL
  for (; rows != 0; rows--, to += to_stride, from += from_stride) {
    memcpy(to, from, piece);
    memcpy(to + n - piece, from + n - piece, piece);
  }
}

// Copies the first `n` bytes of each row, which are at most 32.
TP_INLINE void copy_partial(char* to, size_t to_stride, const char* from, size_t from_stride,
                            size_t rows, size_t n) {
  if (n >= 16) {
    copy_ends(16, to, to_stride, from, from_stride, rows, n);
  } else if (n >= 8) {
    copy_ends(8, to, to_stride, from, from_stride, rows, n);
  } else if (n >= 4) {
    copy_ends(4, to, to_stride, from, from_stride, rows, n);
  } else if (n >= 2) {
    copy_ends(2, to, to_stride, from, from_stride, rows, n);
  } else if (n == 1) {
    copy_ends(1, to, to_stride, from, from_stride, rows, n);
  }
}

TP_NOINLINE void v_copy_rows(char* to, size_t to_stride, const char* from, size_t from_stride,
                             size_t rows, size_t n) {
  for (; n > SIMD_BYTES; n -= SIMD_BYTES, to += SIMD_BYTES, from += SIMD_BYTES) {
    copy_ends(SIMD_BYTES, to, to_stride, from, from_stride, rows, SIMD_BYTES);
  }
  copy_partial(to, to_stride, from, from_stride, rows, n);
}

TP_NOINLINE void store_partial(void* p, vu32 v, size_t n) {
  copy_partial(p, 0, (const char*)&v, 0, 1, n % SIMD_BYTES);
}

// From `piece` to twice that many bytes, as a number.
TP_INLINE uint64_t load_ends(size_t piece, const char* p, size_t n) {
  uint64_t low = 0, high = 0;
  memcpy(&low, p, piece);
  memcpy(&high, p + n - piece, piece);
  return low | high << 8 * (n - piece);
}

// The vector is put together in registers. Loading it from pieces that had just been stored would
// wait until those reach the cache.
TP_NOINLINE vu32 load_partial(const void* p, size_t n) {
#ifdef __AVX__
  // AVX can mask 32-bit lanes. If the others lie in the next page, AMD leaves open whether they
  // fault, and qemu does.
  if (n != 0 && n % 4 == 0 && (uintptr_t)p % 4096 <= 4096 - SIMD_BYTES) {
    static const int32_t masks[2 * LANES] = {EACH_LANE(LANE_SAME, -1)};
    return (vu32)_mm256_maskload_ps(p, _mm256_loadu_si256((const void*)(masks + LANES - n / 4)));
  }
#endif
  const size_t whole = n / 8, left = n % 8;
  const char* rest = (const char*)p + 8 * whole;
  const uint64_t last = left >= 4   ? load_ends(4, rest, left)
                        : left >= 2 ? load_ends(2, rest, left)
                        : left == 1 ? load_ends(1, rest, left)
                                    : 0;
  uint64_t words[4];
  TP_UNROLL
  for (size_t i = 0; i < SIMD_BYTES / 8; i++) {
    words[i] = i < whole ? load_ends(8, (const char*)p + 8 * i, 8) : i == whole ? last : 0;
  }
  typedef uint64_t vu64 __attribute__((vector_size(SIMD_BYTES)));
#if SIMD_BYTES == 32
  return (vu32)(vu64){words[0], words[1], words[2], words[3]};
#else
  return (vu32)(vu64){words[0], words[1]};
#endif
}
