#include "src/packing/weights.h"

#include <stdlib.h>
#include <string.h>

#include "src/base/float_mode.h"
#include "src/packing/column_sums.h"
#include "src/packing/copy.h"
#include "src/registry/registry.h"

// Integer kernels take u8 weights less 128, which leaves this much of their zero point.
static int32_t residual_zero_point(const struct tp_weights_source* source) {
  return source->type == TP_U8 ? source->zero_point - 128 : 0;
}

// The largest magnitude of a sum of products.
static int64_t largest_sum(const struct tp_weights_source* source) {
  return (int64_t)source->k * 255 * (source->type == TP_U8 ? 255 : 128);
}

// Adding such a bias as an integer could wrap, so it is added as a float instead.
static bool is_huge_bias(const struct tp_weights_source* source, int32_t bias) {
  return llabs(bias) > INT32_MAX - largest_sum(source);
}

static bool has_huge_bias(const struct tp_weights_source* source) {
  bool found = false;
  for (size_t i = 0; source->bias.type == TP_I32 && i < source->n; i++) {
    found |= is_huge_bias(source, ((const int32_t*)source->bias.data)[i]);
  }
  return found;
}

static size_t append(struct tp_layout* layout, bool is_present, size_t bytes) {
  if (!is_present) {
    return 0;
  }
  const size_t offset = layout->bytes;
  layout->bytes += tp_align(bytes, TP_CACHE_LINE);
  return offset;
}

struct tp_layout tp_lay_out(const struct tp_weights_source* source,
                            const struct tp_family* family) {
  const struct tp_panels panels = tp_weight_panels(family, NULL, source->k, source->n);
  struct tp_layout layout = {
      .family = family,
      .k = source->k,
      .n = source->n,
      .block_k = source->block_k != 0 ? source->block_k : family->block_k,
      .block_scales_type = source->block_k != 0 ? source->scales.type : TP_BF16,
      .zero_point = (float)source->zero_point,
      .bytes = tp_align(tp_max(panels.columns * panels.column_bytes, 1), TP_CACHE_LINE),
  };
  if (family->scaling >= tp_weight_scales) {
    layout.block_scales = append(
        &layout, true, panels.columns * tp_divide_up(layout.k, layout.block_k) * sizeof(uint16_t));
  }
  const size_t bytes = tp_align(source->n, family->vector_columns) * sizeof(float);
  const bool is_dynamic = source->form == tp_dynamic_input;
  const bool is_static = source->form == tp_static_input;
  layout.start =
      append(&layout, source->form == tp_plain_input && source->bias.type != TP_NONE, bytes);
  layout.offset =
      append(&layout, is_static || (!is_dynamic && tp_input_offset(family) != 0), bytes);
  layout.correction = append(&layout, is_dynamic || residual_zero_point(source) != 0, bytes);
  layout.scale = append(&layout, source->scales.type != TP_NONE, bytes);
  layout.bias = append(&layout, is_dynamic || has_huge_bias(source), bytes);
  return layout;
}

// For weights that are given and packed as f32, but stand for a narrower type.
static void round_in_place(char* values, size_t count, enum tp_type type, char* work) {
  const size_t piece = TP_PACKING_BYTES / sizeof(float);
  for (size_t i = 0; i < count; i += piece) {
    const struct tp_matrix wide = tp_per_column(TP_F32, values + i * sizeof(float));
    tp_gather(work, 0, type, &wide, 1, tp_min(count - i, piece));
    tp_scatter(&wide, work, 0, type, 1, tp_min(count - i, piece));
  }
}

static void pack_values(const struct tp_weights_source* source, const struct tp_layout* layout,
                        const struct tp_matrix* values, const struct tp_packed* packed,
                        char* work) {
  const struct tp_family* family = layout->family;
  const struct tp_panels* panels = &packed->weights;
  if (family->weight_type == TP_I16) {
    tp_pack_i16_panels(panels, &packed->block_scales, values, source->k, source->n, work);
    return;
  }
  tp_pack_panels(panels, values, source->k, source->n, layout->bytes > tp_cpu.l2_bytes, work);
  if (source->block_k != 0) {
    tp_pack_panels(&packed->block_scales, &source->scales, source->k / source->block_k, source->n,
                   false, work);
  }
  const size_t bytes = panels->columns * panels->column_bytes;
  if (values->type != source->type && panels->type != source->type) {
    round_in_place(panels->data, bytes / sizeof(float), source->type, work);
  } else if (source->type == TP_U8) {  // Integer kernels want two's complement.
    tp_kernels.packer->recode(panels->data, bytes, panels->unit_bytes, 0x80, false);
  } else if (source->type == TP_U4 && family->input_type != TP_F32) {
    tp_kernels.packer->recode(panels->data, bytes, panels->unit_bytes,
                              source->zero_point == 8 ? 0x88 : 0, true);
  }
}

// The arrays of a group, which a cache may have put at any address.
static uint32_t read_u32(const char* array, size_t index) {
  uint32_t value;
  memcpy(&value, array + index * sizeof(value), sizeof(value));
  return value;
}

static void write_32_bits(char* array, size_t index, const void* value) {
  memcpy(array + index * sizeof(uint32_t), value, sizeof(uint32_t));
}

// Turns column sums into what cancels `zero_point` in every input value.
static void negate_sums(const struct tp_family* family, char* sums, size_t n, int32_t zero_point) {
  const int shift = family->weight_type == TP_U4 ? TP_NIBBLE_SHIFT : 0;
  for (size_t i = 0; i < n; i++) {
    const uint32_t sum = read_u32(sums, i);
    write_32_bits(sums, i,
                  &(uint32_t){family->sum_type == TP_F32
                                  ? sum ^ 0x80000000U
                                  : (uint32_t)((int32_t)sum >> shift) * (uint32_t)-zero_point});
  }
}

static void add_static_terms(const struct tp_weights_source* source, const struct tp_layout* layout,
                             char* group) {
  for (size_t i = 0; i < source->n; i++) {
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
    if (layout->correction != 0) {
      write_32_bits(group + layout->correction, i, &(int32_t){-residual_zero_point(source)});
    }
  }
}

static void pack_group(const struct tp_weights_source* source, const struct tp_layout* layout,
                       const struct tp_matrix* values, char* group, char* work) {
  const struct tp_family* family = layout->family;
  const struct tp_packed packed = tp_open_packed(layout, group);
  const size_t panel_bytes = packed.weights.columns * packed.weights.column_bytes;
  pack_values(source, layout, values, &packed, work);
  const size_t written =
      layout->block_scales != 0
          ? layout->block_scales + packed.block_scales.columns * packed.block_scales.column_bytes
          : panel_bytes;
  memset(group + panel_bytes, 0, tp_align(panel_bytes, TP_CACHE_LINE) - panel_bytes);
  memset(group + written, 0, layout->bytes - written);

  const bool is_dynamic = source->form == tp_dynamic_input;
  const size_t sums = is_dynamic ? layout->correction : layout->offset;
  if (sums != 0) {
    const int32_t zero_point = source->input_zero_point - (source->input_type == TP_U8 ? 128 : 0) +
                               tp_input_offset(family);
    tp_column_sums(layout, &packed, source->k, source->n, group + sums, work);
    negate_sums(family, group + sums, packed.weights.columns, is_dynamic ? 1 : zero_point);
  }
  if (source->form == tp_static_input) {
    add_static_terms(source, layout, group);
    return;
  }
  if (source->bias.type != TP_NONE) {
    tp_gather(group + (is_dynamic ? layout->bias : layout->start), 0, TP_F32, &source->bias, 1,
              source->n);
  }
  if (layout->scale != 0) {
    const struct tp_matrix undo_nibble_shift = tp_constant(1.0 / (1 << TP_NIBBLE_SHIFT));
    tp_gather(group + layout->scale, 0, TP_F32,
              source->block_k != 0 ? &undo_nibble_shift : &source->scales, 1, source->n);
  }
}

void tp_pack(const struct tp_weights_source* source, const struct tp_layout* layout, char* packed,
             char* work) {
  const tp_float_mode caller = tp_enter_kernel_float_mode();
  for (size_t group = 0; group < source->groups; group++) {
    struct tp_matrix values = source->values;
    values.data =
        (const char*)values.data + group * source->group_stride * tp_type_bytes(values.type);
    pack_group(source, layout, &values, packed + group * layout->bytes, work);
  }
  tp_write_float_mode(caller);
}
