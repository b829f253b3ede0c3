// How the kernels divide their work, and fitting that to a device.
#pragma once

#include "src/queue/opencl/driver.h"

// Each field becomes the macro of the same name in kernels.cl, which explains them.
struct tp_cl_tiling {
  unsigned lanes;
  unsigned tile_rows, tile_vectors;
  unsigned tiles_m, tiles_n;
  unsigned items_m, items_n;
  unsigned block_k;
};

static inline size_t tp_cl_group_items(const struct tp_cl_tiling* tiling) {
  return (size_t)tiling->items_m * tiling->items_n;
}

// The work-groups that cover an m x n output.
size_t tp_cl_gemm_groups(const struct tp_cl_tiling* tiling, size_t m, size_t n);

// The local memory that the gemm kernel declares. The softmax kernel declares less.
size_t tp_cl_local_bytes(const struct tp_cl_tiling* tiling);

// The best tiling for the kind of device that is within the device's limits.
struct tp_cl_tiling tp_cl_choose_tiling(cl_device_id device);

// Shrinks the tiling until it is within these limits, or returns false if it cannot.
bool tp_cl_shrink_tiling(struct tp_cl_tiling* tiling, uint64_t max_items, uint64_t max_local_bytes);
