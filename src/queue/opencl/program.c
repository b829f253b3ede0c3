#include "src/queue/opencl/program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/queue/traits.h"

static const unsigned char source[] = {
#include "src/queue/opencl/kernels.inc"  // The bytes of kernels.cl, written by the build.
};

// ---- Compiling ----

enum { OPTIONS_BYTES = 2048 };

static void define(char options[OPTIONS_BYTES], const char* name, unsigned value) {
  const size_t used = strlen(options);
  (void)snprintf(options + used, OPTIONS_BYTES - used, " -D%s=%u", name, value);
}

#define CONSTANT(name) {#name, name}

static void define_macros(char options[OPTIONS_BYTES], const struct tp_cl_tiling* tiling,
                          bool float_sums) {
  const struct {
    const char* name;
    unsigned value;
  } macros[] = {
      {"FLOAT_SUMS", float_sums},
      {"LANES", tiling->lanes},
      {"TILE_ROWS", tiling->tile_rows},
      {"TILE_VECTORS", tiling->tile_vectors},
      {"TILES_M", tiling->tiles_m},
      {"TILES_N", tiling->tiles_n},
      {"ITEMS_M", tiling->items_m},
      {"ITEMS_N", tiling->items_n},
      {"BLOCK_K", tiling->block_k},
      CONSTANT(TP_MAX_STEPS),
      CONSTANT(TP_CONSTANT),
      CONSTANT(TP_F16),
      CONSTANT(TP_BF16),
      CONSTANT(TP_F32),
      CONSTANT(TP_I8),
      CONSTANT(TP_U8),
      CONSTANT(TP_I32),
      CONSTANT(TP_SOFTMAX_CAUSAL),
      CONSTANT(TP_SOFTMAX_LOG),
      CONSTANT(TP_SOFTMAX_ZERO_MASKED_ROWS),
  };
  for (size_t i = 0; i < sizeof(macros) / sizeof(macros[0]); i++) {
    define(options, macros[i].name, macros[i].value);
  }
  for (unsigned kind = 0; kind < tp_q_step_kind_limit; kind++) {
    const struct tp_q_step_traits traits = tp_q_traits_of((enum tp_step_kind)kind);
    if (traits.runs_on_opencl) {
      define(options, traits.name, kind);
    }
  }
}

static cl_device_id id_of(const struct tp_cl_programs* programs) {
  return programs->device->description.opencl_id;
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

static void release_handles(struct tp_cl_program* program) {
  if (program->gemm != NULL) {
    clReleaseKernel(program->gemm);
  }
  if (program->softmax != NULL) {
    clReleaseKernel(program->softmax);
  }
  if (program->handle != NULL) {
    clReleaseProgram(program->handle);
  }
  program->gemm = program->softmax = NULL;
  program->handle = NULL;
}

static cl_int compile(const struct tp_cl_programs* programs, struct tp_cl_program* program) {
  const bool float_sums = program == &programs->float_sums;
  // Without -w, some compilers print a count of their warnings to the process's stderr.
  char options[OPTIONS_BYTES] = "-w -cl-denorms-are-zero";
  define_macros(options, &program->tiling, float_sums);

  programs->device->programs_built++;
  cl_device_id id = id_of(programs);
  const char* text = (const char*)source;
  const size_t length = sizeof(source);
  cl_int code = CL_SUCCESS;
  program->handle = clCreateProgramWithSource(programs->context, 1, &text, &length, &code);
  if (code == CL_SUCCESS) {
    code = clBuildProgram(program->handle, 1, &id, options, NULL, NULL);
  }
  if (code == CL_BUILD_PROGRAM_FAILURE) {
    program->refusal = build_log(program->handle, id);
  }
  if (code == CL_SUCCESS) {
    program->gemm = clCreateKernel(program->handle, "gemm", &code);
  }
  if (code == CL_SUCCESS && float_sums) {
    program->softmax = clCreateKernel(program->handle, "softmax", &code);
  }
  return code;
}

// ---- Fitting ----

// What a program's kernels turned out to allow and to need.
struct footprint {
  size_t max_items;      // A kernel that uses many registers allows fewer than its device does.
  cl_ulong local_bytes;  // A compiler may add to what the source declares.
};

static cl_int measure(cl_kernel kernel, cl_device_id id, struct footprint* footprint) {
  struct footprint own = {0};
  cl_int code = clGetKernelWorkGroupInfo(kernel, id, CL_KERNEL_WORK_GROUP_SIZE,
                                         sizeof(own.max_items), &own.max_items, NULL);
  if (code == CL_SUCCESS) {
    code = clGetKernelWorkGroupInfo(kernel, id, CL_KERNEL_LOCAL_MEM_SIZE, sizeof(own.local_bytes),
                                    &own.local_bytes, NULL);
  }
  if (own.max_items < footprint->max_items) {
    footprint->max_items = own.max_items;
  }
  if (own.local_bytes > footprint->local_bytes) {
    footprint->local_bytes = own.local_bytes;
  }
  return code;
}

static cl_int compile_and_measure(const struct tp_cl_programs* programs,
                                  struct tp_cl_program* program, struct footprint* footprint) {
  *footprint = (struct footprint){.max_items = SIZE_MAX};
  cl_int code = compile(programs, program);
  if (code == CL_SUCCESS) {
    code = measure(program->gemm, id_of(programs), footprint);
  }
  if (code == CL_SUCCESS && program->softmax != NULL) {
    code = measure(program->softmax, id_of(programs), footprint);
  }
  return code;
}

// Compiles with ever smaller tilings until the device can launch the result.
static cl_int build(const struct tp_cl_programs* programs, struct tp_cl_program* program) {
  struct tp_cl_tiling* tiling = &program->tiling;
  *tiling = programs->first_tiling;
  for (;;) {
    struct footprint footprint;
    const cl_int code = compile_and_measure(programs, program, &footprint);
    const uint64_t excess_bytes = footprint.local_bytes > programs->max_local_bytes
                                      ? footprint.local_bytes - programs->max_local_bytes
                                      : 0;
    if (code == CL_SUCCESS && excess_bytes == 0 &&
        tp_cl_group_items(tiling) <= footprint.max_items) {
      return code;
    }
    release_handles(program);
    if (code != CL_SUCCESS) {
      return code;
    }
    const uint64_t declared_bytes = tp_cl_local_bytes(tiling);
    if (excess_bytes >= declared_bytes ||
        !tp_cl_shrink_tiling(tiling, footprint.max_items, declared_bytes - excess_bytes)) {
      program->refusal = strdup("no tiling is within its limits on work-groups and local memory");
      return CL_BUILD_PROGRAM_FAILURE;
    }
  }
}

// ---- The programs of a queue ----

void tp_cl_init_programs(struct tp_cl_programs* programs, struct tp_q_device* device,
                         cl_context context) {
  cl_device_id id = device->description.opencl_id;
  *programs =
      (struct tp_cl_programs){.device = device,
                              .context = context,
                              .first_tiling = tp_cl_choose_tiling(id),
                              .max_local_bytes = tp_cl_device_number(id, CL_DEVICE_LOCAL_MEM_SIZE)};
  pthread_mutex_init(&programs->lock, NULL);
}

void tp_cl_release_programs(struct tp_cl_programs* programs) {
  release_handles(&programs->float_sums);
  release_handles(&programs->integer_sums);
  free(programs->float_sums.refusal);
  free(programs->integer_sums.refusal);
  pthread_mutex_destroy(&programs->lock);
}

bool tp_cl_has_integer_sums(const struct tp_task* task) {
  const enum tp_type output = tp_q_output(task)->storage->type;
  return output == TP_I32 || output == TP_I8 || output == TP_U8;
}

const struct tp_cl_program* tp_cl_program_for(struct tp_cl_programs* programs,
                                              struct tp_task* task) {
  struct tp_cl_program* program =
      tp_cl_has_integer_sums(task) ? &programs->integer_sums : &programs->float_sums;
  pthread_mutex_lock(&programs->lock);
  // A refusal is final. After any other failure, such as a lack of memory, the next task tries
  // again.
  const bool must_build = program->handle == NULL && program->refusal == NULL;
  const cl_int code = must_build ? build(programs, program) : CL_SUCCESS;
  if (program->refusal != NULL) {
    tp_q_fail(task, xnn_status_unsupported_hardware,
              "the OpenCL program failed to build on %s:\n%s", programs->device->description.name,
              program->refusal);
  }
  tp_cl_succeeded(task, "building the program", code);
  const bool is_built = program->handle != NULL;
  pthread_mutex_unlock(&programs->lock);
  return is_built ? program : NULL;
}
