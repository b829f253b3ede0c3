#include "src/gemm/calibrate.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/memory.h"
#include "src/base/os.h"
#include "src/base/parallel.h"
#include "src/gemm/costs.h"
#include "src/kernel/views.h"
#include "src/registry/registry.h"
#include "src/rows/packer.h"

// Areas of the buffer that kernels use. Zeros are valid data of every type, and
// no kernel's time depends on its data.
enum {
  AREA_BYTES = 256 << 10,
  INPUT_AREA = 0,
  WEIGHTS_AREA = AREA_BYTES,
  OUTPUT_AREA = 2 * AREA_BYTES,
  ZERO_AREA = 3 * AREA_BYTES,
  TILES = 4,         // In one call.
  LONG_PARTS = 256,  // Multiply-adds per sum, at large k.
  MAX_STREAM_BYTES = 96 << 20,
  SAMPLES = 5,
};

struct rig {
  char* memory;
  size_t bytes;
  const struct tp_kernel* kernel;
  struct tp_strip strip;
  size_t stream_bytes;
  pthreadpool_t pool;
};

typedef void (*action_fn)(struct rig* rig);

static double nanoseconds(void) { return (double)tp_os_nanoseconds(); }

static int compare_floats(const void* a, const void* b) {
  return (*(const float*)a > *(const float*)b) - (*(const float*)a < *(const float*)b);
}

// The median time of one action, timed `repeats` at a time after `prepare`.
static float time_of(action_fn action, size_t repeats, action_fn prepare, struct rig* rig) {
  float times[SAMPLES];
  for (size_t sample = 0; sample < SAMPLES; sample++) {
    prepare(rig);
    const double before_clock = nanoseconds();
    const double start = nanoseconds();
    for (size_t i = 0; i < repeats; i++) {
      action(rig);
    }
    const double elapsed = nanoseconds() - start - (start - before_clock);
    times[sample] = (float)((elapsed > 1 ? elapsed : 1) / (double)repeats);
  }
  qsort(times, SAMPLES, sizeof(times[0]), compare_floats);
  return times[SAMPLES / 2];
}

static void run_kernel(struct rig* rig) {
  rig->kernel->run(&rig->strip, 0, (size_t)TILES * rig->kernel->rows);
}

static void touch_lines(const char* memory, size_t bytes) {
  for (size_t i = 0; i < bytes; i += TP_CACHE_LINE) {
    (void)*(const volatile char*)(memory + i);
  }
}

static void disturb_cache(struct rig* rig) { touch_lines(rig->memory + ZERO_AREA, AREA_BYTES / 2); }

static void stream(struct rig* rig) { touch_lines(rig->memory, rig->stream_bytes); }

// In a real run some of a tile's data is in L1 and some is not.
static float tile_time(struct rig* rig, size_t repeats) {
  const float warm = time_of(run_kernel, repeats, run_kernel, rig);
  return (0.75F * warm + 0.25F * time_of(run_kernel, 1, disturb_cache, rig)) / (float)TILES;
}

static struct tp_kernel_cost measure_kernel(struct rig* rig, const struct tp_family* family,
                                            const struct tp_kernel* kernel) {
  const size_t k = (size_t)LONG_PARTS * family->part_k / (family->has_lanes_along_k ? 4 : 1);
  const void* zeros = rig->memory + ZERO_AREA;
  const bool is_quantized = family->weight_type == TP_I8 || family->weight_type == TP_U4;
  const struct tp_finish finish = {.correction = zeros, .scale = zeros, .bias = zeros};
  const size_t w_stride = (size_t)family->panel_columns * family->unit_bytes;
  rig->kernel = kernel;
  const size_t panel_bytes = k * family->panel_columns * tp_type_bits(family->weight_type) / 8;
  rig->strip = (struct tp_strip){
      .a = {.data = rig->memory + INPUT_AREA,
            .stride =
                tp_align(k * tp_type_bytes(family->input_type), TP_CACHE_LINE) | TP_CACHE_LINE,
            .quantization = zeros},
      .b = {.values = {rig->memory + WEIGHTS_AREA,
                       tp_min(w_stride, (size_t)kernel->columns * family->unit_bytes), panel_bytes},
            .scales = {.data = zeros},
            .block_size = family->block_size != 0 ? family->block_size : XNN_MIN_BLOCKSIZE,
            .scales_type = TP_BF16,
            .terms_offset = family->find_terms != NULL ? TP_CACHE_LINE : 0},
      .start = {.data = is_quantized ? NULL : zeros},
      .c = {.data = rig->memory + OUTPUT_AREA,
            .stride = (size_t)9 * TP_CACHE_LINE,
            .columns = kernel->columns,
            .type = is_quantized ? TP_F32 : family->sum_type,
            .finish = &finish},
      .prefetch = {.address = (uintptr_t)zeros},
  };
  if (tp_reads_only_columns(family)) {
    rig->strip.b = tp_view_columns(family, rig->memory + WEIGHTS_AREA, rig->strip.a.stride);
  }
  if (family->scaling == tp_quantized_blocks) {  // Only superblocks suit every such family.
    rig->strip.b.values.panel_stride = panel_bytes / family->panel_columns * family->vector_columns;
    rig->strip.b.block_size = TP_SUPERBLOCK_K;
    rig->strip.b.scales_type = TP_F16;
    rig->strip.b.has_factors = true;
  }
  const float intercept = tile_time(rig, 8);
  rig->strip.k = k;
  const float whole = tile_time(rig, 2);
  rig->strip.c.finish = NULL;
  // However noisy the clock, the loop is at least half of so long a tile.
  return (struct tp_kernel_cost){fmaxf(whole - intercept, whole / 2) / (float)k, intercept};
}

static void calibrate_family(struct rig* rig, const struct tp_family* family) {
  struct tp_kernel_cost costs[TP_MAX_KERNELS];
  for (size_t i = 0; i < family->kernel_count; i++) {
    costs[i] = measure_kernel(rig, family, &family->kernels[i]);
  }
  tp_use_kernel_costs(family, costs);
}

enum { PATCH_ROWS = 64, PATCH_COLUMNS = 256, PATCH_BYTES = PATCH_ROWS * PATCH_COLUMNS * 4 };

static struct tp_rows patch_of(const struct rig* rig, enum tp_type type) {
  return (struct tp_rows){rig->memory + ZERO_AREA,
                          PATCH_COLUMNS * tp_type_bytes(type) + TP_CACHE_LINE, PATCH_ROWS,
                          PATCH_COLUMNS, type};
}

static void convert(struct rig* rig) {
  const struct tp_rows rows = patch_of(rig, TP_F16);
  tp_kernels.converter->convert(rig->memory, PATCH_BYTES / PATCH_ROWS, TP_F32, &rows);
}

static void pack(struct rig* rig) {
  const struct tp_rows rows = patch_of(rig, TP_F32);
  tp_kernels.packer->transpose(
      &(struct tp_panel){rig->memory, PATCH_BYTES / PATCH_COLUMNS, sizeof(float), PATCH_ROWS},
      &rows, false);
}

static void do_nothing(const void* context, size_t task, void* scratch) {
  (void)context, (void)task, (void)scratch;
}

static void wake(struct rig* rig) {
  (void)tp_run_tasks((struct tp_tasks){.run = do_nothing, .count = 2, .threads = 2}, rig->pool, 0);
}

static float read_rate(struct rig* rig, size_t bytes) {
  rig->stream_bytes = bytes;
  return (float)bytes / time_of(stream, 1, stream, rig);
}

static void stream_half(const void* context, size_t task, void* scratch) {
  (void)scratch;
  const struct rig* rig = context;
  touch_lines(rig->memory + task * (rig->bytes / 2), rig->bytes / 2);
}

static void stream_in_pair(struct rig* rig) {
  (void)tp_run_tasks((struct tp_tasks){stream_half, rig, 2, 2, 0}, rig->pool, 0);
}

// With no second core free, one wake takes a whole time slice.
static bool has_second_core(struct rig* rig) {
  const double deadline = nanoseconds() + 2e7;
  size_t quick = 0;
  while (tp_pool_threads(rig->pool) > 1 && quick < 16 && nanoseconds() < deadline) {
    const double start = nanoseconds();
    wake(rig);
    quick = nanoseconds() - start < 2e4 ? quick + 1 : 0;
  }
  return quick == 16;
}

// Without a second core, the wake time and the gain from a second thread stay as they are.
static void measure_threads(struct rig* rig, float* figures) {
  const float alone = figures[tp_memory_rate];
  float gain =
      TP_READ(tp_costs.machine[tp_pair_memory_rate]) / TP_READ(tp_costs.machine[tp_memory_rate]);
  figures[tp_wake_time] = TP_READ(tp_costs.machine[tp_wake_time]);
  rig->pool = pthreadpool_create(2);
  if (has_second_core(rig)) {
    // Two threads may be neighbours now, but the scheduler can move them apart.
    figures[tp_wake_time] = fmaxf(time_of(wake, 2, wake, rig), 1000);
    gain = (float)rig->bytes / time_of(stream_in_pair, 1, wake, rig) / alone;
  }
  pthreadpool_destroy(rig->pool);
  figures[tp_pair_memory_rate] = alone * fminf(fmaxf(gain, 1), 2);
}

enum xnn_status tp_calibrate_costs(void) {
  struct rig rig = {.bytes =
                        tp_min(tp_max(3 * tp_cpu.l3_bytes, (size_t)16 << 20), MAX_STREAM_BYTES)};
  rig.memory = tp_allocate(rig.bytes, "calibration");
  if (rig.memory == NULL) {
    return xnn_status_out_of_memory;
  }
  memset(rig.memory, 0, rig.bytes);

  const tp_float_mode caller = tp_enter_kernel_float_mode();
  for (size_t id = 0; id < TP_FAMILY_COUNT; id++) {
    if (tp_kernels.families[id] != NULL) {
      calibrate_family(&rig, tp_kernels.families[id]);
    }
  }
  float figures[TP_MACHINE_FIGURES];
  figures[tp_convert_rate] = (float)PATCH_BYTES / time_of(convert, 4, convert, &rig);
  figures[tp_pack_rate] = (float)PATCH_BYTES / time_of(pack, 4, pack, &rig);
  figures[tp_l3_rate] =
      read_rate(&rig, tp_min(tp_min(4 * tp_cpu.l2_bytes, tp_cpu.l3_bytes), rig.bytes));
  figures[tp_memory_rate] = read_rate(&rig, rig.bytes);
  tp_write_float_mode(caller);
  measure_threads(&rig, figures);
  tp_use_machine(figures);
  tp_free(rig.memory);
  return xnn_status_success;
}
