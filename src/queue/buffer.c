#include "src/queue/buffer.h"

#include <stdlib.h>

#include "src/queue/error.h"
#include "src/queue/order.h"
#include "src/queue/os.h"
#include "src/queue/traits.h"

// ---- Storages ----

static void free_memory(struct tp_q_storage* storage) {
  if (storage->residency == TP_Q_DEVICE_ONLY) {
    free(storage->data);
  }
  free(storage);
}

static void free_storage(const struct tp_queue* queue, struct tp_q_storage* storage) {
  const int cancellation = tp_q_defer_cancellation();
  queue->device.backend->detach(storage);
  tp_q_restore_cancellation(cancellation);
  free_memory(storage);
}

static struct tp_q_storage* new_storage(const struct tp_queue* queue, enum tp_type type,
                                        const void* data, size_t count, uint32_t flags) {
  struct tp_q_storage* storage = malloc(sizeof(*storage));
  if (storage == NULL) {
    return NULL;
  }
  *storage = (struct tp_q_storage){.type = type, .count = count};
  if (data != NULL) {
    storage->residency = flags & TP_BUFFER_RESIDENT ? TP_Q_RESIDENT : TP_Q_STREAMED;
    storage->data = (char*)data;
  } else {
    // OpenCL never touches these pages, but tp_gemm_check() needs addresses to find overlaps.
    storage->residency = TP_Q_DEVICE_ONLY;
    storage->data = calloc(count, tp_q_type_size(type));
  }
  storage->addresses.region = tp_q_range((uintptr_t)storage->data, count * tp_q_type_size(type));
  if (storage->data == NULL || !queue->device.backend->attach(storage)) {
    free_memory(storage);
    return NULL;
  }
  return storage;
}

// Conflicts between tasks are found within each storage, so no memory may be in two of them. If the
// other one's buffers have all been released, it is enough to wait for its last task.
static enum xnn_status add_storage(struct tp_queue* queue, struct tp_q_storage* storage) {
  for (;;) {
    const struct tp_q_storage* other =
        (const struct tp_q_storage*)tp_q_find(queue->storages, &storage->addresses.region);
    if (other == NULL) {
      break;
    }
    if (other->buffer_count != 0) {
      return tp_q_refuse(xnn_status_invalid_parameter,
                         "data (%p) overlaps the buffer of %zu elements at %p; use a sub-buffer",
                         (void*)storage->data, other->count, (void*)other->data);
    }
    tp_q_sleep(queue, &queue->has_progressed);
  }
  tp_q_insert(&queue->storages, &storage->addresses);
  queue->references++;
  return xnn_status_success;
}

void tp_q_free_if_unused(struct tp_queue* queue, struct tp_q_storage* storage) {
  if (storage->buffer_count != 0 || storage->access_count != 0) {
    return;
  }
  tp_q_forget_failed_writes(storage);
  tp_q_remove(&queue->storages, &storage->addresses);
  free_storage(queue, storage);
  queue->references--;
  pthread_cond_broadcast(&queue->has_progressed);
}

// ---- Buffers ----

static void add_buffer(struct tp_queue* queue, struct tp_buffer* buffer,
                       struct tp_q_storage* storage, size_t offset, size_t count) {
  *buffer = (struct tp_buffer){.address.region = tp_q_range((uintptr_t)buffer, 1),
                               .queue = queue,
                               .storage = storage,
                               .offset = offset,
                               .count = count,
                               .references = 1};
  storage->buffer_count++;
  tp_q_insert(&queue->buffers, &buffer->address);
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
  if (buffer_out == NULL) {
    return tp_q_refuse_null("buffer_out");
  }
  *buffer_out = NULL;
  TP_Q_TRY(tp_q_check_queue(queue));
  TP_Q_TRY(check_memory(type, data, count, flags));
  struct tp_buffer* buffer = malloc(sizeof(*buffer));
  struct tp_q_storage* storage =
      buffer != NULL ? new_storage(queue, type, data, count, flags) : NULL;
  if (storage == NULL) {
    free(buffer);
    return tp_q_refuse_allocation();
  }
  tp_q_lock(queue);
  const enum xnn_status status = add_storage(queue, storage);
  if (status == xnn_status_success) {
    add_buffer(queue, buffer, storage, 0, count);
    *buffer_out = buffer;
  } else {
    free_storage(queue, storage);
    free(buffer);
  }
  tp_q_unlock(queue);
  return status;
}

enum xnn_status tp_buffer_slice(tp_buffer_t buffer, size_t offset, size_t count,
                                tp_buffer_t* buffer_out) {
  if (buffer == NULL || buffer_out == NULL) {
    return tp_q_refuse_null(buffer == NULL ? "buffer" : "buffer_out");
  }
  *buffer_out = NULL;
  TP_Q_TRY(tp_q_check_queue(buffer->queue));
  if (offset > buffer->count || count > buffer->count - offset) {
    return tp_q_refuse(xnn_status_invalid_parameter,
                       "%zu elements from offset %zu are outside a buffer of %zu", count, offset,
                       buffer->count);
  }
  struct tp_buffer* slice = malloc(sizeof(*slice));
  if (slice == NULL) {
    return tp_q_refuse_allocation();
  }
  tp_q_lock(buffer->queue);
  add_buffer(buffer->queue, slice, buffer->storage, buffer->offset + offset, count);
  tp_q_unlock(buffer->queue);
  *buffer_out = slice;
  return xnn_status_success;
}

void tp_buffer_retain(tp_buffer_t buffer) {
  if (buffer != NULL) {
    buffer->references++;
  }
}

void tp_buffer_release(tp_buffer_t buffer) {
  if (buffer == NULL || tp_q_is_inherited(buffer->queue) || --buffer->references != 0) {
    return;
  }
  struct tp_queue* queue = buffer->queue;
  tp_q_lock(queue);
  tp_q_remove(&queue->buffers, &buffer->address);
  buffer->storage->buffer_count--;
  tp_q_free_if_unused(queue, buffer->storage);
  tp_q_unlock(queue);
  free(buffer);
}

// ---- Binding matrices ----

// The elements of a storage that a matrix may use.
struct window {
  struct tp_q_storage* storage;  // NULL if there is none.
  size_t offset;
  size_t count;
};

// `data` is a buffer's handle, or the address of an element, which stands for the rest of its
// storage.
static struct window look_up(const struct tp_queue* queue, const void* data) {
  const struct tp_q_region address = tp_q_range((uintptr_t)data, 1);
  const struct tp_buffer* buffer = (const struct tp_buffer*)tp_q_find(queue->buffers, &address);
  if (buffer != NULL) {
    return (struct window){buffer->storage, buffer->offset, buffer->count};
  }
  struct tp_q_storage* storage = (struct tp_q_storage*)tp_q_find(queue->storages, &address);
  if (storage == NULL || storage->buffer_count == 0 ||
      address.start % tp_q_type_size(storage->type) != 0) {
    return (struct window){.storage = NULL};
  }
  const size_t offset = (address.start - (uintptr_t)storage->data) / tp_q_type_size(storage->type);
  return (struct window){storage, offset, storage->count - offset};
}

enum xnn_status tp_q_bind(struct tp_task* task, struct tp_matrix* matrix, size_t rows,
                          size_t columns, bool writes) {
  if (matrix->type == TP_NONE || matrix->type == TP_CONSTANT || rows == 0 || columns == 0) {
    return xnn_status_success;
  }
  const struct window window = look_up(task->queue, matrix->data);
  struct tp_q_storage* storage = window.storage;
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
      tp_q_matrix_region(window.offset, rows, matrix->row_stride, columns, matrix->column_stride);
  if (region.end - window.offset > window.count) {
    return tp_q_refuse(
        xnn_status_invalid_parameter,
        "(%zu x %zu, strides %zu and %zu) reaches outside its buffer of %zu elements", rows,
        columns, matrix->row_stride, matrix->column_stride, window.count);
  }
  matrix->data = storage->data + window.offset * tp_q_type_size(storage->type);
  task->accesses[task->access_count++] = (struct tp_q_access){.elements.region = region,
                                                              .storage = storage,
                                                              .task = task,
                                                              .matrix = matrix,
                                                              .writes = writes};
  return xnn_status_success;
}
