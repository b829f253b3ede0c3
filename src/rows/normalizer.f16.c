// A row is measured and written as d = x * factor + offset. Most rows need neither, and take one
// pass to measure. A power of two as the factor keeps the squares of extreme values in range, and
// an offset against the mean keeps the variance from being a small difference of large sums.
//
// Short rows go in *groups*, which share one vector square root. While a group is written the next
// is measured, so that reading and writing overlap.
#include "src/rows/normalizer.h"

#include <float.h>
#include <math.h>

#include "src/base/for_each.h"
#include "src/simd/floats.h"
#include "src/simd/transpose.h"

enum {
  PAIR = 2 * LANES,
  VECTORS = 4,  // In one step of a loop.
  STEP = VECTORS * LANES,
  // Sums move from f32 to f64 after this many channels, so that long rows do not drift.
  RUN = 64 * STEP,
  // The first offset is only as good as an f32 sum, and the second leaves less than an ulp.
  MAX_OFFSETS = 2,
  LEAD_BYTES = LANES == 16 ? 2048 : 512,  // How far ahead rows are fetched.
};

// ---- Pairs of vectors ----

// A bf16 is the high half of an f32. So where all operands are bf16 and lanes need no order, a pair
// is *split* into its even and its odd channels, which takes no shuffles.
TP_INLINE vf32 load_of_pair(tp_element type, bool splits, const char* row, size_t index,
                            size_t vector) {
  if (!splits) {
    return v_load_floats(type, row, index + vector * LANES, LANES);
  }
  const vu32 words = v_load(row + (index + vector / 2 * PAIR) * sizeof(uint16_t));
  return (vf32)(vector % 2 == 0 ? words << 16 : words & 0xFFFF0000U);
}

// A NaN that is computed from bf16 has a low half of zeros, so rounding cannot spoil it.
TP_INLINE void store_pair(tp_element type, bool splits, char* row, size_t index, const vf32 v[2]) {
  if (splits) {
    v_store(row + index * sizeof(uint16_t),
            v_round_to_bf16(v[0]) >> 16 | (v_round_to_bf16(v[1]) & 0xFFFF0000U));
  } else {
    v_store_float_pair(type, row, index, v);
  }
}

// ---- Adding ----

TP_INLINE void add_as(tp_element type, tp_element x_type, char* sum, const char* input,
                      const char* residual, size_t channels) {
  const bool splits = x_type == TP_BF16;
  size_t i = 0;
  for (; i + PAIR <= channels; i += PAIR) {
    vf32 x[2];
    FOR_EACH(v, 2) {
      x[v] = load_of_pair(type, splits, input, i, v) + load_of_pair(type, splits, residual, i, v);
    }
    store_pair(x_type, splits, sum, i, x);
  }
  TP_NO_UNROLL
  for (; i < channels; i += LANES) {
    const size_t count = tp_min(channels - i, LANES);
    const vf32 x = v_load_floats(type, input, i, count) + v_load_floats(type, residual, i, count);
    v_store_floats(x_type, sum, i, x, count);
  }
}

static void add(const struct tp_norm* norm, char* sum, const char* input, const char* residual) {
  if (norm->x_type == TP_F32) {
    FOR_FLOAT_TYPE(add_as, norm->input_type, TP_F32, sum, input, residual, norm->channels);
  } else if (norm->x_type == TP_F16) {
    add_as(TP_F16, TP_F16, sum, input, residual, norm->channels);
  } else {
    add_as(TP_BF16, TP_BF16, sum, input, residual, norm->channels);
  }
}

// ---- Measuring ----

// Of each row of a group. Its normalized value is d * scale + center.
struct statistics {
  float factors[TP_NORM_GROUP], offsets[TP_NORM_GROUP];
  float means[TP_NORM_GROUP], mean_squares[TP_NORM_GROUP];  // Of d.
  float scales[TP_NORM_GROUP], centers[TP_NORM_GROUP];
};

// Some rows of x.
struct group {
  const char* data;
  size_t rows;
};

struct reading {
  tp_element type;
  const char* row;
  bool is_plain;  // Then d = x.
  float factor, offset;
};

struct sums {
  vf32 values;
  vf32 squares[VECTORS];
};

// A row's sum and its sum of squares.
typedef double totals __attribute__((vector_size(2 * sizeof(double))));
typedef float two_floats __attribute__((vector_size(2 * sizeof(float))));

TP_INLINE vf32 d_of(struct reading from, vf32 x) {
  return from.is_plain ? x : v_fma(x, v_splat(from.factor), v_splat(from.offset));
}

TP_INLINE void measure_step(struct reading from, struct sums* sums, size_t i) {
  vf32 d[VECTORS];
  FOR_EACH(v, VECTORS) {
    // Pinned, or gcc loads it again for each use.
    d[v] = (vf32)v_pinned(
        (vu32)d_of(from, load_of_pair(from.type, from.type == TP_BF16, from.row, i, v)));
    sums->squares[v] = v_fma(d[v], d[v], sums->squares[v]);
  }
  sums->values += (d[0] + d[1]) + (d[2] + d[3]);
}

// The channels after a row's whole vectors, among zeros. They end a vector if the row has room.
TP_INLINE vf32 load_rest(struct reading from, size_t channels) {
  const vf32 lanes = v_to_float(v_lane_indices());
  const float rest = (float)(int)(channels % LANES);
  const bool overlaps = channels > LANES;
  const vf32 x = overlaps ? v_load_floats(from.type, from.row, channels - LANES, LANES)
                          : v_load_floats(from.type, from.row, 0, channels);
  return v_select(overlaps ? lanes >= (float)LANES - rest : lanes < rest, d_of(from, x),
                  v_splat(0));
}

// The run's channels from `i` on are less than a step, and not yet summed.
TP_INLINE totals end_run(struct reading from, const struct sums* sums, size_t i, size_t end) {
  vf32 values = sums->values;
  vf32 squares = (sums->squares[0] + sums->squares[1]) + (sums->squares[2] + sums->squares[3]);
  TP_NO_UNROLL
  for (; i < end; i += LANES) {
    const vf32 d = i + LANES <= end ? d_of(from, v_load_floats(from.type, from.row, i, LANES))
                                    : load_rest(from, end);
    values += d;
    squares = v_fma(d, d, squares);
  }
  const vf32 both = (vf32)v_add_lanes(TP_F32, 2, (vu32[]){(vu32)values, (vu32)squares});
  return __builtin_convertvector(__builtin_shufflevector(both, both, 0, 1), totals);
}

TP_INLINE void store_means(struct statistics* statistics, size_t row, totals total, double share) {
  const two_floats means = __builtin_convertvector(total * share, two_floats);
  statistics->means[row] = means[0];
  statistics->mean_squares[row] = means[1];
}

TP_INLINE totals measure_row(struct reading from, size_t channels) {
  totals total = {0, 0};
  for (size_t first = 0; first < channels; first += RUN) {
    const size_t end = tp_min(first + RUN, channels);
    struct sums sums = {{0}, {{0}}};
    size_t i = first;
    for (; i + STEP <= end; i += STEP) {
      measure_step(from, &sums, i);
    }
    total += end_run(from, &sums, i, end);
  }
  return total;
}

TP_INLINE void measure_group(tp_element type, const struct tp_norm* norm, struct group group,
                             struct statistics* statistics) {
  for (size_t row = 0; row < group.rows; row++, group.data += norm->x_stride) {
    store_means(statistics, row,
                measure_row((struct reading){type, group.data, true, 1, 0}, norm->channels),
                norm->share);
  }
}

static void measure(const struct tp_norm* norm, struct group group, struct statistics* statistics) {
  FOR_FLOAT_TYPE(measure_group, norm->x_type, norm, group, statistics);
}

TP_INLINE totals measure_moved(tp_element type, const char* row, size_t channels, float factor,
                               float offset) {
  return measure_row((struct reading){type, row, false, factor, offset}, channels);
}

TP_NOINLINE void measure_again(const struct tp_norm* norm, const char* data,
                               struct statistics* statistics, size_t row) {
  store_means(statistics, row,
              FOR_FLOAT_TYPE(measure_moved, norm->x_type, data, norm->channels,
                             statistics->factors[row], statistics->offsets[row]),
              norm->share);
}

// A power of two that brings the row's largest magnitude near 1, or else the root of epsilon.
TP_NOINLINE float factor_for(const struct tp_norm* norm, const char* row) {
  vf32 largest = v_splat(0x1p-120F + sqrtf(norm->epsilon));
  for (size_t i = 0; i < norm->channels; i += LANES) {
    largest = v_max(largest,
                    v_abs(v_load_floats(norm->x_type, row, i, tp_min(norm->channels - i, LANES))));
  }
  largest = v_min(v_reduce(V_MAX, largest), v_splat(0x1p120F));
  return 1 / ((vf32)((vu32)largest & 0x7F800000U))[0];
}

// Measures again each row whose plain means are not good enough, and tells whether there was none.
TP_INLINE bool refine(const struct tp_norm* norm, struct group group, struct statistics* s) {
  // The variance may be some 2^-60 times the mean square, and must not underflow either, unless
  // epsilon drowns it.
  const float least = norm->epsilon < 0x1p-50F ? 0x1p-50F : 0;
  bool are_plain = true;
  for (size_t i = 0; i < group.rows; i += LANES) {
    v_store_f32(s->factors + i, v_splat(1));
    v_store_f32(s->offsets + i, v_splat(0));
  }
  for (size_t row = 0; row < group.rows; row++, group.data += norm->x_stride) {
    if (s->mean_squares[row] < least || s->mean_squares[row] > 0x1p100F) {
      s->factors[row] = factor_for(norm, group.data);
      measure_again(norm, group.data, s, row);
      are_plain = false;
    }
    for (size_t i = 0; norm->centers && i < MAX_OFFSETS &&
                       2 * s->means[row] * s->means[row] > s->mean_squares[row];
         i++) {
      s->offsets[row] -= s->means[row];
      measure_again(norm, group.data, s, row);
      are_plain = false;
    }
  }
  return are_plain;
}

TP_INLINE void find_scales(const struct tp_norm* norm, size_t rows, struct statistics* s) {
  for (size_t i = 0; i < rows; i += LANES) {
    const vf32 factor = v_load_f32(s->factors + i);
    const vf32 mean = norm->centers ? v_load_f32(s->means + i) : v_splat(0);
    const vf32 spread =
        v_fma(-mean, mean, v_load_f32(s->mean_squares + i)) + norm->epsilon * factor * factor;
    vf32 root;
    for (size_t lane = 0; lane < LANES; lane++) {
      root[lane] = sqrtf(spread[lane]);
    }
    // An infinite spread gives NaN, and none gives zeros.
    const vf32 scale = v_select(spread <= 0.0F, v_splat(0), 1.0F / root + (spread - spread));
    v_store_f32(s->scales + i, scale);
    v_store_f32(s->centers + i, -mean * scale);
  }
}

// ---- Writing ----

// These are constants wherever a loop is compiled.
struct form {
  tp_element input, weight, output;
  bool only_scales;  // The result is x * scale * weight + 0, in the same bits as otherwise.
};

// A weight or a bias. An absent one stays on one step's worth of ones or zeros.
struct per_channel {
  const char* data;
  size_t mask;  // Of a channel's index.
};

// A group to write, and the next one to measure meanwhile.
struct sweep {
  const struct tp_norm* norm;
  struct per_channel weight, bias;
  char* output;
  struct group group, next;
  struct statistics* statistics;  // Each row's means give way to those of the next group's.
};

// One row of that.
struct writing {
  struct reading from;
  float scale, center;
  struct per_channel weight, bias;
  char* output;
};

TP_INLINE struct writing writing_of(struct form form, const struct sweep* sweep, size_t row) {
  const struct statistics* s = sweep->statistics;
  return (struct writing){{form.input, sweep->group.data + row * sweep->norm->x_stride, false,
                           s->factors[row], s->offsets[row]},
                          s->scales[row],
                          s->centers[row],
                          sweep->weight,
                          sweep->bias,
                          sweep->output + row * sweep->norm->output_stride};
}

TP_INLINE vf32 result_of(struct form form, const struct writing* at, vf32 x, vf32 weight,
                         vf32 bias) {
  return form.only_scales ? v_fma(x * at->scale, weight, v_splat(0))
                          : v_fma(v_fma(d_of(at->from, x), v_splat(at->scale), v_splat(at->center)),
                                  weight, bias);
}

TP_INLINE vf32 result_at(struct form form, const struct writing* at, size_t i, size_t count) {
  return result_of(form, at, v_load_floats(form.input, at->from.row, i, count),
                   v_load_floats(form.weight, at->weight.data, i & at->weight.mask, count),
                   v_load_floats(form.weight, at->bias.data, i & at->bias.mask, count));
}

TP_INLINE void write_step(struct form form, const struct writing* at, size_t i) {
  const bool splits = form.weight == TP_BF16;
  const char* weight = at->weight.data + (i & at->weight.mask) * tp_type_bytes(form.weight);
  const char* bias = at->bias.data + (i & at->bias.mask) * tp_type_bytes(form.weight);
  FOR_EACH(pair, VECTORS / 2) {
    vf32 results[2];
    FOR_EACH(v, 2) {
      const size_t vector = 2 * pair + v;
      results[v] = result_of(form, at, load_of_pair(form.input, splits, at->from.row, i, vector),
                             load_of_pair(form.weight, splits, weight, 0, vector),
                             load_of_pair(form.weight, splits, bias, 0, vector));
    }
    store_pair(form.output, splits, at->output, i + pair * PAIR, results);
  }
}

TP_INLINE void fetch_step(tp_element type, const char* row, size_t i) {
  const uintptr_t ahead = (uintptr_t)row + i * tp_type_bytes(type) + LEAD_BYTES;
  FOR_EACH(line, tp_divide_up(STEP * tp_type_bytes(type), TP_CACHE_LINE)) {
    __builtin_prefetch((const void*)(ahead + line * TP_CACHE_LINE));
  }
}

// Writes a row of a vector or more, and measures a later one.
TP_INLINE totals sweep_row(struct form form, const struct writing* at, const char* later,
                           size_t channels) {
  const struct reading next = {form.input, later, true, 1, 0};
  // The last vector overlaps the one before it. It is read first, since the output may be the row.
  const vf32 last =
      channels % STEP != 0 ? result_at(form, at, channels - LANES, LANES) : v_splat(0);
  totals total = {0, 0};
  size_t i = 0;
  for (size_t first = 0; first < channels; first += RUN) {
    const size_t end = tp_min(first + RUN, channels);
    struct sums sums = {{0}, {{0}}};
    for (; i + STEP <= end; i += STEP) {
      fetch_step(form.input, later, i);
      measure_step(next, &sums, i);
      fetch_step(form.output, at->output, i);
      write_step(form, at, i);
    }
    // RMS norm needs no mean, and this lets the compiler drop its sum from the loop.
    sums.values = form.only_scales ? v_splat(0) : sums.values;
    total += end_run(next, &sums, i, end);
  }
  if (i != channels) {
    TP_NO_UNROLL
    for (; i + LANES < channels; i += LANES) {
      v_store_floats(form.output, at->output, i, result_at(form, at, i, LANES), LANES);
    }
    v_store_floats(form.output, at->output, channels - LANES, last, LANES);
  }
  return total;
}

TP_INLINE void sweep_group(struct form form, const struct sweep* sweep) {
  const size_t channels = sweep->norm->channels;
  for (size_t row = 0; row < sweep->group.rows; row++) {
    const struct writing at = writing_of(form, sweep, row);
    // The last rows measure themselves to no purpose, which is cheaper than a branch in the loop.
    const char* later =
        row < sweep->next.rows ? sweep->next.data + row * sweep->norm->x_stride : at.from.row;
    store_means(sweep->statistics, row, sweep_row(form, &at, later, channels), sweep->norm->share);
  }
}

// For rows that are shorter than a vector.
static void sweep_short(const struct sweep* sweep) {
  const struct tp_norm* norm = sweep->norm;
  const struct form form = {norm->x_type, norm->weight_type, norm->output_type, false};
  const vf32 weight = v_load_floats(form.weight, sweep->weight.data, 0, norm->channels);
  const vf32 bias = v_load_floats(form.weight, sweep->bias.data, 0, norm->channels);
  for (size_t row = 0; row < sweep->group.rows; row++) {
    const struct writing at = writing_of(form, sweep, row);
    const vf32 x = v_load_floats(form.input, at.from.row, 0, norm->channels);
    v_store_floats(form.output, at.output, 0, result_of(form, &at, x, weight, bias),
                   norm->channels);
  }
  measure(norm, sweep->next, sweep->statistics);
}

TP_INLINE void sweep_scaling(tp_element type, const struct sweep* sweep) {
  sweep_group((struct form){type, type, type, true}, sweep);
}

TP_INLINE void sweep_to(tp_element output, tp_element input, const struct sweep* sweep) {
  sweep_group((struct form){input, TP_F32, output, false}, sweep);
}

TP_INLINE void sweep_from(tp_element input, const struct sweep* sweep) {
  if (input != TP_F32 && sweep->norm->weight_type == input) {
    sweep_group((struct form){input, input, input, false}, sweep);
  } else {
    FOR_FLOAT_TYPE(sweep_to, sweep->norm->output_type, input, sweep);
  }
}

TP_NOINLINE void run_sweep(const struct sweep* sweep, bool is_plain) {
  const struct tp_norm* norm = sweep->norm;
  const tp_element type = norm->x_type;
  if (norm->channels < LANES) {
    sweep_short(sweep);
  } else if (is_plain && !norm->centers && norm->bias == NULL && norm->weight_type == type &&
             norm->output_type == type) {
    FOR_FLOAT_TYPE(sweep_scaling, type, sweep);
  } else {
    FOR_FLOAT_TYPE(sweep_from, type, sweep);
  }
}

// ---- Groups ----

// Adds the residual, if there is one. Past the last row, the group is empty.
TP_INLINE struct group open_group(const struct tp_norm* norm, const struct tp_norm_rows* rows,
                                  size_t first, size_t turn) {
  const size_t count = tp_min(rows->count - first, norm->group_rows);
  if (count == 0) {
    return (struct group){NULL, 0};
  }
  const char* input = rows->input + first * norm->input_stride;
  if (rows->residual == NULL) {
    return (struct group){input, count};
  }
  char* sum = rows->sum + (norm->keeps_sums ? first : turn % 2 * norm->group_rows) * norm->x_stride;
  for (size_t row = 0; row < count; row++) {
    add(norm, sum + row * norm->x_stride, input + row * norm->input_stride,
        rows->residual + (first + row) * norm->residual_stride);
  }
  return (struct group){sum, count};
}

TP_INLINE struct per_channel per_channel(const char* data, const void* absent) {
  return data != NULL ? (struct per_channel){data, SIZE_MAX} : (struct per_channel){absent, 0};
}

static void normalize(const struct tp_norm* norm, const struct tp_norm_rows* rows) {
  static const vf32 ones[VECTORS] = {{EACH_LANE(LANE_SAME, 1)},
                                     {EACH_LANE(LANE_SAME, 1)},
                                     {EACH_LANE(LANE_SAME, 1)},
                                     {EACH_LANE(LANE_SAME, 1)}},
                    zeros[VECTORS];
  struct statistics statistics;
  // A group may leave lanes unused.
  memset(statistics.means, 0, sizeof(statistics.means));
  memset(statistics.mean_squares, 0, sizeof(statistics.mean_squares));
  struct group group = open_group(norm, rows, 0, 0);
  measure(norm, group, &statistics);
  for (size_t first = 0, turn = 1; group.rows != 0; turn++) {
    const bool is_plain = refine(norm, group, &statistics);
    find_scales(norm, group.rows, &statistics);
    const struct group next = open_group(norm, rows, first + group.rows, turn);
    run_sweep(&(struct sweep){norm, per_channel(norm->weight, ones), per_channel(norm->bias, zeros),
                              rows->output + first * norm->output_stride, group, next, &statistics},
              is_plain);
    first += group.rows;
    group = next;
  }
}

const struct tp_normalizer TP_FOR_ISA(tp_normalizer) = {normalize};
