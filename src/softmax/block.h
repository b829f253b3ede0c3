// A block is what stays in the first-level cache between passes: several rows, or part of one.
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
  bool widens_mask;       // No reader takes the mask as it is, so blocks have one row.
  bool stages_in_output;  // The output is f32, and is not the input.
};

// The sum of e^logit over some channels, as sum * 2^power * e^shift.
struct tp_exp_total {
  double sum;
  float power;
  float shift;
};

void tp_softmax_prepare(struct tp_softmax_job* job, const struct tp_softmax_kernels* kernels,
                        const struct tp_softmax_problem* problem);

// How many channels of a row causal masking leaves.
static inline size_t tp_visible_channels(const struct tp_softmax_problem* problem, size_t row) {
  if ((problem->flags & TP_SOFTMAX_CAUSAL) == 0 ||
      problem->causal_offset >= (ptrdiff_t)problem->channels) {
    return problem->channels;
  }
  const ptrdiff_t visible = (ptrdiff_t)row + problem->causal_offset + 1;
  return visible > 0 ? tp_min((size_t)visible, problem->channels) : 0;
}

static inline char* tp_softmax_output(const struct tp_softmax_problem* problem, size_t row,
                                      size_t channel) {
  return (char*)problem->output +
         (row * problem->output_stride + channel) * tp_type_bytes(problem->type);
}

// Does whole rows: the first has `channels` visible ones and each next `growth` more, up to
// TP_BLOCK_CHANNELS. They are staged in `scratch`; one block may pass NULL to use its output.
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
