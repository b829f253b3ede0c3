// The structures through which ggml drives a back end. ggml does not install their header, so these
// declare the same layouts, which hold from ggml 0.12 to 0.21. Members that stay NULL are untyped.
#pragma once

#include <ggml-backend.h>

enum { INTERFACE_VERSION = 2, OLDEST_GGML_MINOR = 12, NEWEST_GGML_MINOR = 21 };

typedef void (*unused_function)(void);

struct ggml_backend_buffer_type {
  const char* (*get_name)(ggml_backend_buffer_type_t type);
  ggml_backend_buffer_t (*alloc_buffer)(ggml_backend_buffer_type_t type, size_t size);
  size_t (*get_alignment)(ggml_backend_buffer_type_t type);
  unused_function get_max_size, get_alloc_size, is_host;
  ggml_backend_dev_t device;
  void* context;
};

struct buffer_functions {
  void (*free_buffer)(ggml_backend_buffer_t buffer);
  void* (*get_base)(ggml_backend_buffer_t buffer);
  unused_function init_tensor;
  void (*memset_tensor)(ggml_backend_buffer_t buffer, struct ggml_tensor* tensor, uint8_t value,
                        size_t offset, size_t size);
  void (*set_tensor)(ggml_backend_buffer_t buffer, struct ggml_tensor* tensor, const void* data,
                     size_t offset, size_t size);
  void (*get_tensor)(ggml_backend_buffer_t buffer, const struct ggml_tensor* tensor, void* data,
                     size_t offset, size_t size);
  unused_function set_tensor_2d, get_tensor_2d, cpy_tensor;
  void (*clear)(ggml_backend_buffer_t buffer, uint8_t value);
  unused_function reset;
};

struct ggml_backend_buffer {
  struct buffer_functions functions;
  ggml_backend_buffer_type_t type;
  void* context;
  size_t size;
  enum ggml_backend_buffer_usage usage;
};

struct ggml_backend {
  ggml_guid_t guid;
  const char* (*get_name)(ggml_backend_t backend);
  void (*free)(ggml_backend_t backend);
  unused_function asynchronous_copies[5], synchronize, graph_plans[4];
  enum ggml_status (*graph_compute)(ggml_backend_t backend, struct ggml_cgraph* graph);
  unused_function events[2];
  void (*graph_optimize)(ggml_backend_t backend, struct ggml_cgraph* graph);
  ggml_backend_dev_t device;
  void* context;
};

struct ggml_backend_device {
  const char* (*get_name)(ggml_backend_dev_t device);
  const char* (*get_description)(ggml_backend_dev_t device);
  void (*get_memory)(ggml_backend_dev_t device, size_t* free, size_t* total);
  enum ggml_backend_dev_type (*get_type)(ggml_backend_dev_t device);
  void (*get_props)(ggml_backend_dev_t device, struct ggml_backend_dev_props* props);
  ggml_backend_t (*init_backend)(ggml_backend_dev_t device, const char* params);
  ggml_backend_buffer_type_t (*get_buffer_type)(ggml_backend_dev_t device);
  unused_function get_host_buffer_type, buffer_from_host_ptr;
  bool (*supports_op)(ggml_backend_dev_t device, const struct ggml_tensor* node);
  bool (*supports_buft)(ggml_backend_dev_t device, ggml_backend_buffer_type_t type);
  unused_function offload_op, events[3];
  ggml_backend_reg_t reg;
  void* context;
};

struct ggml_backend_reg {
  int api_version;
  const char* (*get_name)(ggml_backend_reg_t reg);
  size_t (*get_device_count)(ggml_backend_reg_t reg);
  ggml_backend_dev_t (*get_device)(ggml_backend_reg_t reg, size_t index);
  void* (*get_proc_address)(ggml_backend_reg_t reg, const char* name);
  void* context;
};

// A piece of a graph has fewer nodes, and shares the table of the whole.
struct ggml_cgraph {
  int size, n_nodes, n_leafs;
  struct ggml_tensor **nodes, **grads, **grad_accs, **leafs;
  int32_t* use_counts;  // For each slot of the table, how many nodes read that tensor.
  struct {
    size_t size;
    uint32_t* used;  // A bit for each slot.
    struct ggml_tensor** keys;
  } table;  // Probed linearly, from a tensor's address over 16.
  int order;
  uint64_t uid;
};

// The op_params of GGML_OP_CUSTOM.
struct custom_parameters {
  ggml_custom_op_t function;
  int task_count;
  void* argument;
};

ggml_backend_buffer_t ggml_backend_buffer_init(ggml_backend_buffer_type_t type,
                                               struct buffer_functions functions, void* context,
                                               size_t size);

__attribute__((format(printf, 2, 3))) void ggml_log_internal(enum ggml_log_level level,
                                                             const char* format, ...);

#define LOG(level, format, ...) \
  ggml_log_internal(GGML_LOG_LEVEL_##level, "Tilepack: " format "\n", __VA_ARGS__)
