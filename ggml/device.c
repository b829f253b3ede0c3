// The device, its back ends, and their registration with ggml.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "ggml/buffer.h"
#include "ggml/cpu.h"
#include "ggml/graph.h"

static const char name[] = "Tilepack";

// Set once a loader like llama.cpp's has offered the device weights.
static atomic_bool serves_models;

// ---- A back end ----

struct backend {
  struct ggml_backend base;
  ggml_backend_t own_cpu;  // Serves when there is none to borrow.
  struct loan loan;
  struct runner runner;

  // What a model's scheduler sees of the device. It computes in the CPU's buffers, since only then
  // does it take over the norms that llama.cpp assigns to the CPU.
  struct ggml_backend_device model_device;
  // llama.cpp gives up a fused operation unless a trial graph has it on the CPU. Those operations
  // lie between FLASH_ATTN_EXT and UNARY. The first graph tries attention, and all trials come
  // before anything is computed. The device declines from this operation up to UNARY.
  enum ggml_op first_declined;
};

static const char* get_backend_name(ggml_backend_t backend) {
  (void)backend;
  return name;
}

static void free_backend(ggml_backend_t handle) {
  struct backend* backend = handle->context;
  ggml_backend_free(backend->own_cpu);
  release_runner(&backend->runner);
  free(backend);
}

static enum ggml_status graph_compute(ggml_backend_t handle, struct ggml_cgraph* graph) {
  struct backend* backend = handle->context;
  ggml_backend_t lent = lent_backend(backend->loan);
  backend->first_declined = GGML_OP_UNARY;
  return compute_graph(&backend->runner, graph, lent != NULL ? lent : backend->own_cpu);
}

// A scheduler calls this once it has split a graph.
static void graph_optimize(ggml_backend_t handle, struct ggml_cgraph* graph) {
  (void)graph;
  struct backend* backend = handle->context;
  if (backend->first_declined == GGML_OP_FLASH_ATTN_EXT) {
    backend->first_declined++;
  }
}

static void set_n_threads(ggml_backend_t handle, int count) {
  struct backend* backend = handle->context;
  backend->loan = take_loan();
  set_thread_count(backend->own_cpu, count);
}

static void set_abort_callback(ggml_backend_t handle, ggml_abort_callback callback, void* data) {
  ggml_backend_t cpu = ((struct backend*)handle->context)->own_cpu;
  const ggml_backend_set_abort_callback_t set =
      (ggml_backend_set_abort_callback_t)ggml_backend_reg_get_proc_address(
          cpu->device->reg, "ggml_backend_set_abort_callback");
  if (set != NULL) {
    set(cpu, callback, data);
  }
}

static ggml_backend_buffer_type_t get_cpu_buffer_type(ggml_backend_dev_t device) {
  (void)device;
  return ggml_backend_cpu_buffer_type();
}

static ggml_backend_t init_backend(ggml_backend_dev_t device, const char* params) {
  (void)params;
  static ggml_guid guid = "Tilepack backend";
  struct backend* backend = calloc(1, sizeof(*backend));
  if (backend == NULL || (backend->own_cpu = ggml_backend_dev_init(cpu_device(), NULL)) == NULL) {
    free(backend);
    return NULL;
  }
  backend->base = (struct ggml_backend){.guid = &guid,
                                        .get_name = get_backend_name,
                                        .free = free_backend,
                                        .graph_compute = graph_compute,
                                        .graph_optimize = graph_optimize,
                                        .device = device,
                                        .context = backend};
  if (serves_models) {
    backend->model_device = *device;
    backend->model_device.get_buffer_type = get_cpu_buffer_type;
    backend->model_device.context = backend;
    backend->base.device = &backend->model_device;
    backend->first_declined = GGML_OP_FLASH_ATTN_EXT;
  }
  return &backend->base;
}

// ---- What the device takes ----

// llama.cpp offers each weight in an empty buffer, as part of a node like those that will use it.
static bool is_on_offer(const struct ggml_tensor* tensor) {
  return tensor != NULL && tensor->buffer != NULL && tensor->buffer->type == &buffer_type &&
         tensor->buffer->size == 0 && tensor->buffer->usage == GGML_BACKEND_BUFFER_USAGE_ANY;
}

// Below AVX2 our quantized kernels are the portable ones, which lose to ggml's own.
static bool has_faster_kernels(void) {
  const char* set = tp_instruction_set();
  return !cpu_has_wide_kernels() ||
         (strcmp(set, "portable") != 0 && strcmp(set, "avx") != 0 && strcmp(set, "f16c") != 0);
}

// Large floats are best left in the file, unless another accelerator, such as BLAS, would be
// offered them there first. Small ones, such as norms', would keep the pages around them in memory.
static bool wants(const struct ggml_tensor* weights) {
  const bool is_first =
      ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_ACCEL) == buffer_type.device;
  return (can_pack(weights) && has_faster_kernels()) ||
         (float_type_of(weights) != TP_NONE && (ggml_nbytes(weights) <= 1 << 20 || !is_first));
}

// The device takes whatever the CPU does, so that the graph is not split, and hands most of it on.
static bool supports_op(ggml_backend_dev_t device, const struct ggml_tensor* node) {
  for (size_t i = 0; i < GGML_MAX_SRC; i++) {
    if (is_on_offer(node->src[i])) {
      serves_models = true;
      if (!wants(node->src[i])) {
        return false;
      }
    }
  }
  const struct backend* backend = device->context;
  const bool declines =
      backend != NULL && node->op >= backend->first_declined && node->op < GGML_OP_UNARY;
  return !declines && ggml_backend_dev_supports_op(cpu_device(), node);
}

static bool supports_buft(ggml_backend_dev_t device, ggml_backend_buffer_type_t type) {
  (void)device;
  return type == &buffer_type || ggml_backend_dev_supports_buft(cpu_device(), type);
}

// ---- Describing the device ----

static char description[64];

static const char* get_device_name(ggml_backend_dev_t device) {
  (void)device;
  return name;
}

static const char* get_description(ggml_backend_dev_t device) {
  (void)device;
  return description;
}

// The memory is the CPU's, and must not be counted twice.
static void get_memory(ggml_backend_dev_t device, size_t* free, size_t* total) {
  (void)device;
  *free = *total = 0;
}

static enum ggml_backend_dev_type get_type(ggml_backend_dev_t device) {
  (void)device;
  return GGML_BACKEND_DEVICE_TYPE_ACCEL;
}

// Starting from the CPU's properties fills in those that only some versions of ggml have.
static void get_props(ggml_backend_dev_t device, struct ggml_backend_dev_props* props) {
  ggml_backend_dev_get_props(cpu_device(), props);
  props->name = name;
  props->description = description;
  props->type = get_type(device);
  props->caps.buffer_from_host_ptr = false;
  get_memory(device, &props->memory_free, &props->memory_total);
}

static ggml_backend_buffer_type_t get_buffer_type(ggml_backend_dev_t device) {
  (void)device;
  return &buffer_type;
}

// ---- Registration ----

static const char* get_reg_name(ggml_backend_reg_t reg) {
  (void)reg;
  return name;
}

static size_t get_device_count(ggml_backend_reg_t reg) {
  (void)reg;
  return 1;
}

static ggml_backend_dev_t get_device(ggml_backend_reg_t reg, size_t index) {
  (void)reg, (void)index;
  return buffer_type.device;
}

static void* get_proc_address(ggml_backend_reg_t reg, const char* function) {
  (void)reg;
  return strcmp(function, "ggml_backend_set_n_threads") == 0        ? (void*)set_n_threads
         : strcmp(function, "ggml_backend_set_abort_callback") == 0 ? (void*)set_abort_callback
                                                                    : NULL;
}

static struct ggml_backend_reg reg = {.api_version = INTERFACE_VERSION,
                                      .get_name = get_reg_name,
                                      .get_device_count = get_device_count,
                                      .get_device = get_device,
                                      .get_proc_address = get_proc_address};

static struct ggml_backend_device device = {.get_name = get_device_name,
                                            .get_description = get_description,
                                            .get_memory = get_memory,
                                            .get_type = get_type,
                                            .get_props = get_props,
                                            .init_backend = init_backend,
                                            .get_buffer_type = get_buffer_type,
                                            .supports_op = supports_op,
                                            .supports_buft = supports_buft,
                                            .reg = &reg};

// Why the device cannot work with this ggml, or NULL.
static const char* find_obstacle(void) {
  const char* version = ggml_version();
  const long minor = strncmp(version, "0.", 2) == 0 ? strtol(version + 2, NULL, 10) : -1;
  if (minor < OLDEST_GGML_MINOR || minor > NEWEST_GGML_MINOR) {
    return "it knows the interface of ggml 0.12 to 0.21 only";
  }
  // ggml adds operations in the middle of its list, which renumbers the rest.
  int last = 0;
  while (last < GGML_OP_GLU && strcmp(ggml_op_name((enum ggml_op)last), "GLU") != 0) {
    last++;
  }
  if (last != GGML_OP_GLU || strcmp(ggml_op_name(GGML_OP_GLU), "GLU") != 0) {
    return "it was built for a version with other operations, so build it again for this one";
  }
  if (!find_cpu()) {
    return "ggml's CPU back end must be loaded first";
  }
  return xnn_initialize(NULL) != xnn_status_success ? tp_last_error() : NULL;
}

// What ggml looks for in the library that GGML_BACKEND_PATH names.
__attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init(void);

ggml_backend_reg_t ggml_backend_init(void) {
  const char* obstacle = find_obstacle();
  if (obstacle != NULL) {
    // Some of llama.cpp's tools silence ggml's log.
    (void)fprintf(stderr, "Tilepack stays out of ggml %s: %s.\n", ggml_version(), obstacle);
    return NULL;
  }
  (void)snprintf(description, sizeof(description), "%s %s for %s", name, TP_VERSION,
                 tp_instruction_set());
  buffer_type.device = &device;
  // `./dev llama` reads this line.
  LOG(INFO, "its kernels are %s, and ggml's have%s", tp_instruction_set(), cpu_features());
  return &reg;
}

// Under LD_PRELOAD nothing would call that function. The variable also reaches programs without
// ggml.
__attribute__((constructor)) static void register_if_preloaded(void) {
  const char* preloaded = getenv("LD_PRELOAD");
  if (preloaded != NULL && strstr(preloaded, "ggml-tilepack") != NULL &&
      dlsym(RTLD_DEFAULT, "ggml_backend_register") != NULL) {
    // llama.cpp loads the other back ends only if it finds none.
    if (ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU) == NULL) {
      ggml_backend_load_all();
    }
    ggml_backend_register(ggml_backend_init());
  }
}
