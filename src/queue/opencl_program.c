// Fitting kernels.cl to a device, and building it.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/queue/opencl.h"

static const unsigned char source[] = {
#include "src/queue/kernels.inc"  // The bytes of kernels.cl, written by the build.
};

uint64_t tp_q_device_number(cl_device_id device, cl_device_info property) {
  union {
    uint32_t narrow;
    uint64_t wide;
  } value = {.wide = 0};
  size_t size = 0;
  if (clGetDeviceInfo(device, property, sizeof(value), &value, &size) != CL_SUCCESS) {
    return 0;
  }
  return size == sizeof(value.narrow) ? value.narrow : value.wide;
}

static size_t local_bytes(const struct tp_q_tiling* t) {
  return (tp_q_block_m(t) * (t->block_k + t->lanes) + tp_q_block_n(t) * t->block_k) * sizeof(float);
}

struct tp_q_tiling tp_q_choose_tiling(cl_device_id device) {
  // On a CPU, one work item runs through many register tiles, as Tilepack's own kernels do.
  static const struct tp_q_tiling wide_cpu = {16, 6, 4, 32, 4, 1, 1, 128};
  static const struct tp_q_tiling cpu = {8, 6, 2, 32, 8, 1, 1, 256};
  // Elsewhere each work item keeps one tile in registers throughout.
  static const struct tp_q_tiling gpu = {4, 8, 2, 1, 1, 16, 16, 16};

  struct tp_q_tiling tiling = gpu;
  if (tp_q_device_number(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) {
    tiling = tp_q_device_number(device, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT) >= 16 ? wide_cpu : cpu;
  }
  const uint64_t max_items = tp_q_device_number(device, CL_DEVICE_MAX_WORK_GROUP_SIZE);
  while (tiling.items_m > 1 && (uint64_t)tiling.items_m * tiling.items_n > max_items) {
    *(tiling.items_n >= tiling.items_m ? &tiling.items_n : &tiling.items_m) /= 2;
  }
  const uint64_t max_bytes = tp_q_device_number(device, CL_DEVICE_LOCAL_MEM_SIZE);
  while (local_bytes(&tiling) > max_bytes && tiling.block_k > tiling.lanes) {
    if (tiling.tiles_n > 1) {
      tiling.tiles_m /= 2;
      tiling.tiles_n /= 2;
    } else {
      tiling.block_k /= 2;
    }
  }
  return tiling;
}

bool tp_q_succeeded(struct tp_task* task, const char* action, cl_int code) {
  if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_INVALID_BUFFER_SIZE ||
      code == CL_OUT_OF_RESOURCES || code == CL_OUT_OF_HOST_MEMORY) {
    tp_q_fail(task, xnn_status_out_of_memory, "%s: %s is out of memory (OpenCL error %d)", action,
              code == CL_OUT_OF_HOST_MEMORY ? "the host" : "the device", code);
  } else if (code != CL_SUCCESS) {
    tp_q_fail(task, xnn_status_unsupported_hardware, "%s: OpenCL error %d", action, code);
  }
  return code == CL_SUCCESS;
}

#define CONSTANT(name) {#name, name}

static cl_int compile(const struct tp_q_programs* programs, cl_program program, bool float_sums) {
  const struct tp_q_tiling* t = &programs->tiling;
  const struct {
    const char* name;
    unsigned value;
  } macros[] = {
      {"FLOAT_SUMS", float_sums},
      {"LANES", t->lanes},
      {"TILE_ROWS", t->tile_rows},
      {"TILE_VECTORS", t->tile_vectors},
      {"TILES_M", t->tiles_m},
      {"TILES_N", t->tiles_n},
      {"ITEMS_M", t->items_m},
      {"ITEMS_N", t->items_n},
      {"BLOCK_K", t->block_k},
      CONSTANT(TP_MAX_STEPS),
      CONSTANT(TP_CONSTANT),
      CONSTANT(TP_F16),
      CONSTANT(TP_BF16),
      CONSTANT(TP_F32),
      CONSTANT(TP_I8),
      CONSTANT(TP_U8),
      CONSTANT(TP_I32),
      CONSTANT(TP_START),
      CONSTANT(TP_PRODUCT),
      CONSTANT(TP_ADD),
      CONSTANT(TP_SUBTRACT),
      CONSTANT(TP_SUBTRACT_FROM),
      CONSTANT(TP_MULTIPLY),
      CONSTANT(TP_MIN),
      CONSTANT(TP_MAX),
      CONSTANT(TP_ADD_OUTER),
      CONSTANT(TP_LEAKY_RELU),
      CONSTANT(TP_GELU),
      CONSTANT(TP_GELU_TANH),
      CONSTANT(TP_SILU),
      CONSTANT(TP_SIGMOID),
      CONSTANT(TP_TANH),
      CONSTANT(TP_SHIFT_LEFT),
      CONSTANT(TP_SHIFT_RIGHT),
      CONSTANT(TP_STORE),
      CONSTANT(TP_SOFTMAX_CAUSAL),
      CONSTANT(TP_SOFTMAX_LOG),
      CONSTANT(TP_SOFTMAX_ZERO_MASKED_ROWS),
  };
  // -w: some compilers print a count of their warnings to the process's stderr.
  char options[2048] = "-w -cl-denorms-are-zero";
  for (size_t i = 0; i < sizeof(macros) / sizeof(macros[0]); i++) {
    const size_t used = strlen(options);
    (void)snprintf(options + used, sizeof(options) - used, " -D%s=%u", macros[i].name,
                   macros[i].value);
  }
  return clBuildProgram(program, 1, &programs->device, options, NULL, NULL);
}

static char* build_log(cl_program program, cl_device_id device) {
  size_t size = 0;
  clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
  char* log = calloc(size + 1, 1);
  if (log != NULL) {
    clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, size, log, NULL);
  }
  return log;
}

static void release_program(struct tp_q_program* program) {
  if (program->gemm != NULL) {
    clReleaseKernel(program->gemm);
  }
  if (program->softmax != NULL) {
    clReleaseKernel(program->softmax);
  }
  if (program->program != NULL) {
    clReleaseProgram(program->program);
  }
  free(program->failure_log);
  *program = (struct tp_q_program){0};
}

// A refusal by the compiler is remembered. After any other failure, the next task tries again.
static cl_int build(const struct tp_q_programs* programs, struct tp_q_program* program) {
  const bool float_sums = program == &programs->float_sums;
  const char* text = (const char*)source;
  const size_t length = sizeof(source);
  cl_int code = CL_SUCCESS;
  program->program = clCreateProgramWithSource(programs->context, 1, &text, &length, &code);
  if (code == CL_SUCCESS) {
    code = compile(programs, program->program, float_sums);
  }
  if (code == CL_SUCCESS) {
    program->gemm = clCreateKernel(program->program, "gemm", &code);
  }
  if (code == CL_SUCCESS && float_sums) {
    program->softmax = clCreateKernel(program->program, "softmax", &code);
  }
  if (code != CL_SUCCESS) {
    char* log =
        code == CL_BUILD_PROGRAM_FAILURE ? build_log(program->program, programs->device) : NULL;
    release_program(program);
    program->failure_log = log;
  }
  return code;
}

cl_kernel tp_q_kernel_for(struct tp_q_programs* programs, struct tp_task* task) {
  struct tp_q_program* program =
      tp_q_has_integer_sums(task) ? &programs->integer_sums : &programs->float_sums;
  cl_int code = CL_SUCCESS;
  pthread_mutex_lock(&programs->lock);
  if (program->program == NULL && program->failure_log == NULL) {
    task->queue->programs_built++;
    code = build(programs, program);
  }
  if (program->failure_log != NULL) {
    tp_q_fail(task, xnn_status_unsupported_hardware,
              "the OpenCL program failed to build on %s:\n%s", task->queue->device.name,
              program->failure_log);
  }
  tp_q_succeeded(task, "building the program", code);
  cl_kernel kernel = task->kind == TP_Q_SOFTMAX ? program->softmax : program->gemm;
  pthread_mutex_unlock(&programs->lock);
  return kernel;
}

void tp_q_release_programs(struct tp_q_programs* programs) {
  release_program(&programs->float_sums);
  release_program(&programs->integer_sums);
}
