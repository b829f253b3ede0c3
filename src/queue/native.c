// The back end on Tilepack's own kernels. They work in the caller's memory, so all that residency
// means here is that the right-hand side of a product is packed once.
#include <stdlib.h>

#include "src/queue/internal.h"

// Packed views may add up to this many times their buffer. Further views are used unpacked.
enum { MAX_PACKED_COPIES = 4, SMALLEST_PACKED_ELEMENTS = 1024 };

// Tasks that use a view are ordered with those that write under it, so a writer may free it.
struct view {
  struct tp_q_node elements;
  size_t k, n, row_stride, column_stride;
  enum tp_type input_type;
  uint32_t flags;
  struct tp_weights* weights;
};

struct views {
  pthread_mutex_t lock;  // Held while packing, so that a second worker waits for the same copy.
  struct tp_q_node* set;
  size_t elements;
};

static size_t weight_of(const struct view* view) {
  size_t elements = 0;
  if (__builtin_mul_overflow(view->k, view->n, &elements)) {
    return SIZE_MAX;
  }
  return elements > SMALLEST_PACKED_ELEMENTS ? elements : SMALLEST_PACKED_ELEMENTS;
}

static void drop(struct views* views, struct view* view) {
  tp_q_remove(&views->set, &view->elements);
  views->elements -= weight_of(view);
  tp_delete_weights(view->weights);
  free(view);
}

static void drop_overlapping(const struct tp_q_access* access) {
  struct views* views = access->storage->device_state;
  pthread_mutex_lock(&views->lock);
  for (struct tp_q_node* next = tp_q_find(views->set, &access->elements.region); next != NULL;) {
    struct view* view = (struct view*)next;
    next = next->next_found;
    drop(views, view);
  }
  pthread_mutex_unlock(&views->lock);
}

static bool is_same(const struct view* a, const struct view* b) {
  return a->elements.region.start == b->elements.region.start && a->k == b->k && a->n == b->n &&
         a->row_stride == b->row_stride && a->column_stride == b->column_stride &&
         a->input_type == b->input_type && a->flags == b->flags;
}

static const struct view* find_or_pack(const struct tp_q_access* access,
                                       const struct view* wanted) {
  struct tp_q_storage* storage = access->storage;
  struct views* views = storage->device_state;
  struct tp_q_node* node = tp_q_find(views->set, &wanted->elements.region);
  for (; node != NULL; node = node->next_found) {
    if (is_same((const struct view*)node, wanted)) {
      return (const struct view*)node;
    }
  }
  const size_t budget = MAX_PACKED_COPIES * (storage->count + SMALLEST_PACKED_ELEMENTS);
  struct view* view = weight_of(wanted) <= budget - views->elements ? malloc(sizeof(*view)) : NULL;
  if (view == NULL) {
    return NULL;
  }
  *view = *wanted;
  if (tp_pack_weights(view->k, view->n, *access->matrix, view->input_type, view->flags,
                      &view->weights) != xnn_status_success) {
    free(view);
    return NULL;
  }
  tp_q_insert(&views->set, &view->elements);
  views->elements += weight_of(view);
  storage->queue->weights_packed++;
  return view;
}

// Switches a product to packed weights. Without memory for them it simply stays as it is.
static void use_packed(struct tp_step* step, const struct tp_q_access* y) {
  const struct view wanted = {.elements.region = y->elements.region,
                              .k = step->k,
                              .n = y->task->n,
                              .row_stride = step->y.row_stride,
                              .column_stride = step->y.column_stride,
                              .input_type = step->x.type,
                              .flags = y->task->flags & TP_FLAG_FAST_F16};
  struct views* views = y->storage->device_state;
  pthread_mutex_lock(&views->lock);
  const struct view* view = find_or_pack(y, &wanted);
  pthread_mutex_unlock(&views->lock);
  if (view != NULL) {
    *step = tp_packed_product(step->x, view->weights);
  }
}

static void run(struct tp_task* task, pthreadpool_t pool) {
  for (size_t i = 0; i < task->step_count; i++) {
    struct tp_step* step = &task->steps[i];
    const struct tp_q_access* y = step->kind == TP_PRODUCT ? tp_q_access_of(task, &step->y) : NULL;
    if (y != NULL && y->storage->residency == TP_Q_RESIDENT) {
      use_packed(step, y);
    }
  }
  task->flags |= XNN_FLAG_DONT_SPIN_WORKERS;  // The caller's threads may want the cores.
  enum xnn_status status = xnn_status_success;
  if (task->kind == TP_Q_GEMM) {
    status = tp_gemm(task->m, task->n, task->steps, task->step_count, task->flags, pool);
  } else if (task->kind == TP_Q_SOFTMAX) {
    const struct tp_softmax_problem problem = tp_q_softmax_problem(task);
    status = tp_softmax(&problem, pool);
  }
  if (status != xnn_status_success) {
    tp_q_fail(task, status, "%s", tp_last_error());
  }
  if (tp_q_output(task)->storage->residency == TP_Q_RESIDENT) {
    drop_overlapping(tp_q_output(task));
  }
}

static bool adopt(struct tp_q_storage* storage) {
  struct views* views = calloc(1, sizeof(*views));
  storage->device_state = views;
  return views != NULL && pthread_mutex_init(&views->lock, NULL) == 0;
}

static void forget(struct tp_q_storage* storage) {
  struct views* views = storage->device_state;
  while (views->set != NULL) {
    drop(views, (struct view*)views->set);
  }
  pthread_mutex_destroy(&views->lock);
  free(views);
}

static enum xnn_status open_native(struct tp_queue* queue) {
  (void)queue;
  return xnn_status_success;
}

static void close_native(struct tp_queue* queue) { (void)queue; }

const struct tp_q_backend tp_q_native_backend = {
    .open = open_native, .close = close_native, .run = run, .adopt = adopt, .forget = forget};
