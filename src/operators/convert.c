// Dynamic quantization: float rows to int8, with a zero point and a scale for each.
#include <string.h>

#include "src/base/error.h"
#include "src/base/parallel.h"
#include "src/gemm/costs.h"
#include "src/operators/check_overlap.h"
#include "src/operators/operator.h"
#include "src/packing/input.h"
#include "src/registry/registry.h"
#include "src/rows/converter.h"
#include "src/rows/quantizer.h"

// Rows are measured a group at a time, so that their scalar work overlaps while they stay in L1.
enum { GROUP_VALUES = 1024, TASKS_PER_THREAD = 4 };

struct convert {
  struct xnn_operator base;
  size_t rows;
  size_t channels;
  struct tp_matrix input;
  struct tp_matrix output;
  float* row_sums;
  struct xnn_quantization_params* params;
  size_t planned_threads;
  size_t group_rows;
  bool overwrites_input;  // The rows must then be done in order.
};

// How one run shares out the rows.
struct split {
  const struct convert* op;
  size_t threads;
  size_t task_rows;
};

static void run_task(const void* context, size_t task, void* scratch) {
  (void)scratch;
  const struct split* split = context;
  const struct convert* op = split->op;
  const size_t end = tp_min(op->rows, (task + 1) * split->task_rows);
  for (size_t first = task * split->task_rows; first < end; first += op->group_rows) {
    const size_t rows = tp_min(op->group_rows, end - first);
    const struct tp_matrix group = tp_submatrix(&op->input, first, 0);
    tp_choose_row_params(&op->params[first], &group, rows, op->channels);
    const struct tp_rows input = {group.data, group.row_stride * tp_type_bytes(group.type), rows,
                                  op->channels, group.type};
    char* output = (char*)tp_submatrix(&op->output, first, 0).data;
    tp_kernels.quantizer->to_qd8(output, op->output.row_stride, TP_I8, &input, &op->params[first]);
    for (size_t row = first; row < first + rows; row++, output += op->output.row_stride) {
      if (isnan(op->params[row].scale)) {  // Each architecture rounds NaN to an integer of its own.
        memset(output, 0, op->channels);
      }
      if (op->row_sums != NULL) {
        op->row_sums[row] = (float)tp_kernels.converter->sum(output, TP_I8, op->channels);
      }
    }
  }
}

// Nanoseconds on one thread.
static float serial_time(const struct convert* op) {
  return (float)op->rows *
         (10 + 6 * (float)op->channels / TP_READ(tp_costs.machine[tp_convert_rate]));
}

// A thread must have enough to do to repay waking it, and moving the rows between cores.
static struct split split_rows(const struct convert* op, size_t pool_threads) {
  const size_t available = op->overwrites_input ? 1 : tp_min(pool_threads, op->rows);
  const float repaid =
      available > 1 ? serial_time(op) / (4 * TP_READ(tp_costs.machine[tp_wake_time])) : 1;
  const size_t threads = tp_max(repaid < (float)available ? (size_t)repaid : available, 1);
  return (struct split){
      op, threads, threads > 1 ? tp_divide_up(op->rows, threads * TASKS_PER_THREAD) : op->rows};
}

static enum xnn_status run(const struct xnn_operator* base, pthreadpool_t pool) {
  const struct split split = split_rows((const struct convert*)base, tp_pool_threads(pool));
  const size_t tasks = split.threads > 1 ? tp_divide_up(split.op->rows, split.task_rows) : 1;
  return tp_run_tasks((struct tp_tasks){run_task, &split, tasks, split.threads, 0}, pool,
                      base->flags);
}

static void describe(const struct xnn_operator* base, struct tp_plan_info* info) {
  const struct convert* op = (const struct convert*)base;
  const struct split split = split_rows(op, op->planned_threads);
  *info = (struct tp_plan_info){tp_kernels.quantizer->name,
                                split.task_rows,
                                op->channels,
                                0,
                                split.threads,
                                1e-9 * (double)serial_time(op) / (double)split.threads};
}

static const struct tp_operator_class f16 = {"convert_nc_f16_qd8", run, describe, NULL, NULL};
static const struct tp_operator_class f32 = {"convert_nc_f32_qd8", run, describe, NULL, NULL};

static enum xnn_status reshape(const struct tp_operator_class* kind, xnn_operator_t base,
                               size_t rows, size_t channels, struct tp_matrix input,
                               size_t output_stride, pthreadpool_t pool) {
  TP_TRY(tp_operator_begin_reshape(base, kind));
  struct convert* op = (struct convert*)base;
  op->rows = rows;
  op->channels = channels;
  // As in XNNPACK, the strides of a single row are ignored.
  op->input = tp_row_major(input.type, NULL, rows > 1 ? input.row_stride : channels);
  op->output = tp_row_major(TP_I8, NULL, rows > 1 ? output_stride : channels);
  op->overwrites_input = false;
  if (rows != 0) {  // Rows of the input may overlap each other, so its stride can be anything.
    TP_TRY(tp_check_channels(channels, op->output.row_stride, "output"));
  }
  TP_TRY(tp_check_extent(&op->input, rows, channels, "input"));
  TP_TRY(tp_check_extent(&op->output, rows, channels, "output"));
  op->planned_threads = tp_pool_threads(pool);
  op->group_rows = tp_divide_up(GROUP_VALUES, tp_max(channels, 1));
  tp_operator_end_reshape(base, rows == 0);
  return xnn_status_success;
}

// Whether working from the first value to the last would overwrite one that is still to be read.
// Bytes are narrower than floats, so an output row that starts no later than its input stays
// behind.
static bool overtakes_input(const struct convert* op) {
  for (size_t row = 0; row < op->rows; row++) {
    const struct tp_matrix output = tp_submatrix(&op->output, row, 0);
    const uintptr_t input_start = (uintptr_t)tp_submatrix(&op->input, row, 0).data;
    const size_t first_at_risk = (uintptr_t)output.data <= input_start ? row + 1 : row;
    const struct tp_matrix unread = tp_submatrix(&op->input, first_at_risk, 0);
    if (tp_overlap(tp_matrix_footprint(&output, 1, op->channels),
                   tp_matrix_footprint(&unread, op->rows - first_at_risk, op->channels))) {
      return true;
    }
  }
  return false;
}

static enum xnn_status check_buffers(struct convert* op) {
  TP_TRY(tp_check_pointer(op->input.data, "input"));
  TP_TRY(tp_check_pointer(op->output.data, "output"));
  TP_TRY(tp_check_pointer(op->params, "quantization_params"));
  const struct tp_footprint input = tp_matrix_footprint(&op->input, op->rows, op->channels);
  const struct tp_footprint output = tp_matrix_footprint(&op->output, op->rows, op->channels);
  const struct tp_footprint params = tp_array_footprint(op->params, op->rows * sizeof(*op->params));
  TP_TRY(tp_check_apart(params, "quantization_params", input, "input"));
  TP_TRY(tp_check_apart(params, "quantization_params", output, "output"));
  if (op->row_sums != NULL) {
    const struct tp_footprint sums = tp_array_footprint(op->row_sums, op->rows * sizeof(float));
    TP_TRY(tp_check_apart(sums, "row_sum", input, "input"));
    TP_TRY(tp_check_apart(sums, "row_sum", output, "output"));
    TP_TRY(tp_check_apart(sums, "row_sum", params, "quantization_params"));
  }
  op->overwrites_input = tp_overlap(output, input);
  if (op->overwrites_input && overtakes_input(op)) {
    return TP_FAIL(invalid_parameter, "output overlaps input that would still have to be read");
  }
  return xnn_status_success;
}

static enum xnn_status setup(const struct tp_operator_class* kind, xnn_operator_t base,
                             const void* input, int8_t* output, float* row_sums,
                             struct xnn_quantization_params* params) {
  TP_TRY(tp_operator_begin_setup(base, kind));
  struct convert* op = (struct convert*)base;
  op->input.data = input;
  op->output.data = output;
  op->row_sums = row_sums;
  op->params = params;
  if (op->rows != 0) {
    TP_TRY(check_buffers(op));
  }
  base->state = tp_state_ready;
  return xnn_status_success;
}

#define CONVERT_CALLS(name, type, element_t)                                                   \
  enum xnn_status xnn_create_convert_nc_##name##_qd8(uint32_t flags, xnn_operator_t* op_out) { \
    return tp_operator_create(&(name), sizeof(struct convert), flags, op_out);                 \
  }                                                                                            \
  enum xnn_status xnn_reshape_convert_nc_##name##_qd8(                                         \
      xnn_operator_t op, size_t batch_size, size_t channels, size_t input_stride,              \
      size_t output_stride, pthreadpool_t threadpool) {                                        \
    return reshape(&(name), op, batch_size, channels, tp_row_major(type, NULL, input_stride),  \
                   output_stride, threadpool);                                                 \
  }                                                                                            \
  enum xnn_status xnn_setup_convert_nc_##name##_qd8(                                           \
      xnn_operator_t op, const element_t* input, int8_t* output, float* row_sum,               \
      struct xnn_quantization_params* quantization_params) {                                   \
    return setup(&(name), op, input, output, row_sum, quantization_params);                    \
  }

CONVERT_CALLS(f16, TP_F16, void)
CONVERT_CALLS(f32, TP_F32, float)
