// Attention on arrays of [batch][heads][positions][size].
#include "python/binding/call.h"

static struct array* take_heads(struct call* call, PyObject* object, const char* name) {
  struct array* array = take(call, object, name);
  if (array != NULL && array->shape.rank != 4) {
    PyErr_Format(PyExc_ValueError, "%s has %d axes, and must be [batch][heads][positions][size]",
                 name, array->shape.rank);
    return NULL;
  }
  return array != NULL && make_rows_contiguous(array) ? array : NULL;
}

static struct tp_tensor as_tensor(const struct array* array) {
  return (struct tp_tensor){array->type, array->data, stride_at(array, 0), stride_at(array, 1),
                            stride_at(array, 2)};
}

static bool take_mask(struct call* call, PyObject* object, const struct shape* scores,
                      struct tp_tensor* tensor) {
  struct array* mask = take(call, object, "mask");
  if (mask == NULL || !broadcast(mask, scores)) {
    return false;
  }
  // Only the keys must be contiguous, so a copy leaves out the other axes that repeat.
  for (int axis = 0; axis < 3; axis++) {
    if (mask->strides[axis] == 0 && size_at(mask, axis) > 1) {
      mask->shape.sizes[axis] = 1;
    }
  }
  if (!make_rows_contiguous(mask) || !broadcast(mask, scores)) {
    return false;
  }
  *tensor = as_tensor(mask);
  return true;
}

static bool take_sinks(struct call* call, PyObject* object, Py_ssize_t heads, const float** data) {
  const struct shape shape = {1, {heads}};
  struct array* sinks = take(call, object, "sinks");
  if (sinks == NULL ||
      !((same_shape(&sinks->shape, &shape) && sinks->type == TP_F32) ||
        fail_on_shape(sinks, "and must be an f32 for each head:", &shape)) ||
      !make_rows_contiguous(sinks)) {
    return false;
  }
  *data = (const void*)sinks->data;
  return true;
}

// The result, as [batch][heads][queries][size] or with the positions before the heads.
static struct array* new_output(struct call* call, const struct array* q, Py_ssize_t size,
                                bool by_position, struct tp_tensor* tensor) {
  const Py_ssize_t heads = size_at(q, 1), queries = size_at(q, 2);
  const struct shape shape = {
      4, {size_at(q, 0), by_position ? queries : heads, by_position ? heads : queries, size}};
  struct array* out = new_like(call, q, &shape);
  if (out != NULL) {
    *tensor = by_position ? tp_by_position(out->type, out->data, queries, heads * size, size)
                          : tp_by_head(out->type, out->data, heads, queries, size);
  }
  return out;
}

PyObject* attention(struct call* call, PyObject* args) {
  PyObject *q_object, *k_object, *v_object, *mask, *sinks;
  int is_causal, is_fast, by_position;
  Py_ssize_t window;
  struct tp_attention_problem problem = {0};
  struct array *q, *k, *v, *out;
  if (!PyArg_ParseTuple(args, "OOOOpfnfOpp", &q_object, &k_object, &v_object, &mask, &is_causal,
                        &problem.scale, &window, &problem.softcap, &sinks, &is_fast,
                        &by_position) ||
      (q = take_heads(call, q_object, "q")) == NULL ||
      (k = take_heads(call, k_object, "k")) == NULL ||
      (v = take_heads(call, v_object, "v")) == NULL) {
    return NULL;
  }
  const Py_ssize_t batch = size_at(q, 0), heads = size_at(q, 1), queries = size_at(q, 2);
  const Py_ssize_t kv_heads = size_at(k, 1), keys = size_at(k, 2), size = size_at(v, 3);
  // Only the batch broadcasts.
  const struct shape k_shape = {4, {batch, kv_heads, keys, size_at(q, 3)}};
  const struct shape v_shape = {4, {batch, kv_heads, keys, size}};
  if (size_at(k, 3) != size_at(q, 3) || (kv_heads == 0 && heads != 0)) {
    fail_on_shape(k, "which does not suit q of shape", &q->shape);
    return NULL;
  }
  if (size_at(v, 1) != kv_heads || size_at(v, 2) != keys) {
    fail_on_shape(v, "which does not suit k of shape", &k->shape);
    return NULL;
  }
  pthreadpool_t threads;
  if (!broadcast(k, &k_shape) || !broadcast(v, &v_shape) ||
      (mask != Py_None &&
       !take_mask(call, mask, &(struct shape){4, {batch, heads, queries, keys}}, &problem.mask)) ||
      (sinks != Py_None && !take_sinks(call, sinks, heads, &problem.sinks)) ||
      (out = new_output(call, q, size, by_position, &problem.output)) == NULL ||
      !find_threads(call, &threads)) {
    return NULL;
  }
  problem.batch_size = batch;
  problem.heads = heads;
  problem.kv_heads = kv_heads;
  problem.queries = queries;
  problem.keys = keys;
  problem.head_size = size_at(q, 3);
  problem.value_size = size;
  problem.q = as_tensor(q);
  problem.k = as_tensor(k);
  problem.v = as_tensor(v);
  problem.window = window;
  problem.flags = (is_causal ? TP_ATTENTION_CAUSAL : 0) | (is_fast ? TP_FLAG_FAST_F32 : 0);
  enum xnn_status status = xnn_status_success;
  if (count_rows(&out->shape) != 0 && size != 0) {
    WITHOUT_GIL(status, tp_attention(&problem, threads));
  }
  return succeeded(status) ? Py_NewRef(out->object) : NULL;
}
