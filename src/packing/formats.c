#include "src/packing/formats.h"

#include "src/base/float_mode.h"
#include "src/packing/packers.h"
#include "src/registry/registry.h"

// Under these sizes, scaling the input to int16 takes longer than it saves.
enum { MIN_I16_K = 96, MIN_I16_N = 128 };

// Adding up the lanes of a thin kernel's result costs as much as this many multiply-adds.
enum { LANE_SUM_COST = 3 };

// Past these sizes, adding up the lanes of split columns costs a large batch more than it is worth.
enum { MIN_SPLIT_K = 96, MAX_SPLIT_N = 56 };

// Some families add in an order, or round in a way, that depends on the instruction set.
static bool may_differ_by_processor(const struct tp_layer* layer) {
  return (layer->flags & XNN_FLAG_SLOW_CONSISTENT_ARITHMETIC) == 0;
}

// It stops at the first value that lacks the property.
static bool all_values_are(enum tp_property property, const struct tp_weights_source* source) {
  const struct tp_values* values = &source->values;
  const bool runs_along_k = values->k_stride == 1;
  size_t lines = runs_along_k ? source->layer.n : source->layer.k;
  size_t length = runs_along_k ? source->layer.k : source->layer.n;
  const size_t line_stride = runs_along_k ? values->column_stride : values->k_stride;
  const size_t step = runs_along_k ? 1 : values->column_stride;
  if (step == 1 && line_stride == length) {
    length *= lines;
    lines = 1;
  }
  const size_t run = step == 1 ? length : 1;
  bool holds = true;
  const tp_float_mode caller = tp_enter_kernel_float_mode();
  for (size_t group = 0; group < source->groups; group++) {
    for (size_t line = 0; line < lines && holds; line++) {
      for (size_t i = 0; i < length && holds; i += run) {
        const size_t index = group * source->group_stride + line * line_stride + i * step;
        holds = tp_kernels.converter->all_have(
            property, (const char*)values->data + index * tp_type_bytes(values->type), values->type,
            run);
      }
    }
  }
  tp_write_float_mode(caller);
  return holds;
}

// ---- When a format suits ----

// A thin kernel wastes no lanes on padding, but has to add its lanes up for each result.
static bool has_few_columns(const struct tp_family* thin, const struct tp_layer* layer,
                            const struct tp_weights_source* source) {
  (void)source;
  const size_t k = layer->k, n = layer->n;
  if (n >= thin->vector_columns) {
    return false;
  }
  const bool is_float = thin->sum_type != TP_I32;
  const struct tp_family* usual = tp_kernels.families[thin->sum_type == TP_F64 ? tp_family_f64
                                                      : is_float               ? tp_family_f32
                                                                               : tp_family_i8];
  // Widened to f32, 16-bit weights must take no more memory than they would with padding.
  const bool would_grow =
      thin->sum_type == TP_F32 && layer->encoding != tp_f32_weights && 2 * n > thin->vector_columns;
  if (thin->isa != usual->isa || would_grow || (is_float && !may_differ_by_processor(layer))) {
    return false;
  }
  // Thin kernels load twice as much as others, and L2 cannot keep up.
  const bool leaves_l1 = n * k * tp_type_bytes(thin->weight_type) > TP_L1_BYTES;
  const size_t multiply_adds = tp_divide_up(k, thin->part_k) * (leaves_l1 ? 2 : 1);
  return n * (multiply_adds + LANE_SUM_COST) + LANE_SUM_COST < k / usual->part_k * 7 / 8;
}

// One row needs a strip of four vectors to keep the multipliers half busy. Narrower strips matter
// while they are a good share of the layer.
static bool has_narrow_strips(const struct tp_family* split, const struct tp_layer* layer,
                              const struct tp_weights_source* source) {
  const size_t vectors = tp_divide_up(layer->n, split->vector_columns);
  return source != NULL && may_differ_by_processor(layer) && layer->k >= MIN_SPLIT_K &&
         layer->n <= MAX_SPLIT_N && vectors % 4 != 0;
}

// Weights that fit in L1 save nothing worth the work of widening them.
static bool is_worth_narrowing(const struct tp_weights_source* source) {
  return source != NULL &&
         source->groups * source->layer.k * source->layer.n * sizeof(float) > TP_L1_BYTES;
}

static bool is_exact_in_bf16(const struct tp_family* family, const struct tp_layer* layer,
                             const struct tp_weights_source* source) {
  (void)family, (void)layer;
  return is_worth_narrowing(source) && all_values_are(TP_EXACT_IN_BF16, source);
}

static bool is_exact_in_f16(const struct tp_family* family, const struct tp_layer* layer,
                            const struct tp_weights_source* source) {
  (void)family, (void)layer;
  return is_worth_narrowing(source) && tp_kernels.converter->has_f16_instructions &&
         all_values_are(TP_EXACT_IN_F16, source);
}

static bool wants_speed(const struct tp_layer* layer) {
  const uint32_t flag = layer->encoding == tp_f16_weights ? TP_FLAG_FAST_F16 : TP_FLAG_FAST_F32;
  return (layer->flags & flag) != 0 && may_differ_by_processor(layer);
}

static bool wants_i16(const struct tp_family* family, const struct tp_layer* layer,
                      const struct tp_weights_source* source) {
  (void)family;
  const enum tp_property property =
      layer->encoding == tp_f16_weights ? TP_FINITE_IN_F16 : TP_ORDINARY_SIZE;
  return wants_speed(layer) && source != NULL && layer->k >= MIN_I16_K && layer->n >= MIN_I16_N &&
         all_values_are(property, source);
}

static bool has_same_input(const struct tp_family* family, const struct tp_layer* layer,
                           const struct tp_weights_source* source) {
  (void)source;
  return layer->input_type == family->input_type;
}

static bool wants_f16_sums(const struct tp_family* family, const struct tp_layer* layer,
                           const struct tp_weights_source* source) {
  return wants_speed(layer) && has_same_input(family, layer, source);
}

static bool can_multiply_pairs(const struct tp_family* family, const struct tp_layer* layer,
                               const struct tp_weights_source* source) {
  return tp_cpu.has_fast_bf16_pairs && may_differ_by_processor(layer) &&
         has_same_input(family, layer, source);
}

// ---- The table ----

enum {
  FLOAT = 1 << tp_float_input,
  INTEGER = 1 << tp_integer_input | 1 << tp_dynamic_input | 1 << tp_static_input,
};

#define ROW(encoding, forms, family, suits, pack, stager) \
  {tp_##encoding##_weights, forms, tp_family_##family, suits, tp_pack_##pack, &tp_##stager##_stager}

// Quantized weights that take float input have a table of their own, in block_formats.c.
//
// The last row for each encoding and form has no condition, and a family that every build has.
// clang-format off
const struct tp_format tp_formats[] = {
    //  weights input      family     when                packer       input stager
    ROW(f32,    FLOAT,     f32_thin,  has_few_columns,    as_they_are, converting),
    ROW(f32,    FLOAT,     f32_split, has_narrow_strips,  as_they_are, converting),
    ROW(f32,    FLOAT,     i16,       wants_i16,          i16_blocks,  i16),
    ROW(f32,    FLOAT,     f32_bf16w, is_exact_in_bf16,   as_they_are, converting),
    ROW(f32,    FLOAT,     f32_f16w,  is_exact_in_f16,    as_they_are, converting),
    ROW(f32,    FLOAT,     f32,       NULL,               as_they_are, converting),

    ROW(f16,    FLOAT,     f32_thin,  has_few_columns,    widened_f16, converting),
    ROW(f16,    FLOAT,     i16,       wants_i16,          i16_blocks,  i16),
    ROW(f16,    FLOAT,     f16_fast,  wants_f16_sums,     as_they_are, converting),
    ROW(f16,    FLOAT,     f16,       has_same_input,     as_they_are, converting),
    ROW(f16,    FLOAT,     f32_f16w,  NULL,               as_they_are, converting),

    ROW(bf16,   FLOAT,     f32_thin,  has_few_columns,    as_they_are, converting),
    ROW(bf16,   FLOAT,     bf16,      can_multiply_pairs, as_they_are, converting),
    ROW(bf16,   FLOAT,     i16,       wants_i16,          i16_blocks,  i16),
    ROW(bf16,   FLOAT,     f32_bf16w, NULL,               as_they_are, converting),

    ROW(f64,    FLOAT,     f64_thin,  has_few_columns,    as_they_are, converting),
    ROW(f64,    FLOAT,     f64,       NULL,               as_they_are, converting),
    ROW(i32,    INTEGER,   i32,       NULL,               as_they_are, converting),

    ROW(i8,     FLOAT,     f32_qc8w,  NULL,               as_they_are, converting),
    ROW(i8,     INTEGER,   i8_thin,   has_few_columns,    as_they_are, converting),
    ROW(i8,     INTEGER,   i8,        NULL,               as_they_are, converting),

    ROW(u8,     INTEGER,   i8_thin,   has_few_columns,    u8_as_i8,    summing),
    ROW(u8,     INTEGER,   i8,        NULL,               u8_as_i8,    summing),

    ROW(qc4w,   FLOAT,     f32_qc4w,  NULL,               as_they_are, converting),
    ROW(qc4w,   INTEGER,   i8_qc4w,   NULL,               nibbles,     converting),

    ROW(qb4w,   INTEGER,   i8_qb4w,   NULL,               qb4w,        converting),
};
// clang-format on

const size_t tp_format_count = TP_COUNT(tp_formats);

struct tp_method tp_choose_method(const struct tp_layer* layer,
                                  const struct tp_weights_source* source) {
  for (const struct tp_format* format = tp_formats;; format++) {
    if (format->encoding != layer->encoding || (format->forms >> layer->form & 1) == 0) {
      continue;
    }
    const struct tp_family* family = tp_kernels.families[format->family];
    if (format->suits == NULL || (family != NULL && format->suits(family, layer, source))) {
      const bool offset_rounds = family->sum_type == TP_F32 && tp_input_offset(family) != 0;
      return (struct tp_method){
          format, offset_rounds ? tp_kernels_for(layer->flags)->families[format->family] : family};
    }
  }
}
