// Puts the passes together for one block.
//
// Softmax needs the largest logit only to keep e^logit in range, and for most rows f32 has range to
// spare. So a row is first read without it, and its sum tells whether anything was lost. If so, the
// row is done again from its maximum. Either way its bits depend on nothing but its own values.
// Log-softmax and consistent arithmetic always start from the maximum.
#include "src/softmax/block.h"

#include <float.h>
#include <math.h>
#include <string.h>

// Rows share a block up to this many floats, so that input, output and staged values fit in cache.
enum { BLOCK_FLOATS = 4096 };

void tp_softmax_prepare(struct tp_softmax_job* job, const struct tp_softmax_kernels* kernels,
                        const struct tp_softmax_problem* problem) {
  const struct tp_matrix* mask = &problem->mask;
  job->problem = problem;
  job->kernels = kernels;
  job->scale = problem->scale != 0.0F ? problem->scale : 1.0F;
  job->logarithmic = (problem->flags & TP_SOFTMAX_LOG) != 0;
  job->consistent = (problem->flags & XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC) != 0;
  job->can_stage_in_output = problem->type == TP_F32 && problem->output != problem->input;
  job->widens_mask = false;
  enum tp_logit_form form =
      job->scale != 1.0F || problem->type == TP_U8 ? tp_logits_scaled : tp_logits_plain;
  if (mask->type != TP_NONE) {
    job->widens_mask =
        mask->column_stride != 1 || (mask->type != problem->type && mask->type != TP_F32);
    form = job->widens_mask || mask->type == TP_F32 ? tp_logits_masked_f32 : tp_logits_masked;
  }
  job->reader = kernels->readers[problem->type][form];
  job->writer = kernels->writers[problem->type];
  job->block_rows = 1;
  if (problem->rows > 1 && !job->widens_mask && problem->channels < BLOCK_FLOATS) {
    job->block_rows =
        tp_min(BLOCK_FLOATS / problem->channels, tp_min(problem->rows, TP_BLOCK_ROWS));
  }
}

// One row from `channel` on. A mask that needs widening is left in `staged`.
TP_INLINE struct tp_softmax_block block_of(const struct tp_softmax_job* job, size_t row,
                                           size_t channel, size_t count, float* staged) {
  const struct tp_softmax_problem* problem = job->problem;
  const size_t bytes = tp_type_bytes(problem->type);
  struct tp_softmax_block block = {
      .rows = 1,
      .channels = count,
      .input = tp_softmax_input(problem, row, channel),
      .input_stride = problem->input_stride * bytes,
      .scale = job->scale,
      .staged = (char*)staged,
      .output = tp_softmax_output(problem, row, channel),
      .output_stride = problem->output_stride * bytes,
      .output_channels = problem->channels,
  };
  if (problem->mask.type != TP_NONE) {
    const struct tp_matrix mask = tp_submatrix(&problem->mask, row, channel);
    block.mask = mask.data;
    block.mask_stride = mask.row_stride * tp_type_bytes(mask.type);
    if (job->widens_mask) {
      job->kernels->widen_mask(&mask, count, staged);
      block.mask = block.staged;
    }
  }
  return block;
}

// The total of staged logits. Unless logarithms are wanted, their exponentials replace them.
static struct tp_exp_total total_of_staged(const struct tp_softmax_job* job, float* staged,
                                           size_t count, float maximum) {
  struct tp_exp_total total = {0};
  if (maximum != -INFINITY) {
    // Dividing by a power of two near e^maximum is exact, where subtracting the maximum from each
    // logit would round. Past the largest power, subtracting is exact too: the logits that matter
    // are then within a factor of 2 of the maximum. The 2 below keeps the largest term over 1.
    const float power = maximum * (float)M_LOG2E - 2;
    if (!job->logarithmic && fabsf(power) <= (float)TP_SOFTMAX_MAX_POWER) {
      total.power = (float)(int)power;
    } else {
      total.shift = maximum;
    }
  }
  const tp_exp_staged_fn exp_staged =
      job->consistent ? job->kernels->exp_staged_consistently : job->kernels->exp_staged;
  total.sum = exp_staged(staged, count, total.shift, total.power, !job->logarithmic);
  return total;
}

static struct tp_exp_total read_from_maximum(const struct tp_softmax_job* job, size_t row,
                                             size_t channel, size_t count, float* staged) {
  const struct tp_softmax_block block = block_of(job, row, channel, count, staged);
  float maximum;
  job->reader->max(&block, &maximum);
  return total_of_staged(job, staged, count, maximum);
}

// What to divide a row by. Its sum is 0 only if all of it is masked, and the row is then to become
// zeros or NaN.
static double divisor_for(const struct tp_softmax_job* job, double sum) {
  if (sum != 0.0) {
    return sum;
  }
  return (job->problem->flags & TP_SOFTMAX_ZERO_MASKED_ROWS) != 0 ? 1.0 : NAN;
}

void tp_softmax_write_hidden(const struct tp_softmax_job* job, size_t row, size_t visible,
                             double sum) {
  const enum tp_type type = job->problem->type;
  char* hidden = tp_softmax_output(job->problem, row, visible);
  const size_t bytes = (job->problem->channels - visible) * tp_type_bytes(type);
  const bool is_nan = isnan(divisor_for(job, sum));
  if (is_nan || !job->logarithmic) {  // All ones is a NaN in each type.
    memset(hidden, is_nan ? 0xFF : 0, bytes);
    return;
  }
  // Writes 32 bits' worth of -infinity, and then keeps doubling what has been written.
  static const uint32_t patterns[] = {
      [TP_F16] = 0xFC00FC00, [TP_BF16] = 0xFF80FF80, [TP_F32] = 0xFF800000};
  size_t done = tp_min(bytes, sizeof(patterns[0]));
  memcpy(hidden, &patterns[type], done);
  for (; done < bytes; done *= 2) {
    memcpy(hidden + done, hidden, tp_min(done, bytes - done));
  }
}

static float* staged_row(const struct tp_softmax_block* block, size_t index) {
  return (float*)(block->staged + index * block->staged_stride);
}

// Sums the exponentials of each staged row, and replaces its maximum by what was subtracted from
// its logits.
static void sum_from_maxima(const struct tp_softmax_job* job, const struct tp_softmax_block* block,
                            float* maxima, float* sums) {
  for (size_t i = 0; i < block->rows; i++) {
    const struct tp_exp_total total =
        total_of_staged(job, staged_row(block, i), block->channels + i * block->growth, maxima[i]);
    maxima[i] = total.shift;
    sums[i] = (float)divisor_for(job, total.sum);
  }
}

static void write_logarithms(const struct tp_softmax_job* job, const struct tp_softmax_block* block,
                             float* sums) {
  float maxima[TP_BLOCK_ROWS], logarithms[TP_BLOCK_ROWS];
  job->reader->max(block, maxima);
  sum_from_maxima(job, block, maxima, sums);
  for (size_t i = 0; i < block->rows; i++) {
    // C libraries differ in the last bit of logf(). Rounding log() to f32 hides such differences.
    logarithms[i] = job->consistent ? (float)log((double)sums[i]) : logf(sums[i]);
  }
  job->writer->subtract(block, maxima, logarithms);
}

static void write_from_maxima(const struct tp_softmax_job* job,
                              const struct tp_softmax_block* block, float* sums) {
  float maxima[TP_BLOCK_ROWS];
  job->reader->max(block, maxima);
  sum_from_maxima(job, block, maxima, sums);
  job->writer->scale(block, sums);
}

// Reads a block from its maxima, but only if they prove that the exp pass would find every row out
// of range. The bits are then those that trying that pass first would have led to.
static bool read_if_all_out(const struct tp_softmax_job* job, const struct tp_softmax_block* block,
                            float* sums) {
  float maxima[TP_BLOCK_ROWS];
  job->reader->max(block, maxima);
  for (size_t i = 0; i < block->rows; i++) {
    // Times 2^TP_SOFTMAX_LIFT, e^53 alone is over TP_SOFTMAX_SUM_LIMIT, and a whole row of e^-26
    // sums to less than 1.
    if (maxima[i] > -26.0F && maxima[i] < 53.0F) {
      return false;
    }
  }
  sum_from_maxima(job, block, maxima, sums);
  return true;
}

// Stages the exponentials of a block that starts at `row`, and writes `earlier` if it is not NULL.
// Returns how many rows were out of range. `expect_all_out` changes only the time taken.
static size_t read_block(const struct tp_softmax_job* job, const struct tp_softmax_block* block,
                         size_t row, float* sums, char* earlier, bool expect_all_out) {
  if (expect_all_out && read_if_all_out(job, block, sums)) {
    return block->rows;
  }
  if (job->reader->exp(block, sums, earlier)) {
    return 0;
  }
  size_t out = 0;
  for (size_t i = 0; i < block->rows; i++) {
    if (!tp_sum_in_range(sums[i])) {
      const size_t count = block->channels + i * block->growth;
      sums[i] = (float)divisor_for(
          job, read_from_maximum(job, row + i, 0, count, staged_row(block, i)).sum);
      out++;
    }
  }
  return out;
}

static void write_hidden_rows(const struct tp_softmax_job* job,
                              const struct tp_softmax_block* block, size_t row, const float* sums) {
  for (size_t i = 0; i < block->rows; i++) {
    // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): reading the block set a sum for each row.
    tp_softmax_write_hidden(job, row + i, block->channels + i, sums[i]);
  }
}

void tp_softmax_rows(const struct tp_softmax_job* job, size_t row, size_t rows, size_t channels,
                     size_t growth, float* scratch) {
  float* staged = scratch != NULL ? scratch : (float*)tp_softmax_output(job->problem, row, 0);
  const size_t staged_stride = scratch != NULL
                                   ? tp_align(channels + (rows - 1) * growth, TP_MIN_STAGED)
                                   : job->problem->output_stride;
  const struct tp_softmax_problem* problem = job->problem;
  const bool dense = problem->input_stride == channels && problem->output_stride == channels &&
                     (problem->mask.type == TP_NONE || problem->mask.row_stride == channels);
  float sums[TP_BLOCK_ROWS];
  char* earlier = NULL;  // The output of the block before, if that is left for the next to write.
  bool all_out = false;
  while (rows != 0) {
    struct tp_softmax_block block = block_of(job, row, 0, channels, staged);
    block.rows = tp_min(rows, job->block_rows);
    block.growth = growth;
    block.dense = dense;
    block.staged_stride = staged_stride * sizeof(float);
    rows -= block.rows;
    if (job->logarithmic) {
      write_logarithms(job, &block, sums);
    } else if (job->consistent) {
      write_from_maxima(job, &block, sums);
    } else {
      const size_t out = read_block(job, &block, row, sums, earlier, all_out);
      // A widened mask lies in the staged row, and the first pass overwrites it. That rules out
      // both trying the max pass first and leaving staged values for the next block to write.
      all_out = out == block.rows && !job->widens_mask;
      // The next block would write zeros for hidden channels, which is wrong for a row of NaN. Only
      // a row that was out of range can be one.
      const bool defers =
          job->reader->writes_earlier_block && !job->widens_mask && out == 0 && rows >= block.rows;
      earlier = defers ? block.output : NULL;
      if (!defers) {
        job->writer->scale(&block, sums);
      }
    }
    if (growth != 0 && earlier == NULL) {
      write_hidden_rows(job, &block, row, sums);
    }
    row += block.rows;
    channels += block.rows * growth;
  }
}

// Whether a segment's first logits suggest that its sum will be in range. Some language models put
// all their logits far from zero, and trying the exp pass on a whole segment would be wasted.
static bool looks_in_range(const struct tp_softmax_job* job, size_t row, size_t channel,
                           size_t count, float* staged) {
  enum { SAMPLE = 32 };
  const struct tp_softmax_block sample = block_of(job, row, channel, tp_min(count, SAMPLE), staged);
  float sum;
  return job->reader->exp(&sample, &sum, NULL) || (sum < 1.0F && sum > 0x1p-24F);
}

struct tp_exp_total tp_softmax_read_segment(const struct tp_softmax_job* job, size_t row,
                                            size_t channel, size_t count, float* staged) {
  if (!job->logarithmic && !job->consistent && looks_in_range(job, row, channel, count, staged)) {
    const struct tp_softmax_block block = block_of(job, row, channel, count, staged);
    float sum;
    if (job->reader->exp(&block, &sum, NULL)) {
      return (struct tp_exp_total){.sum = sum, .power = -TP_SOFTMAX_LIFT};
    }
  }
  return read_from_maximum(job, row, channel, count, staged);
}

// a's unit divided by b's. Beyond 2^500 the smaller total makes no difference, so it stops there.
static double relative_unit(struct tp_exp_total a, struct tp_exp_total b) {
  const double log2 = ((double)a.shift - b.shift) * M_LOG2E + (a.power - b.power);
  return log2 == 0.0 ? 1.0 : exp2(fmin(fmax(log2, -500.0), 500.0));
}

struct tp_exp_total tp_add_exp_totals(struct tp_exp_total a, struct tp_exp_total b) {
  if (a.sum == 0.0 || b.sum == 0.0) {  // Masked channels alone have no meaningful unit.
    return a.sum == 0.0 ? b : a;
  }
  const double unit = relative_unit(a, b);
  if (unit > 1.0) {
    a.sum += b.sum / unit;
    return a;
  }
  b.sum += a.sum * unit;
  return b;
}

void tp_softmax_write_segment(const struct tp_softmax_job* job, size_t row, size_t channel,
                              size_t count, float* staged, struct tp_exp_total own,
                              struct tp_exp_total whole) {
  struct tp_softmax_block block = {.rows = 1,
                                   .channels = count,
                                   .staged = (char*)staged,
                                   .output = tp_softmax_output(job->problem, row, channel)};
  double divisor = divisor_for(job, whole.sum);
  if (job->logarithmic) {
    const float logarithm = (float)log(divisor);
    job->writer->subtract(&block, &whole.shift, &logarithm);
    return;
  }
  // The staged values are in the segment's unit, so the row's sum must be too.
  divisor *= own.sum != 0.0 ? relative_unit(whole, own) : 1.0;
  if (divisor > 1 / FLT_MIN) {          // f32 cannot hold the divisor's reciprocal.
    if (own.sum < divisor * FLT_MIN) {  // Nor can it hold any of the results.
      memset(block.output, 0, count * tp_type_bytes(job->problem->type));
      return;
    }
    // Dividing by the segment's own sum first leaves a divisor that is in range.
    struct tp_softmax_block in_place = block;
    in_place.output = block.staged;
    const float own_sum = (float)own.sum;
    job->kernels->writers[TP_F32]->scale(&in_place, &own_sum);
    divisor /= own_sum;
  }
  const float rounded = (float)divisor;
  job->writer->scale(&block, &rounded);
}
