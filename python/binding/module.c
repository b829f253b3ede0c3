// The module tilepack._core. Only the package's own Python code calls it.
#include "python/binding/call.h"

bool succeeded(enum xnn_status status) {
  if (status != xnn_status_success) {
    PyErr_SetString(status == xnn_status_out_of_memory ? PyExc_MemoryError : PyExc_ValueError,
                    tp_last_error());
  }
  return status == xnn_status_success;
}

static PyObject* connect_torch(PyObject* module, PyObject* args) {
  (void)module;
  PyObject* exchange_api;
  unsigned long long parallel_for, get_count;
  if (!PyArg_ParseTuple(args, "OKK", &exchange_api, &parallel_for, &get_count)) {
    return NULL;
  }
  connect_torch_threads(parallel_for, get_count);
  return connect_torch_tensors(exchange_api) ? Py_NewRef(Py_None) : NULL;
}

struct cursor {
  PyObject* list;
  Py_ssize_t size;
  Py_ssize_t next;
};

static bool is_next(struct cursor* cursor, const PyObject* object) {
  const Py_ssize_t index = cursor->next++;
  return index < cursor->size && PyList_GetItem(cursor->list, index) == object;
}

// It only compares addresses. Python would touch every object, and few of them are in cache.
static PyObject* still_hold(PyObject* module, PyObject* args) {
  (void)module;
  PyObject *containers, *contents;
  if (!PyArg_ParseTuple(args, "O!O!", &PyList_Type, &containers, &PyList_Type, &contents)) {
    return NULL;
  }
  struct cursor cursor = {contents, PyList_Size(contents), 0};
  bool is_same = true;
  for (Py_ssize_t i = 0; is_same && i < PyList_Size(containers); i++) {
    PyObject *container = PyList_GetItem(containers, i), *value;
    if (PyList_Check(container)) {
      for (Py_ssize_t j = 0; j < PyList_Size(container); j++) {
        is_same &= is_next(&cursor, PyList_GetItem(container, j));
      }
    } else {
      for (Py_ssize_t at = 0; PyDict_Next(container, &at, NULL, &value);) {
        is_same &= is_next(&cursor, value);
      }
    }
    is_same &= is_next(&cursor, container);
  }
  return PyBool_FromLong(is_same);
}

static PyObject* run(PyObject* (*function)(struct call*, PyObject*), PyObject* args) {
  struct call call;  // Too large to clear on every call.
  call.count = 0;
  call.is_under_torch = false;
  call.pool = NULL;
  PyObject* result = function(&call, args);
  end_call(&call);
  return result;
}

#define OPERATORS(X) \
  X(pack) X(packed_size) X(read_rows) X(linear) X(matmul) X(softmax) X(norm) X(attention)

#define DEFINE_ENTRY(name)                                        \
  static PyObject* run_##name(PyObject* module, PyObject* args) { \
    (void)module;                                                 \
    return run(name, args);                                       \
  }
OPERATORS(DEFINE_ENTRY)

#define LIST_ENTRY(name) {#name, run_##name, METH_VARARGS, NULL},
static PyMethodDef functions[] = {
    {"connect_torch", connect_torch, METH_VARARGS, NULL},
    {"still_hold", still_hold, METH_VARARGS, NULL},
    {"set_num_threads", set_num_threads, METH_O, NULL},
    {"get_num_threads", get_num_threads, METH_NOARGS, NULL},
    {"has_used_torch_threads", has_used_torch_threads, METH_NOARGS, NULL},
    OPERATORS(LIST_ENTRY){NULL, NULL, 0, NULL},
};

static bool add_constants(PyObject* module) {
#define STEP(kind) (PyModule_AddIntConstant(module, #kind, TP_##kind) == 0)
  return STEP(ADD) && STEP(MULTIPLY) && STEP(MIN) && STEP(MAX) && STEP(LEAKY_RELU) && STEP(GELU) &&
         STEP(GELU_TANH) && STEP(SILU) && STEP(SIGMOID) && STEP(TANH) && STEP(MULTIPLY_PRODUCT) &&
         PyModule_AddIntMacro(module, MAX_LATER_STEPS) == 0 &&
         PyModule_AddStringConstant(module, "VERSION", TP_VERSION) == 0 &&
         PyModule_AddStringConstant(module, "INSTRUCTION_SET", tp_instruction_set()) == 0;
}

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void) {
  static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tilepack._core",
                                          .m_size = -1, .m_methods = functions};
  if (!succeeded(xnn_initialize(NULL)) || !connect_numpy() || !watch_for_forks()) {
    return NULL;
  }
  PyObject* module = PyModule_Create(&definition);
  if (module != NULL && !add_constants(module)) {
    Py_CLEAR(module);
  }
  return module;
}
