// The parts of NumPy 2's binary interface that the binding uses. Going through the buffer protocol
// instead would double the cost of a small call.
#pragma once

#include <Python.h>

enum { NUMPY_WRITABLE = 0x400 };

// Entries of the table in the capsule _ARRAY_API.
enum { NUMPY_ABI_VERSION = 0, NUMPY_ARRAY_TYPE = 2, NUMPY_EMPTY = 184 };

struct numpy_dtype {
  PyObject base;
  PyTypeObject* scalar_type;
  char kind;
  char letter;
  char byte_order;  // '>' if it is not this processor's.
};

struct numpy_array {
  PyObject base;
  char* data;
  int rank;
  const Py_ssize_t* sizes;
  const Py_ssize_t* strides;  // In bytes.
  PyObject* owner;
  struct numpy_dtype* dtype;
  int flags;
};

// It takes over a reference to `dtype`.
typedef PyObject* numpy_empty_fn(int rank, const Py_ssize_t* sizes, PyObject* dtype, int by_column);
