#include "src/queue/opencl/tiling.h"

// On a CPU, one work item runs through many register tiles, as Tilepack's own kernels do.
static const struct tp_cl_tiling WIDE_CPU = {.lanes = 16,
                                             .tile_rows = 6,
                                             .tile_vectors = 4,
                                             .tiles_m = 32,
                                             .tiles_n = 4,
                                             .items_m = 1,
                                             .items_n = 1,
                                             .block_k = 128};
static const struct tp_cl_tiling CPU = {.lanes = 8,
                                        .tile_rows = 6,
                                        .tile_vectors = 2,
                                        .tiles_m = 32,
                                        .tiles_n = 8,
                                        .items_m = 1,
                                        .items_n = 1,
                                        .block_k = 256};
// Elsewhere, each of many work items has one tile.
static const struct tp_cl_tiling GPU = {.lanes = 4,
                                        .tile_rows = 8,
                                        .tile_vectors = 2,
                                        .tiles_m = 1,
                                        .tiles_n = 1,
                                        .items_m = 16,
                                        .items_n = 16,
                                        .block_k = 16};

// With fewer tiles than this to use each panel of y, copying the panel would take most of the time.
enum { MIN_TILES_M = 4 };

// OpenCL lets a device have any number of dimensions, and real ones have 3.
enum { MAX_DIMENSIONS = 16 };

static size_t block_m(const struct tp_cl_tiling* tiling) {
  return (size_t)tiling->items_m * tiling->tiles_m * tiling->tile_rows;
}

static size_t panel_columns(const struct tp_cl_tiling* tiling) {
  return (size_t)tiling->items_n * tiling->tile_vectors * tiling->lanes;
}

static size_t divide_rounding_up(size_t size, size_t block) { return (size + block - 1) / block; }

size_t tp_cl_gemm_groups(const struct tp_cl_tiling* tiling, size_t m, size_t n) {
  return divide_rounding_up(m, block_m(tiling)) *
         divide_rounding_up(n, tiling->tiles_n * panel_columns(tiling));
}

size_t tp_cl_local_bytes(const struct tp_cl_tiling* tiling) {
  const size_t x_block = block_m(tiling) * (tiling->block_k + tiling->lanes);
  const size_t y_panel = panel_columns(tiling) * tiling->block_k;
  return (x_block + y_panel) * sizeof(cl_float);
}

static bool halve_items(struct tp_cl_tiling* tiling) {
  if (tp_cl_group_items(tiling) == 1) {
    return false;
  }
  *(tiling->items_n >= tiling->items_m ? &tiling->items_n : &tiling->items_m) /= 2;
  return true;
}

static bool reduce_local_memory(struct tp_cl_tiling* tiling) {
  if (tiling->tiles_m > MIN_TILES_M) {
    tiling->tiles_m /= 2;
  } else if (tiling->block_k > tiling->lanes) {
    tiling->block_k /= 2;
  } else {
    return halve_items(tiling);
  }
  return true;
}

bool tp_cl_shrink_tiling(struct tp_cl_tiling* tiling, uint64_t max_items,
                         uint64_t max_local_bytes) {
  while (tp_cl_group_items(tiling) > max_items) {
    if (!halve_items(tiling)) {
      return false;
    }
  }
  while (tp_cl_local_bytes(tiling) > max_local_bytes) {
    if (!reduce_local_memory(tiling)) {
      return false;
    }
  }
  return true;
}

// Groups have one dimension, whose limit may be below that of a whole group.
static uint64_t max_group_items(cl_device_id device) {
  const uint64_t in_all = tp_cl_device_number(device, CL_DEVICE_MAX_WORK_GROUP_SIZE);
  size_t by_dimension[MAX_DIMENSIONS] = {SIZE_MAX};
  clGetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof(by_dimension), by_dimension, NULL);
  return by_dimension[0] < in_all ? by_dimension[0] : in_all;
}

struct tp_cl_tiling tp_cl_choose_tiling(cl_device_id device) {
  struct tp_cl_tiling tiling = GPU;
  if (tp_cl_device_number(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) {
    const uint64_t lanes = tp_cl_device_number(device, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT);
    tiling = lanes >= WIDE_CPU.lanes ? WIDE_CPU : CPU;
  }
  // If even the smallest tiling is too large, building the program reports that.
  tp_cl_shrink_tiling(&tiling, max_group_items(device),
                      tp_cl_device_number(device, CL_DEVICE_LOCAL_MEM_SIZE));
  return tiling;
}
