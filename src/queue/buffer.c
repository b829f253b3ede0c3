// Buffers, sub-buffers, and finding the one that a matrix names.
#include <stdlib.h>

#include "src/queue/internal.h"

struct tp_buffer {
  struct tp_q_node address;  // In tp_queue.buffers.
  struct tp_q_storage* storage;
  size_t offset;
  size_t count;
  size_t references;
};

static void free_storage(struct tp_q_storage* storage) {
  if (storage->device_state != NULL) {
    storage->queue->backend->forget(storage);
  }
  if (storage->residency == TP_Q_DEVICE_ONLY) {
    free(storage->data);
  }
  free(storage);
}

static struct tp_q_storage* new_storage(struct tp_queue* queue, enum tp_type type, const void* data,
                                        size_t count, uint32_t flags) {
  struct tp_q_storage* storage = malloc(sizeof(*storage));
  if (storage == NULL) {
    return NULL;
  }
  *storage = (struct tp_q_storage){.queue = queue, .type = type, .count = count};
  if (data != NULL) {
    storage->residency = flags & TP_BUFFER_RESIDENT ? TP_Q_RESIDENT : TP_Q_STREAMED;
    storage->data = (char*)data;
  } else {
    // OpenCL never touches these pages, but their addresses let the core check for aliasing.
    storage->residency = TP_Q_DEVICE_ONLY;
    storage->data = calloc(count, tp_q_type_size(type));
  }
  storage->addresses.region = tp_q_range((uintptr_t)storage->data, count * tp_q_type_size(type));
  if (storage->data == NULL || !queue->backend->adopt(storage)) {
    free_storage(storage);
    return NULL;
  }
  return storage;
}

void tp_q_release_storage(struct tp_q_storage* storage) {
  if (storage->handles != 0 || storage->accesses != 0) {
    return;
  }
  while (storage->writes != NULL) {  // Left by failed tasks.
    tp_q_untrack((struct tp_q_access*)storage->writes);
  }
  struct tp_queue* queue = storage->queue;
  tp_q_remove(&queue->storages, &storage->addresses);
  free_storage(storage);
  tp_q_release_queue(queue);
}

static void add_handle(struct tp_buffer* buffer, struct tp_q_storage* storage, size_t offset,
                       size_t count) {
  *buffer = (struct tp_buffer){.address.region = tp_q_range((uintptr_t)buffer, 1),
                               .storage = storage,
                               .offset = offset,
                               .count = count,
                               .references = 1};
  storage->handles++;
  tp_q_insert(&storage->queue->buffers, &buffer->address);
}

// Tasks are ordered within a storage, so no memory may be in two. A released buffer only has to
// be waited for.
static enum xnn_status add_storage(struct tp_q_storage* storage) {
  struct tp_queue* queue = storage->queue;
  for (;;) {
    const struct tp_q_storage* other =
        (const struct tp_q_storage*)tp_q_find(queue->storages, &storage->addresses.region);
    if (other == NULL) {
      break;
    }
    if (other->handles != 0) {
      return tp_q_refuse(xnn_status_invalid_parameter,
                         "data (%p) overlaps the buffer of %zu elements at %p; use a sub-buffer",
                         (void*)storage->data, other->count, (void*)other->data);
    }
    tp_q_wait_for_progress();
  }
  tp_q_insert(&queue->storages, &storage->addresses);
  queue->references++;
  return xnn_status_success;
}

static enum xnn_status check_memory(enum tp_type type, const void* data, size_t count,
                                    uint32_t flags) {
  const size_t size = tp_q_type_size(type);
  if (size == 0) {
    return tp_q_refuse(xnn_status_invalid_parameter, "type (%d) is not a type of element", type);
  }
  if (count == 0 || count > PTRDIFF_MAX / size || (uintptr_t)data > UINTPTR_MAX - count * size) {
    return tp_q_refuse(xnn_status_invalid_parameter, "count (%zu) is zero or too large", count);
  }
  if ((uintptr_t)data % size != 0) {
    return tp_q_refuse(xnn_status_invalid_parameter, "data (%p) is not aligned to %zu bytes", data,
                       size);
  }
  if ((flags & ~(uint32_t)TP_BUFFER_RESIDENT) != 0) {
    return tp_q_refuse(xnn_status_invalid_parameter, "flags (%#x) has unknown bits", flags);
  }
  return xnn_status_success;
}

enum xnn_status tp_buffer_create(tp_queue_t queue, enum tp_type type, const void* data,
                                 size_t count, uint32_t flags, tp_buffer_t* buffer_out) {
  if (queue == NULL || buffer_out == NULL) {
    return tp_q_refuse_null(queue == NULL ? "queue" : "buffer_out");
  }
  *buffer_out = NULL;
  enum xnn_status status = check_memory(type, data, count, flags);
  if (status != xnn_status_success) {
    return status;
  }
  struct tp_buffer* buffer = malloc(sizeof(*buffer));
  struct tp_q_storage* storage =
      buffer != NULL ? new_storage(queue, type, data, count, flags) : NULL;
  if (storage == NULL) {
    free(buffer);
    return tp_q_refuse_allocation();
  }
  pthread_mutex_lock(&tp_q_lock);
  status = add_storage(storage);
  if (status == xnn_status_success) {
    add_handle(buffer, storage, 0, count);
    *buffer_out = buffer;
  } else {
    free_storage(storage);
    free(buffer);
  }
  pthread_mutex_unlock(&tp_q_lock);
  return status;
}

enum xnn_status tp_buffer_slice(tp_buffer_t buffer, size_t offset, size_t count,
                                tp_buffer_t* buffer_out) {
  if (buffer == NULL || buffer_out == NULL) {
    return tp_q_refuse_null(buffer == NULL ? "buffer" : "buffer_out");
  }
  *buffer_out = NULL;
  if (offset > buffer->count || count > buffer->count - offset) {
    return tp_q_refuse(xnn_status_invalid_parameter,
                       "%zu elements from offset %zu are outside a buffer of %zu", count, offset,
                       buffer->count);
  }
  struct tp_buffer* slice = malloc(sizeof(*slice));
  if (slice == NULL) {
    return tp_q_refuse_allocation();
  }
  pthread_mutex_lock(&tp_q_lock);
  add_handle(slice, buffer->storage, buffer->offset + offset, count);
  pthread_mutex_unlock(&tp_q_lock);
  *buffer_out = slice;
  return xnn_status_success;
}

enum xnn_status tp_buffer_invalidate(tp_buffer_t buffer) {
  if (buffer == NULL) {
    return tp_q_refuse_null("buffer");
  }
  if (buffer->count == 0) {
    return xnn_status_success;
  }
  tp_task_t task = NULL;
  enum xnn_status status =
      tp_q_submit_invalidation(buffer->storage, tp_q_range(buffer->offset, buffer->count), &task);
  if (status == xnn_status_success) {
    status = tp_task_wait(task);
  }
  tp_task_release(task);
  return status;
}

void tp_buffer_retain(tp_buffer_t buffer) {
  if (buffer != NULL) {
    pthread_mutex_lock(&tp_q_lock);
    buffer->references++;
    pthread_mutex_unlock(&tp_q_lock);
  }
}

void tp_buffer_release(tp_buffer_t buffer) {
  pthread_mutex_lock(&tp_q_lock);
  if (buffer != NULL && --buffer->references == 0) {
    struct tp_q_storage* storage = buffer->storage;
    tp_q_remove(&storage->queue->buffers, &buffer->address);
    free(buffer);
    storage->handles--;
    tp_q_release_storage(storage);
  }
  pthread_mutex_unlock(&tp_q_lock);
}

// What a matrix's data stands for: a buffer, or the rest of the one that holds that address.
static struct tp_buffer look_up(struct tp_queue* queue, const void* data) {
  const struct tp_q_region address = tp_q_range((uintptr_t)data, 1);
  const struct tp_buffer* buffer = (const struct tp_buffer*)tp_q_find(queue->buffers, &address);
  if (buffer != NULL) {
    return *buffer;
  }
  struct tp_q_storage* storage = (struct tp_q_storage*)tp_q_find(queue->storages, &address);
  if (storage == NULL || storage->handles == 0 ||
      address.start % tp_q_type_size(storage->type) != 0) {
    return (struct tp_buffer){.storage = NULL};
  }
  const size_t offset = (address.start - (uintptr_t)storage->data) / tp_q_type_size(storage->type);
  return (struct tp_buffer){.storage = storage, .offset = offset, .count = storage->count - offset};
}

// Puts the matrix's name before the message in tp_last_error().
static enum xnn_status blame(const struct tp_task* task, const struct tp_matrix* matrix,
                             enum xnn_status status) {
  const size_t step = (size_t)((const char*)matrix - (char*)task->steps) / sizeof(struct tp_step);
  const bool is_y = matrix == &task->steps[step].y;
  if (task->kind == TP_Q_SOFTMAX) {
    static const char* const names[] = {"input", "mask", "output"};
    return tp_q_refuse(status, "%s %s", names[2 * step + is_y], tp_last_error());
  }
  return tp_q_refuse(status, "step %zu: %c %s", step, is_y ? 'y' : 'x', tp_last_error());
}

static enum xnn_status bind(struct tp_task* task, struct tp_matrix* matrix, size_t rows,
                            size_t columns, bool writes) {
  const struct tp_buffer buffer = look_up(task->queue, matrix->data);
  struct tp_q_storage* storage = buffer.storage;
  if (storage == NULL) {
    return tp_q_refuse(xnn_status_invalid_parameter,
                       "(%p) is neither a buffer of this queue nor an element of one",
                       matrix->data);
  }
  if (matrix->type != storage->type) {
    return tp_q_refuse(xnn_status_invalid_parameter, "has type %s but its buffer holds %s",
                       tp_q_type_name(matrix->type), tp_q_type_name(storage->type));
  }
  const struct tp_q_region region =
      tp_q_matrix_region(buffer.offset, rows, matrix->row_stride, columns, matrix->column_stride);
  if (region.end - buffer.offset > buffer.count) {
    return tp_q_refuse(
        xnn_status_invalid_parameter,
        "(%zu x %zu, strides %zu and %zu) reaches outside its buffer of %zu elements", rows,
        columns, matrix->row_stride, matrix->column_stride, buffer.count);
  }
  matrix->data = storage->data + buffer.offset * tp_q_type_size(storage->type);
  task->accesses[task->access_count++] = (struct tp_q_access){.elements.region = region,
                                                              .storage = storage,
                                                              .task = task,
                                                              .matrix = matrix,
                                                              .writes = writes};
  return xnn_status_success;
}

enum xnn_status tp_q_bind(struct tp_task* task, struct tp_matrix* matrix, size_t rows,
                          size_t columns, bool writes) {
  if (matrix->type == TP_NONE || matrix->type == TP_CONSTANT || rows == 0 || columns == 0) {
    return xnn_status_success;
  }
  const enum xnn_status status = bind(task, matrix, rows, columns, writes);
  return status == xnn_status_success ? status : blame(task, matrix, status);
}
