// Access to part of a vector, for instruction sets without masks. Include simd.h instead.
#pragma once

// Copies under SIMD_BYTES bytes as two overlapping pieces of a fixed size.
TP_INLINE void copy_partial(char* to, const char* from, size_t n) {
  TP_UNROLL
  for (int log2 = 4; log2 >= 0; log2--) {
    const size_t piece = (size_t)1 << log2;
    if (piece < SIMD_BYTES && n >= piece) {
      memcpy(to, from, piece);
      memcpy(to + n - piece, from + n - piece, piece);
      return;
    }
  }
}

// For a few vectors at most, this is quicker than a call to memcpy(). The empty asm keeps it from
// becoming one.
TP_INLINE void v_copy_bytes(char* to, const char* from, size_t n) {
  TP_NO_UNROLL
  for (; n >= SIMD_BYTES; n -= SIMD_BYTES, to += SIMD_BYTES, from += SIMD_BYTES) {
    __asm__("" : "+r"(from));
    memcpy(to, from, SIMD_BYTES);
  }
  copy_partial(to, from, n);
}

TP_NOINLINE vu32 load_partial(const void* p, size_t n) {
  vu32 v = {0};
  copy_partial((char*)&v, p, n);
  return v;
}

TP_NOINLINE void store_partial(void* p, vu32 v, size_t n) { copy_partial(p, (const char*)&v, n); }
