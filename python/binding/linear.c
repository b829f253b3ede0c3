// Packed weights, and products with a list of steps.
#include "python/binding/call.h"
#include "src/base/error.h"
#include "src/packing/copy.h"

// ---- Packed weights ----

static const char capsule_name[] = "tilepack.weights";

struct weights {
  struct tp_weights* packed;  // NULL if there are no weights, since the library packs none.
  size_t n;
  size_t k;
};

static void delete_weights(PyObject* capsule) {
  struct weights* weights = PyCapsule_GetPointer(capsule, capsule_name);
  tp_delete_weights(weights->packed);
  PyMem_Free(weights);
}

// Describes an [n][k] array as the right side of a product.
static bool take_weights(struct call* call, PyObject* object, struct weights* sizes,
                         struct tp_matrix* matrix) {
  const struct array* array = take(call, object, "weight");
  if (array == NULL) {
    return false;
  }
  if (array->shape.rank != 2) {
    PyErr_Format(PyExc_ValueError, "weight has %d axes, and must be [N][K]", array->shape.rank);
    return false;
  }
  *sizes = (struct weights){NULL, size_at(array, 0), size_at(array, 1)};
  *matrix = tp_strided(array->type, array->data, stride_at(array, 1), stride_at(array, 0));
  return true;
}

static enum xnn_status quantize(struct weights* weights, struct tp_matrix matrix, int bits) {
  enum { BLOCK = 32 };
  const enum tp_quantization format = bits == 8 ? TP_QC8W : TP_QB4W;
  const size_t k = weights->k, n = weights->n;
  // Enough for either format.
  void *values = calloc(n, k), *scales = calloc(n, tp_divide_up(k, BLOCK) * sizeof(float));
  enum xnn_status status = xnn_status_out_of_memory;
  if (values == NULL || scales == NULL) {
    tp_set_last_error("out of memory for the quantized weights");
  } else if ((status = tp_quantize_weights(format, k, n, BLOCK, matrix, values, scales)) ==
             xnn_status_success) {
    status = tp_pack_quantized_weights(format, k, n, BLOCK, values, scales, &weights->packed);
  }
  free(values);
  free(scales);
  return status;
}

PyObject* pack(struct call* call, PyObject* args) {
  PyObject* object;
  int is_fast, bits, for_any_input;
  struct weights weights;
  struct tp_matrix matrix;
  if (!PyArg_ParseTuple(args, "Opip", &object, &is_fast, &bits, &for_any_input) ||
      !take_weights(call, object, &weights, &matrix)) {
    return NULL;
  }
  enum xnn_status status = xnn_status_success;
  if (weights.k != 0 && weights.n != 0) {
    const uint32_t flags = is_fast ? TP_FLAG_FAST_F16 | TP_FLAG_FAST_F32 : 0;
    const bool widens = for_any_input && tp_type_in(matrix.type, TP_FLOAT_TYPES);
    const enum tp_type input_type = widens ? TP_F32 : matrix.type;
    WITHOUT_GIL(status, bits != 0 ? quantize(&weights, matrix, bits)
                                  : tp_pack_weights(weights.k, weights.n, matrix, input_type, flags,
                                                    &weights.packed));
  }
  if (!succeeded(status)) {
    return NULL;
  }
  struct weights* kept = PyMem_Malloc(sizeof(*kept));
  PyObject* capsule = kept != NULL ? PyCapsule_New(kept, capsule_name, delete_weights) : NULL;
  if (capsule == NULL) {
    tp_delete_weights(weights.packed);
    PyMem_Free(kept);
    return PyErr_NoMemory();
  }
  *kept = weights;
  return capsule;
}

PyObject* packed_size(struct call* call, PyObject* args) {
  (void)call;
  PyObject* capsule;
  const struct weights* weights =
      PyArg_ParseTuple(args, "O", &capsule) ? PyCapsule_GetPointer(capsule, capsule_name) : NULL;
  return weights != NULL ? PyLong_FromSize_t(tp_weights_size(weights->packed)) : NULL;
}

// Row i of `out` becomes row indices[i] of the weights, or without indices row i.
static enum xnn_status copy_rows(const struct weights* weights, const struct tp_matrix* indices,
                                 const struct tp_matrix* out, size_t count, float* row) {
  for (size_t i = 0; i < count && weights->k != 0; i++) {
    const size_t index =
        indices->type == TP_NONE ? i : *(const uint32_t*)tp_submatrix(indices, 0, i).data;
    TP_TRY(tp_read_weights_row(weights->packed, index, row));
    const struct tp_matrix target = tp_submatrix(out, i, 0);
    tp_scatter(&target, row, 0, TP_F32, 1, weights->k);
  }
  return xnn_status_success;
}

PyObject* read_rows(struct call* call, PyObject* args) {
  PyObject *capsule, *indices_object, *out_object;
  const struct weights* weights;
  struct array *out, *indices;
  struct tp_matrix rows, chosen = {0};
  if (!PyArg_ParseTuple(args, "OOO", &capsule, &indices_object, &out_object) ||
      (weights = PyCapsule_GetPointer(capsule, capsule_name)) == NULL ||
      (out = borrow(call, out_object, "out")) == NULL) {
    return NULL;
  }
  struct shape shape = {2, {(Py_ssize_t)weights->n, (Py_ssize_t)weights->k}};
  if (indices_object != Py_None) {
    if ((indices = take(call, indices_object, "indices")) == NULL) {
      return NULL;
    }
    if (indices->type != TP_I32 || indices->shape.rank != 1) {
      return PyErr_Format(PyExc_TypeError, "indices must be a vector of int32");
    }
    shape.sizes[0] = size_at(indices, 0);
    chosen = tp_strided(TP_I32, indices->data, 0, stride_at(indices, 0));
  }
  if (!same_shape(&out->shape, &shape) || !is_matrix(out) || !as_matrix(out, &rows) ||
      !tp_type_in(out->type, TP_FLOAT_TYPES)) {
    fail_on_shape(out, "and must be floats of shape", &shape);
    return NULL;
  }
  float* row = PyMem_Malloc(weights->k * sizeof(float));
  if (row == NULL) {
    return PyErr_NoMemory();
  }
  enum xnn_status status;
  WITHOUT_GIL(status, copy_rows(weights, &chosen, &rows, shape.sizes[0], row));
  PyMem_Free(row);
  return succeeded(status) ? Py_NewRef(out_object) : NULL;
}

// ---- Products ----

// Gives a product its weights, which are packed or an [n][k] array.
static bool take_factor(struct call* call, PyObject* object, enum tp_type input_type,
                        struct tp_step* step, struct weights* sizes) {
  if (PyCapsule_IsValid(object, capsule_name)) {
    *sizes = *(const struct weights*)PyCapsule_GetPointer(object, capsule_name);
    step->weights = sizes->packed;
    step->y = tp_row_major(sizes->packed != NULL ? TP_NONE : input_type, NULL, 0);
  } else if (!take_weights(call, object, sizes, &step->y)) {
    return false;
  }
  step->k = step->weights == NULL && step->kind == TP_PRODUCT ? sizes->k : 0;
  return true;
}

// An operand is a float, or an array that broadcasts to the result. None leaves it as it is.
static bool take_operand(struct call* call, PyObject* object, const struct shape* shape,
                         struct tp_matrix* operand) {
  if (object == Py_None) {
    return true;
  }
  if (PyFloat_Check(object)) {
    *operand = tp_constant(PyFloat_AsDouble(object));
    return true;
  }
  struct array* array = take(call, object, "residual");
  return array != NULL && broadcast(array, shape) && as_matrix(array, operand);
}

// `tuple` is (kind, operand), or (MULTIPLY_PRODUCT, bias, weights).
static bool take_step(struct call* call, PyObject* tuple, const struct array* x,
                      const struct shape* shape, struct tp_step* step) {
  int kind;
  PyObject *operand, *factor = NULL;
  if (!PyArg_ParseTuple(tuple, "iO|O", &kind, &operand, &factor)) {
    return false;
  }
  *step = tp_activation((enum tp_step_kind)kind);
  if (factor == NULL) {
    return take_operand(call, operand, shape, &step->x);
  }
  struct weights sizes;
  step->x = tp_constant(0);
  return take_factor(call, factor, x->type, step, &sizes) &&
         take_per_column(call, operand, "bias", shape->sizes[shape->rank - 1], &step->x);
}

static struct array* borrow_out(struct call* call, PyObject* object, const struct shape* shape) {
  struct array* out = borrow(call, object, "out");
  if (out != NULL && out->is_read_only) {
    PyErr_SetString(PyExc_ValueError, "out is read-only");
    return NULL;
  }
  return out != NULL &&
                 (same_shape(&out->shape, shape) || fail_on_shape(out, "but the result has", shape))
             ? out
             : NULL;
}

PyObject* linear(struct call* call, PyObject* args) {
  PyObject *x_object, *factor, *bias, *later_steps, *out_object;
  struct array* x;
  if (!PyArg_ParseTuple(args, "OOOO!O", &x_object, &factor, &bias, &PyTuple_Type, &later_steps,
                        &out_object) ||
      (x = take(call, x_object, "x")) == NULL) {
    return NULL;
  }
  const Py_ssize_t later_count = PyTuple_Size(later_steps);
  if (later_count > MAX_LATER_STEPS) {
    return PyErr_Format(PyExc_ValueError, "there are over %d steps", MAX_LATER_STEPS);
  }
  struct tp_step steps[MAX_LATER_STEPS + 3];
  steps[0] = tp_start(tp_constant(0));
  steps[1] = tp_activation(TP_PRODUCT);
  struct weights sizes;
  if (!take_factor(call, factor, x->type, &steps[1], &sizes)) {
    return NULL;
  }
  if (x->shape.rank == 0 || (size_t)size_at(x, -1) != sizes.k) {
    fail_on_shape(x, "which does not end in the K of weights of shape",
                  &(struct shape){2, {(Py_ssize_t)sizes.n, (Py_ssize_t)sizes.k}});
    return NULL;
  }
  struct shape shape = x->shape;
  shape.sizes[shape.rank - 1] = (Py_ssize_t)sizes.n;
  bool ready =
      as_matrix(x, &steps[1].x) && take_per_column(call, bias, "bias", sizes.n, &steps[0].x);
  for (Py_ssize_t i = 0; ready && i < later_count; i++) {
    ready = take_step(call, PyTuple_GetItem(later_steps, i), x, &shape, &steps[2 + i]);
  }
  struct array* out = !ready                  ? NULL
                      : out_object != Py_None ? borrow_out(call, out_object, &shape)
                                              : new_like(call, x, &shape);
  // An `out` that the library cannot address is filled from a dense result.
  struct array* target = out == NULL || is_matrix(out) ? out : new_like(call, out, &shape);
  struct tp_step* store = &steps[2 + later_count];
  *store = tp_activation(TP_STORE);
  pthreadpool_t threads;
  if (target == NULL || !as_matrix(target, &store->x) || !find_threads(call, &threads)) {
    return NULL;
  }
  const size_t m = count_rows(&shape);
  enum xnn_status status = xnn_status_success;
  if (m != 0 && sizes.n != 0) {
    WITHOUT_GIL(status, tp_gemm(m, sizes.n, steps, later_count + 3, 0, threads));
  }
  if (!succeeded(status)) {
    return NULL;
  }
  if (target != out) {
    copy_array(out, target);
  }
  return Py_NewRef(out->object);
}
