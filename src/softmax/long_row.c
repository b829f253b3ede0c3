// A long row is cut into parts that depend on its length alone. One round reads each part and
// totals it, the totals are added in order, and a second round writes each part.
#include "src/softmax/long_row.h"

#include <stdatomic.h>

#include "src/base/parallel.h"
#include "src/base/scratch.h"

enum { MAX_PARTS = TP_SCRATCH_BYTES / sizeof(float) / TP_BLOCK_CHANNELS };

struct long_row {
  const struct tp_softmax_job* job;
  size_t row;
  size_t visible;
  size_t part_channels;
  size_t parts;
  size_t tasks;
  // The whole row between the rounds, if each part is one segment. A longer row is read twice.
  float* kept;
  struct tp_exp_total* totals;  // By part.
  struct tp_exp_total whole;
};

static struct long_row cut(const struct tp_softmax_job* job, size_t row,
                           struct tp_exp_total* totals) {
  const size_t visible = tp_visible_channels(job->problem, row);
  const size_t part_channels = tp_round_up(tp_divide_up(visible, MAX_PARTS), TP_BLOCK_CHANNELS);
  return (struct long_row){.job = job,
                           .row = row,
                           .visible = visible,
                           .part_channels = part_channels,
                           .parts = tp_divide_up(visible, part_channels),
                           .tasks = 1,
                           .totals = totals};
}

static bool can_keep(const struct long_row* row) { return row->part_channels == TP_BLOCK_CHANNELS; }

// Where the row can be staged in its own output, or NULL.
static float* staging_output(const struct long_row* row) {
  const bool has_room = (row->visible - 1) % TP_BLOCK_CHANNELS + 1 >= TP_MIN_STAGED;
  return can_keep(row) && row->job->stages_in_output && has_room
             ? (float*)tp_softmax_output(row->job->problem, row->row, 0)
             : NULL;
}

// Does one round for one task's parts. Only a row that is not kept needs `scratch`.
static void do_round(const struct long_row* row, size_t task, bool writes, float* scratch) {
  const struct tp_softmax_job* job = row->job;
  const size_t first = task * row->parts / row->tasks;
  const size_t parts = (task + 1) * row->parts / row->tasks - first;
  for (size_t i = 0; i < parts; i++) {
    // Writing starts with what was read last, which is still in cache.
    const size_t part = first + (writes ? parts - 1 - i : i);
    const size_t end = tp_min((part + 1) * row->part_channels, row->visible);
    struct tp_exp_total total = {0};
    for (size_t channel = part * row->part_channels; channel < end; channel += TP_BLOCK_CHANNELS) {
      const size_t count = tp_min(end - channel, TP_BLOCK_CHANNELS);
      float* staged = row->kept != NULL ? row->kept + channel : scratch;
      const struct tp_exp_total own =
          writes && row->kept != NULL
              ? row->totals[part]
              : tp_softmax_read_segment(job, row->row, channel, count, staged);
      if (writes) {
        tp_softmax_write_segment(job, row->row, channel, count, staged, own, row->whole);
      } else {
        total = tp_add_exp_totals(total, own);
      }
    }
    if (!writes) {
      row->totals[part] = total;
    } else if (end == row->visible) {
      tp_softmax_write_hidden(job, row->row, end, row->whole.sum);
    }
  }
}

static struct tp_exp_total add_parts(const struct long_row* row) {
  struct tp_exp_total whole = {0};
  for (size_t part = 0; part < row->parts; part++) {
    whole = tp_add_exp_totals(whole, row->totals[part]);
  }
  return whole;
}

void tp_softmax_long_row(const struct tp_softmax_job* job, size_t index, float* scratch) {
  struct tp_exp_total totals[MAX_PARTS];
  struct long_row row = cut(job, index, totals);
  row.kept = staging_output(&row);
  if (row.kept == NULL && can_keep(&row)) {
    row.kept = scratch;
  }
  do_round(&row, 0, false, scratch);
  row.whole = add_parts(&row);
  do_round(&row, 0, true, scratch);
}

static void do_shared_round(const struct long_row* row, size_t task, bool writes) {
  float* scratch = row->kept == NULL ? tp_scratch_acquire() : NULL;
  do_round(row, task, writes, scratch);
  if (scratch != NULL) {
    tp_scratch_release(scratch);
  }
}

static void read_task(const void* context, size_t task) { do_shared_round(context, task, false); }

static void write_task(const void* context, size_t task) {
  // Each task adds the totals for itself, so the sum is taken in the kernels' floating-point mode.
  struct long_row row = *(const struct long_row*)context;
  row.whole = add_parts(&row);
  do_shared_round(&row, task, true);
}

// Callers that hold a scratch block while they wait for a pool. Most blocks must stay free for the
// tasks that they may be waiting behind; any further caller reads its row twice instead.
enum { MAX_HOLDERS = 4 };
static atomic_int holders;

void tp_softmax_share_row(const struct tp_softmax_job* job, size_t index, size_t threads,
                          pthreadpool_t pool, uint32_t flags) {
  struct tp_exp_total totals[MAX_PARTS];
  struct long_row row = cut(job, index, totals);
  row.tasks = tp_min(threads, row.parts);
  row.kept = staging_output(&row);
  const bool wants_block = row.kept == NULL && can_keep(&row);
  if (wants_block) {
    row.kept = holders++ < MAX_HOLDERS ? tp_scratch_acquire() : NULL;
  }
  tp_run_tasks(read_task, &row, row.tasks, threads, pool, 0);
  tp_run_tasks(write_task, &row, row.tasks, threads, pool, flags);
  if (wants_block) {
    if (row.kept != NULL) {
      tp_scratch_release(row.kept);
    }
    holders--;
  }
}
