// tp_attention(): its checks.
#include "src/attention/attention.h"

#include <math.h>

#include "src/operators/check_overlap.h"
#include "src/operators/library.h"

// Far above any model's, and low enough that no size of working memory can wrap.
enum { MAX_HEAD_SIZE = 1 << 16 };

// Batch, head and position.
enum { AXES = 3 };

struct axis {
  size_t count;
  size_t stride;
};

// A tensor of the problem, with its sizes.
struct operand {
  const char* name;
  const struct tp_tensor* tensor;
  struct axis axes[AXES];
  size_t channels;
};

static struct operand operand_of(const char* name, const struct tp_tensor* tensor,
                                 size_t batch_size, size_t heads, size_t positions,
                                 size_t channels) {
  return (struct operand){name,
                          tensor,
                          {{batch_size, tensor->batch_stride},
                           {heads, tensor->head_stride},
                           {positions, tensor->position_stride}},
                          channels};
}

static bool is_empty(const struct operand* operand) {
  return operand->tensor->type == TP_NONE || operand->channels == 0 ||
         operand->axes[0].count == 0 || operand->axes[1].count == 0 || operand->axes[2].count == 0;
}

// ---- Types and sizes ----

static enum xnn_status check_blocks(const struct operand* operand) {
  const struct tp_tensor* tensor = operand->tensor;
  if ((operand->channels | tensor->batch_stride | tensor->head_stride | tensor->position_stride) %
          TP_I8_BLOCK !=
      0) {
    return TP_FAIL(invalid_parameter,
                   "%s is in blocks of 32, which must divide its size %zu and its strides %zu, %zu "
                   "and %zu",
                   operand->name, operand->channels, tensor->batch_stride, tensor->head_stride,
                   tensor->position_stride);
  }
  return xnn_status_success;
}

static enum xnn_status check_operand(const struct operand* operand, unsigned types,
                                     bool takes_blocks) {
  const struct tp_tensor* tensor = operand->tensor;
  const struct tp_matrix typed = tp_row_major(tensor->type, tensor->data, 0);
  TP_TRY(takes_blocks && tensor->type == TP_I8_BLOCKS
             ? check_blocks(operand)
             : tp_check_matrix(&typed, 0, 0, types, operand->name));
  if (is_empty(operand)) {
    return xnn_status_success;
  }
  size_t elements = operand->channels, span = tp_min(operand->channels, TP_TOO_LARGE);
  for (const struct axis* axis = operand->axes; axis < operand->axes + AXES; axis++) {
    elements = tp_size_product(elements, axis->count);
    span += tp_size_product(axis->count - 1, axis->stride);
  }
  if (elements == TP_TOO_LARGE || tp_size_product(span, sizeof(float)) == TP_TOO_LARGE) {
    return TP_FAIL(invalid_parameter, "%s is too large to address", operand->name);
  }
  return tp_check_pointer(tensor->data, operand->name);
}

static enum xnn_status check_numbers(const struct tp_attention_problem* problem) {
  if (problem->head_size == 0) {
    return TP_FAIL(invalid_parameter, "head_size is 0");
  }
  if (tp_max(problem->head_size, problem->value_size) > MAX_HEAD_SIZE) {
    return TP_FAIL(unsupported_parameter, "head_size %zu or value_size %zu is above %d",
                   problem->head_size, problem->value_size, MAX_HEAD_SIZE);
  }
  if (problem->heads != 0 && problem->heads % problem->kv_heads != 0) {
    return TP_FAIL(invalid_parameter, "heads %zu is not a multiple of kv_heads %zu", problem->heads,
                   problem->kv_heads);
  }
  if (problem->scale != 0 && !isnormal(problem->scale)) {
    return TP_FAIL(invalid_parameter, "scale %g is neither 0 nor a normal, finite number",
                   problem->scale);
  }
  if (problem->softcap != 0 && !(isnormal(problem->softcap) && problem->softcap > 0)) {
    return TP_FAIL(invalid_parameter, "softcap %g is neither 0 nor a positive, normal number",
                   problem->softcap);
  }
  return xnn_status_success;
}

// No key past the longest sequence is read, so none need exist.
static enum xnn_status find_longest(const struct tp_attention_problem* problem, size_t* longest) {
  *longest = problem->key_lengths != NULL ? 0 : problem->keys;
  for (size_t i = 0; problem->key_lengths != NULL && i < problem->batch_size; i++) {
    if (problem->key_lengths[i] > problem->keys) {
      return TP_FAIL(invalid_parameter, "key_lengths[%zu] is %zu, above the %zu keys", i,
                     problem->key_lengths[i], problem->keys);
    }
    *longest = tp_max(*longest, problem->key_lengths[i]);
  }
  return xnn_status_success;
}

// ---- Overlap ----

// Gives the axes that have several elements, with strides in bytes, by rising stride.
static size_t sort_axes(struct axis sorted[AXES], const struct operand* operand) {
  size_t count = 0;
  for (const struct axis* axis = operand->axes; axis < operand->axes + AXES; axis++) {
    if (axis->count > 1) {
      const size_t stride = tp_operand_bytes(operand->tensor->type, axis->stride);
      size_t i = count++;
      for (; i != 0 && sorted[i - 1].stride > stride; i--) {
        sorted[i] = sorted[i - 1];
      }
      sorted[i] = (struct axis){axis->count, stride};
    }
  }
  return count;
}

// Evenly spaced runs of bytes that cover the tensor. They cover nothing else in the usual layouts,
// such as q, k and v side by side in each row.
static struct tp_footprint cover(const struct operand* operand) {
  if (is_empty(operand)) {
    return tp_array_footprint(NULL, 0);
  }
  struct axis axes[AXES];
  const size_t count = sort_axes(axes, operand);
  size_t run = tp_operand_bytes(operand->tensor->type, operand->channels), spacing = 0, last = 0;
  for (const struct axis* axis = axes; axis < axes + count; axis++) {
    if (axis->stride <= run) {
      run += (axis->count - 1) * axis->stride;
    } else {
      spacing = tp_greatest_common_divisor(axis->stride, spacing);
      last += (axis->count - 1) * axis->stride;
    }
  }
  return (struct tp_footprint){.start = (uintptr_t)operand->tensor->data,
                               .span = last + run,
                               .element_bytes = 1,
                               .rows = spacing != 0 ? last / spacing + 1 : 1,
                               .row_stride = spacing,
                               .columns = run,
                               .column_stride = 1};
}

static enum xnn_status check_distinct_elements(const struct operand* output) {
  struct axis axes[AXES];
  const size_t count = sort_axes(axes, output);
  size_t span = tp_operand_bytes(output->tensor->type, output->channels);
  for (const struct axis* axis = axes; axis < axes + count; axis++) {
    if (axis->stride < span) {
      return TP_FAIL(invalid_parameter, "output overlaps itself, with strides %zu, %zu and %zu",
                     output->axes[0].stride, output->axes[1].stride, output->axes[2].stride);
    }
    span += (axis->count - 1) * axis->stride;
  }
  return xnn_status_success;
}

// Of q and the output, which have the same counts.
static bool are_the_same(const struct operand* a, const struct operand* b) {
  bool same = a->tensor->data == b->tensor->data && a->tensor->type == b->tensor->type &&
              a->channels == b->channels;
  for (size_t i = 0; i < AXES; i++) {
    same &= a->axes[i].count == 1 || a->axes[i].stride == b->axes[i].stride;
  }
  return same;
}

// ---- The calls ----

static struct tp_attention_problem with_defaults(struct tp_attention_problem problem) {
  problem.kv_heads = problem.kv_heads != 0 ? problem.kv_heads : problem.heads;
  problem.value_size = problem.value_size != 0 ? problem.value_size : problem.head_size;
  return problem;
}

static enum xnn_status check_operands(const struct tp_attention_problem* p) {
  const size_t batch = p->batch_size;
  const struct operand output =
      operand_of("output", &p->output, batch, p->heads, p->queries, p->value_size);
  TP_TRY(check_operand(&output, TP_FLOAT_TYPES, false));
  size_t keys;
  TP_TRY(find_longest(p, &keys));
  const struct operand q = operand_of("q", &p->q, batch, p->heads, p->queries, p->head_size);
  const struct operand k = operand_of("k", &p->k, batch, p->kv_heads, keys, p->head_size);
  const struct operand v = operand_of("v", &p->v, batch, p->kv_heads, keys, p->value_size);
  const struct operand mask = operand_of("mask", &p->mask, batch, p->heads, p->queries, keys);
  TP_TRY(check_operand(&q, TP_FLOAT_TYPES, false));
  TP_TRY(check_operand(&k, TP_FLOAT_TYPES, true));
  TP_TRY(check_operand(&v, TP_FLOAT_TYPES, true));
  TP_TRY(check_operand(&mask, TP_FLOAT_TYPES | TP_TYPE_BIT(TP_U8) | TP_TYPE_BIT(TP_NONE), false));
  if (is_empty(&output)) {
    return xnn_status_success;
  }

  TP_TRY(check_distinct_elements(&output));
  const struct tp_footprint written = cover(&output);
  if (!are_the_same(&output, &q) && tp_overlap(written, cover(&q))) {
    return TP_FAIL(invalid_parameter, "output overlaps q, and is not the same tensor");
  }
  TP_TRY(tp_check_apart(written, "output", cover(&k), "k"));
  TP_TRY(tp_check_apart(written, "output", cover(&v), "v"));
  TP_TRY(tp_check_apart(written, "output", cover(&mask), "mask"));
  TP_TRY(tp_check_apart(written, "output", tp_array_footprint(p->sinks, p->heads * sizeof(float)),
                        "sinks"));
  return tp_check_apart(written, "output",
                        tp_array_footprint(p->key_lengths, batch * sizeof(size_t)), "key_lengths");
}

enum xnn_status tp_attention_check(const struct tp_attention_problem* problem) {
  TP_TRY(tp_check_initialized());
  TP_TRY(tp_check_pointer(problem, "problem"));
  const struct tp_attention_problem complete = with_defaults(*problem);
  TP_TRY(check_numbers(&complete));
  return check_operands(&complete);
}

enum xnn_status tp_attention(const struct tp_attention_problem* problem, pthreadpool_t threadpool) {
  TP_TRY(tp_attention_check(problem));
  if (problem->batch_size == 0 || problem->heads == 0 || problem->queries == 0) {
    return xnn_status_success;
  }
  const struct tp_attention_problem complete = with_defaults(*problem);
  return tp_run_attention(&complete, threadpool);
}
