// ggml's tensors in Tilepack's terms.
#pragma once

#include <string.h>
#include <tilepack.h>

#include "ggml/interface.h"

// TP_NONE for any other type.
static inline enum tp_type float_type_of(const struct ggml_tensor* tensor) {
  return tensor->type == GGML_TYPE_F32    ? TP_F32
         : tensor->type == GGML_TYPE_F16  ? TP_F16
         : tensor->type == GGML_TYPE_BF16 ? TP_BF16
                                          : TP_NONE;
}

// Whether there are any rows, and each is contiguous.
static inline bool has_rows(const struct ggml_tensor* tensor) {
  return !ggml_is_empty(tensor) && tensor->nb[0] == ggml_type_size(tensor->type);
}

static inline bool is_dense_f32(const struct ggml_tensor* tensor) {
  return tensor->type == GGML_TYPE_F32 && ggml_is_contiguous(tensor);
}

static inline void* row_at(const struct ggml_tensor* tensor, size_t i1, size_t i2, size_t i3) {
  return (char*)tensor->data + i1 * tensor->nb[1] + i2 * tensor->nb[2] + i3 * tensor->nb[3];
}

// All the rows of a dense f32 tensor.
static inline struct tp_matrix rows_of(const struct ggml_tensor* tensor) {
  return tp_row_major(TP_F32, tensor->data, tensor->ne[0]);
}

static inline float float_parameter(const struct ggml_tensor* node, size_t index) {
  float value;
  memcpy(&value, &node->op_params[index], sizeof(value));
  return value;
}

static inline bool overlap(const struct ggml_tensor* a, const struct ggml_tensor* b) {
  const uintptr_t from_a = (uintptr_t)a->data, from_b = (uintptr_t)b->data;
  return from_a < from_b + ggml_nbytes(b) && from_b < from_a + ggml_nbytes(a);
}

// Whether `output` may be written element by element while the dense `input` is read.
static inline bool is_same_or_apart(const struct ggml_tensor* output,
                                    const struct ggml_tensor* input) {
  return output->data == input->data || !overlap(output, input);
}

static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }

static inline size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }
