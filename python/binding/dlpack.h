// The parts of DLPack 1.2 that lend a tensor without a call into Python.
#pragma once

#include <stdint.h>

enum { DLPACK_MAJOR_VERSION = 1, DLPACK_CPU = 1 };
enum { DLPACK_INT = 0, DLPACK_FLOAT = 2, DLPACK_BFLOAT = 4, DLPACK_BOOL = 6 };

struct dlpack_tensor {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t rank;
  uint8_t type_code;
  uint8_t bits;
  uint16_t lanes;
  const int64_t* sizes;
  const int64_t* strides;  // In elements.
  uint64_t byte_offset;
};

// The capsule in a tensor class's __dlpack_c_exchange_api__ points to this.
struct dlpack_exchange_api {
  uint32_t major_version;
  uint32_t minor_version;
  const void* older_api;
  void (*unused[3])(void);
  // Returns 0, or sets an exception. The description lasts until Python code next runs.
  int (*describe)(void* object, struct dlpack_tensor* tensor);
};
