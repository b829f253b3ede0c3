// Runs the passes of kernels.h over blocks: several whole rows, or one segment of a long row.
#pragma once

#include "src/softmax/kernels.h"

// The most channels in a block. A longer row is cut into segments of this size.
enum { TP_BLOCK_CHANNELS = 8192 };

// A problem, with its passes chosen.
struct tp_softmax_job {
  const struct tp_softmax_problem* problem;
  const struct tp_softmax_kernels* kernels;
  const struct tp_softmax_reader* reader;
  const struct tp_softmax_writer* writer;
  size_t block_rows;
  float scale;
  bool logarithmic;
  bool consistent;  // The bits must not depend on the instruction set.
  // No reader takes the mask's type and strides, so each row of it is first copied as f32. Blocks
  // then have one row.
  bool widens_mask;
  bool can_stage_in_output;  // The output can hold staged values: it is f32, and is not the input.
};

// The sum of e^logit over some channels. It may be far outside the range of f64, so it is counted
// in a *unit* of 2^power * e^shift.
struct tp_exp_total {
  double sum;
  float power;
  float shift;
};

void tp_softmax_prepare(struct tp_softmax_job* job, const struct tp_softmax_kernels* kernels,
                        const struct tp_softmax_problem* problem);

static inline const char* tp_softmax_input(const struct tp_softmax_problem* problem, size_t row,
                                           size_t channel) {
  return (const char*)problem->input +
         (row * problem->input_stride + channel) * tp_type_bytes(problem->type);
}

static inline char* tp_softmax_output(const struct tp_softmax_problem* problem, size_t row,
                                      size_t channel) {
  return (char*)problem->output +
         (row * problem->output_stride + channel) * tp_type_bytes(problem->type);
}

// Does `rows` whole rows. The first has `channels` visible channels and each next one `growth`
// more, up to TP_BLOCK_CHANNELS. They are staged in `scratch`, or if that is NULL in their own
// output, which needs them to be a single block.
void tp_softmax_rows(const struct tp_softmax_job* job, size_t row, size_t rows, size_t channels,
                     size_t growth, float* scratch);

// Reads `count` channels of a row into `staged`, and returns their total.
struct tp_exp_total tp_softmax_read_segment(const struct tp_softmax_job* job, size_t row,
                                            size_t channel, size_t count, float* staged);

// Writes what tp_softmax_read_segment() staged, given its total and that of the row.
void tp_softmax_write_segment(const struct tp_softmax_job* job, size_t row, size_t channel,
                              size_t count, float* staged, struct tp_exp_total own,
                              struct tp_exp_total whole);

// Writes the channels from `visible` on, which causal masking hides, given the row's sum.
void tp_softmax_write_hidden(const struct tp_softmax_job* job, size_t row, size_t visible,
                             double sum);

struct tp_exp_total tp_add_exp_totals(struct tp_exp_total a, struct tp_exp_total b);
