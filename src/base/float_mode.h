// The floating-point mode that kernels run in: round to nearest, no traps, and
// f32 denormals flushed to zero, since they are slow on many processors.
#pragma once

#include <assert.h>
#include <float.h>
#include <stdint.h>

// Results rest on infinities, NaN and the order of sums. The builds turn -ffast-math and its parts
// off; this stops whatever gets past them.
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    defined(__NO_SIGNED_ZEROS__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Tilepack needs IEEE arithmetic: build it without -ffast-math or any part of that"
#endif
#if defined(__x86_64__) && FLT_EVAL_METHOD != 0 && FLT_EVAL_METHOD != 16
#error "Tilepack needs floats to round as floats: build it without -mfpmath=387"
#endif
static_assert(sizeof(1.0) == sizeof(double), "build Tilepack without -fsingle-precision-constant");

#if defined(__x86_64__)

typedef uint32_t tp_float_mode;
enum { TP_KERNEL_FLOAT_MODE = 0x9FC0 };

static inline tp_float_mode tp_read_float_mode(void) { return __builtin_ia32_stmxcsr(); }

static inline void tp_write_float_mode(tp_float_mode mode) {
  __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory");
}

#elif defined(__aarch64__)

typedef uint64_t tp_float_mode;
enum { TP_KERNEL_FLOAT_MODE = 1 << 24 };

static inline tp_float_mode tp_read_float_mode(void) {
  tp_float_mode mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}

static inline void tp_write_float_mode(tp_float_mode mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#else

typedef uint32_t tp_float_mode;
enum { TP_KERNEL_FLOAT_MODE = 0 };

static inline tp_float_mode tp_read_float_mode(void) { return 0; }
static inline void tp_write_float_mode(tp_float_mode mode) { (void)mode; }

#endif

// Returns the caller's mode, for tp_write_float_mode() to restore.
static inline tp_float_mode tp_enter_kernel_float_mode(void) {
  const tp_float_mode caller = tp_read_float_mode();
  tp_write_float_mode(TP_KERNEL_FLOAT_MODE);
  return caller;
}
