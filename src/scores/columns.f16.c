#include "src/scores/columns.h"

#include "src/base/for_each.h"
#include "src/rows/i16_limits.h"
#include "src/rows/quantizer.h"
#include "src/scores/load.h"
#include "src/simd/exp.h"
#include "src/simd/transpose.h"

// ---- Into columns, and back ----

TP_INLINE void store_square(float* to, size_t stride, vu32 square[LANES]) {
  v_transpose(square);
  TP_UNROLL
  for (size_t i = 0; i < LANES; i++, to += stride) {
    v_store(to, square[i]);
  }
}

TP_NOINLINE void edge_to_columns(float* to, size_t stride, tp_element type, const char* const* rows,
                                 size_t index, size_t count, float factor) {
  vu32 square[LANES];
  TP_NO_UNROLL
  for (size_t i = 0; i < LANES; i++) {
    square[i] = (vu32)(load_operand(type, rows[i], index, count) * factor);
  }
  store_square(to, stride, square);
}

TP_INLINE void rows_to_columns_as(tp_element type, float* to, size_t stride,
                                  struct tp_scattered_rows from, float factor) {
  for (size_t row = 0; row < from.row_count; row += LANES) {
    const char* const* rows = from.rows + row;
    size_t done = 0;
    for (; done + LANES <= from.count; done += LANES) {
      vu32 square[LANES];
      TP_UNROLL
      for (size_t i = 0; i < LANES; i++) {
        square[i] = (vu32)(load_operand(type, rows[i], from.first + done, LANES) * factor);
      }
      store_square(to + done * stride + row, stride, square);
    }
    if (done != from.count) {
      edge_to_columns(to + done * stride + row, stride, type, rows, from.first + done,
                      from.count - done, factor);
    }
  }
}

static void rows_to_columns(float* to, size_t to_stride, const struct tp_scattered_rows* from,
                            float factor) {
  FOR_OPERAND_TYPE(rows_to_columns_as, from->type, to, to_stride, *from, factor);
}

TP_INLINE void load_square(vu32 square[LANES], const float* from, size_t stride, vf32 factors) {
  TP_UNROLL
  for (size_t i = 0; i < LANES; i++, from += stride) {
    square[i] = (vu32)(v_load_f32(from) * factors);
  }
  v_transpose(square);
}

TP_NOINLINE void edge_to_rows(const struct tp_scattered_rows* to, size_t row, size_t index,
                              const float* from, size_t stride, vf32 factors) {
  vu32 square[LANES];
  load_square(square, from, stride, factors);
  for (size_t i = 0; i < tp_min(to->row_count - row, LANES); i++) {
    v_store_floats(to->type, (char*)to->rows[row + i], index, (vf32)square[i],
                   tp_min(to->count - index, LANES));
  }
}

TP_INLINE void columns_to_rows_as(tp_element type, const struct tp_scattered_rows* to,
                                  struct tp_columns from, const float* sums) {
  for (size_t row = 0; row < to->row_count; row += LANES) {
    const vf32 sum = v_load_f32(sums + row);
    const vf32 factors = v_select(sum == 0.0F, sum, 1.0F / sum);
    const char* const* rows = to->rows + row;
    const size_t whole = row + LANES <= to->row_count ? tp_round_down(to->count, LANES) : 0;
    for (size_t index = 0; index < whole; index += LANES) {
      vu32 square[LANES];
      load_square(square, from.data + index * from.width + row, from.width, factors);
      TP_UNROLL
      for (size_t i = 0; i < LANES; i++) {
        v_store_floats(type, (char*)rows[i], index, (vf32)square[i], LANES);
      }
    }
    for (size_t index = whole; index < to->count; index += LANES) {
      edge_to_rows(to, row, index, from.data + index * from.width + row, from.width, factors);
    }
  }
}

static void columns_to_rows(const struct tp_scattered_rows* to, const struct tp_columns* from,
                            const float* sums) {
  FOR_FLOAT_TYPE(columns_to_rows_as, to->type, to, *from, sums);
}

// ---- The softmax ----

static void hide(const struct tp_columns* scores, size_t first, size_t end, const int32_t* firsts,
                 const int32_t* ends) {
  const size_t width = scores->width;
  for (size_t column = 0; column < width; column += LANES) {
    const vi32 low = (vi32)v_load(firsts + column), high = (vi32)v_load(ends + column);
    float* p = scores->data + first * width + column;
    for (int32_t row = (int32_t)first; row < (int32_t)end; row++, p += width) {
      v_store_f32(p, v_select((row >= low) & (row < high), v_load_f32(p), v_splat(-INFINITY)));
    }
  }
}

// A NaN may be passed over. It still reaches the sum.
TP_INLINE vf32 column_maximum(const float* p, size_t rows, size_t stride, vf32 earlier) {
  enum { CHAINS = 4 };
  vf32 maxima[CHAINS] = {earlier, earlier, earlier, earlier};
  for (; rows >= CHAINS; rows -= CHAINS) {
    TP_UNROLL
    for (size_t i = 0; i < CHAINS; i++, p += stride) {
      maxima[i] = v_max(maxima[i], v_load_f32(p));
    }
  }
  for (; rows != 0; rows--, p += stride) {
    maxima[0] = v_max(maxima[0], v_load_f32(p));
  }
  return v_max(v_max(maxima[0], maxima[1]), v_max(maxima[2], maxima[3]));
}

enum { WEIGHED_ROWS = 4 };

// Where a softmax has got to in its errands.
struct fetching {
  const struct tp_errand *errand, *end;
  size_t row;
};

TP_INLINE void fetch_row(struct fetching* at) {
  if (at->errand == at->end) {
    return;
  }
  const struct tp_rows* rows = &at->errand->rows;
  if (at->row == rows->rows) {
    at->errand++;
    at->row = 0;
    return;
  }
  const char* row =
      at->errand->list != NULL ? at->errand->list[at->row] : rows->data + at->row * rows->stride;
  for (size_t i = 0, bytes = tp_operand_bytes(rows->type, rows->columns); i < bytes;
       i += TP_CACHE_LINE) {
    __builtin_prefetch(row + i, 0, 2);
  }
  at->row++;
}

// Turns `count` scores of a column into weights, and adds those to `sum`.
TP_INLINE vf32 weigh_rows(size_t count, float* p, size_t width, vf32 maximum, vf32 sum) {
  vf32 weights[WEIGHED_ROWS];
  FOR_EACH(i, count) { weights[i] = v_exp_weight(v_load_f32(p + i * width) - maximum); }
  FOR_EACH(i, count) {
    v_store_f32(p + i * width, weights[i]);
    sum += weights[i];
  }
  return sum;
}

// An exponential is a long chain, and on x86 gcc interleaves several only on request.
#ifndef __clang__
__attribute__((optimize("schedule-insns", "sched-pressure", "fp-contract=off")))
#endif
static void
weigh(const struct tp_columns* scores, float* maxima, float* sums, float* decays,
      const struct tp_errand errands[TP_ERRANDS]) {
  const size_t rows = scores->rows, width = scores->width;
  struct fetching fetching = {errands, errands != NULL ? errands + TP_ERRANDS : NULL, 0};
  for (size_t column = 0; column < width; column += LANES) {
    float* p = scores->data + column;
    const vf32 earlier = v_load_f32(maxima + column);
    const vf32 maximum = column_maximum(p, rows, width, earlier);
    vf32 sum = {0};
    size_t left = rows;
    for (; left >= WEIGHED_ROWS; left -= WEIGHED_ROWS, p += WEIGHED_ROWS * width) {
      fetch_row(&fetching);
      sum = weigh_rows(WEIGHED_ROWS, p, width, maximum, sum);
    }
    for (; left != 0; left--, p += width) {
      sum = weigh_rows(1, p, width, maximum, sum);
    }
    const vf32 decay = v_exp(earlier - maximum);
    v_store_f32(maxima + column, maximum);
    v_store_f32(decays + column, decay);
    v_store_f32(sums + column, v_fma(v_load_f32(sums + column), decay, sum));
  }
}

static void merge(const struct tp_columns* totals, const float* decays, const float* terms) {
  const struct tp_columns to = *totals;
  for (size_t column = 0; column < to.width; column += LANES) {
    const vf32 decay = v_load_f32(decays + column);
    for (size_t i = column; i < to.rows * to.width; i += to.width) {
      v_store_f32(to.data + i, v_fma(v_load_f32(to.data + i), decay, v_load_f32(terms + i)));
    }
  }
}

// It adds in the kernels' order, so a hidden NaN does not change a bit of the result.
static void mix_visible(const struct tp_columns* product, const float* values, size_t values_stride,
                        const struct tp_columns* weights) {
  for (size_t row = 0; row < product->rows; row++, values += values_stride) {
    for (size_t column = 0; column < product->width; column += LANES) {
      vf32 sum = {0};
      for (size_t key = 0; key < weights->rows; key++) {
        const vf32 weight = v_load_f32(weights->data + key * weights->width + column);
        sum = v_fma(weight, v_select(weight == 0.0F, weight, v_splat(values[key])), sum);
      }
      v_store_f32(product->data + row * product->width + column, sum);
    }
  }
}

// ---- 16-bit products ----

#ifdef X86_VECTORS  // Only those sets have the family.

static float unevenness(const struct tp_columns* matrix, size_t stride) {
  vf32 least = v_splat(FLT_MAX), most = {0};
  for (size_t column = 0; column < matrix->width; column += LANES) {
    vf32 size = {0};
    for (size_t row = 0; row < matrix->rows; row++) {
      size += v_abs(v_load_f32(matrix->data + row * stride + column));
    }
    size = v_select(size <= FLT_MAX, size, v_splat(INFINITY));
    least = v_min(least, size);
    most = v_max(most, size);
  }
  return v_reduce(V_MAX, most)[0] / v_reduce(V_MIN, least)[0];
}

// Each column's step: exact in bf16, or NaN if a value is not finite.
TP_INLINE vf32 block_steps(const float* p, size_t rows, size_t stride) {
  enum { CHAINS = 4 };
  vf32 largest = {0}, squares[CHAINS] = {{0}};
  for (; rows >= CHAINS; rows -= CHAINS) {
    TP_UNROLL
    for (size_t i = 0; i < CHAINS; i++, p += stride) {
      const vf32 v = v_load_f32(p);
      largest = v_max(largest, v_abs(v));
      squares[i] = v_fma(v, v, squares[i]);
    }
  }
  for (; rows != 0; rows--, p += stride) {
    const vf32 v = v_load_f32(p);
    largest = v_max(largest, v_abs(v));
    squares[0] = v_fma(v, v, squares[0]);
  }
  const vf32 all_squares = (squares[0] + squares[1]) + (squares[2] + squares[3]);
  vf32 norm;
  for (size_t lane = 0; lane < LANES; lane++) {
    norm[lane] = sqrtf(all_squares[lane]);
  }
  // Where the squares may have left the range of f32, sqrt(128) * largest bounds the norm.
  const vi32 is_extreme = (largest < 0x1p-40F) | (largest > 0x1p56F);
  const vf32 by_norm =
      v_select(is_extreme, largest * (11.32F / TP_I16_MAX_NORM), norm * (1.0F / TP_I16_MAX_NORM));
  const vf32 step =
      v_max(v_splat(0x1p-100F), v_max(by_norm, largest * (1.0F / TP_I16_MAX_ADDED_LEVEL)));
  const vf32 rounded_up = (vf32)(((vu32)step + 0xFFFFU) & 0xFFFF0000U);
  return v_select((norm >= 0.0F) & (largest <= FLT_MAX), rounded_up, v_splat(NAN));
}

// Stores the terms of Winograd's identity for a block's `count` packed rows, as winograd.h has
// them.
TP_INLINE void store_terms(uint16_t* low, uint16_t* high, const int16_t* pairs, size_t count,
                           size_t width, size_t round) {
  vu32 sums = {0};
  for (; round != 0 && count >= round; count -= round, pairs += 2 * round * width) {
    sums -= X86_VECTORS(madd_epi16, v_load(pairs), v_load(pairs + 2 * width));
  }
  v_store_bytes(low, v_narrow_u16(sums), LANES * sizeof(uint16_t));
  v_store_bytes(high, v_narrow_u16(sums >> 16), LANES * sizeof(uint16_t));
}

static void quantize(int16_t* pairs, uint16_t* scales, const struct tp_columns* from,
                     size_t round) {
  const size_t width = from->width;
  for (size_t first = 0; first < from->rows;
       first += TP_I16_BLOCK, scales += TP_SCALE_ROWS * width) {
    const size_t rows = tp_min(from->rows - first, TP_I16_BLOCK);
    for (size_t column = 0; column < width; column += LANES) {
      const float* p = from->data + first * width + column;
      int16_t* to = pairs + first * width + 2 * column;
      const vf32 step = block_steps(p, rows, width), inverse = 1.0F / step;
      v_store_as(TP_BF16, scales + column, (vu32)(step * TP_I16_WEIGHTS_FACTOR), LANES);
      for (size_t pair = 0; pair < rows / 2; pair++, p += 2 * width, to += 2 * width) {
        const vu32 even = (vu32)v_round(v_load_f32(p) * inverse);
        const vu32 odd = (vu32)v_round(v_load_f32(p + width) * inverse);
        v_store(to, (even & 0xFFFFU) | odd << 16);
      }
      if (rows % 2 != 0) {
        v_store(to, (vu32)v_round(v_load_f32(p) * inverse) & 0xFFFFU);
      }
      store_terms(scales + width + column, scales + 2 * width + column,
                  pairs + first * width + 2 * column, (rows + 1) / 2, width, round);
    }
  }
}

#define FAST_LOOPS unevenness, quantize
#else
#define FAST_LOOPS NULL, NULL
#endif

const struct tp_column_loops TP_FOR_ISA(tp_column_loops) = {
    LANES, rows_to_columns, columns_to_rows, hide, weigh, merge, mix_visible, FAST_LOOPS};
