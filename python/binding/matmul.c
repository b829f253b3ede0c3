// numpy.matmul: one tp_gemm() for each matrix of a broadcast batch.
#include "python/binding/call.h"

// Python.h must come first.
#include <stdatomic.h>

#include "src/base/error.h"
#include "src/base/matrix.h"
#include "src/base/pool.h"

// a is [...][m][k] and b is [...][k][n], with the same leading axes. The result c is dense.
struct batch {
  struct array* a;
  struct array* b;
  const struct array* c;
  size_t m, n, k;
  size_t count;
  size_t shares;
  atomic_bool has_failed;
};

// ---- Fewer and better products ----

// Matrices of a that share one b, and whose rows are evenly spaced, become one taller matrix.
static void join_rows(struct batch* batch) {
  struct array *a = batch->a, *b = batch->b;
  const int rows = a->shape.rank - 2;
  for (int axis = rows - 1; axis >= 0; axis--) {
    if (size_at(a, axis) > 1) {
      const Py_ssize_t stride = batch->m > 1 ? a->strides[rows] : a->strides[axis];
      if (b->strides[axis] != 0 || a->strides[axis] != stride * (Py_ssize_t)batch->m) {
        return;
      }
      a->strides[rows] = stride;
      batch->m *= size_at(a, axis);
      batch->count /= size_at(a, axis);
      a->shape.sizes[axis] = b->shape.sizes[axis] = 1;
    }
  }
}

// Turns a @ b into b.T @ a.T. That leaves the result as it is, if it is one row or one column.
static void transpose(struct batch* batch) {
  struct array *a = batch->a, *b = batch->b;
  swap_axes(a, a->shape.rank - 2, a->shape.rank - 1);
  swap_axes(b, b->shape.rank - 2, b->shape.rank - 1);
  *batch = (struct batch){b, a, batch->c, batch->n, batch->m, batch->k, .count = batch->count};
}

// A vector is best on the left, unless the matrix then has contiguous columns.
static void simplify(struct batch* batch) {
  join_rows(batch);
  if (batch->n == 1) {
    transpose(batch);
    join_rows(batch);
  }
  if (batch->m == 1 && stride_at(batch->b, -2) == 1) {
    transpose(batch);
  }
}

// ---- The products ----

static struct tp_matrix matrix_at(const struct array* array, size_t index) {
  const char* data = array->data;
  for (int axis = array->shape.rank - 3; index != 0; axis--) {
    data += index % size_at(array, axis) * array->strides[axis];
    index /= size_at(array, axis);
  }
  return tp_strided(array->type, data, stride_at(array, -2), stride_at(array, -1));
}

TP_INLINE double element_at(enum tp_type type, const struct tp_matrix* x, size_t i, size_t j) {
  const size_t at = i * x->row_stride + j * x->column_stride;
  return type == TP_F32 ? ((const float*)x->data)[at] : ((const double*)x->data)[at];
}

// For f32 or f64 matrices so small that tp_gemm() would take longer to check and plan them.
TP_INLINE void multiply_tiny(enum tp_type type, const struct batch* batch,
                             const struct tp_matrix* a, const struct tp_matrix* b, void* c) {
  for (size_t i = 0; i < batch->m; i++) {
    for (size_t j = 0; j < batch->n; j++) {
      double sum = 0;
      for (size_t k = 0; k < batch->k; k++) {
        sum += element_at(type, a, i, k) * element_at(type, b, k, j);
      }
      if (type == TP_F32) {
        ((float*)c)[i * batch->n + j] = (float)sum;
      } else {
        ((double*)c)[i * batch->n + j] = sum;
      }
    }
  }
}

static enum xnn_status multiply(const struct batch* batch, size_t first, size_t end,
                                pthreadpool_t threads) {
  enum { TINY_WORK = 256 };  // In multiply-adds and stores.
  const enum tp_type type = batch->c->type;
  const size_t m = batch->m, n = batch->n, bytes = m * n * tp_type_bytes(type);
  const bool is_tiny = tp_size_product(m * n, batch->k + 1) <= TINY_WORK;
  for (size_t i = first; i < end; i++) {
    const struct tp_matrix a = matrix_at(batch->a, i), b = matrix_at(batch->b, i);
    void* c = batch->c->data + i * bytes;
    if (is_tiny && a.type == TP_F32 && b.type == TP_F32) {
      multiply_tiny(TP_F32, batch, &a, &b, c);
    } else if (is_tiny && a.type == TP_F64 && b.type == TP_F64) {
      multiply_tiny(TP_F64, batch, &a, &b, c);
    } else {
      const struct tp_step steps[] = {tp_product(a, b, batch->k),
                                      tp_store(tp_row_major(type, c, n))};
      TP_TRY(tp_gemm(m, n, steps, 2, 0, threads));
    }
  }
  return xnn_status_success;
}

static void multiply_share(void* argument, size_t share) {
  struct batch* batch = argument;
  const size_t each = batch->count / batch->shares;
  if (multiply(batch, share * each, (share + 1) * each, NULL) != xnn_status_success) {
    batch->has_failed = true;
  }
}

// Threads take equal numbers of whole matrices, and then work together on those that are left.
static enum xnn_status multiply_all(struct batch* batch, pthreadpool_t threads) {
  enum { CALL_WORK = 1 << 12, THREAD_WORK = 1 << 17 };  // In multiply-adds.
  const size_t work = tp_size_product(batch->m * batch->n, batch->k) + CALL_WORK;
  size_t done = 0;
  batch->shares = batch->count > 1 ? tp_pool_threads(threads) : 1;
  if (batch->shares > 1 && batch->count >= batch->shares &&
      tp_size_product(work, batch->count) >= THREAD_WORK * batch->shares) {
    tp_parallel_for(threads, batch->shares, multiply_share, batch, false);
    // A failure's message stays on its own thread, so this one repeats the work to get it.
    done = batch->has_failed ? 0 : tp_round_down(batch->count, batch->shares);
  }
  return multiply(batch, done, batch->count, threads);
}

// ---- Shapes ----

// The size of an axis that counts from the end, or 1 if there is no such axis.
static Py_ssize_t padded_size(const struct array* array, int axis) {
  return -axis <= array->shape.rank ? size_at(array, axis) : 1;
}

static bool broadcast_batch(struct array* array, struct shape shape, size_t rows, size_t columns) {
  shape.sizes[shape.rank - 2] = (Py_ssize_t)rows;
  shape.sizes[shape.rank - 1] = (Py_ssize_t)columns;
  return broadcast(array, &shape);
}

PyObject* matmul(struct call* call, PyObject* args) {
  PyObject *a_object, *b_object;
  struct array *a, *b;
  if (!PyArg_ParseTuple(args, "OO", &a_object, &b_object) ||
      (a = take(call, a_object, "a")) == NULL || (b = take(call, b_object, "b")) == NULL) {
    return NULL;
  }
  const int a_rank = a->shape.rank, b_rank = b->shape.rank;
  bool fits = a_rank > 0 && b_rank > 0 && size_at(a, -1) == size_at(b, b_rank > 1 ? -2 : -1);
  struct shape shape = {(int)tp_max(tp_max(a_rank, b_rank), 2), {0}};
  for (int axis = -shape.rank; axis < -2; axis++) {
    const Py_ssize_t a_size = padded_size(a, axis), b_size = padded_size(b, axis);
    fits &= a_size == b_size || a_size == 1 || b_size == 1;
    shape.sizes[shape.rank + axis] = a_size != 1 ? a_size : b_size;
  }
  if (!fits) {
    fail_on_shape(a, "and cannot be multiplied by b, which has shape", &b->shape);
    return NULL;
  }
  if (b_rank == 1) {  // A vector on the right is a column.
    b->shape = (struct shape){2, {size_at(b, 0), 1}};
    b->strides[1] = (Py_ssize_t)tp_type_bytes(b->type);
  }
  struct batch batch = {a, b, .m = padded_size(a, -2), .n = size_at(b, -1), .k = size_at(a, -1)};
  struct shape result = shape;
  result.rank -= 2;
  if (a_rank > 1) {
    result.sizes[result.rank++] = (Py_ssize_t)batch.m;
  }
  if (b_rank > 1) {
    result.sizes[result.rank++] = (Py_ssize_t)batch.n;
  }
  pthreadpool_t threads;
  if (!broadcast_batch(a, shape, batch.m, batch.k) ||
      !broadcast_batch(b, shape, batch.k, batch.n) ||
      (batch.c = new_like(call, a, &result)) == NULL || !find_threads(call, &threads)) {
    return NULL;
  }
  const size_t rows = count_rows(&a->shape);
  enum xnn_status status = xnn_status_success;
  if (rows != 0 && batch.n != 0) {
    batch.count = rows / batch.m;
    simplify(&batch);
    WITHOUT_GIL(status, multiply_all(&batch, threads));
  }
  return succeeded(status) ? Py_NewRef(batch.c->object) : NULL;
}
