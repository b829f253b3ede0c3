// Softmax and the norms, which work along the last axis.
#include "python/binding/call.h"

struct rows {
  size_t count;  // 0 if there are no elements.
  size_t channels;
  struct tp_matrix input;
  struct tp_matrix output;
  PyObject* result;
  pthreadpool_t threads;
};

static bool take_rows(struct call* call, PyObject* object, struct rows* rows) {
  struct array *x = take(call, object, "x"), *y;
  if (x == NULL) {
    return false;
  }
  if (x->shape.rank == 0) {
    PyErr_SetString(PyExc_ValueError, "x is a scalar, and must have an axis");
    return false;
  }
  if (!make_rows_contiguous(x) || !as_matrix(x, &rows->input)) {
    return false;
  }
  rows->channels = size_at(x, -1);
  rows->count = rows->channels != 0 ? count_rows(&x->shape) : 0;
  // The library refuses rows that overlap, as those of a broadcast array do.
  if (rows->input.row_stride < rows->channels && !(make_dense(x) && as_matrix(x, &rows->input))) {
    return false;
  }
  if ((y = new_like(call, x, &x->shape)) == NULL) {
    return false;
  }
  rows->result = y->object;
  return as_matrix(y, &rows->output) && find_threads(call, &rows->threads);
}

PyObject* softmax(struct call* call, PyObject* args) {
  PyObject* x;
  struct rows rows;
  if (!PyArg_ParseTuple(args, "O", &x) || !take_rows(call, x, &rows)) {
    return NULL;
  }
  const struct tp_softmax_problem problem = {.rows = rows.count,
                                             .channels = rows.channels,
                                             .type = rows.input.type,
                                             .input = rows.input.data,
                                             .input_stride = rows.input.row_stride,
                                             .output = (void*)rows.output.data,
                                             .output_stride = rows.output.row_stride};
  enum xnn_status status = xnn_status_success;
  if (rows.count != 0) {
    WITHOUT_GIL(status, tp_softmax(&problem, rows.threads));
  }
  return succeeded(status) ? Py_NewRef(rows.result) : NULL;
}

PyObject* norm(struct call* call, PyObject* args) {
  PyObject *x, *weight, *bias;
  int is_centred;
  struct rows rows;
  struct tp_norm_problem problem = {0};
  if (!PyArg_ParseTuple(args, "OOOfp", &x, &weight, &bias, &problem.epsilon, &is_centred) ||
      !take_rows(call, x, &rows) ||
      !take_per_column(call, weight, "weight", rows.channels, &problem.weight) ||
      !take_per_column(call, bias, "bias", rows.channels, &problem.bias)) {
    return NULL;
  }
  problem.rows = rows.count;
  problem.channels = rows.channels;
  problem.input = rows.input;
  problem.output = rows.output;
  enum xnn_status status = xnn_status_success;
  if (rows.count != 0) {
    WITHOUT_GIL(status, (is_centred ? tp_layer_norm : tp_rms_norm)(&problem, rows.threads));
  }
  return succeeded(status) ? Py_NewRef(rows.result) : NULL;
}
