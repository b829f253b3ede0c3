#include "src/gemm/calibrate.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/memory.h"
#include "src/base/os.h"
#include "src/base/parallel.h"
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
};

struct rig {
  char* memory;
  size_t bytes;
  size_t samples;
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
  float times[TP_MAX_SAMPLES];
  for (size_t sample = 0; sample < rig->samples; sample++) {
    prepare(rig);
    const double before_clock = nanoseconds();
    const double start = nanoseconds();
    for (size_t i = 0; i < repeats; i++) {
      action(rig);
    }
    const double elapsed = nanoseconds() - start - (start - before_clock);
    times[sample] = (float)((elapsed > 1 ? elapsed : 1) / (double)repeats);
  }
  qsort(times, rig->samples, sizeof(times[0]), compare_floats);
  return times[rig->samples / 2];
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
            .scales_type = TP_BF16},
      .start = {.data = is_quantized ? NULL : zeros},
      .c = {.data = rig->memory + OUTPUT_AREA,
            .stride = (size_t)9 * TP_CACHE_LINE,
            .columns = kernel->columns,
            .type = is_quantized ? TP_F32 : family->sum_type,
            .finish = &finish},
      .prefetch = {.address = (uintptr_t)zeros},
  };
  // In a real run some of a tile's data is in L1 and some is not.
  const float intercept =
      (3 * time_of(run_kernel, 8, run_kernel, rig) + time_of(run_kernel, 1, disturb_cache, rig)) /
      (4 * TILES);
  rig->strip.k = k;
  const float whole =
      (3 * time_of(run_kernel, 2, run_kernel, rig) + time_of(run_kernel, 1, disturb_cache, rig)) /
      (4 * TILES);
  rig->strip.c.finish = NULL;

  struct tp_kernel_cost cost = {
      .slope = (whole > 2 * intercept ? whole - intercept : whole / 2) / (float)k,
      .intercept = intercept};
  (void)snprintf(cost.kernel, sizeof(cost.kernel), "%s", kernel->name);
  return cost;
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

// With no second core free, one wake takes a whole time slice. The figure in use then stays.
static float wake_time(struct rig* rig) {
  float time = TP_READ(tp_costs.machine[tp_wake_time]);
  rig->pool = pthreadpool_create(2);
  if (tp_pool_threads(rig->pool) > 1) {
    const double deadline = nanoseconds() + 2e7;
    for (size_t quick = 0; nanoseconds() < deadline;) {
      const double start = nanoseconds();
      wake(rig);
      quick = nanoseconds() - start < 2e4 ? quick + 1 : 0;
      if (quick == 16) {
        // Two threads may be neighbours now, but the scheduler can move them apart.
        time = fmaxf(time_of(wake, 2, wake, rig), 1000);
        break;
      }
    }
  }
  pthreadpool_destroy(rig->pool);
  return time;
}

enum xnn_status tp_measure_costs(const struct tp_family* const* families, size_t family_count,
                                 size_t samples, struct tp_kernel_cost* kernels,
                                 struct tp_cost_table* table) {
  struct rig rig = {
      .bytes = tp_min(tp_max(3 * tp_cpu.l3_bytes, (size_t)16 << 20), MAX_STREAM_BYTES),
      .samples = samples};
  rig.memory = tp_allocate(rig.bytes, "calibration");
  if (rig.memory == NULL) {
    return xnn_status_out_of_memory;
  }
  memset(rig.memory, 0, rig.bytes);

  *table = (struct tp_cost_table){.core = tp_cpu.core, .kernels = kernels};
  const tp_float_mode caller = tp_enter_kernel_float_mode();
  for (size_t f = 0; f < family_count; f++) {
    for (size_t i = 0; families[f] != NULL && i < families[f]->kernel_count; i++) {
      kernels[table->kernel_count++] = measure_kernel(&rig, families[f], &families[f]->kernels[i]);
    }
  }
  table->machine[tp_convert_rate] = (float)PATCH_BYTES / time_of(convert, 4, convert, &rig);
  table->machine[tp_pack_rate] = (float)PATCH_BYTES / time_of(pack, 4, pack, &rig);
  table->machine[tp_l3_rate] =
      read_rate(&rig, tp_min(tp_min(4 * tp_cpu.l2_bytes, tp_cpu.l3_bytes), rig.bytes));
  table->machine[tp_memory_rate] = read_rate(&rig, rig.bytes);
  tp_write_float_mode(caller);
  table->machine[tp_wake_time] = wake_time(&rig);
  tp_free(rig.memory);
  return xnn_status_success;
}
