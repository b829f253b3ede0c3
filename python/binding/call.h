// What every function of the module does around its call to the library: it borrows arrays, makes
// the result, and finds threads. A function that fails sets an exception and returns NULL or false.
#pragma once

#include <Python.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "tilepack.h"

// A product has five arrays at most, and two more for each step that follows it.
enum { MAX_RANK = 16, MAX_LATER_STEPS = 8, MAX_ARRAYS = 5 + 2 * MAX_LATER_STEPS };

struct shape {
  int rank;
  Py_ssize_t sizes[MAX_RANK];
};

// A NumPy array or a PyTorch tensor, or a dense copy of one.
struct array {
  const char* name;
  char* data;
  enum tp_type type;  // TP_U8 stands for bool.
  struct shape shape;
  Py_ssize_t strides[MAX_RANK];  // In bytes.
  PyObject* object;
  bool is_tensor;
  bool is_read_only;
  void* copy;
};

// Holds what a call has borrowed, until end_call().
struct call {
  size_t count;
  struct array arrays[MAX_ARRAYS];
  bool is_under_torch;
  struct tp_threads lent;
  PyObject* pool;
};

// ---- array.c ----

bool connect_numpy(void);
bool connect_torch_tensors(PyObject* exchange_api);

// Borrows an array as it is.
struct array* borrow(struct call* call, PyObject* object, const char* name);

// Borrows an array to read. One that runs backwards or is misaligned is copied.
struct array* take(struct call* call, PyObject* object, const char* name);

// Takes a vector of `channels` values as a per-column operand. None leaves `matrix` as it is.
bool take_per_column(struct call* call, PyObject* object, const char* name, size_t channels,
                     struct tp_matrix* matrix);

// Makes a dense result of the same kind and type as `like`.
struct array* new_like(struct call* call, const struct array* like, const struct shape* shape);

// Gives back all that the call has borrowed.
void end_call(struct call* call);

// Sets a ValueError that names the array and both shapes.
bool fail_on_shape(const struct array* array, const char* relation, const struct shape* other);

bool same_shape(const struct shape* a, const struct shape* b);
bool broadcast(struct array* array, const struct shape* shape);
void swap_axes(struct array* array, int first, int second);

// The product of all sizes but the last.
size_t count_rows(const struct shape* shape);

// Here a negative axis counts from the end, as in Python.
Py_ssize_t size_at(const struct array* array, int axis);
size_t stride_at(const struct array* array, int axis);  // In elements.

// Whether the library can take the array as it lies, as one matrix of rows.
bool is_matrix(const struct array* array);

// Replaces the array with a dense copy.
bool make_dense(struct array* array);

// The same, unless its last axis is contiguous.
bool make_rows_contiguous(struct array* array);

// Joins all axes but the last, in a copy if their strides do not allow it.
bool as_matrix(struct array* array, struct tp_matrix* matrix);

// Copies between arrays of one shape and type.
void copy_array(const struct array* to, const struct array* from);

// ---- threads.c ----

bool watch_for_forks(void);
void connect_torch_threads(uintptr_t parallel_for, uintptr_t get_num_threads);
PyObject* set_num_threads(PyObject* module, PyObject* count);
PyObject* get_num_threads(PyObject* module, PyObject* unused);
PyObject* has_used_torch_threads(PyObject* module, PyObject* unused);

// PyTorch's threads for a call on its tensors, and otherwise the module's own.
bool find_threads(struct call* call, pthreadpool_t* threads);

// ---- module.c ----

// Turns a failure into an exception with the library's message.
bool succeeded(enum xnn_status status);

// Sets `status` to an expression that is evaluated without the GIL.
#define WITHOUT_GIL(status, expression)                \
  do {                                                 \
    PyThreadState* const state_ = PyEval_SaveThread(); \
    (status) = (expression);                           \
    PyEval_RestoreThread(state_);                      \
  } while (0)

// ---- The operators, as _core.pyi describes them ----

PyObject* pack(struct call* call, PyObject* args);
PyObject* packed_size(struct call* call, PyObject* args);
PyObject* read_rows(struct call* call, PyObject* args);
PyObject* linear(struct call* call, PyObject* args);
PyObject* matmul(struct call* call, PyObject* args);
PyObject* softmax(struct call* call, PyObject* args);
PyObject* norm(struct call* call, PyObject* args);
PyObject* attention(struct call* call, PyObject* args);
