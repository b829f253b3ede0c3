// A long row is cut into *parts*, each of one or more segments of TP_BLOCK_CHANNELS. One round
// reads each part and totals it, the totals are added in order, and a second round writes each
// part. The cuts depend on the row's length alone, so its bits do not depend on how threads share
// the parts.
#include "src/softmax/long_row.h"

#include <stdatomic.h>

#include "src/base/error.h"
#include "src/base/parallel.h"

enum { MAX_PARTS = 128 };

struct long_row {
  const struct tp_softmax_job* job;
  size_t row;
  size_t visible;
  size_t part_channels;
  size_t parts;
  size_t tasks;
  // Holds the whole row's staged values between the rounds, if each part is one segment. For a
  // longer row it is NULL, and the second round reads the input again.
  float* kept;
  struct tp_exp_total* totals;  // By part.
  struct tp_exp_total whole;
};

static struct long_row cut(const struct tp_softmax_job* job, size_t row,
                           struct tp_exp_total* totals) {
  const size_t visible = tp_visible_channels(job->problem, row);
  const size_t part_channels =
      tp_max(tp_round_up(tp_divide_up(visible, MAX_PARTS), TP_BLOCK_CHANNELS), TP_BLOCK_CHANNELS);
  return (struct long_row){.job = job,
                           .row = row,
                           .visible = visible,
                           .part_channels = part_channels,
                           .parts = tp_divide_up(visible, part_channels),
                           .tasks = 1,
                           .totals = totals};
}

static bool can_keep(const struct long_row* row) { return row->part_channels == TP_BLOCK_CHANNELS; }

// The row's own output if it can be staged there, or NULL. The last segment must not be too short.
static float* staging_output(const struct long_row* row) {
  const bool has_room = (row->visible - 1) % TP_BLOCK_CHANNELS + 1 >= TP_MIN_STAGED;
  return can_keep(row) && row->job->can_stage_in_output && has_room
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

size_t tp_softmax_long_row_bytes(size_t channels) {
  return tp_align(tp_min(channels, (size_t)MAX_PARTS * TP_BLOCK_CHANNELS), TP_MIN_STAGED) *
         sizeof(float);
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

// All that the tasks which share a row need. It holds copies and not pointers, to lie in few cache
// lines: fetching one from another core takes as long as a thousand channels.
struct shared_row {
  _Alignas(TP_CACHE_LINE) struct long_row row;
  struct tp_softmax_job job;
  struct tp_softmax_problem problem;
  _Alignas(TP_CACHE_LINE) atomic_size_t tasks_read;
  _Alignas(TP_CACHE_LINE) bool unwritten[MAX_PARTS];  // By task.
};

static void do_shared_round(struct long_row row, size_t task, bool writes, float* scratch) {
  if (writes) {  // Each task adds the totals itself, in the kernels' floating-point mode.
    row.whole = add_parts(&row);
  }
  do_round(&row, task, writes, scratch);
}

// Waking the pool again would cost much of the gain, so a task that sees the others finish reading
// goes straight on to write. They may not even have started, so it polls only for about as long as
// its own reading took, and otherwise leaves its writing to a second round.
static void read_and_try_to_write(const void* context, size_t task, void* scratch) {
  struct shared_row* shared = (struct shared_row*)context;
  const struct long_row row = shared->row;
  do_shared_round(row, task, false, scratch);
  size_t tasks_read = ++shared->tasks_read;
  for (size_t polls = row.visible / row.tasks / 4; tasks_read < row.tasks && polls != 0; polls--) {
    tasks_read = atomic_load_explicit(&shared->tasks_read, memory_order_acquire);
  }
  if (tasks_read == row.tasks) {
    do_shared_round(row, task, true, scratch);
  } else {
    shared->unwritten[task] = true;
  }
}

static void write_if_unwritten(const void* context, size_t task, void* scratch) {
  const struct shared_row* shared = context;
  if (shared->unwritten[task]) {
    do_shared_round(shared->row, task, true, scratch);
  }
}

static void share_row(const struct tp_softmax_job* job, size_t index, const struct tp_team* team,
                      uint32_t flags) {
  _Alignas(TP_CACHE_LINE) struct tp_exp_total totals[MAX_PARTS];
  struct shared_row shared = {
      .row = cut(job, index, totals), .job = *job, .problem = *job->problem};
  struct long_row* row = &shared.row;
  row->job = &shared.job;
  shared.job.problem = &shared.problem;
  row->tasks = tp_min(team->workers, row->parts);
  row->kept = staging_output(row);
  if (row->kept == NULL && can_keep(row)) {
    row->kept = (float*)team->shared;
  }
  tp_run_round(team, read_and_try_to_write, &shared, row->tasks, flags);
  size_t unwritten = 0;
  for (size_t task = 0; task < row->tasks; task++) {
    unwritten += shared.unwritten[task];
  }
  if (unwritten != 0) {
    tp_run_round(team, write_if_unwritten, &shared, row->tasks, flags);
  }
}

enum xnn_status tp_softmax_share_rows(const struct tp_softmax_job* job, size_t threads,
                                      pthreadpool_t pool) {
  const struct tp_softmax_problem* problem = job->problem;
  struct tp_team team;
  TP_TRY(tp_form_team(&team, pool, threads, TP_BLOCK_CHANNELS * sizeof(float),
                      tp_softmax_long_row_bytes(problem->channels)));
  for (size_t row = 0; row < problem->rows; row++) {
    share_row(job, row, &team, row + 1 == problem->rows ? problem->flags : 0);
  }
  tp_release_team(&team);
  return xnn_status_success;
}
