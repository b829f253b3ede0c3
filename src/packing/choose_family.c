#include "src/base/float_mode.h"
#include "src/packing/weights.h"
#include "src/registry/registry.h"

// Under these sizes, scaling the input to int16 takes longer than it saves.
enum { MIN_I16_K = 96, MIN_I16_N = 128 };

// Four rows of a thin product's input must fit in scratch. Adding up a result costs as much as some
// multiply-adds.
enum { MAX_THIN_K = 32768, THIN_EXTRA_STEPS = 3 };

static const struct tp_family* family_or(enum tp_family_id id, const struct tp_family* otherwise) {
  return tp_kernels.families[id] != NULL ? tp_kernels.families[id] : otherwise;
}

static const struct tp_family* family_for_types(enum tp_type input_type, enum tp_type weight_type,
                                                uint32_t flags) {
  const struct tp_family* const* families = tp_kernels.families;
  const bool has_float_input = tp_type_in(input_type, TP_FLOAT_TYPES);
  switch ((int)weight_type) {
    case TP_F16: {
      if (input_type != TP_F16) {
        return families[tp_family_f32_f16w];
      }
      const struct tp_family* fast = families[tp_family_f16_fast];
      if ((flags & TP_FLAG_FAST_F16) != 0 && fast != NULL && fast->weight_type == TP_F16) {
        return fast;
      }
      return family_or(tp_family_f16, families[tp_family_f32_f16w]);
    }
    case TP_BF16:
      return input_type == TP_BF16 ? family_or(tp_family_bf16, families[tp_family_f32_bf16w])
                                   : families[tp_family_f32_bf16w];
    case TP_F32:
      return families[tp_family_f32];
    case TP_F64:
      return families[tp_family_f64];
    case TP_I32:
      return families[tp_family_i32];
    case TP_I8:
    case TP_U8:
      return families[has_float_input ? tp_family_f32_i8w : tp_family_i8];
    default:
      return families[has_float_input ? tp_family_f32_u4w : tp_family_i8_i4w];
  }
}

// A thin kernel wastes no lanes on padding, but has to add its lanes up for each result.
static const struct tp_family* thin_family(enum tp_type input_type, enum tp_type weight_type,
                                           size_t k, size_t n) {
  const bool is_float = tp_type_in(weight_type, TP_FLOAT_TYPES);
  const bool is_8_bit = (weight_type == TP_I8 || weight_type == TP_U8) && input_type == weight_type;
  const struct tp_family* thin =
      tp_kernels.families[is_float ? tp_family_f32_thin : tp_family_i8_thin];
  const struct tp_family* usual = tp_kernels.families[is_float ? tp_family_f32 : tp_family_i8];
  if (!(is_float || is_8_bit) || thin == NULL || thin->isa != usual->isa || k > MAX_THIN_K ||
      n >= thin->vector_columns) {
    return NULL;
  }
  // Widened weights must take no more memory than the padded 16-bit ones would.
  const size_t columns = tp_thin_columns(n);
  const size_t lanes = thin->vector_columns;
  if (columns * tp_type_bits(thin->weight_type) > lanes * tp_type_bits(weight_type)) {
    return NULL;
  }
  // Thin kernels load twice as much as others, and L2 cannot keep up.
  const bool leaves_l1 = columns * k * tp_type_bytes(thin->weight_type) > TP_L1_BYTES;
  const size_t steps = tp_divide_up(k, thin->loop_k) * (leaves_l1 ? 2 : 1);
  return columns * (steps + THIN_EXTRA_STEPS) + THIN_EXTRA_STEPS < k / usual->part_k * 7 / 8 ? thin
                                                                                             : NULL;
}

const struct tp_family* tp_family_for(enum tp_type input_type, enum tp_type weight_type, size_t k,
                                      size_t n, uint32_t flags) {
  const struct tp_family* thin = thin_family(input_type, weight_type, k, n);
  return thin != NULL ? thin : family_for_types(input_type, weight_type, flags);
}

// Those of `properties` that all the values have. It stops at the first that has none.
static unsigned survey(const struct tp_weights_source* source, unsigned properties) {
  const bool runs_along_k = source->values.row_stride == 1;
  const struct tp_matrix lines = runs_along_k ? tp_transposed(&source->values) : source->values;
  size_t count = runs_along_k ? source->n : source->k;
  size_t length = runs_along_k ? source->k : source->n;
  if (lines.column_stride == 1 && lines.row_stride == length) {
    length *= count;
    count = 1;
  }
  const size_t run = lines.column_stride == 1 ? length : 1;
  const tp_float_mode caller = tp_enter_kernel_float_mode();
  for (size_t group = 0; group < source->groups; group++) {
    const size_t group_bytes = group * source->group_stride * tp_type_bytes(lines.type);
    for (size_t i = 0; i < count && properties != 0; i++) {
      for (size_t j = 0; j < length && properties != 0; j += run) {
        properties =
            tp_kernels.converter->survey((const char*)tp_submatrix(&lines, i, j).data + group_bytes,
                                         lines.type, run, properties);
      }
    }
  }
  tp_write_float_mode(caller);
  return properties;
}

static const struct tp_family* narrowest_exact_family(const struct tp_weights_source* source) {
  const struct tp_family* wide = tp_kernels.families[tp_family_f32];
  const struct tp_family* bf16 = tp_kernels.families[tp_family_f32_bf16w];
  const struct tp_family* f16 = tp_kernels.families[tp_family_f32_f16w];
  // Only a family of the same instruction set is as fast, and rounds the same way.
  const unsigned usable = (bf16->isa == wide->isa ? TP_EXACT_IN_BF16 : 0U) |
                          (tp_kernels.converter->has_f16_instructions ? TP_EXACT_IN_F16 : 0U);
  const unsigned exact = survey(source, usable);
  return (exact & TP_EXACT_IN_BF16) != 0 ? bf16 : (exact & TP_EXACT_IN_F16) != 0 ? f16 : wide;
}

const struct tp_family* tp_choose_family(const struct tp_weights_source* source) {
  if (source->block_k != 0) {
    return tp_kernels.families[tp_family_i8_b4w];
  }
  const struct tp_family* usual =
      tp_family_for(source->input_type, source->type, source->k, source->n, source->flags);
  // Weights that fit in L1 save nothing worth the work of widening them.
  if (source->type == TP_F32 && !usual->is_thin &&
      source->groups * source->k * source->n * sizeof(float) > TP_L1_BYTES) {
    return narrowest_exact_family(source);
  }
  const struct tp_family* fast = tp_kernels.families[tp_family_f16_fast];
  if (source->type == TP_F16 && (source->flags & TP_FLAG_FAST_F16) != 0 && fast != NULL &&
      fast->weight_type == TP_I16 && source->k >= MIN_I16_K && source->n >= MIN_I16_N &&
      survey(source, TP_FINITE_IN_F16) != 0) {
    return fast;
  }
  return usual;
}
