#include "src/operators/check_steps.h"

#include <math.h>

#include "src/base/error.h"
#include "src/base/overlap.h"
#include "src/epilogue/steps.h"
#include "src/gemm/job.h"
#include "src/operators/check_weights.h"
#include "src/operators/packed_weights.h"

struct list {
  size_t m;
  size_t n;
  const struct tp_step* steps;
  size_t count;
  enum tp_type sum_type;
  size_t first_product;
  size_t products;  // Seen so far.
};

static enum tp_type sum_type_of(enum tp_type operand) {
  return operand == TP_F64 ? TP_F64 : tp_type_in(operand, TP_INTEGER_TYPES) ? TP_I32 : TP_F32;
}

static unsigned operand_types(enum tp_type sum_type) {
  return sum_type == TP_F32   ? TP_FLOAT_TYPES
         : sum_type == TP_I32 ? TP_INTEGER_TYPES
                              : TP_TYPE_BIT(TP_F64);
}

static size_t k_of(const struct tp_step* product) {
  return product->weights != NULL ? product->weights->layout.k : product->k;
}

struct tp_step tp_factor_product(const struct tp_step* first, const struct tp_step* step) {
  struct tp_step product = tp_product(first->x, step->y, k_of(first));
  product.weights = step->weights;
  return product;
}

static enum xnn_status check_product(struct list* list, const struct tp_step* step) {
  const struct tp_weights* weights = step->weights;
  if (++list->products > TP_MAX_PRODUCTS) {
    return TP_FAIL(unsupported_parameter, "a list holds at most %d products", TP_MAX_PRODUCTS);
  }
  const unsigned types = TP_PRODUCT_TYPES & operand_types(list->sum_type);
  if (weights == NULL) {
    TP_TRY(tp_check_matrix(&step->x, list->m, step->k,
                           list->products == 1 ? TP_PRODUCT_TYPES : types, "x"));
    return tp_check_matrix(&step->y, step->k, list->n, tp_partner_types(step->x.type), "y");
  }
  if (weights->layout.n != list->n) {
    return TP_FAIL(invalid_parameter, "the weights have %zu columns, but n is %zu",
                   weights->layout.n, list->n);
  }
  const bool widens = weights->form == tp_quantized_input || weights->input_type == TP_F32;
  const unsigned input_types = widens ? TP_FLOAT_TYPES : TP_TYPE_BIT(weights->input_type);
  TP_TRY(tp_check_matrix(&step->x, list->m, weights->layout.k, input_types, "x"));
  return tp_check_matrix(&step->x, 0, 0, types, "x");
}

static enum xnn_status check_whole_number(const struct tp_matrix* operand, double lowest,
                                          double highest, const char* name) {
  const double value = operand->value;
  if (operand->type == TP_CONSTANT &&
      !(value >= lowest && value <= highest && value == (double)(int64_t)value)) {
    return TP_FAIL(invalid_parameter, "%s is %g, and must be a whole number from %.0f to %.0f",
                   name, value, lowest, highest);
  }
  return xnn_status_success;
}

static enum xnn_status check_operand(const struct list* list, const struct tp_matrix* operand,
                                     const char* name) {
  TP_TRY(tp_check_matrix(operand, list->m, list->n,
                         operand_types(list->sum_type) | TP_TYPE_BIT(TP_CONSTANT), name));
  return list->sum_type == TP_I32 ? check_whole_number(operand, INT32_MIN, INT32_MAX, name)
                                  : xnn_status_success;
}

static enum xnn_status check_factor(struct list* list, size_t index) {
  const struct tp_step* step = &list->steps[index];
  if (index < list->first_product) {
    return TP_FAIL(invalid_parameter, "it must come after the TP_PRODUCT whose input it shares");
  }
  const struct tp_step product = tp_factor_product(&list->steps[list->first_product], step);
  if (k_of(&product) != product.k) {
    return TP_FAIL(invalid_parameter, "the weights have a k of %zu, but the first product has %zu",
                   k_of(&product), product.k);
  }
  TP_TRY(check_product(list, &product));
  TP_TRY(check_operand(list, &step->x, "the bias x"));
  if (step->x.type != TP_CONSTANT && step->x.row_stride != 0) {
    return TP_FAIL(unsupported_parameter, "the bias x must be per column or a constant");
  }
  return xnn_status_success;
}

static enum xnn_status check_requantize(const struct list* list, const struct tp_step* step) {
  TP_TRY(tp_check_matrix(&step->x, list->m, list->n, TP_TYPE_BIT(TP_F32) | TP_TYPE_BIT(TP_CONSTANT),
                         "x"));
  if (step->x.type == TP_CONSTANT && !isfinite(step->x.value)) {
    return TP_FAIL(invalid_parameter, "the scale x is %g", step->x.value);
  }
  if ((unsigned)step->rounding > TP_TIES_UP) {
    return TP_FAIL(invalid_parameter, "rounding %d is not a tp_rounding", (int)step->rounding);
  }
  return xnn_status_success;
}

// An elementwise operand may be the output itself, since each element is read before it is written.
static bool is_output(const struct list* list, const struct tp_matrix* operand,
                      const struct tp_matrix* output) {
  return operand->data == output->data && operand->type == output->type &&
         (list->m == 1 || operand->row_stride == output->row_stride) &&
         (list->n == 1 || operand->column_stride == output->column_stride);
}

// The name of the product's operand that shares memory with `written`, or NULL.
static const char* overlapped_operand(const struct list* list, const struct tp_step* product,
                                      struct tp_footprint written) {
  const struct tp_weights* weights = product->weights;
  if (tp_overlap(written, tp_matrix_footprint(&product->x, list->m, k_of(product)))) {
    return "x";
  }
  if (weights == NULL) {
    return tp_overlap(written, tp_matrix_footprint(&product->y, product->k, list->n)) ? "y" : NULL;
  }
  return weights->is_in_host_memory &&
                 tp_overlap(written, tp_array_footprint(weights->data, weights->layout.bytes))
             ? "the weights"
             : NULL;
}

// Refuses an output that would overwrite an operand of an earlier step before all of it is read.
static enum xnn_status check_operands_survive(const struct list* list, size_t store) {
  const size_t m = list->m, n = list->n;
  const struct tp_matrix* output = &list->steps[store].x;
  const struct tp_footprint written = tp_matrix_footprint(output, m, n);
  for (size_t index = 0; index < store; index++) {
    const struct tp_step* step = &list->steps[index];
    const char* name = NULL;
    if (step->kind == TP_PRODUCT) {
      name = overlapped_operand(list, step, written);
    } else if (step->kind == TP_MULTIPLY_PRODUCT) {
      const struct tp_step product = tp_factor_product(&list->steps[list->first_product], step);
      name = overlapped_operand(list, &product, written);
    }
    if (name != NULL) {
      return TP_FAIL(invalid_parameter, "the output overlaps %s of the product at step %zu", name,
                     index);
    }
    for (size_t i = 0; i < tp_step_traits[step->kind].operands; i++) {
      const struct tp_matrix* operand = i == 0 ? &step->x : &step->y;
      if (!is_output(list, operand, output) &&
          tp_overlap(written, tp_matrix_footprint(operand, m, n))) {
        return TP_FAIL(invalid_parameter,
                       "the output overlaps %s of step %zu, and is not the same matrix",
                       i == 0 ? "x" : "y", index);
      }
    }
  }
  return xnn_status_success;
}

static enum xnn_status check_store(const struct list* list, size_t index) {
  const struct tp_matrix* output = &list->steps[index].x;
  if (index + 1 != list->count) {
    return TP_FAIL(invalid_parameter, "the store must be the last step");
  }
  TP_TRY(tp_check_matrix(output, list->m, list->n, operand_types(list->sum_type), "x"));
  if (list->m == 0 || list->n == 0) {
    return xnn_status_success;
  }
  if (tp_overlaps_itself(output, list->m, list->n)) {
    return TP_FAIL(invalid_parameter,
                   "strides %zu and %zu put two of the %zu x %zu outputs in one place",
                   output->row_stride, output->column_stride, list->m, list->n);
  }
  return check_operands_survive(list, index);
}

static enum xnn_status check_elementwise(const struct list* list, const struct tp_step* step) {
  const struct tp_step_traits* traits = &tp_step_traits[step->kind];
  if (!tp_type_in(list->sum_type, traits->sums)) {
    return TP_FAIL(unsupported_parameter, "it does not apply to %s sums",
                   tp_type_name(list->sum_type));
  }
  if (traits->rule == tp_f32_scale) {
    return check_requantize(list, step);
  }
  if (traits->rule == tp_bit_count) {
    TP_TRY(tp_check_matrix(&step->x, 0, 0, TP_TYPE_BIT(TP_CONSTANT), "x"));
    return check_whole_number(&step->x, 0, 31, "x");
  }
  TP_TRY(traits->operands > 0 ? check_operand(list, &step->x, "x") : xnn_status_success);
  return traits->operands > 1 ? check_operand(list, &step->y, "y") : xnn_status_success;
}

static enum xnn_status check_step(struct list* list, size_t index) {
  const struct tp_step* step = &list->steps[index];
  if (step->kind == TP_PRODUCT) {
    return check_product(list, step);
  }
  if (step->kind == TP_MULTIPLY_PRODUCT) {
    return check_factor(list, index);
  }
  if (step->kind == TP_STORE) {
    return check_store(list, index);
  }
  if (!tp_is_step_kind(step->kind)) {
    return TP_FAIL(invalid_parameter, "kind %d is not a tp_step_kind", (int)step->kind);
  }
  if (step->kind == TP_START && index != 0) {
    return TP_FAIL(invalid_parameter, "it must be the first step");
  }
  return check_elementwise(list, step);
}

static enum xnn_status blame(const struct list* list, size_t index, enum xnn_status status) {
  if (status != xnn_status_success) {
    const enum tp_step_kind kind = list->steps[index].kind;
    tp_prefix_error("step %zu (%s)", index,
                    tp_is_step_kind(kind) ? tp_step_traits[kind].name : "unknown");
  }
  return status;
}

enum xnn_status tp_check_steps(size_t m, size_t n, const struct tp_step* steps, size_t count,
                               enum tp_type* sum_type) {
  if (count == 0 || count > TP_MAX_STEPS) {
    return TP_FAIL(invalid_parameter, "step_count is %zu, and must be from 2 to %d", count,
                   TP_MAX_STEPS);
  }
  TP_TRY(tp_check_pointer(steps, "steps"));
  size_t first = 0;
  while (first < count && steps[first].kind != TP_PRODUCT) {
    first++;
  }
  struct list list = {m, n, steps, count, TP_NONE, first, 0};
  if (first == count) {
    return blame(&list, count - 1,
                 TP_FAIL(invalid_parameter, "the list ends without a TP_PRODUCT"));
  }
  // The first product sets the type of the sums, so a fault in it comes before all others.
  *sum_type = list.sum_type = sum_type_of(steps[first].x.type);
  TP_TRY(blame(&list, first, check_step(&list, first)));
  for (size_t index = 0; index < count; index++) {
    TP_TRY(index == first ? xnn_status_success : blame(&list, index, check_step(&list, index)));
  }
  return blame(&list, count - 1,
               steps[count - 1].kind == TP_STORE
                   ? xnn_status_success
                   : TP_FAIL(invalid_parameter, "the last step must be a TP_STORE"));
}
