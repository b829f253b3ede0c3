// The format's packer fills the panels. This file adds the arrays that struct tp_finish reads.
#include "src/packing/weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/float_mode.h"
#include "src/packing/column_sums.h"
#include "src/packing/copy.h"

// Integer kernels take u8 weights less 128, and 4-bit ones less their whole zero point.
static int32_t remaining_zero_point(const struct tp_weights_source* source) {
  if (source->layer.encoding == tp_u8_weights) {
    return source->zero_point - 128;
  }
  return source->layer.form == tp_float_input ? source->zero_point : 0;
}

// Adding such a bias as an integer could wrap, so it is added as a float instead.
static bool is_huge_bias(const struct tp_weights_source* source, int32_t bias) {
  const int64_t largest_weight = source->layer.encoding == tp_u8_weights ? 255 : 128;
  return llabs(bias) > INT32_MAX - (int64_t)source->layer.k * 255 * largest_weight;
}

static bool has_huge_bias(const struct tp_weights_source* source) {
  bool found = false;
  for (size_t i = 0; source->bias.type == TP_I32 && i < source->layer.n; i++) {
    found |= is_huge_bias(source, ((const int32_t*)source->bias.data)[i]);
  }
  return found;
}

// Returns the offset of a new array, or 0 if it is not needed.
static size_t append(struct tp_layout* layout, bool is_needed, size_t bytes) {
  if (!is_needed) {
    return 0;
  }
  const size_t offset = layout->bytes;
  layout->bytes += tp_align(bytes, TP_CACHE_LINE);
  return offset;
}

struct tp_layout tp_lay_out(const struct tp_weights_source* source, struct tp_method method) {
  const struct tp_family* family = method.family;
  const struct tp_layer* layer = &source->layer;
  const struct tp_panels panels = tp_weight_panels(family, NULL, layer->k, layer->n);
  const bool has_own_blocks = source->block_size != 0;
  struct tp_layout layout = {
      .format = method.format,
      .family = family,
      .k = layer->k,
      .n = layer->n,
      .block_size = has_own_blocks ? source->block_size : family->block_size,
      .block_scales_type = has_own_blocks ? source->scales.type : TP_BF16,
      .weight_zero_point = remaining_zero_point(source),
      .input_zero_point = source->input_zero_point,
      .bytes = tp_align(tp_max(tp_panels_bytes(&panels), 1), TP_CACHE_LINE),
  };
  if (tp_has_block_scales(family)) {
    const size_t blocks = panels.columns * tp_divide_up(layout.k, layout.block_size);
    const size_t scale_bytes = tp_align(blocks * sizeof(uint16_t), TP_CACHE_LINE);
    layout.block_scales = append(&layout, true, scale_bytes);
    layout.block_terms = append(&layout, family->find_terms != NULL, 2 * scale_bytes);
  }
  const size_t bytes = tp_align(layer->n, family->vector_columns) * sizeof(float);
  const bool is_dynamic = layer->form == tp_dynamic_input;
  const bool is_static = layer->form == tp_static_input;
  const bool is_integer = layer->form == tp_integer_input;
  layout.start =
      append(&layout, layer->form == tp_float_input && source->bias.type != TP_NONE, bytes);
  layout.offset = append(&layout, is_static || (is_integer && tp_input_offset(family) != 0), bytes);
  layout.correction = append(&layout, is_dynamic, bytes);
  layout.scale = append(&layout, source->scales.type != TP_NONE, bytes);
  layout.bias = append(&layout, is_dynamic || has_huge_bias(source), bytes);
  return layout;
}

// A cache may have put a group at any address, so its arrays may be unaligned.
static uint32_t read_u32(const char* array, size_t index) {
  uint32_t value;
  memcpy(&value, array + index * sizeof(value), sizeof(value));
  return value;
}

static void write_32_bits(char* array, size_t index, const void* value) {
  memcpy(array + index * sizeof(uint32_t), value, sizeof(uint32_t));
}

// Fills `terms` with what cancels `zero_point` in every value of the input: each column's sum,
// times minus that. Sums of f32 take only a zero point of 1.
static void cancel_zero_point(const struct tp_layout* layout, const struct tp_packed* packed,
                              int32_t zero_point, char* terms, char* work) {
  const struct tp_family* family = layout->family;
  const int shift = family->weight_type == TP_U4 ? TP_NIBBLE_SHIFT : 0;
  tp_column_sums(layout, packed, layout->k, layout->n, terms, work);
  for (size_t i = 0; i < packed->weights.columns; i++) {
    const uint32_t sum = read_u32(terms, i);
    write_32_bits(terms, i,
                  &(uint32_t){family->sum_type == TP_F32
                                  ? sum ^ 0x80000000U
                                  : (uint32_t)((int32_t)sum >> shift) * (uint32_t)-zero_point});
  }
}

// The kernels' floating-point mode reads a subnormal as zero, so this takes one apart by its bits.
static double widen(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof(bits));
  const bool is_subnormal = (bits & 0x7F800000U) == 0;
  return is_subnormal ? (bits & 0x7FFFFFU) * (bits >> 31 != 0 ? -0x1p-149 : 0x1p-149) : value;
}

// It is rounded as in XNNPACK, unless that would go through a value outside the normal range.
float tp_requantization_scale(const struct tp_weights_source* source, float kernel_scale) {
  const float product = source->input_scale * kernel_scale;
  const bool is_ordinary = isnormal(product) && isnormal(source->output_scale);
  return is_ordinary ? product / source->output_scale
                     : (float)(widen(source->input_scale) * widen(kernel_scale) /
                               widen(source->output_scale));
}

static void add_static_terms(const struct tp_weights_source* source, const struct tp_layout* layout,
                             char* group) {
  for (size_t i = 0; i < layout->n; i++) {
    const float scale =
        tp_requantization_scale(source, *(const float*)tp_submatrix(&source->scales, 0, i).data);
    write_32_bits(group + layout->scale, i, &scale);
    const int32_t bias = source->bias.type == TP_I32 ? ((const int32_t*)source->bias.data)[i] : 0;
    if (is_huge_bias(source, bias)) {
      write_32_bits(group + layout->bias, i, &(float){(float)bias * scale});
    } else {
      write_32_bits(group + layout->offset, i,
                    &(uint32_t){read_u32(group + layout->offset, i) + (uint32_t)bias});
    }
  }
}

static void add_float_terms(const struct tp_weights_source* source, const struct tp_layout* layout,
                            char* group) {
  if (source->bias.type != TP_NONE) {
    tp_gather(group + (layout->start != 0 ? layout->start : layout->bias), 0, TP_F32, &source->bias,
              1, layout->n);
  }
  if (layout->scale != 0) {
    // With blocks, their scales have been applied already, and the sums are f32.
    const struct tp_matrix undo_nibble_shift = tp_constant(1.0 / (1 << TP_NIBBLE_SHIFT));
    tp_gather(group + layout->scale, 0, TP_F32,
              source->block_size != 0 ? &undo_nibble_shift : &source->scales, 1, layout->n);
  }
}

// Caches compare whole groups, so no byte may be left undefined. This comes before the packer,
// which also writes the terms.
static void clear_around_panels(const struct tp_layout* layout, const struct tp_packed* packed,
                                char* group) {
  size_t end = tp_panels_bytes(&packed->weights);
  if (layout->block_scales != 0) {
    memset(group + end, 0, layout->block_scales - end);
    end = layout->block_scales + tp_panels_bytes(&packed->block_scales);
  }
  memset(group + end, 0, layout->bytes - end);
}

static void pack_group(const struct tp_weights_source* source, const struct tp_layout* layout,
                       const struct tp_values* values, char* group, char* work) {
  const struct tp_packed packed = tp_open_packed(layout, group);
  clear_around_panels(layout, &packed, group);
  layout->format->pack(&packed, source, values, work);
  if (layout->correction != 0) {
    cancel_zero_point(layout, &packed, 1, group + layout->correction, work);
  } else if (layout->offset != 0) {
    // u8 input reaches the kernels less 128, and then with the family's offset like any other.
    const int32_t zero_point = source->input_zero_point + tp_input_offset(layout->family) -
                               (source->layer.input_type == TP_U8 ? 128 : 0);
    cancel_zero_point(layout, &packed, zero_point, group + layout->offset, work);
  }
  if (source->layer.form == tp_static_input) {
    add_static_terms(source, layout, group);
  } else {
    add_float_terms(source, layout, group);
  }
}

void tp_pack(const struct tp_weights_source* source, const struct tp_layout* layout, char* packed,
             char* work) {
  const tp_float_mode caller = tp_enter_kernel_float_mode();
  for (size_t group = 0; group < source->groups; group++) {
    struct tp_values values = source->values;
    values.data =
        (const char*)values.data + group * source->group_stride * tp_type_bytes(values.type);
    pack_group(source, layout, &values, packed + group * layout->bytes, work);
  }
  tp_write_float_mode(caller);
}
