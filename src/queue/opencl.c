// The OpenCL back end. Each storage has a mirror on the device. A worker puts a task's uploads,
// kernel and download on one in-order command queue, and then sleeps on their events.
#include "src/queue/opencl.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// These three have twins in kernels.cl.
struct operand {
  cl_ulong offset, row_stride, column_stride;
  cl_uint type;
  cl_uint value;  // The bits of a constant, or else which buffer argument holds the matrix.
};

struct step {
  struct operand x, y;
  cl_ulong kind, k;
};

struct problem {
  cl_ulong m, n, step_count;
  cl_long causal_offset;
  cl_float scale;
  cl_uint flags;
  struct step steps[TP_MAX_STEPS];
};

struct device {
  struct tp_q_programs programs;
  pthread_mutex_t lock;  // Keeps one task's commands together, and guards the mirrors.
  cl_command_queue commands;
  cl_mem problem;
};

struct mirror {
  cl_mem memory;            // Allocated by the first task that needs it.
  struct tp_q_node* stale;  // Regions of a resident buffer that must be uploaded before use.
};

// ---- Commands ----

enum { MAX_EVENTS = 16 };

// The commands of one task that have not been waited for.
struct batch {
  struct tp_task* task;
  struct device* device;
  size_t count;
  cl_event events[MAX_EVENTS];
  const char* actions[MAX_EVENTS];
};

// Always waits for everything, since commands use the caller's memory.
static bool settle(struct batch* batch) {
  if (batch->count != 0) {
    clWaitForEvents(1, &batch->events[batch->count - 1]);  // So as to sleep only once.
  }
  for (size_t i = 0; i < batch->count; i++) {
    const cl_int waited = clWaitForEvents(1, &batch->events[i]);
    cl_int state = CL_COMPLETE;
    clGetEventInfo(batch->events[i], CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(state), &state,
                   NULL);
    tp_q_succeeded(batch->task, batch->actions[i], state < 0 ? state : waited);
    clReleaseEvent(batch->events[i]);
  }
  batch->count = 0;
  return batch->task->status == xnn_status_success;
}

static cl_event* next_event(struct batch* batch) { return &batch->events[batch->count]; }

// Takes the result of a call that was given next_event().
static bool enqueued(struct batch* batch, const char* action, cl_int code) {
  if (!tp_q_succeeded(batch->task, action, code)) {
    return false;
  }
  batch->actions[batch->count++] = action;
  return batch->count < MAX_EVENTS || settle(batch);
}

static struct mirror* mirror_of(const struct tp_q_storage* storage) {
  return storage->device_state;
}

enum direction { UPLOAD, DOWNLOAD };

// Copies `runs` runs of `length` adjacent elements.
static bool copy_runs(struct batch* batch, enum direction direction,
                      const struct tp_q_storage* storage, size_t start, size_t runs, size_t pitch,
                      size_t length) {
  const size_t size = tp_q_type_size(storage->type);
  cl_command_queue commands = batch->device->commands;
  cl_mem memory = mirror_of(storage)->memory;
  char* host = storage->data + start * size;
  cl_int code = CL_SUCCESS;
  if (runs == 1) {
    code = direction == UPLOAD
               ? clEnqueueWriteBuffer(commands, memory, CL_FALSE, start * size, length * size, host,
                                      0, NULL, next_event(batch))
               : clEnqueueReadBuffer(commands, memory, CL_FALSE, start * size, length * size, host,
                                     0, NULL, next_event(batch));
  } else {
    const size_t origin[3] = {start % pitch * size, start / pitch, 0};
    const size_t zero[3] = {0, 0, 0};
    const size_t extent[3] = {length * size, runs, 1};
    code = direction == UPLOAD ? clEnqueueWriteBufferRect(commands, memory, CL_FALSE, origin, zero,
                                                          extent, pitch * size, 0, pitch * size, 0,
                                                          host, 0, NULL, next_event(batch))
                               : clEnqueueReadBufferRect(commands, memory, CL_FALSE, origin, zero,
                                                         extent, pitch * size, 0, pitch * size, 0,
                                                         host, 0, NULL, next_event(batch));
  }
  if (code == CL_SUCCESS) {
    struct tp_queue* queue = storage->queue;
    *(direction == UPLOAD ? &queue->bytes_uploaded : &queue->bytes_downloaded) +=
        runs * length * size;
  }
  return enqueued(batch, direction == UPLOAD ? "uploading" : "downloading", code);
}

// Touches nothing in the region's gaps, which may belong to other tasks.
static bool copy(struct batch* batch, enum direction direction, const struct tp_q_storage* storage,
                 const struct tp_q_region* region) {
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

// ---- Mirrors ----

static void unmark(struct mirror* mirror, struct tp_q_node* stale) {
  tp_q_remove(&mirror->stale, stale);
  free(stale);
}

static bool mark_stale(struct tp_q_storage* storage, struct tp_q_region region) {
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
      unmark(mirror, stale);
    }
  }
  node->region = region;
  tp_q_insert(&mirror->stale, node);
  return true;
}

static bool adopt(struct tp_q_storage* storage) {
  storage->device_state = calloc(1, sizeof(struct mirror));
  return storage->device_state != NULL && mark_stale(storage, tp_q_range(0, storage->count));
}

static void forget(struct tp_q_storage* storage) {
  struct mirror* mirror = mirror_of(storage);
  while (mirror->stale != NULL) {
    unmark(mirror, mirror->stale);
  }
  if (mirror->memory != NULL) {
    clReleaseMemObject(mirror->memory);
  }
  free(mirror);
}

static bool allocate(struct batch* batch, const struct tp_q_storage* storage) {
  const size_t bytes = storage->count * tp_q_type_size(storage->type);
  cl_int code = CL_SUCCESS;
  cl_mem memory =
      clCreateBuffer(batch->device->programs.context, CL_MEM_READ_WRITE, bytes, NULL, &code);
  char action[64];
  (void)snprintf(action, sizeof(action), "allocating %zu bytes", bytes);
  if (!tp_q_succeeded(batch->task, action, code)) {
    return false;
  }
  if (storage->residency == TP_Q_DEVICE_ONLY) {
    static const cl_uint zero = 0;
    code = clEnqueueFillBuffer(batch->device->commands, memory, &zero, bytes % 4 == 0 ? 4 : 1, 0,
                               bytes, 0, NULL, next_event(batch));
    if (!enqueued(batch, "clearing a buffer", code) || !settle(batch)) {
      clReleaseMemObject(memory);
      return false;
    }
  }
  mirror_of(storage)->memory = memory;
  return true;
}

static bool bring_to_device(struct batch* batch, const struct tp_q_access* access) {
  const struct tp_q_storage* storage = access->storage;
  struct mirror* mirror = mirror_of(storage);
  if (mirror->memory == NULL && !allocate(batch, storage)) {
    return false;
  }
  if (storage->residency == TP_Q_STREAMED) {
    return access->writes || copy(batch, UPLOAD, storage, &access->elements.region);
  }
  // Later tasks will rely on these uploads, so each must be known to have worked.
  for (struct tp_q_node* next = tp_q_find(mirror->stale, &access->elements.region); next != NULL;) {
    struct tp_q_node* stale = next;
    next = next->next_found;
    if (!copy(batch, UPLOAD, storage, &stale->region) || !settle(batch)) {
      return false;
    }
    unmark(mirror, stale);
  }
  return true;
}

// ---- Tasks ----

// The storages that a task's kernel takes as arguments.
struct arguments {
  cl_uint count;
  const struct tp_q_storage* storages[2 * TP_MAX_STEPS];
};

static cl_uint argument_for(struct arguments* arguments, const struct tp_q_storage* storage) {
  for (cl_uint i = 0; i < arguments->count; i++) {
    if (arguments->storages[i] == storage) {
      return i;
    }
  }
  arguments->storages[arguments->count] = storage;
  return arguments->count++;
}

static enum xnn_status check(const struct tp_task* task) {
  for (size_t i = 0; i < task->step_count; i++) {
    const struct tp_step* step = &task->steps[i];
    const bool stores_f64 = step->kind == TP_STORE && step->x.type == TP_F64;
    if (stores_f64 || step->kind == TP_REQUANTIZE) {
      return tp_q_refuse(xnn_status_unsupported_parameter, "step %zu: OpenCL devices lack %s", i,
                         stores_f64 ? "f64" : "TP_REQUANTIZE");
    }
  }
  struct arguments arguments = {0};
  for (size_t i = 0; i < task->access_count; i++) {
    argument_for(&arguments, task->accesses[i].storage);
  }
  if (arguments.count > TP_Q_MAX_BUFFERS) {
    return tp_q_refuse(xnn_status_unsupported_parameter,
                       "the steps use %u buffers, and OpenCL devices take at most %d",
                       arguments.count, TP_Q_MAX_BUFFERS);
  }
  return xnn_status_success;
}

static struct operand encode(const struct tp_task* task, const struct tp_matrix* matrix,
                             bool is_used, struct arguments* arguments) {
  const struct tp_q_access* access = tp_q_access_of(task, matrix);
  if (access != NULL) {
    return (struct operand){access->elements.region.start, matrix->row_stride,
                            matrix->column_stride, matrix->type,
                            argument_for(arguments, access->storage)};
  }
  struct operand constant = {.type = TP_CONSTANT};
  if (is_used && matrix->type == TP_CONSTANT && tp_q_has_integer_sums(task)) {
    constant.value = (cl_uint)(int64_t)matrix->value;
  } else if (is_used && matrix->type == TP_CONSTANT) {
    const float value = (float)matrix->value;
    memcpy(&constant.value, &value, sizeof(value));
  }
  return constant;
}

static void describe(const struct tp_task* task, struct problem* problem,
                     struct arguments* arguments) {
  *problem = (struct problem){.m = task->m,
                              .n = task->n,
                              .step_count = task->step_count,
                              .causal_offset = task->causal_offset,
                              .scale = task->scale == 0 ? 1 : task->scale,
                              .flags = task->flags};
  for (size_t i = 0; i < task->step_count; i++) {
    const struct tp_step* step = &task->steps[i];
    problem->steps[i] = (struct step){encode(task, &step->x, tp_q_has_x(step->kind), arguments),
                                      encode(task, &step->y, tp_q_has_y(step->kind), arguments),
                                      step->kind, step->kind == TP_PRODUCT ? step->k : 0};
  }
}

static size_t blocks(size_t size, size_t block) { return (size + block - 1) / block; }

static bool launch(struct batch* batch, cl_kernel kernel, const struct problem* problem,
                   const struct arguments* arguments) {
  const struct device* device = batch->device;
  const size_t bytes = offsetof(struct problem, steps) + problem->step_count * sizeof(struct step);
  if (!enqueued(batch, "uploading the steps",
                clEnqueueWriteBuffer(device->commands, device->problem, CL_FALSE, 0, bytes, problem,
                                     0, NULL, next_event(batch)))) {
    return false;
  }
  cl_int code = clSetKernelArg(kernel, 0, sizeof(cl_mem), (const void*)&device->problem);
  for (cl_uint i = 0; i < TP_Q_MAX_BUFFERS && code == CL_SUCCESS; i++) {
    const struct mirror* mirror = mirror_of(
        i < arguments->count ? arguments->storages[i] : tp_q_output(batch->task)->storage);
    code = clSetKernelArg(kernel, 1 + i, sizeof(cl_mem), (const void*)&mirror->memory);
  }
  const struct tp_q_tiling* tiling = &device->programs.tiling;
  const size_t groups =
      batch->task->kind == TP_Q_SOFTMAX
          ? problem->m
          : blocks(problem->m, tp_q_block_m(tiling)) * blocks(problem->n, tp_q_block_n(tiling));
  const size_t group_items = (size_t)tiling->items_m * tiling->items_n;
  const size_t all_items = groups * group_items;
  if (code == CL_SUCCESS) {
    code = clEnqueueNDRangeKernel(device->commands, kernel, 1, NULL, &all_items, &group_items, 0,
                                  NULL, next_event(batch));
  }
  return enqueued(batch, "running the kernel", code);
}

// Returns whether the kernel may have written to the output's mirror.
static bool compute(struct tp_task* task, struct device* device) {
  cl_kernel kernel = tp_q_kernel_for(&device->programs, task);
  if (kernel == NULL) {
    return false;
  }
  struct problem problem;
  struct arguments arguments = {0};
  describe(task, &problem, &arguments);
  struct batch batch = {.task = task, .device = device};
  const struct tp_q_access* output = tp_q_output(task);

  pthread_mutex_lock(&device->lock);
  bool ok = true;
  for (size_t i = 0; ok && i < task->access_count; i++) {
    ok = bring_to_device(&batch, &task->accesses[i]);
  }
  if (ok && launch(&batch, kernel, &problem, &arguments) &&
      output->storage->residency != TP_Q_DEVICE_ONLY) {
    copy(&batch, DOWNLOAD, output->storage, &output->elements.region);
  }
  pthread_mutex_unlock(&device->lock);
  settle(&batch);
  return ok;
}

static void run(struct tp_task* task, pthreadpool_t pool) {
  (void)pool;
  struct device* device = task->queue->device_state;
  // After a failure too, the caller's memory is what counts.
  if (task->kind == TP_Q_INVALIDATE ||
      (compute(task, device) && task->status != xnn_status_success)) {
    pthread_mutex_lock(&device->lock);
    if (!mark_stale(tp_q_output(task)->storage, tp_q_output(task)->elements.region)) {
      tp_q_fail(task, xnn_status_out_of_memory, "the host is out of memory");
    }
    pthread_mutex_unlock(&device->lock);
  }
}

// ---- The device ----

static void close_device(struct tp_queue* queue) {
  struct device* device = queue->device_state;
  tp_q_release_programs(&device->programs);
  if (device->problem != NULL) {
    clReleaseMemObject(device->problem);
  }
  if (device->commands != NULL) {
    clReleaseCommandQueue(device->commands);
  }
  if (device->programs.context != NULL) {
    clReleaseContext(device->programs.context);
  }
  pthread_mutex_destroy(&device->programs.lock);
  pthread_mutex_destroy(&device->lock);
  free(device);
}

static enum xnn_status open_device(struct tp_queue* queue) {
  struct device* device = calloc(1, sizeof(*device));
  if (device == NULL) {
    return tp_q_refuse_allocation();
  }
  queue->device_state = device;
  struct tp_q_programs* programs = &device->programs;
  pthread_mutex_init(&device->lock, NULL);
  pthread_mutex_init(&programs->lock, NULL);
  programs->device = queue->device.opencl_id;
  programs->tiling = tp_q_choose_tiling(programs->device);
  cl_int code = CL_SUCCESS;
  programs->context = clCreateContext(NULL, 1, &programs->device, NULL, NULL, &code);
  if (code == CL_SUCCESS) {
    device->commands = clCreateCommandQueue(programs->context, programs->device, 0, &code);
  }
  if (code == CL_SUCCESS) {
    device->problem =
        clCreateBuffer(programs->context, CL_MEM_READ_ONLY, sizeof(struct problem), NULL, &code);
  }
  if (code != CL_SUCCESS) {
    close_device(queue);
    return tp_q_refuse(xnn_status_unsupported_hardware, "opening %s: OpenCL error %d",
                       queue->device.name, code);
  }
  return xnn_status_success;
}

const struct tp_q_backend tp_q_opencl_backend = {.open = open_device,
                                                 .close = close_device,
                                                 .check = check,
                                                 .run = run,
                                                 .adopt = adopt,
                                                 .forget = forget};
