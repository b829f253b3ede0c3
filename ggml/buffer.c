#include "ggml/buffer.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "ggml/os.h"
#include "ggml/tensor.h"

enum { ALIGNMENT = 64, HUGE_PAGE = 2 << 20 };

// A model is loaded before ggml has any threads, so packing starts a few for each large tensor.
enum { BYTES_PER_THREAD = 1 << 18 };

enum form { PLAIN, PACKED, BOTH };

// What a tensor's `extra` points to, once it has been packed.
struct packed {
  struct packed* next;
  _Atomic enum form form;
  char* memory;  // In the buffer's arena, or NULL if the library allocates it.
  size_t matrix_bytes;
  size_t count;
  struct tp_weights* matrices[];
};

struct buffer {
  char* base;
  char* arena;  // Holds the packed tensors side by side, so that small ones get huge pages too.
  size_t arena_bytes;
  size_t arena_used;
  struct packed* packed;
};

// Guards the arenas, the lists and unpacking, since several threads may share a model.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

atomic_uint packing_changes;

// ---- The two forms of a tensor ----

static const struct ggml_tensor* whole_of(const struct ggml_tensor* tensor) {
  return tensor->view_src != NULL ? tensor->view_src : tensor;
}

static struct packed* record_of(const struct ggml_tensor* whole) {
  return whole->extra != NULL && whole->buffer->type == &buffer_type ? whole->extra : NULL;
}

struct tp_weights* const* packed_matrices(const struct ggml_tensor* tensor) {
  const struct packed* packed = tensor->view_src == NULL ? record_of(tensor) : NULL;
  return packed != NULL && packed->form != PLAIN ? packed->matrices : NULL;
}

static void unpack(const struct ggml_tensor* whole, char* to) {
  const struct packed* packed = whole->extra;
  for (size_t i = 0; i < packed->count; i++) {
    (void)tp_unpack_gguf_weights((enum tp_gguf_type)whole->type, packed->matrices[i],
                                 to + i * whole->nb[2]);
  }
}

void prepare_to_read(const struct ggml_tensor* tensor) {
  const struct ggml_tensor* whole = whole_of(tensor);
  struct packed* packed = record_of(whole);
  if (packed != NULL && packed->form == PACKED) {
    pthread_mutex_lock(&mutex);
    if (packed->form == PACKED) {
      LOG(DEBUG, "unpacking %s for ggml", whole->name);
      unpack(whole, whole->data);
      packed->form = BOTH;
    }
    pthread_mutex_unlock(&mutex);
  }
}

void prepare_to_write(const struct ggml_tensor* tensor) {
  struct packed* packed = record_of(whole_of(tensor));
  if (packed != NULL) {
    prepare_to_read(tensor);
    packed->form = PLAIN;
    packing_changes++;
  }
}

// ---- Packing ----

// 0 if the library does not take the tensor.
static size_t packed_matrix_bytes(const struct ggml_tensor* tensor) {
  size_t bytes = 0;
  if (ggml_is_quantized(tensor->type) && !ggml_is_empty(tensor)) {
    (void)tp_gguf_packed_size((enum tp_gguf_type)tensor->type, tensor->ne[0], tensor->ne[1],
                              &bytes);
  }
  return GGML_PAD(bytes, ALIGNMENT);
}

bool can_pack(const struct ggml_tensor* tensor) { return packed_matrix_bytes(tensor) != 0; }

static char* take_from_arena(ggml_backend_buffer_t handle, size_t bytes) {
  struct buffer* buffer = handle->context;
  if (buffer->arena_bytes == 0) {
    use_small_pages(buffer->base, handle->size);
    buffer->arena_bytes = handle->size + handle->size / 16;
    buffer->arena = map_memory(buffer->arena_bytes);
  }
  if (buffer->arena == NULL || bytes > buffer->arena_bytes - buffer->arena_used) {
    return NULL;
  }
  buffer->arena_used += bytes;
  return buffer->arena + buffer->arena_used - bytes;
}

static struct packed* add_record(const struct ggml_tensor* tensor) {
  const size_t count = tensor->ne[2] * tensor->ne[3];
  struct packed* packed = calloc(1, sizeof(*packed) + count * sizeof(struct tp_weights*));
  if (packed != NULL) {
    struct buffer* buffer = tensor->buffer->context;
    packed->count = count;
    packed->matrix_bytes = packed_matrix_bytes(tensor);
    pthread_mutex_lock(&mutex);
    packed->memory = take_from_arena(tensor->buffer, count * packed->matrix_bytes);
    packed->next = buffer->packed;
    buffer->packed = packed;
    pthread_mutex_unlock(&mutex);
  }
  return packed;
}

static void delete_matrices(struct packed* packed) {
  packed->form = PLAIN;
  packing_changes++;
  for (size_t i = 0; i < packed->count; i++) {
    tp_delete_weights(packed->matrices[i]);
    packed->matrices[i] = NULL;
  }
}

struct packing {
  const struct ggml_tensor* tensor;
  const char* data;
  struct tp_threads threads;
  atomic_bool has_failed;
};

static void pack_matrix(struct packing* job, size_t i, pthreadpool_t pool) {
  const struct ggml_tensor* tensor = job->tensor;
  struct packed* packed = tensor->extra;
  char* memory = packed->memory != NULL ? packed->memory + i * packed->matrix_bytes : NULL;
  if (tp_pack_gguf_weights((enum tp_gguf_type)tensor->type, tensor->ne[0], tensor->ne[1],
                           job->data + i * tensor->nb[2], memory, packed->matrix_bytes, pool,
                           &packed->matrices[i]) != xnn_status_success &&
      !atomic_exchange(&job->has_failed, true)) {
    LOG(WARN, "leaving %s to ggml: %s", tensor->name, tp_last_error());
  }
}

static void pack_some_matrices(void* argument, size_t thread) {
  struct packing* job = argument;
  const size_t count = job->tensor->ne[2] * job->tensor->ne[3], threads = job->threads.count;
  for (size_t i = count * thread / threads; i < count * (thread + 1) / threads; i++) {
    pack_matrix(job, i, NULL);
  }
}

// Most of loading is the kernel's zeroing of new pages, which it repeats for every thread that
// comes to a huge page at once. So the threads that share a matrix first take different pages.
static void touch_some_pages(void* argument, size_t thread) {
  const struct packing* job = argument;
  const struct packed* packed = job->tensor->extra;
  for (size_t i = thread; i * HUGE_PAGE < packed->matrix_bytes; i += job->threads.count) {
    packed->memory[i * HUGE_PAGE] = 0;
  }
}

// A failure leaves the tensor to ggml, which has its room already.
static bool pack(struct ggml_tensor* tensor, const char* data) {
  if (tensor->extra == NULL && (tensor->extra = add_record(tensor)) == NULL) {
    return false;
  }
  struct packed* packed = tensor->extra;
  delete_matrices(packed);
  const size_t threads = min_size(min_size(tp_available_cores(), MAX_NEW_THREADS),
                                  divide_up(ggml_nbytes(tensor), BYTES_PER_THREAD));
  struct packing job = {tensor, data, {threads, run_on_new_threads, NULL}, false};
  if (packed->count > 1) {
    run_on_new_threads(NULL, threads, pack_some_matrices, &job);
  } else {
    if (packed->memory != NULL && packed->matrix_bytes > HUGE_PAGE) {
      run_on_new_threads(NULL, threads, touch_some_pages, &job);
    }
    pack_matrix(&job, 0, tp_lend_threads(&job.threads));
  }
  packed->form = job.has_failed ? PLAIN : PACKED;
  return !job.has_failed;
}

// ---- ggml's calls ----

static void set_tensor(ggml_backend_buffer_t handle, struct ggml_tensor* tensor, const void* data,
                       size_t offset, size_t size) {
  // llama.cpp maps the whole file, and keeps most of it mapped for as long as the model lasts. For
  // a moment this tensor is in memory twice, so a large one first makes room beside itself.
  const bool is_model = handle->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
  if (is_model && size > handle->size / 16) {
    release_file_pages(data, size, size);
  }
  const bool is_whole =
      tensor->view_src == NULL && ggml_is_contiguous(tensor) && size == ggml_nbytes(tensor);
  if (handle->usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE || !is_whole || !can_pack(tensor) ||
      !pack(tensor, data)) {
    prepare_to_write(tensor);
    memcpy((char*)tensor->data + offset, data, size);
  }
  if (is_model) {
    release_file_pages(data, size, HUGE_PAGE);  // Reading brings back the pages nearby too.
  }
}

static void get_tensor(ggml_backend_buffer_t handle, const struct ggml_tensor* tensor, void* data,
                       size_t offset, size_t size) {
  (void)handle;
  if (packed_matrices(tensor) != NULL && size == ggml_nbytes(tensor)) {
    unpack(tensor, data);
    return;
  }
  prepare_to_read(tensor);
  memcpy(data, (const char*)tensor->data + offset, size);
}

static void memset_tensor(ggml_backend_buffer_t handle, struct ggml_tensor* tensor, uint8_t value,
                          size_t offset, size_t size) {
  (void)handle;
  prepare_to_write(tensor);
  memset((char*)tensor->data + offset, value, size);
}

static void clear(ggml_backend_buffer_t handle, uint8_t value) {
  const struct buffer* buffer = handle->context;
  for (struct packed* packed = buffer->packed; packed != NULL; packed = packed->next) {
    delete_matrices(packed);
  }
  memset(buffer->base, value, handle->size);
}

static void* get_base(ggml_backend_buffer_t handle) {
  return ((struct buffer*)handle->context)->base;
}

static void free_buffer(ggml_backend_buffer_t handle) {
  struct buffer* buffer = handle->context;
  for (struct packed *packed = buffer->packed, *next; packed != NULL; packed = next) {
    next = packed->next;
    delete_matrices(packed);
    free(packed);
  }
  unmap_memory(buffer->arena, buffer->arena_bytes);
  unmap_memory(buffer->base, handle->size);
  free(buffer);
}

static ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
  static const struct buffer_functions functions = {.free_buffer = free_buffer,
                                                    .get_base = get_base,
                                                    .memset_tensor = memset_tensor,
                                                    .set_tensor = set_tensor,
                                                    .get_tensor = get_tensor,
                                                    .clear = clear};
  struct buffer* buffer = calloc(1, sizeof(*buffer));
  if (buffer == NULL || (buffer->base = map_memory(size)) == NULL) {
    LOG(ERROR, "out of memory for a buffer of %zu bytes", size);
    free(buffer);
    return NULL;
  }
  return ggml_backend_buffer_init(type, functions, buffer, size);
}

static const char* get_name(ggml_backend_buffer_type_t type) {
  return type->device->get_name(NULL);
}

static size_t get_alignment(ggml_backend_buffer_type_t type) {
  (void)type;
  return ALIGNMENT;
}

struct ggml_backend_buffer_type buffer_type = {
    .get_name = get_name, .alloc_buffer = alloc_buffer, .get_alignment = get_alignment};
