// The threads that a call runs on. The GIL guards this file's variables.
#include "python/binding/call.h"

// Python.h must come first.
#include <pthread.h>
#include <stdatomic.h>

// ---- The module's own pool ----

static size_t most_threads = SIZE_MAX;

// A capsule, so that calls in flight keep a pool alive after set_num_threads() has replaced it.
static PyObject* own_pool;

// More threads than cores would only wait for each other.
static size_t own_count(void) {
  const size_t cores = tp_available_cores();
  return cores < most_threads ? cores : most_threads;
}

static void destroy_pool(PyObject* capsule) {
  pthreadpool_destroy(PyCapsule_GetPointer(capsule, NULL));
}

// A child has none of the pool's threads, so destroying it would wait for ever.
static void abandon_pool(void) { own_pool = NULL; }

bool watch_for_forks(void) {
  if (pthread_atfork(NULL, NULL, abandon_pool) != 0) {
    PyErr_NoMemory();
    return false;
  }
  return true;
}

PyObject* set_num_threads(PyObject* module, PyObject* count) {
  (void)module;
  const Py_ssize_t value = count != Py_None ? PyNumber_AsSsize_t(count, NULL) : PY_SSIZE_T_MAX;
  if (PyErr_Occurred()) {
    return NULL;
  }
  if (value < 1) {
    return PyErr_Format(PyExc_ValueError, "the number of threads is %zd, and must be positive",
                        value);
  }
  most_threads = (size_t)value;
  Py_CLEAR(own_pool);
  Py_RETURN_NONE;
}

PyObject* get_num_threads(PyObject* module, PyObject* unused) {
  (void)module, (void)unused;
  return PyLong_FromSize_t(own_pool != NULL
                               ? pthreadpool_get_threads_count(PyCapsule_GetPointer(own_pool, NULL))
                               : own_count());
}

// ---- PyTorch's threads, through its stable C interface ----

typedef void range_fn(int64_t begin, int64_t end, void* context);
typedef int32_t parallel_for_fn(int64_t begin, int64_t end, int64_t grain, range_fn* run,
                                void* context);
typedef int32_t get_num_threads_fn(uint32_t* count);

static parallel_for_fn* torch_parallel_for;
static get_num_threads_fn* torch_get_num_threads;
static atomic_bool has_woken_torch;

void connect_torch_threads(uintptr_t parallel_for, uintptr_t get_num_threads) {
  torch_parallel_for = (parallel_for_fn*)parallel_for;
  torch_get_num_threads = (get_num_threads_fn*)get_num_threads;
}

PyObject* has_used_torch_threads(PyObject* module, PyObject* unused) {
  (void)module, (void)unused;
  return PyBool_FromLong(has_woken_torch);
}

struct job {
  void (*work)(void* argument, size_t index);
  void* argument;
};

static void run_range(int64_t begin, int64_t end, void* context) {
  const struct job* job = context;
  for (int64_t index = begin; index < end; index++) {
    job->work(job->argument, (size_t)index);
  }
}

static void run_on_torch(void* context, size_t count, void (*work)(void* argument, size_t index),
                         void* argument) {
  (void)context;
  has_woken_torch = true;
  // It fails only if the work throws.
  (void)torch_parallel_for(0, (int64_t)count, 1, run_range, &(struct job){work, argument});
}

bool find_threads(struct call* call, pthreadpool_t* threads) {
  if (call->is_under_torch) {
    uint32_t count = 1;
    (void)torch_get_num_threads(&count);
    call->lent = (struct tp_threads){count, run_on_torch, NULL};
    *threads = tp_lend_threads(&call->lent);
    return true;
  }
  if (own_pool == NULL) {
    pthreadpool_t pool = pthreadpool_create(own_count());
    own_pool = pool != NULL ? PyCapsule_New(pool, NULL, destroy_pool) : PyErr_NoMemory();
    if (own_pool == NULL) {
      pthreadpool_destroy(pool);
      return false;
    }
  }
  call->pool = Py_NewRef(own_pool);
  *threads = PyCapsule_GetPointer(own_pool, NULL);
  return true;
}
