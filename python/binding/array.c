// Arrays from NumPy, and from PyTorch through DLPack.
#include "python/binding/call.h"
#include "python/binding/dlpack.h"
#include "python/binding/numpy.h"
#include "src/base/matrix.h"
#include "src/packing/copy.h"

// `letter` is NumPy's, which has none for bf16.
static const struct {
  enum tp_type type;
  char letter;
  uint8_t dlpack_code;
} types[] = {{TP_F32, 'f', DLPACK_FLOAT}, {TP_F16, 'e', DLPACK_FLOAT}, {TP_F64, 'd', DLPACK_FLOAT},
             {TP_I32, 'i', DLPACK_INT},   {TP_U8, '?', DLPACK_BOOL},   {TP_BF16, 0, DLPACK_BFLOAT}};

static PyTypeObject* numpy_type;
static numpy_empty_fn* numpy_empty;
static PyObject* numpy_dtypes[TP_I32 + 1];
static PyObject* new_empty_name;
static const struct dlpack_exchange_api* torch_api;

bool connect_numpy(void) {
  PyObject* numpy = PyImport_ImportModule("numpy._core._multiarray_umath");
  PyObject* capsule = numpy != NULL ? PyObject_GetAttrString(numpy, "_ARRAY_API") : NULL;
  const uintptr_t* api = capsule != NULL ? PyCapsule_GetPointer(capsule, NULL) : NULL;
  if (api != NULL && ((unsigned (*)(void))api[NUMPY_ABI_VERSION])() >> 24 != 2) {
    PyErr_SetString(PyExc_ImportError, "Tilepack knows the binary interface of NumPy 2 only");
  } else if (api != NULL) {
    numpy_type = (PyTypeObject*)api[NUMPY_ARRAY_TYPE];
    numpy_empty = (numpy_empty_fn*)api[NUMPY_EMPTY];
  }
  for (size_t i = 0; !PyErr_Occurred() && types[i].letter != 0; i++) {
    numpy_dtypes[types[i].type] = PyObject_CallMethod(numpy, "dtype", "C", types[i].letter);
  }
  Py_XDECREF(capsule);
  Py_XDECREF(numpy);
  return !PyErr_Occurred();
}

bool connect_torch_tensors(PyObject* exchange_api) {
  const struct dlpack_exchange_api* api = PyCapsule_GetPointer(exchange_api, "dlpack_exchange_api");
  if (api == NULL || (new_empty_name = PyUnicode_InternFromString("new_empty")) == NULL) {
    return false;
  }
  if (api->major_version != DLPACK_MAJOR_VERSION) {
    PyErr_Format(PyExc_ImportError, "this PyTorch has DLPack %u, and Tilepack knows only %d",
                 api->major_version, DLPACK_MAJOR_VERSION);
    return false;
  }
  torch_api = api;
  return true;
}

// ---- Shapes ----

static Py_ssize_t element_bytes(const struct array* array) {
  return (Py_ssize_t)tp_type_bytes(array->type);
}

Py_ssize_t size_at(const struct array* array, int axis) {
  return array->shape.sizes[axis < 0 ? axis + array->shape.rank : axis];
}

size_t stride_at(const struct array* array, int axis) {
  return (size_t)(array->strides[axis < 0 ? axis + array->shape.rank : axis] /
                  element_bytes(array));
}

size_t count_rows(const struct shape* shape) {
  size_t rows = 1;
  for (int axis = 0; axis < shape->rank - 1; axis++) {
    rows = tp_size_product(rows, (size_t)shape->sizes[axis]);
  }
  return rows;
}

static size_t count_elements(const struct array* array) {
  return tp_size_product(count_rows(&array->shape), array->shape.rank ? size_at(array, -1) : 1);
}

bool same_shape(const struct shape* a, const struct shape* b) {
  return a->rank == b->rank && memcmp(a->sizes, b->sizes, a->rank * sizeof(a->sizes[0])) == 0;
}

static PyObject* to_tuple(const struct shape* shape) {
  PyObject* tuple = PyTuple_New(shape->rank);
  for (int axis = 0; tuple != NULL && axis < shape->rank; axis++) {
    PyObject* size = PyLong_FromSsize_t(shape->sizes[axis]);
    if (size == NULL || PyTuple_SetItem(tuple, axis, size) != 0) {
      Py_CLEAR(tuple);
    }
  }
  return tuple;
}

bool fail_on_shape(const struct array* array, const char* relation, const struct shape* other) {
  PyObject *own = to_tuple(&array->shape), *wanted = own != NULL ? to_tuple(other) : NULL;
  if (wanted != NULL) {
    PyErr_Format(PyExc_ValueError, "%s has shape %R, %s %R", array->name, own, relation, wanted);
  }
  Py_XDECREF(own);
  Py_XDECREF(wanted);
  return false;
}

bool broadcast(struct array* array, const struct shape* shape) {
  const int added = shape->rank - array->shape.rank;
  bool fits = added >= 0;
  for (int axis = 0; fits && axis < array->shape.rank; axis++) {
    fits = size_at(array, axis) == 1 || size_at(array, axis) == shape->sizes[axis + added];
  }
  if (!fits) {
    return fail_on_shape(array, "which does not broadcast to", shape);
  }
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    const bool repeats = axis < added || size_at(array, axis - added) != shape->sizes[axis];
    array->strides[axis] = repeats ? 0 : array->strides[axis - added];
  }
  array->shape = *shape;
  return true;
}

// ---- Copies ----

// The library's strides count whole elements, forwards.
static bool is_addressable(const struct array* array) {
  const Py_ssize_t low_bits = element_bytes(array) - 1;
  bool holds = ((uintptr_t)array->data & low_bits) == 0;
  for (int axis = 0; axis < array->shape.rank; axis++) {
    holds &= array->strides[axis] >= 0 && (array->strides[axis] & low_bits) == 0;
  }
  return holds;
}

TP_INLINE void copy_elements(size_t bytes, char* to, Py_ssize_t to_stride, const char* from,
                             Py_ssize_t from_stride, Py_ssize_t count) {
  for (Py_ssize_t i = 0; i < count; i++) {
    memcpy(to + i * to_stride, from + i * from_stride, bytes);
  }
}

struct copy {
  struct array to;
  struct array from;
  bool transposes;  // The last axis is contiguous in `to`, and the one before it in `from`.
};

static void copy_axis(const struct copy* copy, char* target, const char* source, int axis) {
  const struct array *to = &copy->to, *from = &copy->from;
  const Py_ssize_t bytes = element_bytes(to);
  if (axis == to->shape.rank) {
    memcpy(target, source, bytes);
    return;
  }
  const Py_ssize_t count = size_at(to, axis), step = to->strides[axis], skip = from->strides[axis];
  const bool is_last = axis == to->shape.rank - 1;
  if (copy->transposes && axis == to->shape.rank - 2) {
    const struct tp_matrix columns = tp_column_major(from->type, source, stride_at(from, -1));
    tp_gather(target, step, to->type, &columns, count, size_at(to, -1));
  } else if (is_last && step == bytes && skip == bytes) {
    memcpy(target, source, count * bytes);
  } else if (is_last && bytes == sizeof(float)) {  // A constant size makes each copy one move.
    copy_elements(sizeof(float), target, step, source, skip, count);
  } else if (is_last && bytes == sizeof(uint16_t)) {
    copy_elements(sizeof(uint16_t), target, step, source, skip, count);
  } else {
    for (Py_ssize_t i = 0; i < count; i++) {
      copy_axis(copy, target + i * step, source + i * skip, axis + 1);
    }
  }
}

void swap_axes(struct array* array, int first, int second) {
  const Py_ssize_t size = array->shape.sizes[first], stride = array->strides[first];
  array->shape.sizes[first] = array->shape.sizes[second];
  array->strides[first] = array->strides[second];
  array->shape.sizes[second] = size;
  array->strides[second] = stride;
}

// Reorders both arrays' axes so that `last` is contiguous in `array`, if it or an earlier one is.
static bool move_contiguous_axis(struct copy* copy, const struct array* array, int last) {
  enum { SHORTEST = 8 };  // Less than a vector does not repay transposing.
  for (int axis = last; axis >= 0; axis--) {
    if (size_at(array, axis) >= SHORTEST && array->strides[axis] == element_bytes(array)) {
      swap_axes(&copy->to, axis, last);
      swap_axes(&copy->from, axis, last);
      return true;
    }
  }
  return false;
}

void copy_array(const struct array* to, const struct array* from) {
  if (count_elements(to) != 0) {
    struct copy copy = {*to, *from, false};
    copy.transposes = move_contiguous_axis(&copy, &copy.to, to->shape.rank - 1) &&
                      is_addressable(to) && is_addressable(from) &&
                      move_contiguous_axis(&copy, &copy.from, to->shape.rank - 2);
    PyThreadState* const state = PyEval_SaveThread();
    copy_axis(&copy, to->data, from->data, 0);
    PyEval_RestoreThread(state);
  }
}

bool make_dense(struct array* array) {
  const struct array old = *array;
  array->copy = PyMem_Malloc(tp_size_product(count_elements(array), element_bytes(array)));
  if (array->copy != NULL) {
    array->data = array->copy;
    size_t stride = element_bytes(array);
    for (int axis = array->shape.rank - 1; axis >= 0; axis--) {
      array->strides[axis] = (Py_ssize_t)stride;
      stride *= size_at(array, axis);
    }
    copy_array(array, &old);
  } else {
    PyErr_NoMemory();
  }
  PyMem_Free(old.copy);
  return array->copy != NULL;
}

// The bytes from row to row, or -1 if they vary.
static Py_ssize_t row_stride(const struct array* array) {
  Py_ssize_t stride = size_at(array, -1) * element_bytes(array), rows = 1;
  for (int axis = array->shape.rank - 2; axis >= 0; axis--) {
    if (size_at(array, axis) > 1) {
      stride = rows == 1 ? array->strides[axis] : stride;
      if (array->strides[axis] != stride * rows) {
        return -1;
      }
      rows *= size_at(array, axis);
    }
  }
  return stride;
}

bool is_matrix(const struct array* array) {
  return is_addressable(array) && row_stride(array) >= 0;
}

bool make_rows_contiguous(struct array* array) {
  return stride_at(array, -1) == 1 || make_dense(array);
}

bool as_matrix(struct array* array, struct tp_matrix* matrix) {
  if (row_stride(array) < 0 && !make_dense(array)) {
    return false;
  }
  *matrix = tp_strided(array->type, array->data, row_stride(array) / element_bytes(array),
                       stride_at(array, -1));
  return true;
}

// ---- Borrowing ----

static bool check_rank(struct array* array, int rank) {
  if (rank > MAX_RANK) {
    PyErr_Format(PyExc_ValueError, "%s has %d axes, and the limit is %d", array->name, rank,
                 MAX_RANK);
    return false;
  }
  array->shape.rank = rank;
  return true;
}

static bool read_numpy(struct array* array) {
  const struct numpy_array* numpy = (const struct numpy_array*)array->object;
  if (!check_rank(array, numpy->rank)) {
    return false;
  }
  for (size_t i = 0; types[i].letter != 0; i++) {
    if (numpy->dtype->letter == types[i].letter && numpy->dtype->byte_order != '>') {
      array->type = types[i].type;
    }
  }
  array->data = numpy->data;
  array->is_read_only = (numpy->flags & NUMPY_WRITABLE) == 0;
  for (int axis = 0; axis < numpy->rank; axis++) {
    array->shape.sizes[axis] = numpy->sizes[axis];
    array->strides[axis] = numpy->strides[axis];
  }
  return true;
}

static bool read_tensor(struct array* array) {
  struct dlpack_tensor tensor;
  if (torch_api->describe(array->object, &tensor) != 0 || !check_rank(array, tensor.rank)) {
    return false;
  }
  for (size_t i = 0; i < TP_COUNT(types); i++) {
    if (tensor.type_code == types[i].dlpack_code && tensor.bits == tp_type_bits(types[i].type)) {
      array->type = types[i].type;
    }
  }
  array->data = (char*)((uintptr_t)tensor.data + tensor.byte_offset);
  for (int axis = 0; axis < tensor.rank; axis++) {
    array->shape.sizes[axis] = tensor.sizes[axis];
    array->strides[axis] = tensor.strides[axis] * (tensor.bits / 8);
  }
  if (tensor.device_type != DLPACK_CPU || (tensor.data == NULL && count_elements(array) != 0)) {
    PyErr_Format(PyExc_ValueError, "%s is not in the CPU's memory", array->name);
    return false;
  }
  return true;
}

struct array* borrow(struct call* call, PyObject* object, const char* name) {
  struct array* array = &call->arrays[call->count++];
  array->name = name;
  array->type = TP_NONE;
  array->object = Py_NewRef(object);
  array->copy = NULL;
  array->is_read_only = false;
  array->is_tensor = Py_TYPE(object) != numpy_type;
  if (array->is_tensor && (object == Py_None || torch_api == NULL)) {
    PyErr_Format(PyExc_TypeError, "%s must be an array, not %R", name, object);
    return NULL;
  }
  call->is_under_torch |= array->is_tensor;
  if (!(array->is_tensor ? read_tensor(array) : read_numpy(array))) {
    return NULL;
  }
  if (array->type == TP_NONE) {
    PyObject* dtype = PyObject_GetAttrString(object, "dtype");
    if (dtype != NULL) {
      PyErr_Format(PyExc_TypeError, "%s has dtype %S, which Tilepack does not take", name, dtype);
      Py_DECREF(dtype);
    }
    return NULL;
  }
  // An axis of one element may have any stride, and dense ones suit the library best.
  Py_ssize_t dense = element_bytes(array);
  for (int axis = array->shape.rank - 1; axis >= 0; axis--) {
    array->strides[axis] = size_at(array, axis) > 1 ? array->strides[axis] : dense;
    dense = (Py_ssize_t)tp_size_product(dense, size_at(array, axis));
  }
  return array;
}

struct array* take(struct call* call, PyObject* object, const char* name) {
  struct array* array = borrow(call, object, name);
  return array != NULL && (is_addressable(array) || make_dense(array)) ? array : NULL;
}

bool take_per_column(struct call* call, PyObject* object, const char* name, size_t channels,
                     struct tp_matrix* matrix) {
  if (object == Py_None) {
    return true;
  }
  struct array* array = take(call, object, name);
  if (array == NULL || !broadcast(array, &(struct shape){1, {(Py_ssize_t)channels}}) ||
      !make_rows_contiguous(array)) {
    return false;
  }
  *matrix = tp_per_column(array->type, array->data);
  return true;
}

// PyTorch parses sizes faster as separate arguments, but a scalar needs its empty tuple.
static PyObject* new_tensor(PyObject* like, const struct shape* shape) {
  PyObject* sizes = to_tuple(shape);
  PyObject* new_empty = sizes != NULL ? PyObject_GetAttr(like, new_empty_name) : NULL;
  PyObject* tensor = new_empty == NULL  ? NULL
                     : shape->rank == 0 ? PyObject_CallFunctionObjArgs(new_empty, sizes, NULL)
                                        : PyObject_CallObject(new_empty, sizes);
  Py_XDECREF(new_empty);
  Py_XDECREF(sizes);
  return tensor;
}

struct array* new_like(struct call* call, const struct array* like, const struct shape* shape) {
  PyObject* object = like->is_tensor ? new_tensor(like->object, shape)
                                     : numpy_empty(shape->rank, shape->sizes,
                                                   Py_NewRef(numpy_dtypes[like->type]), 0);
  struct array* array = object != NULL ? borrow(call, object, "the result") : NULL;
  Py_XDECREF(object);
  return array;
}

void end_call(struct call* call) {
  for (struct array* array = call->arrays; array != call->arrays + call->count; array++) {
    PyMem_Free(array->copy);
    Py_DECREF(array->object);
  }
  Py_XDECREF(call->pool);
}
