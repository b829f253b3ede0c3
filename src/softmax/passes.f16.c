// The softmax passes: one body each, specialized by type and compiled per instruction set.
#include <math.h>

#include "src/simd/exp.h"
#include "src/softmax/row.h"

_Static_assert((int)EXP_LIFT == (int)TP_SOFTMAX_LIFT && (int)LANES <= (int)TP_MIN_STAGED,
               "kernels.h describes these passes");

enum {
  STEP = 4 * LANES,    // Elements per iteration of a main loop.
  SUM_RUN = 8 * STEP,  // Elements that exp_row() adds up before it moves their sum to its total.
};

// ---- Reductions ----

// Reduces the lanes of each of `rows` vectors. LANES rows at a time are transposed and reduced
// together, and the rest one by one. Both ways pair the lanes alike, so they give the same bits.
TP_INLINE void reduce_rows(enum v_reduction reduction, const vf32* lanes, size_t rows,
                           float* results) {
  size_t row = 0;
  TP_NO_UNROLL
  for (; row + LANES <= rows; row += LANES) {
    vf32 v[LANES];
    TP_UNROLL
    for (size_t i = 0; i < LANES; i++) {
      v[i] = lanes[row + i];
    }
    TP_UNROLL
    for (int level = 3; level >= 0; level--) {
      const size_t half = (size_t)1 << level;
      TP_UNROLL
      for (size_t i = 0; i < LANES / 2; i++) {
        if (half < LANES && i < half) {
          const vu32 a = (vu32)v[i], b = (vu32)v[i + half];
          v[i] = v_combine(reduction, (vf32)v_zip_low(a, b), (vf32)v_zip_high(a, b));
        }
      }
    }
    v_store(results + row, (vu32)v[0]);
  }
  for (; row < rows; row++) {
    results[row] = v_reduce(reduction, lanes[row])[0];
  }
}

TP_NOINLINE void find_maxima(const vf32* lanes, size_t rows, float* maxima) {
  reduce_rows(V_MAX, lanes, rows, maxima);
}

// Returns whether tp_sum_in_range() holds for every row.
TP_NOINLINE bool find_sums(const vf32* lanes, size_t rows, float* sums) {
  reduce_rows(V_SUM, lanes, rows, sums);
  size_t row = 0;
  vi32 fine = ~(vi32){0};
  for (; row + LANES <= rows; row += LANES) {
    const vf32 v = (vf32)v_load(sums + row);
    fine &= (v >= 1.0F) & (v < TP_SOFTMAX_SUM_LIMIT);
  }
  bool all_fine = row == 0 || !v_any((vu32)~fine);
  for (; row < rows; row++) {
    all_fine &= tp_sum_in_range(sums[row]);
  }
  return all_fine;
}

// ---- Finishing ----

// How a row's staged value v becomes a result.
struct finish {
  enum {
    SUBTRACT,           // (v - operand) - correction
    DIVIDE,             // v / operand
    MULTIPLY,           // v * operand
    MULTIPLY_IN_PARTS,  // v * operand + v * correction
  } kind;
  float operand;
  float correction;
};

// Multiplying by a rounded reciprocal is accurate enough for narrow types, but in f32 it could turn
// sum / sum into 0.99999994. So f32 adds what the reciprocal lost in rounding, or really divides.
TP_INLINE struct finish division_by(enum tp_type type, float sum) {
  const float reciprocal = 1.0F / sum;
  if (type != TP_F32) {
    return (struct finish){MULTIPLY, reciprocal, 0.0F};
  }
  if (!SIMD_HAS_FMA) {
    return (struct finish){DIVIDE, sum, 0.0F};
  }
  return (struct finish){MULTIPLY_IN_PARTS, reciprocal, fmaf(-sum, reciprocal, 1.0F) * reciprocal};
}

TP_INLINE vf32 finished(struct finish finish, vf32 v) {
  switch (finish.kind) {
    case SUBTRACT:
      return (v - finish.operand) - finish.correction;
    case DIVIDE:
      return v / finish.operand;
    case MULTIPLY:
      return v * finish.operand;
    default:
      v_keep_in_register(&v);
      return v_fma(v, v_splat(finish.operand), v * finish.correction);
  }
}

// Finishes `count` staged values from `at` on: LANES or STEP of them.
TP_INLINE void finish_run(enum tp_type type, struct finish finish, const char* staged, char* output,
                          size_t at, size_t count) {
  TP_UNROLL
  for (size_t i = 0; i < STEP; i += LANES) {
    if (i < count) {
      store(type, output, at + i, finished(finish, load(TP_F32, staged, at + i, LANES)), LANES);
    }
  }
}

TP_INLINE void write_zeros(char* to, size_t bytes) {
  const vu32 zeros = {0};
  if (bytes < SIMD_BYTES) {
    v_store_bytes(to, zeros, bytes);
    return;
  }
  v_store(to, zeros);
  // If the compiler knew that these are zeros, it would replace the loop by memset(), and that call
  // would force the exponential's constants out of their registers.
  vf32 opaque = (vf32)zeros;
  v_keep_in_register(&opaque);
  TP_NO_UNROLL
  for (size_t at = -(uintptr_t)to % SIMD_BYTES; at + SIMD_BYTES < bytes; at += SIMD_BYTES) {
    v_store(to + at, (vu32)opaque);
  }
  v_store(to + bytes - SIMD_BYTES, zeros);
}

// ---- Reading ----

// e^logits / 2^power for staged logits, and e^logits * 2^TP_SOFTMAX_LIFT for those from the input.
TP_INLINE vf32 exp_of(struct row row, vf32 logits, float power) {
  return row.shifted ? v_exp_over(logits, v_splat(power)) : v_exp_lifted(logits);
}

TP_INLINE vf32 exp_at(struct row row, size_t at, float power, bool keep) {
  const vf32 e = exp_of(row, logits_at(row, at), power);
  if (keep) {
    store(TP_F32, row.staged, at, e, LANES);
  }
  return e;
}

// Returns the sum of the row's exponentials, spread over the lanes, and stages them if `keep`.
// Unless `earlier` is NULL, the values that they replace are first finished and written there.
TP_INLINE vf32 exp_row(struct row row, struct tail tail, float power, bool keep, char* earlier,
                       struct finish finish) {
  const vf32 last = exp_of(row, tail_logits(row, tail), power);
  const vf32 earlier_last =
      earlier != NULL ? load_tail(TP_F32, row.staged, staged_tail(tail)) : last;
  vf32 sum = only_tail(tail, last, 0.0F);
  size_t at = 0;
  if (tail.start >= STEP) {
    // Small terms would be rounded away in a large sum. So `sum` is regularly moved into `bulk`,
    // and keeps what that addition rounds away.
    vf32 bulk = v_splat(0.0F);
    TP_NO_UNROLL
    do {
      if (earlier != NULL) {
        finish_run(row.type, finish, row.staged, earlier, at, STEP);
      }
      sum += (exp_at(row, at, power, keep) + exp_at(row, at + LANES, power, keep)) +
             (exp_at(row, at + 2 * LANES, power, keep) + exp_at(row, at + 3 * LANES, power, keep));
      at += STEP;
      if (__builtin_expect(at % SUM_RUN == 0, 0)) {
        const vf32 before = bulk;
        bulk += sum;
        sum -= bulk - before;
      }
    } while (at + STEP <= tail.start);
    sum += bulk;
  }
  TP_NO_UNROLL
  for (; at < tail.start; at += LANES) {
    if (earlier != NULL) {
      finish_run(row.type, finish, row.staged, earlier, at, LANES);
    }
    sum += exp_at(row, at, power, keep);
  }
  if (earlier != NULL) {
    store_tail(row.type, earlier, tail, finished(finish, earlier_last));
  }
  if (keep) {
    store_tail(TP_F32, row.staged, staged_tail(tail), last);
  }
  return sum;
}

// Hiding stores gains nothing where arithmetic is the limit: without FMA, or rounding to bf16.
#define WRITES_EARLIER_BLOCK(type) (SIMD_HAS_FMA && (type) != TP_BF16)

// For rows that fit one vector, working out the tail and the loop bounds costs more than the
// exponentials. This loop does that once for the block. `earlier` is not NULL.
TP_INLINE void exp_tiny_rows(struct row row, struct tp_softmax_block block, const float* sums,
                             char* earlier, vf32* lanes) {
  const struct tail tail = {0, 0, block.channels, false};
  if (earlier == NULL) {
    __builtin_unreachable();
  }
  TP_NO_UNROLL
  for (size_t index = 0; index < block.rows; index++, next_row(&row, &block)) {
    lanes[index] = exp_row(row, tail, 0.0F, true, earlier, division_by(row.type, sums[index]));
    earlier += block.output_stride;
  }
}

TP_INLINE bool exp_pass(enum tp_type type, enum tp_logit_form form,
                        const struct tp_softmax_block* block, float* sums, char* earlier) {
  vf32 lanes[TP_BLOCK_ROWS];
  struct row row = first_row(type, form, block);
  const bool writes = WRITES_EARLIER_BLOCK(type) && earlier != NULL;
  if (SIMD_HAS_MASKS && writes && block->output_channels <= LANES && block->growth == 0) {
    exp_tiny_rows(row, *block, sums, earlier, lanes);
    return find_sums(lanes, block->rows, sums);
  }
  for (size_t index = 0;; next_row(&row, block)) {
    lanes[index] = exp_row(row, tail_in_block(block, index, row.count), 0.0F, true,
                           writes ? earlier : NULL, division_by(type, writes ? sums[index] : 1.0F));
    if (writes) {
      if (block->growth != 0) {
        const size_t visible = row.count - block->rows;
        write_zeros(earlier + visible * tp_type_bytes(type),
                    (block->output_channels - visible) * tp_type_bytes(type));
      }
      earlier += block->output_stride;
    }
    if (++index == block->rows) {
      return find_sums(lanes, index, sums);
    }
  }
}

static float exp_staged(float* staged, size_t count, float shift, float power, bool keep) {
  const struct row row = {.type = TP_F32,
                          .shifted = true,
                          .input = (const char*)staged,
                          .staged = (char*)staged,
                          .count = count,
                          .shift = shift};
  return v_reduce(V_SUM, exp_row(row, tail_of(count), power, keep, NULL, (struct finish){0}))[0];
}

// Whatever the width of a vector, term i goes to partial sum i % PARTIAL_SUMS, and those are added
// in order. Each is a Kahan sum, which carries what one addition rounds away into the next.
static float exp_staged_consistently(float* staged, size_t count, float shift, float power,
                                     bool keep) {
  enum { PARTIAL_SUMS = 16, VECTORS = PARTIAL_SUMS / LANES };
  vf32 sums[VECTORS] = {0}, lost[VECTORS] = {0};
  for (size_t first = 0; first < count; first += PARTIAL_SUMS) {
    TP_UNROLL
    for (size_t i = 0; i < VECTORS; i++) {
      const size_t at = tp_min(first + i * LANES, count);
      const size_t lanes = tp_min(count - at, LANES);
      const vf32 terms = v_select(
          v_lane_indices() < (int32_t)lanes,
          v_exp_over_by_polynomial(load(TP_F32, staged, at, lanes) - shift, v_splat(power)),
          v_splat(0.0F));
      if (keep) {
        store(TP_F32, staged, at, terms, lanes);
      }
      const vf32 addend = terms + lost[i], before = sums[i];
      sums[i] += addend;
      lost[i] = addend - (sums[i] - before);
    }
  }
  double total = 0;
  for (size_t i = 0; i < PARTIAL_SUMS; i++) {
    total += sums[i / LANES][i % LANES];
  }
  return (float)total;
}

TP_INLINE vf32 stage_at(struct row row, size_t at) {
  const vf32 v = logits_at(row, at);
  store(TP_F32, row.staged, at, v, LANES);
  return v;
}

TP_INLINE void max_pass(enum tp_type type, enum tp_logit_form form,
                        const struct tp_softmax_block* block, float* maxima) {
  vf32 lanes[TP_BLOCK_ROWS];
  struct row row = first_row(type, form, block);
  for (size_t index = 0;; next_row(&row, block)) {
    const struct tail tail = tail_in_block(block, index, row.count);
    const vf32 last = tail_logits(row, tail);
    // Two running maxima take turns, which hides the latency of v_max().
    vf32 largest = only_tail(tail, last, -INFINITY), other = largest;
    TP_NO_UNROLL
    for (size_t at = 0; at < tail.start; at += LANES) {
      const vf32 next = v_max(stage_at(row, at), other);
      other = largest;
      largest = next;
    }
    store_tail(TP_F32, row.staged, staged_tail(tail), last);
    lanes[index] = v_max(largest, other);
    if (++index == block->rows) {
      find_maxima(lanes, index, maxima);
      return;
    }
  }
}

TP_INLINE void widen_row(enum tp_type type, const struct tp_matrix* mask, size_t count,
                         float* widened) {
  const size_t bytes = tp_type_bytes(type);
  const size_t step = mask->column_stride * bytes;
  const char* from = mask->data;
  if (step != bytes) {
    // The elements are gathered at the end of `widened`. Widening then fills it from the start, and
    // never overtakes those that it has still to read.
    char* gathered = (char*)(widened + count) - count * bytes;
    for (size_t at = 0; at < count; at++) {
      memcpy(gathered + at * bytes, from + at * step, bytes);
    }
    from = gathered;
  }
  const struct tail tail = tail_of(count);
  const vf32 last = load_tail(type, from, tail);
  for (size_t at = 0; at < tail.start; at += LANES) {
    store(TP_F32, widened, at, load(type, from, at, LANES), LANES);
  }
  store_tail(TP_F32, widened, staged_tail(tail), last);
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

// `operands` and `corrections` are by row: the maxima and the logarithms, or the sums and NULL.
TP_INLINE void write_pass(enum tp_type type, bool logarithmic, struct tp_softmax_block block,
                          const float* operands, const float* corrections) {
  for (size_t index = 0; index < block.rows; index++) {
    const char* from = block.staged + index * block.staged_stride;
    char* to = block.output + index * block.output_stride;
    const struct finish finish =
        logarithmic ? (struct finish){SUBTRACT, operands[index], corrections[index]}
                    : division_by(type, operands[index]);
    const struct tail tail = tail_in_block(&block, index, block.channels + index * block.growth);
    const vf32 last = load_tail(TP_F32, from, staged_tail(tail));
    size_t at = 0;
    // Unrolling pays only where the conversion to `type` takes at most one instruction.
    const bool unrolls = !logarithmic && (type == TP_F32 || (type == TP_F16 && SIMD_HAS_F16));
    for (; unrolls && at + STEP <= tail.start; at += STEP) {
      finish_run(type, finish, from, to, at, STEP);
    }
    TP_NO_UNROLL
    for (; at < tail.start; at += LANES) {
      finish_run(type, finish, from, to, at, LANES);
    }
    store_tail(type, to, tail, finished(finish, last));
  }
}

// ---- The table ----

typedef void (*max_fn)(const struct tp_softmax_block* block, float* maxima);

static bool exp_f32_plain(const struct tp_softmax_block* block, float* sums, char* earlier);

// An exp pass made of two others, to save code where that costs little speed: the max pass stages
// the logits, and the plain f32 exp pass replaces them.
TP_NOINLINE bool stage_then_exp(max_fn stage, const struct tp_softmax_block* block, float* sums) {
  stage(block, sums);
  struct tp_softmax_block staged = *block;
  // These rows may not be dense, but each has room for the whole vector that `dense` lets it read.
  staged.input = block->staged;
  staged.input_stride = block->staged_stride;
  return exp_f32_plain(&staged, sums, NULL);
}

// Defines a struct tp_softmax_reader. Unless `in_one_loop`, its exp pass is stage_then_exp().
#define READER(name, type, form, in_one_loop)                                                \
  static void max_##name(const struct tp_softmax_block* block, float* maxima) {              \
    max_pass(type, form, block, maxima);                                                     \
  }                                                                                          \
  static bool exp_##name(const struct tp_softmax_block* block, float* sums, char* earlier) { \
    return (in_one_loop) ? exp_pass(type, form, block, sums, earlier)                        \
                         : stage_then_exp(max_##name, block, sums);                          \
  }                                                                                          \
  static const struct tp_softmax_reader name = {exp_##name, max_##name,                      \
                                                (in_one_loop) && WRITES_EARLIER_BLOCK(type)};

#define SCALE(name, type)                                                     \
  static void name(const struct tp_softmax_block* block, const float* sums) { \
    write_pass(type, false, *block, sums, NULL);                              \
  }

// Without a fused multiply-add, exp is so slow that a further pass hardly shows.
#define FLOAT_PASSES(name, type)                                                         \
  READER(name##_plain, type, tp_logits_plain, SIMD_HAS_FMA || (type) == TP_F32)          \
  READER(name##_scaled, type, tp_logits_scaled, SIMD_HAS_FMA)                            \
  READER(name##_masked, type, tp_logits_masked, SIMD_HAS_FMA)                            \
  SCALE(scale_##name, type)                                                              \
  static void subtract_##name(const struct tp_softmax_block* block, const float* maxima, \
                              const float* logarithms) {                                 \
    write_pass(type, true, *block, maxima, logarithms);                                  \
  }                                                                                      \
  static const struct tp_softmax_writer name##_writer = {scale_##name, subtract_##name};

FLOAT_PASSES(f16, TP_F16)
FLOAT_PASSES(bf16, TP_BF16)
FLOAT_PASSES(f32, TP_F32)
READER(f16_masked_f32, TP_F16, tp_logits_masked_f32, SIMD_HAS_FMA)
READER(bf16_masked_f32, TP_BF16, tp_logits_masked_f32, SIMD_HAS_FMA)
READER(u8_scaled, TP_U8, tp_logits_scaled, false)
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
    .exp_staged_consistently = exp_staged_consistently,
    .widen_mask = widen_mask,
};
