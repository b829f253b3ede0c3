#include "src/queue/opencl/mirror.h"

#include <stdio.h>
#include <stdlib.h>

#include "src/queue/traits.h"

struct mirror {
  cl_mem memory;            // Allocated by the first task that needs it.
  struct tp_q_node* stale;  // Regions of a resident buffer that must be uploaded before use.
};

static struct mirror* mirror_of(const struct tp_q_storage* storage) {
  return storage->backend_state;
}

cl_mem tp_cl_memory_of(const struct tp_q_storage* storage) { return mirror_of(storage)->memory; }

// ---- Copies ----

enum direction { UPLOAD, DOWNLOAD };

// Copies `runs` runs of `length` adjacent elements, whose starts are `pitch` elements apart.
static bool copy_runs(struct tp_cl_batch* batch, enum direction direction,
                      const struct tp_q_storage* storage, size_t start, size_t runs, size_t pitch,
                      size_t length) {
  const size_t size = tp_q_type_size(storage->type);
  cl_command_queue commands = batch->commands;
  cl_mem memory = mirror_of(storage)->memory;
  char* host = storage->data + start * size;
  cl_int code = CL_SUCCESS;
  if (runs == 1) {
    code = direction == UPLOAD
               ? clEnqueueWriteBuffer(commands, memory, CL_FALSE, start * size, length * size, host,
                                      0, NULL, tp_cl_next_event(batch))
               : clEnqueueReadBuffer(commands, memory, CL_FALSE, start * size, length * size, host,
                                     0, NULL, tp_cl_next_event(batch));
  } else {
    const size_t origin[3] = {start % pitch * size, start / pitch, 0};
    const size_t zero[3] = {0, 0, 0};
    const size_t extent[3] = {length * size, runs, 1};
    code = direction == UPLOAD ? clEnqueueWriteBufferRect(commands, memory, CL_FALSE, origin, zero,
                                                          extent, pitch * size, 0, pitch * size, 0,
                                                          host, 0, NULL, tp_cl_next_event(batch))
                               : clEnqueueReadBufferRect(commands, memory, CL_FALSE, origin, zero,
                                                         extent, pitch * size, 0, pitch * size, 0,
                                                         host, 0, NULL, tp_cl_next_event(batch));
  }
  if (code == CL_SUCCESS) {
    *(direction == UPLOAD ? &batch->device->bytes_uploaded : &batch->device->bytes_downloaded) +=
        runs * length * size;
  }
  return tp_cl_enqueued(batch, direction == UPLOAD ? "uploading" : "downloading", code);
}

// Touches nothing in the region's gaps, which may belong to other tasks.
static bool copy(struct tp_cl_batch* batch, enum direction direction,
                 const struct tp_q_storage* storage, const struct tp_q_region* region) {
  if (region->step == 1) {
    return copy_runs(batch, direction, storage, region->start, region->runs, region->pitch,
                     region->length);
  }
  bool ok = true;
  for (size_t i = 0; ok && i < region->runs; i++) {
    ok = copy_runs(batch, direction, storage, region->start + i * region->pitch, region->length,
                   region->step, 1);
  }
  return ok;
}

// ---- Keeping a mirror up to date ----

static void remove_stale(struct mirror* mirror, struct tp_q_node* stale) {
  tp_q_remove(&mirror->stale, stale);
  free(stale);
}

bool tp_cl_mark_stale(struct tp_q_storage* storage, struct tp_q_region region) {
  if (storage->residency != TP_Q_RESIDENT) {
    return true;
  }
  struct mirror* mirror = mirror_of(storage);
  struct tp_q_node* node = malloc(sizeof(*node));
  if (node == NULL) {
    return false;
  }
  for (struct tp_q_node* next = tp_q_find(mirror->stale, &region); next != NULL;) {
    struct tp_q_node* stale = next;
    next = next->next_found;
    if (tp_q_covers(&region, &stale->region)) {
      remove_stale(mirror, stale);
    }
  }
  node->region = region;
  tp_q_insert(&mirror->stale, node);
  return true;
}

bool tp_cl_attach_mirror(struct tp_q_storage* storage) {
  storage->backend_state = calloc(1, sizeof(struct mirror));
  if (storage->backend_state != NULL && tp_cl_mark_stale(storage, tp_q_range(0, storage->count))) {
    return true;
  }
  free(storage->backend_state);
  return false;
}

void tp_cl_detach_mirror(struct tp_q_storage* storage) {
  struct mirror* mirror = mirror_of(storage);
  while (mirror->stale != NULL) {
    remove_stale(mirror, mirror->stale);
  }
  if (mirror->memory != NULL) {
    clReleaseMemObject(mirror->memory);
  }
  free(mirror);
}

static bool allocate(struct tp_cl_batch* batch, const struct tp_q_storage* storage) {
  const size_t bytes = storage->count * tp_q_type_size(storage->type);
  cl_int code = CL_SUCCESS;
  cl_mem memory = clCreateBuffer(batch->context, CL_MEM_READ_WRITE, bytes, NULL, &code);
  char action[64];
  (void)snprintf(action, sizeof(action), "allocating %zu bytes", bytes);
  if (!tp_cl_succeeded(batch->task, action, code)) {
    return false;
  }
  if (storage->residency == TP_Q_DEVICE_ONLY) {
    static const cl_uint zero = 0;
    code = clEnqueueFillBuffer(batch->commands, memory, &zero, bytes % 4 == 0 ? 4 : 1, 0, bytes, 0,
                               NULL, tp_cl_next_event(batch));
    if (!tp_cl_enqueued(batch, "clearing a buffer", code) || !tp_cl_wait(batch)) {
      clReleaseMemObject(memory);
      return false;
    }
  }
  mirror_of(storage)->memory = memory;
  return true;
}

bool tp_cl_bring_to_device(struct tp_cl_batch* batch, const struct tp_q_access* access) {
  const struct tp_q_storage* storage = access->storage;
  struct mirror* mirror = mirror_of(storage);
  if (mirror->memory == NULL && !allocate(batch, storage)) {
    return false;
  }
  if (storage->residency == TP_Q_STREAMED) {
    return access->writes || copy(batch, UPLOAD, storage, &access->elements.region);
  }
  // Later tasks will rely on these uploads, so a region stays stale until its upload has worked.
  for (struct tp_q_node* next = tp_q_find(mirror->stale, &access->elements.region); next != NULL;) {
    struct tp_q_node* stale = next;
    next = next->next_found;
    if (!copy(batch, UPLOAD, storage, &stale->region) || !tp_cl_wait(batch)) {
      return false;
    }
    remove_stale(mirror, stale);
  }
  return true;
}

void tp_cl_bring_to_host(struct tp_cl_batch* batch, const struct tp_q_access* access) {
  if (access->storage->residency != TP_Q_DEVICE_ONLY) {
    copy(batch, DOWNLOAD, access->storage, &access->elements.region);
  }
}
