// Running tasks on an OpenCL device. A worker puts a task's uploads, kernel and download on one
// in-order command queue, and then sleeps until they are done.
#include "src/queue/opencl/opencl.h"

#include <stdlib.h>

#include "src/queue/error.h"
#include "src/queue/opencl/arguments.h"
#include "src/queue/opencl/mirror.h"
#include "src/queue/opencl/program.h"

// Workers mostly sleep, and a few keep the command queue from running dry.
enum { DEFAULT_WORKERS = 4 };

// A device's backend_state.
struct connection {
  cl_context context;
  struct tp_cl_programs programs;
  // Keeps one task's commands together, and guards the mirrors and the kernels' arguments.
  pthread_mutex_t lock;
  cl_command_queue commands;
  cl_mem problem;  // Each task overwrites it, which is safe because commands run in order.
};

static bool launch(struct tp_cl_batch* batch, cl_mem problem, const struct tp_cl_program* program,
                   const struct tp_cl_arguments* arguments) {
  cl_int code =
      clEnqueueWriteBuffer(batch->commands, problem, CL_FALSE, 0, arguments->problem_bytes,
                           &arguments->problem, 0, NULL, tp_cl_next_event(batch));
  if (!tp_cl_enqueued(batch, "uploading the task's description", code)) {
    return false;
  }
  const struct tp_task* task = batch->task;
  cl_kernel kernel = task->kind == TP_Q_GEMM ? program->gemm : program->softmax;
  code = clSetKernelArg(kernel, 0, sizeof(cl_mem), (const void*)&problem);
  for (cl_uint i = 0; i < TP_CL_MAX_BUFFERS && code == CL_SUCCESS; i++) {
    cl_mem memory = tp_cl_memory_of(arguments->buffers[i]);
    code = clSetKernelArg(kernel, 1 + i, sizeof(cl_mem), (const void*)&memory);
  }
  const size_t groups = task->kind == TP_Q_GEMM
                            ? tp_cl_gemm_groups(&program->tiling, task->gemm.m, task->gemm.n)
                            : task->softmax.rows;
  const size_t group_items = tp_cl_group_items(&program->tiling);
  const size_t all_items = groups * group_items;
  if (code == CL_SUCCESS) {
    code = clEnqueueNDRangeKernel(batch->commands, kernel, 1, NULL, &all_items, &group_items, 0,
                                  NULL, tp_cl_next_event(batch));
  }
  return tp_cl_enqueued(batch, "running the kernel", code);
}

// Has the next task take this one's output from the caller's memory, and not from the mirror.
static void distrust_mirror(struct connection* connection, struct tp_task* task) {
  const struct tp_q_access* output = tp_q_output(task);
  pthread_mutex_lock(&connection->lock);
  if (!tp_cl_mark_stale(output->storage, output->elements.region)) {
    tp_q_fail(task, xnn_status_out_of_memory, "the host is out of memory");
  }
  pthread_mutex_unlock(&connection->lock);
}

static void compute(struct tp_q_device* device, struct tp_task* task) {
  struct connection* connection = device->backend_state;
  const struct tp_cl_program* program = tp_cl_program_for(&connection->programs, task);
  if (program == NULL) {
    return;
  }
  struct tp_cl_arguments arguments;
  tp_cl_encode_task(task, &arguments);
  struct tp_cl_batch batch = {.task = task,
                              .device = device,
                              .context = connection->context,
                              .commands = connection->commands};

  pthread_mutex_lock(&connection->lock);
  bool has_operands = true;
  for (size_t i = 0; has_operands && i < task->access_count; i++) {
    has_operands = tp_cl_bring_to_device(&batch, &task->accesses[i]);
  }
  if (has_operands && launch(&batch, connection->problem, program, &arguments)) {
    tp_cl_bring_to_host(&batch, tp_q_output(task));
  }
  pthread_mutex_unlock(&connection->lock);

  // After a failure, the kernel may have changed the mirror but not the caller's memory.
  if (!tp_cl_wait(&batch) && has_operands) {
    distrust_mirror(connection, task);
  }
}

static void run(struct tp_q_device* device, struct tp_task* task, pthreadpool_t pool) {
  (void)pool;
  if (task->kind == TP_Q_INVALIDATION) {
    distrust_mirror(device->backend_state, task);
  } else {
    compute(device, task);
  }
}

static void close_device(struct tp_q_device* device) {
  struct connection* connection = device->backend_state;
  tp_cl_release_programs(&connection->programs);
  if (connection->problem != NULL) {
    clReleaseMemObject(connection->problem);
  }
  if (connection->commands != NULL) {
    clReleaseCommandQueue(connection->commands);
  }
  if (connection->context != NULL) {
    clReleaseContext(connection->context);
  }
  pthread_mutex_destroy(&connection->lock);
  free(connection);
}

static enum xnn_status open_device(struct tp_q_device* device) {
  struct connection* connection = calloc(1, sizeof(*connection));
  if (connection == NULL) {
    return tp_q_refuse_allocation();
  }
  device->backend_state = connection;
  pthread_mutex_init(&connection->lock, NULL);
  cl_device_id id = device->description.opencl_id;
  cl_int code = CL_SUCCESS;
  connection->context = clCreateContext(NULL, 1, &id, NULL, NULL, &code);
  tp_cl_init_programs(&connection->programs, device, connection->context);
  if (code == CL_SUCCESS) {
    connection->commands = clCreateCommandQueue(connection->context, id, 0, &code);
  }
  if (code == CL_SUCCESS) {
    connection->problem = clCreateBuffer(connection->context, CL_MEM_READ_ONLY,
                                         sizeof(union tp_cl_problem), NULL, &code);
  }
  if (code != CL_SUCCESS) {
    close_device(device);
    return tp_q_refuse(xnn_status_unsupported_hardware, "opening %s: OpenCL error %d",
                       device->description.name, code);
  }
  return xnn_status_success;
}

const struct tp_q_backend tp_q_opencl_backend = {.open = open_device,
                                                 .close = close_device,
                                                 .attach = tp_cl_attach_mirror,
                                                 .detach = tp_cl_detach_mirror,
                                                 .check = tp_cl_check_task,
                                                 .run = run,
                                                 .default_workers = DEFAULT_WORKERS};
