// What all operators share: their life cycle, and the checks on it.
#pragma once

#include "src/base/common.h"
#include "tilepack.h"

// Its address identifies one kind of operator.
struct tp_operator_class {
  const char* name;  // As in the public calls, such as "softmax_nc_f32".
  enum xnn_status (*run)(const struct xnn_operator* op, pthreadpool_t pool);
  void (*describe)(const struct xnn_operator* op, struct tp_plan_info* info);
  void (*release)(struct xnn_operator* op);          // Frees what the operator owns. May be NULL.
  const struct tp_operator_class* also_accepted_as;  // May be NULL.
};

enum tp_operator_state { tp_state_created, tp_state_reshaped, tp_state_ready };

// The first member of every operator.
struct xnn_operator {
  const struct tp_operator_class* kind;
  enum tp_operator_state state;
  uint32_t flags;
};

// Allocates a zeroed operator of `bytes`, for xnn_delete_operator() to free.
enum xnn_status tp_operator_create(const struct tp_operator_class* kind, size_t bytes,
                                   uint32_t flags, xnn_operator_t* op_out);

// Reshape and setup start with these. Each checks the kind and the state, and steps
// the state back; the caller advances it once its own work has succeeded.
enum xnn_status tp_operator_begin_reshape(xnn_operator_t op, const struct tp_operator_class* kind);
enum xnn_status tp_operator_begin_setup(xnn_operator_t op, const struct tp_operator_class* kind);

// An empty batch has no buffers, so as in XNNPACK it may be run without a setup.
static inline void tp_operator_end_reshape(xnn_operator_t op, bool is_empty) {
  op->state = is_empty ? tp_state_ready : tp_state_reshaped;
}
