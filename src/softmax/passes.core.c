// The softmax passes: one body each, specialized by type and compiled per instruction set.
#include <math.h>

#include "src/simd/exp.h"
#include "src/softmax/kernels.h"

enum {
  STEP = 4 * LANES,   // Elements per turn of a main loop.
  SUM_RUN = 8 * STEP  // Elements that are summed without compensation.
};

// ---- Rows, and their last vector ----

// Where the last, partial vector of a row of `count` elements starts. Without masked loads, it
// overlaps the vector before it if there is one.
TP_INLINE bool tail_overlaps(size_t count) { return !SIMD_HAS_MASKS && count >= LANES; }

// `v` in the lanes that no whole vector covers, and `other` elsewhere.
TP_INLINE vf32 only_tail(size_t count, vf32 v, float other) {
  const int32_t left = (int32_t)(count % LANES);
  const vi32 lanes = v_lane_indices();
  return v_select(tail_overlaps(count) ? lanes >= LANES - left : lanes < left, v, v_splat(other));
}

TP_INLINE vf32 load(enum tp_type type, const void* row, size_t at, size_t count) {
  const vu32 v = v_load_as(type, (const char*)row + at * tp_type_bytes(type), count);
  return type == TP_U8 ? v_to_float((vi32)v) : (vf32)v;
}

TP_INLINE vf32 load_tail(enum tp_type type, const void* row, size_t count) {
  return tail_overlaps(count) ? load(type, row, count - LANES, LANES)
                              : load(type, row, count - count % LANES, count % LANES);
}

TP_INLINE void store(enum tp_type type, void* row, size_t at, vf32 v, size_t count) {
  const vu32 bits = type == TP_U8 ? (vu32)v_round(v_min(v * 256.0F, v_splat(255.0F))) : (vu32)v;
  v_store_as(type, (char*)row + at * tp_type_bytes(type), bits, count);
}

TP_INLINE void store_tail(enum tp_type type, void* row, size_t count, vf32 v) {
  if (tail_overlaps(count)) {
    store(type, row, count - LANES, v, LANES);
  } else {
    store(type, row, count - count % LANES, v, count % LANES);
  }
}

// One row of logits. The first three members are constants that specialize a pass.
struct row {
  enum tp_type type;
  enum tp_type mask_type;
  bool scaled;
  const void* input;
  const void* mask;
  size_t count;
  vf32 scale;
  vf32 shift;  // Of staged logits, whose mask_type is TP_CONSTANT.
};

TP_INLINE struct row row_of(enum tp_type type, enum tp_logit_form form,
                            const struct tp_logits* logits, size_t index) {
  const bool masked = form >= tp_logits_masked;
  return (struct row){
      .type = type,
      .mask_type = !masked ? TP_NONE : (form == tp_logits_masked ? type : TP_F32),
      .scaled = form != tp_logits_plain,
      .input = logits->input + index * logits->input_stride,
      .mask = masked ? logits->mask + index * logits->mask_stride : NULL,
      .count = logits->channels + index * logits->growth,
      .scale = v_splat(logits->scale),
  };
}

TP_INLINE vf32 unmasked_logits(struct row row, vf32 x) {
  if (row.mask_type == TP_CONSTANT) {
    return x - row.shift;
  }
  return row.scaled ? x * row.scale : x;
}

TP_INLINE vf32 logits_at(struct row row, size_t at) {
  const vf32 x = load(row.type, row.input, at, LANES);
  return row.mask_type > TP_CONSTANT ? v_fma(x, row.scale, load(row.mask_type, row.mask, at, LANES))
                                     : unmasked_logits(row, x);
}

TP_INLINE vf32 tail_logits(struct row row) {
  const vf32 x = load_tail(row.type, row.input, row.count);
  return row.mask_type > TP_CONSTANT
             ? v_fma(x, row.scale, load_tail(row.mask_type, row.mask, row.count))
             : unmasked_logits(row, x);
}

// A pass reads the tail first, since it may overlap values that the loops replace.
TP_INLINE vf32 early_tail(struct row row) {
  return row.count % LANES != 0 ? tail_logits(row) : v_splat(0.0F);
}

// ---- Reading ----

TP_INLINE void estimate_pass(enum tp_type type, enum tp_logit_form form, struct tp_logits logits,
                             float* powers) {
  for (size_t index = 0; index < logits.rows; index++) {
    const struct row row = row_of(type, form, &logits, index);
    const vf32 ends = row.count < LANES
                          ? only_tail(row.count, tail_logits(row), -INFINITY)
                          : v_max(logits_at(row, 0), logits_at(row, row.count - LANES));
    powers[index] = tp_softmax_power(v_reduce(V_MAX, ends)[0]);
  }
}

TP_INLINE vf32 exp_at(struct row row, size_t at, struct v_exp_divisor divisor, float* exps,
                      bool keep) {
  const vf32 e = v_exp_over(logits_at(row, at), divisor);
  if (keep) {
    store(TP_F32, exps, at, e, LANES);
  }
  return e;
}

TP_INLINE float exp_row(struct row row, float power, float* exps, bool keep) {
  const struct v_exp_divisor divisor = v_exp_divisor(v_splat(power));
  const size_t steps_end = tp_round_down(row.count, STEP);
  const vf32 tail = early_tail(row);
  vf32 sum = v_splat(0.0F);
  vf32 rest = v_splat(0.0F);  // What `sum` has not absorbed.
  size_t at = 0;
  while (at < steps_end) {
    TP_NO_UNROLL
    for (const size_t end = tp_min(at + SUM_RUN, steps_end); at < end; at += STEP) {
      const vf32 a = exp_at(row, at, divisor, exps, keep);
      const vf32 b = exp_at(row, at + LANES, divisor, exps, keep);
      const vf32 c = exp_at(row, at + 2 * LANES, divisor, exps, keep);
      const vf32 d = exp_at(row, at + 3 * LANES, divisor, exps, keep);
      rest += (a + b) + (c + d);
    }
    if (at < steps_end) {
      const vf32 before = sum;
      sum += rest;
      rest -= sum - before;
    }
  }
  TP_NO_UNROLL
  for (; at + LANES <= row.count; at += LANES) {
    rest += exp_at(row, at, divisor, exps, keep);
  }
  if (at < row.count) {
    const vf32 e = v_exp_over(tail, divisor);
    if (keep) {
      store_tail(TP_F32, exps, row.count, e);
    }
    rest += only_tail(row.count, e, 0.0F);
  }
  return v_reduce(V_SUM, sum + rest)[0];
}

TP_INLINE void exp_pass(enum tp_type type, enum tp_logit_form form, struct tp_logits logits,
                        const float* powers, struct tp_staged exps, float* sums) {
  for (size_t index = 0; index < logits.rows; index++) {
    sums[index] = fabsf(powers[index]) <= TP_SOFTMAX_MAX_POWER
                      ? exp_row(row_of(type, form, &logits, index), powers[index],
                                exps.data + index * exps.stride, true)
                      : NAN;
  }
}

static float exp_staged(float* staged, size_t count, float shift, float power, bool keep) {
  const struct row row = {.type = TP_F32,
                          .mask_type = TP_CONSTANT,
                          .input = staged,
                          .count = count,
                          .shift = v_splat(shift)};
  return keep ? exp_row(row, power, staged, true) : exp_row(row, power, staged, false);
}

TP_INLINE vf32 stage_at(struct row row, size_t at, float* staged) {
  const vf32 v = logits_at(row, at);
  store(TP_F32, staged, at, v, LANES);
  return v;
}

TP_INLINE void max_pass(enum tp_type type, enum tp_logit_form form, struct tp_logits logits,
                        struct tp_staged staged, float* maxima) {
  for (size_t index = 0; index < logits.rows; index++) {
    const struct row row = row_of(type, form, &logits, index);
    float* to = staged.data + index * staged.stride;
    const vf32 tail = early_tail(row);
    vf32 largest = v_splat(-INFINITY);
    size_t at = 0;
    TP_NO_UNROLL
    for (; at + 2 * LANES <= row.count; at += 2 * LANES) {
      largest = v_max(v_max(stage_at(row, at, to), stage_at(row, at + LANES, to)), largest);
    }
    if (at + LANES <= row.count) {
      largest = v_max(stage_at(row, at, to), largest);
    }
    if (row.count % LANES != 0) {
      store_tail(TP_F32, to, row.count, tail);
      largest = v_max(only_tail(row.count, tail, -INFINITY), largest);
    }
    maxima[index] = v_reduce(V_MAX, largest)[0];
  }
}

TP_INLINE void widen_row(enum tp_type type, const struct tp_matrix* mask, size_t count,
                         float* widened) {
  const size_t bytes = tp_type_bytes(type);
  const size_t step = mask->column_stride * bytes;
  const char* from = mask->data;
  if (step != bytes) {
    // Gathered at the end of the buffer, where widening reads each element before it is
    // overwritten.
    char* gathered = (char*)(widened + count) - count * bytes;
    for (size_t at = 0; at < count; at++) {
      memcpy(gathered + at * bytes, from + at * step, bytes);
    }
    from = gathered;
  }
  size_t at = 0;
  for (; at + LANES <= count; at += LANES) {
    store(TP_F32, widened, at, load(type, from, at, LANES), LANES);
  }
  store(TP_F32, widened, at, load(type, from, at, count - at), count - at);
}

static void widen_mask(const struct tp_matrix* mask, size_t count, float* widened) {
  if (mask->type == TP_F16) {
    widen_row(TP_F16, mask, count, widened);
  } else if (mask->type == TP_BF16) {
    widen_row(TP_BF16, mask, count, widened);
  } else {
    widen_row(TP_F32, mask, count, widened);
  }
}

// ---- Writing ----

TP_INLINE void fill(enum tp_type type, char* row, size_t count, vf32 v) {
  TP_NO_UNROLL
  for (size_t at = 0; at + LANES <= count; at += LANES) {
    store(type, row, at, v, LANES);
  }
  store_tail(type, row, count, v);
}

TP_INLINE vf32 finish(bool logarithmic, vf32 v, vf32 first, vf32 second) {
  return logarithmic ? (v - first) - second : v * first;
}

TP_INLINE void write_pass(enum tp_type type, bool logarithmic, struct tp_logits shape,
                          struct tp_staged staged, const float* firsts, const float* seconds,
                          struct tp_results results) {
  for (size_t index = 0; index < shape.rows; index++) {
    const size_t count = shape.channels + index * shape.growth;
    const float* from = staged.data + index * staged.stride;
    char* to = results.data + index * results.stride;
    const vf32 first = v_splat(firsts[index]);
    const vf32 second = v_splat(logarithmic ? seconds[index] : 0.0F);
    // Read first: it may overlap values that the loops replace.
    const vf32 tail = count % LANES != 0 ? load_tail(TP_F32, from, count) : first;
    size_t at = 0;
    for (; SIMD_HAS_F16 && !logarithmic && at + STEP <= count; at += STEP) {
      TP_UNROLL
      for (size_t i = 0; i < STEP; i += LANES) {
        store(type, to, at + i, load(TP_F32, from, at + i, LANES) * first, LANES);
      }
    }
    TP_NO_UNROLL
    for (; at + LANES <= count; at += LANES) {
      store(type, to, at, finish(logarithmic, load(TP_F32, from, at, LANES), first, second), LANES);
    }
    if (at < count) {
      store_tail(type, to, count, finish(logarithmic, tail, first, second));
    }
    if (count < results.channels) {
      const vf32 masked = v_splat(logarithmic ? -INFINITY : 0.0F);
      fill(type, to + count * tp_type_bytes(type), results.channels - count,
           finish(logarithmic, masked, first, second));
    }
  }
}

// ---- The table ----

#define READER(name, type, form)                                                                   \
  static void estimate_##name(const struct tp_logits* logits, float* powers) {                     \
    estimate_pass(type, form, *logits, powers);                                                    \
  }                                                                                                \
  static void exp_##name(const struct tp_logits* logits, const float* powers,                      \
                         struct tp_staged exps, float* sums) {                                     \
    exp_pass(type, form, *logits, powers, exps, sums);                                             \
  }                                                                                                \
  static void max_##name(const struct tp_logits* logits, struct tp_staged staged, float* maxima) { \
    max_pass(type, form, *logits, staged, maxima);                                                 \
  }                                                                                                \
  static const struct tp_softmax_reader name = {estimate_##name, exp_##name, max_##name};

#define SCALE(name, type)                                                                      \
  static void name(const struct tp_logits* shape, struct tp_staged exps, const float* factors, \
                   const struct tp_results* results) {                                         \
    write_pass(type, false, *shape, exps, factors, NULL, *results);                            \
  }

#define FLOAT_PASSES(name, type)                                                      \
  READER(name##_plain, type, tp_logits_plain)                                         \
  READER(name##_scaled, type, tp_logits_scaled)                                       \
  READER(name##_masked, type, tp_logits_masked)                                       \
  SCALE(scale_##name, type)                                                           \
  static void subtract_##name(const struct tp_logits* shape, struct tp_staged staged, \
                              const float* maxima, const float* logarithms,           \
                              const struct tp_results* results) {                     \
    write_pass(type, true, *shape, staged, maxima, logarithms, *results);             \
  }                                                                                   \
  static const struct tp_softmax_writer name##_writer = {scale_##name, subtract_##name};

FLOAT_PASSES(f16, TP_F16)
FLOAT_PASSES(bf16, TP_BF16)
FLOAT_PASSES(f32, TP_F32)
READER(f16_masked_f32, TP_F16, tp_logits_masked_f32)
READER(bf16_masked_f32, TP_BF16, tp_logits_masked_f32)
READER(u8_scaled, TP_U8, tp_logits_scaled)
SCALE(scale_u8, TP_U8)
static const struct tp_softmax_writer u8_writer = {scale_u8, NULL};

const struct tp_softmax_kernels TP_FOR_ISA(tp_softmax_kernels) = {
    .name = "softmax_" TP_QUOTE(TP_ISA),
    .readers = {[TP_F16] = {&f16_plain, &f16_scaled, &f16_masked, &f16_masked_f32},
                [TP_BF16] = {&bf16_plain, &bf16_scaled, &bf16_masked, &bf16_masked_f32},
                [TP_F32] = {&f32_plain, &f32_scaled, &f32_masked, &f32_masked},
                [TP_U8] = {[tp_logits_scaled] = &u8_scaled}},
    .writers = {[TP_F16] = &f16_writer,
                [TP_BF16] = &bf16_writer,
                [TP_F32] = &f32_writer,
                [TP_U8] = &u8_writer},
    .exp_staged = exp_staged,
    .widen_mask = widen_mask,
};
