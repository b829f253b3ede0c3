// Puts the passes together for one block.
//
// Softmax needs the largest logit only to keep e^logit in range, and f32 has room for a poor guess.
// So the usual path estimates it from the ends of a row and reads the row once. The estimate is
// never too high, so nothing underflows that would not anyway. If it is far too low, the sum
// overflows, and the row is done again from its true maximum.
#include "src/softmax/block.h"

#include <float.h>
#include <math.h>

// A smaller sum has a normal reciprocal.
#define SUM_LIMIT 0x1p126F

struct tp_softmax_job tp_softmax_job(const struct tp_softmax_kernels* kernels,
                                     const struct tp_softmax_problem* problem) {
  const struct tp_matrix* mask = &problem->mask;
  const float scale = problem->scale != 0.0F ? problem->scale : 1.0F;
  enum tp_logit_form form =
      scale != 1.0F || problem->type == TP_U8 ? tp_logits_scaled : tp_logits_plain;
  bool widens_mask = false;
  if (mask->type != TP_NONE) {
    widens_mask = mask->column_stride != 1 || (mask->type != problem->type && mask->type != TP_F32);
    form = widens_mask || mask->type == TP_F32 ? tp_logits_masked_f32 : tp_logits_masked;
  }
  return (struct tp_softmax_job){
      .problem = problem,
      .kernels = kernels,
      .reader = kernels->readers[problem->type][form],
      .writer = kernels->writers[problem->type],
      .scale = scale,
      .logarithmic = (problem->flags & TP_SOFTMAX_LOG) != 0,
      .widens_mask = widens_mask,
      .stages_in_output = problem->type == TP_F32 && problem->output != problem->input,
  };
}

// One row's logits from `channel` on. A mask that needs widening is left in `staged`, where the
// passes read each vector before they replace it.
TP_INLINE struct tp_logits logits_of(const struct tp_softmax_job* job, size_t row, size_t channel,
                                     size_t count, float* staged) {
  const struct tp_softmax_problem* problem = job->problem;
  const size_t bytes = tp_type_bytes(problem->type);
  struct tp_logits logits = {
      .rows = 1,
      .channels = count,
      .input = (const char*)problem->input + (row * problem->input_stride + channel) * bytes,
      .input_stride = problem->input_stride * bytes,
      .scale = job->scale,
  };
  if (problem->mask.type != TP_NONE && count != 0) {
    const struct tp_matrix mask = tp_submatrix(&problem->mask, row, channel);
    logits.mask = mask.data;
    logits.mask_stride = mask.row_stride * tp_type_bytes(mask.type);
    if (job->widens_mask) {
      job->kernels->widen_mask(&mask, count, staged);
      logits.mask = (const char*)staged;
    }
  }
  return logits;
}

// The total of staged logits. Unless logarithms are wanted, their exponentials replace them.
static struct tp_exp_total total_of_staged(const struct tp_softmax_job* job, float* staged,
                                           size_t count, float maximum) {
  struct tp_exp_total total = {0};
  if (maximum != -INFINITY) {
    // Subtracting the maximum rounds, unless it is so large that the logits that count are close.
    const float power = tp_softmax_power(maximum);
    if (!job->logarithmic && fabsf(power) <= TP_SOFTMAX_MAX_POWER) {
      total.power = power;
    } else {
      total.shift = maximum;
    }
  }
  total.sum = job->kernels->exp_staged(staged, count, total.shift, total.power, !job->logarithmic);
  return total;
}

static struct tp_exp_total read_from_maximum(const struct tp_softmax_job* job, size_t row,
                                             size_t channel, size_t count, float* staged) {
  const struct tp_logits logits = logits_of(job, row, channel, count, staged);
  float maximum;
  job->reader->max(&logits, (struct tp_staged){staged, 0}, &maximum);
  return total_of_staged(job, staged, count, maximum);
}

// What stands for both 1 / sum and log(sum) in a row that is all masked.
static float masked_row_term(const struct tp_softmax_job* job) {
  return (job->problem->flags & TP_SOFTMAX_ZERO_MASKED_ROWS) != 0 ? 0.0F : NAN;
}

void tp_softmax_rows(const struct tp_softmax_job* job, size_t row, size_t rows, size_t channels,
                     size_t growth, float* scratch) {
  const struct tp_softmax_problem* problem = job->problem;
  const struct tp_results results = {tp_softmax_output(problem, row, 0),
                                     problem->output_stride * tp_type_bytes(problem->type),
                                     problem->channels};
  const struct tp_staged staged =
      scratch == NULL ? (struct tp_staged){(float*)results.data, problem->output_stride}
                      : (struct tp_staged){scratch, tp_align(channels + (rows - 1) * growth,
                                                             TP_CACHE_LINE / sizeof(float))};
  struct tp_logits logits = logits_of(job, row, 0, channels, staged.data);
  logits.rows = rows;
  logits.growth = growth;
  float references[TP_BLOCK_ROWS];
  float terms[TP_BLOCK_ROWS];

  if (job->logarithmic) {
    job->reader->max(&logits, staged, references);
    for (size_t i = 0; i < rows; i++) {
      const struct tp_exp_total total = total_of_staged(job, staged.data + i * staged.stride,
                                                        channels + i * growth, references[i]);
      references[i] = total.shift;
      terms[i] = total.sum != 0.0 ? logf((float)total.sum) : masked_row_term(job);
    }
    job->writer->subtract(&logits, staged, references, terms, &results);
    return;
  }

  job->reader->estimate(&logits, references);
  job->reader->exp(&logits, references, staged, terms);
  for (size_t i = 0; i < rows; i++) {
    if (terms[i] < SUM_LIMIT) {
      terms[i] = 1.0F / terms[i];
    } else {
      float* exps = staged.data + i * staged.stride;
      const float sum = (float)read_from_maximum(job, row + i, 0, channels + i * growth, exps).sum;
      terms[i] = sum != 0.0F ? 1.0F / sum : masked_row_term(job);
    }
  }
  job->writer->scale(&logits, staged, terms, &results);
}

struct tp_exp_total tp_softmax_read_segment(const struct tp_softmax_job* job, size_t row,
                                            size_t channel, size_t count, float* staged) {
  if (!job->logarithmic) {
    const struct tp_logits logits = logits_of(job, row, channel, count, staged);
    float power, sum;
    job->reader->estimate(&logits, &power);
    job->reader->exp(&logits, &power, (struct tp_staged){staged, 0}, &sum);
    if (sum < SUM_LIMIT) {
      return (struct tp_exp_total){.sum = sum, .power = power};
    }
  }
  return read_from_maximum(job, row, channel, count, staged);
}

// The base-2 logarithm of a's unit in units of b's.
static double unit_gap(struct tp_exp_total a, struct tp_exp_total b) {
  return ((double)a.shift - b.shift) * M_LOG2E + (a.power - b.power);
}

struct tp_exp_total tp_add_exp_totals(struct tp_exp_total a, struct tp_exp_total b) {
  if (a.sum == 0.0 || b.sum == 0.0) {  // Its unit means nothing.
    return a.sum == 0.0 ? b : a;
  }
  const double gap = unit_gap(a, b);
  if (gap > 0.0) {
    a.sum += b.sum * exp2(-gap);
    return a;
  }
  b.sum += a.sum * exp2(gap);
  return b;
}

void tp_softmax_write_segment(const struct tp_softmax_job* job, size_t row, size_t channel,
                              size_t count, size_t masked, float* staged, struct tp_exp_total own,
                              struct tp_exp_total whole) {
  const struct tp_logits shape = {.rows = 1, .channels = count};
  const struct tp_staged from = {staged, 0};
  const struct tp_results results = {tp_softmax_output(job->problem, row, channel), 0,
                                     count + masked};
  float term = masked_row_term(job);
  if (job->logarithmic) {
    term = whole.sum != 0.0 ? (float)log(whole.sum) : term;
    job->writer->subtract(&shape, from, &whole.shift, &term, &results);
    return;
  }
  if (whole.sum != 0.0) {
    double factor = (own.sum != 0.0 ? exp2(unit_gap(own, whole)) : 0.0) / whole.sum;
    if (factor < FLT_MIN && factor * own.sum >= FLT_MIN) {
      // f32 holds the results but not the factor, so apply it in two steps.
      const float first = (float)(1.0 / own.sum);
      const struct tp_results in_place = {(char*)staged, 0, count};
      job->kernels->writers[TP_F32]->scale(&shape, from, &first, &in_place);
      factor /= first;
    }
    term = (float)factor;
  }
  job->writer->scale(&shape, from, &term, &results);
}
